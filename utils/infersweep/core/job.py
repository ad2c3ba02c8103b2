"""A job is one launch and the points measured on it; a plan is the jobs of a run."""

from dataclasses import dataclass, field
from typing import Any, Literal

from infersweep.core.launch import Launch
from infersweep.core.point import Agentic, Deployment, Kind, MultiNode, Point

# Raise it when a change to prompts, timing or metrics makes older results incomparable: it is in every fingerprint.
METHOD_VERSION = 1
AGENTIC_MAX_FAILED_SHARE = 0.10
WRAP_UP_MIN = 20  # of a workflow job's time, for installing before a launch and uploading after it
SWEBENCH = "swebench_lite"  # the name of its eval task


@dataclass(frozen=True)
class LoadSettings:
    """How a point is loaded. The defaults are InferenceX's method; a recipe's `load` changes them."""

    requests_per_conc: int = 10
    min_requests: int = 1
    warmups_per_conc: int = 2
    range_ratio: float = 0.8
    route: Literal["completions", "chat"] = "completions"
    prompt_format: Literal["text", "ids"] = "text"
    chat_template: bool = False
    tokenizer: str | None = None  # None is the model's own
    seed: int = 0
    idle_timeout_s: float = 600
    max_failed_share: float = 0.05
    request_rate: float | None = None  # requests a second, in an open loop; None is a closed loop
    burstiness: float = 1
    prefix_len: int = 0  # tokens that all prompts share
    goodput: dict[str, float] = field(default_factory=dict)  # limits in ms on ttft, tpot and e2el
    workers: int | None = None  # client processes; None chooses by the load
    agentic: dict[str, Any] = field(default_factory=dict)  # the recipe's `agentic` section, on agentic points
    evals: dict[str, Any] = field(default_factory=dict)  # the recipe's `evals` section, on eval points

    @property
    def shape(self) -> dict[str, float | None]:
        """What makes it another load, where the lengths and the concurrency are equal."""
        return {name: getattr(self, name) for name in ("request_rate", "burstiness", "prefix_len", "range_ratio")}

    def requests(self, conc: int) -> int:
        return max(self.min_requests, self.requests_per_conc * conc)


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

    @property
    def first(self) -> Point:
        """The points of a job share their runner, their kind and their deployment."""
        return self.points[0].point

    @property
    def deployment(self) -> Deployment:
        return self.first.deployment

    @property
    def kind(self) -> Kind:
        return self.first.kind

    @property
    def time_limit_min(self) -> int:
        """When a workflow gives up on it."""
        if not isinstance(self.deployment.topology, MultiNode):
            return 500
        return 780 if isinstance(self.first.workload, Agentic) else 480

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
