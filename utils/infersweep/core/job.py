"""A job is one launch and the points measured on it; a plan is the jobs of a run."""

from collections.abc import Container
from dataclasses import dataclass, replace

from infersweep.core.launch import Launch
from infersweep.core.load import LoadSettings
from infersweep.core.point import Deployment, Point

# Raise it when a change to prompts, timing or metrics makes older results incomparable: it is in every fingerprint.
METHOD_VERSION = 1
AGENTIC_MAX_FAILED_SHARE = 0.10
WRAP_UP_MIN = 20  # of a workflow job's time, for installing before a launch and uploading after it
SWEBENCH = "swebench_lite"  # the name of its eval task


@dataclass(frozen=True)
class PlannedPoint:
    point: Point
    load: LoadSettings
    fingerprint: str
    reusable: bool = True  # False where the fingerprint could not cover all that matters


@dataclass(frozen=True)
class Job:
    id: str  # safe as a file name and an artifact name
    launch: Launch | None
    points: tuple[PlannedPoint, ...]
    reason: str | None = None  # why there is no launch; a script fleet or srt-slurm can still run the job
    canary: bool = False
    scripts: tuple[str, ...] = ()  # the site's scripts that may take it
    claimed: bool = False  # a recipe moves it off the script of a fleet that has a YAML file too
    srt_slurm_pin: str | None = None  # a recipe's, in place of the fleet's

    @property
    def first(self) -> Point:
        """The points of a job share their runner, their kind and their deployment."""
        return self.points[0].point

    @property
    def deployment(self) -> Deployment:
        return self.first.deployment

    @property
    def is_eval(self) -> bool:
        return self.first.is_eval

    @property
    def time_limit_min(self) -> int:
        """When a workflow gives up on it."""
        return self.first.workload.multi_node_limit_min if self.deployment.topology.multi_node else 500

    @property
    def script_limit_min(self) -> int:
        """When we give up on a site's script: early enough to judge and upload what it left."""
        return self.time_limit_min - WRAP_UP_MIN


@dataclass(frozen=True)
class Plan:
    jobs: tuple[Job, ...]
    repeats: int = 1

    @property
    def points(self) -> list[PlannedPoint]:
        return [planned for job in self.jobs for planned in job.points]

    def only(self, fingerprints: Container[str]) -> "Plan":
        """Keep these points, and the jobs that have any of them."""
        jobs = (replace(job, points=tuple(p for p in job.points if p.fingerprint in fingerprints)) for job in self.jobs)
        return replace(self, jobs=tuple(job for job in jobs if job.points))
