"""`infersweep show`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infersweep.cli import reading
from infersweep.core.errors import InfersweepError
from infersweep.core.messages import count, warn

if TYPE_CHECKING:
    from infersweep.results.reading.records import Record
    from infersweep.results.reading.sources import Loaded

_STATISTICS = ("median", "mean", "p75", "p90", "p95", "p99", "p99.9")


def _admitted(records: Sequence["Record"], options: Mapping[str, Any]) -> list["Record"]:
    """Invalid and projected rows are shown only on request, and never dropped without a word."""
    from infersweep.results.reading.records import admit

    kept, left_out = admit(records, invalid=options["invalid"], projected=options["projected"])
    for kind, number in left_out.items():
        warn(f"left out {count(number, f'{kind} point')}; --{kind} includes them")
    return kept


def _check_recorded(records: Sequence["Record"], needed: Sequence[str], statistic: str) -> None:
    """A question about a figure that no row has is an error. A series that lacks it is named."""
    from infersweep.results.frontier import by_series
    from infersweep.results.reading.query import unrecorded

    if lacking := unrecorded(records, needed, statistic):
        raise InfersweepError(lacking)
    for series, members in by_series(records).items():
        if lacking := unrecorded(members, needed, statistic):
            warn(f"left out {series}: {lacking}")


def _print_data(records: Sequence["Record"], loaded: "Loaded", prices: Mapping[str, float], form: str) -> None:
    from infersweep.results.reading.flat import flat_csv, flatten
    from infersweep.results.reading.metrics import cost_per_million

    lines = [flatten(record) for record in records]
    for line, record in zip(lines, records, strict=True) if prices else ():
        price, throughput = prices.get(record.identity.hardware), record.throughput
        line["cost_per_million_tokens"] = cost_per_million(price, throughput) if price and throughput else None
    if loaded.shortfalls:
        warn(f"{count(len(loaded.shortfalls), 'planned point')} missing or invalid; --format table names them")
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
@click.option("--statistic", type=click.Choice(_STATISTICS), help="Of latencies.  [default: median, else mean]")
@click.option("--frontier", is_flag=True, help="Only the points on each series' Pareto frontier.")
@click.option("--latest", is_flag=True, help="Only the newest measurement of each point.")
@click.option("--invalid", is_flag=True, help="Include invalid rows.")
@click.option("--projected", is_flag=True, help="Include projected rows.")
@reading.price_option
@reading.format_option("table", "csv", "json", "markdown")
def command(inputs: tuple[Path, ...], form: str, **options: Any) -> None:
    """Print results as a table. With a limit, print each series' best throughput per GPU within it.

    Limits and --frontier go by the newest measurement of each point.

    An input is a run folder, an agg_bmk.json, a single row, a CSV or a history file.

    \b
    Example:
      infersweep show results/run-1
      infersweep show agg_bmk.json --model dsr1 --workload 8k1k --min-interactivity 50
    """
    from infersweep.report import listing
    from infersweep.report.document import as_markdown, as_text
    from infersweep.results.reading import query
    from infersweep.results.reading.points import latest
    from infersweep.results.reading.records import TYPICAL
    from infersweep.results.reading.sources import load

    loaded = reading.filters_of(options).apply(load(*inputs))
    reading.warn_of(loaded)
    dated = len({record.date[:10] for record in loaded.records}) > 1
    view = listing.View(options["statistic"] or TYPICAL, reading.prices_of(options["prices"], loaded.records), dated)
    max_ms = {name: limit for name in ("ttft", "tpot", "e2el") if (limit := options[f"max_{name}_ms"]) is not None}
    limits = query.Limits(view.statistic, options["min_interactivity"], max_ms)
    records = _admitted(loaded.records, options)
    if needed := [*limits.quantities, *(["intvty"] if options["frontier"] else [])]:
        records = latest(records)
        _check_recorded(records, needed, view.statistic)
    elif options["statistic"] and (lacking := query.unrecorded(records, ("ttft", "tpot"), view.statistic)):
        warn(lacking)
    records = latest(records) if options["latest"] and not needed else records
    records = query.on_frontier(records, view.statistic) if options["frontier"] else records
    chosen = query.best(records, limits) if limits else records
    if form in ("csv", "json"):
        return _print_data(chosen, loaded, view.prices, form)
    blocks = listing.winners(chosen, records, limits, view) if limits else listing.curves(chosen, view)
    blocks += [*listing.scores(loaded.scores), *listing.warnings(chosen, loaded.scores), *listing.gaps(loaded.gaps)]
    return click.echo((as_text if form == "table" else as_markdown)(blocks or ["No results."]), nl=False)
