"""A planned launch, made concrete for this machine."""

from dataclasses import replace

from infersweep.core.files import cache_dir
from infersweep.core.job import Job
from infersweep.core.launch import Launch


def launch_here(job: Job, endpoint: str | None) -> Launch | None:
    """The job's launch on this machine. Of an endpoint we know only how to talk to it."""
    launch, what = job.launch, job.deployment
    if endpoint:
        return replace(launch or Launch(what.framework, what.image, what.model, ()), servers=(), context_length=None)
    return launch and replace(launch, servers=tuple(s.filled({"CACHE": str(cache_dir())}) for s in launch.servers))
