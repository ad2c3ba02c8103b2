"""Two frontiers at equal interactivity, and how far noise alone could have moved them apart."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from infersweep.core.point_key import Series
from infersweep.core.summary import differing
from infersweep.results.frontier import pareto, throughput_at
from infersweep.results.matching import Side
from infersweep.results.points import group
from infersweep.results.significance import Noise, RelativeChange, combined

_STEPS = 9


@dataclass(frozen=True)
class NoisyPoint:
    """A point, with the noise of one run of it."""

    side: Side
    interactivity_noise: Noise
    throughput_noise: Noise


@dataclass(frozen=True)
class FrontierComparison:
    series: Series
    statistic: str
    steps: tuple[tuple[float, float, float], ...]  # interactivity, throughput before, throughput after
    change: RelativeChange  # the geometric mean over the steps

    @property
    def changes(self) -> list[float]:
        return [after / before - 1 for _, before, after in self.steps]


@dataclass(frozen=True)
class _Corner:
    """A point of a frontier, as the mean of its runs."""

    interactivity: float
    throughput: float
    runs: int
    point: NoisyPoint


def _corners(points: Sequence[NoisyPoint], statistic: str) -> list[_Corner]:
    corners = []
    for point in points:
        speeds = point.side.values(f"{statistic}_intvty")
        throughputs = point.side.values("tput_per_gpu") or [run.throughput for run in point.side.runs if run.throughput]
        if speeds and throughputs:
            corners.append(_Corner(geometric_mean(speeds), geometric_mean(throughputs), len(throughputs), point))
    return pareto(corners, key=lambda corner: (corner.interactivity, corner.throughput))


def _errors(corners: Sequence[_Corner], marks: Sequence[float]) -> list[Noise]:
    """What each corner adds to the variance of the frontier's mean log throughput at the marks.

    A slow run lowers both figures at once, and where the frontier is steep, a small move sideways is a large one down.
    """
    pulls = [0.0] * len(corners)
    for mark in marks:
        right = max(bisect_left(corners, mark, key=lambda corner: corner.interactivity), 1)
        low, high = corners[right - 1], corners[right]
        width = math.log(high.interactivity / low.interactivity)
        slope, along = math.log(low.throughput / high.throughput) / width, math.log(mark / low.interactivity) / width
        for place, weight in ((right - 1, 1 - along), (right, along)):
            point = corners[place].point
            pulls[place] += weight * (point.throughput_noise.share + slope * point.interactivity_noise.share)
    return [
        Noise((pull / len(marks)) ** 2 / corner.runs, corner.point.throughput_noise.dof)
        for corner, pull in zip(corners, pulls, strict=True)
    ]


def _compare(series: Series, before: list[NoisyPoint], after: list[NoisyPoint]) -> FrontierComparison | None:
    """At interactivities spread evenly, on a log axis, over the range that both frontiers span."""
    statistic = "median" if all("median_intvty" in each.side.summary.metrics for each in before + after) else "mean"
    fronts = [_corners(points, statistic) for points in (before, after)]
    old, new = ([(corner.interactivity, corner.throughput) for corner in front] for front in fronts)
    if not (old and new) or (low := max(old[0][0], new[0][0])) >= (high := min(old[-1][0], new[-1][0])):
        return None
    marks = [min(high, low * (high / low) ** (step / (_STEPS - 1))) for step in range(_STEPS)]
    steps = tuple((mark, throughput_at(old, mark) or 0, throughput_at(new, mark) or 0) for mark in marks)
    shift = fmean(math.log(now / then) for _, then, now in steps)
    errors = [error for front in fronts for error in _errors(front, marks)]
    return FrontierComparison(series, statistic, steps, combined(shift, errors))


def _by_series(points: Sequence[NoisyPoint]) -> dict[Series, list[NoisyPoint]]:
    return group(points, lambda point: point.side.summary.key.series)


def compare_frontiers(before: Sequence[NoisyPoint], after: Sequence[NoisyPoint]) -> list[FrontierComparison]:
    baselines = defaultdict(list)
    for series, points in _by_series(before).items():
        baselines[series._replace(rig="")].append(points)
    found = []
    for series, new in sorted(_by_series(after).items()):
        kinds = {tuple(point.side.summary.conditions.items()) for point in new}
        alike = [
            old
            for old in baselines[series._replace(rig="")]
            if not any(differing(point.side.summary.conditions, dict(kind)) for point in old for kind in kinds)
        ]
        if len(alike) == 1 and (compared := _compare(series, alike[0], new)):
            found.append(compared)
    return found
