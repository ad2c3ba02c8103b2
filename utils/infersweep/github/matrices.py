"""Dealing a plan's jobs out over the matrices of sweep.yml, within GitHub's limits."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.messages import warn
from infersweep.core.workloads import NAMED_LENGTHS, REPLAY
from infersweep.formats.script_env import needs_modal
from infersweep.plan.job_names import job_names

MATRICES = 16  # m1 to m16
_JOBS_A_MATRIX = 256
_OUTPUT_CHARACTERS = 499_000  # a job's outputs hold 1 MB, counted as UTF-16
_NO_CANARY = {"id": "", "runner": "ubuntu-latest", "minutes": 5}


def _family(job: Job) -> tuple[bool, str, str]:
    """InferenceX's ten matrices, and two more for other sequence lengths. Fail-fast stays inside one."""
    workload = job.first.workload
    own_matrix = str(workload) == REPLAY or (not job.is_eval and str(workload) in NAMED_LENGTHS)
    return job.deployment.topology.multi_node, job.first.kind, str(workload) if own_matrix else ""


def _leg(job: Job) -> dict[str, Any]:
    extra = {"extra": "evals"} if job.is_eval else {}
    modal = {"modal": True} if needs_modal(job) else {}
    return {"id": job.id, "runner": job.first.runner, "minutes": job.time_limit_min, **extra, **modal}


def _cut(jobs: Sequence[Job]) -> list[Sequence[Job]]:
    return [jobs[start : start + _JOBS_A_MATRIX] for start in range(0, len(jobs), _JOBS_A_MATRIX)]


def _shards(jobs: Sequence[Job]) -> list[Sequence[Job]]:
    families = defaultdict(list)
    for job in jobs:
        families[_family(job)].append(job)
    shards = [shard for family in families.values() for shard in _cut(family)]
    if len(shards) <= MATRICES:
        return shards
    warn("so many jobs that different kinds share a matrix, and with it its fail-fast")
    return _cut([job for family in families.values() for job in family])


def _text(matrices: dict[str, Any]) -> str:
    return json.dumps(matrices, separators=(",", ":"))


def matrices_of(jobs: Sequence[Job], *, fail_fast: bool = False, publish: bool = False) -> str:
    """The input of sweep.yml. Jobs keep their order inside a matrix, and go by their ids where names do not fit."""
    canary = [_leg(job) for job in jobs if job.canary] or ([_NO_CANARY] if jobs else [])
    shards = _shards([job for job in jobs if not job.canary])
    matrices: dict[str, Any] = {f"m{number}": [] for number in range(1, MATRICES + 1)}
    matrices |= {f"m{number}": list(map(_leg, shard)) for number, shard in enumerate(shards, start=1)}
    names, settings = job_names(jobs), {"fail_fast": fail_fast, "publish": publish}
    matrices = {"canary": canary} | matrices
    named = {key: [leg | {"name": names.get(leg["id"], "")} for leg in legs] for key, legs in matrices.items()}
    if len(text := _text(settings | named)) > _OUTPUT_CHARACTERS:
        text = _text(settings | matrices)
    if len(shards) > MATRICES or len(text) > _OUTPUT_CHARACTERS:
        raise InfersweepError(
            f"{len(jobs):,} jobs are more than one workflow run can hold ({MATRICES * _JOBS_A_MATRIX:,}, or fewer "
            "with long names); split the sweep into several"
        )
    return text
