"""What the projector expects of a candidate, in the metrics that a task names."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from infersweep.core.summary import request_seconds
from infersweep.projection.types import Estimate, Projection, Query
from infersweep.tune.search.acquisition import improvement_over
from infersweep.tune.search.goal import COST, TASK_METRICS, Goal, merit
from infersweep.tune.search.trials import Rungs

_UNTESTED_DEVIATION = 0.15  # of a step that no backtest covers
_Z_80 = 1.2816


class Speed(NamedTuple):
    """The logarithms of the three figures that are projected, or their deviations, or their ratios."""

    tpot_ms: float = 0
    ttft_ms: float = 0
    tput_per_gpu: float = 0

    @classmethod
    def measured(cls, metrics: Mapping[str, float]) -> "Speed":
        return cls(*(math.log(metrics[name]) for name in SPEED_METRICS))

    def plus(self, other: "Speed", sign: int = 1) -> "Speed":
        return Speed(*(ours + sign * theirs for ours, theirs in zip(self, other, strict=True)))


SPEED_METRICS = ("mean_tpot_ms", "mean_ttft_ms", "tput_per_gpu")


def _deviation(estimate: Estimate) -> float:
    return math.log(estimate.high / estimate.value) / _Z_80 if estimate.high else _UNTESTED_DEVIATION


def projected_speed(projection: Projection) -> tuple[Speed, Speed] | None:
    """The speed and its deviations; None where nothing can be said."""
    if not (projection.tpot_ms and projection.ttft_ms and projection.tput_per_gpu):
        return None
    estimates = projection.tpot_ms, projection.ttft_ms, projection.tput_per_gpu
    return Speed(*(math.log(each.value) for each in estimates)), Speed(*map(_deviation, estimates))


@dataclass(frozen=True)
class RegimeEffect:
    """What a regime's anchor measured over the baseline's, on the same GPUs."""

    concs: Sequence[int] = (1,)
    ratios: Sequence[Speed] = (Speed(),)

    @classmethod
    def between(cls, baseline: Rungs, regime: Rungs) -> "RegimeEffect":
        concs = sorted(baseline.keys() & regime.keys())
        return cls(concs, [Speed.measured(regime[conc]).plus(Speed.measured(baseline[conc]), -1) for conc in concs])

    def at(self, conc: int) -> Speed:
        """On a line through the rungs, which is steadier than any one of them. Beyond them it is level."""
        where = math.log(min(max(conc, self.concs[0]), self.concs[-1]))
        line = (
            np.polyfit(np.log(self.concs), self.ratios, 1) if len(self.concs) > 1 else np.array([Speed(), *self.ratios])
        )
        return Speed(*(where * line[0] + line[1]).tolist())


def _driver(metric: str, speed: Speed, query: Query) -> float:
    """The logarithm of a figure that a metric is taken to be proportional to."""
    about = TASK_METRICS[metric]
    if about.quantity == "e2el":
        return math.log(request_seconds(query.osl, math.exp(speed.ttft_ms), math.exp(speed.tpot_ms)))
    if about.group == "throughput":
        return speed.tput_per_gpu + (0 if metric.endswith("_per_gpu") else math.log(query.layout.gpus))
    if metric == COST or "joules" in metric:
        return -speed.tput_per_gpu
    return {"ttft": speed.ttft_ms, "tpot": speed.tpot_ms, "itl": speed.tpot_ms, "intvty": -speed.tpot_ms}.get(
        about.quantity, 0
    )


@dataclass(frozen=True)
class Outlook:
    query: Query
    speed: Speed
    deviations: Speed
    nearest: tuple[Query, Mapping[str, float]]  # a whole run, which tells how a tail or a cost goes with the speed

    def value(self, metric: str) -> float:
        query, metrics = self.nearest
        return metrics[metric] * math.exp(
            _driver(metric, self.speed, self.query) - _driver(metric, Speed.measured(metrics), query)
        )

    def _spread(self, metric: str) -> float:
        moved = _driver(metric, self.speed.plus(self.deviations), self.query)
        return max(abs(moved - _driver(metric, self.speed, self.query)), 1e-3)

    def expected_improvement(self, goal: Goal, limits: Mapping[str, float], lead: float) -> float:
        """What a boot adds to the merit `lead`, which it does only inside every limit."""
        chance = math.prod(
            ndtr((merit(metric, self.value(metric)) - merit(metric, limit)) / self._spread(metric))
            for metric, limit in limits.items()
            if metric != "error_rate" and metric in self.nearest[1]
        )
        ahead = merit(goal.metric, self.value(goal.metric)) - lead
        return float(chance * improvement_over(np.array(ahead), np.array(self._spread(goal.metric))))
