"""From outcomes to figures. `docs/metrics.md` defines each; a figure that was not observed is left out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infersweep.core.secrets import redact
from infersweep.core.stats import summarize
from infersweep.loadgen.outcome import Outcome
from infersweep.loadgen.settings import LATENCIES
from infersweep.loadgen.workers import Delivery


def latency_s(outcome: Outcome, name: str) -> float | None:
    """An outcome's `<name>_s`, with TPOT corrected."""
    value: float | None = getattr(outcome, "corrected_tpot_s" if name == "tpot" else f"{name}_s")
    return value


def latencies_s(outcomes: Sequence[Outcome], name: str) -> Any:
    """The observed values of `itl`, or of a request's own latency."""
    if name == "itl":
        return np.frombuffer(b"".join([outcome.gaps_s for outcome in outcomes]))
    return [value for outcome in outcomes if (value := latency_s(outcome, name)) is not None]


def summary_ms(values_s: Any, percentiles: Iterable[float]) -> dict[str, float]:
    summary = summarize(values_s, percentiles if len(values_s) > 1 else ())  # one value has no tail
    return {statistic: 1000 * value for statistic, value in summary.items()}


def meets(outcome: Outcome, slos_ms: Mapping[str, float]) -> bool:
    """A reply of one token has no TPOT to miss. Any other latency that was not observed misses its limit."""
    held = (name for name in slos_ms if name != "tpot" or outcome.output_tokens != 1)
    pairs = ((latency_s(outcome, name), slos_ms[name]) for name in held)
    return outcome.ok and all(value_s is not None and 1000 * value_s <= limit_ms for value_s, limit_ms in pairs)


def statistics(
    outcomes: Sequence[Outcome],
    input_lens: Sequence[int | None],
    duration_s: float,
    percentiles: Sequence[float],
    latencies: Sequence[str] = LATENCIES,
    slos_ms: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """The figures of InferenceX's raw result, in its order."""
    good = [outcome for outcome in outcomes if outcome.ok]
    inputs = [
        outcome.prompt_tokens if ours is None else ours for ours, outcome in zip(input_lens, outcomes, strict=True)
    ]
    tokens_in = _total([count for count, outcome in zip(inputs, outcomes, strict=True) if outcome.ok])
    tokens_out = _total([outcome.output_tokens for outcome in good])
    figures = observed(
        completed=len(good),
        total_input_tokens=tokens_in,
        total_output_tokens=tokens_out,
        request_throughput=len(good) / duration_s,
    )
    # The colon is InferenceX's slip, and programs that read its files know the key that way.
    figures["request_goodput:"] = sum(meets(each, slos_ms) for each in good) / duration_s if slos_ms else None
    figures |= observed(
        request_goodput=figures["request_goodput:"],
        output_throughput=None if tokens_out is None else tokens_out / duration_s,
        total_token_throughput=None
        if tokens_in is None or tokens_out is None
        else (tokens_in + tokens_out) / duration_s,
        input_lens=inputs,
        output_lens=[outcome.output_tokens if outcome.ok else 0 for outcome in outcomes],
    )
    for name in (name for name in LATENCIES if name in latencies):
        summary = summary_ms(latencies_s(good, name), percentiles)
        figures |= {f"{statistic}_{name}_ms": value for statistic, value in summary.items()}
    return figures


def details(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Each request's own figures, in seconds."""
    return {
        "ttfts": [outcome.ttft_s for outcome in outcomes],
        "itls": [outcome.gaps_s.tolist() for outcome in outcomes],
        "generated_texts": [(outcome.text or "").encode(errors="replace").decode() for outcome in outcomes],
        "errors": [redact(outcome.error) for outcome in outcomes],
    }


def observed(**figures: Any) -> dict[str, Any]:
    return {name: value for name, value in figures.items() if value is not None}


def _total(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known or not counts else None


@dataclass(frozen=True)
class Requests:
    planned: int
    completed: int
    failed: int
    by_cause: dict[str, int]
    first_errors: dict[str, str]  # one message for each cause

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> "Requests":
        failed = [outcome for outcome in outcomes if outcome.cause]
        by_cause = dict(Counter(str(outcome.cause) for outcome in failed).most_common())
        errors = {str(outcome.cause): outcome.error for outcome in reversed(failed)}
        first_errors = {cause: redact(errors[cause]) for cause in by_cause}
        return cls(len(outcomes), len(outcomes) - len(failed), len(failed), by_cause, first_errors)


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
    def of(cls, delivery: Delivery) -> "ClientReport":
        outcomes, efforts = delivery.outcomes, delivery.efforts
        sent, ended, lag, queue = np.array([(o.sent, o.ended, o.send_lag_s, o.queue_s) for o in outcomes]).T
        in_flight_s = float((ended - sent).sum())
        gaps = latencies_s(outcomes, "itl")
        read_lags = latencies_s(outcomes, "read_lag")
        reads = sum(effort.reads for effort in efforts)
        return cls(
            workers=len(efforts),
            mean_concurrency=in_flight_s / delivery.duration_s,
            peak_concurrency=_peak(sent, ended),
            achieved_rate=(len(sent) - 1) / float(np.ptp(sent)) if np.ptp(sent) else None,
            mean_send_lag_ms=1000 * float(lag.mean()),
            max_send_lag_ms=1000 * float(lag.max()),
            send_lag_share=_share(float(lag.sum()), in_flight_s + float(lag.sum())),
            mean_queue_ms=1000 * float(queue.mean()),
            queue_share=_share(float(queue.sum()), in_flight_s + float(queue.sum())),
            merged_share=_share(len(gaps) - int(np.count_nonzero(gaps)), len(gaps)),
            first_merged_share=_share(sum(o.gaps_s[0] == 0 for o in outcomes if o.gaps_s), len(outcomes)),
            mean_gap_ms=1000 * float(gaps.mean()) if len(gaps) else None,
            mean_read_lag_ms=1000 * sum(read_lags) / len(read_lags) if read_lags else None,
            kernel_stamped_share=_share(max(0, reads - sum(effort.unstamped_reads for effort in efforts)), reads),
            busy_share=min(1.0, max(effort.busy_s for effort in efforts) / delivery.duration_s),
            away_share=min(1.0, max(effort.away_s for effort in efforts) / delivery.duration_s),
            cpu_s=sum(effort.cpu_s for effort in efforts),
            connections=sum(effort.connections for effort in efforts),
            resent=sum(effort.resent for effort in efforts),
        )


def _peak(starts: Any, ends: Any) -> int:
    """The most intervals that are open at once."""
    ended_by_each_start = np.sort(ends).searchsorted(np.sort(starts), "right")
    return int((np.arange(1, len(starts) + 1) - ended_by_each_start).max())


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
