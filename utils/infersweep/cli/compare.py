"""`infersweep compare`."""

from pathlib import Path
from typing import Any

import click

from infersweep.cli import reading
from infersweep.cli.limits import items
from infersweep.core.errors import InfersweepError, UsageError, suggestion
from infersweep.core.messages import count, warn
from infersweep.core.point_key import ACROSS

_SHORT_LISTS = 40


@click.command()
@click.argument("baseline", type=reading.PATH)
@click.argument("candidate", type=reading.PATH)
@click.option("--history", type=reading.PATH, help="Earlier runs, which tell the noise of points without repeats.")
@click.option(
    "--noise",
    type=reading.Amount("%"),
    metavar="PERCENT",
    help="One run's standard deviation, where neither repeats nor history tell it.  [default: 1.5]",
)
@click.option(
    "--tolerance", type=reading.Amount("%"), metavar="PERCENT", help="A smaller change gets no verdict.  [default: 2]"
)
@click.option(
    "--across", multiple=True, metavar="NAME", help=f"Match points although they differ in this: {', '.join(ACROSS)}."
)
@click.option("--fail-on-regression", is_flag=True, help="Exit 1 if a point or series is worse, or none was compared.")
@click.option("--all", "everything", is_flag=True, help="List every point, however long the table.")
@reading.filter_options
@reading.format_option("table", "json", "markdown")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
def command(baseline: Path, candidate: Path, history: Path | None, form: str, **options: Any) -> None:
    """Say of each point whether CANDIDATE is better or worse than BASELINE, unchanged, or that one cannot tell.

    Points are matched by what they measure, whatever the image. A history file as BASELINE gives each point's newest
    valid result, and its noise.

    \b
    Example:
      infersweep compare results/monday results/tuesday --fail-on-regression
      infersweep compare history.db results/tuesday --format markdown
      infersweep compare results/vllm results/sglang --across framework
    """
    from infersweep.report.comparison import comparison_blocks, comparison_json
    from infersweep.report.document import as_markdown, as_text
    from infersweep.results.across import across
    from infersweep.results.compare import compare
    from infersweep.results.loading import load

    filters = reading.filters_of(options)
    before, after = filters.apply(load(baseline), required=False), filters.apply(load(candidate))
    reading.warn_of(before, after)
    if names := [name for value in options["across"] for name in items(value)]:
        if unknown := next((name for name in names if name not in ACROSS), None):
            raise UsageError(f'--across: no label "{unknown}"; {suggestion(unknown, ACROSS)}')
        before, after = across(before, after, names)
    if projected := sum(summary.projected for summary in before.summaries + after.summaries):
        warn(f"left out {count(projected, 'projected point')}, as only measurements are compared")
    shares = {name: options[name] / 100 for name in ("noise", "tolerance") if options[name] is not None}
    comparison = compare(before, after, load(history).summaries if history else (), **shares)
    if options["as_json"] or form == "json":
        reading.echo_json(comparison_json(comparison))
    else:
        blocks = comparison_blocks(comparison, None if options["everything"] else _SHORT_LISTS)
        click.echo((as_text if form == "table" else as_markdown)(blocks), nl=False)
    if options["fail_on_regression"] and not comparison.checked:
        lines = [f"{baseline} and {candidate} have no valid point in common, so nothing was checked"]
        raise InfersweepError("\n  ".join(lines + comparison.caveats[:5]))
    if options["fail_on_regression"] and after.unread:
        raise InfersweepError(
            f"{count(len(after.unread), 'file')} of {candidate} could not be read, and went unchecked"
        )
    if options["fail_on_regression"] and comparison.regressed:
        raise SystemExit(1)
