"""The fields with which InferenceX's rows say what was measured: written from a point, and read in any generation."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from infersweep.core.load import Load
from infersweep.core.metrics import Work
from infersweep.core.point import DIFFUSION_SIZES, MultiNode, Parallelism, Point, Role, Topology
from infersweep.core.point_key import UNKNOWN, PointKey, folded
from infersweep.core.workloads import REPLAY, SHORT_REPLAY, Agentic, FixedLength, work_of
from infersweep.formats.extension import KEY, Extension, extension_in, is_short
from infersweep.formats.fields import Json, flag, is_true, section, text_in, whole_in

ROLES = ("prefill", "decode")
_LABELS = (
    *("infmax_model_prefix", "model_prefix", "model", "hw", "framework", "precision", "spec_decoding", "mtp"),
    *("offloading", "kv_offloading", "num_gpus", "num_prefill_gpu", "num_decode_gpu"),
)
# Each field that holds a parallel size, with the attribute of `Parallelism` that it is.
SIZES = {"tp": "tp", "pp": "pp", "dcp_size": "dcp", "pcp_size": "pcp", "ep": "ep"}


def is_replay(point: Point) -> bool:
    """Whether its results have the shapes of InferenceX's trace replays. All others have the fixed-length ones."""
    return isinstance(point.workload, Agentic) and not point.is_eval


def size_fields(sizes: Parallelism, prefix: str = "") -> Json:
    fields = {prefix + field: getattr(sizes, name) for field, name in SIZES.items()}
    return fields | {f"{prefix}dp_attention": sizes.dp_attention} | sizes.diffusion_sizes


def _row_sizes(sizes: Parallelism, prefix: str = "") -> Json:
    """The sizes as a row has them, with DP attention as text."""
    return size_fields(sizes, prefix) | {f"{prefix}dp_attention": flag(sizes.dp_attention)}


def _multi_node_fields(topology: MultiNode) -> Json:
    prefill, decode = topology.roles
    no_decode = Parallelism(tp=0, ep=0, dp_attention=decode.parallelism.dp_attention)
    fields = {
        **_row_sizes(prefill.parallelism, "prefill_"),
        "prefill_num_workers": prefill.workers,
        **_row_sizes(decode.parallelism if decode.gpus else no_decode, "decode_"),
        "decode_num_workers": decode.workers,
        "num_prefill_gpu": prefill.gpus,
        "num_decode_gpu": decode.gpus,
    }
    optional = {
        "kv_p2p_transfer": topology.kv_p2p_transfer,
        "prefill_hw": prefill.hardware,
        "decode_hw": decode.hardware,
    }
    return fields | {name: value for name, value in optional.items() if value}


def point_fields(point: Point) -> Json:
    what, topology = point.deployment, point.deployment.topology
    fields: Json = {
        "hw": point.runner,
        "conc": point.conc,
        "image": what.image,
        "model": what.model,
        "infmax_model_prefix": what.model_prefix,
        "framework": what.framework,
        "precision": what.precision,
        "spec_decoding": what.spec_decoding,
        "disagg": topology.disagg,
        "recipe_fingerprint": point.recipe_fingerprint,
    }
    isl, osl = point.workload.lengths
    if isl:
        fields |= {"isl": isl, "osl": osl}
    if what.router:
        fields["router"] = what.router.as_json()
    fields["is_multinode"] = topology.multi_node
    fields |= _multi_node_fields(topology) if isinstance(topology, MultiNode) else _row_sizes(topology)
    return fields | {"num_gpus": topology.gpus}


def replay_point_fields(point: Point) -> Json:
    """What a replay's row says besides."""
    topology, offload = point.deployment.topology, point.deployment.kv_offload
    fields: Json = {
        "scenario_type": Agentic.scenario,
        "kv_offloading": "dram" if offload else "none",
        "kv_offload_backend": offload and offload.backend.as_json(),
        "allocated_cpu_dram_gb": offload.dram_gb if offload else 0,
    }
    if topology.multi_node:
        roles = [role.parallelism for role in topology.roles if role.gpus]
        fields["tp"], fields["ep"] = sum(sizes.tp for sizes in roles), max(sizes.ep for sizes in roles)
        fields["dp_attention"] = flag(any(sizes.dp_attention for sizes in roles))
    return fields


def row_settings(point: Point) -> dict[str, str]:
    """What a point's row has that is no part of its key, and so may tell it from another of the same."""
    what, settings = point.deployment, {}
    if what.topology.kv_p2p_transfer:
        settings["kv_p2p_transfer"] = folded(what.topology.kv_p2p_transfer)
    if isinstance(point.workload, Agentic):
        settings["allocated_cpu_dram_gb"] = str(what.kv_offload.dram_gb if what.kv_offload else 0)
    return settings


