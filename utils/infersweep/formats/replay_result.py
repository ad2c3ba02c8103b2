"""A trace replay's raw result: made from an export, ours or AIPerf's, judged, and read into a measurement."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError
from infersweep.core.job import AGENTIC_MAX_FAILED_SHARE
from infersweep.core.metrics import LATENCIES
from infersweep.core.point import Point
from infersweep.core.result import Measurement, Reason
from infersweep.core.stats import exceeds_share, finite
from infersweep.core.validity import failed_requests, missing_usage
from infersweep.core.workloads import SHORTEST_FULL_REPLAY_S, Agentic
from infersweep.formats.aiperf import (
    FOLDER,
    RECORDS_FILE,
    SERVER_FILE,
    SUMMARY_FILE,
    AiperfExport,
    container_zone,
    results_folder,
)
from infersweep.formats.extension import KEY, Extension, extended, extension_in, verdict_fields
from infersweep.formats.fields import Json, section
from infersweep.formats.raw_result import LOG_ZONE, WINDOW_COUNTS, WINDOW_TIMES, measurement_with
from infersweep.formats.request_metrics import accounting, request_metrics, slow_tails, span_s, token_totals
from infersweep.formats.server_metrics import server_metrics

_DECIMALS = 5  # of every figure in a replay's row
_WHOLE_PROMPT_SHARE, _CACHED_SLACK_SHARE = 0.99, 0.05
_IDLE_ENDS_S = 60  # lanes may be thinking as a run begins and ends, which shortens its window
_MAX_OVERFLOWING_SHARE = 0.01
_OVERFLOW = re.compile(r"context.(length|size|window)|max.model.len|max.seq.len|too long", re.IGNORECASE)
_THROUGHPUTS = {"tput_per_gpu": "total", "output_tput_per_gpu": "output", "input_tput_per_gpu": "input"}
_TAILS = ("p99_ttft", "p99_e2el", "p99_tpot", "p99_intvty")
_SERVER_FIELDS = ("server_metrics", "kv_cache_pool_tokens", "warnings")
# What a row takes from the raw result as it is.
_ROW_FIELDS = (
    *("num_requests_total", "num_requests_successful", "request_accounting", "dataset", "request_metrics"),
    *_SERVER_FIELDS,
    *_TAILS,
)


# Judging


def _failures(export: AiperfExport) -> dict[str, int]:
    return dict(Counter(record.error_type for record in export.measured if record.error_type).most_common())


def _faults(export: AiperfExport, max_failed_share: float) -> Iterator[Reason | None]:
    measured, good = export.measured, export.successes
    first_errors = {each.error_type: each.error[:300] for each in reversed(measured) if each.error_type}
    yield failed_requests(len(good), _failures(export), max_failed_share, first_errors)
    overflowing = sum(bool(_OVERFLOW.search(record.error)) for record in measured)
    if exceeds_share(overflowing, len(measured), _MAX_OVERFLOWING_SHARE):
        seen = f"{overflowing} of {len(measured)} requests were too long for the server"
        yield Reason("context_overflow", f"{seen}; give it the model's full context, or use shorter traces")
    yield missing_usage(sum(None in (each.input_tokens, each.output_tokens) for each in good), len(good))
    if good and not span_s(good):
        yield Reason("result_malformed", f"{RECORDS_FILE} does not say when its requests started and ended")
    if export.summary.get("was_cancelled"):
        yield Reason("replay_cancelled", "the replay was cancelled before its time was up")


def _marks(export: AiperfExport) -> list[Reason]:
    """AIPerf's own verdict. That a run was short is said elsewhere in the row."""
    said = section(export.summary, "metadata").get("submission_invalid_reasons")
    overflows = [str(each) for each in said if "overflow" in str(each)] if isinstance(said, list) else []
    return [Reason("context_overflow", f"{SUMMARY_FILE} marks the run invalid: {each}") for each in overflows]


def _verdict(
    point: Point, window_s: float, reasons: Sequence[Reason], completed: int, by_cause: Mapping[str, int]
) -> Extension:
    """The `infersweep` object. A fast or short run is valid, but stands in for no other."""
    workload = point.workload
    assert isinstance(workload, Agentic)
    short = min(workload.duration_s, window_s + _IDLE_ENDS_S) < SHORTEST_FULL_REPLAY_S
    failed = sum(by_cause.values())
    return verdict_fields(reasons) | {
        "fast": workload.fast,
        "short": short,
        "reusable": not (reasons or workload.fast or short),
        "duration_s": workload.duration_s,
        "requests": {"planned": completed + failed, "completed": completed, "failed": failed, "by_cause": by_cause},
    }


# Writing


def _window_fields(export: AiperfExport, span: tuple[float, float] | None) -> Json:
    work = dict(zip(WINDOW_COUNTS, (len(export.successes), *token_totals(export.successes)), strict=True))
    if not span:
        return work
    start, end = span
    return dict(zip(WINDOW_TIMES, (start, end, end - start), strict=True)) | work


def _cached_share(export: AiperfExport, disaggregated: bool) -> float | None:
    """The share of cached prompt tokens by each reply's usage, which any engine or router may give."""
    cached = [record.cached_tokens for record in export.successes if record.cached_tokens is not None]
    tokens_in = token_totals(export.successes)[0]
    if not (cached and tokens_in):
        return None
    share, possible = sum(cached) / tokens_in, export.theoretical_hit_rate
    # vLLM's decode worker reports as cached all the KV that it was sent, which is more than the traces can share.
    most = _WHOLE_PROMPT_SHARE if possible is None else min(_WHOLE_PROMPT_SHARE, possible + _CACHED_SLACK_SHARE)
    return None if disaggregated and share > most else share


