"""Results as tables for people: a table for each curve, then eval scores, then what is missing."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from infersweep.core.job import Plan
from infersweep.core.messages import count
from infersweep.core.metrics import METRICS, REQUEST_LATENCIES, TOKENS, Metric
from infersweep.core.point_key import PointKey
from infersweep.core.result import Reason, Result
from infersweep.core.secrets import redact
from infersweep.core.summary import TYPICAL, EvalScore, Shortfall, Summary
from infersweep.report.document import Block, Grid, Heading, Items, as_text, figure, shortened
from infersweep.results.frontier import frontier, throughput_at
from infersweep.results.points import by_series, group, varying
from infersweep.results.query import Limits, unrecorded
from infersweep.results.significance import repeat_noise
from infersweep.results.summaries import summarize_run

_MAX_REASON = 300
_GPU_BOUND = ("prefill_bound", "decode_bound")
_WIDE_FACTOR, _WIDE_S = 2, 0.02
_FURTHER_METRICS = [metric for metric in METRICS.values() if metric.heading]


@dataclass(frozen=True)
class View:
    statistic: str = TYPICAL
    prices: Mapping[str, float] = field(default_factory=dict)  # of a GPU-hour, by hardware
    dated: bool = False  # the rows are of several days, so each says its own


def throughput_text(summary: Summary) -> str:
    return ("~" if summary.estimated_tput_per_gpu else "") + figure(summary.throughput)


def _throughput(summary: Summary) -> str:
    noise = repeat_noise(summary.throughputs)
    error = f" ±{noise.share:.1%}" if noise else _error(summary, summary.key.work.throughput)
    return throughput_text(summary) + error


def _luck(summary: Summary) -> str:
    return f"±{summary.minutes.luck:.0%}" if summary.minutes and summary.minutes.luck is not None else ""


def _error(summary: Summary, metric: str) -> str:
    if not (interval := summary.intervals.get(metric)) or not (value := summary.metrics.get(metric)):
        return ""
    error = interval.error(value)
    return " ±?" if math.isinf(error) else f" ±{error:.0%}" if error >= 0.0995 else f" ±{error:.1%}"


def _is_mean(summary: Summary, view: View) -> bool:
    return view.statistic == TYPICAL and "mean_tpot" in summary.metrics and "median_tpot" not in summary.metrics


def _latency(summary: Summary, quantity: str, view: View) -> str:
    value = summary.statistic(quantity, view.statistic)
    name = f"{'median' if view.statistic == TYPICAL else view.statistic}_{quantity}"
    return figure(value and value * METRICS[name].unit_scale) + (_error(summary, name) if quantity != "intvty" else "")


def _metric(summary: Summary, metric: Metric) -> str:
    value = summary.metrics.get(metric.name)
    return figure(value and value * metric.unit_scale)


def _interactivity(summary: Summary, view: View) -> str:
    return _latency(summary, "intvty", view) + ("*" if _is_mean(summary, view) else "")


def _cost(summary: Summary, view: View) -> str:
    return figure(summary.cost(view.prices))


def _mark(summary: Summary) -> str:
    return ("one-off" if summary.provenance.one_off else "") if summary.measured else summary.verdict


def _curve(summaries: Sequence[Summary], view: View) -> Grid:
    alike = [rows for rows in group(summaries, lambda summary: summary.key).values() if len(rows) > 1]
    details = sorted({name for rows in alike for name in varying(rows, blanks=True)})
    dates = view.dated or any(len({summary.day for summary in rows}) > 1 for rows in alike)
    further, work = [metric.heading for metric in _FURTHER_METRICS], summaries[0].key.work
    header = (
        "layout",
        summaries[0].key.rung.kind,
        work.heading,
        "draw",
        "tok/s/user",
        "TTFT ms",
        "TPOT ms",
        "E2EL s",
        *further,
        work.cost_heading,
        "date",
    )
    rows = [
        (
            *(summary.key.setup, summary.key.rung.number, _throughput(summary), _luck(summary)),
            _interactivity(summary, view),
            *(_latency(summary, name, view) for name in REQUEST_LATENCIES),
            *(_metric(summary, metric) for metric in _FURTHER_METRICS),
            *(_cost(summary, view), summary.day if dates else "", *summary.details(details), _mark(summary)),
        )
        for summary in sorted(summaries, key=lambda summary: (summary.key.ladder_order, summary.date))
    ]
    return Grid((*header, *details, "verdict"), rows).without_empty_columns()


def _is_thin(summary: Summary, statistic: str) -> bool:
    """Whether it has too few requests for any to lie beyond the percentile."""
    requests = summary.ttft_samples
    return bool(requests and statistic.startswith("p") and round(requests * (100 - float(statistic[1:])), 6) < 100)


def _legend(summaries: Sequence[Summary], view: View) -> list[Block]:
    statistic = "median" if view.statistic == TYPICAL else view.statistic
    notes = [f"Latencies: {statistic}."]
    if any(summary.key.work is TOKENS for summary in summaries):
        notes = ["tok/s/GPU counts input and output tokens.", f"Latencies and interactivity: {statistic}."]
    if thin := sum(_is_thin(summary, view.statistic) for summary in summaries):
        notes.append(f"With so few requests, that is about the slowest one in {count(thin, 'point')}.")
    if any(_is_mean(summary, view) for summary in summaries):
        notes.append("* The mean, as the row has no median.")
    if any(len(summary.throughputs) > 1 for summary in summaries):
        notes.append("± is the standard deviation over repeats.")
    if any(summary.intervals for summary in summaries):
        notes.append("Of a steady point, ± is the 95% interval within its run, and ±? is one that has too few samples.")
    if any(map(_luck, summaries)):
        notes.append('"draw" is how far other sessions could move a replay\'s throughput (95%).')
    if any(summary.estimated_tput_per_gpu for summary in summaries):
        notes.append("~ Estimated from latencies, as the row has no throughput.")
    return [" ".join(notes), *_opening_note(summaries)] if summaries else []


def _opening_note(summaries: Sequence[Summary]) -> list[Block]:
    """Point out where the classic method's tail is that of its opening burst."""
    pairs = ((each, each.metrics.get("p99_ttft", 0), each.after_opening.get("p99_ttft")) for each in summaries)
    wide = [
        (whole / later, each, whole, later)
        for each, whole, later in pairs
        if later and whole > max(_WIDE_FACTOR * later, later + _WIDE_S)
    ]
    if not wide:
        return []
    _, summary, whole, later = max(wide, key=lambda each: each[0])
    return [
        f"In {count(len(wide), 'point')}, p99 TTFT is that of the opening wave, whose requests all start at once. At "
        f"{summary.key.rung} it is {figure(1000 * whole)} ms, and {figure(1000 * later)} ms without that wave. "
        "--method steady measures the running server."
    ]


