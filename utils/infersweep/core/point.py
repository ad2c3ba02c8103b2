"""A point is one thing to measure: a deployment, a workload and a concurrency."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

from infersweep.core.load import NO_LIMIT, Load, LoadSettings, condition_text
from infersweep.core.workloads import Workload

EVAL = "eval"
# A diffusion model's own kinds of parallelism. Configs and rows name one only where it is above 1.
DIFFUSION_SIZES = ("ulysses", "ring", "cfg")
# Among a name's words. A count may stand in front, as in `8xh100`.
_GPU_TYPE = re.compile(
    r"""\b(?:\d+x)?(
        a(?:10g?|16|30|40|100|800) | h(?:20|100|200|800) | gh200 | g?b[123]00 | gb10 | l(?:4|20|40s?) | t4 | [pv]100
        | mi\ ?\d{2,3}[ax]?
        | (?:rtx|gtx|rx)\ ?(?:pro\ ?)?a?\d{4}(?:\ ?(?:pro|ti|super|ada|d|xtx?))*
    )\b""",
    re.VERBOSE,
)
_OTHER_ACCELERATOR = re.compile(r"(gaudi|tpu|arc|ascend|radeon|quadro|trainium|inferentia)[- ]([a-z]?\d+[a-z]*)")


@dataclass(frozen=True)
class Parallelism:
    """How one server spreads its model over GPUs. As a topology, it is one worker that serves whole requests."""

    multi_node: ClassVar[bool] = False
    disagg: ClassVar[bool] = False
    kv_p2p_transfer: ClassVar[None] = None

    tp: int = 1
    pp: int = 1
    ep: int = 1
    dcp: int = 1
    pcp: int = 1
    dp_attention: bool = False
    ulysses: int = 1  # sequence parallelism, by attention heads
    ring: int = 1  # sequence parallelism, by passing keys and values around
    cfg: int = 1  # the branches of classifier-free guidance

    @property
    def gpus(self) -> int:
        """EP, DCP and DP attention rearrange the GPUs of TP and add none."""
        return self.tp * self.pp * self.pcp * self.ulysses * self.ring * self.cfg

    @property
    def diffusion_sizes(self) -> dict[str, int]:
        return {name: size for name in DIFFUSION_SIZES if (size := getattr(self, name)) > 1}

    @property
    def roles(self) -> tuple["Role", "Role"]:
        """Prefill and decode."""
        return Role(self, 1), Role(self, 0)

    @property
    def prefill_gpus(self) -> int:
        return self.gpus

    @property
    def decode_gpus(self) -> int:
        return 0

    @property
    def settings(self) -> dict[str, str]:
        return {}

    def __str__(self) -> str:
        sizes = {"pp": self.pp, "ep": self.ep, "dcp": self.dcp, "pcp": self.pcp, **self.diffusion_sizes}
        parts = [f"tp{self.tp}", *(f"{name}{size}" for name, size in sizes.items() if size > 1)]
        return "-".join([*parts, "dpa"] if self.dp_attention else parts)


@dataclass(frozen=True)
class Role:
    """The prefill or the decode workers of a multi-node deployment."""

    parallelism: Parallelism
    workers: int
    hardware: str | None = None
    settings: tuple[str, ...] = ()  # the row's additional-settings, each NAME=value
    counted_gpus: int | None = None  # as a site's script or a row reports them, which the sizes need not explain

    @property
    def gpus(self) -> int:
        return self.workers * self.parallelism.gpus if self.counted_gpus is None else self.counted_gpus

    @property
    def as_launched(self) -> "Role":
        """Rewrite a role whose ep is above its tp, so that a worker is one engine, and tp all its GPUs.

        Configs write vLLM's data parallelism in two ways. In `4 x tp 8, ep 32` each worker is a rank of one engine.
        In `2 x tp 1, ep 8`, or where the GPUs do not make up ep, each is an engine of ep GPUs.
        """
        sizes = self.parallelism
        if not sizes.dp_attention or sizes.ep <= sizes.tp * sizes.pcp:
            return self
        engines, rest = divmod(self.workers * sizes.tp, sizes.ep)
        workers = self.workers if rest or sizes.tp == 1 else engines
        return replace(self, parallelism=replace(sizes, tp=sizes.ep), workers=workers, counted_gpus=None)


@dataclass(frozen=True)
class MultiNode:
    """With no decode workers, the prefill workers serve whole requests."""

    multi_node: ClassVar[bool] = True

    prefill: Role
    decode: Role
    disagg: bool = False
    kv_p2p_transfer: str | None = None

    @property
    def gpus(self) -> int:
        return self.prefill.gpus + self.decode.gpus

    @property
    def roles(self) -> tuple[Role, Role]:
        return self.prefill, self.decode

    @property
    def prefill_gpus(self) -> int:
        return self.prefill.gpus

    @property
    def decode_gpus(self) -> int:
        return self.decode.gpus

    @property
    def settings(self) -> dict[str, str]:
        """Both roles' additional settings; decode wins a clash."""
        pairs = (setting.partition("=") for setting in self.prefill.settings + self.decode.settings)
        return {name: value for name, equals, value in pairs if equals}

    def __str__(self) -> str:
        prefill, decode = (f"{role.workers}x{role.parallelism}" for role in (self.prefill, self.decode))
        return f"p{prefill}+d{decode}" if self.decode.workers else prefill