@lru_cache(maxsize=1024, typed=True)  # the rows of a file have few topologies
def _parallelism(prefix: str, dp_attention: object, *sizes: object) -> Parallelism:
    stated = zip(SIZES.items(), sizes, strict=True)
    numbers = {name: whole_in({prefix + field: size}, prefix + field) or 1 for (field, name), size in stated}
    return Parallelism(**numbers, dp_attention=is_true(dp_attention))


def _sizes_in(row: Mapping[str, Any], prefix: str = "") -> Parallelism:
    try:
        return _parallelism(prefix, row.get(f"{prefix}dp_attention"), *[row.get(prefix + field) for field in SIZES])
    except TypeError:
        raise ValueError("has a list or an object among its parallel sizes, which should be whole numbers") from None


def _counted_gpus(row: Mapping[str, Any]) -> int:
    return whole_in(row, "num_prefill_gpu") + whole_in(row, "num_decode_gpu")


def _role_in(row: Mapping[str, Any], name: str) -> Role:
    workers = whole_in(row, f"{name}_num_workers", 1)
    role = Role(_sizes_in(row, f"{name}_"), workers, text_in(row, f"{name}_hw") or None)
    return replace(role, counted_gpus=whole_in(row, f"num_{name}_gpu", role.gpus)) if _counted_gpus(row) else role


def topology_in(row: Mapping[str, Any]) -> Topology:
    # Eval rows fill the role fields in on a single node too.
    if row.get("prefill_tp") is None or not is_true(row.get("is_multinode", True)):
        stated = {name: whole_in(row, name) or 1 for name in DIFFUSION_SIZES if name in row}
        return replace(_sizes_in(row), **stated) if stated else _sizes_in(row)  # type: ignore[arg-type]
    prefill, decode = (_role_in(row, name) for name in ROLES)
    return MultiNode(prefill, decode, is_true(row.get("disagg")), text_in(row, "kv_p2p_transfer") or None)


def _spec_in(row: Mapping[str, Any]) -> str:
    """The kind of speculative decoding. Rows of 2025 have a switch for MTP alone."""
    named = text_in(row, "spec_decoding")
    return "mtp" if "mtp" in row and is_true(row["mtp"]) and folded(named) in ("", "none") else named


def workload_fields(point: Point) -> Extension:
    """Name a workload that InferenceX's fields cannot."""
    return {} if isinstance(point.workload, FixedLength | Agentic) else {"workload": str(point.workload)}


def _workload_in(row: Mapping[str, Any]) -> str:
    if named := extension_in(row).get("workload"):
        return str(named)
    if text_in(row, "scenario_type").startswith("agentic"):
        return SHORT_REPLAY if is_short(extension_in(row)) else REPLAY
    return _lengths_name(whole_in(row, "isl"), whole_in(row, "osl"))


@lru_cache(maxsize=1024)
def _lengths_name(isl: int, osl: int) -> str:
    return str(FixedLength(isl, osl)) if isl and osl else UNKNOWN


def key_in(row: Mapping[str, Any], topology: Topology, load: Load) -> PointKey:
    """Read a row's key. Raises ValueError, with a message for people, where a size is no whole number."""
    device = text_in(section(row, KEY, "environment"), "hardware")
    offload = text_in(section(row, "kv_offload_backend"), "name")
    try:
        return _key(_workload_in(row), device, offload, topology, load, *map(row.get, _LABELS))
    except TypeError:
        raise ValueError("has a list or an object among its labels, which should be text") from None


@lru_cache(maxsize=4096, typed=True)  # a history has each point many times
def _key(workload: str, device: str, offload: str, topology: Topology, load: Load, *labels: object) -> PointKey:
    row = dict(zip(_LABELS, labels, strict=True))
    return PointKey.from_labels(
        model=text_in(row, "infmax_model_prefix", "model_prefix", "model"),
        workload=workload,
        runner=text_in(row, "hw"),
        device=device,
        framework=text_in(row, "framework"),
        precision=text_in(row, "precision"),
        spec=_spec_in(row),
        offload=offload or text_in(row, "offloading", "kv_offloading"),
        topology=topology,
        gpus=whole_in(row, "num_gpus") or _counted_gpus(row) or topology.gpus,
        load=load,
    )


def work_in(row: Mapping[str, Any]) -> Work:
    return work_of(text_in(extension_in(row), "workload"))
