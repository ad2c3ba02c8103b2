"""A curve's ladder of loads: the one that was given, or one that doubles until throughput stops growing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from infersweep.core.errors import UsageError
from infersweep.core.job import Plan
from infersweep.core.load import NO_LIMIT, TOP_CONC
from infersweep.core.messages import say
from infersweep.core.point import Point
from infersweep.results.frontier import SATURATED_GAIN
from infersweep.sweep.course import Course, Steps, follow_up_of
from infersweep.sweep.experiment import Curve
from infersweep.sweep.options import FollowUp

_LEAST_TOP = 4  # small batches can be slower than one request, so two rungs prove nothing


@dataclass(frozen=True)
class Ladder:
    concs: Sequence[int] = ()
    request_rates: Sequence[float] = ()
    time_scales: Sequence[float] = ()
    max_conc: int = TOP_CONC  # of one that doubles

    def __post_init__(self) -> None:
        if self.request_rates and self.time_scales:
            raise UsageError("--request-rate and --time-scale both say when requests leave; give one of them")

    @property
    def doubles(self) -> bool:
        return not (self.concs or self.request_rates or self.time_scales)

    @property
    def top(self) -> int:
        return self.max_conc if self.doubles else max(self.concs, default=NO_LIMIT)

    def points(self, curve: Curve) -> list[Point]:
        """Those that are known beforehand. Beside arrivals, a concurrency is a limit."""
        return [
            curve.at(conc, rate, scale)
            for conc in self.concs or [1 if self.doubles else NO_LIMIT]
            for rate in list[float | None](self.request_rates) or [None]
            for scale in list[float | None](self.time_scales) or [None]
        ]

    def plan(self, curves: Sequence[Curve], repeats: int) -> tuple[Plan, FollowUp | None]:
        for curve in curves:
            curve.require_runnable(self.points(curve)[0])
        if not self.doubles:
            return Plan(
                tuple(job for each in curves for job in each.jobs(self.points(each), repeats=repeats)), repeats
            ), None
        courses = {each.point.varied: Course(self._doubling(each), repeats) for each in curves}
        return Plan(tuple(each.first for each in courses.values()), repeats), partial(follow_up_of, courses)

    def _doubling(self, curve: Curve) -> Steps[None]:
        conc, best, flat, metric = 1, 0.0, 0, curve.point.workload.work.throughput
        while (result := (yield curve.jobs([curve.at(conc)])[0])).valid and not (result.launch and result.launch.task):
            throughput = result.metrics[metric]
            flat = flat + 1 if throughput < SATURATED_GAIN * best else 0
            interval = result.measurement.intervals.get(metric)
            is_vague = interval is not None and interval.error(throughput) > SATURATED_GAIN - 1
            if conc >= _LEAST_TOP and flat > is_vague:  # a vague rung may be flat by luck
                return
            if conc >= self.max_conc:
                say(f"the ladder ends at conc {conc:,}, where throughput still grows; --max-conc lets it go on")
                return
            conc, best = min(2 * conc, self.max_conc), max(best, throughput)
