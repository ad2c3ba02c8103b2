"""What is sent to a deployment. A workload is a spec here, and a measurer in `workloads/`.

Configs, plans, fingerprints, stored files and rows take all that they know of one from its spec.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from infersweep.core.load import Load, LoadSettings

NAMED_LENGTHS = {"1k1k": (1024, 1024), "8k1k": (8192, 1024)}
CONTEXT_MARGIN_TOKENS = 256
SHORTEST_FULL_REPLAY_S = 900
# A fast or short replay has a name of its own, so that it never shares a curve or a baseline with a full one.
REPLAY, SHORT_REPLAY = "agentic", "agentic-short"

# A wave of requests lasts as long as one slow stream, or as saturated GPUs need for all its tokens.
_SLOW_TPOT_S = 0.05
_SATURATED_TOKENS_PER_GPU_S = 4000
_REPLAY_WARMUP_S = 1800


@dataclass(frozen=True)
class Workload(ABC):
    """A subclass's fields are the keys of its blocks in a master config, with `-` for `_`."""

    scenario: ClassVar[str]  # its key under a config's `scenarios`, and its tag in stored files
    measurer: ClassVar[str]  # the module of `workloads/` that measures its speed
    # The JSON schema of each field. InferenceX's two scenarios have theirs in the master schema.
    schema: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    kind: ClassVar[str] = "throughput"  # what recipes, plans and artifacts call a point that measures its speed
    load_keys: ClassVar[tuple[str, ...] | None] = None  # those of a recipe's `load` that count; None is all
    has_sessions: ClassVar[bool] = False  # requests build on earlier ones, so the prefix cache is wanted
    multi_node_limit_min: ClassVar[int] = 480  # when a workflow gives up on a job of it

    @abstractmethod
    def __str__(self) -> str:
        """Name it for curves and jobs. Any but InferenceX's two starts with its scenario."""

    @abstractmethod
    def estimated_s(self, conc: int, load: LoadSettings, gpus: int) -> float:
        """Estimate generously how long one point takes, with its warm-up."""

    @property
    def lengths(self) -> tuple[int, int]:
        """The nominal input and output tokens; zeros where it has none."""
        return 0, 0

    @property
    def max_model_len(self) -> int | None:
        """The context that the server needs; None for the model's own."""
        return None

    def files(self, load: LoadSettings) -> tuple[str, ...]:
        """List the files and folders that it reads, whose content belongs in a fingerprint."""
        return ()

    def load(self, conc: int, settings: LoadSettings) -> Load:
        return Load.planned(conc, settings)

    def series_name(self, cut_short: bool) -> str:
        """Name the curves of its results."""
        return str(self)


@dataclass(frozen=True)
class FixedLength(Workload):
    """Random prompts of about `isl` tokens, each answered with about `osl`."""

    scenario = "fixed-seq-len"
    measurer = "fixed_length"

    isl: int
    osl: int

    def __str__(self) -> str:
        named = (name for name, lengths in NAMED_LENGTHS.items() if lengths == self.lengths)
        return next(named, f"{self.isl}_{self.osl}")

    def estimated_s(self, conc: int, load: LoadSettings, gpus: int) -> float:
        waves = load.requests(conc) / conc + load.warmups_per_conc
        saturated_s = conc * (self.isl + self.osl) / (gpus * _SATURATED_TOKENS_PER_GPU_S)
        return waves * max(self.osl * _SLOW_TPOT_S, saturated_s)

    @property
    def lengths(self) -> tuple[int, int]:
        return self.isl, self.osl

    @property
    def max_model_len(self) -> int:
        return self.isl + self.osl + CONTEXT_MARGIN_TOKENS


@dataclass(frozen=True)
class Agentic(Workload):
    """A replay of coding-agent traces."""

    scenario = "agentic-coding"
    measurer = "agentic"
    kind = "agentic"
    load_keys = ("tokenizer", "seed", "idle-timeout-s")
    has_sessions = True
    multi_node_limit_min = 780

    duration_s: int = 3600
    fast: bool = False

    @classmethod
    def fast_run(cls) -> "Agentic":
        return cls(1200, fast=True)

    def __str__(self) -> str:
        return REPLAY

    def estimated_s(self, conc: int, load: LoadSettings, gpus: int) -> float:
        return self.duration_s + _REPLAY_WARMUP_S

    def files(self, load: LoadSettings) -> tuple[str, ...]:
        return (load.agentic["traces"],) if load.agentic.get("traces") else ()

    def load(self, conc: int, settings: LoadSettings) -> Load:
        return Load(conc)  # the traces give its shape

    def series_name(self, cut_short: bool) -> str:
        return SHORT_REPLAY if cut_short or self.fast or self.duration_s < SHORTEST_FULL_REPLAY_S else REPLAY


WORKLOADS: dict[str, type[Workload]] = {spec.scenario: spec for spec in (FixedLength, Agentic)}
