"""What is sent to a deployment. A workload is a spec here, and a measurer in `workloads/`.

Configs, plans, fingerprints, stored files and rows take all that they know of one from its spec.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import PurePosixPath
from typing import ClassVar

from infersweep.core.errors import UsageError
from infersweep.core.load import NO_LIMIT, RANDOM_PROMPT_SETTINGS, Load, LoadSettings
from infersweep.core.metrics import IMAGES, TOKENS, Work
from infersweep.core.names import safe_name

NAMED_LENGTHS = {"1k1k": (1024, 1024), "8k1k": (8192, 1024)}
CONTEXT_MARGIN_TOKENS = 256
SHORTEST_FULL_REPLAY_S = 900
# A fast or short replay has a name of its own, so that it never shares a curve or a baseline with a full one.
REPLAY, SHORT_REPLAY = "agentic", "agentic-short"

# A wave of requests lasts as long as one slow stream, or as saturated GPUs need for all its tokens.
SLOW_TPOT_S = 0.05
_SATURATED_TOKENS_PER_GPU_S = 4000
_REPLAY_WARMUP_S = 1800
_SLOW_MEGAPIXEL_STEP_S = 0.5  # one denoising step of a large model, on one GPU
_IMAGE_SIZE = r"^[1-9][0-9]{0,4} ?[xX\u00d7] ?[1-9][0-9]{0,4}$"
_LEAST_OPEN_LOOP_S, _LEAST_OPEN_LOOP_REQUESTS, _MOST_OPEN_LOOP_REQUESTS = 30, 60, 100_000


def open_loop_requests(load: LoadSettings, request_s: float) -> int:
    """Count the requests of an open loop that has no limit on concurrency to count them by.

    The steady method ends it sooner, once it has seen how long a request really takes.
    """
    waves = load.requests_per_conc + load.warmups_per_conc if load.method == "steady" else 1
    wanted = (load.request_rate or 0) * max(_LEAST_OPEN_LOOP_S, waves * request_s)
    return load.num_prompts or min(max(math.ceil(wanted), _LEAST_OPEN_LOOP_REQUESTS), _MOST_OPEN_LOOP_REQUESTS)


@dataclass(frozen=True)
class Workload(ABC):
    """A subclass's fields are the keys of its blocks in a master config, with `-` for `_`."""

    scenario: ClassVar[str]  # its key under a config's `scenarios`, and its tag in stored files
    measurer: ClassVar[str]  # the module of `workloads/` that measures its speed
    # The JSON schema of each field. InferenceX's two scenarios have theirs in the master schema.
    schema: ClassVar[Mapping[str, Mapping[str, object]]] = {}  # a field with a default may be left out
    kind: ClassVar[str] = "throughput"  # what recipes, plans and artifacts call a point that measures its speed
    load_keys: ClassVar[tuple[str, ...] | None] = None  # those of a recipe's `load` that count; None is all
    has_sessions: ClassVar[bool] = False  # requests build on earlier ones, so the prefix cache is wanted
    multi_node_limit_min: ClassVar[int] = 480  # when a workflow gives up on a job of it
    work: ClassVar[Work] = TOKENS
    # The engines that `sweep` looks for, in order, each with a word in the names of its images.
    engines: ClassVar[Mapping[str, str]] = {
        "vllm": "vllm",
        "sglang": "sglang",
        "trt": "tensorrt",
        "atom": "atom",
        "transformers": "transformers",
    }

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

    @property
    def variables(self) -> dict[str, int]:
        """What templates can ask about it, besides its lengths."""
        return {}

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
        slow_s = self.osl * SLOW_TPOT_S
        if load.duration_s:
            return load.duration_s + (1 + load.warmups_per_conc) * slow_s
        if conc == NO_LIMIT:
            return open_loop_requests(load, slow_s) / (load.request_rate or math.inf) + slow_s
        waves = load.requests(conc) / conc + load.warmups_per_conc
        return waves * max(slow_s, conc * (self.isl + self.osl) / (gpus * _SATURATED_TOKENS_PER_GPU_S))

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


