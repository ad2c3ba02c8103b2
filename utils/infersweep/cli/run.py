"""`infersweep run`: measure rows of the master configs on this machine."""

import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infersweep.cli.selection import add_selection_commands
from infersweep.core.errors import InfersweepError, UsageError, suggestion
from infersweep.core.messages import count, plain, say
from infersweep.core.repository import Repository
from infersweep.plan.selection import Selection

if TYPE_CHECKING:
    from infersweep.core.job import Plan
    from infersweep.sweep.options import RunOptions


@click.group("run")
def command() -> None:
    """Launch engines and measure rows of the master configs here.

    \b
    Example:
      infersweep run full-sweep --config-files configs/local-master.yaml --out results/first
    """


_OPTIONS = [
    click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Default: a new folder in ./results."),
    click.option("--dry-run", is_flag=True, help="Print the jobs and their commands, and start nothing."),
    click.option("--json", "as_json", is_flag=True, help="With --dry-run, print JSON."),
    click.option("--resume", is_flag=True, help="Measure only what --out lacks or holds as invalid."),
    click.option("--repeats", type=click.IntRange(1, 1000), default=1, help="Measure each point this often."),
    click.option("--fleet", help="A fleet of runners/. Default: that of $RUNNER_NAME, else plain processes."),
    click.option("--endpoint", metavar="URL", help="Measure this server, which is neither started nor stopped."),
    click.option("--parallel", is_flag=True, help="Run jobs side by side on disjoint GPUs."),
    click.option("--require-power", is_flag=True, help="Exit 1 if a point's power is invalid. Also REQUIRE_POWER=1."),
    click.option(
        "--reuse-from",
        type=click.Path(exists=True, path_type=Path),
        help="Take finished points from this history file or run folder.",
    ),
]


@dataclass(frozen=True)
class Request:
    """The flags of `run` besides the selection."""

    out: Path | None = None
    dry_run: bool = False
    as_json: bool = False
    resume: bool = False
    repeats: int = 1
    fleet: str | None = None
    endpoint: str | None = None
    parallel: bool = False
    require_power: bool = False
    reuse_from: Path | None = None

    def __post_init__(self) -> None:
        if self.as_json and not self.dry_run:
            raise UsageError("--json goes with --dry-run; a real run leaves agg_bmk.json in its folder")
        if self.resume and not self.out:
            raise UsageError("--resume needs --out, the folder of the run to continue")
        if self.endpoint and (self.fleet or self.parallel):
            raise UsageError("--endpoint starts nothing, so it takes neither --fleet nor --parallel")


def new_run_folder() -> Path:
    from infersweep.results.store import first_unused

    stamp = time.strftime("%Y%m%d-%H%M%S")
    return first_unused(Path("results", stamp + (f"-{n}" if n > 1 else "")) for n in range(1, 1000))


def _plan(selection: Selection, request: Request, repository: Repository) -> "Plan":
    from infersweep.core.job import Plan
    from infersweep.plan.jobs import plan_jobs
    from infersweep.plan.matrix import expand
    from infersweep.plan.points import points_of

    if request.fleet and request.fleet not in (known := {*repository.fleet_files, "local"}):
        raise UsageError(f'no fleet "{request.fleet}" in runners/; {suggestion(request.fleet, known)}')
    points = points_of(expand(selection))
    jobs = plan_jobs(
        points, repository, fleet=request.fleet, repeats=request.repeats, runners_file=selection.runner_config
    )
    return Plan(jobs, request.repeats)


def _options(plan: "Plan", request: Request, repository: Repository) -> "RunOptions":
    from infersweep.launch.endpoint import EndpointLauncher
    from infersweep.results.power import power_is_required
    from infersweep.sweep.options import RunOptions
    from infersweep.sweep.reuse import finished_in

    return RunOptions(
        repository=repository,
        fleet=request.fleet,
        endpoint=request.endpoint and EndpointLauncher(request.endpoint).url,
        resume=request.resume,
        reuse=finished_in(request.reuse_from, plan) if request.reuse_from else (),
        require_power=request.require_power or power_is_required(os.environ),
        parallel=request.parallel,
    )


def _print_dry_run(plan: "Plan", options: "RunOptions", as_json: bool) -> None:
    from infersweep.sweep import dry_run

    if as_json:
        click.echo(json.dumps(dry_run.as_json(plan, options.endpoint)))
    else:
        click.echo(plain(dry_run.as_text(plan, options.endpoint)))


def _measure(plan: "Plan", out: Path, options: "RunOptions") -> None:
    from infersweep.report.summary import print_run_table
    from infersweep.sweep.executor import execute

    if not plan.jobs:
        raise InfersweepError("no row matches these flags; try them with `infersweep matrix`")
    say(f"{count(len(plan.points), 'point')} in {count(len(plan.jobs), 'job')}, into {out}")
    outcome = execute(plan, out, options)
    print_run_table(plan, outcome.results)
    say(f"Rows: {out / 'agg_bmk.json'}\nReport: {out / 'report.html'}")
    if outcome.shortfalls:
        say(f"error: {count(len(outcome.shortfalls), 'measurement')} missing or invalid; --resume tries them again:")
        say("\n".join(f"  {shortfall}" for shortfall in outcome.shortfalls))
        sys.exit(1)


def run(selection: Selection, request: Request, repository: Repository) -> None:
    plan = _plan(selection, request, repository)
    options = _options(plan, request, repository)
    if request.dry_run:
        _print_dry_run(plan, options, request.as_json)
    else:
        _measure(plan, request.out or new_run_folder(), options)


def _run_here(selection: Selection, **flags: Any) -> None:
    run(selection, Request(**flags), Repository())


add_selection_commands(command, _run_here, _OPTIONS, example="--dry-run")
