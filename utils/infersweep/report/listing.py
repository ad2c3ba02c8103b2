"""Results as tables for people: a table for each curve, then eval scores, then what is missing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from infersweep.core.messages import count
from infersweep.report.document import Block, Grid, Heading, Items, figure, shortened
from infersweep.results.frontier import by_series, frontier, throughput_at
from infersweep.results.reading.gaps import Gap
from infersweep.results.reading.identity import Identity
from infersweep.results.reading.metrics import cost_per_million, number_in, section
from infersweep.results.reading.points import group, varying
from infersweep.results.reading.query import Limits, unrecorded
from infersweep.results.reading.records import TYPICAL, Record
from infersweep.results.reading.scores import Score
from infersweep.results.significance import repeat_noise

_LONGEST_REASON = 300


@dataclass(frozen=True)
class View:
    statistic: str = TYPICAL
    prices: Mapping[str, float] = field(default_factory=dict)  # of a GPU-hour, by hardware
    dated: bool = False  # the rows are of several days, so each says its own


def _throughput(record: Record) -> str:
    noise = repeat_noise(record.repeats("tput_per_gpu"))
    return (
        "~" * bool(record.estimated_tput_per_gpu)
        + figure(record.throughput)
        + (f" ±{noise.share:.1%}" if noise else "")
    )


def _is_mean(record: Record, view: View) -> bool:
    return view.statistic == TYPICAL and "mean_tpot" in record.metrics and "median_tpot" not in record.metrics


def _latency(record: Record, name: str, view: View, scale: float = 1) -> str:
    value = record.statistic(name, view.statistic)
    return figure(value and value * scale)


def _interactivity(record: Record, view: View) -> str:
    return _latency(record, "intvty", view) + "*" * _is_mean(record, view)


def _cost(record: Record, view: View) -> str:
    price = view.prices.get(record.identity.hardware)
    return figure(cost_per_million(price, record.throughput)) if price and record.throughput else ""


def _mark(record: Record) -> str:
    return "" if record.measured else record.verdict


def _curve(records: Sequence[Record], view: View) -> Grid:
    alike = [rows for rows in group(records, lambda record: record.identity).values() if len(rows) > 1]
    details = sorted({name for rows in alike for name in varying(rows, blanks=True)})
    dates = view.dated or any(len({record.date[:10] for record in rows}) > 1 for rows in alike)
    header = ("layout", "conc", "tok/s/GPU", "tok/s/user", "TTFT ms", "E2EL s", "J/out tok", "$/M tok", "date")
    rows = [
        (
            *(record.identity.setup, str(record.identity.conc), _throughput(record), _interactivity(record, view)),
            *(_latency(record, "ttft", view, 1000), _latency(record, "e2el", view)),
            *(figure(record.metrics.get("joules_per_output_token")), _cost(record, view)),
            *(record.date[:10] * dates, *record.details(details), _mark(record)),
        )
        for record in sorted(records, key=lambda record: (record.identity, record.date))
    ]
    return Grid((*header, *details, "verdict"), rows).without_empty_columns()


def _is_thin(record: Record, statistic: str) -> bool:
    """Whether it has too few requests for any to lie beyond the percentile."""
    requests = number_in(section(record.ours, "samples").get("ttft"))
    return bool(requests and statistic.startswith("p") and round(requests * (100 - float(statistic[1:])), 6) < 100)


def _legend(records: Sequence[Record], view: View) -> list[Block]:
    notes = [f"Latencies and interactivity: {'median' if view.statistic == TYPICAL else view.statistic}."]
    if thin := sum(_is_thin(record, view.statistic) for record in records):
        notes.append(f"With so few requests, that is about the slowest one in {count(thin, 'point')}.")
    if any(_is_mean(record, view) for record in records):
        notes.append("* The mean, as the row has no median.")
    if any(len(record.repeats("tput_per_gpu")) > 1 for record in records):
        notes.append("± is the standard deviation over repeats.")
    if any(record.estimated_tput_per_gpu for record in records):
        notes.append("~ Estimated from latencies, as the row has no throughput.")
    return [" ".join(notes)] if records else []


def curves(records: Sequence[Record], view: View) -> list[Block]:
    tables = ((Heading(str(series)), _curve(members, view)) for series, members in by_series(records).items())
    return [*(block for table in tables for block in table), *_legend(records, view)]


def _stack(identity: Identity) -> str:
    return str(identity.series._replace(model="", workload=""))


def _settings(record: Record, others: Sequence[Record]) -> str:
    """What tells it from the other rows of its identity."""
    names = sorted(varying([other for other in others if other.identity == record.identity], blanks=True))
    return ", ".join(f"{name} {text}" for name, text in zip(names, record.details(names), strict=True) if text)


def winners(best: Sequence[Record], candidates: Sequence[Record], limits: Limits, view: View) -> list[Block]:
    """The answer to "what is the most throughput within these limits?", for each model and workload."""
    series = by_series(candidates)
    at = None if limits.max_ms else limits.min_interactivity

    def row(record: Record) -> tuple[str, ...]:
        curve = frontier(series[record.identity.series], view.statistic) if record.measured else ()
        return (
            *(_stack(record.identity), record.identity.setup, str(record.identity.conc)),
            *(_throughput(record), _interactivity(record, view), figure(throughput_at(curve, at) if at else None)),
            *(_latency(record, "ttft", view, 1000) * bool(limits.max_ms), _cost(record, view)),
            *(_latency(record, "e2el", view) * ("e2el" in limits.max_ms), record.date[:10] * view.dated),
            *(_settings(record, series[record.identity.series]), _mark(record)),
        )

    header = ("series", "layout", "conc", "tok/s/GPU", "tok/s/user", "on curve", "TTFT ms", "$/M tok", "E2EL s")
    blocks: list[Block] = [f"Best throughput per GPU with {limits}"]
    for (model, workload), members in group(best, lambda record: record.identity[:2]).items():
        grid = Grid((*header, "date", "with", "verdict"), list(map(row, members))).without_empty_columns()
        blocks += [Heading(f"{model} {workload}"), grid]
    judged = {name for name, members in series.items() if not unrecorded(members, limits.quantities, view.statistic)}
    if unmet := [str(name) for name in judged - {record.identity.series for record in best}]:
        blocks += [Heading("No point within the limits"), Items(shortened(sorted(unmet), 10))]
    if any(isinstance(block, Grid) and "on curve" in block.header for block in blocks):
        blocks.append(f'"on curve" is the frontier\'s throughput at exactly {at:g} tok/s/user, interpolated.')
    return blocks + _legend(best, view)


def scores(found: Sequence[Score]) -> list[Block]:
    blocks: list[Block] = []
    for name in sorted({score.series_name for score in found}):
        rows = [
            (
                *(score.task, score.identity.setup, str(score.identity.conc), score.percent, score.gate),
                *(str(score.answers.get(kind, "")) for kind in ("truncated", "errored")),
            )
            for score in found
            if score.series_name == name
        ]
        grid = Grid(("task", "layout", "conc", "score", "gate", "truncated", "errored"), rows)
        blocks += [Heading(f"Evals of {name}"), grid.without_empty_columns()]
    return blocks


def _brief(reason: str) -> str:
    """The first line says what happened; a log's tail may follow it."""
    line = reason.strip().partition("\n")[0]
    return line if len(line) <= _LONGEST_REASON else line[:_LONGEST_REASON] + "..."