def curves(summaries: Sequence[Summary], view: View) -> list[Block]:
    tables = ((Heading(str(series)), _curve(members, view)) for series, members in by_series(summaries).items())
    return [*(block for table in tables for block in table), *_legend(summaries, view)]


def _stack(key: PointKey) -> str:
    return str(key.series._replace(model="", workload=""))


def _settings(summary: Summary, others: Sequence[Summary]) -> str:
    """What tells it from the other rows of its key."""
    names = sorted(varying([other for other in others if other.key == summary.key], blanks=True))
    return ", ".join(f"{name} {text}" for name, text in zip(names, summary.details(names), strict=True) if text)


def winners(best: Sequence[Summary], candidates: Sequence[Summary], limits: Limits, view: View) -> list[Block]:
    """The answer to "what is the most throughput within these limits?", for each model and workload."""
    series = by_series(candidates)
    at = None if limits.max_ms else limits.min_interactivity

    def row(summary: Summary) -> tuple[str, ...]:
        curve = frontier(series[summary.key.series], view.statistic) if summary.measured else ()
        return (
            *(
                _stack(summary.key),
                summary.key.setup,
                summary.key.rung.number if summary.key.rung.kind == "conc" else str(summary.key.rung),
            ),
            *(_throughput(summary), _interactivity(summary, view), figure(throughput_at(curve, at) if at else None)),
            *(_latency(summary, "ttft", view) if limits.max_ms else "", _cost(summary, view)),
            *(_latency(summary, "e2el", view) if "e2el" in limits.max_ms else "", summary.day if view.dated else ""),
            *(_settings(summary, series[summary.key.series]), _mark(summary)),
        )

    blocks: list[Block] = [f"Best throughput per GPU with {limits}"]
    for (model, workload), members in group(best, lambda summary: summary.key[:2]).items():
        work = members[0].key.work
        header = ("series", "layout", "conc", work.heading, "tok/s/user", "on curve", "TTFT ms", work.cost_heading)
        grid = Grid((*header, "E2EL s", "date", "with", "verdict"), list(map(row, members))).without_empty_columns()
        blocks += [Heading(f"{model} {workload}"), grid]
    judged = {name for name, members in series.items() if not unrecorded(members, limits.quantities, view.statistic)}
    if unmet := [str(name) for name in judged - {summary.key.series for summary in best}]:
        blocks += [Heading("No point within the limits"), Items(shortened(sorted(unmet), 10))]
    if any(isinstance(block, Grid) and "on curve" in block.header for block in blocks):
        blocks.append(f'"on curve" is the frontier\'s throughput at exactly {at:g} tok/s/user, interpolated.')
    return blocks + _legend(best, view)


