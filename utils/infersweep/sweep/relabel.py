"""`run --relabel`: planning again, with each point under the names of what it will meet here."""

import threading
from collections.abc import Iterator
from contextlib import suppress

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job, Plan
from infersweep.core.messages import say
from infersweep.core.point import Point
from infersweep.launch.base import Launcher
from infersweep.launch.labels import Found, relabelled
from infersweep.sweep.job_run import launcher_of
from infersweep.sweep.options import RunOptions


def _found(job: Job, options: RunOptions, may_queue: bool) -> Found:
    with suppress(InfersweepError):  # such as too few GPUs, which the job's own turn will say
        if isinstance(launcher := launcher_of(job, options), Launcher) and (job.launch or options.endpoint):
            if may_queue:
                launcher.survey(job, threading.Event())
            return launcher.found(job)
    return Found()


def _renamed(old: Point, new: Point) -> Iterator[str]:
    for was, now in ((old.runner, new.runner), (old.deployment.model, new.deployment.model)):
        yield from [f"rows will say {now}, where the config says {was}"] if was != now else ()


def points_as_found(plan: Plan, options: RunOptions, may_queue: bool) -> list[Point]:
    """Recipes and fingerprints then follow the new names, as if the config had given them."""
    findings = ((job, _found(job, options, may_queue)) for job in plan.jobs)
    pairs = [(each.point, relabelled(each.point, found)) for job, found in findings for each in job.points]
    for message in dict.fromkeys(message for pair in pairs for message in _renamed(*pair)):
        say(message)
    return [new for _, new in pairs]
