"""From requests' records to figures. `core/metrics.py` defines each; a figure that was not observed is left out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infersweep.core.metrics import LATENCIES
from infersweep.core.secrets import redact
from infersweep.core.stats import summarize
from infersweep.formats.fields import Json
from infersweep.formats.raw_result import RequestDetails, RequestStatistics
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.workers import LoadRun


def latency_s(record: RequestRecord, name: str) -> float | None:
    """A record's `<name>_s`, with TPOT corrected."""
    value: float | None = getattr(record, "corrected_tpot_s" if name == "tpot" else f"{name}_s")
    return value


def latencies_s(records: Sequence[RequestRecord], name: str) -> Any:
    """The observed values of `itl`, or of a request's own latency."""
    if name == "itl":
        return np.frombuffer(b"".join([record.gaps_s for record in records]))
    return [value for record in records if (value := latency_s(record, name)) is not None]


def summary_ms(values_s: Any, percentiles: Iterable[float]) -> dict[str, float]:
    summary = summarize(values_s, percentiles if len(values_s) > 1 else ())  # one value has no tail
    return {statistic: 1000 * value for statistic, value in summary.items()}


def meets(record: RequestRecord, slos_ms: Mapping[str, float]) -> bool:
    """Whether a request meets every limit. One of a single token has no TPOT to miss; else unobserved is missed."""
    held = (name for name in slos_ms if name != "tpot" or record.output_tokens != 1)
    pairs = ((latency_s(record, name), slos_ms[name]) for name in held)
    return record.ok and all(value_s is not None and 1000 * value_s <= limit_ms for value_s, limit_ms in pairs)


def statistics(
    records: Sequence[RequestRecord],
    input_lens: Sequence[int | None],
    duration_s: float,
    percentiles: Sequence[float],
    latencies: Sequence[str] = LATENCIES,
    slos_ms: Mapping[str, float] | None = None,
) -> RequestStatistics:
    """Count tokens and summarize latencies, over the requests that completed."""
    good = [record for record in records if record.ok]
    inputs = [record.prompt_tokens if ours is None else ours for ours, record in zip(input_lens, records, strict=True)]
    return RequestStatistics(
        duration_s,
        completed=len(good),
        within_slos=sum(meets(each, slos_ms) for each in good) if slos_ms else None,
        input_tokens=_total([count for count, record in zip(inputs, records, strict=True) if record.ok]),
        output_tokens=_total([record.output_tokens for record in good]),
        input_lens=inputs,
        output_lens=[record.output_tokens if record.ok else 0 for record in records],
        latencies_ms={
            name: summary_ms(latencies_s(good, name), percentiles) for name in LATENCIES if name in latencies
        },
    )


def details(records: Sequence[RequestRecord]) -> RequestDetails:
    return RequestDetails(
        ttfts=[record.ttft_s for record in records],
        itls=[record.gaps_s.tolist() for record in records],
        generated_texts=[(record.text or "").encode(errors="replace").decode() for record in records],
        errors=[redact(record.error) for record in records],
    )


def observed(**figures: object) -> Json:
    return {name: value for name, value in figures.items() if value is not None}


def _total(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known or not counts else None


@dataclass(frozen=True)
class RequestTally:
    planned: int
    completed: int
    failed: int
    by_cause: dict[str, int]
    first_errors: dict[str, str]  # one message for each cause

    @classmethod
    def of(cls, records: Sequence[RequestRecord]) -> "RequestTally":
        failed = [record for record in records if record.cause]
        by_cause = dict(Counter(str(record.cause) for record in failed).most_common())
        errors = {str(record.cause): record.error for record in reversed(failed)}
        first_errors = {cause: redact(errors[cause]) for cause in by_cause}
        return cls(len(records), len(records) - len(failed), len(failed), by_cause, first_errors)


@dataclass(frozen=True)
class ClientReport:
    """How well the client delivered the load."""

    workers: int
    mean_concurrency: float
    peak_concurrency: int
    achieved_rate: float | None  # requests sent a second, from the first send to the last
    mean_send_lag_ms: float
    max_send_lag_ms: float
    send_lag_share: float  # of the time that requests took, their lag included
    mean_queue_ms: float
    queue_share: float
    merged_share: float  # of chunks, those read together with the one before
    first_merged_share: float  # of requests, those whose TTFT is the second chunk's
    mean_gap_ms: float | None  # between a stream's chunks
    mean_read_lag_ms: float | None
    kernel_stamped_share: float
    busy_share: float  # of the busiest worker
    away_share: float  # of the worker that the host kept from running the longest
    cpu_s: float
    connections: int
    resent: int

    @classmethod
    def of(cls, load_run: LoadRun) -> "ClientReport":
        records, client_stats = load_run.records, load_run.client_stats
        sent, ended, lag, queue = np.array([(o.sent, o.ended, o.send_lag_s, o.queue_s) for o in records]).T
        in_flight_s = float((ended - sent).sum())
        gaps = latencies_s(records, "itl")
        read_lags = latencies_s(records, "read_lag")
        reads = sum(stats.reads for stats in client_stats)
        return cls(
            workers=len(client_stats),
            mean_concurrency=in_flight_s / load_run.duration_s,
            peak_concurrency=_peak(sent, ended),
            achieved_rate=(len(sent) - 1) / float(np.ptp(sent)) if np.ptp(sent) else None,
            mean_send_lag_ms=1000 * float(lag.mean()),
            max_send_lag_ms=1000 * float(lag.max()),
            send_lag_share=_share(float(lag.sum()), in_flight_s + float(lag.sum())),
            mean_queue_ms=1000 * float(queue.mean()),
            queue_share=_share(float(queue.sum()), in_flight_s + float(queue.sum())),
            merged_share=_share(len(gaps) - int(np.count_nonzero(gaps)), len(gaps)),
            first_merged_share=_share(sum(o.gaps_s[0] == 0 for o in records if o.gaps_s), len(records)),
            mean_gap_ms=1000 * float(gaps.mean()) if len(gaps) else None,
            mean_read_lag_ms=1000 * sum(read_lags) / len(read_lags) if read_lags else None,
            kernel_stamped_share=_share(max(0, reads - sum(stats.unstamped_reads for stats in client_stats)), reads),
            busy_share=min(1.0, max(stats.busy_s for stats in client_stats) / load_run.duration_s),
            away_share=min(1.0, max(stats.away_s for stats in client_stats) / load_run.duration_s),
            cpu_s=sum(stats.cpu_s for stats in client_stats),
            connections=sum(stats.connections for stats in client_stats),
            resent=sum(stats.resent for stats in client_stats),
        )


def _peak(starts: Any, ends: Any) -> int:
    """The most intervals that are open at once."""
    ended_by_each_start = np.sort(ends).searchsorted(np.sort(starts), "right")
    return int((np.arange(1, len(starts) + 1) - ended_by_each_start).max())


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
