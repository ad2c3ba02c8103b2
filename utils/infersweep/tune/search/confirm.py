"""Confirmation: which finalists get an A/B, and the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from infersweep.tune.search.acquisition import Finalist
from infersweep.tune.search.baseline import Baseline
from infersweep.tune.search.budget import Stop, StopReason
from infersweep.tune.search.contest import AbTests, Contest
from infersweep.tune.search.critic import Critic, Review
from infersweep.tune.search.explore import Explorer
from infersweep.tune.search.projected import ProjectedSearch, ProjectionRecord, Projector
from infersweep.tune.search.scheduler import TrialScheduler
from infersweep.tune.search.space import Setting

_MAX_FINALISTS = 3
_SAFE_CHANCE = 0.9


class Status(StrEnum):
    CONFIRMED = "confirmed_candidate"
    RETAIN = "retain_confirmed_baseline"
    INSUFFICIENT = "insufficient_optimization_evidence"


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str
    setting: Setting | None = None  # what to deploy, in full
    contests: Sequence[Contest] = ()


class Confirmation:
    def __init__(self, scheduler: TrialScheduler, baseline: Baseline, search: Explorer) -> None:
        self._scheduler, self._baseline, self._search = scheduler, baseline, search
        self._tests = AbTests(scheduler, baseline, search.order)
        self.contests = self._tests.contests

    def run(self) -> Verdict:
        """Only a broken gate lets another finalist try: testing gains until one passes would find luck."""
        while len(self.contests) < _MAX_FINALISTS and (finalist := self._next_finalist()):
            contest = self._tests.run(finalist)
            if contest.won:
                return Verdict(
                    Status.CONFIRMED, contest.reason, self._baseline.setting | finalist.setting, self.contests
                )
            if not contest.barred:
                break
            self._search.learn(finalist.setting, contest.candidate_runs)
        return self._retain()

    def _next_finalist(self) -> Finalist | None:
        if self.contests and self._scheduler.unaffordable(2 * self._scheduler.task.repetitions):
            return None
        tried = [contest.candidate for contest in self.contests]
        finalists = [each for each in self._search.acquisition().finalists() if each.setting not in tried]
        # After a finalist has broken a gate, few tries are left, so a safe one goes before a fast one.
        safe = [each for each in finalists if each.chance > _SAFE_CHANCE] if tried else []
        return next(iter(safe + finalists), None)

    def _retain(self) -> Verdict:
        least = self._scheduler.task.repetitions
        runs = max((contest.baseline_runs for contest in self.contests), key=len, default=[])
        if len(runs) < least and not self._tests.baseline_fault():
            runs = self._tests.baseline_alone(least)
        tried = [contest.barred or contest.unproven for contest in self.contests if contest.candidate]
        why = (
            f"the last finalist was not confirmed: {tried[-1]}" if tried else "no candidate was better inside the gates"
        )
        if fault := self._tests.baseline_fault() or self._tests.too_noisy(runs):
            return Verdict(Status.INSUFFICIENT, f"{why}; nor was the baseline: {fault}", None, self.contests)
        return Verdict(Status.RETAIN, why, self._baseline.setting, self.contests)


_STOP_AT_ONCE = (StopReason.REPEATED_OOM, StopReason.HARDWARE_ANOMALY)


@dataclass(frozen=True)
class SearchOutcome:
    stop: Stop
    verdict: Verdict
    reviews: Sequence[Review] = ()
    finalists: Sequence[Finalist] = ()
    projection: ProjectionRecord | None = None

    @classmethod
    def halted(cls, stop: Stop, reviews: Sequence[Review] = ()) -> "SearchOutcome":
        return cls(stop, Verdict(Status.INSUFFICIENT, stop.detail), reviews)


def search_and_confirm(
    scheduler: TrialScheduler,
    baseline: Baseline,
    critic: Critic,
    bundles: Sequence[Setting] = (),
    projector: Projector | None = None,
) -> SearchOutcome:
    projected = ProjectedSearch(scheduler, baseline, critic, bundles, projector) if projector else None
    search = projected or Explorer(scheduler, baseline, critic, bundles)
    stop = search.run()
    stop = scheduler.take_alarm() or stop
    if stop.reason in _STOP_AT_ONCE:
        return SearchOutcome.halted(stop, search.reviews)
    finalists = search.acquisition().finalists()
    confirmation = Confirmation(scheduler, baseline, search)
    try:
        verdict = confirmation.run()
    except Stop as cut:
        reason = f"the confirmation was cut short: {cut.detail}"
        stop, verdict = cut, Verdict(Status.INSUFFICIENT, reason, contests=confirmation.contests)
    return SearchOutcome(stop, verdict, search.reviews, finalists, projected.record() if projected else None)
