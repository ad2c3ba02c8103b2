"""History as the knowledge base. It seeds candidates and spares settled runs, and the tuner works without it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.result import Result
from infersweep.formats.raw_result import trial_notes_in
from infersweep.projection.models import same_model
from infersweep.projection.regime import settings_of_launch, with_launch
from infersweep.projection.types import Regime
from infersweep.results import history
from infersweep.tune.search.baseline import Baseline
from infersweep.tune.search.goal import Goal
from infersweep.tune.search.space import Setting
from infersweep.tune.search.surrogate import NOISE_FLOOR
from infersweep.tune.search.trials import TrialSpec
from infersweep.tune.trial.executor import metrics_of
from infersweep.tune.trial.options import given_to
from infersweep.tune.trial.planner import TrialPlanner


class Knowledge:
    def __init__(self, planner: TrialPlanner, before: str) -> None:
        """Only what was measured `before` the session began counts, so that a resumed search takes the same path."""
        self._planner, self._goal = planner, Goal(planner.task)
        self._path = Path(name) if (name := planner.task.search.history) else None
        self.degraded: list[str] = []
        self.results: list[Result] = []
        try:
            known = history.read_results(self._path) if self._path else []
            self.results = [each for each in known if each.finished_at < before and self._alike(each)]
        except (InfersweepError, OSError) as error:
            self.degraded.append(f"the knowledge base could not be read, so nothing was seeded: {error}")

    def _alike(self, result: Result) -> bool:
        ours, theirs = self._planner.point.deployment, result.planned.point.deployment
        of_a_class = ours.model_prefix == theirs.model_prefix or same_model(ours.model, theirs.model)
        return of_a_class and ours.framework == theirs.framework and result.launch is not None

    def winners(self) -> list[Setting]:
        """The best whole settings of the past, those of this GPU and workload first. They are only candidates."""
        point, goal = self._planner.point, self._goal

        def rank(result: Result, metrics: Mapping[str, float]) -> tuple[bool, bool, bool, float]:
            past = result.planned.point
            alike = past.runner == point.runner, past.workload == point.workload, past.conc == point.conc
            return *alike, goal.score(metrics)

        measured = ((each, goal.priced(metrics_of(each))) for each in self.results if each.valid)
        good = [(each, metrics) for each, metrics in measured if goal.metric in metrics and not goal.breaches(metrics)]
        good.sort(key=lambda pair: rank(*pair), reverse=True)
        return [_setting_of(result) for result, _ in good]

    def pitfalls(self) -> list[Setting]:
        crashed = (each for each in self.results if any(reason.code == "engine_exited" for reason in each.reasons))
        return list(map(_setting_of, crashed))

    def settled(self, baseline: Baseline, order: TrialSpec, job: Job) -> list[Result]:
        """Past results of this very trial, unless one lies so near the keep threshold that noise could have decided."""
        if not order.searching or order.quality or order.setting == baseline.setting:
            return []
        level = self._goal.score(baseline.metrics) + self._goal.threshold
        same = (each for each in self.results if each.planned.fingerprint == job.points[0].fingerprint)
        usable = (each for each in same if each.valid and trial_notes_in(each.measurement))
        measured = ((each, metrics) for each in usable if self._goal.metric in (metrics := metrics_of(each)))
        return [each for each, metrics in measured if abs(self._goal.score(metrics) - level) > 2 * NOISE_FLOOR]

    def remember(self, results: Sequence[Result]) -> None:
        """Whole results only: as rows, experiments would bend the trends and baselines of real sweeps."""
        try:
            if self._path:
                history.add(self._path, [], results)
        except (InfersweepError, OSError) as error:
            self.degraded.append(f"the knowledge base could not be written: {error}")


def _setting_of(result: Result) -> Setting:
    what = result.planned.point.deployment
    sizes = what.topology.roles[0].parallelism
    layout = {"tp": str(sizes.tp), "ep": str(sizes.ep), "pp": str(sizes.pp), "spec-decoding": what.spec_decoding}
    drafts = with_launch(Regime(), settings_of_launch(result.launch)).draft_tokens
    depth = {"draft-tokens": drafts} if drafts else {}
    return given_to(result.launch.servers if result.launch else ()) | layout | depth | {"dp-attn": sizes.dp_attention}
