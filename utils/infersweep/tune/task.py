"""A tuning task, resolved: the only source of workload values for a session. Its schema explains each field."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from infersweep.core.load import Method
from infersweep.core.metrics import IMAGES, TOKENS, Work
from infersweep.core.workloads import Images


@dataclass(frozen=True)
class EngineChoice:
    framework: str = "sglang"
    image: str = "local"
    nodes: int = 1
    external_url: str | None = None


@dataclass(frozen=True)
class Quantize:
    scheme: str
    kv_dtype: str | None = None
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Model:
    path: str
    model_class: str | None = None
    precision: str = "bf16"
    revision: str | None = None
    tokenizer: str | None = None
    draft_model: str | None = None
    max_model_len: int | None = None
    quantize: Quantize | None = None
    draft_acceptance: float | None = None


@dataclass(frozen=True)
class Hardware:
    gpu_type: str | None = None
    tp: int = 1
    ep: int = 1
    ulysses: int = 1
    ring: int = 1
    cfg: int = 1
    compare_against_gpu: str | None = None
    gpu_hour_price: float | None = None


@dataclass(frozen=True)
class TaskWorkload:
    isl: int = 1024
    osl: int = 1024
    conc: int = 64
    conc_sweep_concs: tuple[int, ...] = ()
    range_ratio: float | None = None
    request_rate: float | None = None
    burstiness: float | None = None
    prefix_len: int | None = None
    goodput: dict[str, float] = field(default_factory=dict)
    dataset_path: str | None = None  # with it, isl and osl are the file's means
    image_size: str | None = None  # with it, the requests are for images
    steps: int = Images.steps
    images_per_request: int = Images.images_per_request

    @property
    def images(self) -> Images | None:
        return Images(self.image_size, self.steps, self.images_per_request) if self.image_size else None

    @property
    def work(self) -> Work:
        return IMAGES if self.image_size else TOKENS

    @property
    def ladder(self) -> list[int]:
        return sorted(set(self.conc_sweep_concs)) or [self.conc]


@dataclass(frozen=True)
class Objective:
    metric: str
    direction: Literal["maximize", "minimize"] | None = None
    min_improvement_pct: float = 1
    max_regression_pct: float = 5


@dataclass(frozen=True)
class Budget:
    trials: int = 80
    max_hours: float = 2
    gpu_hours: float | None = None
    consecutive_failures: int = 3


@dataclass(frozen=True)
class Scope:
    download: bool = False
    profile: Literal["nsys", "torch", "none"] | None = None  # None is whichever the GPUs have
    profile_s: float | None = None
    only: tuple[str, ...] = ()  # parameters and families; empty is all of them
    never: tuple[str, ...] = ()
    production: bool = False


@dataclass(frozen=True)
class Quality:
    set: str
    max_loss_pct: float = 1
    max_tokens: int = 32


@dataclass(frozen=True)
class SearchSettings:
    deployment_mode: Literal["online_latency", "offline_throughput"] = "online_latency"
    search_depth: Literal["thorough", "evidence_guided"] = "thorough"
    method: Method = "classic"  # what sessions that name none were measured by; a new task gets steady
    repetitions: int | None = None
    window_s: float = 30
    min_waves: int = 5
    warmup_waves: int = 1
    max_cv_pct: float = 5
    min_agreement_pct: float = 50
    plateau: bool = True
    amdahl: bool = True
    critic: bool = True
    watcher: bool = True
    backend: Literal["measure", "projection"] = "measure"
    history: str | None = None
    values: dict[str, tuple[str, ...]] = field(default_factory=dict)
    quality: Quality | None = None
    saturate: bool = False  # as `method`: a new task does


@dataclass(frozen=True)
class KernelCheck:
    """What a patch is about, and the user's own test of it."""

    name: str | None = None
    command: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class TuneTask:
    name: str
    model: Model
    objective: Objective
    mode: Literal["dry_run", "shadow", "execute"] = "execute"
    output_dir: str | None = None
    config_key: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    engine: EngineChoice = EngineChoice()
    hardware: Hardware = Hardware()
    workload: TaskWorkload = field(default_factory=TaskWorkload)
    slo: dict[str, float] = field(default_factory=dict)
    budget: Budget = Budget()
    scope: Scope = Scope()
    search: SearchSettings = field(default_factory=SearchSettings)
    kernel: KernelCheck = KernelCheck()

    @property
    def unconstrained(self) -> bool:
        """Offline without SLOs, where one rerun can confirm a large gain."""
        return self.search.deployment_mode == "offline_throughput" and not self.slo

    @property
    def saturates(self) -> bool:
        """Whether the concurrency is only where a search for the engine's own limit starts."""
        return self.unconstrained and self.search.saturate and not self.workload.request_rate

    @property
    def repetitions(self) -> int:
        """The least number of runs a side in a confirmation."""
        return self.search.repetitions or (1 if self.unconstrained else 3)

    @property
    def least_trials(self) -> int:
        """What a baseline, one candidate and its confirmation take."""
        return 3 * self.repetitions


def private_paths(task: TuneTask, weights: str | None = None, folder: Path | None = None) -> dict[str, str]:
    """Each path with the shell variable that stands for it."""
    model = task.model
    named = {
        "$HOME": str(Path.home()),
        "$OUT": folder and str(folder.absolute()),
        "$HISTORY": task.search.history,
        "$QUALITY_SET": task.search.quality and task.search.quality.set,
        "$DATASET": task.workload.dataset_path,
        "$TOKENIZER": model.tokenizer,
        "$DRAFT_MODEL": model.draft_model,
        "$WEIGHTS": weights,
        "$MODEL": model.path,
    }
    return {path: name for name, path in named.items() if path and Path(path).is_absolute() and len(path) > 1}
