"""A summary is one point as every reader sees it: the report, `compare`, history, the projector and the tuner.

It is made from stored results (`results/summaries.py`), or read from a row or a CSV (`formats/`).
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal

from infersweep.core.capacity import Capacity
from infersweep.core.errors import Fault, tolerating_damage
from infersweep.core.job import PlannedPoint
from infersweep.core.load import Load, LoadSettings
from infersweep.core.messages import count
from infersweep.core.metrics import LATENCIES
from infersweep.core.point import Topology
from infersweep.core.point_key import UNKNOWN, PointKey, folded
from infersweep.core.replay_minutes import ReplayMinutes
from infersweep.core.result import SKIPPED, Environment, Reason, Repeats, RequestCounts, Result
from infersweep.core.stats import Interval
from infersweep.core.timeline import Finding, Timeline

TYPICAL = "typical"  # as a statistic: the median, else the mean
MEAN_LENGTH_SHARE = (1 + LoadSettings.range_ratio) / 2  # of a nominal length
LEAST_FIGURE, MAX_FIGURE = 1e-15, 1e15
_TIME_OF_ADDING = re.compile(r".*\.\d{6}Z")  # what histories of the first release hold for a row without a date

MISSING = "missing"  # the reason's code of a point without a result
# An incomplete point has a valid repeat, but not all that were planned.
ShortfallKind = Literal["missing", "invalid", "incomplete", "skipped"]
Conditions = Mapping[str, float | str]


@dataclass(frozen=True, slots=True)
class ChangelogNote:
    """What a changelog entry that asked for a measurement says."""

    description: str
    link: str = ""

    def __str__(self) -> str:
        return f"{self.description} ({self.link})" if self.link else self.description


@dataclass(slots=True)
class Provenance:
    """Where a summary comes from. What its source does not tell is empty."""

    origin: str  # the file and the row that were read
    checkpoint: str = ""
    model_prefix: str = ""  # this and the next as they were stated, where the key has them in one spelling
    spec_decoding: str = ""
    runner: str = ""
    image: str = ""
    router: str = ""
    config_key: str = ""
    fingerprint: str = ""
    recipe_fingerprint: str = ""
    command: str = ""
    environment: Environment | None = None
    device: str = ""  # by `device_name`
    method_version: float | None = None
    host: str = ""
    shared_host: bool = False
    finished_at: str = ""  # this and the next as they were stored
    recorded_at: str = ""  # the date that a history gave a row without one
    changelog: tuple[ChangelogNote, ...] = ()
    copy_of: str = ""  # the hash of the row that a CSV's line is an unedited copy of
    one_off: str = ""  # what a dispatch changed of the config
    varied: str = ""  # the flags by which `sweep --vary` tells its curves apart
    data: str = ""  # identifies the content of its data set
    input: str = ""  # the one of several that it was read from


@dataclass(frozen=True)
class ProjectionBasis:
    """What a projected point rests on."""

    step: str = ""  # the kind of step from the anchors
    anchors: tuple[str, ...] = ()
    extrapolates: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    kv_fits: bool | None = None
    intervals: Mapping[str, list[float | None]] = field(default_factory=dict)  # the two ends, by metric


@dataclass(slots=True)
class Summary:
    key: PointKey
    topology: Topology
    isl: int  # 0 where the workload has no fixed lengths
    osl: int
    load: Load
    provenance: Provenance
    date: str = ""  # ISO 8601, UTC
    metrics: dict[str, float] = field(default_factory=dict)  # of the table, and of the median repeat
    repeats: dict[str, list[float]] = field(default_factory=dict)  # a metric's value in each valid repeat
    intervals: Mapping[str, Interval] = field(default_factory=dict)  # of the median repeat, by metric
    after_opening: Mapping[str, float] = field(default_factory=dict)  # latencies without the opening wave
    minutes: ReplayMinutes | None = None
    diagnosis: tuple[Finding, ...] | None = None  # None where none was made
    output_gpus: int = 0  # the GPUs that `output_tput_per_gpu` divides by; 0 for all
    requests: RequestCounts | None = None
    ttft_samples: int | None = None
    # Its status:
    checked: bool = False  # by our rules of validity. A row of another harness was not, which is less than valid
    reasons: tuple[Reason, ...] = ()  # why it is invalid
    warnings: tuple[Reason, ...] = ()
    projection: ProjectionBasis | None = None  # None for a measurement
    power_problem: str = ""  # why its power figures were left out
    # What means nothing to us, as text:
    settings: dict[str, str] = field(default_factory=dict)  # the fields that two rows of one key may differ in
    extra: dict[str, str] = field(default_factory=dict)  # a CSV's other columns
    # The results behind it, or else the row that it was read from, which is kept only to be written out again.
    source: Repeats | dict[str, Any] = field(default_factory=dict)

    @property
    def valid(self) -> bool:
        return not self.reasons

    @property
    def projected(self) -> bool:
        return self.projection is not None

    @property
    def measured(self) -> bool:
        """Whether it belongs on a frontier, in a comparison or in a trend."""
        return self.valid and not self.projected

    @property
    def verdict(self) -> Literal["valid", "unchecked", "invalid", "projected"]:
        if self.reasons:
            return "invalid"
        if self.projected:
            return "projected"
        return "valid" if self.checked else "unchecked"

    @property
    def timeline(self) -> Timeline | None:
        """Only a stored result has one, and no row."""
        return self.source.median.measurement.timeline if isinstance(self.source, Repeats) else None

    @property
    def day(self) -> str:
        return self.date[:10]

    @property
    def date_is_of_adding(self) -> bool:
        return self.date == self.provenance.recorded_at and bool(_TIME_OF_ADDING.fullmatch(self.date))

    @property
    def rig(self) -> Conditions:
        """The device, the method, the varied flags and the data, where they are known."""
        of = self.provenance
        rig = {"device": of.device, "method_version": of.method_version, "varied": of.varied, "data": of.data}
        return {name: value for name, value in rig.items() if isinstance(value, str | float) and value}

    @property
    def conditions(self) -> Conditions:
        """What is known of the load's shape and the rig. Summaries that differ in one of them never compare."""
        return {**self.load.shape, **self.rig}

    @property
    def variant(self) -> tuple[tuple[str, str], ...]:
        """The details, by name, that may tell apart two points with the same key."""
        of = self.provenance
        details = {"config": of.config_key, "runner": folded(of.runner), "checkpoint": folded(of.checkpoint)}
        details["router"] = of.router
        return tuple(sorted((name, text) for name, text in (self.settings | details).items() if text))

    def details(self, names: Iterable[str]) -> tuple[str, ...]:
        variant = dict(self.variant)
        return tuple(variant.get(name, "") for name in names)

    def values(self, metric: str) -> list[float]:
        """The metric in each valid repeat; without repeats, its one value."""
        return self.repeats.get(metric) or ([self.metrics[metric]] if metric in self.metrics else [])

    def statistic(self, quantity: str, statistic: str = TYPICAL) -> float | None:
        """A latency, or `intvty`."""
        if statistic != TYPICAL:
            return self.metrics.get(f"{statistic}_{quantity}")
        return self.metrics.get(f"median_{quantity}") or self.metrics.get(f"mean_{quantity}")

    @property
    def estimated_tput_per_gpu(self) -> float | None:
        """For a row that publishes latencies alone, the throughput that they imply in a closed loop."""
        if "tput_per_gpu" in self.metrics or not (self.isl and self.osl and self.valid):
            return None
        ttft, tpot = (self.metrics.get(f"mean_{name}") or self.statistic(name) for name in ("ttft", "tpot"))
        if not (ttft and tpot):
            return None
        return closed_loop_tput(self.key.conc, self.isl, self.osl, ttft, tpot) / self.key.gpus

    @property
    def throughputs(self) -> list[float]:
        """Its published throughput in each valid repeat."""
        return self.values(self.key.work.throughput)

    @property
    def throughput(self) -> float | None:
        """Its work a second and GPU: as published, else as estimated."""
        return self.metrics.get(self.key.work.throughput) or self.estimated_tput_per_gpu

    def speed(self, statistic: str = TYPICAL) -> float | None:
        """How fast it is for one user: interactivity, or the inverse of a latency."""
        pace = self.statistic(quantity := self.key.work.pace, statistic)
        return 1 / pace if pace and quantity in LATENCIES else pace

    @property
    def output_throughput(self) -> float | None:
        """Output tokens a second over all GPUs, which is comparable across layouts."""
        if published := self.metrics.get("output_tput_per_gpu"):
            return published * self.output_gpus / self.key.gpus if self.output_gpus else published
        total = self.throughput
        return total * self.osl / (self.isl + self.osl) if total and self.osl else None

    def cost(self, gpu_hour_prices: Mapping[str, float]) -> float | None:
        """The cost of a million tokens or a thousand images, given prices by hardware."""
        price = gpu_hour_prices.get(self.key.hardware)
        return (
            cost_per_million(price, self.throughput) * (self.key.work.lot / 1e6) if price and self.throughput else None
        )


