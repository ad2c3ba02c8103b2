"""`infersweep run`: measure rows of the master configs on this machine."""

import json
import os
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infersweep.cli.selection import add_selection_commands
from infersweep.core.errors import InfersweepError, UsageError, suggestion
from infersweep.core.messages import count, plain, say, warn
from infersweep.core.repository import Repository
from infersweep.plan.selection import Selection

if TYPE_CHECKING:
    from infersweep.core.job import Plan
    from infersweep.sweep.executor import Outcome
    from infersweep.sweep.options import RunOptions
    from infersweep.sweep.projected import Planner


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
    click.option("--eval-task", envvar="EVAL_TASKS_DIR", help="A task of evals/, or a task file. Default: gsm8k."),
    click.option("--eval-limit", envvar="EVAL_LIMIT", metavar="N|full", help="Score only the first N problems."),
    click.option("--duration-override", type=click.IntRange(1, 10**9), metavar="S", help="Replay traces this long."),
    click.option("--agentx-fast", is_flag=True, help="Replay for 20 minutes, after one warm-up request a lane."),
    click.option("--traces", type=click.Path(exists=True, dir_okay=False), help="Replay this file of traces."),
    click.option(
        "--reuse-from",
        type=click.Path(exists=True, path_type=Path),
        help="Take finished points from this history file or run folder.",
    ),
    click.option(
        "--backend",
        type=click.Choice(["real", "projection"]),
        default="real",
        help="projection measures anchors and finalists only, and projects the rest. Default: real.",
    ),
    click.option(
        "--anchors",
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        help="With --backend projection: earlier results to project from.",
    ),
    click.option("--max-tpot-ms", type=float, help="With --backend projection: seek the best throughput within this."),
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
    eval_task: str | None = None
    eval_limit: str | None = None
    duration_override: int | None = None
    agentx_fast: bool = False
    traces: str | None = None
    backend: str = "real"
    anchors: tuple[Path, ...] = ()
    max_tpot_ms: float | None = None

    def __post_init__(self) -> None:
        if self.backend == "real" and (self.anchors or self.max_tpot_ms is not None):
            raise UsageError("--anchors and --max-tpot-ms go with --backend projection")
        if self.max_tpot_ms is not None and not self.max_tpot_ms > 0:
            raise UsageError(f"--max-tpot-ms is {self.max_tpot_ms:g}; give a positive number of milliseconds")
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


def _eval_overrides(request: Request) -> dict[str, object]:
    overrides: dict[str, object] = {"task": request.eval_task} if request.eval_task else {}
    if limit := request.eval_limit:
        if limit != "full" and not (limit.isdecimal() and int(limit)):
            raise UsageError(f'--eval-limit is "{limit}"; give a number of problems, or full')
        overrides["limit"] = None if limit == "full" else int(limit)
    return overrides


def _planner(selection: Selection, request: Request, repository: Repository) -> "Planner":
    from infersweep.engines.recipes import Recipe
    from infersweep.plan.jobs import plan_jobs

    if request.fleet and request.fleet not in (known := {*repository.fleet_files, "local"}):
        raise UsageError(f'no fleet "{request.fleet}" in runners/; {suggestion(request.fleet, known)}')
    overrides = {"evals": _eval_overrides(request), "agentic": {"traces": request.traces} if request.traces else {}}
    recipes = [Recipe.of({name: section}, "the command line") for name, section in overrides.items() if section]
    return partial(
        plan_jobs,
        repository=repository,
        extra_recipes=recipes,
        fleet=request.fleet,
        repeats=request.repeats,
        runners_file=selection.runner_config,
    )


def _plan(selection: Selection, request: Request, planner: "Planner") -> "Plan":
    from infersweep.core.job import Plan
    from infersweep.plan.matrix import expand
    from infersweep.plan.points import points_of

    if request.agentx_fast and request.duration_override:
        warn("--agentx-fast sets the time itself, so --duration-override is ignored")
    points = points_of(expand(selection), duration_s=request.duration_override, agentx_fast=request.agentx_fast)
    return Plan(tuple(planner(points)), request.repeats)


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


def _execute(plan: "Plan", out: Path, options: "RunOptions", request: Request, planner: "Planner") -> "Outcome":
    from infersweep.report.summary import print_run_table
    from infersweep.sweep.executor import execute

    if request.backend == "real":
        outcome = execute(plan, out, options)
        print_run_table(plan, outcome.results)
        return outcome
    from infersweep.sweep.projected import PROJECTED_FILE, execute_projected

    projected = execute_projected(
        plan, out, options, anchors=request.anchors, max_tpot_ms=request.max_tpot_ms, planner=planner
    )
    print_run_table(projected.measured_plan, projected.results)
    click.echo(plain(str(projected.savings)))
    say(f"Projected rows: {out / PROJECTED_FILE}")
    return projected


def _measure(plan: "Plan", request: Request, options: "RunOptions", planner: "Planner") -> None:
    out = request.out or new_run_folder()
    if not plan.jobs:
        raise InfersweepError("no row matches these flags; try them with `infersweep matrix`")
    say(f"{count(len(plan.points), 'point')} in {count(len(plan.jobs), 'job')}, into {out}")
    outcome = _execute(plan, out, options, request, planner)
    say(f"Rows: {out / 'agg_bmk.json'}\nReport: {out / 'report.html'}")
    if outcome.shortfalls:
        say(f"error: {count(len(outcome.shortfalls), 'measurement')} missing or invalid; --resume tries them again:")
        say("\n".join(f"  {shortfall}" for shortfall in outcome.shortfalls))
        sys.exit(1)


def run(selection: Selection, request: Request, repository: Repository) -> None:
    planner = _planner(selection, request, repository)
    plan = _plan(selection, request, planner)
    options = _options(plan, request, repository)
    if request.dry_run:
        _print_dry_run(plan, options, request.as_json)
    else:
        _measure(plan, request, options, planner)


def _run_here(selection: Selection, **flags: Any) -> None:
    run(selection, Request(**flags), Repository())


add_selection_commands(command, _run_here, _OPTIONS, example="--dry-run")
