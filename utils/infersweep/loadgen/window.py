"""Whether the measured window shows one server, steadily under the load that was asked for.

`core/reasons.yaml` explains each rule.
"""

import errno
import math
import os
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from itertools import pairwise
from statistics import median

import numpy as np

from infersweep.core.messages import count
from infersweep.core.result import Reason
from infersweep.loadgen.metrics import latency_s
from infersweep.loadgen.request_record import Cause, RequestRecord

_LOST_SHARE = 0.05
_STALLED_FACTOR = 10  # times what is usual
_SHORTEST_HANG_S, _SHORTEST_STALL_S = 0.25, 2.0  # of a request that failed, and of one that a busy host may have held
_FULL_SHARE = 0.75
_PARTS, _MIN_IN_A_PART = 4, 8
_DRIFT_FACTOR, _SMALLEST_DRIFT_S = 2.5, 0.02  # the second is for a whole request
_ALIKE_FACTOR = 1.5
_TOGETHER_S = 0.1
_Span = tuple[float, float]


def stalled(records: Sequence[RequestRecord], duration_s: float, slots: int | None, leeway: float = 1) -> Reason | None:
    """Time in which only stalled requests were in flight. One that is preempted or queued while others flow costs none.

    `slots` is None in an open loop, whose window only stretches after its last request has left.
    `leeway` is for requests that differ by more than their lengths, as in a replay's cache hits.
    """
    if not (stalls := list(_stalls(records, leeway))):
        return None
    late = {id(each) for each, _ in stalls}
    working = [(each.sent, each.ended) for each in records if id(each) not in late]
    working += [span for each, (start, end) in stalls for span in ((each.sent, start), (end, each.ended))]
    since = -math.inf if slots else max(each.sent for each in records)
    lost_s = _covered_s(working + [span for _, span in stalls], since) - _covered_s(working, since)
    idle_slots_s = [end - start for each, (start, end) in stalls if not each.ok]
    if slots:
        lost_s += sum(max(0, idle_s - lost_s) for idle_s in idle_slots_s) / slots
    if lost_s <= max(_LOST_SHARE * duration_s, _SHORTEST_HANG_S if idle_slots_s else _SHORTEST_STALL_S):
        return None
    seen = f"{count(len(stalls), 'request')} stalled, which cost {lost_s:,.1f} s of the {duration_s:,.1f} s measured"
    return Reason("window_stalled", f"{seen}; see the server's log, and warm it up if it compiles on first use")


def _stalls(records: Sequence[RequestRecord], leeway: float) -> Iterator[tuple[RequestRecord, _Span]]:
    """Requests that failed later than any other ended, fell silent or trickled, and when they did."""
    if not (good := [each for each in records if each.ok]):
        return
    took_s, silences = [each.ended - each.sent for each in good], list(map(_longest_silence, good))
    usual_s, longest_s = median(took_s), max(took_s)
    # An opening burst's prefills take less than a whole request does.
    silence_s = max(usual_s, _STALLED_FACTOR * median(end - start for start, end in silences))
    prompt, output = _usual_lengths(good)
    for each, (start, end) in zip(good, silences, strict=True):
        longer = leeway * max(1, (each.prompt_tokens or 0) / prompt, (each.output_tokens or 0) / output)
        began = each.first_text or each.sent
        if each.ended - began > _STALLED_FACTOR * usual_s * longer + (end - start):
            yield each, (began + usual_s * longer, each.ended)
        elif end - start > silence_s * longer:
            yield each, (start, end)
    for each in records:
        if not each.ok and each.sent + longest_s < each.ended:
            yield each, (each.sent + longest_s, each.ended)


def _longest_silence(record: RequestRecord) -> _Span:
    if record.first_text is None:
        return record.sent, record.ended
    later = record.first_text + np.cumsum(record.gaps_s)
    moments = np.concatenate([[record.sent, record.first_text], later, [record.ended]])
    place = int(np.diff(moments).argmax())
    return float(moments[place]), float(moments[place + 1])


