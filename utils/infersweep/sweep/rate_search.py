"""The highest request rate that keeps some limits, from trials that are noisy. `docs/sweep.md` has the method.

It knows nothing of servers: it yields the trial that it wants, and is sent what that showed.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from infersweep.core.load import TOP_CONC
from infersweep.core.stats import Interval
from infersweep.loadgen.steady.intervals import student

SATURATION, SEARCH_TOP = "saturation", "the search's highest load"

_RUNG_STEP, _RUNG_GAIN = 4, 1.1
_STABLE_SHARE = 0.98  # of what a server does when it is never idle
_LOWEST_SHARE = 0.04  # of the rate of one request at a time; below it, requests hardly ever meet
_BRACKET, _NEAR, _SIDE = 1.2, 0.3, 0.055  # a ratio of rates, and two logarithms of such
_WIDEST_LOG_STRAIN = 1.5
_FIRST_TRIAL_S, _FEWEST_REQUESTS, _MOST_FIRST_REQUESTS, _TRIAL_GROWTH = 20, 200, 600, 1.5
_TRIAL_WAVES, _LEAST_TRIAL_WAVES = 24, 5
_CONFIRMING_SHARE = 0.15  # of the time, kept for the last trials
_MOST_PAIRS, _MOST_CONFIRMATIONS = 12, 8


class Step(NamedTuple):
    """A trial to make: a closed loop, or an open one."""

    conc: int | None = None
    rate: float | None = None
    requests: int | None = None  # None leaves it to the method


@dataclass(frozen=True)
class Trial:
    step: Step
    strain: float  # the worst figure over its limit, so that 1 just passes; infinite where the trial broke
    limit: str  # the one that this figure has, or what else went wrong
    served: float = 0  # requests a second
    served_error: float = 0
    request_s: float = 0  # the mean
    seconds: float = 0
    surely_fails: bool = False  # by more than its own error
    is_growing: bool = False  # its queue seemed to be

    @property
    def passed(self) -> bool:
        return self.strain <= 1

    @property
    def rate(self) -> float:
        return self.step.rate or 0


@dataclass(frozen=True)
class Found:
    rate: float | None  # one that passed on fresh traffic; None where none does
    interval: Interval  # of the true capacity
    limit: str
    trial: Trial  # that confirmed the rate, or that shows the limit


def _surely_served(rung: Trial) -> float:
    return rung.served / (1 + rung.served_error)


T = TypeVar("T")
_Trials = Generator[Step, Trial, T]


@dataclass
class RateSearch:
    max_error: float = 0.04
    max_seconds: float = 1800
    trial_s: float | None = None  # the length of each open-loop trial, where the user gives it
    least_requests: int = _FEWEST_REQUESTS  # for the rarest percentile to have samples beyond it
    trials: list[Trial] = field(default_factory=list)
    _ceiling: float = 0  # no higher rate is known to leave the queue stable
    _ceiling_is: str = ""  # what stands there; empty while more load may still raise it

    def run(self) -> _Trials[Found]:
        if (alone := (yield from self._try(Step(conc=1)))).surely_fails:
            return Found(None, Interval(None, None), alone.limit, alone)
        yield from self._climb()
        if not (yield from self._bracket()):
            lowest = min(self._open, key=lambda each: each.rate)
            return Found(None, Interval(None, lowest.rate), lowest.limit, lowest)
        if all(each.passed for each in self._open) and (top := (yield from self._at(self._ceiling, size=2))).passed:
            best = max(self._rungs, key=_surely_served)
            highest = best.served * (1 + best.served_error) if self._ceiling_is == SATURATION else None
            return Found(top.rate, Interval(top.rate, highest), self._ceiling_is, top)
        return (yield from self._refine())

    def _try(self, step: Step) -> _Trials[Trial]:
        trial = yield step
        # Near saturation a stable queue also climbs for long stretches. A closed loop that served more settles it.
        if trial.is_growing and trial.rate > max(map(_surely_served, self._rungs)):
            trial = replace(trial, strain=math.inf, limit=SATURATION)
        self.trials.append(trial)
        return trial

    @property
    def _rungs(self) -> list[Trial]:
        return [each for each in self.trials if each.step.conc and each.served]

    @property
    def _open(self) -> list[Trial]:
        return [each for each in self.trials if each.step.rate]

    def _climb(self) -> _Trials[None]:
        """Find by closed loops what the server can do at all. No short open-loop trial could prove a queue stable."""
        while True:
            best = max(self._rungs, key=_surely_served)
            self._ceiling = best.served
            if (conc := max(each.step.conc or 0 for each in self.trials) * _RUNG_STEP) > TOP_CONC:
                self._ceiling_is = SEARCH_TOP
                return
            if not (rung := (yield from self._try(Step(conc=conc)))).served:  # it may turn requests away
                self._ceiling, self._ceiling_is = _RUNG_STEP * best.served, rung.limit
                return
            is_sure = rung.served * (1 + rung.served_error) < _RUNG_STEP / 2 * _surely_served(best)
            if is_sure and rung.served < _RUNG_GAIN * best.served:
                self._ceiling, self._ceiling_is = (
                    _STABLE_SHARE * max(self._rungs, key=_surely_served).served,
                    SATURATION,
                )
                return
            if rung.surely_fails:
                self._ceiling = rung.served
                return

    def _settle_saturation(self) -> _Trials[None]:
        """Where it is the limit that binds, it must be known as well as the answer."""
        top = max(self._rungs, key=_surely_served)
        if top.served_error > self.max_error / 2:
            wanted = (top.served_error / (self.max_error / 3)) ** 2 * top.served * top.seconds
            requests = math.ceil(min(wanted, top.served * self.max_seconds / 4))
            again = yield from self._try(Step(conc=2 * (top.step.conc or 0) - 1, requests=requests))
            top = again if again.served else top
        self._ceiling = top.served * min(_STABLE_SHARE, 1 - top.served_error / 2)

    def _at(self, rate: float, size: float = 1) -> _Trials[Trial]:
        """Try a rate that was not tried, so that each trial is a point of its own."""
        rate = float(f"{min(rate, self._ceiling):.4g}")
        while any(each.rate == rate for each in self._open):
            rate = float(f"{rate * 0.999:.4g}")
        if self.trial_s:
            return (yield from self._try(Step(rate=rate, requests=max(math.ceil(rate * self.trial_s), 10))))
        # The lowest rung that serves about as much tells how long a request takes without a queue before it.
        like = next((each for each in self._rungs if each.served >= rate / _BRACKET), self._rungs[-1])
        in_flight = rate * like.request_s
        wanted = size * max(
            min(rate * _FIRST_TRIAL_S, _MOST_FIRST_REQUESTS), self.least_requests, _TRIAL_WAVES * in_flight
        )
        affordable = max(rate * self.max_seconds / 10, _FEWEST_REQUESTS / 3)
        requests = max(min(wanted, affordable), _LEAST_TRIAL_WAVES * in_flight)
        return (yield from self._try(Step(rate=rate, requests=math.ceil(requests))))

    def _bracket(self) -> _Trials[bool]:
        """Halve the range with short trials, until one passes near one that fails, or at the ceiling."""
        low, high, rate, is_settled = 0.0, math.inf, 0.7 * self._ceiling, False
        while True:
            trial = yield from self._at(rate, size=0.5)
            low, high = (max(low, trial.rate), high) if trial.passed else (low, min(high, trial.rate))
            if not low and high < _LOWEST_SHARE * self.trials[0].served:
                return False
            if high <= _BRACKET * low:
                return True
            if math.isinf(high) and rate >= self._ceiling:
                if not self._ceiling_is:
                    yield from self._climb()
                elif self._ceiling_is == SATURATION and not is_settled:
                    is_settled = True
                    yield from self._settle_saturation()
                else:
                    return True
                if self._ceiling <= 1.01 * low:
                    return True
            if math.isinf(high):
                rate = self._ceiling if self._ceiling <= _BRACKET * low else (low + self._ceiling) / 2
            else:
                rate = math.sqrt(low * high) if low else high / 2

    def _estimate(self, around: float) -> tuple[float, float, float]:
        """Fit a line through the trials near a rate. Return where it meets the limit, its error and its 95% reach."""
        failed = [each.rate for each in self._open if not each.passed]
        passed = [each.rate for each in self._open if each.passed]
        low = max((rate for rate in passed if rate < min(failed)), default=min(failed) / _BRACKET)
        high = min((rate for rate in failed if rate > max(passed)), default=self._ceiling)
        middle, widest = math.sqrt(low * high), abs(math.log(high / low)) / 2
        near = [each for each in self._open if abs(math.log(each.rate / around)) < _NEAR]
        if len(near) < 3:
            return middle, widest / 2, widest
        x = np.log([each.rate / around for each in near])
        y = np.clip(np.log([max(each.strain, 1e-9) for each in near]), -_WIDEST_LOG_STRAIN, _WIDEST_LOG_STRAIN)
        weights = np.array([each.step.requests for each in near]) * np.exp(-((2 * x / _NEAR) ** 2))
        centre = float(np.average(x, weights=weights))
        spread = float(weights @ (x - centre) ** 2)
        if (slope := float(weights @ ((x - centre) * y)) / spread) <= 0:
            return middle, widest / 2, max(widest, _SIDE)
        level = float(np.average(y, weights=weights))
        rate = min(max(around * math.exp(max(-_NEAR, min(_NEAR, centre - level / slope))), low), high)
        noise = float(weights @ (y - level - slope * (x - centre)) ** 2) / (len(near) - 2)
        error = math.sqrt(noise * (1 / weights.sum() + (math.log(rate / around) - centre) ** 2 / spread)) / slope
        return rate, min(error, _NEAR), min(student(len(near) - 2) * error, _NEAR)

    def _refine(self) -> _Trials[Found]:
        """Try pairs of rates on either side of the estimate, and longer ones while it is vague."""
        rate, error, reach = self._estimate(min(each.rate for each in self._open if not each.passed))
        size = 1.0
        for pair in range(1, _MOST_PAIRS + 1):
            for side in (-_SIDE, _SIDE):
                yield from self._at(rate * math.exp(side), size)
            rate, error, reach = self._estimate(self._estimate(rate)[0])
            spent_s = sum(each.seconds for each in self.trials) + 2 * self.trials[-1].seconds
            is_known = pair > 1 and reach <= self.max_error * (0.65 if pair > 2 else 0.45)
            if is_known or spent_s > (1 - _CONFIRMING_SHARE) * self.max_seconds:
                break
            size *= _TRIAL_GROWTH if pair > 1 and reach > 0.75 * self.max_error else 1
        binding = min((each for each in self._open if not each.passed), key=lambda each: abs(each.rate - rate))
        interval = Interval.around(rate, max(reach, self.max_error))
        # Too high an answer is the costly mistake, so one that the time did not settle keeps a wider margin.
        margin = max(error / 2, 0.003) if is_known else max(error, self.max_error / 2)
        return (yield from self._confirm(rate * math.exp(-margin), interval, binding.limit, size))

    def _confirm(self, rate: float, interval: Interval, limit: str, size: float) -> _Trials[Found]:
        """The search chose its trials by their luck, so the answer must pass one that had no say."""
        for failures in range(_MOST_CONFIRMATIONS):
            if (trial := (yield from self._at(rate, size))).passed:
                return Found(trial.rate, interval._replace(low=min(trial.rate, interval.low or 0)), limit, trial)
            rate, limit = trial.rate * math.exp(-0.005 * 1.8**failures), trial.limit
        return Found(None, Interval(None, rate), limit, trial)
