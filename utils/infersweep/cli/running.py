"""A run as its user sees it, for `run` and `demo`: what is planned, the closing table, and what is missing."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Plan
from infersweep.core.messages import count, plain, say, warn
from infersweep.core.repository import Repository
from infersweep.core.summary import Shortfall
from infersweep.engines.catalog import Catalog
from infersweep.formats.artifacts import ROWS_FILES
from infersweep.plan.selection import Selection
from infersweep.results.store import RunFolder, new_run_folder
from infersweep.sweep import dry_run
from infersweep.sweep.options import RunOptions
from infersweep.sweep.request import Planner, RunRequest, frontier_only, options_for, plan_for, planner_for

if TYPE_CHECKING:
    from infersweep.sweep.executor import RunOutcome


def run(selection: Selection, request: RunRequest, repository: Repository) -> None:
    planner = planner_for(selection, request, repository)
    plan = plan_for(selection, request, planner, repository)
    options = options_for(plan, request, repository)
    if request.dry_run:
        print_dry_run(plan, options, request)
    elif not plan.jobs:
        raise InfersweepError("no row matches these flags; try them with `infersweep matrix`")
    elif request.backend == "real":
        plan, options = frontier_only(plan, options) if request.frontier_only else (plan, options)
        folder = announced_folder(plan, request, options)
        conclude(folder, measure(plan, folder, options))
    else:
        folder = announced_folder(plan, request, options)
        conclude(folder, _measure_and_project(plan, folder.path, options, request, planner))


def print_dry_run(plan: Plan, options: RunOptions, request: RunRequest) -> None:
    if not options.endpoint:
        catalog = Catalog.load(options.repository)
        unknown = (each for job in plan.jobs if job.launch for each in catalog.unknown_flags(job.launch))
        for message in dict.fromkeys(each.message for each in unknown):
            warn(message)
    if request.as_json:
        click.echo(json.dumps(dry_run.as_json(plan, options.endpoint)))
    else:
        click.echo(plain(dry_run.as_text(plan, options.endpoint)))
    if options.follow_up:
        say("Further points follow from the results.")


def announced_folder(plan: Plan, request: RunRequest, options: RunOptions) -> RunFolder:
    folder, more = RunFolder(request.out or new_run_folder()), " to begin with" if options.follow_up else ""
    say(f"{count(len(plan.points), 'point')} in {count(len(plan.jobs), 'job')}{more}, into {folder.path}")
    return folder


def measure(plan: Plan, folder: RunFolder, options: RunOptions, table_to_stderr: bool = False) -> "RunOutcome":
    from infersweep.report.listing import run_table
    from infersweep.sweep.executor import execute
    from infersweep.sweep.gpu_time import gpu_time

    outcome = execute(plan, folder.path, options)
    click.echo(run_table(outcome.plan, outcome.results), nl=False, err=table_to_stderr)
    say(gpu_time(outcome.results, outcome.measured))
    return outcome


def conclude(folder: RunFolder, outcome: "RunOutcome") -> None:
    works = {planned.point.workload.work for planned in outcome.plan.points}
    files = [("Rows", folder.path / name) for work, name in ROWS_FILES.items() if work in works]
    files += [("Scores", folder.eval_rows_file), ("Report", folder.report_file)]
    say("\n".join(f"{name}: {path}" for name, path in files if path.exists()))
    if outcome.shortfalls:
        say(f"error: {count(len(outcome.shortfalls), 'measurement')} missing or invalid; --resume tries them again:")
        say("\n".join(_shortfall_lines(outcome.shortfalls)))
        sys.exit(1)


def _measure_and_project(
    plan: Plan, out: Path, options: RunOptions, request: RunRequest, planner: Planner
) -> "RunOutcome":
    from infersweep.report.listing import run_table
    from infersweep.results.store import PROJECTED_FILE
    from infersweep.sweep.projected import execute_projected

    outcome = execute_projected(
        plan, out, options, anchors=request.anchors, max_tpot_ms=request.max_tpot_ms, planner=planner
    )
    click.echo(run_table(outcome.plan, outcome.results), nl=False)
    click.echo(plain(str(outcome.savings)))
    say(f"Projected rows: {out / PROJECTED_FILE}")
    return outcome


def _shortfall_lines(shortfalls: Sequence[Shortfall]) -> Iterator[str]:
    """A failed job gives all its points the same reason, which is spelled out once."""
    previous = None
    for shortfall in shortfalls:
        yield f"  {shortfall.label}: the same" if shortfall.reasons == previous else f"  {shortfall}"
        previous = shortfall.reasons
