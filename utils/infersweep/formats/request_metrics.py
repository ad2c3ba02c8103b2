"""A row's `request_metrics`: what the client saw of the measured requests that succeeded."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from infersweep.core.stats import interactivity, summarize
from infersweep.formats.aiperf import MEASURED, AiperfExport, AiperfRecord

_PERCENTILES = (50, 75, 90, 95)
_BLOCK = ("mean", *(f"p{percent}" for percent in _PERCENTILES), "std")
_NS = 10**9
_MAX_QPS_WINDOW_S = 10**7


def _block(values: Iterable[float | None]) -> dict[str, float]:
    summary = summarize([value for value in values if value is not None], _PERCENTILES)
    return {name: summary[name] for name in _BLOCK if summary}


def _seconds(milliseconds: Iterable[float | None]) -> list[float]:
    return [value / 1000 for value in milliseconds if value and value > 0]


def _interactivity_block(tpots_s: Sequence[float]) -> dict[str, float]:
    inverted = {name: interactivity(value) for name, value in _block(tpots_s).items() if name != "std"}
    return inverted | {"std": _block(map(interactivity, tpots_s))["std"]} if tpots_s else {}


def _latencies_s(good: Sequence[AiperfRecord]) -> dict[str, list[float]]:
    return {name: _seconds(getattr(record, f"{name}_ms") for record in good) for name in ("ttft", "e2el", "tpot")}


def _latency(good: Sequence[AiperfRecord]) -> dict[str, Any]:
    latencies = _latencies_s(good)
    full = _seconds(record.full_response_tpot_ms for record in good)
    overall = _seconds(each.e2el_ms / each.output_tokens for each in good if each.e2el_ms and each.output_tokens)
    return {name: _block(values) for name, values in latencies.items()} | {
        "itl": _block(latencies["tpot"]),
        "intvty": _interactivity_block(latencies["tpot"]),
        "e2e_norm_intvty": _interactivity_block(overall),
        "full_response_itl": _block(full),
        "full_response_intvty": _interactivity_block(full),
    }


def _qps(good: Sequence[AiperfRecord]) -> dict[str, Any]:
    """Completions in each whole second since the first."""
    ends = sorted(record.end_ns for record in good if record.end_ns)
    if not ends or not 0 < (seconds := (ends[-1] - ends[0]) // _NS) < _MAX_QPS_WINDOW_S:
        return {}
    completions = Counter((end - ends[0]) // _NS for end in ends)
    return {"window_seconds": 1, "samples": seconds, **_block(completions[second] for second in range(seconds))}


def span_s(good: Sequence[AiperfRecord]) -> tuple[float, float] | None:
    """From the first start to the last end, in Unix time."""
    start = min((record.start_ns for record in good if record.start_ns), default=0)
    end = max((record.end_ns for record in good if record.end_ns), default=0)
    return (start / _NS, end / _NS) if 0 < start < end else None


def token_totals(good: Sequence[AiperfRecord]) -> tuple[int, int]:
    """Input, cached tokens included, and output."""
    return int(sum(each.input_tokens or 0 for each in good)), int(sum(each.output_tokens or 0 for each in good))


def _throughput(good: Sequence[AiperfRecord], gpus: int) -> dict[str, Any]:
    if not (span := span_s(good)):
        return {}
    duration_s, (tokens_in, tokens_out) = span[1] - span[0], token_totals(good)
    rates = {"input": tokens_in, "output": tokens_out, "total": tokens_in + tokens_out}
    return {side: {"tokens_per_second": tokens / duration_s} for side, tokens in rates.items()} | {
        "duration_seconds": duration_s,
        "per_gpu": {f"{side}_tput_tps": tokens / duration_s / gpus for side, tokens in rates.items()},
    }


def request_metrics(export: AiperfExport, gpus: int) -> dict[str, Any]:
    good = export.successes
    return {
        "qps": _qps(good),
        "latency": _latency(good),
        "tokens": {
            "input": _block(record.input_tokens for record in good),
            "output_actual": _block(record.output_tokens for record in good),
            "output_expected": _block(record.expected_output_tokens for record in good),
        },
        "throughput": _throughput(good, gpus),
        "cache": {"theoretical_cache_hit_rate": export.theoretical_hit_rate},
    }


def slow_tails(good: Sequence[AiperfRecord]) -> dict[str, float]:
    """The 99th percentiles that fixed-length rows have, and that a block lacks."""
    tails = {name: summarize(values, [99])["p99"] for name, values in _latencies_s(good).items() if values}
    inverted = {"p99_intvty": interactivity(tails["tpot"])} if "tpot" in tails else {}
    return {f"p99_{name}": value for name, value in tails.items()} | inverted


def accounting(export: AiperfExport) -> dict[str, Any]:
    total, good = len(export.records), len(export.successes)
    errors = Counter(record.error_type for record in export.records if record.error_type)
    return {
        "num_requests_total": total,
        "num_requests_successful": good,
        "request_accounting": {
            "records_total": total,
            "records_profiled": good,
            "records_dropped_total": total - good,
            "records_warmup_dropped": sum(record.phase != MEASURED for record in export.records),
            "records_error_dropped": errors.total(),
            "error_categories": dict(errors.most_common()),
        },
    }
