"""Jobs that a site's script or srt-slurm both launches and measures."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from glob import escape

from infersweep.core.errors import InfersweepError, InputError
from infersweep.core.files import read_text, write_atomic
from infersweep.core.job import Job, PlannedPoint
from infersweep.core.messages import warn
from infersweep.core.names import repeat_name
from infersweep.core.result import Measurement, Reason
from infersweep.formats.artifacts import result_filename, result_name
from infersweep.formats.external_result import RESULT_MISSING, stand_ins
from infersweep.formats.power_audit import PowerAudit
from infersweep.launch.base import BootContext, ExternalLauncher
from infersweep.launch.script import PRODUCER_STAMP, started_script
from infersweep.launch.srt_slurm import SrtJob, submit
from infersweep.sweep.power import audit_left_files
from infersweep.workloads.measurer import ExternalOutput, measurer_of

DELEGATE_FAILED = "delegate_failed"


@dataclass(frozen=True)
class ExternalPoint:
    planned: PlannedPoint
    name: str  # RESULT_FILENAME
    measurement: Measurement
    power: PowerAudit | None
    seconds: dict[str, float]


@dataclass(frozen=True)
class _Run:
    output: ExternalOutput
    seconds: float
    failure: Callable[[], Reason]  # what to say where it failed; the logs are read only then
    failed: bool = False  # in a way that voids even a result that looks whole
    succeeded: bool = False  # a script did, so a point that is lacking was never run


def _by_script(
    job: Job, external: ExternalLauncher, context: BootContext, require_power: bool, salvage: Callable[[_Run], None]
) -> _Run:
    assert external.fleet.path
    started, name = time.monotonic(), escape(result_filename(job, context.runner_name))
    several = job.deployment.topology.multi_node

    def run(failure: Callable[[], Reason], succeeded: bool) -> _Run:
        results = sorted(context.folder.glob(f"{name}_*.json" if several else f"{name}.json"))
        output = ExternalOutput(context.folder, tuple(results), external.repository)
        # A ladder that broke off keeps the points that it finished.
        return _Run(output, time.monotonic() - started, failure, not succeeded and not several, succeeded)

    with started_script(
        job, external.fleet.path, external.repository.root.absolute(), context, require_power
    ) as script:
        try:
            succeeded = script.wait(job.script_limit_min * 60)
        except BaseException:
            script.copy_files(logs=False)
            salvage(run(script.failure(DELEGATE_FAILED), succeeded=False))
            script.copy_files()
            raise
        failure = script.failure(DELEGATE_FAILED)
    return run(failure, succeeded)


def _by_srt_slurm(job: Job, external: ExternalLauncher, context: BootContext, salvage: Callable[[_Run], None]) -> _Run:
    assert external.fleet.srt_slurm
    write_atomic(context.folder / PRODUCER_STAMP, f"{external.fleet.srt_slurm.pin}\n")

    def run(submitted: SrtJob) -> _Run:
        results = sorted(context.folder.glob("LOGS/*/results_concurrency_*.json"))
        output = ExternalOutput(context.folder, tuple(results), external.repository)
        return _Run(output, submitted.seconds, cache(partial(submitted.ending, DELEGATE_FAILED)))

    with submit(job, external.fleet, external.repository, context) as submitted:
        try:
            while not submitted.has_ended():
                context.pause(0.1)
        except BaseException:
            submitted.copy_files(logs=False)
            salvage(run(submitted))
            submitted.copy_files()
            raise
    return run(submitted)


def _require_reachable_load(job: Job, external: ExternalLauncher) -> None:
    """Refuse a setting that would make it another measurement, since their own clients make the load."""
    by_script = external.fleet.kind == "script"
    defining, others = measurer_of(job.first).unheeded_settings(job, by_script)
    who = external.fleet.path.name if by_script and external.fleet.path else "srt-slurm"
    if defining:
        raise InfersweepError(
            f"{who} makes its own load, and cannot be given {', '.join(sorted(defining))}; "
            "remove that from the recipe for this config, or use a fleet that infersweep launches itself"
        )
    if others:
        warn(f"{who} uses its own client, on which a recipe's {', '.join(sorted(others))} has no effect")


def _producer_sha(output: ExternalOutput) -> str | None:
    """The commit that the dispatch expects, else the one that the launcher stamped."""
    with suppress(InfersweepError):
        return os.environ.get("POWER_PRODUCER_SHA") or read_text(output.folder / PRODUCER_STAMP).strip()
    return None


def _measurement(planned: PlannedPoint, run: _Run) -> Measurement:
    try:
        seen = measurer_of(planned.point).read_external(planned, run.output)
    except InputError as error:
        seen = Measurement((Reason("result_malformed", str(error)),))
    lacking = any(reason.code == RESULT_MISSING for reason in seen.reasons)
    if run.failed or (lacking and not (run.succeeded and run.output.results)):
        return replace(seen, reasons=(*seen.reasons, run.failure()))
    return seen


def _as_it_ran(planned: PlannedPoint, run: _Run, conc: int) -> Measurement:
    """srt-slurm runs its recipe's concurrencies, and InferenceX publishes those."""
    seen = _measurement(replace(planned, point=replace(planned.point, conc=conc)), run)
    return seen.at_conc(conc, planned.point.conc)


def _deliveries(job: Job, run: _Run, context: BootContext, repeat: int) -> Iterator[ExternalPoint]:
    concs = [planned.point.conc for planned in job.points]
    others = stand_ins(concs, run.output.results) if run.succeeded and job.first.config_file and not job.is_eval else {}
    for planned in job.points:
        seen = (
            _as_it_ran(planned, run, others[planned.point.conc])
            if planned.point.conc in others
            else _measurement(planned, run)
        )
        name, power = result_name(planned.point, context.runner_name), None
        if seen.raw is not None and not job.is_eval:
            audit, producer = repeat_name(name, repeat), _producer_sha(run.output)
            power = audit_left_files(planned.point, seen, context.folder, audit, producer_sha=producer)
        yield ExternalPoint(planned, name, seen, power, {"measure": run.seconds / len(job.points)})


def run_external(
    job: Job,
    external: ExternalLauncher,
    context: BootContext,
    deliver: Callable[[ExternalPoint], object],
    *,
    repeat: int = 0,
    require_power: bool = False,
) -> None:
    """Run a job, and deliver each of its points in order.

    InfersweepError means that the rest was refused before it began.

    An interruption first delivers the valid points that were finished, and only then stops the delegate: a runner
    kills a cancelled step after 10 s, and a Slurm job may take minutes to leave the queue.
    """

    def run_part(part: Job, place: BootContext) -> None:
        def salvage(run: _Run) -> None:
            for each in _deliveries(part, run, place, repeat):
                if not each.measurement.reasons:
                    deliver(each)

        if external.fleet.kind == "script":
            run = _by_script(part, external, place, require_power, salvage)
        else:
            run = _by_srt_slurm(part, external, place, salvage)
        for each in _deliveries(part, run, place, repeat):
            deliver(each)

    _require_reachable_load(job, external)
    if (job.deployment.topology.multi_node and not job.first.workload.has_sessions) or len(job.points) == 1:
        run_part(job, context)
        return
    for planned in job.points:  # on one node, and for a replay, a script takes one concurrency
        run_part(replace(job, points=(planned,)), replace(context, folder=context.folder / f"conc{planned.point.conc}"))
