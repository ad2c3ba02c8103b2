"""Names by which people tell a plan's jobs apart. A job's id is for files."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from infersweep.core.job import Job
from infersweep.core.point_key import PointKey

_RUNGS_LISTED = 4


def _plain_name(job: Job) -> str:
    point, what = job.first, job.deployment
    rungs = [PointKey.planned(planned).rung for planned in job.points]
    numbers = list(dict.fromkeys(rung.number for rung in rungs))
    words = [
        point.config_key or f"{what.model_prefix}-{what.precision}-{what.framework}",
        str(point.workload),
        str(what.topology),
        "" if what.spec_decoding == "none" else what.spec_decoding,
        what.kv_offload.backend.name if what.kv_offload else "",
        rungs[0].kind,
        ",".join(numbers) if len(numbers) <= _RUNGS_LISTED else f"{numbers[0]}-{numbers[-1]}",
        "eval" if job.is_eval else "",
        f"on {point.runner}",
    ]
    return " ".join(filter(None, words))


def _details(job: Job) -> dict[str, str]:
    what = job.deployment
    settings = {name: f"{name}={value.rpartition('/')[2]}" for name, value in what.topology.settings.items()}
    router, transfer = what.router.name if what.router else "", what.topology.kv_p2p_transfer or ""
    return {"router": router, "transfer": transfer} | settings


def _by_details(namesakes: Sequence[Job]) -> list[str]:
    details = list(map(_details, namesakes))
    telling = [name for name in sorted(set().union(*details)) if len({each.get(name) for each in details}) > 1]
    return [" ".join(each[name] for name in telling if each.get(name)) for each in details]


def _by_number(namesakes: Sequence[Job]) -> list[str]:
    return [f"({number} of {len(namesakes)})" for number in range(1, len(namesakes) + 1)]


def _tell_apart(names: dict[str, str], jobs: Sequence[Job], endings: Callable[[Sequence[Job]], list[str]]) -> None:
    by_name = defaultdict(list)
    for job in jobs:
        by_name[names[job.id]].append(job)
    for name, namesakes in by_name.items():
        if len(namesakes) > 1:
            names |= {job.id: f"{name} {end}".strip() for job, end in zip(namesakes, endings(namesakes), strict=True)}


def job_names(jobs: Sequence[Job]) -> dict[str, str]:
    """Name each job, by its id. No two get one name."""
    names = {job.id: _plain_name(job) for job in jobs}
    _tell_apart(names, jobs, _by_details)
    _tell_apart(names, jobs, _by_number)
    return names
