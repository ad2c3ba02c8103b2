"""Trends for people and for programs."""

from collections.abc import Iterable, Iterator, Sequence

from infersweep.core.messages import count
from infersweep.core.metrics import WORKS
from infersweep.core.point_key import PointKey
from infersweep.core.summary import ChangelogNote, Summary
from infersweep.core.tables import format_csv
from infersweep.core.workloads import work_of
from infersweep.report.document import Block, Grid, Heading, Items, percent
from infersweep.report.listing import throughput_text
from infersweep.results.points import group
from infersweep.results.trends import FIGURES, THROUGHPUT, ScoreRun, Trend, TrendRun

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_RUNS = 16
_SPARK_LEAST_RANGE = 0.2  # of the highest figure, so that noise does not look like a cliff
_SAMPLE_COLUMNS = (
    "config_key",
    "date",
    "version",
    "tput_per_gpu",
    "estimated",
    "change",
    "step",
    "changelog",
    "other_steps",
    "images_per_gpu",
)


def _spark(trend: Trend) -> str:
    values = [sample.moves[THROUGHPUT].value for sample in trend.samples[-_SPARK_RUNS:]]
    span = max(max(values) - min(values), _SPARK_LEAST_RANGE * max(values))
    return "".join(_BARS[-1 - round((max(values) - value) / span * (len(_BARS) - 1))] for value in values)


def _row(trend: Trend) -> tuple[str, ...]:
    last, repeated = trend.samples[-1], len(trend.samples) > 1
    return (
        *(trend.key.setup, trend.key.rung.number, str(len(trend.samples)), last.summary.day),
        throughput_text(last.summary),
        *((percent(trend.change), _spark(trend)) if repeated else ("", "")),
    )


def _moves(sample: TrendRun, names: Iterable[str]) -> str:
    """Throughput goes without its name."""
    steps = ((name, sample.moves[name]) for name in names if name in sample.steps)
    return ", ".join(
        ("" if name == THROUGHPUT else f"{FIGURES[name].label} ") + percent(move.change) for name, move in steps
    )


def _causes(notes: Iterable[ChangelogNote]) -> str:
    return "; ".join(map(str, notes))


def _step(trend: Trend, sample: TrendRun) -> str:
    image = f" (image {sample.summary.provenance.image})" if sample.summary.provenance.image else ""
    after = f", after {count(len(sample.failed_before), 'failed run')}" if sample.failed_before else ""
    where = f"{sample.summary.day} {trend.key.setup} {trend.key.rung}"
    return f"{where} {_moves(sample, FIGURES)}{after}: {_causes(sample.causes) or f'no changelog entry{image}'}"


def _failure(run: Summary) -> str:
    entries = f" ({_causes(run.provenance.changelog)})" if run.provenance.changelog else ""
    return f"{run.day or 'undated'} {run.key.setup} {run.key.rung} failed with {run.reasons[0].code}{entries}"


def _score_blocks(trends: Sequence[Sequence[ScoreRun]]) -> Iterator[Block]:
    for name, members in group(trends, lambda runs: runs[0].score.series_name).items():
        latest = [(runs[-1].score, len(runs)) for runs in members]
        rows = [
            (each.task, each.key.setup, str(each.key.conc), str(n), each.date[:10], each.percent) for each, n in latest
        ]
        yield from (Heading(f"Evals of {name}"), Grid(("task", "layout", "conc", "runs", "latest", "score"), rows))
        steps = [
            f"{score.date[:10]} {score.task} {percent(move.change)}, to {move.value:.1%}: "
            + (_causes(causes) or "no changelog entry")
            for runs in members
            for score, move, causes in runs
            if move.is_step
        ]
        yield from [Items(sorted(steps))] if steps else []


def trend_blocks(
    trends: Sequence[Trend], failed: Sequence[Summary] = (), scores: Sequence[Sequence[ScoreRun]] = ()
) -> list[Block]:
    blocks: list[Block] = []
    by_series, failures = group(trends, lambda trend: trend.key.series), group(failed, lambda run: run.key.series)
    for series in sorted({*by_series, *failures}):
        members = by_series.get(series, [])
        rung = members[0].key.rung.kind if members else ""
        header = ("layout", rung, "runs", "latest", work_of(series.workload).heading, "since first", "trend")
        blocks += [
            Heading(str(series)),
            *([Grid(header, list(map(_row, members))).without_empty_columns()] if members else []),
        ]
        lines = [_step(trend, sample) for trend in members for sample in trend.samples if _moves(sample, FIGURES)]
        lines += map(_failure, failures.get(series, ()))
        blocks += [Items(sorted(lines, key=lambda line: line[:10]))] if lines else []
    return [*blocks, *_score_blocks(scores)] or ["No valid measurements."]


def _sample_values(trend: Trend, sample: TrendRun) -> tuple[object, ...]:
    summary, (value, change, is_step) = sample.summary, sample.moves[THROUGHPUT]
    tokens, images = (value if trend.key.work is work else None for work in WORKS)
    figures = (tokens, bool(summary.estimated_tput_per_gpu), change, is_step)
    why = (_causes(sample.causes), _moves(sample, (name for name in FIGURES if name != THROUGHPUT)))
    return *trend.key, summary.provenance.config_key, summary.date, summary.provenance.image, *figures, *why, images


def trend_lines(trends: Sequence[Trend]) -> list[dict[str, object]]:
    """One line for each run of each point."""
    columns = (*PointKey._fields, *_SAMPLE_COLUMNS)
    return [dict(zip(columns, _sample_values(t, sample), strict=True)) for t in trends for sample in t.samples]


def trend_csv(trends: Sequence[Trend]) -> str:
    return format_csv((*PointKey._fields, *_SAMPLE_COLUMNS), (line.values() for line in trend_lines(trends)))
