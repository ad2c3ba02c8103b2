"""One tuning session from its preflight to its decision."""

import uuid
from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime
from functools import partial

from infersweep.core.errors import InfersweepError, InputError
from infersweep.core.files import sole_writer
from infersweep.core.messages import count, say, warn
from infersweep.core.result import Environment
from infersweep.launch.inputs import Inputs
from infersweep.launch.leftovers import remove_leftovers
from infersweep.sweep.here import launch_here
from infersweep.tune.privacy import private_paths
from infersweep.tune.progress import Progress
from infersweep.tune.rig import preflight
from infersweep.tune.rig.capture import trace_folder
from infersweep.tune.rig.diagnosis import diagnose, family_order
from infersweep.tune.rig.discovery import discover
from infersweep.tune.rig.forecast import Forecaster, on_gpu
from infersweep.tune.rig.knowledge import Knowledge
from infersweep.tune.rig.logs import missing_moe_configs
from infersweep.tune.rig.options import Option
from infersweep.tune.rig.profiles import Profile, read_profile
from infersweep.tune.rig.quantize import run_prelude
from infersweep.tune.rig.runner import SweepRunner
from infersweep.tune.rig.subject import Subject
from infersweep.tune.search.baseline import Baseline, establish_baseline
from infersweep.tune.search.budget import Spent, Stop, StopReason, overrun
from infersweep.tune.search.campaign import Outcome, search_and_confirm
from infersweep.tune.search.confirm import Verdict
from infersweep.tune.search.critic import Critic
from infersweep.tune.search.goal import Goal
from infersweep.tune.search.lab import Lab
from infersweep.tune.search.space import Setting
from infersweep.tune.search.trials import PROFILE, Order, Stage
from infersweep.tune.session import Ending, Findings, Recommendation, Session, TuningFolder
from infersweep.tune.winner import winner_files

_PROFILED_WAVES = 2


def tune(subject: Subject, *, resume: bool = False) -> None:
    """Run or continue the session in the subject's folder, and store how it ends."""
    folder = TuningFolder(subject.folder)
    _refuse_taken(folder, resume)
    options = preflight.require(subject)
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with sole_writer(folder.path):
        _refuse_taken(folder, resume)
        if not subject.task.engine.external_url:
            remove_leftovers()
        session = _session(subject, folder)
        folder.save_session(session)
        say(f"Session {session.id} in {folder.path}, logging to {folder.log_file}")
        folder.save_ending(_Conductor(subject, session, options).run())


def _refuse_taken(folder: TuningFolder, resume: bool) -> None:
    if folder.session_file.exists():
        if not resume:
            raise InfersweepError(f"{folder.path} holds a session; continue it with --resume, or use another --out")
    elif taken := folder.taken:
        raise InfersweepError(f"{taken[0]} is not this session's, and would be overwritten; use another --out")


def _session(subject: Subject, folder: TuningFolder) -> Session:
    job, root = subject.job(), str(subject.repository.root.absolute())
    now = datetime.now(UTC).isoformat(timespec="seconds")
    stack = subject.launcher.environment(job), job.points[0].fingerprint, subject.weights
    new = Session(uuid.uuid4().hex[:12], now, subject.task, subject.point, root, subject.fleet, *stack)
    if not folder.session_file.exists():
        return new
    old = folder.session()
    if changes := _changes(old, new) or _changed_inputs(subject, folder):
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


def _changes(old: Session, new: Session) -> list[str]:
    names = (each.name for each in fields(old.task) if each.name not in ("budget", "mode", "output_dir"))
    found = [f"the task's `{name}` differs" for name in names if getattr(old.task, name) != getattr(new.task, name)]
    if not found and old.fingerprint != new.fingerprint:
        found.append("the baseline's launch differs, by its engine file, a recipe or the fleet")
    return found + new.environment.changes_since(old.environment)


def _changed_inputs(subject: Subject, folder: TuningFolder) -> list[str]:
    """Against a run of the baseline, since what an engine downloads or writes is unknown until it has booted."""
    for trial in reversed(folder.journal().trials):
        if trial.stage is Stage.BASELINE and not trial.measured.failure and (results := folder.results([trial])):
            job = subject.job(trial.order)
            job = replace(job, launch=launch_here(job, subject.options.endpoint))
            job = replace(job, launch=subject.launcher.launch_for(job))
            now = Inputs(job, subject.launcher, subject.repository.root).identities()
            return Environment("", inputs=now).changes_since(Environment("", inputs=results[0].environment.inputs))
    return []


