"""`infersweep report`."""

from pathlib import Path
from typing import Any

import click

from infersweep.cli import reading
from infersweep.core.files import write_atomic
from infersweep.core.messages import count, say
from infersweep.core.outputs import refuse_to_replace


@click.command()
@click.argument("inputs", nargs=-1, required=True, type=reading.PATH)
@click.option("-o", "--out", type=reading.FILE, default="report.html", show_default=True, help="The page to write.")
@click.option("--title", help="The page's heading.  [default: its models and hardware]")
@reading.price_option
@reading.filter_options
def command(inputs: tuple[Path, ...], out: Path, title: str | None, prices: tuple[str, ...], **options: Any) -> None:
    """Write results as one HTML page that works offline.

    An input is a run folder, an agg_bmk.json, a single row, a CSV, a history file, or the result of `bench`, vLLM's or
    SGLang's benchmark, AIPerf or GuideLLM.

    \b
    Example:
      infersweep report results/run-1 history.db --price h200=3.50 -o report.html
    """
    from infersweep.report.page import is_report, render
    from infersweep.results.loading import load

    refuse_to_replace(out, "a report", is_report, inputs)
    loaded = reading.filters_of(options).apply(load(*inputs))
    reading.warn_of(loaded)
    write_atomic(out, render(loaded, reading.prices_of(prices, loaded.summaries), title))
    gaps = f", {len(loaded.missing_or_invalid):,} missing or invalid" if loaded.missing_or_invalid else ""
    say(f"wrote {out}: {count(sum(summary.valid for summary in loaded.summaries), 'point')}{gaps}")
