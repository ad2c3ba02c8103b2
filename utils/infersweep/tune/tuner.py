"""One tuning session from its preflight to its decision."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import fields, replace
from datetime import timedelta
from functools import cached_property, partial, reduce
from pathlib import Path

from infersweep.core.errors import InfersweepError, InputError
from infersweep.core.files import sole_writer
from infersweep.core.load import TOP_CONC
from infersweep.core.messages import count, plain, say, warn
from infersweep.core.privacy import scrub
from infersweep.core.result import Environment
from infersweep.engines.layers import merged
from infersweep.engines.upstream import PullSource
from infersweep.formats.fields import Json
from infersweep.formats.kernel_trace import Profile, read_profile
from infersweep.launch.base import launch_here
from infersweep.launch.inputs import JobInputs
from infersweep.launch.leftovers import remove_leftovers
from infersweep.projection.regime import limit_named
from infersweep.report.document import figure
from infersweep.tune.moe.configs import missing_moe_configs
from infersweep.tune.search.baseline import Baseline, establish_baseline
from infersweep.tune.search.budget import Spent, Stop, StopReason, overrun
from infersweep.tune.search.confirm import SearchOutcome, Verdict, search_and_confirm
from infersweep.tune.search.critic import Critic
from infersweep.tune.search.goal import Goal
from infersweep.tune.search.projected import Projector
from infersweep.tune.search.scheduler import TrialScheduler
from infersweep.tune.search.space import PATCH, spell
from infersweep.tune.search.trials import PROFILE, Stage, Trial, TrialSpec
from infersweep.tune.session import Ending, Findings, Recommendation, TuningFolder, TuningSession, timestamp
from infersweep.tune.task import private_paths
from infersweep.tune.trial import preflight
from infersweep.tune.trial.bundles import bundles
from infersweep.tune.trial.diagnosis import bottlenecks, family_order
from infersweep.tune.trial.discovery import Space, discover
from infersweep.tune.trial.executor import SweepTrialExecutor
from infersweep.tune.trial.forecast import on_gpu, projector_of
from infersweep.tune.trial.hot_kernel import hot_kernel
from infersweep.tune.trial.knowledge import Knowledge
from infersweep.tune.trial.options import HelpOption
from infersweep.tune.trial.profiles import profiler_of
from infersweep.tune.trial.quantize import run_prelude
from infersweep.tune.trial.sizing import why_infeasible
from infersweep.tune.trial.target import TuningTarget
from infersweep.tune.upstream import UpstreamWatch
from infersweep.tune.winner import files_folder, winner_files

_BAR = 12


class TrialLog:
    def __init__(self, goal: Goal, log: Path, private: Mapping[str, str]) -> None:
        self._goal, self._log, self._private = goal, log, private
        self._started = time.monotonic()

    def note(self, text: str) -> None:
        line = plain(scrub(text, self._private))
        with self._log.open("a") as log:
            print(line, file=log)
        say(line)

    def __call__(self, stage: Stage, done: int, planned: int, trial: Trial | None) -> None:
        filled = _BAR * done // planned if planned else 0
        bar = f"[{'#' * filled:-<{_BAR}}] {f'{done}/{planned}':>5}" if planned else " " * (_BAR + 8)
        elapsed = timedelta(seconds=round(time.monotonic() - self._started))
        self.note(f"{stage:<8} {bar}  {elapsed}  {self._outcome(trial) if trial else 'skipped'}")

    def _outcome(self, trial: Trial) -> str:
        if failure := trial.measured.failure:
            return f"{spell(trial.setting)}: failed ({failure.code})"
        breach = ", breaks an SLO" if self._goal.breaches(trial.metrics) else ""
        return f"{spell(trial.setting)}: {figure(trial.metrics[self._goal.metric])}{breach}"


_PROFILED_WAVES = 2


def tune(tuner: "Tuner", *, resume: bool = False) -> None:
    """Run or continue the session in the target's folder, and store how it ends."""
    target, folder = tuner.target, tuner.folder
    _refuse_taken(folder, resume)
    tuner.prepare()
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with sole_writer(folder.path):
        _refuse_taken(folder, resume)
        if not target.task.engine.external_url:
            remove_leftovers()
        session = replace(_session(target, folder, tuner.command), options=tuner.options)
        folder.save_session(session)
        say(f"Session {session.id} in {folder.path}, logging to {folder.log_file}")
        folder.save_ending(tuner.run(session))


def _refuse_taken(folder: TuningFolder, resume: bool) -> None:
    if folder.session_file.exists():
        if not resume:
            raise InfersweepError(f"{folder.path} holds a session; continue it with --resume, or use another --out")
    elif taken := folder.taken:
        raise InfersweepError(f"{taken[0]} is not this session's, and would be overwritten; use another --out")


