"""`infersweep history`."""

import gc
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infersweep.cli import reading
from infersweep.core.errors import UsageError
from infersweep.core.files import write_atomic
from infersweep.core.messages import count, say, warn
from infersweep.core.outputs import refuse_to_replace

if TYPE_CHECKING:
    from infersweep.core.summary import Summary


@click.group()
def command() -> None:
    """Keep results over time, in one SQLite file.

    The file is also an input to show, report, compare, project and run --reuse-from.

    \b
    Example:
      infersweep history add history.db results/run-1
      infersweep history list history.db --model dsr1
    """


@command.command()
@click.argument("file", type=reading.FILE)
@click.argument("inputs", nargs=-1, required=True, type=reading.PATH)
@click.option("--date", help="When rows that carry no date were measured, such as 2026-01-31.")
def add(file: Path, inputs: tuple[Path, ...], date: str | None) -> None:
    """Add results to the history FILE, which is made if need be. Adding them again changes nothing.

    \b
    Example:
      infersweep history add history.db results/run-1 agg_bmk.json
    """
    from infersweep.formats.fields import utc_date
    from infersweep.results import history
    from infersweep.results.loading import load

    try:
        date = date and re.sub(r"\.\d+", "", utc_date(date))  # a fraction would mark it as a time of adding
    except (ValueError, OverflowError):
        raise UsageError(f'--date "{date}" is not a date; write it as in 2026-01-31') from None
    history.refuse_other_file(file)
    gc.disable()  # rows hold no cycles, and searching millions of them for some takes a quarter of the time
    loaded = load(*inputs)
    reading.warn_of(loaded)
    results = loaded.results + [r for path in inputs if history.is_history(path) for r in history.read_results(path)]
    added = history.add(file, [*loaded.summaries, *loaded.failures], results, date, loaded.scores)
    kinds = {"projected": added.projected, "one-off": added.one_off}
    left_out = "".join(f", {number:,} {kind} left out" for kind, number in kinds.items() if number)
    say(f"{file}: added {count(added.new, 'row')}, {added.known:,} already there{left_out}")
    if loaded.failures:
        say(f"{count(len(loaded.failures), 'point')} of these failed, and will be listed so")
    if not date and (undated := sum(not (summary.date or summary.projected) for summary in loaded.summaries)):
        warn(f"{count(undated, 'row')} without a date will be in no trend or baseline; add again with --date")


@command.command("list")
@click.argument("file", type=reading.FILE)
@reading.filter_options
@reading.format_option("table", "csv", "json", "markdown")
def list_(file: Path, form: str, **options: Any) -> None:
    """Print each point's throughput over time, the steps in its speed, energy and accuracy, and what caused them.

    \b
    Example:
      infersweep history list history.db --hardware h200 --workload 8k1k
    """
    from infersweep.report.document import as_markdown, as_text
    from infersweep.report.trends import trend_blocks, trend_csv, trend_lines
    from infersweep.results.history import read_scores, read_summaries
    from infersweep.results.trends import score_trends, trends

    summaries = reading.filters_of(options).select(read_summaries(file))
    found = trends(summaries)
    if form in ("csv", "json") and (invalid := sum(not summary.valid for summary in summaries)):
        say(f"left out {count(invalid, 'invalid row')}; --format table names them")
    if undated := sum(summary.valid and not summary.date for summary in summaries):
        say(f"left out {count(undated, 'row')} without a date; `history add --date` gives them one")
    if form == "json":
        reading.echo_json(trend_lines(found))
    elif form == "csv":
        click.echo(trend_csv(found), nl=False)
    else:
        scores = score_trends(each for each in read_scores(file) if reading.filters_of(options).admits(each.key))
        blocks = trend_blocks(found, [each for each in summaries if not each.valid], scores)
        click.echo((as_text if form == "table" else as_markdown)(blocks), nl=False)


def _is_export(path: Path, history: Sequence["Summary"]) -> bool:
    """Whether the file is laid out as `export` writes it, and holds nothing that the history lacks."""
    from infersweep.formats.agg_row import row_hash
    from infersweep.formats.results_csv import COLUMNS
    from infersweep.results.loading import load

    with path.open(errors="replace") as text:
        start = text.read(100)
    if not start.startswith(("[\n{", "[\n\n]", '{"', ",".join(COLUMNS[:6]))):
        return False
    notes = {row_hash(summary): {*(summary.settings | summary.extra).items()} for summary in history}
    return all(
        row_hash(summary) in notes and {note for note in summary.extra.items() if note[1]} <= notes[row_hash(summary)]
        for summary in load(path).summaries
    )


@command.command()
@click.argument("file", type=reading.FILE)
@click.option("-o", "--out", type=reading.FILE, help="The file to write.  [default: standard output]")
@click.option("--latest", is_flag=True, help="Only the newest measurement of each point.")
@reading.filter_options
@reading.format_option("json", "jsonl", "csv")
def export(file: Path, out: Path | None, latest: bool, form: str, **options: Any) -> None:
    """Write the rows of a history, as agg_bmk.json has them or as CSV.

    \b
    Example:
      infersweep history export history.db --latest -o agg_bmk.json
    """
    from infersweep.formats.agg_row import row_of
    from infersweep.formats.fields import encode
    from infersweep.formats.results_csv import flat_csv, flatten
    from infersweep.results import points
    from infersweep.results.history import read_summaries

    every = read_summaries(file)
    kept = reading.filters_of(options).select(every)
    kept = points.latest(kept) if latest else kept
    if form == "csv":
        text = flat_csv([flatten(summary) for summary in kept])
    else:
        lines = [encode(row_of(summary)).decode() for summary in kept]
        text = "[\n" + ",\n".join(lines) + "\n]\n" if form == "json" else "".join(f"{line}\n" for line in lines)
    if out:
        refuse_to_replace(out, "an export of this history", lambda path: _is_export(path, every), [file])
        write_atomic(out, text)
    else:
        reading.echo_json_text(text)  # a CSV's cells are harmless already
