"""What a run would launch, for people and as JSON. It needs no fleet, GPU or network."""

from collections.abc import Iterator

from infersweep.core.job import Job, Plan, PlannedPoint
from infersweep.core.launch import BLANK, Server
from infersweep.core.messages import count
from infersweep.core.stored import to_plain
from infersweep.formats.point_fields import point_fields
from infersweep.launch.base import launch_here
from infersweep.plan.job_names import job_names


def _point(planned: PlannedPoint) -> dict[str, object]:
    point = planned.point
    return {
        "runner": point.runner,
        "conc": point.conc,
        "kind": point.kind,
        "config_key": point.config_key,
        **point_fields(point),
        "num_gpus": point.deployment.gpus,
        "load": to_plain(planned.load),
        "fingerprint": planned.fingerprint,
    }


def _job(job: Job, name: str, endpoint: str | None) -> dict[str, object]:
    launch = launch_here(job, endpoint)
    described = launch and to_plain(launch) | {"commands": [server.command for server in launch.servers]}
    return {
        "id": job.id,
        "name": name,
        "launch": described,
        **({} if launch else {"reason": job.reason}),
        "scripts": list(job.scripts),
        "points": [_point(planned) for planned in job.points],
    }


def as_json(plan: Plan, endpoint: str | None) -> dict[str, object]:
    names = job_names(plan.jobs)
    return {"jobs": [_job(job, names[job.id], endpoint) for job in plan.jobs]}


def _server_lines(server: Server) -> Iterator[str]:
    if server.role != "server":
        yield f"  # {server.replicas} x {server.role}"
    yield f"  {server.command}"
    for name, text in server.files.items():
        yield f"  # {name}:"
        yield from (f"  #   {line}" for line in text.splitlines())


def job_lines(job: Job, endpoint: str | None) -> Iterator[str]:
    first, *others = (planned.point.rung for planned in job.points)
    rungs = ", ".join([first, *(each.removeprefix(first.rpartition(" ")[0] + " ") for each in others)])
    yield f"{job.id} on {job.first.runner}, {job.first.kind} at {rungs}"
    if endpoint:
        yield f"  # nothing is started; the load goes to {endpoint}"
    elif launch := launch_here(job, None):
        if job.scripts:
            yield f"  # the site's script {' or '.join(job.scripts)} takes it on its own fleet. Any other runs this:"
        yield f"  # image {launch.image}"
        for server in launch.servers:
            yield from _server_lines(server)
    else:
        yield f"  # not launched by infersweep itself: {job.reason}"
    yield ""


def as_text(plan: Plan, endpoint: str | None) -> str:
    lines = [line for job in plan.jobs for line in job_lines(job, endpoint)]
    blanks = " The launcher fills in each @@NAME@@." if any(map(BLANK.search, lines)) else ""
    return "\n".join([*lines, f"{count(len(plan.points), 'point')} in {count(len(plan.jobs), 'job')}.{blanks}"])