def _usual_lengths(good: Sequence[RequestRecord]) -> tuple[float, float]:
    return median(each.prompt_tokens or 1 for each in good), median(each.output_tokens or 1 for each in good)


def _covered_s(spans: list[_Span], since: float) -> float:
    total_s, reached = 0.0, since
    for start, end in sorted(spans):
        total_s += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total_s


def underfilled(requests: int, slots: int, mean_concurrency: float) -> Reason | None:
    """Of a closed loop. Both must show it, so that neither a hiccup nor lengths that happen to even out decide."""
    if max(requests / math.ceil(requests / slots), mean_concurrency) >= _FULL_SHARE * slots:
        return None
    seen = f"{count(requests, 'request')} kept {mean_concurrency:,.1f} of {slots:,} slots busy, so throughput reads low"
    return Reason("window_too_short", f"{seen}; send a multiple of {slots:,}, or at least {3 * slots:,}")


def drifted(good: Sequence[RequestRecord], slots: int) -> Reason | None:
    """Of a closed loop, without its opening burst and its drain, which are rightly slower and faster."""
    steady = sorted(good, key=lambda each: each.sent)[slots:-slots]
    if (number := min(_PARTS, len(steady) // max(slots, _MIN_IN_A_PART))) < 2:
        return None
    parts = [steady[len(steady) * place // number : len(steady) * (place + 1) // number] for place in range(number)]
    lengths = np.array([_usual_lengths(part) for part in parts])
    if (lengths.max(axis=0) > _ALIKE_FACTOR * lengths.min(axis=0)).any():  # a file that is sorted by length
        return None
    for name, tokens in (("tpot", lengths[:, 1].mean()), ("e2el", 1)):
        values = [[value for each in part if (value := latency_s(each, name))] for part in parts]
        if min(map(len, values)) < _MIN_IN_A_PART / 2:
            continue
        low, middle, high = np.array([np.percentile(part, [25, 50, 75]) for part in values]).T
        if low.max() > max(_DRIFT_FACTOR * high.min(), high.min() + _SMALLEST_DRIFT_S / tokens):
            course = ", ".join(f"{1000 * value:,.1f}" for value in middle)
            seen = f"the median {name.upper()} went {course} ms through the point, so no one figure describes it"
            return Reason("server_drifted", f"{seen}; look for other load, throttling or too short a warm-up")
    return None


def replaced(records: Sequence[RequestRecord], restarted: bool = False) -> Reason | None:
    """`restarted` is what the server's own metrics say."""
    good = [each for each in records if each.ok]
    models = sorted({each.model for each in good if each.model})
    if len(models) > 1:
        seen = f"replies came from the models {', '.join(models[:3])}"
    elif restarted:
        seen = "the server's process started during the point"
    elif good and _went_away([each for each in records if _lost_its_server(each)], good):
        seen = "the server went away during the point, and later one answered again"
    else:
        return None
    return Reason("server_changed", f"{seen}, so the figures blend two servers; measure again")


def _lost_its_server(record: RequestRecord) -> bool:
    return record.cause in (Cause.CONNECTION, Cause.CUT_STREAM) or record.status == HTTPStatus.BAD_GATEWAY


def _went_away(lost: Sequence[RequestRecord], good: Sequence[RequestRecord]) -> bool:
    """Nobody listened, or several requests broke off together and none went on."""
    sent, ended = np.array([(each.sent, each.ended) for each in good]).T
    lost = sorted((each for each in lost if ended.min() < each.ended < sent.max()), key=lambda each: each.ended)
    if any(each.error == os.strerror(errno.ECONNREFUSED) for each in lost):
        return True
    return any(
        after.sent < one.ended > after.ended - _TOGETHER_S and not ((sent < one.ended) & (ended > after.ended)).any()
        for one, after in pairwise(lost)
    )
