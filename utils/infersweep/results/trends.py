"""A point's figure over time, and the steps in it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from infersweep.core.point_key import PointKey
from infersweep.core.summary import Summary
from infersweep.results.points import points
from infersweep.results.significance import DEFAULT_NOISE, DEFAULT_TOLERANCE, history_noise

_STEP_SDS = 3


@dataclass(frozen=True)
class TrendRun:
    summary: Summary
    throughput: float
    change: float | None  # from the run before
    is_step: bool

    @property
    def cause(self) -> str:
        return "; ".join(map(str, self.summary.provenance.changelog))


@dataclass(frozen=True)
class Trend:
    key: PointKey
    config_key: str
    samples: tuple[TrendRun, ...]  # oldest first

    @property
    def change(self) -> float:
        return self.samples[-1].throughput / self.samples[0].throughput - 1


def _trend(runs: list[Summary]) -> Trend:
    values = [run.throughput or 0 for run in runs]
    noise = history_noise(values)
    smallest_step = max(DEFAULT_TOLERANCE, _STEP_SDS * math.sqrt(2) * (noise.share if noise else DEFAULT_NOISE))
    samples = [TrendRun(runs[0], values[0], None, is_step=False)]
    for run, (before, after) in zip(runs[1:], pairwise(values), strict=True):
        samples.append(TrendRun(run, after, after / before - 1, abs(math.log(after / before)) > smallest_step))
    return Trend(runs[-1].key, runs[-1].provenance.config_key, tuple(samples))


def trends(summaries: Iterable[Summary]) -> list[Trend]:
    """A trend for every point with a dated, valid measurement. Estimates serve only where no run has a throughput."""
    dated = (summary for summary in summaries if summary.measured and summary.date and summary.throughput)
    found = (_trend([run for run in runs if "tput_per_gpu" in run.metrics] or runs) for runs in points(dated))
    return sorted(found, key=lambda trend: trend.key)
