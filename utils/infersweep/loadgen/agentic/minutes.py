"""Summing a replay's calls by the minute, and telling how much of its throughput is the luck of the draw."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from infersweep.core.replay_minutes import ReplayMinutes
from infersweep.loadgen.agentic.lanes import SentCall
from infersweep.loadgen.request_record import RequestRecord

_MINUTE_S, _LEAST_STEPS = 60, 10


def _luck(turns: Sequence[SentCall], lanes: int, began: float, duration_s: float) -> float | None:
    """Each session that was played is a sample: its tokens, for the time that it held its lane.

    A saturated server evens sessions out, so there this errs on the high side.
    """
    from infersweep.loadgen.steady.intervals import student

    tokens, until = defaultdict[int, int](int), defaultdict[int, float](float)
    for turn in turns:
        tokens[turn.play.number] += (turn.record.prompt_tokens or 0) + (turn.record.output_tokens or 0)
        until[turn.play.number] = max(until[turn.play.number], turn.record.ended - began)
    if (plays := len(tokens)) < 2 or not (total := sum(tokens.values())):
        return None
    held_s = {n: (until[n] if n + lanes in tokens else duration_s) - until.get(n - lanes, 0) for n in tokens}
    residuals = np.array([tokens[n] / total - held_s[n] / sum(held_s.values()) for n in tokens])
    return round(student(plays - 1) * math.sqrt(float(residuals @ residuals) * plays / (plays - 1)), 4)


def minutes_of(turns: Sequence[SentCall], draw: str, lanes: int, began: float, duration_s: float) -> ReplayMinutes:
    steps = max(_LEAST_STEPS, round(duration_s / _MINUTE_S))
    good = [turn for turn in turns if turn.record.ok and turn.record.ended < began + duration_s]
    places = np.array([(turn.record.ended - began) / duration_s * steps for turn in good], dtype=int)

    def sums(value: Callable[[RequestRecord], float | None]) -> list[float]:
        return [round(float(each), 6) for each in np.bincount(places, [value(t.record) or 0 for t in good], steps)]

    def counts(value: Callable[[RequestRecord], float | None]) -> list[int]:
        return list(map(round, sums(value)))

    return ReplayMinutes(
        draw=draw,
        step_s=duration_s / steps,
        luck=_luck(good, lanes, began, duration_s),
        calls=counts(lambda _: 1),
        input_tokens=counts(lambda each: each.prompt_tokens),
        output_tokens=counts(lambda each: each.output_tokens),
        cached_tokens=counts(lambda each: each.cached_tokens),
        ttft_s=sums(lambda each: each.ttft_s),
        paced_calls=counts(lambda each: each.corrected_tpot_s is not None),
        tpot_s=sums(lambda each: each.corrected_tpot_s),
    )
