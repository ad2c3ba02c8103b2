"""`infersweep history`."""

import gc
from pathlib import Path
from typing import Any

import click

from infersweep.cli import reading
from infersweep.core.errors import UsageError
from infersweep.core.files import write_atomic
from infersweep.core.messages import count, say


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
@click.option("--date", help="When rows that carry no date were measured, such as 2026-01-31.  [default: now]")
def add(file: Path, inputs: tuple[Path, ...], date: str | None) -> None:
    """Add results to the history FILE, which is made if need be. Adding them again changes nothing.

    \b
    Example:
      infersweep history add history.db results/run-1 agg_bmk.json
    """
    from infersweep.results import history
    from infersweep.results.reading.records import utc_date
    from infersweep.results.reading.sources import load

    try:
        date = date and utc_date(date)
    except (ValueError, OverflowError):
        raise UsageError(f'--date "{date}" is not a date; write it as in 2026-01-31') from None
    history.refuse_other_file(file)
    gc.disable()  # rows hold no cycles, and searching millions of them for some takes a quarter of the time
    loaded = load(*inputs)
    results = loaded.results + [r for path in inputs if history.is_history(path) for r in history.read_results(path)]
    added = history.add(file, loaded.records, results, date)
    projected = f", {added.projected:,} projected left out" if added.projected else ""
    say(f"{file}: added {count(added.new, 'row')}, {added.known:,} already there{projected}")


@command.command("list")
@click.argument("file", type=reading.FILE)
@reading.filter_options
@reading.format_option("table", "csv", "json", "markdown")
def list_(file: Path, form: str, **options: Any) -> None:
    """Print each point's throughput over time, and the changelog entry behind each step.

    \b
    Example:
      infersweep history list history.db --hardware h200 --workload 8k1k
    """
    from infersweep.report import over_time
    from infersweep.report.document import as_markdown, as_text
    from infersweep.results.changes.trends import trends
    from infersweep.results.history import read_records

    records = reading.filters_of(options).select(read_records(file))
    found = trends(records)
    if invalid := sum(not record.valid for record in records):
        say(f"left out {count(invalid, 'invalid row')}; `infersweep show {file}` names them")
    if form == "json":
        reading.echo_json(over_time.trend_lines(found))
    elif form == "csv":
        click.echo(over_time.trend_csv(found), nl=False)
    else:
        click.echo((as_text if form == "table" else as_markdown)(over_time.trend_blocks(found)), nl=False)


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
    from infersweep.results.history import read_records
    from infersweep.results.reading import records
    from infersweep.results.reading.flat import flat_csv, flatten

    kept = reading.filters_of(options).select(read_records(file))
    kept = records.latest(kept) if latest else kept
    if form == "csv":
        text = flat_csv([flatten(record) for record in kept])
    else:
        lines = [records.encode(record.row).decode() for record in kept]
        text = "[\n" + ",\n".join(lines) + "\n]\n" if form == "json" else "".join(f"{line}\n" for line in lines)
    if out:
        reading.refuse_to_overwrite(out, [file])
        write_atomic(out, text)
    else:
        click.echo(text, nl=False)