def _session(target: TuningTarget, folder: TuningFolder, command: str) -> TuningSession:
    job, root = target.planner.job(), str(target.planner.repository.root.absolute())
    stack = target.launcher.environment(job), job.points[0].fingerprint, target.planner.weights
    new = TuningSession(
        uuid.uuid4().hex[:12],
        timestamp(),
        target.task,
        target.planner.point,
        root,
        target.planner.fleet,
        *stack,
        command,
    )
    if not folder.session_file.exists():
        return new
    if (old := folder.session()).command != command:
        raise InfersweepError(f"{folder.path} holds a session of `tune {old.command}`; use that, or another --out")
    if changes := _changes(old, new) or _changed_inputs(target, folder):
        raise InfersweepError(
            f"{folder.path} cannot be resumed, since its trials would not compare with new ones: "
            f"{'; '.join(changes)}. Only the budget may change; start again with another --out"
        )
    # Under a budget that is already overspent, the search would stop early and overturn what it has confirmed.
    spent = Spent.on(folder.journal().trials)
    if (stop := overrun(new.task, spent)) and not overrun(old.task, spent):
        used = f"{count(spent.trials, 'trial')}, {spent.seconds / 3600:.3g} h and {spent.gpu_hours:.3g} GPU-hours"
        raise InfersweepError(f"{folder.path} has used {used}, so {stop.detail}; resume it with a larger one")
    return replace(new, id=old.id, started_at=old.started_at)


def _changes(old: TuningSession, new: TuningSession) -> list[str]:
    names = (each.name for each in fields(old.task) if each.name not in ("budget", "mode", "output_dir"))
    found = [f"the task's `{name}` differs" for name in names if getattr(old.task, name) != getattr(new.task, name)]
    if not found and old.fingerprint != new.fingerprint:
        found.append("the baseline's launch differs, by its engine file, a recipe or the fleet")
    return found + new.environment.changes_since(old.environment)


def _changed_inputs(target: TuningTarget, folder: TuningFolder) -> list[str]:
    """Against a run of the baseline, since what an engine downloads or writes is unknown until it has booted."""
    for trial in reversed(folder.journal().trials):
        if trial.stage is Stage.BASELINE and not trial.measured.failure and (results := folder.results([trial])):
            job = target.planner.job(trial.order)
            job = replace(job, launch=launch_here(job, target.options.endpoint))
            job = replace(job, launch=target.launcher.launch_for(job))
            now = JobInputs(job, target.launcher, target.planner.repository.root).identities()
            return Environment("", inputs=now).changes_since(Environment("", inputs=results[0].environment.inputs))
    return []


def _saturation_note(conc: int) -> str:
    if 2 * conc > TOP_CONC:
        return f"The load was raised to conc {conc}, where a ladder ends; the engine may take still more"
    return f"The load is conc {conc}, where requests queue or twice the load gained nothing"


