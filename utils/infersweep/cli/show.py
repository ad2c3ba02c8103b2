"""`infersweep show`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infersweep.cli import reading
from infersweep.core.errors import InfersweepError
from infersweep.core.messages import count, warn
from infersweep.core.metrics import REQUEST_LATENCIES, STATISTICS

if TYPE_CHECKING:
    from infersweep.core.summary import ResultSet, Summary


def _admitted(summaries: Sequence["Summary"], options: Mapping[str, Any]) -> list["Summary"]:
    """Invalid and projected rows are shown only on request, and never dropped without a word."""
    from infersweep.results.query import admit

    kept, left_out = admit(summaries, invalid=options["invalid"], projected=options["projected"])
    for kind, number in left_out.items():
        warn(f"left out {count(number, f'{kind} point')}; --{kind} includes them")
    return kept


def _check_recorded(summaries: Sequence["Summary"], needed: Sequence[str], statistic: str) -> None:
    """A question about a figure that no row has is an error. A series that lacks it is named."""
    from infersweep.results.points import by_series
    from infersweep.results.query import unrecorded

    if lacking := unrecorded(summaries, needed, statistic):
        raise InfersweepError(lacking)
    for series, members in by_series(summaries).items():
        if lacking := unrecorded(members, needed, statistic):
            warn(f"left out {series}: {lacking}")


def _print_data(
    summaries: Sequence["Summary"], loaded: "ResultSet", prices: Mapping[str, float], form: str, why: bool
) -> None:
    from infersweep.formats.results_csv import flat_csv, flatten

    lines = [flatten(summary) for summary in summaries]
    for line, summary in zip(lines, summaries, strict=True) if why else ():
        found = summary.diagnosis or ()
        line["diagnosis"] = list(map(vars, found)) if form == "json" else "; ".join(map(str, found))
    if prices:
        for line, summary in zip(lines, summaries, strict=True):
            line[f"cost_per_{summary.key.work.lot_name}_{summary.key.work.noun}s"] = summary.cost(prices)
    if lacking := [each for each in loaded.shortfalls if each.kind != "skipped"]:
        warn(f"{count(len(lacking), 'planned point')} missing or invalid; --format table names them")
    if form == "json":
        reading.echo_json(lines)
    else:
        click.echo(flat_csv(lines), nl=False)


@click.command()
@click.argument("inputs", nargs=-1, required=True, type=reading.PATH)
@reading.filter_options
@click.option("--min-interactivity", "--interactivity", type=reading.Amount(), help="Limit: tokens a second per user.")
@click.option("--max-ttft-ms", type=reading.Amount("ms"), help="Limit: time to first token.")
@click.option("--max-tpot-ms", type=reading.Amount("ms"), help="Limit: time per output token.")
@click.option("--max-e2el-ms", type=reading.Amount("ms"), help="Limit: end-to-end latency.")
@click.option("--statistic", type=click.Choice(STATISTICS), help="Of latencies.  [default: median, else mean]")
@click.option("--frontier", is_flag=True, help="Only the points on each series' Pareto frontier.")
@click.option("--latest", is_flag=True, help="Only the newest measurement of each point.")
@click.option("--invalid", is_flag=True, help="Include invalid rows.")
@click.option("--projected", is_flag=True, help="Include projected rows.")
@click.option("--why", is_flag=True, help="Say what holds each point back, and what to try.")
@reading.price_option
@reading.format_option("table", "csv", "json", "markdown")
def command(inputs: tuple[Path, ...], form: str, **options: Any) -> None:
    """Print results as a table. With a limit, print each series' best throughput per GPU within it.

    Limits and --frontier go by the newest measurement of each point.

    An input is a run folder, an agg_bmk.json, a single row, a CSV, a history file, or the result of `bench`, vLLM's or
    SGLang's benchmark, AIPerf or GuideLLM.

    \b
    Example:
      infersweep show results/run-1
      infersweep show agg_bmk.json --model dsr1 --workload 8k1k --min-interactivity 50
    """
    from infersweep.core.summary import TYPICAL
    from infersweep.report import listing
    from infersweep.report.document import as_markdown, as_text
    from infersweep.results import query
    from infersweep.results.loading import load
    from infersweep.results.points import group, latest
    from infersweep.results.trends import latest_scores

    loaded = reading.filters_of(options).apply(load(*inputs))
    reading.warn_of(loaded)
    dated = len({summary.day for summary in loaded.summaries}) > 1
    view = listing.View(options["statistic"] or TYPICAL, reading.prices_of(options["prices"], loaded.summaries), dated)
    max_ms = {name: limit for name in REQUEST_LATENCIES if (limit := options[f"max_{name}_ms"]) is not None}
    limits = query.Limits(view.statistic, options["min_interactivity"], max_ms)
    summaries = _admitted(loaded.summaries, options)
    summaries = latest(summaries) if options["latest"] or options["frontier"] or limits else summaries
    _check_recorded(summaries, limits.quantities, view.statistic)
    for work, own in group(summaries, lambda summary: summary.key.work).items():
        if options["frontier"]:
            _check_recorded(own, [work.pace], view.statistic)
        elif options["statistic"] and not limits and (lacking := query.unrecorded(own, work.latencies, view.statistic)):
            warn(lacking)
    summaries = query.on_frontier(summaries, view.statistic) if options["frontier"] else summaries
    chosen = query.best(summaries, limits) if limits else summaries
    if form in ("csv", "json"):
        return _print_data(chosen, loaded, view.prices, form, options["why"])
    blocks = listing.winners(chosen, summaries, limits, view) if limits else listing.curves(chosen, view)
    blocks += [
        *(listing.reasons_why(chosen) if options["why"] else ()),
        *listing.scores(latest_scores(loaded.scores)),
        *listing.warnings(chosen, loaded.scores),
        *listing.shortfalls(loaded.gaps),
    ]
    return click.echo((as_text if form == "table" else as_markdown)(blocks or ["No results."]), nl=False)