def replay_result(
    export: AiperfExport,
    point: Point,
    max_failed_share: float = AGENTIC_MAX_FAILED_SHARE,
    known: Sequence[Reason] = (),
) -> Json:
    """The raw result. `known` is what the client found wrong, beyond what its records show."""
    disaggregated = point.deployment.topology.disagg
    good, server = export.successes, server_metrics(export, disaggregated)
    window = _window_fields(export, span_s(good))
    reasons = list(known)
    if export.measured or not known:
        reasons += filter(None, _faults(export, max_failed_share))
    ours = _verdict(point, window.get("duration", 0), reasons, len(good), _failures(export))
    ours["cached_share"] = _cached_share(export, disaggregated)
    return {
        **accounting(export),
        "dataset": dict(section(export.summary, "metadata", "dataset")),
        "request_metrics": request_metrics(export, point.deployment.gpus),
        "server_metrics": server,
        "kv_cache_pool_tokens": server["kv_cache"]["gpu_total_tokens"],
        "warnings": [] if export.series else [f"{SERVER_FILE} missing or empty"],
        **slow_tails(good),
        **window,
        KEY: ours,
    }


def with_client_report(raw: Json, report: Extension, unfinished: int) -> Json:
    """Adds what only our own client knows of its replay."""
    return extended(raw, report | {"requests": extension_in(raw)["requests"] | {"unfinished": unfinished}})


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return round(value, _DECIMALS) if isinstance(value, float) else value


def replay_fields(raw: Json) -> Json:
    """What a replay's row has of its raw result, besides the metrics."""
    return {name: _rounded(raw[name]) for name in _ROW_FIELDS if name in raw and raw[name] != []}


def window_json(raw: Json) -> Json:
    """The content of `agentic_power_window.json`."""
    return {name: raw[name] for name in (*WINDOW_TIMES, *WINDOW_COUNTS) if name in raw}


def is_window_json(content: Any) -> bool:
    return isinstance(content, dict) and "completed" in content


# Reading


def nested_metrics(fields: Json) -> Json:
    """The metrics that a replay's row or raw result nests, under the names that they have at the top of other rows."""
    per_gpu = section(fields, "request_metrics", "throughput", "per_gpu")
    metrics = {name: per_gpu.get(f"{side}_tput_tps") for name, side in _THROUGHPUTS.items()}
    for latency in LATENCIES:
        for statistic, value in section(fields, "request_metrics", "latency", latency).items():
            metrics[f"{'median' if statistic == 'p50' else statistic}_{latency}"] = value
    return metrics


def replay_request_rate(fields: Json) -> dict[str, float]:
    """`request_throughput`, where a replay's row or raw result has what it takes."""
    completed = finite(fields.get("num_requests_successful"))
    duration_s = finite(section(fields, "request_metrics", "throughput").get("duration_seconds"))
    return {"request_throughput": completed / duration_s} if completed and duration_s else {}


def replay_measurement(raw: Json, gpus: int) -> Measurement:
    figures = nested_metrics(raw) | {name: raw.get(name) for name in _TAILS}
    metrics = {name: _rounded(value) for name, value in figures.items() if finite(value) is not None}
    return measurement_with(raw, metrics | replay_request_rate(raw), gpus)


def read_replay(results: Path, point: Point, max_failed_share: float) -> Json:
    """Make the raw result of a replay that AIPerf ran. Its summary gives the power window, else the requests do."""
    export, zone = AiperfExport.read(results / FOLDER), container_zone(results)
    raw = replay_result(export, point, max_failed_share, _marks(export))
    if span := export.stated_span(zone):
        raw |= _window_fields(export, span)
    if zone:
        raw[LOG_ZONE] = zone.utcoffset(None).total_seconds()
    return raw


def _raw_of_row(point: Point, path: Path, row: Json, max_failed_share: float) -> Json:
    throughput, completed = section(row, "request_metrics", "throughput"), row.get("num_requests_successful", -1)
    by_cause = section(row, "request_accounting", "error_categories")
    counted = all(type(number) is int and number >= 0 for number in (completed, *by_cause.values()))
    if not counted or (completed and finite(section(throughput, "per_gpu").get("total_tput_tps")) is None):
        raise InputError(Fault(path, None, "is not an agentic row: it has no sound counts or throughput"))
    failed = failed_requests(completed, by_cause, max_failed_share)
    ours = _verdict(
        point, finite(throughput.get("duration_seconds")) or 0, [failed] if failed else [], completed, by_cause
    )
    return {name: row[name] for name in _ROW_FIELDS if name in row} | {KEY: ours}


def external_replay(point: Point, path: Path, row: Json, left: Path, max_failed_share: float) -> Measurement:
    """Judges the row that a site's script left, which it writes even for a run that failed.

    Each request's record counts, where those were left too. The row knows more of the servers than we would.
    """
    if results := results_folder(left, point.conc):
        raw = read_replay(results, point, max_failed_share)
        raw |= {name: row[name] for name in _SERVER_FIELDS if name in row}
    else:
        raw = _raw_of_row(point, path, row, max_failed_share)
    return replay_measurement(raw, point.deployment.gpus)
