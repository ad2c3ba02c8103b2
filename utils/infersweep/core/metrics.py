"""The one table of metrics, and SLOs on them. `docs/metrics.md` defines each.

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


def _distribution(quantity: str, label: str, unit: str, group: Group, repeated: bool = True) -> Iterator[Metric]:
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
        )


_TABLE = (
    _throughput("tput_per_gpu", "Throughput", "tok/s per GPU", top_level=True),
    _throughput("output_tput_per_gpu", "Output throughput", "tok/s per GPU", top_level=True),
    _throughput("input_tput_per_gpu", "Input throughput", "tok/s per GPU", top_level=True, repeated=False),
    _throughput("request_throughput", "Request throughput", "req/s", heading="req/s"),
    _throughput("request_goodput", "Goodput", "req/s", heading="good req/s"),
    _throughput("goodput_per_gpu", "Goodput in output tokens", "tok/s per GPU"),
    *_distribution("intvty", "Interactivity", "tok/s per user", "interactivity"),
    *_distribution("ttft", "TTFT", "ms", "latency"),
    *_distribution("tpot", "TPOT", "ms", "latency"),
    *_distribution("itl", "ITL", "ms", "latency", repeated=False),
    *_distribution("e2el", "End-to-end", "s", "latency"),
    _power("avg_power_w", "Power", "W per GPU", repeated=False, tunable=False),
    _power("joules_per_output_token", "Energy", "J per output token", heading="J/out tok"),
    _power("joules_per_total_token", "Energy, all tokens", "J per token"),
    _power("prefill_avg_power_w", "Prefill power", "W per GPU", repeated=False, tunable=False),
    _power("prefill_gpu_energy_j", "Prefill energy in all", "J", repeated=False, tunable=False),
    _power("prefill_joules_per_input_token", "Prefill energy", "J per input token", heading="prefill J/tok"),
    _power("decode_avg_power_w", "Decode power", "W per GPU", repeated=False, tunable=False),
    _power("decode_gpu_energy_j", "Decode energy in all", "J", repeated=False, tunable=False),
    _power("decode_joules_per_output_token", "Decode energy", "J per output token", heading="decode J/tok"),
    Metric(
        "goodput_share",
        "Share within the goodput limits",
        "of requests",
        higher_is_better=True,
        repeated=False,
        tunable=False,
    ),
    Metric(
        "roofline_share",
        "Share of the roofline",
        "of what the GPUs could do",
        higher_is_better=True,
        repeated=False,
        tunable=False,
    ),
    Metric("error_rate", "Error rate", "of requests", repeated=False, tunable=False),
)

METRICS = {metric.name: metric for metric in _TABLE}
BY_COLUMN = {metric.column: metric for metric in _TABLE}
OWN_METRICS = tuple(metric.name for metric in _TABLE if not metric.top_level)
LATENCIES = tuple(dict.fromkeys(metric.quantity for metric in _TABLE if metric.group == "latency" and metric.quantity))
# A request has one value of each of these, and so can meet a limit on it. It has many gaps between tokens.
REQUEST_LATENCIES = tuple(name for name in LATENCIES if name != "itl")
_INVERSES = {f"{statistic}_intvty": f"{statistic}_tpot" for statistic in STATISTICS}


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
