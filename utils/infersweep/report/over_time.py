"""Trends for people and for programs."""

from collections.abc import Sequence
from typing import Any

from infersweep.core.tables import format_csv
from infersweep.report.document import Block, Grid, Heading, Items, figure, percent
from infersweep.results.reading.identity import Identity, Series
from infersweep.results.trends import Trend, TrendRun

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_RUNS = 16
_SPARK_LEAST_RANGE = 0.2  # of the highest figure, so that noise does not look like a cliff
_SAMPLE_COLUMNS = ("config_key", "date", "version", "tput_per_gpu", "estimated", "change", "step", "changelog")


def _spark(trend: Trend) -> str:
    values = [sample.throughput for sample in trend.samples[-_SPARK_RUNS:]]
    span = max(max(values) - min(values), _SPARK_LEAST_RANGE * max(values))
    return "".join(_BARS[-1 - round((max(values) - value) / span * (len(_BARS) - 1))] for value in values)


def _row(trend: Trend) -> tuple[str, ...]:
    last, repeated = trend.samples[-1], len(trend.samples) > 1
    return (
        *(trend.identity.setup, str(trend.identity.conc), str(len(trend.samples)), last.record.date[:10]),
        "~" * bool(last.record.estimated_tput_per_gpu) + figure(last.throughput),
        *((percent(trend.change), _spark(trend)) if repeated else ("", "")),
    )


def _step(trend: Trend, sample: TrendRun) -> str:
    image = f" (image {sample.record.image})" if sample.record.image else ""
    where = f"{sample.record.date[:10]} {trend.identity.setup} conc {trend.identity.conc}"
    return f"{where} {percent(sample.change)}: {sample.cause or f'no changelog entry{image}'}"


def trend_blocks(trends: Sequence[Trend]) -> list[Block]:
    by_series: dict[Series, list[Trend]] = {}
    for trend in trends:
        by_series.setdefault(trend.identity.series, []).append(trend)
    blocks: list[Block] = []
    for series, members in by_series.items():
        header = ("layout", "conc", "runs", "latest", "tok/s/GPU", "since first", "trend")
        blocks += [Heading(str(series)), Grid(header, list(map(_row, members))).without_empty_columns()]
        steps = [(s.record.date, _step(trend, s)) for trend in members for s in trend.samples if s.is_step]
        blocks += [Items([text for _, text in sorted(steps, key=lambda step: step[0][:10])])] if steps else []
    return blocks or ["No valid measurements."]


def _sample_values(trend: Trend, sample: TrendRun) -> tuple[object, ...]:
    record = sample.record
    figures = (sample.throughput, bool(record.estimated_tput_per_gpu), sample.change, sample.is_step)
    return *trend.identity, record.config_key, record.date, record.image, *figures, sample.cause


def trend_lines(trends: Sequence[Trend]) -> list[dict[str, Any]]:
    """One line for each run of each point."""
    columns = (*Identity._fields, *_SAMPLE_COLUMNS)
    return [dict(zip(columns, _sample_values(t, sample), strict=True)) for t in trends for sample in t.samples]


def trend_csv(trends: Sequence[Trend]) -> str:
    return format_csv((*Identity._fields, *_SAMPLE_COLUMNS), (line.values() for line in trend_lines(trends)))
