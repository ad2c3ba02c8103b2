"""Whether a pull request may merge. Its check and `infersweep merge` both ask here."""

from dataclasses import dataclass, field, replace

from infersweep.core.job import Plan, PlannedPoint
from infersweep.core.messages import count
from infersweep.core.summary import ResultSet
from infersweep.github.main_state import MainState
from infersweep.github.sweeps import Sweep
from infersweep.plan.labels import ACCEPT_REGRESSION
from infersweep.results.compare import Comparison, compare
from infersweep.results.significance import ChangeVerdict
from infersweep.results.summaries import summarize_run


@dataclass(frozen=True)
class Assessment:
    """A sweep's results, held against a plan and against main."""

    plan: Plan
    sweep: Sweep
    main: MainState  # of the plan's configs
    loaded: ResultSet
    comparison: Comparison

    @classmethod
    def of(cls, plan: Plan, sweep: Sweep, main: MainState) -> "Assessment":
        wanted = {planned.fingerprint: planned for planned in plan.points}
        results = (each for each in sweep.results or () if each.planned.fingerprint in wanted)
        loaded = summarize_run(plan, [replace(each, planned=wanted[each.planned.fingerprint]) for each in results])
        main = main.only(plan)
        return cls(plan, sweep, main, loaded, compare(main.latest(), loaded, main.history().summaries))

    @property
    def unswept(self) -> list[PlannedPoint]:
        """The points that the sweep was not even asked for."""
        swept = {planned.fingerprint for planned in self.sweep.plan.points}
        return [planned for planned in self.plan.points if planned.fingerprint not in swept]

    @property
    def tally(self) -> str:
        points = len(self.plan.points)
        return f"{points - len(self.loaded.missing_or_invalid):,} of {count(points, 'point')} valid"

    @property
    def losses(self) -> str:
        worse = self.comparison.moves(ChangeVerdict.WORSE)
        return f"{' and '.join(worse)} worse than main" if worse else ""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    why: str
    advice: str = ""
    assessment: Assessment | None = field(default=None, repr=False)
    pending: bool = False  # a sweep is running, which will give the verdict

    def __str__(self) -> str:
        return f"{'Passed' if self.passed else 'Waiting' if self.pending else 'Failed'}: {self.why}"


def _unmeasured(sweep: Sweep | None) -> Verdict:
    if sweep is None:
        advice = "Add the label sweep-enabled for one point a curve, or full-sweep-fail-fast for all."
        return Verdict(False, "its changelog entries have not been swept", advice)
    if not sweep.completed:
        return Verdict(False, f"run {sweep.run_id} is still measuring", pending=True)
    return Verdict(False, f"run {sweep.run_id} left no results", "Take the sweep label off and put it back.")


def _of_valid_results(seen: Assessment, accepted: bool) -> Verdict:
    if seen.losses and not accepted:
        advice = f"Mend it, add the label repeats-3 to measure again, or take the loss with {ACCEPT_REGRESSION}."
        return Verdict(False, seen.losses, advice, seen)
    if seen.losses:
        return Verdict(True, f"{seen.losses}, which {ACCEPT_REGRESSION} takes", assessment=seen)
    mode, better = seen.sweep.manifest.mode, seen.comparison.moves(ChangeVerdict.BETTER)
    against = f"{' and '.join(better)} better than main" if better else "none worse than main"
    parts = [seen.tally, against if seen.comparison.checked else "and main has none to compare with"]
    parts += ["evals only"] * mode.evals_only + ["agentx-fast"] * mode.agentx_fast
    return Verdict(True, ", ".join(parts), assessment=seen)


def judge(plan: Plan, sweep: Sweep | None, main: MainState, *, accepted: bool) -> Verdict:
    """Hold the pull request's newest sweep against the plan of its head."""
    if not plan.jobs:
        return Verdict(True, "no sweep is needed")
    if sweep is None or sweep.results is None:
        return _unmeasured(sweep)
    seen = Assessment.of(plan, sweep, main)
    if unswept := seen.unswept:
        why = f"the results are not for this commit: {count(len(unswept), 'point')} changed or not swept"
        return Verdict(False, why, "Take the sweep label off and put it back. Only those points are measured.", seen)
    if seen.loaded.missing_or_invalid:
        advice = "Push a fix, or re-run the failed jobs. The valid points are not measured again."
        return Verdict(False, ", and ".join(filter(None, (seen.tally, seen.losses))), advice, seen)
    return _of_valid_results(seen, accepted)
