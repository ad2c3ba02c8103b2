"""Jobs that a site's script or srt-slurm both launches and measures."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from glob import escape

from infersweep.core.errors import InfersweepError
from infersweep.core.files import read_text, write_atomic
from infersweep.core.job import Job, PlannedPoint
from infersweep.core.messages import warn
from infersweep.core.names import result_name
from infersweep.core.point import Kind, MultiNode
from infersweep.core.result import Observation, Reason
from infersweep.engines.load_settings import load_settings
from infersweep.launch.base import Delegate, Site
from infersweep.launch.script import PRODUCER_STAMP, started_script
from infersweep.launch.script_env import needs_modal, result_filename
from infersweep.launch.srt_slurm import SrtJob, submit
from infersweep.sweep.ledger import repeat_name
from infersweep.sweep.left_results import JUDGES, RESULT_MISSING, Left
from infersweep.sweep.power import PowerAudit, audit_left_files

DELEGATE_FAILED = "delegate_failed"
_DEFINING_SETTINGS = ("load.request-rate", "load.prefix-len", "load.range-ratio", "evals.task", "evals.data")


@dataclass(frozen=True)
class Delivered:
    planned: PlannedPoint
    name: str  # RESULT_FILENAME
    observation: Observation
    power: PowerAudit | None
    seconds: dict[str, float]


@dataclass(frozen=True)
class _Run:
    left: Left
    seconds: float
    failure: Callable[[], Reason]  # what to say where it failed; the logs are read only then
    failed: bool = False  # in a way that voids even a result that looks whole


def _by_script(job: Job, delegate: Delegate, site: Site, require_power: bool, salvage: Callable[[_Run], None]) -> _Run:
    assert delegate.fleet.path
    started, name = time.monotonic(), escape(result_filename(job, site.runner_name))
    several = isinstance(job.deployment.topology, MultiNode)

    def run(failure: Callable[[], Reason], succeeded: bool) -> _Run:
        results = sorted(site.folder.glob(f"{name}_*.json" if several else f"{name}.json"))
        left = Left(site.folder, tuple(results), delegate.repository)
        # A ladder that broke off keeps the points that it finished.
        return _Run(left, time.monotonic() - started, failure, failed=not succeeded and not several)

    with started_script(job, delegate.fleet.path, delegate.repository.root.absolute(), site, require_power) as script:
        try:
            succeeded = script.wait(job.script_limit_min * 60)
        except BaseException:
            script.copy_files(logs=False)
            salvage(run(script.failure(DELEGATE_FAILED), succeeded=False))
            script.copy_files()
            raise
        failure = script.failure(DELEGATE_FAILED)
    return run(failure, succeeded)


def _by_srt_slurm(job: Job, delegate: Delegate, site: Site, salvage: Callable[[_Run], None]) -> _Run:
    assert delegate.fleet.srt_slurm
    write_atomic(site.folder / PRODUCER_STAMP, f"{delegate.fleet.srt_slurm.pin}\n")

    def run(submitted: SrtJob) -> _Run:
        results = sorted(site.folder.glob("LOGS/*/results_concurrency_*.json"))
        left = Left(site.folder, tuple(results), delegate.repository)
        return _Run(left, submitted.seconds, cache(partial(submitted.ending, DELEGATE_FAILED)))

    with submit(job, delegate.fleet, delegate.repository, site) as submitted:
        try:
            while not submitted.has_ended():
                site.pause(0.1)
        except BaseException:
            submitted.copy_files(logs=False)
            salvage(run(submitted))
            submitted.copy_files()
            raise
    return run(submitted)


def _unheeded_settings(job: Job, by_script: bool) -> Iterator[str]:
    """What a recipe says of the load, and a delegate cannot be told."""
    load, default = job.points[0].load, load_settings(job.first, {})
    if job.kind is Kind.THROUGHPUT:
        heeded = ("max_failed_share", "range_ratio") if by_script else ("max_failed_share",)
        changed = (name for name, value in vars(load).items() if value != getattr(default, name) and name not in heeded)
        yield from (f"load.{name}".replace("_", "-") for name in changed)
    yield from (f"agentic.{key}" for key in load.agentic if key != "max-failed-share")
    yield from (f"evals.{key}" for key in load.evals if key not in ("task", "limit", "swebench-gen-mode"))
    scripts_task = os.environ.get("EVAL_TASKS_DIR") or "gsm8k"
    if load.evals.get("task", scripts_task) != scripts_task and not needs_modal(job):
        yield "evals.task"


def _require_reachable_load(job: Job, delegate: Delegate) -> None:
    """Their own clients make the load. A setting that would make it another measurement is refused."""
    by_script = delegate.fleet.kind == "script"
    names = set(_unheeded_settings(job, by_script))
    who = delegate.fleet.path.name if by_script and delegate.fleet.path else "srt-slurm"
    if refused := sorted(names.intersection(_DEFINING_SETTINGS)):
        raise InfersweepError(
            f"{who} makes its own load, and cannot be given {', '.join(refused)}; "
            "remove that from the recipe for this config, or use a fleet that infersweep launches itself"
        )
    if names:
        warn(f"{who} uses its own client, on which a recipe's {', '.join(sorted(names))} has no effect")


def _producer_sha(left: Left) -> str | None:
    """The commit that the dispatch expects, else the one that the launcher stamped."""
    with suppress(InfersweepError):
        return os.environ.get("POWER_PRODUCER_SHA") or read_text(left.folder / PRODUCER_STAMP).strip()
    return None


def _observation(planned: PlannedPoint, run: _Run) -> Observation:
    seen = JUDGES[planned.point.kind](planned, run.left)
    if run.failed or any(reason.code == RESULT_MISSING for reason in seen.reasons):
        return replace(seen, reasons=(*seen.reasons, run.failure()))
    return seen


def _deliveries(job: Job, run: _Run, site: Site, repeat: int) -> Iterator[Delivered]:
    for planned in job.points:
        seen, name, power = _observation(planned, run), result_name(planned.point, site.runner_name), None
        if seen.raw is not None and job.kind is not Kind.EVAL:
            # A power package holds its own copy of the result, which must equal the one that we were given.
            given = {key: value for key, value in seen.raw.items() if key != "infersweep"}
            audit, producer = repeat_name(name, repeat), _producer_sha(run.left)
            power = audit_left_files(planned.point, given, site.folder, audit, producer_sha=producer)
        yield Delivered(planned, name, seen, power, {"measure": run.seconds / len(job.points)})


def run_delegated(
    job: Job,
    delegate: Delegate,
    site: Site,
    deliver: Callable[[Delivered], object],
    *,
    repeat: int = 0,
    require_power: bool = False,
) -> None:
    """One delivery for each point, in order. InfersweepError means that the rest was refused before it began.

    An interruption first delivers the valid points that were finished, and only then stops the delegate: a runner
    kills a cancelled step after 10 s, and a Slurm job may take minutes to leave the queue.
    """

    def run_part(part: Job, place: Site) -> None:
        def salvage(run: _Run) -> None:
            for each in _deliveries(part, run, place, repeat):
                if not each.observation.reasons:
                    deliver(each)

        if delegate.fleet.kind == "script":
            run = _by_script(part, delegate, place, require_power, salvage)
        else:
            run = _by_srt_slurm(part, delegate, place, salvage)
        for each in _deliveries(part, run, place, repeat):
            deliver(each)

    _require_reachable_load(job, delegate)
    if isinstance(job.deployment.topology, MultiNode) or len(job.points) == 1:
        run_part(job, site)
        return
    for planned in job.points:  # a single-node script takes one concurrency
        run_part(replace(job, points=(planned,)), replace(site, folder=site.folder / f"conc{planned.point.conc}"))
