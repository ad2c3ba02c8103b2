"""A comparison for people and for programs."""

from collections import Counter
from collections.abc import Sequence

from infersweep.core.messages import count
from infersweep.core.metrics import Work
from infersweep.core.stored import FORMAT_VERSION
from infersweep.core.summary import Summary
from infersweep.core.workloads import work_of
from infersweep.report.document import Block, Grid, Heading, Items, percent, shortened
from infersweep.results.compare import CRITERIA, Comparison, Criterion, MetricChange, PointComparison, Shift
from infersweep.results.frontier_change import FrontierComparison
from infersweep.results.score_changes import ScoreChange
from infersweep.results.significance import ChangeVerdict, RelativeChange

_TITLES = {"interactivity": "tok/s/user", "ttft": "TTFT", "latency": "latency"}
_BASES = {
    "repeats": "repeats",
    "history": "earlier runs",
    "scatter": "the scatter of this sweep's own changes",
    "own interval": "each run's own interval, with an assumed noise of {noise:.1%} between runs",
    "noise floor": "an assumed noise of {noise:.1%} a run",
}


def _title(criterion: Criterion, work: Work) -> str:
    return _TITLES.get(criterion.name, work.heading)


def _headline(comparison: Comparison) -> str:
    counts = comparison.counts
    if not counts:
        return "The two sides have no valid point in common."
    tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in ChangeVerdict)
    overall = comparison.throughput_change
    drift = "" if overall is None else f" Throughput per GPU overall: {percent(overall)}."
    shifts = Counter(shift.verdict for shift in comparison.shifts)
    wholes = "".join(f" {number:,} series {verdict} as a whole." for verdict, number in shifts.items())
    return f"{count(counts.total(), 'point')} compared: {tally}.{wholes}{drift}"


def interval_text(change: RelativeChange) -> str:
    return f"{percent(change.low)} to {percent(change.high)}"


def _line(point: PointComparison) -> list[str]:
    lead = point.lead
    findings = [point.findings.get(measure.name) for measure in CRITERIA]
    changes = [("*" if each is lead else "") + percent(each.change.change) if each else "" for each in findings]
    interval = interval_text(lead.change) if lead else ""
    other = f"*{percent(lead.change.change)} {lead.metric}" if lead and lead not in findings else ""
    return [point.key.setup, point.key.rung.number, *changes, other, interval, point.verdict]


def _settings(summary: Summary) -> str:
    return ", ".join(f"{name} {text}" for name, text in summary.settings.items())


def _point_tables(points: Sequence[PointComparison], most: int | None) -> list[Block]:
    """With a bound on length, the worse points are the last to go."""
    ranked = sorted(points, key=lambda point: list(ChangeVerdict).index(point.verdict))
    kept = ranked if most is None else ranked[:most]
    crowded = Counter(point.key for point in points)
    tables: dict[str, list[PointComparison]] = {}
    for point in kept:
        summary = point.after.summary
        config = ", ".join(
            filter(None, (summary.provenance.config_key, _settings(summary) if crowded[point.key] > 1 else ""))
        )
        title = f"{point.key.series} ({config})" if config else str(point.key.series)
        tables.setdefault(title, []).append(point)
    blocks: list[Block] = []
    for title, members in tables.items():
        titles = (_title(criterion, members[0].key.work) for criterion in CRITERIA)
        header = ("layout", members[0].key.rung.kind, *titles, "other", "95% interval*", "verdict")
        lines = [_line(point) for point in sorted(members, key=lambda point: point.key.ladder_order)]
        blocks += [Heading(title), Grid(header, lines).without_empty_columns()]
    if left := Counter(point.verdict for point in ranked[len(kept) :]):
        blocks.append(f"Not listed: {', '.join(f'{number:,} {verdict}' for verdict, number in left.items())}.")
    return blocks


def shift_table(shifts: Sequence[Shift], most: int | None) -> list[Block]:
    rows = [
        (
            *(str(each.series), str(each.points), _title(each.criterion, work_of(each.series.workload))),
            *(percent(each.change.change), interval_text(each.change), each.verdict),
        )
        for each in sorted(
            shifts, key=lambda each: (each.verdict is not ChangeVerdict.WORSE, -abs(each.change.change))
        )[:most]
    ]
    grid = Grid(("series", "points", "figure", "change", "95% interval", "verdict"), rows)
    left = [f"Not listed: {len(shifts) - len(rows):,} series."] if len(shifts) > len(rows) else []
    return [Heading("Series whose points moved together, each too little to tell alone"), grid, *left] if rows else []


def _frontier_table(frontiers: Sequence[FrontierComparison], most: int | None) -> list[Block]:
    rows = [
        (
            *(str(each.series), f"{each.steps[0][0]:.0f}-{each.steps[-1][0]:.0f}"),
            *(percent(each.change.change), interval_text(each.change), percent(min(each.changes))),
        )
        for each in sorted(frontiers, key=lambda each: each.change.change)[:most]
    ]
    header = ("series", "tok/s/user", "mean", "95% interval", "worst")
    left = [f"Not listed: {count(len(frontiers) - len(rows), 'frontier')}."] if len(frontiers) > len(rows) else []
    return [Heading("Frontiers: throughput per GPU at equal interactivity"), Grid(header, rows), *left] if rows else []


