"""The projector's part in a search. It may spare a boot, and never confirms anything."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from infersweep.core.point import Parallelism
from infersweep.core.result import Result
from infersweep.projection.api import machines_seen_in, project_points
from infersweep.projection.conversion import query_of_point
from infersweep.projection.types import Estimate, Projection, Query
from infersweep.tune.search.projected import Projector
from infersweep.tune.search.space import Setting
from infersweep.tune.search.trials import TrialSpec
from infersweep.tune.trial.planner import TrialPlanner
from infersweep.tune.trial.sizing import sizing_of, why_infeasible
from infersweep.tune.trial.target import TuningTarget

_ANCHOR_TP = 4


@dataclass(frozen=True)
class SettingForecast:
    setting: Setting
    estimates: dict[str, float]
    anchors: tuple[str, ...]
    notes: tuple[str, ...]
    veto: str | None = None  # in sessions of format 1: why it was not booted


def _estimates(projection: Projection) -> dict[str, Estimate]:
    found = {
        "tput_per_gpu": projection.tput_per_gpu,
        "output_tput_per_gpu": projection.output_tput_per_gpu,
        f"{projection.statistic}_tpot_ms": projection.tpot_ms,
        f"{projection.statistic}_ttft_ms": projection.ttft_ms,
    }
    return {name: estimate for name, estimate in found.items() if estimate}


def _forecast(setting: Setting, projection: Projection) -> SettingForecast:
    values = {name: estimate.value for name, estimate in _estimates(projection).items()}
    axes = (f"extrapolates: {axis}" for axis in projection.extrapolates)
    return SettingForecast(setting, values, projection.anchors, (*axes, *projection.notes))


def on_gpu(planner: TrialPlanner, setting: Setting, gpu: str, measured: Sequence[Result] = ()) -> SettingForecast:
    """What this setting should do on a type of GPU: from that GPU's anchors, else by analysis alone."""
    job = planner.job(TrialSpec(setting, 1))
    (projection,) = project_points([(replace(job.first, runner=gpu), job.launch)], measured, job.points[0].load)
    return _forecast(setting, projection)


def projector_of(target: TuningTarget, baseline: Setting, measured: Sequence[Result]) -> Projector | None:
    """None for a load that cannot be projected. `measured` tell which GPU a runner's name stands for."""
    planner = target.planner

    def query_of(setting: Setting) -> Query | None:
        rendered = planner.rendered(setting)
        return query_of_point(planner.point_for(setting), rendered.launch, rendered.load)

    if not query_of(baseline) or target.task.workload.osl < 2:
        return None
    return Projector(
        lambda setting: cast(Query, query_of(setting)), anchor_layout(target, baseline), machines_seen_in(measured)
    )


def anchor_layout(target: TuningTarget, baseline: Setting) -> Setting:
    """TP 4, or as much more as the model needs."""
    sizes, sizing = target.planner.point.deployment.topology, sizing_of(target)
    if not (sizing and isinstance(sizes, Parallelism)) or "tp" in target.task.scope.never:
        return {}
    layouts = (
        Setting({"tp": str(tp)} | ({"ep": str(tp)} if sizes.ep > tp else {}))
        for tp in sizing.workable
        if _ANCHOR_TP <= tp < sizes.tp
    )
    return next((each for each in layouts if not why_infeasible(target, baseline | each)), {})
