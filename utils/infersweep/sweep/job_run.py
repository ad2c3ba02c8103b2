"""One job: find its launcher, see what it still lacks, and have that measured."""

from dataclasses import replace

from infersweep.core.errors import InfersweepError, StorageError
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.point import Kind
from infersweep.core.result import Environment, Reason
from infersweep.engines.catalog import Catalog
from infersweep.launch.base import Delegate, Launcher
from infersweep.launch.endpoint import EndpointLauncher
from infersweep.launch.fleets import launcher_for, require_chosen_fleet
from infersweep.launch.inputs import Inputs
from infersweep.launch.labels import require_labels
from infersweep.sweep.here import launch_here
from infersweep.sweep.ladder import Ladder
from infersweep.sweep.ledger import Turn
from infersweep.sweep.options import RunOptions
from infersweep.sweep.session import JobRecorder, Session


def launcher_of(job: Job, options: RunOptions) -> Launcher | Delegate:
    if options.endpoint:
        return EndpointLauncher(options.endpoint, job)
    return launcher_for(job, options.repository, options.fleet, options.runner_name)


def run_job(planned: Job, session: Session, gpus: tuple[str, ...] | None = None) -> None:
    job = replace(planned, launch=launch_here(planned, session.options.endpoint))
    recorder = JobRecorder(job, session, Environment(session.options.fleet or "local"), gpus)
    try:
        launcher = launcher_of(planned, session.options)
        _require_labels(job, launcher, session, gpus)
        with session.progress.waiting(f"asking which {job.deployment.framework} is here"):
            recorder.environment = launcher.environment(job)
        # What a delegate runs is the site's command, not ours.
        launch = None if isinstance(launcher, Delegate) else launcher.launch_for(job)
        traces = _trace_revision(job) if launch else None
        recorder.inputs = Inputs(replace(job, launch=launch), launcher, session.options.repository.root, traces)
    except InfersweepError as error:
        recorder.fail(session.ledger.pending(job, None), Reason("launch_refused", str(error)))
        return
    turns = session.ledger.pending(job, recorder.full_environment)
    recorder.job = replace(job, launch=launch)
    if isinstance(launcher, Delegate):
        for repeat in sorted({turn.repeat for turn in turns}):
            _delegate(recorder, launcher, [turn for turn in turns if turn.repeat == repeat])
    elif launch and launcher.runs_image and (refusal := _unknown_flag(launch, session.catalog)):
        recorder.fail(turns, refusal)
    elif launch:
        Ladder(recorder, launcher, launch, turns).climb()
    else:
        recorder.fail(turns, Reason("launch_refused", job.reason or "the job has no launch"))


def _require_labels(job: Job, launcher: Launcher | Delegate, session: Session, gpus: tuple[str, ...] | None) -> None:
    """Before anything is reused, since an earlier result may carry the same wrong label."""
    options = session.options
    if not (options.fleet or options.endpoint):
        require_chosen_fleet(job, options.repository, options.runner_name)
    if isinstance(launcher, Launcher) and job.launch:
        if any(result.environment.driver for result in session.ledger.candidates(job)):
            launcher.survey(job, session.cancel)
        require_labels(job, launcher.found(job, gpus))


def _trace_revision(job: Job) -> str | None:
    if job.kind is not Kind.AGENTIC:
        return None
    from infersweep.loadgen.agentic.settings import ReplaySettings

    return ReplaySettings.of(job.points[0].load).trace_revision(job.deployment.model_prefix)


def _unknown_flag(launch: Launch, catalog: Catalog) -> Reason | None:
    """The engine would say the same, but only after a pull and an allocation."""
    if not (messages := [each.message for each in catalog.unknown_flags(launch) if each.certain]):
        return None
    advice = f"correct the recipe; if this image does have the flag, run `infersweep flags {launch.engine} --image ...`"
    return Reason("launch_refused", f"{'; '.join(messages)}\n  try: {advice}", "unknown_flag", advice=advice)


def _delegate(recorder: JobRecorder, delegate: Delegate, turns: list[Turn]) -> None:
    from infersweep.sweep.delegated import Delivered, run_delegated

    session, repeat = recorder.session, turns[0].repeat
    job = replace(recorder.job, points=tuple(turn.planned for turn in turns))
    session.progress.say(f"{job.id}: handed to the fleet {recorder.environment.fleet}")
    waiting = {turn.planned.fingerprint: turn for turn in turns}

    def deliver(each: Delivered) -> None:
        turn, power = waiting.pop(each.planned.fingerprint), each.power.fields if each.power else {}
        recorder.record(turn, each.observation, power, each.seconds, each.name)

    try:
        with session.progress.waiting(f"waiting for {recorder.environment.fleet}"):
            site, require_power = recorder.new_site(), session.options.require_power
            run_delegated(job, delegate, site, deliver, repeat=repeat, require_power=require_power)
    except StorageError:
        raise
    except InfersweepError as error:
        recorder.fail(waiting.values(), Reason("launch_refused", str(error)))
