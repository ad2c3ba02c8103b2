"""Push, fail, fix: a job takes what the pull request's earlier runs measured.

The planner notes which earlier jobs had a job's points. Only the job itself can fetch them: an outdated run is still
uploading while the plan is made, and only the machine knows whether its environment is the same.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from infersweep.core.job import Job, Plan
from infersweep.core.messages import say
from infersweep.core.point import fleet_of
from infersweep.core.result import Result
from infersweep.github import actions
from infersweep.github.api import GitHub, Pull
from infersweep.github.archives import fetch
from infersweep.github.manifest import MEASURED, EarlierJob, Manifest, measured_artifact
from infersweep.github.sweeps import Sweep, sweeps_of
from infersweep.results.store import RunFolder

_SWEEPS_SEARCHED = 20


def earlier_sweeps(github: GitHub, pull: Pull) -> list[Sweep]:
    """List the sweeps that this run may take results from, newest first. `sweep-fresh` disowned those before it."""
    found = []
    with actions.optional("look for earlier results, so their points are measured again"):
        earlier = (each for each in sweeps_of(github, pull) if each.run_id < actions.run_id())
        for sweep in islice(earlier, _SWEEPS_SEARCHED):
            if sweep.manifest.mode.full_strength:
                found.append(sweep)
                if sweep.manifest.mode.fresh:
                    break
    return found


def earlier_jobs(plan: Plan, sweeps: Sequence[Sweep]) -> dict[str, tuple[EarlierJob, ...]]:
    holders = defaultdict(list)
    for sweep in sweeps:
        for job in sweep.plan.jobs:
            for planned in job.points:
                holders[planned.fingerprint].append(EarlierJob(sweep.run_id, job.id, sweep.attempts))
    found = {
        job.id: dict.fromkeys(
            each for planned in job.points if planned.reusable for each in holders[planned.fingerprint]
        )
        for job in plan.jobs
    }
    return {job_id: tuple(sorted(jobs, key=lambda each: -each.run_id)) for job_id, jobs in found.items() if jobs}


def recalled() -> list[Result]:
    """Read what `recall` fetched, newest first."""
    results = (result for folder in MEASURED.glob("*/*/") for result in RunFolder(folder).results())
    return sorted(results, key=lambda result: result.finished_at, reverse=True)


def _lacks_nothing(job: Job, repeats: int) -> bool:
    """Whether this fleet, or plain processes, gave every result. Another's never has this machine's environment."""
    fleet = fleet_of(os.environ.get("RUNNER_NAME") or "local")
    held = {result.key for result in recalled() if result.valid and result.environment.fleet in (fleet, "local")}
    return all((planned.fingerprint, repeat) in held for planned in job.points for repeat in range(repeats))


def recall(github: GitHub, job: Job, manifest: Manifest) -> None:
    """Fetch this run's earlier attempts at the job, then earlier runs' jobs, until nothing is lacking."""
    sources = [EarlierJob(actions.run_id(), job.id, actions.attempt() - 1), *manifest.earlier.get(job.id, ())]
    for source in sources:
        for attempt in range(source.attempts, 0, -1):
            name = measured_artifact(source.job_id, attempt)
            with actions.optional(f"fetch {name} of run {source.run_id}"):
                for artifact in github.artifacts(source.run_id, name=name).values():
                    fetch(github, artifact, MEASURED / str(source.run_id))
                    say(f"Fetched {name} of run {source.run_id}")
                    if _lacks_nothing(job, manifest.mode.repeats):
                        return
