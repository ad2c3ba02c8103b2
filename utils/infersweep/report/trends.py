"""Trends for people and for programs."""

from collections.abc import Sequence

from infersweep.core.point_key import PointKey
from infersweep.core.tables import format_csv
from infersweep.report.document import Block, Grid, Heading, Items, percent
from infersweep.report.listing import throughput_text
from infersweep.results.points import group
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
        *(trend.key.setup, str(trend.key.conc), str(len(trend.samples)), last.summary.day),
        throughput_text(last.summary),
        *((percent(trend.change), _spark(trend)) if repeated else ("", "")),
    )


def _step(trend: Trend, sample: TrendRun) -> str:
    image = f" (image {sample.summary.provenance.image})" if sample.summary.provenance.image else ""
    where = f"{sample.summary.day} {trend.key.setup} conc {trend.key.conc}"
    return f"{where} {percent(sample.change)}: {sample.cause or f'no changelog entry{image}'}"


def trend_blocks(trends: Sequence[Trend]) -> list[Block]:
    blocks: list[Block] = []
    for series, members in group(trends, lambda trend: trend.key.series).items():
        header = ("layout", "conc", "runs", "latest", "tok/s/GPU", "since first", "trend")
        blocks += [Heading(str(series)), Grid(header, list(map(_row, members))).without_empty_columns()]
        steps = [(s.summary.date, _step(trend, s)) for trend in members for s in trend.samples if s.is_step]
        blocks += [Items([text for _, text in sorted(steps, key=lambda step: step[0][:10])])] if steps else []
    return blocks or ["No valid measurements."]


def _sample_values(trend: Trend, sample: TrendRun) -> tuple[object, ...]:
    summary = sample.summary
    figures = (sample.throughput, bool(summary.estimated_tput_per_gpu), sample.change, sample.is_step)
    return *trend.key, summary.provenance.config_key, summary.date, summary.provenance.image, *figures, sample.cause


def trend_lines(trends: Sequence[Trend]) -> list[dict[str, object]]:
    """One line for each run of each point."""
    columns = (*PointKey._fields, *_SAMPLE_COLUMNS)
    return [dict(zip(columns, _sample_values(t, sample), strict=True)) for t in trends for sample in t.samples]


def trend_csv(trends: Sequence[Trend]) -> str:
    return format_csv((*PointKey._fields, *_SAMPLE_COLUMNS), (line.values() for line in trend_lines(trends)))
