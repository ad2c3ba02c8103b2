"""What engine files and recipes can ask about a point."""

from typing import Any

from infersweep.core.launch import blank
from infersweep.core.load import NO_LIMIT, TOP_CONC
from infersweep.core.point import Deployment, Parallelism, Point, hardware_of
from infersweep.core.workloads import FixedLength, Images

BLANK_VARIABLES = ("host", "port", "dir", "cache")  # only a launcher knows these
# What a recipe's `vars` may replace.
_ADJUSTABLE = {"weights", "max_model_len", "image_version", "draft_tokens", "draft_model", "acceptance_length"}
_NO_IMAGES = dict.fromkeys(Images("1x1").variables)
_MIN_EVAL_CONTEXT_TOKENS = 2048  # holds GSM8K's five examples and an answer, and any model has as much


def parallelism_variables(sizes: Parallelism) -> dict[str, Any]:
    return {**vars(sizes), "gpus": sizes.gpus}


def _port_of(sidecar: object) -> str:
    return blank(f"{str(sidecar).upper()}_0_PORT")


def _address_of(sidecar: object) -> str:
    return blank(f"{str(sidecar).upper()}_0_ADDRESS")


def point_variables(point: Point) -> dict[str, Any]:
    """Return a point's template variables. On several nodes the sizes are the prefill role's."""
    deployment, workload = point.deployment, point.workload
    (isl, osl), sizes = workload.lengths, deployment.topology.roles[0].parallelism
    min_context = _MIN_EVAL_CONTEXT_TOKENS if point.is_eval else 0
    return {
        "model": deployment.model,
        "model_prefix": deployment.model_prefix,
        "weights": deployment.model,
        "precision": deployment.precision,
        "framework": deployment.framework,
        "spec_decoding": deployment.spec_decoding,
        "image": deployment.image,
        "image_version": [],  # only the engine knows its images; see `Catalog.resolve`
        "runner": point.runner,
        "hardware": hardware_of(point.runner),
        "config_key": point.config_key,
        "kind": point.kind,
        "scenario": workload.scenario,
        "isl": isl or None,
        "osl": osl or None,
        **_NO_IMAGES,
        **workload.variables,
        "max_model_len": workload.max_model_len and max(workload.max_model_len, min_context),
        "conc": TOP_CONC if point.conc == NO_LIMIT else point.conc,
        "max_conc": TOP_CONC if point.max_conc == NO_LIMIT else point.max_conc,
        "role": "server",
        "routed_by": deployment.router and deployment.router.name,
        "kv_transfer": deployment.topology.kv_p2p_transfer,
        **parallelism_variables(sizes),
        "kv_offload_backend": deployment.kv_offload and deployment.kv_offload.backend.name,
        "dram_gb": deployment.kv_offload.dram_gb if deployment.kv_offload else 0,
        "draft_tokens": 1,
        "draft_model": None,
        "acceptance_length": None,
        "port_of": _port_of,
        "address_of": _address_of,
        **{name: blank(name.upper()) for name in BLANK_VARIABLES},
    }


_ANY_POINT = Point(Deployment("", "", "", "", "", Parallelism()), FixedLength(1, 1), 1, "", 1, "")
NAMES = frozenset({*point_variables(_ANY_POINT), "flag"})
LABELS = NAMES - _ADJUSTABLE
# The tuner gives these as well, to an engine's `tuning` section.
TUNING_NAMES = {"cores", "vendor", "moe", "moe_dtype", "prefix_len", "revision", "download", "trace_dir"}
TUNING_NAMES |= {"architecture", "mla", "fp8", "scheme", "kv_dtype", "layer", "excluded", "target"}