class Tuner:
    """`tune run`. The other commands that measure replace `prepare` and `_stages`."""

    command = "run"

    def __init__(self, target: TuningTarget, merged_pulls: PullSource | None = None) -> None:
        self.target, self.folder = target, TuningFolder(target.planner.folder)
        self._merged_pulls = merged_pulls
        self._findings, self._help = Findings(), list[HelpOption]()
        self.options: Json = {}

    def _earlier_options(self) -> Json:
        return self.folder.session().options if self.folder.session_file.exists() else {}

    def prepare(self) -> None:
        """Refuse what stands in the way, before anything is written."""
        self._help = preflight.require(self.target)

    def run(self, session: TuningSession) -> Ending:
        target, task, findings = self.target, self.target.task, self._findings
        self._progress = TrialLog(
            Goal(task), self.folder.log_file, private_paths(task, session.weights, self.folder.path)
        )
        self._profiler = profiler_of(target)
        runner = SweepTrialExecutor(target, self.folder.trials_folder, profiler=self._profiler or "")
        self._scheduler = TrialScheduler(task, runner, self.folder.journal(), self._progress)
        self._knowledge, trials = Knowledge(target.planner, before=session.started_at), self._scheduler.journal.trials
        for error in self._scheduler.journal.damaged:
            warn(f"{error}; that trial is done again")
        earlier = f", after {count(len(trials), 'finished trial')}" if trials else ""
        self._progress.note(f"Tuning {target.planner.point} for {task.objective.metric}{earlier}")
        upstream = UpstreamWatch(target, session.environment.engine_version, self._merged_pulls)
        try:
            outcome = self._stages()
        except Stop as stop:
            outcome = SearchOutcome.halted(stop)
        self._progress.note(f"Stopped by {outcome.stop.reason}: {outcome.stop.detail}")
        if (gpu := task.hardware.compare_against_gpu) and (setting := outcome.verdict.setting) is not None:
            findings.on_other_gpu = on_gpu(target.planner, setting, gpu, self._knowledge.results)
        # History knows no patch, and would take a patched engine's speed for its flags'.
        self._knowledge.remember(self.folder.results(each for each in trials if PATCH not in each.setting))
        findings.degraded += self._knowledge.degraded
        upstream.add_to(findings)
        return Ending(
            trials=trials[-1].number if trials else 0,
            stop_reason=outcome.stop.reason,
            stop_detail=outcome.stop.detail,
            verdict=outcome.verdict,
            recommendation=self._recommendation(outcome.verdict),
            reviews=tuple(outcome.reviews),
            finalists=tuple(outcome.finalists[:3]),
            findings=findings,
        )

    @cached_property
    def _baseline(self) -> Baseline:
        """Measured, profiled and diagnosed when it is first asked for."""
        findings, prelude = self._findings, run_prelude(self.target.planner, self._scheduler)
        findings.notes += filter(None, [prelude.note])
        findings.baseline = baseline = establish_baseline(self._scheduler, prelude.setting, prelude.original)
        if self.target.task.saturates:
            findings.notes.append(_saturation_note(self.target.planner.point_for(baseline.setting).conc))
        if self._profiler and (profile := self._profile(baseline)):
            findings.profile, findings.hot_kernel = profile, hot_kernel(self.target, baseline.setting, profile)
        self._diagnose(baseline)
        return baseline

    def _stages(self) -> SearchOutcome:
        target, findings, knowledge, baseline = self.target, self._findings, self._knowledge, self._baseline
        order = family_order(findings.diagnosis, target.task.search.search_depth == "thorough")
        space = discover(target, self._help, baseline.setting, order)
        findings.audit = space.audit
        if target.task.mode == "shadow":
            raise Stop(StopReason.SHADOW, "a shadow session measures and diagnoses the baseline, and changes nothing")
        executor = SweepTrialExecutor(target, self.folder.trials_folder, partial(knowledge.settled, baseline))
        critic = Critic(
            target.task,
            space.parameters,
            lambda setting: why_infeasible(target, baseline.setting | setting),
            findings.profile.shares if findings.profile else {},
            list(map(space.applicable, knowledge.pitfalls())),
        )
        first = bundles(target, baseline.setting, space, knowledge.winners())
        outcome = search_and_confirm(
            self._scheduler.with_runner(executor), baseline, critic, first, self._projector(space)
        )
        findings.projection = outcome.projection
        return outcome

    def _projector(self, space: Space) -> Projector | None:
        if self.target.task.search.backend != "projection":
            return None
        baseline = self._baseline
        if not (projector := projector_of(self.target, baseline.setting, self.folder.results(baseline.runs))):
            self._findings.degraded.append(
                "only closed loops of fixed lengths are projected, so every candidate was booted"
            )
            return None
        queues = any(each.bottleneck == "admission" for each in self._findings.diagnosis)
        unpriced = [name for name in space.parameters if queues and limit_named(name) and name not in space.given]
        return replace(projector, unpriced=unpriced)

    def _profile(self, baseline: Baseline) -> Profile | None:
        """A boot of its own, since profiled latency must decide nothing."""
        is_brief = self._profiler == "torch" and not self.target.task.scope.profile_s
        order = TrialSpec(
            baseline.setting, min(baseline.waves, _PROFILED_WAVES) if is_brief else baseline.waves, series=PROFILE
        )
        trial = self._scheduler.measure(Stage.PROFILE, order)
        self._progress(Stage.PROFILE, 0, 0, trial)
        try:
            if profile := read_profile(self.folder.trials_folder / trial.name):
                return profile
            cause = str(trial.measured.failure or "it holds no GPU kernel")
        except InputError as error:
            cause = str(error)
        self._findings.degraded.append(f"the profile is of no use, so the diagnosis rests on metrics and logs: {cause}")
        return None

    def _diagnose(self, baseline: Baseline) -> None:
        target, findings, run = self.target, self._findings, baseline.runs[0]
        point, variables = target.planner.point_for(baseline.setting), target.variables(baseline.setting)
        expected = on_gpu(target.planner, baseline.setting, point.runner).estimates if variables["vendor"] else {}
        findings.diagnosis = bottlenecks(
            run.measured.diagnosis, baseline.metrics, findings.profile, expected.get("mean_tpot_ms")
        )
        folder = self.folder.trials_folder / run.name
        findings.moe_configs = missing_moe_configs(folder, target.planner.tuning, variables)
        for finding in findings.diagnosis[:1]:
            self._progress.note(f"Bottleneck: {finding.bottleneck}, since {finding.evidence}")

    def _recommendation(self, verdict: Verdict) -> Recommendation | None:
        if (setting := verdict.setting) is None:
            return None
        planner, gain = self.target.planner, next((contest.gain for contest in verdict.contests if contest.won), None)
        files, servers = winner_files(planner, setting, gain) if gain else {}, planner.servers(setting)
        if files:
            servers = [
                each.filled({"DIR": str(self.folder.winner_folder.absolute() / files_folder(planner, each.role))})
                for each in servers
            ]
        recipe = reduce(merged, planner.patch_of(setting), planner.recipe(setting))
        return Recommendation(planner.point_for(setting), tuple(servers), recipe, files)