def warning_lines(records: Iterable[Record], scored: Iterable[Score] = ()) -> list[str]:
    """A ladder that has one warning on several points is one line."""
    concs = defaultdict(list)
    for record in sorted((record for record in records if record.warnings), key=lambda record: record.identity):
        for warning in record.warnings:
            concs[f"{record.identity.series} {record.identity.setup}", _brief(warning)].append(record.identity.conc)
    for score in scored:
        for warning in score.warnings:
            concs[f"{score.task} of {score.series_name}", _brief(warning)].append(score.identity.conc)
    return [f"{ladder} conc {', '.join(map(str, each))}: {warning}" for (ladder, warning), each in concs.items()]


def warnings(records: Iterable[Record], scored: Iterable[Score] = (), most: int | None = None) -> list[Block]:
    lines = warning_lines(records, scored)
    return [Heading(count(len(lines), "warning")), Items(shortened(lines, most))] if lines else []


def gaps(found: Sequence[Gap], most: int | None = None) -> list[Block]:
    blocks: list[Block] = []
    for kind in ("invalid", "missing", "incomplete"):
        concs = defaultdict(list)  # a ladder that failed for one reason is one line
        for gap in (gap for gap in found if gap.kind == kind):
            concs[gap.ladder, "; ".join(map(_brief, gap.reasons))].append(str(gap.identity.conc))
        lines = [f"{ladder} conc {', '.join(each)}: {reasons}" for (ladder, reasons), each in concs.items()]
        if lines:
            blocks += [Heading(count(sum(map(len, concs.values())), f"{kind} point")), Items(shortened(lines, most))]
    return blocks