def score_table(changes: Sequence[ScoreChange], most: int | None) -> list[Block]:
    rows = [
        (
            *(each.after.config_key or each.after.series_name, each.after.key.setup, each.after.task),
            *(each.before.percent, each.after.percent, f"{each.change * 100:+.1f}", each.verdict),
        )
        for each in sorted(changes, key=lambda each: each.change)[:most]
    ]
    grid = Grid(("of", "layout", "task", "before", "now", "points", "verdict"), rows)
    left = [f"Not listed: {count(len(changes) - len(rows), 'score')}."] if len(changes) > len(rows) else []
    return [Heading("Accuracy"), grid, *left] if rows else []


def _listed(title: str, lines: Sequence[str], most: int | None) -> list[Block]:
    return [Heading(f"{title} ({len(lines):,})"), Items(shortened(lines, most))] if lines else []


def _alone(summary: Summary) -> str:
    return f"{summary.key} {_settings(summary)}{'' if summary.valid else ' (invalid)'}"


def method(comparison: Comparison, repeats_by: str = "run --repeats") -> list[str]:
    bases = Counter(point.lead.basis for point in comparison.points if point.lead)
    sources = [f"{_BASES[basis].format(noise=comparison.noise)} ({count(n, 'point')})" for basis, n in bases.items()]
    text = (
        f"Intervals come from {' and '.join(sources)}. Better or worse takes a change of {comparison.tolerance:.1%} or"
        " more, and larger than chance would give among this many points."
    )
    if comparison.counts[ChangeVerdict.CANNOT_TELL]:
        text += f" More repeats ({repeats_by}) narrow the intervals."
    return [text] if bases else []


def comparison_blocks(comparison: Comparison, most: int | None = None) -> list[Block]:
    """`most` bounds the length of each list."""
    broken = [f"{each.key}: {'; '.join(map(str, each.reasons)).splitlines()[0][:200]}" for each in comparison.broken]
    shorter = most and most // 4
    return [
        _headline(comparison),
        *_listed("Caveats", comparison.caveats, shorter),
        *_listed("Worse: valid before, invalid or missing now", broken, most),
        *shift_table(comparison.shifts, shorter),
        *_point_tables(comparison.points, most),
        *score_table(comparison.scores, most),
        *_frontier_table(comparison.frontiers, shorter),
        *_listed("Only in the baseline", list(map(_alone, comparison.only_before)), shorter),
        *_listed("Without a valid baseline", list(map(_alone, comparison.only_after)), shorter),
        *(f"* The figure behind the verdict. {text}" for text in method(comparison)),
    ]


def _change_json(change: RelativeChange) -> dict[str, object]:
    return {"change": change.change, "interval": [change.low, change.high]}


def _finding_json(finding: MetricChange) -> dict[str, object]:
    return {
        **{"metric": finding.metric, "before": finding.before, "after": finding.after, **_change_json(finding.change)},
        **{"p_value": finding.change.p_value, "basis": finding.basis, "verdict": finding.verdict},
    }


def _shift_json(shift: Shift) -> dict[str, object]:
    moved = {"measure": shift.criterion.name, "points": shift.points, **_change_json(shift.change)}
    return {**shift.series._asdict(), **moved, "verdict": shift.verdict}


def _point_json(point: PointComparison) -> dict[str, object]:
    return {
        **point.key._asdict(),
        "config_key": point.after.summary.provenance.config_key,
        "images": [point.before.summary.provenance.image, point.after.summary.provenance.image],
        "verdict": point.verdict,
        **{name: _finding_json(finding) for name, finding in point.findings.items()},
    }


def _score_json(score: ScoreChange) -> dict[str, object]:
    figures = {"before": score.before.score, "after": score.after.score, "change": score.change}
    return {**score.after.key._asdict(), "task": score.after.task, **figures, "verdict": score.verdict}


def _frontier_json(frontier: FrontierComparison) -> dict[str, object]:
    steps = [dict(zip(("interactivity", "before", "after"), step, strict=True)) for step in frontier.steps]
    change = _change_json(frontier.change)
    return {**frontier.series._asdict(), "statistic": frontier.statistic, **change, "steps": steps}


def comparison_json(comparison: Comparison) -> dict[str, object]:
    return {
        "format_version": FORMAT_VERSION,
        "regressed": comparison.regressed,
        "checked": comparison.checked,
        "counts": {str(verdict): comparison.counts[verdict] for verdict in ChangeVerdict},
        "throughput_change": comparison.throughput_change,
        "noise_floor": comparison.noise,
        "tolerance": comparison.tolerance,
        "caveats": comparison.caveats,
        "points": list(map(_point_json, comparison.points)),
        "broken": [{**each.key._asdict(), "reasons": list(map(str, each.reasons))} for each in comparison.broken],
        "shifts": list(map(_shift_json, comparison.shifts)),
        "scores": list(map(_score_json, comparison.scores)),
        "frontiers": list(map(_frontier_json, comparison.frontiers)),
        "only_before": [summary.key._asdict() for summary in comparison.only_before],
        "only_after": [{**summary.key._asdict(), "valid": summary.valid} for summary in comparison.only_after],
    }