Topology = Parallelism | MultiNode


@dataclass(frozen=True)
class Component:
    """A router or a KV offload backend."""

    name: str
    version: str | None = None

    def as_json(self) -> dict[str, str]:
        return {"name": self.name} | ({"version": self.version} if self.version else {})


@dataclass(frozen=True)
class KvOffload:
    """KV cache held in the host's memory."""

    backend: Component
    dram_gb: int


@dataclass(frozen=True)
class Deployment:
    """What serves: a model on an engine in a topology."""

    image: str
    model: str
    model_prefix: str
    precision: str
    framework: str
    topology: Topology
    spec_decoding: str = "none"
    router: Component | None = None
    kv_offload: KvOffload | None = None

    @property
    def gpus(self) -> int:
        return self.topology.gpus


@dataclass(frozen=True)
class Point:
    deployment: Deployment
    workload: Workload
    conc: int
    runner: str
    # The next four label the point, and are no part of its fingerprint.
    max_conc: int  # the top of its search-space entry's ladder, before any filter or trim
    exp_name: str
    config_key: str = ""
    recipe_fingerprint: str = ""  # InferenceX's hash of the row alone; written, never trusted
    is_eval: bool = False  # it measures accuracy, and not speed
    # The rung of a ladder that is not one of concurrencies:
    request_rate: float | None = None
    time_scale: float | None = None
    varied: str = ""  # the flags by which `sweep --vary` tells its curves apart; a label

    @property
    def kind(self) -> str:
        """What recipes, plans and fingerprints call the measurement: `throughput`, `agentic` or `eval`."""
        return EVAL if self.is_eval else self.workload.kind

    def load(self, settings: LoadSettings) -> Load:
        return Load(self.conc) if self.is_eval else self.workload.load(self.conc, settings)

    @property
    def config_file(self) -> str | None:
        """The srt-slurm recipe that a multi-node row names. An eval may have one of its own."""
        settings = self.deployment.topology.settings
        if not settings.get("CONFIG_FILE"):
            return None
        return (self.is_eval and settings.get("EVAL_CONFIG_FILE")) or settings["CONFIG_FILE"]

    def __str__(self) -> str:
        what = self.deployment
        name = self.config_key or f"{what.model_prefix}-{what.precision}-{self.runner}-{what.framework}"
        spec = "" if what.spec_decoding == "none" else f" {what.spec_decoding}"
        purpose = " eval" if self.is_eval else ""
        return f"{name} {self.workload} {what.topology}{spec} {self.rung}{purpose}"

    @property
    def arrivals(self) -> dict[str, float]:
        """The load settings that the point itself decides."""
        stated = {"request_rate": self.request_rate, "time_scale": self.time_scale}
        return {name: value for name, value in stated.items() if value}

    @property
    def rung(self) -> str:
        """Its place on its ladder, such as `conc 8` or `request rate 5`."""
        limit = {} if self.conc == NO_LIMIT else {"conc": self.conc}
        return ", ".join(condition_text(*each) for each in (limit | self.arrivals).items()) or "no limit"


@lru_cache(maxsize=1024)
def gpu_type_of(name: str) -> str | None:
    """The NVIDIA or AMD GPU in a runner label, a table's cell or a driver's name; None where it names none.

    `cluster:b200-dgxc` gives `b200`, `NVIDIA H100 80GB HBM3` gives `h100`, and `rtx-4090` gives `rtx4090`.
    """
    found = _GPU_TYPE.search(" ".join(re.findall("[a-z0-9]+", name.lower())))
    # NVIDIA's "RTX PRO 6000" is `rtx6000pro` in InferenceX's labels.
    return re.sub(r"pro(\d+)", r"\1pro", found[1].replace(" ", "")) if found else None


@lru_cache(maxsize=1024)
def hardware_of(name: str) -> str:
    """The GPU type in a name, else the word that it starts with, such as `cpu` or `local`."""
    label = name.lower().rpartition(":")[2]
    if other := _OTHER_ACCELERATOR.match(label):
        return other[1] + other[2]
    first = label.partition("-")[0].partition("_")[0]
    return first if first == "cpu" else gpu_type_of(label) or first


def fleet_of(runner_name: str) -> str:
    """A machine named `h200-cw_01` belongs to the fleet `h200-cw`."""
    return runner_name.partition("_")[0]
