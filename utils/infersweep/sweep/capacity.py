"""A capacity search on a real server: its trials are the points of one run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from infersweep.core.capacity import Capacity
from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.job import Job, Plan
from infersweep.core.load import NO_LIMIT
from infersweep.core.metrics import BY_COLUMN, Slo, interactivities, slos_of
from infersweep.core.result import Result
from infersweep.core.stats import Interval, finite
from infersweep.sweep.course import Course, Steps, follow_up_of
from infersweep.sweep.experiment import Curve
from infersweep.sweep.options import FollowUp
from infersweep.sweep.rate_search import Found, RateSearch, Step, Trial

_USUAL_GOODPUT_SHARE = 0.9
_TAIL_SAMPLES = 10  # that a trial should have beyond a percentile
_SHOWN = ("request_throughput", "output_tput_per_gpu", "median_ttft_ms", "median_tpot_ms")
# What more load may rightly cause. Any other fault is the set-up's, and says nothing of capacity.
_OF_OVERLOAD = {
    *("requests_failed", "window_stalled", "window_too_short", "server_drifted", "client_limited"),
    *("server_died", "server_changed", "engine_exited", "nothing_completed"),
}


def capacity_slos(limits: Mapping[str, float], goodput: Mapping[str, float]) -> list[Slo]:
    if power := next((name for name in limits if BY_COLUMN[name].group == "power"), None):
        raise UsageError(f"--slo {power}: a capacity is found within limits on latency, goodput, errors or throughput")
    if not goodput and any("goodput" in name for name in limits):
        raise UsageError("a limit on goodput needs those of a good request, as in --goodput ttft:500 tpot:50")
    if not (limits or goodput):
        raise UsageError("give a limit, as in --slo p90_ttft_ms=250, or --goodput ttft:500")
    if any(limits.get(name, 0) > 1 for name in ("goodput_share", "error_rate")):
        raise UsageError("goodput_share and error_rate are shares; write 90% as 0.9")
    usual = {"goodput_share": _USUAL_GOODPUT_SHARE} if goodput else {}
    return slos_of({**usual, **limits})


def _strain(slo: Slo, value: float | None) -> float:
    """How a figure stands to its limit, where 1 just passes."""
    if value is None:
        return math.inf
    if slo.metric.name == "goodput_share":  # the few that miss move far more than the many that do not
        return (1 - value + 1e-3) / (1 - slo.limit + 1e-3)
    over, under = (slo.limit, value) if slo.metric.higher_is_better else (value, slo.limit)
    return over / under if under else math.inf if over else 0


def _metrics_of(result: Result) -> dict[str, float]:
    return interactivities(result.metrics) | result.metrics


@dataclass
class CapacitySearch:
    curve: Curve
    slos: Sequence[Slo]
    max_error: float
    max_seconds: float
    trial_s: float | None

    def __post_init__(self) -> None:
        tails = [1 - float(each.metric.statistic[1:]) / 100 for each in self.slos if each.metric.statistic[:1] == "p"]
        tails += [1 - each.limit for each in self.slos if each.metric.name == "goodput_share" and each.limit < 1]
        least = max(RateSearch.least_requests, round(_TAIL_SAMPLES / min(tails, default=1)))
        self._search = RateSearch(self.max_error, self.max_seconds, self.trial_s, least)
        self._results: dict[Step, Result] = {}
        self.course = Course(self._steps())

    def _job(self, step: Step) -> Job:
        load: dict[str, object] = {
            "method": "steady",
            "seed": self.curve.recipe.get("load", {}).get("seed", 0) + len(self._results),
        }
        if step.requests:
            load |= {"num-prompts": step.requests, "max-error-pct": 0}
        return self.curve.jobs([self.curve.at(step.conc or NO_LIMIT, step.rate)], load)[0]

    def _steps(self) -> Steps[Found]:
        trials = self._search.run()
        step = next(trials)
        while True:
            result = self._results[step] = yield self._job(step)
            if fault := next(
                (each for each in result.reasons if each.code not in _OF_OVERLOAD or step.conc == 1), None
            ):
                raise InfersweepError(f"the search cannot go on from {result.point}: {fault}")
            try:
                step = trials.send(self._trial(step, result))
            except StopIteration as ending:
                found: Found = ending.value
                return found

    def _trial(self, step: Step, result: Result) -> Trial:
        metrics, seconds, intervals = (
            _metrics_of(result),
            result.seconds.get("measure", 0),
            result.measurement.intervals,
        )
        if result.reasons:
            return Trial(step, math.inf, result.reasons[0].code, seconds=seconds)
        is_growing = any(each.code == "queue_growing" for each in result.measurement.warnings)
        # A floor on throughput only gets easier with load, so it is held against the answer alone.
        limits = [each for each in self.slos if each.metric.group != "throughput"]
        strain, limit = max(((_strain(each, each.value_in(metrics)), str(each)) for each in limits), default=(0, ""))

        def surely_fails(slo: Slo) -> bool:
            low, high = intervals.get(slo.metric.name, Interval(None, None)).scaled(slo.metric.column_scale)
            best = high if slo.metric.higher_is_better else low
            return not slo.is_met(best) if best is not None else slo.value_in(metrics) is None

        served = metrics["request_throughput"]
        error = min(intervals["request_throughput"].error(served), 1)
        return Trial(
            step,
            strain,
            limit,
            served,
            error,
            metrics["mean_e2el"],
            seconds,
            any(map(surely_fails, limits)),
            is_growing,
        )

    def answer(self, gpus: int | None, target_rps: float | None, price: float | None) -> Capacity:
        found = self.course.found
        assert found
        metrics = _metrics_of(self._results[found.trial.step])
        rate, limit = found.rate, found.limit
        if rate and (unmet := next((each for each in self.slos if not each.is_met(each.value_in(metrics))), None)):
            rate, limit = None, str(unmet)
        shown = [*self.slos, *(Slo(BY_COLUMN[name], 0) for name in _SHOWN)]
        figures = {each.metric.column: value for each in shown if (value := each.value_in(metrics)) is not None}
        name, slos = self.curve.point.varied or self.curve.point.config_key, tuple(map(str, self.slos))
        return Capacity(
            name,
            slos,
            rate,
            (found.interval.low, found.interval.high),
            limit,
            figures,
            gpus,
            len(self._results),
            target_rps,
            price,
            tuple((each.rate, finite(each.strain)) for each in self._search.trials if each.step.rate),
        )


def plan_of(searches: Sequence[CapacitySearch]) -> tuple[Plan, FollowUp]:
    for search in searches:
        search.curve.require_runnable(search.course.first.first)
    courses = {each.curve.point.varied: each.course for each in searches}
    return Plan(tuple(each.first for each in courses.values())), partial(follow_up_of, courses)
