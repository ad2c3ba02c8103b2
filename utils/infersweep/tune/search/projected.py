"""The search that projects first: a short anchor for each regime, a score for every candidate, a boot for the best.

A candidate is a regime, which only a boot can show, and a deployment, which an anchor transports to: its layout, its
load and the scheduler's limits. All anchors run on the same few GPUs. A regime's ratio to the baseline's anchor is laid
on the projection of a deployment, so each finalist that boots sharpens the scores of every regime.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from statistics import fmean

from infersweep.projection.machines import Machines
from infersweep.projection.projector import project
from infersweep.projection.regime import limit_named
from infersweep.projection.store import AnchorStore
from infersweep.projection.types import Anchor, Query
from infersweep.tune.search.acquisition import UNKNOWN_NOISE, Observation
from infersweep.tune.search.baseline import Baseline
from infersweep.tune.search.budget import Spent, Stop, StopReason, exploring_overrun
from infersweep.tune.search.critic import Critic
from infersweep.tune.search.explore import Explorer
from infersweep.tune.search.outlook import Outlook, RegimeEffect, Speed, projected_speed
from infersweep.tune.search.scheduler import TrialScheduler
from infersweep.tune.search.space import LAYOUT_PARAMETERS, Setting, identity
from infersweep.tune.search.trials import ANCHOR, Rungs, Stage, Trial

_ANCHOR_WAVES = 2
MAX_FINALISTS, _USUAL_FINALISTS = 6, 3
_MAX_RUNGS = 3  # on a finalist's boot
_WORTH_A_BOOT = 0.005  # the expected improvement, as a difference of merits
_WORTH_A_RUNG = 0.002
_REGIME_DEVIATION = 0.02  # of a regime's ratio, on other GPUs than its anchor's


@dataclass(frozen=True)
class Projector:
    """What a search needs to know of the engine, in order to project."""

    query_of: Callable[[Setting], Query]  # of a whole setting
    anchor_layout: Setting  # empty where the baseline's has few GPUs already
    machines: Machines = field(default_factory=Machines)
    unpriced: Collection[str] = ()  # limits that bind at a default which we do not know, and so need an anchor


@dataclass(frozen=True)
class ProjectedRun:
    setting: Setting
    projected: float  # the objective, as it was expected before the boot
    measured: float


@dataclass(frozen=True)
class ProjectionRecord:
    candidates: int
    anchors: int
    finalists: int
    gpu_hours: float  # of the anchors and the finalists
    gpu_hours_booting_all: float  # each candidate on its own GPUs, for as long as a run of the baseline took
    runs: tuple[ProjectedRun, ...]


def is_transported(name: str, unpriced: Collection[str] = ()) -> bool:
    return name not in unpriced and (name == "conc" or name in LAYOUT_PARAMETERS or bool(limit_named(name)))


def regimes_in(plan: Sequence[Setting], unpriced: Collection[str] = ()) -> list[Setting]:
    parts = ({name: value for name, value in each.items() if not is_transported(name, unpriced)} for each in plan)
    return list({identity(regime): regime for regime in parts if regime}.values())


@dataclass(frozen=True)
class _Candidate:
    launch: Setting  # its regime and its deployment, but for the load
    query: Query  # of the deployment, in the baseline's regime
    effect: RegimeEffect


class ProjectedSearch(Explorer):
    def __init__(
        self,
        scheduler: TrialScheduler,
        baseline: Baseline,
        critic: Critic,
        bundles: Sequence[Setting],
        projector: Projector,
    ) -> None:
        super().__init__(scheduler, baseline, critic, bundles)
        self._projector, self._goal, self._bundles = projector, scheduler.goal, bundles
        self._conc = self._query({}).conc
        self._concs = scheduler.task.workload.ladder if "conc" in critic.parameters else [self._conc]
        self._anchors: list[Anchor] = []
        self._whole_runs: list[tuple[Query, Mapping[str, float]]] = []
        self._candidates: list[_Candidate] = []
        self._booted: set[tuple[object, int]] = set()
        self._projected: list[ProjectedRun] = []
        self._spent: list[Trial] = []

    def run(self) -> Stop:
        try:
            self._start_from_baseline()
            self._candidates = list(self._grid(self._regimes()))
            for done in range(1, MAX_FINALISTS + 1):
                if not (finalist := self._next_finalist()):
                    break
                self._scheduler.progress(Stage.SCREEN, done, max(done, _USUAL_FINALISTS), self._boot(finalist))
        except Stop as stop:
            return stop
        return Stop(StopReason.NO_MORE_LEVERAGE, "no further boot is projected to pay")

    def record(self) -> ProjectionRecord:
        run = self._baseline.runs[-1].measured
        gpus = sum(each.query.layout.gpus for each in self._candidates) if run.gpus else 0
        anchors = sum(trial.stage is Stage.ANCHOR for trial in self._spent)
        spent, booting_all = Spent.on(self._spent).gpu_hours, gpus * run.seconds / 3600
        finalists = len(self._spent) - anchors
        return ProjectionRecord(len(self._candidates), anchors, finalists, spent, booting_all, tuple(self._projected))

    def _query(self, deployment: Setting, conc: int | None = None) -> Query:
        return self._projector.query_of(self._baseline.setting | deployment | ({"conc": str(conc)} if conc else {}))

    def _add_anchor(self, query: Query, metrics: Mapping[str, float], ratio: Speed | None = None) -> None:
        tpot, ttft, tput = map(math.exp, Speed.measured(metrics).plus(ratio or Speed(), -1))
        # Each is a source of its own, so that a ladder of valid runs whose TPOT falls is not taken for corrupt.
        name = f"{query.layout} conc {query.conc}"
        self._anchors.append(Anchor(query, name, tpot, ttft, tput_per_gpu=tput, source=name))

    def _start_from_baseline(self) -> None:
        climbed = (trial.measured.rungs for trial in self._scheduler.seen if trial.stage is Stage.BASELINE)
        for conc, metrics in (next(climbed, {}) | {self._conc: self._baseline.metrics}).items():
            self._add_anchor(query := self._query({}, conc), metrics)
            self._whole_runs.append((query, metrics))
            self._booted.add((identity({}), conc))

    def _anchor(self, regime: Setting) -> Rungs:
        """Empty where it failed, or gave wrong answers."""
        ends = {self._concs[0], self._concs[len(self._concs) // 2], self._concs[-1]}
        order = self.order(self._projector.anchor_layout | regime, 0)
        order = replace(order, waves=min(order.waves, _ANCHOR_WAVES), series=ANCHOR, ladder=tuple(sorted(ends)))
        self._check_health(Stage.SCREEN)
        self._spent.append(trial := self._scheduler.measure(Stage.ANCHOR, order, self._reserved))
        self._scheduler.progress(Stage.ANCHOR, 0, 0, trial)
        if self._goal.defect(trial.measured, self._baseline.reference):
            self._critic.broken.append(regime)
            return {}
        return trial.measured.rungs

    def _regimes(self) -> list[tuple[Setting, RegimeEffect]]:
        """The baseline's, each of the plan's while there is room for the finalists, and all that helped together."""
        found, wanted = [(Setting(), RegimeEffect())], regimes_in(self._plan, self._projector.unpriced)
        if not (wanted or self._projector.anchor_layout):
            return found
        if not (own := self._anchor({})) and self._projector.anchor_layout:  # too few GPUs after all
            self._projector = replace(self._projector, anchor_layout={})
            own = self._anchor({})
        for conc, metrics in own.items():
            self._add_anchor(self._query(self._projector.anchor_layout, conc), metrics)

        def measure(proposal: Setting) -> None:
            review, scheduler = self._review(proposal), self._scheduler
            is_new = all(review.setting != regime for regime, _ in found)
            has_room = not exploring_overrun(scheduler.task, scheduler.seen, 2, self._reserved)
            if own and is_new and has_room and review.verdict != "reject" and (rungs := self._anchor(review.setting)):
                found.append((review.setting, RegimeEffect.between(own, rungs)))

        for regime in wanted:
            measure(regime)
        measure(self._union_of_winners(found))
        return found

    def _union_of_winners(self, regimes: Sequence[tuple[Setting, RegimeEffect]]) -> Setting:
        gains = [(fmean(ratio.tput_per_gpu for ratio in effect.ratios), regime) for regime, effect in regimes]
        union: Setting = {}
        for gain, regime in sorted(gains, key=lambda pair: -pair[0]):
            helps = gain > max(self._goal.threshold, UNKNOWN_NOISE)
            if helps and self._critic.review(regime | union).verdict != "reject":
                union = regime | union
        return union

    def _deployments(self) -> list[Setting]:
        """Every mix of the transported parameters that can be launched, those with the fewest changes first."""
        names = [name for name in self._critic.parameters if is_transported(name, self._projector.unpriced)]
        free = [self._critic.parameters[name] for name in names if name != "conc"]
        mixes = product(*([None, *each.values] for each in free))
        settings = [
            {each.name: value for each, value in zip(free, mix, strict=True) if value is not None} for mix in mixes
        ]
        settings += [{name: value for name, value in each.items() if name in names} for each in self._bundles]
        reviews = map(self._critic.review, sorted(settings, key=len))
        return list({identity(each.setting): each.setting for each in reviews if each.verdict != "reject"}.values())

    def _grid(self, regimes: Sequence[tuple[Setting, RegimeEffect]]) -> Iterator[_Candidate]:
        """Of the deployments that the projector cannot tell apart, only the plainest is a candidate."""
        plainest: dict[Query, Setting] = {}
        for deployment, conc in product(self._deployments(), self._concs):
            plainest.setdefault(self._query(deployment, conc), deployment)
        for query, deployment in plainest.items():
            yield from (_Candidate(deployment | regime, query, effect) for regime, effect in regimes)

    def _outlooks(self) -> Iterator[tuple[_Candidate, Outlook]]:
        """Of the candidates that are still open."""
        queries = list(dict.fromkeys(each.query for each in self._candidates))
        projections = project(queries, AnchorStore(self._anchors), self._projector.machines)
        speeds = dict(zip(queries, map(projected_speed, projections), strict=True))
        for each in self._candidates:
            query = each.query
            if (found := speeds[query]) and (identity(each.launch), query.conc) not in self._booted:
                nearest = min(
                    self._whole_runs, key=lambda run: (abs(math.log(run[0].conc / query.conc)), run[0] != query)
                )
                deviations = Speed(*(math.hypot(own, _REGIME_DEVIATION) for own in found[1]))
                yield each, Outlook(query, found[0].plus(each.effect.at(query.conc)), deviations, nearest)

    def _next_finalist(self) -> list[tuple[_Candidate, Outlook]]:
        """The launch that is expected to add most, at each load that may be its best."""
        goal, reference = self._goal, self._baseline.reference
        passed = [goal.score(run.measured.metrics) for run in self._runs if not goal.rejection(run.measured, reference)]
        lead = max(passed, default=goal.score(self._baseline.metrics) - 2)  # then anything inside the SLOs is a gain
        limits = goal.task.slo | goal.guards(self._baseline.metrics)
        worths = [
            (outlook.expected_improvement(goal, limits, lead), each, outlook) for each, outlook in self._outlooks()
        ]
        worths.sort(key=lambda scored: -scored[0])
        for worth, best, _ in worths:
            if worth < (_WORTH_A_BOOT if self._projected else _WORTH_A_RUNG):
                break
            if self._critic.review(best.launch).verdict != "reject":
                same = [
                    (each, outlook)
                    for worth, each, outlook in worths
                    if each.launch == best.launch and worth >= _WORTH_A_RUNG
                ]
                return sorted(same[:_MAX_RUNGS], key=lambda pair: pair[0].query.conc)
        return []

    def _boot(self, finalist: Sequence[tuple[_Candidate, Outlook]]) -> Trial:
        launch, ladder = finalist[0][0].launch, tuple(each.query.conc for each, _ in finalist)
        self._check_health(Stage.SCREEN)
        trial = self._scheduler.measure(Stage.SCREEN, replace(self.order(launch, 0), ladder=ladder), self._reserved)
        self._spent.append(trial)
        self._booted |= {(identity(launch), conc) for conc in ladder}
        if self._goal.defect(trial.measured, self._baseline.reference):
            self._critic.broken.append(launch)
            return trial
        for each, outlook in finalist:
            if metrics := trial.measured.rungs.get(conc := each.query.conc):
                setting = launch | ({"conc": str(conc)} if conc != self._conc else {})
                self._runs.append(Observation(setting, replace(trial.measured, metrics=metrics)))
                self._projected.append(
                    ProjectedRun(setting, outlook.value(self._goal.metric), metrics[self._goal.metric])
                )
                self._add_anchor(each.query, metrics, each.effect.at(conc))
                self._whole_runs.append((each.query, metrics))
        return trial
