"""What `infersweep run` was asked, and the plan and options that follow from it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.job import Job, Plan
from infersweep.core.messages import say, warn
from infersweep.core.point import Point
from infersweep.core.repository import Repository
from infersweep.engines.catalog import Catalog
from infersweep.engines.layers import without_nulls
from infersweep.engines.profilers import profiling_recipes, require_profilers
from infersweep.engines.recipes import Recipe
from infersweep.evals.settings import parse_limit
from infersweep.formats.matrix_row import points_of
from infersweep.formats.point_fields import is_replay
from infersweep.formats.power_audit import power_is_required
from infersweep.launch.base import Launcher
from infersweep.launch.endpoint import EndpointLauncher
from infersweep.launch.fleets import find_fleet
from infersweep.launch.labels import FoundLabels, relabelled
from infersweep.plan.eval_marks import WHY_NO_EVAL
from infersweep.plan.jobs import plan_jobs
from infersweep.plan.matrix import expand
from infersweep.plan.selection import Selection
from infersweep.results.reuse import finished_in
from infersweep.sweep.job_executor import launcher_of
from infersweep.sweep.options import RunOptions

Planner = Callable[[Sequence[Point]], Sequence[Job]]


@dataclass(frozen=True)
class RunRequest:
    """The flags of `run` besides the selection."""

    out: Path | None = None
    dry_run: bool = False
    as_json: bool = False
    resume: bool = False
    repeats: int = 1
    method: str | None = None
    max_error_pct: float | None = None
    frontier_only: bool = False
    profile: bool = False
    fleet: str | None = None
    endpoint: str | None = None
    parallel: bool = False
    relabel: bool = False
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
        if self.frontier_only and self.backend != "real":
            raise UsageError("--backend projection chooses its own points, so it takes no --frontier-only")
        if self.as_json and not self.dry_run:
            raise UsageError("--json goes with --dry-run; a real run leaves agg_bmk.json in its folder")
        if self.resume and not self.out:
            raise UsageError("--resume needs --out, the folder of the run to continue")
        if self.endpoint and (self.fleet or self.parallel):
            raise UsageError("--endpoint starts nothing, so it takes neither --fleet nor --parallel")


def _eval_overrides(request: RunRequest) -> dict[str, object]:
    overrides: dict[str, object] = {"task": request.eval_task} if request.eval_task else {}
    if request.eval_limit:
        overrides["limit"] = parse_limit(request.eval_limit)
    return overrides


def planner_for(selection: Selection, request: RunRequest, repository: Repository) -> Planner:
    find_fleet(repository, request.fleet, None)  # an unknown or faulty one is refused once, not for each job
    overrides = {"evals": _eval_overrides(request), "agentic": {"traces": request.traces} if request.traces else {}}
    overrides["load"] = without_nulls({"method": request.method, "max-error-pct": request.max_error_pct})
    recipes = [Recipe.of({name: section}, "the command line") for name, section in overrides.items() if section]
    return partial(
        plan_jobs,
        repository=repository,
        extra_recipes=recipes + (profiling_recipes(Catalog.load(repository)) if request.profile else []),
        fleet=request.fleet,
        repeats=request.repeats,
        runners_file=selection.runner_config,
        endpoint=bool(request.endpoint),
    )


def plan_for(selection: Selection, request: RunRequest, planner: Planner, repository: Repository) -> Plan:
    if request.agentx_fast and request.duration_override:
        warn("--agentx-fast sets the time itself, so --duration-override is ignored")
    points = points_of(expand(selection), duration_s=request.duration_override, agentx_fast=request.agentx_fast)
    if (request.eval_task or request.eval_limit) and not any(point.is_eval for point in points):
        warn(f"--eval-task and --eval-limit have no effect, since no eval is planned: {WHY_NO_EVAL}")
    if request.traces and not any(map(is_replay, points)):
        warn("--traces has no effect, since no agentic point is planned")
    plan = Plan(tuple(planner(points)), request.repeats)
    if request.relabel:
        points = points_as_found(plan, _options(request, repository), may_queue=not request.dry_run)
        return Plan(tuple(planner(points)), request.repeats)
    return plan


def _options(request: RunRequest, repository: Repository) -> RunOptions:
    options = RunOptions(
        repository=repository,
        fleet=request.fleet,
        endpoint=request.endpoint and EndpointLauncher(request.endpoint).url,
        resume=request.resume,
        require_power=request.require_power or power_is_required(os.environ),
        parallel=request.parallel,
        profile=request.profile,
    )
    if request.relabel and not request.endpoint:  # whichever fleet is found here counts as chosen
        return replace(options, fleet=find_fleet(repository, request.fleet, options.runner_name).name)
    return options


def options_for(plan: Plan, request: RunRequest, repository: Repository) -> RunOptions:
    options = _options(request, repository)
    if request.profile and not options.endpoint:
        require_profilers(plan, Catalog.load(repository))
    reuse = finished_in(request.reuse_from, plan) if request.reuse_from else []
    if reuse and options.endpoint and not EndpointLauncher(options.endpoint).process():
        say(f"nothing is reused: {options.endpoint} is no process of this host, so it may be another server by now")
        return options
    return replace(options, reuse=reuse)


def _found(job: Job, options: RunOptions, may_queue: bool) -> FoundLabels:
    with suppress(InfersweepError):  # such as too few GPUs, which the job's own turn will say
        if isinstance(launcher := launcher_of(job, options), Launcher) and (job.launch or options.endpoint):
            if may_queue:
                launcher.survey(job, threading.Event())
            return launcher.found(job)
    return FoundLabels()


def _renamed(old: Point, new: Point) -> Iterator[str]:
    for was, now in ((old.runner, new.runner), (old.deployment.model, new.deployment.model)):
        if was != now:
            yield f"rows will say {now}, where the config says {was}"


def points_as_found(plan: Plan, options: RunOptions, may_queue: bool) -> list[Point]:
    """Give each point the names of what it will meet here, for `run --relabel`.

    Recipes and fingerprints then follow the new names, as if the config had given them.
    """
    findings = ((job, _found(job, options, may_queue)) for job in plan.jobs)
    pairs = [(each.point, relabelled(each.point, found)) for job, found in findings for each in job.points]
    for message in dict.fromkeys(message for pair in pairs for message in _renamed(*pair)):
        say(message)
    return [new for _, new in pairs]


def frontier_only(plan: Plan, options: RunOptions) -> tuple[Plan, RunOptions]:
    """Small layouts go first: they are cheap, and draw the frontier that spares the large ones their upper rungs."""
    from infersweep.projection.api import why_skipped

    rising = (replace(job, points=tuple(sorted(job.points, key=lambda each: each.point.conc))) for job in plan.jobs)
    jobs = tuple(sorted(rising, key=lambda job: (job.deployment.gpus, job.first.conc)))
    launches = {planned.fingerprint: job.launch for job in jobs for planned in job.points}
    return replace(plan, jobs=jobs), replace(options, skip=partial(why_skipped, launches))