def cost_per_million(gpu_hour_price: float, per_gpu_second: float) -> float:
    return gpu_hour_price / (per_gpu_second * 3600) * 1e6


def request_seconds(osl: float, ttft_s: float, tpot_s: float) -> float:
    """The time of a mean request, as its latencies imply. The length is nominal."""
    return ttft_s + max(MEAN_LENGTH_SHARE * osl - 1, 0) * tpot_s


def closed_loop_tput(conc: float, isl: float, osl: float, ttft_s: float, tpot_s: float) -> float:
    """Input plus output tokens a second of a whole deployment, as its latencies imply. The lengths are nominal."""
    return conc * MEAN_LENGTH_SHARE * (isl + osl) / request_seconds(osl, ttft_s, tpot_s)


def impossible_figure(metrics: Mapping[str, float]) -> tuple[Reason, ...]:
    """Names the first figure that no measurement can give, if there is one."""
    if not metrics or LEAST_FIGURE < min(metrics.values()) <= max(metrics.values()) < MAX_FIGURE:
        return ()
    name = next(name for name, value in metrics.items() if not LEAST_FIGURE < value < MAX_FIGURE)
    return (Reason("impossible_figure", f"{name} is {metrics[name]:g}"),)


def differing(one: Conditions, other: Conditions) -> list[str]:
    """The conditions that both know, and that are not equal."""
    return [name for name, value in one.items() if other.get(name, value) != value]