def scores(found: Sequence[EvalScore]) -> list[Block]:
    blocks: list[Block] = []
    for name in sorted({score.series_name for score in found}):
        rows = [
            (
                *(score.task, score.key.setup, str(score.key.conc), score.percent, score.gate),
                *(str(score.answers.get(kind, "")) for kind in ("truncated", "errored")),
            )
            for score in found
            if score.series_name == name
        ]
        grid = Grid(("task", "layout", "conc", "score", "gate", "truncated", "errored"), rows)
        blocks += [Heading(f"Evals of {name}"), grid.without_empty_columns()]
    return blocks


def _brief(reason: Reason) -> str:
    """Cut a reason to its first line, which says what happened. A log's tail may follow it."""
    line = str(reason.headline)
    return line if len(line) <= _MAX_REASON else line[:_MAX_REASON] + "..."


def warning_lines(summaries: Iterable[Summary], scored: Iterable[EvalScore] = ()) -> list[str]:
    """List the warnings, in one line for a ladder that has the same on several points."""
    concs = defaultdict(list)
    for summary in sorted(
        (summary for summary in summaries if summary.warnings), key=lambda summary: summary.key.ladder_order
    ):
        for warning in summary.warnings:
            concs[f"{summary.key.series} {summary.key.setup} {summary.key.rung.kind}", _brief(warning)].append(
                summary.key.rung.number
            )
    for score in scored:
        for warning in score.warnings:
            concs[f"{score.task} of {score.series_name} conc", _brief(warning)].append(str(score.key.conc))
    return [f"{ladder} {', '.join(each)}: {warning}" for (ladder, warning), each in concs.items()]


def warnings(summaries: Iterable[Summary], scored: Iterable[EvalScore] = (), most: int | None = None) -> list[Block]:
    lines = warning_lines(summaries, scored)
    return [Heading(count(len(lines), "warning")), Items(shortened(lines, most))] if lines else []


def reasons_why(summaries: Iterable[Summary], every: bool = True) -> list[Block]:
    """List each point's diagnosis. Unless `every` is asked for, GPUs that merely work are not worth a line."""
    blocks: list[Block] = []
    for series, members in by_series(each for each in summaries if each.measured).items():
        lines, advice = [], dict[str, str]()
        for summary in sorted(members, key=lambda each: (each.key.ladder_order, each.date)):
            found = [each for each in summary.diagnosis or () if every or each.code not in _GPU_BOUND]
            said = [f"{each.code}: {each.evidence}" for each in found] or ([_nothing_found(summary)] if every else [])
            lines += [f"{summary.key.setup} {summary.key.rung}: {text}" for text in said]
            advice |= {each.code: f"For {each.code}, try {each.advice}" for each in found if each.advice}
        blocks += [Heading(f"Why {series} is no faster"), Items([*lines, *advice.values()])] if lines else []
    return blocks


def _nothing_found(summary: Summary) -> str:
    if summary.diagnosis is None:
        return "no diagnosis was made"
    share = summary.metrics.get("roofline_share")
    return "nothing stands out" + (f"; it reached {share:.0%} of the roofline" if share else "")


def shortfalls(found: Sequence[Shortfall], most: int | None = None) -> list[Block]:
    blocks: list[Block] = []
    dated = len({each.day for each in found} - {""}) > 1
    for kind in ("invalid", "missing", "incomplete", "skipped"):
        concs = defaultdict(list)  # a ladder that failed for one reason is one line
        for shortfall in (shortfall for shortfall in found if shortfall.kind == kind):
            ladder = f"{shortfall.day if dated else ''} {shortfall.ladder} {shortfall.key.rung.kind}".lstrip()
            concs[ladder, "; ".join(map(_brief, shortfall.reasons))].append(shortfall.key.rung.number)
        lines = [f"{ladder} {', '.join(each)}: {reasons}" for (ladder, reasons), each in concs.items()]
        if lines:
            blocks += [Heading(count(sum(map(len, concs.values())), f"{kind} point")), Items(shortened(lines, most))]
    return blocks


def run_table(plan: Plan, results: Sequence[Result]) -> str:
    """Make the table that ends every run."""
    loaded = summarize_run(plan, results)
    kinds = Counter(each.kind for each in loaded.shortfalls)
    planned = len({point.fingerprint for point in plan.points}) - kinds["skipped"]
    skipped = f", and {kinds['skipped']:,} skipped" if kinds["skipped"] else ""
    blocks = [
        *curves([summary for summary in loaded.summaries if summary.valid], View()),
        *reasons_why(loaded.summaries, every=False),
        *scores(loaded.scores),
        *warnings(loaded.summaries, loaded.scores),
        *shortfalls(loaded.gaps),
        f"{planned - kinds['missing'] - kinds['invalid']:,} of {count(planned, 'point')} valid{skipped}.",
    ]
    return redact(as_text(blocks))
