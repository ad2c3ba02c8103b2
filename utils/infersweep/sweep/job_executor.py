"""One job: find its launcher, see what it still lacks, and have that measured."""

from dataclasses import replace
from functools import partial

from infersweep.core.errors import InfersweepError, StorageError
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.result import Environment, Reason
from infersweep.engines.catalog import Catalog
from infersweep.launch.base import ExternalLauncher, Launcher, launch_here
from infersweep.launch.endpoint import EndpointLauncher
from infersweep.launch.fleets import launcher_for, require_chosen_fleet
from infersweep.launch.inputs import JobInputs
from infersweep.launch.isolation import isolated
from infersweep.launch.labels import require_labels
from infersweep.sweep.boot_loop import BootLoop, TaskLoop
from infersweep.sweep.options import RunOptions
from infersweep.sweep.recorder import JobRecorder, RunContext
from infersweep.sweep.run_state import Repetition
from infersweep.workloads.measurer import measurer_of


def launcher_of(job: Job, options: RunOptions) -> Launcher | ExternalLauncher:
    if options.endpoint:
        return EndpointLauncher(options.endpoint, job)
    launcher = launcher_for(job, options.repository, options.fleet, options.runner_name)
    return isolated(launcher) if options.isolated else launcher


def run_job(planned: Job, run: RunContext, gpus: tuple[str, ...] | None = None) -> None:
    """Measure a job, and the points that follow from its results. Those with its launch belong to it."""
    _run_points(planned, run, gpus)
    while following := run.state.follow_up(planned):
        planned = replace(following, id=planned.id) if following.launch == planned.launch else following
        run.state.extend(planned)
        _run_points(planned, run, gpus)


def _more_on_this_boot(planned: Job, recorder: JobRecorder) -> list[Repetition]:
    state = recorder.run.state
    while (following := state.follow_up(planned)) and following.launch == planned.launch:
        state.extend(following := replace(following, id=planned.id))
        if repetitions := state.pending(following, recorder.full_environment):
            return repetitions
    return []


def _run_points(planned: Job, run: RunContext, gpus: tuple[str, ...] | None) -> None:
    job = replace(planned, launch=launch_here(planned, run.options.endpoint))
    recorder = JobRecorder(job, run, Environment(run.options.fleet or "local"), gpus)
    try:
        launcher = launcher_of(planned, run.options)
        _require_labels(job, launcher, run, gpus)
        with run.progress.waiting(f"asking which {job.deployment.framework} is here"):
            recorder.environment = launcher.environment(job)
        # What a delegate runs is the site's command, not ours.
        launch = None if isinstance(launcher, ExternalLauncher) else launcher.launch_for(job)
        traces = measurer_of(job.first).download_revision(job.points[0]) if launch else None
        recorder.inputs = JobInputs(replace(job, launch=launch), launcher, run.options.repository.root, traces)
    except InfersweepError as error:
        recorder.fail(run.state.pending(job, None), Reason("launch_refused", str(error)))
        return
    repetitions = run.state.pending(job, recorder.full_environment)
    recorder.job = replace(job, launch=launch)
    if isinstance(launcher, ExternalLauncher):
        for repeat in sorted({repetition.repeat for repetition in repetitions}):
            if wanted := [each for each in repetitions if each.repeat == repeat and not recorder.skips(each)]:
                _run_external(recorder, launcher, wanted)
    elif launch and launcher.runs_image and (refusal := _unknown_flag(launch, run.catalog)):
        recorder.fail(repetitions, refusal)
    elif launch and (why := launcher.why_no_setup(launch)):
        recorder.fail(repetitions, Reason("launch_refused", why))
    elif launch:
        loop = TaskLoop if launch.task else BootLoop
        loop(recorder, launcher, launch, repetitions, partial(_more_on_this_boot, planned, recorder)).run()
    else:
        recorder.fail(repetitions, Reason("launch_refused", job.reason or "the job has no launch"))


def _require_labels(
    job: Job, launcher: Launcher | ExternalLauncher, run: RunContext, gpus: tuple[str, ...] | None
) -> None:
    """Refuse a job whose labels are not what is here. It comes before reuse: earlier results may be as wrong."""
    options = run.options
    if not (options.fleet or options.endpoint):
        require_chosen_fleet(job, options.repository, options.runner_name)
    if isinstance(launcher, Launcher) and job.launch:
        if any(result.environment.driver for result in run.state.candidates(job)):
            launcher.survey(job, run.cancel)
        require_labels(job, launcher.found(job, gpus))


def _unknown_flag(launch: Launch, catalog: Catalog) -> Reason | None:
    """Refuse a flag that the image lacks. The engine would too, but only after a pull and an allocation."""
    if not (messages := [each.message for each in catalog.unknown_flags(launch) if each.certain]):
        return None
    advice = f"correct the recipe; if this image does have the flag, run `infersweep flags {launch.engine} --image ...`"
    return Reason("launch_refused", f"{'; '.join(messages)}\n  try: {advice}", "unknown_flag", advice=advice)


def _run_external(recorder: JobRecorder, external: ExternalLauncher, repetitions: list[Repetition]) -> None:
    from infersweep.sweep.external import ExternalPoint, run_external

    run, repeat = recorder.run, repetitions[0].repeat
    job = replace(recorder.job, points=tuple(repetition.planned for repetition in repetitions))
    run.progress.say(f"{job.id}: handed to the fleet {recorder.environment.fleet}")
    waiting = {repetition.planned.fingerprint: repetition for repetition in repetitions}

    def deliver(each: ExternalPoint) -> None:
        repetition, power = waiting.pop(each.planned.fingerprint), each.power.power if each.power else None
        recorder.record(repetition, each.measurement, power, each.seconds, each.name)

    try:
        with run.progress.waiting(f"waiting for {recorder.environment.fleet}"):
            context, require_power = recorder.new_boot_context(), run.options.require_power
            run_external(job, external, context, deliver, repeat=repeat, require_power=require_power)
    except StorageError:
        raise
    except InfersweepError as error:
        recorder.fail(waiting.values(), Reason("launch_refused", str(error)))
