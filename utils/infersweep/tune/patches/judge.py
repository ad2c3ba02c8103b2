"""`tune patch`: the gates that a patch passes, the cheapest first, and the loop that asks a proposer for more."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path

from infersweep.core.children import require_program
from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.files import write_atomic
from infersweep.core.privacy import scrub
from infersweep.core.stored import digest, to_plain
from infersweep.formats.fields import Json
from infersweep.plan.config_writing import as_yaml
from infersweep.tune.patches.commands import CHECK_FOLDER, PROPOSAL, TIME, check_files, check_kernel, propose
from infersweep.tune.patches.patch import PATCHES, Patch, PatchVerdict, read_patch, read_proposal, written_out
from infersweep.tune.search.acquisition import UNKNOWN_NOISE, Finalist
from infersweep.tune.search.baseline import measure_anew
from infersweep.tune.search.budget import Stop, StopReason
from infersweep.tune.search.confirm import SearchOutcome, Status, Verdict
from infersweep.tune.search.contest import AbTests, Contest
from infersweep.tune.search.critic import below_amdahl
from infersweep.tune.search.space import PATCH, Setting
from infersweep.tune.search.trials import Stage, Trial, TrialResult, TrialSpec
from infersweep.tune.task import private_paths
from infersweep.tune.trial import preflight
from infersweep.tune.trial.hot_kernel import share_of
from infersweep.tune.trial.target import TuningTarget
from infersweep.tune.tuner import Tuner


class _PatchTests(AbTests):
    """A patch has no rival to fall back on, so no accident of the baseline's may decide it."""

    def _measure(self, order: TrialSpec) -> Trial:
        if PATCH in order.setting:
            return super()._measure(order)
        return measure_anew(self._scheduler, Stage.CONFIRM, order)

    def _baseline_breach(self, contest: Contest) -> str | None:
        breaches = [self._goal.breaches(run.metrics) for run in contest.baseline_runs]
        return breaches[0][0] if all(breaches) else None


class PatchJudge(Tuner):
    """What `tune patch` and `tune moe` share: an A/B for a patch, and a verdict from those of all."""

    def prepare(self) -> None:
        if self.target.task.engine.external_url:
            raise UsageError("an external server cannot be patched; leave out the external URL")
        preflight.require(self.target, searching=False)

    @cached_property
    def _tests(self) -> AbTests:
        baseline, quality = self._baseline, bool(self.target.task.search.quality)

        def order(setting: Setting, repeat: int) -> TrialSpec:
            return TrialSpec(baseline.setting | setting, baseline.waves, repeat, quality=quality and bool(setting))

        return _PatchTests(self._scheduler, baseline, order)

    def _enter(self, patch: Patch) -> Setting:
        self.target.planner.patches[patch.name] = patch.recipes
        return {PATCH: patch.name}

    def _compare(self, so_far: PatchVerdict) -> PatchVerdict:
        """A wrong answer ends the A/B at the patch's first boot. With no gain to expect, it gets the least repeats."""
        contest = self._tests.run(Finalist({PATCH: so_far.name}, math.inf, 1, UNKNOWN_NOISE))
        goal = self._scheduler.goal
        wrong = any(goal.defect(run.measured, self._baseline.reference) for run in contest.candidate_runs)
        is_unchecked = contest.candidate_runs[0].measured.forced_acceptance and not contest.won
        return replace(
            so_far,
            verdict="keep" if contest.won else "revert",
            reason=contest.reason,
            correctness_passed=None if is_unchecked and not wrong else not wrong,
            gain=contest.gain,
        )

    def _last_contest(self, name: str) -> Contest:
        return next(each for each in reversed(self._tests.contests) if each.candidate == {PATCH: name})

    def _outcome(self, stop: Stop) -> SearchOutcome:
        patches = self._findings.patches
        if kept := next((each for each in patches if each.verdict == "keep"), None):
            setting = self._baseline.setting | {PATCH: kept.name}
            return SearchOutcome(stop, Verdict(Status.CONFIRMED, kept.reason, setting, [self._last_contest(kept.name)]))
        reason = patches[-1].reason if patches else stop.detail
        contests = [each for each in self._tests.contests if not each.won] if self._findings.baseline else []
        runs = max((each.baseline_runs for each in contests), key=len, default=[])
        if len(runs) < self.target.task.repetitions or self._tests.baseline_fault() or self._tests.too_noisy(runs):
            return SearchOutcome(stop, Verdict(Status.INSUFFICIENT, reason, None, contests))
        return SearchOutcome(stop, Verdict(Status.RETAIN, reason, self._baseline.setting, contests))


