"""The one table of metrics, and SLOs on them. `make docs` prints it.

A new metric is a line in `_TABLE`, and a value under its name in a `Measurement`. Stored results, rows, CSVs, history,
`show`, the page and the tuner all take it from here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from infersweep.core.stats import interactivity

PERCENTILES = (75, 90, 95, 99, 99.9)
STATISTICS = ("mean", "median", *(f"p{percent:g}" for percent in PERCENTILES))
_REPEATED_STATISTICS = ("mean", "median", "p99")
_ROUNDING_SLACK = 1 + 1e-12  # a figure exactly at its limit stays so through a change of unit

Group = Literal["throughput", "latency", "interactivity", "power", "other"]


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str  # as people read it. A duration is held in seconds, whether it is shown in s or in ms
    group: Group = "other"
    higher_is_better: bool = False
    heading: str = ""  # of its column in the tables for people; without one it has none
    repeated: bool = True  # a row lists its value in every repeat
    tunable: bool = True  # it may be the tuner's objective
    top_level: bool = False  # it is a field of InferenceX's rows. Ours go inside the `infersweep` object
    statistic: str = ""  # of a distribution, such as p99...
    quantity: str = ""  # ...of ttft
    meaning: str = ""  # its definition, for the manual

    @property
    def is_duration(self) -> bool:
        return self.unit in ("s", "ms")

    @property
    def column(self) -> str:
        """Its name in CSVs, DataFrames and tuning tasks, where a duration is in milliseconds."""
        return f"{self.name}_ms" if self.is_duration else self.name

    @property
    def column_scale(self) -> int:
        return 1000 if self.is_duration else 1

    @property
    def unit_scale(self) -> int:
        return 1000 if self.unit == "ms" else 1


_throughput = partial(Metric, group="throughput", higher_is_better=True)
_power = partial(Metric, group="power", top_level=True)


def _distribution(
    quantity: str, label: str, unit: str, group: Group, meaning: str, repeated: bool = True
) -> Iterator[Metric]:
    for statistic in STATISTICS:
        yield Metric(
            f"{statistic}_{quantity}",
            label,
            unit,
            group,
            higher_is_better=group == "interactivity",
            repeated=repeated and statistic in _REPEATED_STATISTICS,
            top_level=True,
            statistic=statistic,
            quantity=quantity,
            meaning=meaning,
        )


_TABLE = (
    _throughput(
        "tput_per_gpu",
        "Throughput",
        "tok/s per GPU",
        top_level=True,
        meaning="Input plus output tokens a second, over all GPUs of the deployment.",
    ),
    _throughput(
        "output_tput_per_gpu",
        "Output throughput",
        "tok/s per GPU",
        top_level=True,
        meaning="Output tokens a second, by the server's `usage`. When disaggregated, it is for each decode GPU.",
    ),
    _throughput(
        "input_tput_per_gpu",
        "Input throughput",
        "tok/s per GPU",
        top_level=True,
        repeated=False,
        meaning="Input tokens a second, cached ones included. When disaggregated, it is for each prefill GPU.",
    ),
    _throughput(
        "request_throughput",
        "Request throughput",
        "req/s",
        heading="req/s",
        meaning="Completed requests a second, over the whole deployment.",
    ),
    _throughput(
        "request_goodput",
        "Goodput",
        "req/s",
        heading="good req/s",
        meaning="Requests a second that completed within every goodput limit.",
    ),
    _throughput(
        "goodput_per_gpu",
        "Goodput in output tokens",
        "tok/s per GPU",
        meaning="The output tokens a second of those requests.",
    ),
    *_distribution(
        "intvty",
        "Interactivity",
        "tok/s per user",
        "interactivity",
        "1 / the same statistic of TPOT, so p99 is the slow tail.",
    ),
    *_distribution(
        "ttft", "TTFT", "ms", "latency", "Time to first token: from a request's start to its first chunk with text."
    ),
    *_distribution(
        "tpot",
        "TPOT",
        "ms",
        "latency",
        "Time per output token: (E2EL - TTFT) / the tokens after the first text, for requests with two chunks or more.",
    ),
    *_distribution(
        "itl",
        "ITL",
        "ms",
        "latency",
        "Inter-token latency: the gaps between neighbouring chunks, of all requests together.",
        repeated=False,
    ),
    *_distribution(
        "e2el",
        "End-to-end",
        "s",
        "latency",
        "End-to-end latency: from a request's start to its last chunk with a token.",
    ),
    _power(
        "avg_power_w",
        "Power",
        "W per GPU",
        repeated=False,
        tunable=False,
        meaning="The energy of all GPUs, over the window's length and their number.",
    ),
    _power(
        "joules_per_output_token",
        "Energy",
        "J per output token",
        heading="J/out tok",
        meaning="The energy of all GPUs, over the output tokens.",
    ),
    _power(
        "joules_per_total_token",
        "Energy, all tokens",
        "J per token",
        meaning="The same, over input plus output tokens.",
    ),
    _power(
        "prefill_avg_power_w",
        "Prefill power",
        "W per GPU",
        repeated=False,
        tunable=False,
        meaning="When disaggregated: the mean power of a prefill GPU.",
    ),
    _power(
        "prefill_gpu_energy_j",
        "Prefill energy in all",
        "J",
        repeated=False,
        tunable=False,
        meaning="The energy of the prefill GPUs in the window.",
    ),
    _power(
        "prefill_joules_per_input_token",
        "Prefill energy",
        "J per input token",
        heading="prefill J/tok",
        meaning="That energy, over the input tokens.",
    ),
    _power(
        "decode_avg_power_w",
        "Decode power",
        "W per GPU",
        repeated=False,
        tunable=False,
        meaning="When disaggregated: the mean power of a decode GPU.",
    ),
    _power(
        "decode_gpu_energy_j",
        "Decode energy in all",
        "J",
        repeated=False,
        tunable=False,
        meaning="The energy of the decode GPUs in the window.",
    ),
    _power(
        "decode_joules_per_output_token",
        "Decode energy",
        "J per output token",
        heading="decode J/tok",
        meaning="That energy, over the output tokens.",
    ),
    Metric(
        "goodput_share",
        "Share within the goodput limits",
        "of requests",
        meaning="The share of all requests that completed within every goodput limit.",
        higher_is_better=True,
        repeated=False,
        tunable=False,
    ),
    Metric(
        "roofline_share",
        "Share of the roofline",
        "of what the GPUs could do",
        meaning="The time that the GPUs would need at their peak bandwidth and FLOPS, over the time that they took.",
        higher_is_better=True,
        repeated=False,
        tunable=False,
    ),
    Metric(
        "error_rate",
        "Error rate",
        "of requests",
        repeated=False,
        tunable=False,
        meaning="The share of the requests that failed.",
    ),
    _throughput(
        "images_per_gpu",
        "Throughput",
        "images/s per GPU",
        top_level=True,
        meaning="The images of the requests that completed, a second, over all GPUs.",
    ),
    _power(
        "joules_per_image",
        "Energy",
        "J per image",
        heading="J/image",
        meaning="The energy of all GPUs, over the images of the requests that completed.",
    ),
)

METRICS = {metric.name: metric for metric in _TABLE}
BY_COLUMN = {metric.column: metric for metric in _TABLE}
OWN_METRICS = tuple(metric.name for metric in _TABLE if not metric.top_level)
LATENCIES = tuple(dict.fromkeys(metric.quantity for metric in _TABLE if metric.group == "latency" and metric.quantity))
# A request has one value of each of these, and so can meet a limit on it. It has many gaps between tokens.
REQUEST_LATENCIES = tuple(name for name in LATENCIES if name != "itl")
_INVERSES = {f"{statistic}_intvty": f"{statistic}_tpot" for statistic in STATISTICS}


@dataclass(frozen=True)
class Work:
    """What a workload produces, and so the axes of its curves."""

    noun: str
    short: str  # in headings
    throughput: str  # a metric
    energy: str  # a metric
    pace: str  # the quantity that throughput is traded against
    latencies: tuple[str, ...]  # those that people look at first
    lot: int  # how many a cost is quoted for...
    lot_name: str  # ...in words...
    cost_heading: str  # ...and above a column

    @property
    def heading(self) -> str:
        return f"{self.short}/s/GPU"


TOKENS = Work(
    "token", "tok", "tput_per_gpu", "joules_per_output_token", "intvty", ("ttft", "tpot"), 10**6, "million", "$/M tok"
)
IMAGES = Work(
    "image", "images", "images_per_gpu", "joules_per_image", "e2el", ("e2el",), 1000, "thousand", "$/1000 images"
)
WORKS = (TOKENS, IMAGES)


def names_in(group: Group) -> tuple[str, ...]:
    return tuple(metric.name for metric in _TABLE if metric.group == group)


def interactivities(metrics: Mapping[str, float]) -> dict[str, float]:
    """Each statistic of interactivity, from the same one of TPOT."""
    return {name: interactivity(tpot_s) for name, tpot in _INVERSES.items() if (tpot_s := metrics.get(tpot))}


@dataclass(frozen=True)
class Slo:
    """A floor or a ceiling, by the metric's direction. The limit and the values are in the unit of its column."""

    metric: Metric
    limit: float

    def is_met(self, value: float | None) -> bool:
        """A figure that was not measured meets no limit."""
        if value is None:
            return False
        if self.metric.higher_is_better:
            return value * _ROUNDING_SLACK >= self.limit
        return value <= self.limit * _ROUNDING_SLACK

    def value_in(self, metrics: Mapping[str, float]) -> float | None:
        value = metrics.get(self.metric.name)
        return None if value is None else value * self.metric.column_scale

    def __str__(self) -> str:
        return f"{self.metric.column} {'>=' if self.metric.higher_is_better else '<='} {self.limit:g}"


def slos_of(limits: Mapping[str, float]) -> list[Slo]:
    """Make SLOs of limits that are named by their metrics' columns."""
    return [Slo(BY_COLUMN[column], limit) for column, limit in limits.items()]