@dataclass(frozen=True)
class Dataset(Workload):
    """The prompts, conversations or recorded requests of a file."""

    scenario = "dataset"
    measurer = "dataset"
    has_sessions = True
    load_keys = tuple(
        each.name.replace("_", "-") for each in fields(LoadSettings) if each.name not in RANDOM_PROMPT_SETTINGS
    )
    schema: ClassVar = {
        "dataset-path": {"description": "A file, or hf://datasets/OWNER/NAME/FILE.", "type": "string", "minLength": 1},
        "output-len": {"description": "Tokens of each reply, in place of the file's.", "type": "integer", "minimum": 1},
        "context-len": {"description": "The context to launch with.", "type": "integer", "minimum": 1},
        "skip-too-long": {"description": "Leave out what the context cannot hold.", "type": "boolean"},
    }
    # For estimates that are made before the file is read.
    typical: ClassVar = FixedLength(2048, 512)

    dataset_path: str
    output_len: int | None = None
    context_len: int | None = None
    skip_too_long: bool = False

    def __str__(self) -> str:
        stem = re.sub(r"(\.(gz|jsonl?|csv|tsv|txt))+$", "", PurePosixPath(self.dataset_path).name, flags=re.IGNORECASE)
        return f"{self.scenario}-{safe_name(stem, 40)}" + (f"-osl{self.output_len}" if self.output_len else "")

    def estimated_s(self, conc: int, load: LoadSettings, gpus: int) -> float:
        if load.time_scale and not load.duration_s:
            return Agentic.duration_s / load.time_scale  # published traces last about as long
        return self.typical.estimated_s(conc, load, gpus)

    @property
    def max_model_len(self) -> int | None:
        return self.context_len

    def files(self, load: LoadSettings) -> tuple[str, ...]:
        return (self.dataset_path,)

    def load(self, conc: int, settings: LoadSettings) -> Load:
        usual = {name: getattr(LoadSettings, name) for name in RANDOM_PROMPT_SETTINGS}  # the file gives the lengths
        return Load.planned(conc, replace(settings, **usual))._replace(range_ratio=None)


@dataclass(frozen=True)
class Images(Workload):
    """Text-to-image requests to a diffusion model."""

    scenario = measurer = kind = "images"
    work = IMAGES
    engines: ClassVar = {"vllm-omni": "omni", "sglang-diffusion": "sglang", "xdit": "xdit"}
    load_keys = (
        *("requests-per-conc", "min-requests", "warmups-per-conc", "num-prompts", "duration-s"),
        *("request-rate", "burstiness", "seed", "idle-timeout-s", "max-failed-share", "extra-body"),
    )
    schema: ClassVar = {
        "size": {"description": "WIDTHxHEIGHT in pixels, such as 1024x1024", "type": "string", "pattern": _IMAGE_SIZE},
        "steps": {"description": "Denoising steps. Default: 20.", "type": "integer", "minimum": 1},
        "images-per-request": {"description": "Default: 1.", "type": "integer", "minimum": 1},
    }

    size: str
    steps: int = 20
    images_per_request: int = 1

    def __post_init__(self) -> None:
        if not re.fullmatch(_IMAGE_SIZE, self.size):
            raise UsageError(f'the image size is "{self.size[:40]}"; write WIDTHxHEIGHT in pixels, such as 1024x1024')
        object.__setattr__(self, "size", "x".join(map(str, self.pixels)))

    def __str__(self) -> str:
        batch = f"-n{self.images_per_request}" if self.images_per_request > 1 else ""
        return f"{self.scenario}-{self.size}-{self.steps}steps{batch}"

    @property
    def pixels(self) -> tuple[int, int]:
        """Width and height."""
        width, height = map(int, re.findall("[0-9]+", self.size))
        return width, height

    @property
    def slow_request_s(self) -> float:
        return self.images_per_request * self.steps * math.prod(self.pixels) / 1e6 * _SLOW_MEGAPIXEL_STEP_S

    def estimated_s(self, conc: int, load: LoadSettings, gpus: int) -> float:
        request_s = self.slow_request_s / gpus
        if conc == NO_LIMIT:
            return load.duration_s or open_loop_requests(load, request_s) * max(request_s, 1 / (load.request_rate or 1))
        return (load.duration_s or load.requests(conc) * request_s) + (1 + load.warmups_per_conc) * conc * request_s

    @property
    def variables(self) -> dict[str, int]:
        sizes = dict(zip(("image_width", "image_height"), self.pixels, strict=True))
        return sizes | {"image_steps": self.steps, "images_per_request": self.images_per_request}

    def load(self, conc: int, settings: LoadSettings) -> Load:
        arrivals = LoadSettings(request_rate=settings.request_rate, burstiness=settings.burstiness)
        return Load.planned(conc, arrivals)._replace(range_ratio=None)


WORKLOADS: dict[str, type[Workload]] = {spec.scenario: spec for spec in (FixedLength, Agentic, Dataset, Images)}


@lru_cache(maxsize=1024)
def work_of(name: str) -> Work:
    """Tell from a workload's name what it produces."""
    return next((spec.work for scenario, spec in WORKLOADS.items() if name.startswith(f"{scenario}-")), TOKENS)
