"""What the jobs of a workflow run hand each other, and where each keeps it. The workflows name the same paths."""

from dataclasses import dataclass, field
from pathlib import Path

from infersweep.core import stored
from infersweep.core.job import METHOD_VERSION, Job, Plan
from infersweep.plan.labels import Mode

# In the checkout, since Slurm's nodes and a script's container may see nothing else of the runner.
WORK = Path("sweep-work")
PLANNED = WORK / "plan"
MEASURED = WORK / "measured"
RUN = WORK / "run"
MAIN = WORK / "main"
UPLOAD = WORK / "upload"

PLAN_ARTIFACT = "sweep-plan"
RUN_ARTIFACT = "sweep-run"
MEASURED_PREFIX = "measured_"
_MANIFEST_FILE = "sweep.json"


def measured_artifact(job_id: str, attempt: int) -> str:
    """Each attempt has its own, so a retry that fails cannot replace what an earlier one finished."""
    return f"{MEASURED_PREFIX}{job_id}_{attempt}"


def failed_logs_artifact(job_id: str, attempt: int) -> str:
    """A retry on the same runner replaces the logs that go by InferenceX's name."""
    return f"failed_logs_{job_id}_{attempt}"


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
    pull_number: int | None = None  # the one that was merged, even if nothing of it is reused


@dataclass(frozen=True)
class EarlierJob:
    """A job of the pull request's earlier runs, whose results may spare one of this run its boot."""

    run_id: int
    job_id: str
    attempts: int


@dataclass(frozen=True)
class Attempt:
    """The last one at a job."""

    number: int
    node: str | None


@dataclass(frozen=True)
class Manifest:
    """How a run was asked for. Reuse judges this record, not the labels as they are later."""

    sha: str
    event: str  # push, pull_request, schedule or dispatch
    mode: Mode
    pull_number: int | None = None
    require_power: bool = False
    profile: bool = False
    power_producer_sha: str = ""
    clusters: dict[str, list[str]] = field(default_factory=dict)
    reuse: Reuse | None = None
    method_version: int = METHOD_VERSION  # the planner's, which is in every fingerprint
    head_sha: str = ""  # of a pull request, whose `sha` is GitHub's test merge
    one_off: str = ""  # what a dispatch changed of the configs
    earlier: dict[str, tuple[EarlierJob, ...]] = field(default_factory=dict)  # by job id, newest first
    attempts: dict[str, Attempt] = field(default_factory=dict)  # by job id. The collector adds these

    @property
    def commit(self) -> str:
        """The one that people know."""
        return self.head_sha or self.sha

    def save(self, folder: Path) -> None:
        stored.save(folder / _MANIFEST_FILE, "sweep", self)

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        return stored.load(folder / _MANIFEST_FILE, "sweep", cls)

    def pending(self, plan: Plan) -> list[Job]:
        """The plan's jobs, less what was reused."""
        reused = self.reuse.fingerprints if self.reuse else frozenset()
        return list(plan.only({planned.fingerprint for planned in plan.points} - reused).jobs)
