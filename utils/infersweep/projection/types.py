"""The projector's nouns: a query is a point to predict, an anchor one that was measured, a projection the answer."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from infersweep.core.point import MultiNode, Parallelism

Statistic = Literal["mean", "median"]


class Regime(NamedTuple):
    """What an anchor cannot be carried across. None is an axis that is not known."""

    models: tuple[str, ...] = ()  # the checkpoint, then its short name
    engine: str | None = None
    gpu: str | None = None
    precision: str | None = None
    speculation: str | None = None
    disaggregated: bool = False
    draft_tokens: str | None = None
    kv_dtype: str | None = None
    expert_dtype: str | None = None
    attention_backend: str | None = None
    graph_mode: str | None = None
    kernel_switches: str | None = None
    prefix_len: int = 0
    range_ratio: float | None = None
    method: str = "classic"

    @property
    def speculates(self) -> bool:
        return self.speculation not in (None, "none")

    @property
    def series(self) -> tuple[object, ...]:
        """The axes that a result's labels show."""
        return (
            self.models,
            self.engine,
            self.gpu,
            self.precision,
            self.speculation,
            self.prefix_len,
            self.range_ratio,
            self.method,
        )


class Layout(NamedTuple):
    """The servers that decode and, where they are others, those that prefill."""

    decode: Parallelism
    gpus: int
    workers: int = 1
    prefill: Parallelism | None = None
    prefill_workers: int = 0

    @classmethod
    def of(cls, topology: Parallelism | MultiNode) -> "Layout":
        if isinstance(topology, Parallelism):
            return cls(topology, topology.gpus)
        prefill, decode = topology.prefill, topology.decode
        if not decode.workers:
            return cls(prefill.parallelism, topology.gpus, prefill.workers)
        return cls(decode.parallelism, topology.gpus, decode.workers, prefill.parallelism, prefill.workers)

    @property
    def decode_gpus(self) -> int:
        return self.workers * self.decode.gpus if self.prefill else self.gpus

    def __str__(self) -> str:
        if self.prefill:
            return f"p{self.prefill_workers}x{self.prefill}+d{self.workers}x{self.decode}"
        return f"{self.workers}x{self.decode}" if self.workers > 1 else str(self.decode)


class Build(NamedTuple):
    """The software of one measurement, as far as results tell. Either part may be empty."""

    version: str = ""
    date: str = ""  # ISO 8601

    def is_other_version(self, other: "Build") -> bool:
        return bool(self.version and other.version) and self.version != other.version


class Limits(NamedTuple):
    """A scheduler's limits, where they bind: under the load of one server, and under the length of a prompt."""

    sequences: int | None = None
    prefill_chunk: int | None = None


class Query(NamedTuple):
    regime: Regime
    layout: Layout
    isl: int
    osl: int
    conc: int
    build: Build = Build()
    case: str = ""  # a query sees only the anchors of its own case, and those of none
    limits: Limits = Limits()

    @property
    def spot(self) -> tuple[Layout, int, int, int]:
        """Where it lies along the axes that an anchor is carried across."""
        return self.layout, self.isl, self.osl, self.conc


class Anchor(NamedTuple):
    at: Query
    name: str  # where it was read
    tpot_ms: float
    ttft_ms: float | None = None
    statistic: Statistic = "mean"
    tput_per_gpu: float | None = None
    dummy_weights: bool = False
    offline: bool = False
    source: str = ""  # of a table that pools several
    spread: tuple[float, ...] = (0, 0, 0)  # how far repeats lie from its TPOT, TTFT and throughput, as logarithms

    @property
    def ladder(self) -> tuple[object, ...]:
        """Equal for the anchors that differ in concurrency alone."""
        return self.at._replace(conc=0), self.statistic, self.dummy_weights, self.offline, self.source


class Rejection(NamedTuple):
    """Why something that was offered as an anchor is not used."""

    name: str
    reason: str
    at: Query | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class Estimate(NamedTuple):
    """A value and its 80% interval, which is absent where no backtest covers the step."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Projection:
    """The estimates are None where nothing can be said."""

    tpot_ms: Estimate | None = None
    ttft_ms: Estimate | None = None
    tput_per_gpu: Estimate | None = None
    output_tput_per_gpu: Estimate | None = None
    statistic: Statistic = "mean"  # of both latencies: the one that the anchors hold
    kv_fits: bool | None = None
    step: str = "none"  # the kind of step from the anchors
    anchors: tuple[str, ...] = ()  # nearest first
    extrapolates: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def anchored(self) -> bool:
        return bool(self.anchors)
