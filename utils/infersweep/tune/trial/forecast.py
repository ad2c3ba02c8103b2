"""The projector's part in a search. It may spare a boot, and never confirms anything."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from infersweep.core.result import Result
from infersweep.projection.api import project_points
from infersweep.projection.types import Estimate, Projection
from infersweep.tune.search.baseline import Baseline
from infersweep.tune.search.goal import THROUGHPUTS, Goal
from infersweep.tune.search.space import Setting, identity
from infersweep.tune.search.trials import TrialSpec
from infersweep.tune.trial.planner import TrialPlanner

_PRICED = {"conc", "tp", "ep"}  # an anchor also holds across batch limits, but the projector has no price for them
_UNTESTED_MARGIN = 0.1  # for a step that no backtest covers


@dataclass(frozen=True)
class SettingForecast:
    setting: Setting
    estimates: dict[str, float]
    anchors: tuple[str, ...]
    notes: tuple[str, ...]
    veto: str | None = None


def _estimates(projection: Projection) -> dict[str, Estimate]:
    found = {
        "tput_per_gpu": projection.tput_per_gpu,
        "output_tput_per_gpu": projection.output_tput_per_gpu,
        f"{projection.statistic}_tpot_ms": projection.tpot_ms,
        f"{projection.statistic}_ttft_ms": projection.ttft_ms,
    }
    return {name: estimate for name, estimate in found.items() if estimate}


def _at_best(name: str, estimate: Estimate) -> float:
    if name in THROUGHPUTS:
        return estimate.high or estimate.value * (1 + _UNTESTED_MARGIN)
    return estimate.low or estimate.value * (1 - _UNTESTED_MARGIN)


def _forecast(setting: Setting, projection: Projection) -> SettingForecast:
    values = {name: estimate.value for name, estimate in _estimates(projection).items()}
    axes = (f"extrapolates: {axis}" for axis in projection.extrapolates)
    return SettingForecast(setting, values, projection.anchors, (*axes, *projection.notes))


def on_gpu(planner: TrialPlanner, setting: Setting, gpu: str, measured: Sequence[Result] = ()) -> SettingForecast:
    """What this setting should do on a type of GPU: from that GPU's anchors, else by analysis alone."""
    job = planner.job(TrialSpec(setting, 1))
    (projection,) = project_points([(replace(job.first, runner=gpu), job.launch)], measured, job.points[0].load)
    return _forecast(setting, projection)


class Forecaster:
    """A layout or load is projected where a run with the same kernels anchors it. Else it runs, and is the anchor."""

    def __init__(self, planner: TrialPlanner, baseline: Baseline, measured: Callable[[], list[Result]]) -> None:
        self._planner, self._baseline, self._measured = planner, baseline, measured
        self._goal = Goal(planner.task)
        self._made: dict[object, SettingForecast] = {}

    @property
    def forecasts(self) -> list[SettingForecast]:
        return list(self._made.values())

    def veto(self, setting: Setting) -> str | None:
        """Why this setting cannot win, even at the favourable end of its projection."""
        if not _PRICED & setting.keys():
            return None
        job = self._planner.job(TrialSpec(self._baseline.setting | setting, 1))
        (projection,) = project_points([(job.first, job.launch)], self._measured(), job.points[0].load)
        if not projection.anchored:
            return None
        veto = self._objection(setting, projection)
        self._made[identity(setting)] = replace(_forecast(setting, projection), veto=veto)
        return veto and f"projected: {veto}"

    def _objection(self, setting: Setting, projection: Projection) -> str | None:
        goal, level = self._goal, self._baseline.metrics
        best = {name: _at_best(name, estimate) for name, estimate in _estimates(projection).items()}
        if projection.kv_fits is False:
            return "its KV cache does not hold this load"
        if not setting.keys() <= _PRICED:
            return None  # its other flags may do what the projector cannot see
        if breaches := goal.breaches(goal.task.slo | best):
            return f"at best, {breaches[0]}"
        if goal.metric in best and not goal.breaches(level) and goal.score(best) < goal.score(level) + goal.threshold:
            return f"at best, {goal.metric} is {best[goal.metric]:.4g} against the baseline's {level[goal.metric]:.4g}"
        return None
