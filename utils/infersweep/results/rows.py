"""A fixed-length point's row, as InferenceX's dashboard reads it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from infersweep.core.names import flag
from infersweep.core.point import Deployment, FixedLength, MultiNode, Parallelism, Point
from infersweep.core.stats import finite, interactivity

_MATERIAL_CORRECTION = 0.01


@dataclass(frozen=True)
class GpuCounts:
    """A deployment's GPUs by role. With no decode GPUs, the prefill GPUs serve whole requests."""

    prefill: int
    decode: int = 0

    @classmethod
    def of(cls, deployment: Deployment) -> "GpuCounts":
        topology = deployment.topology
        if isinstance(topology, MultiNode):
            return cls(topology.prefill.gpus, topology.decode.gpus)
        return cls(topology.gpus)

    @property
    def total(self) -> int:
        return self.prefill + self.decode


def identity_fields(point: Point, gpus: GpuCounts | None = None) -> dict[str, Any]:
    """The fields that say what was measured. `gpus` is for a site's script that reports its own counts."""
    what, topology = point.deployment, point.deployment.topology
    gpus = gpus or GpuCounts.of(what)
    fields: dict[str, Any] = {
        "hw": point.runner,
        "conc": point.conc,
        "image": what.image,
        "model": what.model,
        "infmax_model_prefix": what.model_prefix,
        "framework": what.framework,
        "precision": what.precision,
        "spec_decoding": what.spec_decoding,
        "disagg": isinstance(topology, MultiNode) and topology.disagg,
        "recipe_fingerprint": point.recipe_fingerprint,
    }
    if isinstance(point.workload, FixedLength):
        fields |= {"isl": point.workload.isl, "osl": point.workload.osl}
    if what.router:
        fields["router"] = what.router.as_json()
    fields["is_multinode"] = isinstance(topology, MultiNode)
    fields |= _multi_node_fields(topology, gpus) if isinstance(topology, MultiNode) else _sizes(topology)
    return fields | {"num_gpus": gpus.total}


def fixed_row(point: Point, raw: Mapping[str, Any], gpus: GpuCounts | None = None) -> dict[str, Any]:
    """Identity, throughput and latency. A figure that the raw result lacks is left out."""
    gpus = gpus or GpuCounts.of(point.deployment)
    row = identity_fields(point, gpus) | _throughput_fields(raw, gpus) | _latency_fields(raw)
    return row | corrected_tpot_fields(row, raw.get("infersweep"))


def corrected_tpot_fields(row: Mapping[str, Any], ours: object) -> dict[str, float]:
    """What replaces a row's TPOT and interactivity, given its `infersweep` object; usually nothing.

    Stored results of format 1 may hold a TPOT that takes the first chunk for one token, with the right one beside it.
    """
    corrected = ours.get("corrected_tpot_ms") if isinstance(ours, dict) else None
    if not isinstance(corrected, dict):
        return {}
    mean_ms, published_s = finite(corrected.get("mean")), finite(row.get("mean_tpot"))
    if not mean_ms or not published_s or abs(mean_ms / 1000 / published_s - 1) <= _MATERIAL_CORRECTION:
        return {}
    return _latency_fields({f"{statistic}_tpot_ms": value for statistic, value in corrected.items()})


def _sizes(sizes: Parallelism, prefix: str = "") -> dict[str, Any]:
    fields = {"tp": sizes.tp, "pp": sizes.pp, "dcp_size": sizes.dcp, "pcp_size": sizes.pcp, "ep": sizes.ep}
    return {prefix + name: value for name, value in (fields | {"dp_attention": flag(sizes.dp_attention)}).items()}


def _multi_node_fields(topology: MultiNode, gpus: GpuCounts) -> dict[str, Any]:
    prefill, decode = topology.prefill, topology.decode
    no_decode = Parallelism(tp=0, ep=0, dp_attention=decode.parallelism.dp_attention)
    fields = {
        **_sizes(prefill.parallelism, "prefill_"),
        "prefill_num_workers": prefill.workers,
        **_sizes(decode.parallelism if gpus.decode else no_decode, "decode_"),
        "decode_num_workers": decode.workers,
        "num_prefill_gpu": gpus.prefill,
        "num_decode_gpu": gpus.decode,
    }
    optional = {
        "kv_p2p_transfer": topology.kv_p2p_transfer,
        "prefill_hw": prefill.hardware,
        "decode_hw": decode.hardware,
    }
    return fields | {name: value for name, value in optional.items() if value}


def _throughput_fields(raw: Mapping[str, Any], gpus: GpuCounts) -> dict[str, float]:
    total, output = finite(raw.get("total_token_throughput")), finite(raw.get("output_throughput"))
    if total is None or output is None:
        return {}
    # On a disaggregated row the last two divide by one role's GPUs, as the dashboard expects.
    return {
        "tput_per_gpu": total / gpus.total,
        "output_tput_per_gpu": output / (gpus.decode or gpus.prefill),
        "input_tput_per_gpu": (total - output) / gpus.prefill,
    }


@lru_cache(maxsize=16)  # the results of a sweep have the same keys
def _latency_names(keys: tuple[str, ...]) -> list[tuple[str, str, str, str | None]]:
    """Each latency's key in a raw result, its name in a row, the key of its mean, and the name of its inverse."""
    names = []
    for key in (key for key in keys if key.endswith("_ms")):
        name = key.removesuffix("_ms")
        statistic, _, metric = name.rpartition("_")
        inverse = f"{statistic}_intvty" if metric == "tpot" and statistic != "std" else None
        names.append((key, name, f"mean_{metric}_ms", inverse))
    return names


def _latency_fields(raw: Mapping[str, Any]) -> dict[str, float]:
    fields = {}
    for key, name, mean_key, intvty_name in _latency_names(tuple(raw)):
        # Other clients write zeros for a latency that they never observed.
        if (milliseconds := finite(raw[key])) is None or raw.get(mean_key) == 0:
            continue
        fields[name] = milliseconds / 1000
        if intvty_name and fields[name] > 0:
            fields[intvty_name] = interactivity(fields[name])
    if (spread := _interactivity_spread(raw, fields)) is not None:
        fields["std_intvty"] = spread
    return fields


def _interactivity_spread(raw: Mapping[str, Any], latencies: Mapping[str, float]) -> float | None:
    """The deviation of each request's 1 / TPOT: our client's own figure, else its first-order estimate."""
    ours = raw.get("infersweep")
    if isinstance(ours, dict) and (measured := finite(ours.get("std_intvty"))) is not None:
        return measured
    if "std_tpot" in latencies and "mean_intvty" in latencies:
        return latencies["std_tpot"] / latencies["mean_tpot"] * latencies["mean_intvty"]
    return None
