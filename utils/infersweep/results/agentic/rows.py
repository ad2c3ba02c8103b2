"""A replay's raw result, and its row as InferenceX's dashboard reads it."""

from collections.abc import Mapping, Sequence
from typing import Any

from infersweep.core.job import AGENTIC_MAX_FAILED_SHARE
from infersweep.core.names import flag
from infersweep.core.point import Agentic, MultiNode, Point
from infersweep.core.result import Reason
from infersweep.core.stats import finite
from infersweep.results.agentic.export import SERVER_FILE, Export
from infersweep.results.agentic.requests import (
    accounting,
    request_metrics,
    slow_tails,
    span_s,
    theoretical_hit_rate,
    token_totals,
)
from infersweep.results.agentic.server import server_metrics
from infersweep.results.agentic.verdict import failures_in, faults_in, verdict
from infersweep.results.reading.metrics import replay_fields, section
from infersweep.results.rows import identity_fields

_DECIMALS = 5
_WHOLE_PROMPT_SHARE, _CACHED_SLACK_SHARE = 0.99, 0.05
# What a row takes from the raw result, the rest of which is the power window.
MEASURED_FIELDS = (
    *("num_requests_total", "num_requests_successful", "request_accounting", "dataset"),
    *("request_metrics", "server_metrics", "kv_cache_pool_tokens", "warnings"),
    *("p99_ttft", "p99_e2el", "p99_tpot", "p99_intvty"),
)


def power_window(export: Export, span: tuple[float, float] | None) -> dict[str, Any]:
    tokens_in, tokens_out = token_totals(export.successes)
    work = {"completed": len(export.successes), "total_input_tokens": tokens_in, "total_output_tokens": tokens_out}
    if not span:
        return work
    start, end = span
    return {"benchmark_start_time_unix": start, "benchmark_end_time_unix": end, "duration": end - start} | work


def _cached_share(export: Export, disaggregated: bool) -> float | None:
    """By each reply's usage, which any engine or router may give, metrics or not."""
    cached = [record.cached_tokens for record in export.successes if record.cached_tokens is not None]
    tokens_in = token_totals(export.successes)[0]
    if not (cached and tokens_in):
        return None
    share, possible = sum(cached) / tokens_in, theoretical_hit_rate(export)
    # vLLM's decode worker reports as cached all the KV that it was sent, which is more than the traces can share.
    most = _WHOLE_PROMPT_SHARE if possible is None else min(_WHOLE_PROMPT_SHARE, possible + _CACHED_SLACK_SHARE)
    return None if disaggregated and share > most else share


def raw_result(
    export: Export, point: Point, most_failed_share: float = AGENTIC_MAX_FAILED_SHARE, known: Sequence[Reason] = ()
) -> dict[str, Any]:
    """`known` is what the client found wrong, beyond what its records show."""
    assert isinstance(point.workload, Agentic)
    disaggregated = isinstance(topology := point.deployment.topology, MultiNode) and topology.disagg
    good, server = export.successes, server_metrics(export, disaggregated)
    window = power_window(export, span_s(good))
    reasons = [*known, *(faults_in(export, most_failed_share) if export.measured or not known else ())]
    ours = verdict(point.workload, window.get("duration", 0), reasons, len(good), failures_in(export))
    return {
        **accounting(export),
        "dataset": dict(section(export.summary, "metadata", "dataset")),
        "request_metrics": request_metrics(export, point.deployment.gpus),
        "server_metrics": server,
        "kv_cache_pool_tokens": server["kv_cache"]["gpu_total_tokens"],
        "warnings": [] if export.series else [f"{SERVER_FILE} missing or empty"],
        **slow_tails(good),
        **window,
        "infersweep": ours | {"cached_share": _cached_share(export, disaggregated)},
    }


def _identity(point: Point) -> dict[str, Any]:
    topology, offload = point.deployment.topology, point.deployment.kv_offload
    fields = identity_fields(point) | {
        "scenario_type": "agentic-coding",
        "kv_offloading": "dram" if offload else "none",
        "kv_offload_backend": offload and offload.backend.as_json(),
        "allocated_cpu_dram_gb": offload.dram_gb if offload else 0,
    }
    if isinstance(topology, MultiNode):
        roles = [role.parallelism for role in (topology.prefill, topology.decode) if role.gpus]
        fields["tp"], fields["ep"] = sum(sizes.tp for sizes in roles), max(sizes.ep for sizes in roles)
        fields["dp_attention"] = flag(any(sizes.dp_attention for sizes in roles))
    return fields


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return round(value, _DECIMALS) if isinstance(value, float) else value


def agentic_row(point: Point, raw: Mapping[str, Any]) -> dict[str, Any]:
    """With the core metrics also at its top, named as on a fixed-length row. No power, no `infersweep` object."""
    measured = {name: raw[name] for name in MEASURED_FIELDS if name in raw and raw[name] != []}
    core = {name: value for name, value in replay_fields(raw).items() if finite(value) is not None}
    return _identity(point) | dict(_rounded(core | measured))
