"""A run as its user sees it, for `run` and `demo`: what is planned, the closing table, and what is missing."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Plan
from infersweep.core.messages import count, plain, say, warn
from infersweep.core.repository import Repository
from infersweep.core.summary import Shortfall
from infersweep.engines.catalog import Catalog
from infersweep.plan.selection import Selection
from infersweep.results.store import RunFolder, new_run_folder
from infersweep.sweep import dry_run
from infersweep.sweep.options import RunOptions
from infersweep.sweep.request import Planner, RunRequest, options_for, plan_for, planner_for


def run(selection: Selection, request: RunRequest, repository: Repository) -> None:
    planner = planner_for(selection, request, repository)
    plan = plan_for(selection, request, planner, repository)
    options = options_for(plan, request, repository)
    if request.dry_run and not options.endpoint:
        catalog = Catalog.load(repository)
        unknown = (each for job in plan.jobs if job.launch for each in catalog.unknown_flags(job.launch))
        for message in dict.fromkeys(each.message for each in unknown):
            warn(message)
    if request.as_json:
        click.echo(json.dumps(dry_run.as_json(plan, options.endpoint)))
    elif request.dry_run:
        click.echo(plain(dry_run.as_text(plan, options.endpoint)))
    elif not plan.jobs:
        raise InfersweepError("no row matches these flags; try them with `infersweep matrix`")
    else:
        _measure(plan, RunFolder(request.out or new_run_folder()), options, request, planner)


def _measure(plan: Plan, folder: RunFolder, options: RunOptions, request: RunRequest, planner: Planner) -> None:
    say(f"{count(len(plan.points), 'point')} in {count(len(plan.jobs), 'job')}, into {folder.path}")
    if request.backend == "real":
        shortfalls = _measure_all(plan, folder.path, options)
    else:
        shortfalls = _measure_and_project(plan, folder.path, options, request, planner)
    files = {"Rows": folder.rows_file, "Scores": folder.eval_rows_file, "Report": folder.report_file}
    say("\n".join(f"{name}: {path}" for name, path in files.items() if path.exists()))
    if shortfalls:
        say(f"error: {count(len(shortfalls), 'measurement')} missing or invalid; --resume tries them again:")
        say("\n".join(_shortfall_lines(shortfalls)))
        sys.exit(1)


def _measure_all(plan: Plan, out: Path, options: RunOptions) -> list[Shortfall]:
    from infersweep.report.listing import print_run_table
    from infersweep.sweep.executor import execute

    outcome = execute(plan, out, options)
    print_run_table(plan, outcome.results)
    return outcome.shortfalls


def _measure_and_project(
    plan: Plan, out: Path, options: RunOptions, request: RunRequest, planner: Planner
) -> list[Shortfall]:
    from infersweep.report.listing import print_run_table
    from infersweep.results.store import PROJECTED_FILE
    from infersweep.sweep.projected import execute_projected

    outcome = execute_projected(
        plan, out, options, anchors=request.anchors, max_tpot_ms=request.max_tpot_ms, planner=planner
    )
    print_run_table(outcome.measured_plan, outcome.results)
    click.echo(plain(str(outcome.savings)))
    say(f"Projected rows: {out / PROJECTED_FILE}")
    return outcome.shortfalls


def _shortfall_lines(shortfalls: Sequence[Shortfall]) -> Iterator[str]:
    """A failed job gives all its points the same reason, which is spelled out once."""
    previous = None
    for shortfall in shortfalls:
        yield f"  {shortfall.label}: the same" if shortfall.reasons == previous else f"  {shortfall}"
        previous = shortfall.reasons