class PatchTuner(PatchJudge):
    command = "patch"

    def __init__(self, recipe: Path | None, proposer: Sequence[str], target: TuningTarget) -> None:
        super().__init__(TuningTarget(replace(target.planner, isolated=bool(proposer))))
        self._given, self._proposer = recipe and read_patch(recipe, target.planner.repository), proposer

    def prepare(self) -> None:
        super().prepare()
        check_files(self.target)
        if self._earlier_options().get("proposer") and not self._proposer:
            raise UsageError("this session had a proposer; give --proposer again")
        self.options = {"proposer": bool(self._proposer)}  # its words may hold a key
        if self._proposer:
            require_program(self._proposer[0])
        if self._given and (why := self._why_no_launch(self._enter(self._given))):
            raise InfersweepError(why)

    def _why_no_launch(self, setting: Setting) -> str | None:
        rendered = self.target.planner.rendered(setting)
        return self.target.launcher.why_no_setup(rendered.launch) if rendered.launch else rendered.reason

    def _stages(self) -> SearchOutcome:
        stop = Stop(StopReason.JUDGED, "every patch was judged")
        try:
            if self._given:
                self._record(self._judge(self._given))
            for verdict in self._judge_proposals() if self._proposer else ():
                self._record(replace(verdict, unreviewed=True))
        except Stop as cut:
            stop = cut
        self._keep_the_best()
        return self._outcome(stop)

    def _record(self, verdict: PatchVerdict) -> None:
        self._findings.patches.append(verdict)
        self._progress.note(f"{verdict.name}: {verdict.verdict}, since {verdict.reason}")

    def _judge(self, patch: Patch, kernel: str | None = None) -> PatchVerdict:
        setting, planner, task = self._enter(patch), self.target.planner, self.target.task
        verdict, kernel = PatchVerdict(patch.name, "revert", ""), task.kernel.name or kernel
        if planner.servers(setting) == planner.servers({}):
            return replace(verdict, reason="it changes nothing in this task's launch")
        profile = self._findings.profile if kernel and self._profiler and self._baseline else None
        share = share_of(profile, kernel) if profile and kernel else None
        if share is not None and (why := below_amdahl(task, str(kernel), share, math.inf)):
            return replace(verdict, reason=why)
        if task.kernel.command:
            before, after = self._check({}), self._check(setting)
            if after.failure:
                return replace(
                    verdict, reason=f"the task's check failed: {after.failure.detail}", correctness_passed=False
                )
            speedup = (
                before.metrics[TIME] / after.metrics[TIME] if TIME in before.metrics.keys() & after.metrics else None
            )
            verdict = replace(verdict, correctness_passed=True, micro_speedup=speedup)
            if speedup and share is not None and (why := below_amdahl(task, str(kernel), share, speedup)):
                return replace(verdict, reason=f"at {speedup:.2f} times the speed, {why}")
        return self._compare(verdict)

    def _check(self, setting: Setting) -> TrialResult:
        def work(name: str, timeout_s: float) -> TrialResult:
            result = check_kernel(self.target, setting, self.folder.trials_folder / name, timeout_s)
            if result.failure and not setting:
                raise InfersweepError(
                    f"kernel.command fails with no patch, so it can judge none: {result.failure.detail}"
                )
            return result

        series = f"check {digest(check_files(self.target))[:8]}"  # a corrected check runs again
        return self._scheduler.step(Stage.KERNEL, TrialSpec(setting, 0, series=series), work).measured

    def _request(self) -> Json:
        task, findings, baseline = self.target.task, self._findings, self._baseline
        request = {
            "engine": to_plain(task.engine),
            "point": str(self.target.planner.point_for(baseline.setting)),
            "objective": task.objective.metric,
            "baseline_value": baseline.metrics[task.objective.metric],
            "hot_kernel": to_plain(findings.hot_kernel),
            "kernels": findings.profile.kernels if findings.profile else {},
            "verdicts": [
                to_plain(each) | {"recipes": self.target.planner.patches.get(each.name)} for each in findings.patches
            ],
        }
        return dict(scrub(request, private_paths(task, self.target.planner.weights, self.folder.path)))

    def _judge_proposals(self) -> Iterator[PatchVerdict]:
        """Each is asked for only while the budget has room for its A/B, and for a fresh one of the best."""
        task, trials_folder = self.target.task, self.folder.trials_folder
        for number in count(1):
            request, patches = self._request(), self._findings.patches
            if stop := self._scheduler.unaffordable(2 * task.repetitions * (1 + bool(self._tests.contests))):
                raise stop
            untried = task.budget.consecutive_failures
            if len(patches) >= untried and not any(each.gain for each in patches[-untried:]):
                raise Stop(StopReason.FAILURES_EXHAUSTED, f"{untried} patches in a row did not get through an A/B")
            order = TrialSpec({}, 0, number, Stage.PROPOSE)
            trial = self._scheduler.step(Stage.PROPOSE, order, partial(propose, self._proposer, request, trials_folder))
            if not (answer := trials_folder / trial.name / PROPOSAL).read_bytes().strip():
                return
            yield self._judge_proposal(answer, f"proposal-{number}")

    def _judge_proposal(self, answer: Path, title: str) -> PatchVerdict:
        reserved = [CHECK_FOLDER, *(name for each in self.target.planner.servers({}) for name in each.files)]
        try:
            patch = read_proposal(answer, title, reserved)
            self.target.planner.servers(self._enter(patch))
        except InfersweepError as error:
            return PatchVerdict(title, "revert", f"it was refused: {error}")
        recipes, files = written_out(patch.recipes, f"{PATCHES}/{patch.name}")
        for name, text in (files | {f"{PATCHES}/{patch.name}.yaml": as_yaml(recipes[0])}).items():
            write_atomic(self.folder.path / name, text)
        return self._judge(patch, hot.name if (hot := self._findings.hot_kernel) else None)

    def _keep_the_best(self) -> None:
        """Of several A/Bs one may win by luck, so the best must win a fresh one."""
        patches = self._findings.patches
        kept = [each for each in patches if each.verdict == "keep"]
        if not kept or len(self._tests.contests) == 1:
            return
        best = max(kept, key=lambda each: each.gain.median if each.gain else 0)
        try:
            again = self._compare(best)
        except Stop as cut:
            again = replace(best, verdict="revert", reason=f"its second A/B was cut short: {cut.detail}")
        outdone = {each.name: replace(each, verdict="revert", reason=f"{best.name} gained more") for each in kept}
        patches[:] = [(outdone | {best.name: again}).get(each.name, each) for each in patches]
