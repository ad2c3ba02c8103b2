"""What the jobs of a workflow run hand each other, and where each keeps it. The workflows name the same paths."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from infersweep.core import stored
from infersweep.core.job import METHOD_VERSION, Job, Plan
from infersweep.plan.labels import Mode

# In the checkout, since Slurm's nodes and a script's container may see nothing else of the runner.
WORK = Path("sweep-work")
PLANNED = WORK / "plan"
MEASURED = WORK / "measured"
RUN = WORK / "run"
UPLOAD = WORK / "upload"

PLAN_ARTIFACT = "sweep-plan"
RUN_ARTIFACT = "sweep-run"
MEASURED_PREFIX = "measured_"
_MANIFEST_FILE = "sweep.json"


def measured_artifact(job_id: str, attempt: int) -> str:
    """Each attempt has its own, so a retry that fails cannot replace what an earlier one finished."""
    return f"{MEASURED_PREFIX}{job_id}_{attempt}"


@dataclass(frozen=True)
class SourceRun:
    """The fields are named as the first job's outputs are, after `reuse-source-`."""

    run_id: int
    run_attempt: int
    run_url: str
    pr_number: int
    head_sha: str


@dataclass(frozen=True)
class Reuse:
    """What a merge took over from its pull request's sweep."""

    notes: tuple[str, ...] = ()  # why anything is measured again
    source: SourceRun | None = None
    fingerprints: frozenset[str] = frozenset()
    gpu_hours: float = 0
    environments: tuple[str, ...] = ()
    whole: bool = False  # the source run holds exactly this plan's results


@dataclass(frozen=True)
class Manifest:
    """How a run was asked for. Reuse judges this record, not the labels as they are later."""

    sha: str
    event: str  # push, pull_request or dispatch
    mode: Mode
    pull_number: int | None = None
    base_branch: str | None = None
    require_power: bool = False
    power_producer_sha: str = ""
    clusters: dict[str, list[str]] = field(default_factory=dict)
    reuse: Reuse | None = None
    method_version: int = METHOD_VERSION  # the planner's, which is in every fingerprint

    def save(self, folder: Path) -> None:
        stored.save(folder / _MANIFEST_FILE, "sweep", self)

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        return stored.load(folder / _MANIFEST_FILE, "sweep", cls)

    def pending(self, plan: Plan) -> list[Job]:
        """The plan's jobs, less what was reused."""
        reused = self.reuse.fingerprints if self.reuse else frozenset()
        left = (replace(job, points=tuple(p for p in job.points if p.fingerprint not in reused)) for job in plan.jobs)
        return [job for job in left if job.points]
