"""One GPU's energy over a window: from its counter where that can be trusted, else from its power samples."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from statistics import fmean
from typing import NamedTuple

from infersweep.core.result import Reason

MAX_GAP_S = 3.0
CROSS_CHECK_TOLERANCE = 0.05
# Sensors average over up to a second, and a counter is up to a tick old at each edge. Short windows show both.
_SENSOR_LAG_S = 1.0
_COUNTER_TICK_S = 0.1
_MIN_READINGS = 5
_MAX_EDGE_SHARE = 0.05

_Series = Sequence[tuple[float, float]]  # (time, value), by time


class Sample(NamedTuple):
    time: float  # Unix seconds
    watts: float
    joules: float | None = None  # the counter
    sensor: str = ""


@dataclass(frozen=True)
class Energy:
    """What one GPU's trace says about a window. The figures are None as far as `reason` keeps them from being known."""

    samples: int
    reason: Reason | None = None
    max_gap_s: float | None = None
    samples_j: float | None = None
    counter_j: float | None = None
    counter_fault: str | None = None  # why the counter was not used
    sensor: str | None = None

    @property
    def joules(self) -> float | None:
        return self.samples_j if self.counter_j is None else self.counter_j

    @property
    def source(self) -> str:
        return "samples" if self.counter_j is None else "counter"


def _bracket(series: _Series, start: float, end: float) -> _Series:
    """Cut from the last entry at or before the start to the first at or after the end. Empty if either is lacking."""
    first = bisect_right(series, start, key=lambda entry: entry[0]) - 1
    last = bisect_left(series, end, key=lambda entry: entry[0])
    return series[first : last + 1] if first >= 0 and last < len(series) else ()


def _interpolate(time: float, before: tuple[float, float], after: tuple[float, float]) -> float:
    return before[1] + (after[1] - before[1]) * (time - before[0]) / (after[0] - before[0])


def _clipped(bracket: _Series, start: float, end: float) -> _Series:
    return [(start, _interpolate(start, *bracket[:2])), *bracket[1:-1], (end, _interpolate(end, *bracket[-2:]))]


def _max_gap_s(series: _Series) -> float:
    return max(after[0] - before[0] for before, after in pairwise(series))


def trapezoid(series: _Series) -> float:
    return sum((after[0] - before[0]) * (before[1] + after[1]) / 2 for before, after in pairwise(series))


class Trace:
    """One GPU's samples."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self.samples = sorted(samples, key=lambda sample: sample.time)

    @cached_property
    def power(self) -> _Series:
        """The watts at each time. Readings that share a time are averaged: amd-smi stamps whole seconds."""
        moments = groupby(self.samples, key=lambda sample: sample.time)
        return [(time, fmean([sample.watts for sample in same])) for time, same in moments]

    @cached_property
    def counter(self) -> _Series:
        """The counter when each value was first seen. It advances in steps, so later sightings are stale."""
        readings = {sample.time: sample.joules for sample in self.samples if sample.joules is not None}
        return [next(same) for _, same in groupby(readings.items(), key=lambda reading: reading[1])]

    def energy(self, start: float, end: float) -> Energy:
        count = len(self.power)
        if count < 2:
            return Energy(count, Reason("insufficient_power_samples", "fewer than two samples lie near the window"))
        if not (bracket := _bracket(self.power, start, end)):
            edge = "begin after the window starts" if self.power[0][0] > start else "stop before the window ends"
            return Energy(count, Reason("benchmark_window_not_bracketed", f"the samples {edge}"))
        max_gap_s = _max_gap_s(bracket)
        samples_j = trapezoid(_clipped(bracket, start, end))
        counter_j, counter_fault = self._counter_rise(start, end)
        reason = _sampling_fault(bracket, max_gap_s, samples_j, counter_j)
        reason = reason or self._too_short(start, end, samples_j, counter_j)
        sensor = "+".join(sorted({sample.sensor for sample in self.samples})) or None
        return Energy(count, reason, max_gap_s, samples_j, counter_j, counter_fault, sensor)

    def _too_short(self, start: float, end: float, samples_j: float, counter_j: float | None) -> Reason | None:
        """Say why a window is too short, if it is. What a GPU drew at its edges is known only as sharply as read."""
        series, joules = (self.power, samples_j) if counter_j is None else (self.counter, counter_j)
        readings = _bracket(series, start, end)
        inside = sum(start <= time <= end for time, _ in readings)
        edge_s = max(_max_gap_s(readings[:2]), _max_gap_s(readings[-2:]), _SENSOR_LAG_S if counter_j is None else 0)
        watts = [value for time, value in self.power if start - edge_s <= time <= end + edge_s]
        if end - start < _SENSOR_LAG_S or inside < _MIN_READINGS:
            seen = f"holds {inside} readings, and needs {_MIN_READINGS} and at least {_SENSOR_LAG_S:g} s"
        elif (share := (max(watts) - min(watts)) * edge_s / 2 / joules) > _MAX_EDGE_SHARE:
            seen = f"has edges that could put its energy {share:.0%} off"
        else:
            return None
        return Reason("window_too_short", f"a window of {end - start:.2f} s {seen}; measure more requests")

    def _counter_rise(self, start: float, end: float) -> tuple[float | None, str | None]:
        if not self.counter:
            return None, "absent"
        bracket = _bracket(self.counter, start, end)
        if not bracket or _max_gap_s(bracket) > MAX_GAP_S:
            return None, "stalled"
        if any(after[1] < before[1] for before, after in pairwise(bracket)):
            return None, "reset"
        clipped = _clipped(bracket, start, end)
        return clipped[-1][1] - clipped[0][1], None


def _sampling_fault(power: _Series, max_gap_s: float, samples_j: float, counter_j: float | None) -> Reason | None:
    if max_gap_s > MAX_GAP_S:
        return Reason("sampling_gap_exceeded", f"no sample for {max_gap_s:.1f} s (the limit is {MAX_GAP_S:g} s)")
    if samples_j <= 0:
        return Reason("invalid_power_sample", "every reading is 0 W")
    if counter_j is None:
        return None
    watts = [value for _, value in power]
    lag_j = (max(watts) - min(watts)) * _SENSOR_LAG_S + 2 * max(watts) * _COUNTER_TICK_S
    if abs(counter_j - samples_j) > CROSS_CHECK_TOLERANCE * counter_j + lag_j:
        # Boards have been known to get either one wrong, and nothing here tells which.
        seen = f"the counter rose by {counter_j:,.0f} J and the samples add up to {samples_j:,.0f} J"
        return Reason("energy_cross_check_failed", seen)
    return None