class _Conductor:
    def __init__(self, subject: Subject, session: Session, options: Sequence[Option]) -> None:
        task, self._folder = subject.task, TuningFolder(subject.folder)
        self._subject, self._options, self._findings = subject, options, Findings()
        private = private_paths(task, session.weights, subject.folder)
        self._progress = Progress(Goal(task), self._folder.log_file, private)
        self._runner = SweepRunner(subject, self._folder.trials_folder)
        self._lab = Lab(task, self._runner, self._folder.journal(), self._progress)
        self._knowledge = Knowledge(subject, before=session.started_at)

    def run(self) -> Ending:
        task, findings, trials = self._subject.task, self._findings, self._lab.journal.trials
        for error in self._lab.journal.damaged:
            warn(f"{error}; that trial is done again")
        earlier = f", after {count(len(trials), 'finished trial')}" if trials else ""
        self._progress.note(f"Tuning {self._subject.point} for {task.objective.metric}{earlier}")
        try:
            outcome = self._stages()
        except Stop as stop:
            outcome = Outcome.halted(stop)
        self._progress.note(f"Stopped by {outcome.stop.reason}: {outcome.stop.detail}")
        if (gpu := task.hardware.compare_against_gpu) and (setting := outcome.verdict.setting) is not None:
            findings.on_other_gpu = on_gpu(self._subject, setting, gpu, self._knowledge.results)
        self._knowledge.remember(self._folder.results(trials))
        findings.degraded += self._knowledge.degraded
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

    def _stages(self) -> Outcome:
        subject, lab, findings = self._subject, self._lab, self._findings
        prelude = run_prelude(subject, lab)
        findings.notes += filter(None, [prelude.note])
        findings.baseline = baseline = establish_baseline(lab, prelude.setting, prelude.original)
        findings.profile = self._profile(baseline) if subject.task.scope.profile else None
        self._diagnose(baseline)
        order = family_order(findings.diagnosis, subject.task.search.search_depth == "thorough")
        space = discover(subject, self._options, baseline.setting, order)
        findings.audit = space.audit
        if subject.task.mode == "shadow":
            raise Stop(StopReason.SHADOW, "a shadow session measures and diagnoses the baseline, and changes nothing")
        knowledge, shares = self._knowledge, findings.profile.shares if findings.profile else {}
        forecaster = Forecaster(subject, baseline, lambda: self._folder.results(lab.seen) + knowledge.results)
        infeasible = partial(self._infeasible, baseline, forecaster)
        critic = Critic(subject.task, space.parameters, infeasible, shares, knowledge.pitfalls(space.parameters))
        self._runner.settled = partial(knowledge.settled, baseline)
        outcome = search_and_confirm(lab, baseline, critic, knowledge.bundles(space.parameters))
        findings.forecasts = forecaster.forecasts
        return outcome

    def _profile(self, baseline: Baseline) -> Profile | None:
        """A boot of its own, since profiled latency must decide nothing."""
        order = Order(baseline.setting, min(baseline.waves, _PROFILED_WAVES), series=PROFILE)
        trial = self._lab.measure(Stage.PROFILE, order)
        self._progress(Stage.PROFILE, 0, 0, trial)
        try:
            if profile := read_profile(trace_folder(self._folder.trials_folder / trial.name)):
                return profile
            cause = str(trial.measured.failure or "it holds no GPU kernel")
        except InputError as error:
            cause = str(error)
        self._findings.degraded.append(f"the profile is of no use, so the diagnosis rests on metrics and logs: {cause}")
        return None

    def _diagnose(self, baseline: Baseline) -> None:
        subject, findings, run = self._subject, self._findings, baseline.runs[0]
        point, variables = subject.point_for(baseline.setting), subject.variables(baseline.setting)
        expected = on_gpu(subject, baseline.setting, point.runner).estimates if variables["vendor"] else {}
        findings.diagnosis = diagnose(
            baseline.metrics, run.measured.signals, point.conc, findings.profile, expected.get("mean_tpot_ms")
        )
        folder = self._folder.trials_folder / run.name
        findings.moe_configs = missing_moe_configs(folder, subject.tuning.get("moe-tuner", {}), variables)
        for finding in findings.diagnosis[:1]:
            self._progress.note(f"Bottleneck: {finding.bottleneck}, since {finding.evidence}")

    def _infeasible(self, baseline: Baseline, forecaster: Forecaster, setting: Setting) -> str | None:
        subject, whole = self._subject, baseline.setting | setting
        if not subject.task.engine.external_url and (reason := subject.job(Order(whole, 1)).reason):
            return reason
        point = subject.point_for(whole)
        if "ep" in setting and point.deployment.gpus % int(setting["ep"]):
            return f"ep {setting['ep']} does not divide its {point.deployment.gpus} GPUs"
        return forecaster.veto(setting) if subject.task.search.backend == "projection" else None

    def _recommendation(self, verdict: Verdict) -> Recommendation | None:
        if (setting := verdict.setting) is None:
            return None
        subject, gain = self._subject, next((contest.gain for contest in verdict.contests if contest.won), None)
        files = winner_files(subject, setting, gain) if gain else {}
        return Recommendation(
            subject.point_for(setting), tuple(subject.servers(setting)), subject.recipe(setting), files
        )
