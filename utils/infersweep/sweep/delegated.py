"""Jobs that a site's script or srt-slurm both launches and measures."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from glob import escape

from infersweep.core.errors import InfersweepError
from infersweep.core.files import read_text, write_atomic
from infersweep.core.job import Job, PlannedPoint
from infersweep.core.names import result_name
from infersweep.core.point import Kind, MultiNode
from infersweep.core.result import Observation, Reason
from infersweep.launch.base import Delegate, Site
from infersweep.launch.script import PRODUCER_STAMP, run_script
from infersweep.launch.script_env import result_filename
from infersweep.launch.srt_slurm import submit
from infersweep.sweep.ledger import repeat_name
from infersweep.sweep.left_results import JUDGES, RESULT_MISSING, Left
from infersweep.sweep.power import PowerAudit, audit_left_files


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
    last_words: str
    failed: bool = False  # in a way that voids even a result that looks whole


def _by_script(job: Job, delegate: Delegate, site: Site, require_power: bool) -> _Run:
    assert delegate.fleet.path
    started, name = time.monotonic(), escape(result_filename(job, site.runner_name))
    ran = run_script(job, delegate.fleet.path, delegate.repository.root.absolute(), site, require_power)
    several = isinstance(job.deployment.topology, MultiNode)
    results = sorted(site.folder.glob(f"{name}_*.json" if several else f"{name}.json"))
    # A ladder that broke off keeps the points that it finished.
    failed = not ran.succeeded and not several
    return _Run(
        Left(site.folder, tuple(results), delegate.repository), time.monotonic() - started, ran.last_words, failed
    )


def _by_srt_slurm(job: Job, delegate: Delegate, site: Site) -> _Run:
    assert delegate.fleet.srt_slurm
    write_atomic(site.folder / PRODUCER_STAMP, f"{delegate.fleet.srt_slurm.pin}\n")
    with submit(job, delegate.fleet, delegate.repository, site) as submitted:
        while not submitted.has_ended():
            site.pause(0.1)
        seconds = time.monotonic() - (submitted.started or time.monotonic())
    results = sorted(site.folder.glob("LOGS/*/results_concurrency_*.json"))
    return _Run(Left(site.folder, tuple(results), delegate.repository), seconds, submitted.last_words())


def _producer_sha(left: Left) -> str | None:
    """The commit that the dispatch expects, else the one that the launcher stamped."""
    with suppress(InfersweepError):
        return os.environ.get("POWER_PRODUCER_SHA") or read_text(left.folder / PRODUCER_STAMP).strip()
    return None


def _observation(planned: PlannedPoint, run: _Run) -> Observation:
    seen = JUDGES[planned.point.kind](planned, run.left)
    if run.failed or any(reason.code == RESULT_MISSING for reason in seen.reasons):
        return replace(seen, reasons=(*seen.reasons, Reason("delegate_failed", run.last_words)))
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
    job: Job, delegate: Delegate, site: Site, *, repeat: int = 0, require_power: bool = False
) -> list[Delivered]:
    """One delivery for each point, in order. InfersweepError means that the job was refused before it began."""
    if delegate.fleet.kind != "script":
        return list(_deliveries(job, _by_srt_slurm(job, delegate, site), site, repeat))
    if isinstance(job.deployment.topology, MultiNode) or len(job.points) == 1:
        return list(_deliveries(job, _by_script(job, delegate, site, require_power), site, repeat))
    delivered: list[Delivered] = []
    for planned in job.points:  # a single-node script takes one concurrency
        one, own = replace(job, points=(planned,)), replace(site, folder=site.folder / f"conc{planned.point.conc}")
        delivered += _deliveries(one, _by_script(one, delegate, own, require_power), own, repeat)
    return delivered