@dataclass(frozen=True)
class EvalScore:
    key: PointKey
    task: str
    score: float | None  # a fraction
    standard_error: float | None
    samples: int | None
    passed: bool | None  # None where no threshold was applied
    answers: dict[str, int]  # how many were wrong, truncated and errored, where that is known
    fingerprint: str
    void: bool  # too many answers never came for there to be a score
    warnings: tuple[Reason, ...]
    config_key: str = ""
    date: str = field(default="", repr=False)  # ISO 8601, UTC
    changelog: tuple[ChangelogNote, ...] = field(default=(), compare=False, repr=False)
    row: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)  # that it was read from

    @property
    def series_name(self) -> str:
        """The name of its series. An eval of an agentic config has no lengths."""
        series = self.key.series
        return str(series._replace(workload="") if series.workload == UNKNOWN else series)

    @property
    def percent(self) -> str:
        if self.score is None:
            return "no score"
        return f"{self.score:.1%}" + (f" ± {self.standard_error:.1%}" if self.standard_error else "")

    @property
    def gate(self) -> str:
        return "void" if self.void else {True: "passed", False: "failed", None: ""}[self.passed]


@dataclass(frozen=True)
class Shortfall:
    """A point, or one repeat of it, that is missing or invalid."""

    key: PointKey
    kind: ShortfallKind
    reasons: tuple[Reason, ...]
    planned: PlannedPoint | None = None  # None where only its row tells of it
    repeat: int = 0
    day: str = ""  # of the attempt, where there was one

    @classmethod
    def of(cls, planned: PlannedPoint, reasons: tuple[Reason, ...], repeat: int = 0) -> "Shortfall":
        kinds: dict[str, ShortfallKind] = {MISSING: "missing", SKIPPED: "skipped"}
        kind = kinds.get(reasons[0].code, "invalid")
        return cls(PointKey.planned(planned), kind, reasons, planned, repeat)

    @property
    def fingerprint(self) -> str | None:
        return self.planned.fingerprint if self.planned else None

    @property
    def is_eval(self) -> bool:
        return self.planned is not None and self.planned.point.is_eval

    @property
    def label(self) -> str:
        point = str(self.planned.point if self.planned else self.key)
        return f"{point} (repeat {self.repeat + 1})" if self.repeat else point

    @property
    def ladder(self) -> str:
        """The label without its concurrency."""
        return "".join(self.label.rsplit(f" {self.key.rung}", 1))

    def __str__(self) -> str:
        first_lines = (str(reason.headline) for reason in self.reasons)
        return f"{self.label}: {'; '.join(first_lines)}"


@dataclass
class ResultSet:
    """All that some inputs hold."""

    summaries: list[Summary] = field(default_factory=list)  # invalid and projected ones too, marked as such
    shortfalls: list[Shortfall] = field(default_factory=list)  # what a plan asked for and did not get
    failures: list[Summary] = field(default_factory=list)  # a run's points without a valid repeat, for a history
    scores: list[EvalScore] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)  # of run folders, valid or not
    capacities: list[Capacity] = field(default_factory=list)
    from_history: bool = False
    unused_columns: list[str] = field(default_factory=list)  # of tables, as they spell them
    unread: list[Fault] = field(default_factory=list)  # damaged files and rows

    @property
    def missing_or_invalid(self) -> list[Shortfall]:
        return [each for each in self.gaps if each.kind != SKIPPED]

    @property
    def gaps(self) -> list[Shortfall]:
        """The shortfalls of the plans, and every other invalid point."""
        named = {shortfall.fingerprint for shortfall in self.shortfalls}
        others = (each for each in self.summaries if not each.valid and each.provenance.fingerprint not in named)
        return self.shortfalls + [Shortfall(each.key, "invalid", each.reasons, day=each.day) for each in others]

    @property
    def caveats(self) -> list[str]:
        problems = Counter(summary.power_problem for summary in self.summaries)
        power = [f"power left out of {count(n, 'point')}: {problem}" for problem, n in problems.items() if problem]
        return [*(f"left out {fault}" for fault in dict.fromkeys(map(str, self.unread))), *power]

    def tolerating(self) -> AbstractContextManager[None]:
        """Notes a damaged file in `unread`, so that it costs only itself."""
        return tolerating_damage(lambda error: self.unread.extend(error.faults))

    def extend(self, other: "ResultSet") -> None:
        self.summaries += other.summaries
        self.shortfalls += other.shortfalls
        self.failures += other.failures
        self.capacities += other.capacities
        self.scores += [score for score in other.scores if score not in self.scores] if self.scores else other.scores
        self.results += other.results
        self.from_history |= other.from_history
        self.unused_columns += other.unused_columns
        self.unread += other.unread
