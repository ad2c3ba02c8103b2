"""Validating every file of a sweep repository in one pass."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from infersweep.core.errors import Fault, InputError
from infersweep.core.job import Job
from infersweep.core.messages import count
from infersweep.core.point import Point
from infersweep.core.repository import Repository
from infersweep.engines.catalog import Catalog, Rendered, catalog_faults
from infersweep.engines.idle_recipes import idle_recipes
from infersweep.engines.recipe_files import other_yaml_files
from infersweep.engines.releases import UnknownFlag
from infersweep.evals.task_files import task_faults, task_files_in
from infersweep.evals.thresholds import idle_thresholds, read_thresholds
from infersweep.formats.matrix_row import points_of
from infersweep.formats.srt_slurm import script_surprises
from infersweep.launch.fleets import fleet_faults, job_faults
from infersweep.plan.changelog import read_changelog
from infersweep.plan.configs import Masters, inspect_masters, require_master_files
from infersweep.plan.jobs import plan_jobs
from infersweep.plan.matrix import expand_configs, unlisted_runners
from infersweep.plan.priority import read_policy
from infersweep.plan.routing import Routes
from infersweep.plan.rows import dram_budget_gb
from infersweep.plan.selection import Evals, Selection
from infersweep.results.points import group
from infersweep.workloads.measurer import measurer_of


@dataclass(frozen=True)
class CheckReport:
    faults: list[Fault]
    warnings: list[str]  # what is valid, but will not run as it stands
    configs: int = 0
    points: int = 0
    notes: list[str] = field(default_factory=list)  # what is as it should be, and worth knowing


def _priority_faults(repository: Repository) -> list[Fault]:
    if repository.priority_file.exists():
        read_policy(repository.priority_file)
    return []


def _changelog_faults(repository: Repository) -> list[Fault]:
    """Check the changelog's form. The keys of old entries may be gone; `changelog check` resolves new ones."""
    return read_changelog(repository.changelog_file).faults if repository.changelog_file.exists() else []


def _threshold_faults(repository: Repository) -> list[Fault]:
    read_thresholds(repository)
    return []


def _task_file_faults(repository: Repository) -> list[Fault]:
    own_folder, _ = repository.eval_folders
    return [fault for path in task_files_in(own_folder) for fault in task_faults(path)]


_CHECKS: tuple[Callable[[Repository], list[Fault]], ...] = (
    _priority_faults,
    _changelog_faults,
    catalog_faults,
    fleet_faults,
    _threshold_faults,
    _task_file_faults,
)


def _budget_faults(masters: Masters) -> Iterator[Fault]:
    for config in masters.configs.values():
        for entry in config.entries():
            try:
                dram_budget_gb(entry, masters.runners)
            except InputError as error:
                yield from error.faults


def _render_all(catalog: Catalog, points: list[Point]) -> tuple[list[tuple[Point, Rendered]], list[Fault]]:
    """Render each point and its eval, since a template may break on one alone. Keep the first fault at each place."""
    rendered: list[tuple[Point, Rendered]] = []
    faults: dict[Path | str, Fault] = {}
    for point in [*points, *(replace(each, is_eval=True) for each in points)]:
        try:
            rendered.append((point, catalog.render(point)))
        except InputError as error:
            faults = {fault.path: fault for fault in error.faults} | faults
    return rendered, list(faults.values())


def _and_others(keys: list[str]) -> str:
    return f" and {count(len(keys), 'other')}" if keys else ""


def _unlaunchable(masters: Masters, jobs: Sequence[Job]) -> Iterator[str]:
    keys_by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for job in jobs:
        if job.reason and not (job.first.config_file or (job.scripts and not job.claimed)):
            keys_by_reason[job.reason][job.first.config_key] = None
    for reason, (first, *others) in keys_by_reason.items():
        message = f'"{first}"{_and_others(others)} cannot be launched: {reason}'
        yield str(masters.configs[first].document.fault([first], message))


def _sides(jobs: Sequence[Job], routes: Routes, repository: Repository) -> Iterator[str]:
    """Count the points that a site's script takes, and those that infersweep launches."""
    if not repository.fleet_scripts:
        return
    sides, fleets = Counter[tuple[bool, bool]](), defaultdict[str, Counter[bool]](Counter)
    for job in jobs:
        route = routes.of(job.first.runner, job.claimed)
        sides[bool(route.scripts), route.launched] += len(job.points)
        for path in route.files:
            fleets[path.stem.removeprefix("launch_")][path.suffix == ".sh"] += len(job.points)
    either = f", and {sides[True, True]:,} on either, by the runner that takes them" if sides[True, True] else ""
    yield f"{count(sides[True, False], 'point')} on the site's scripts, {sides[False, True]:,} on infersweep{either}"
    for name, script in repository.fleet_scripts.items():
        if repository.fleet_files[name] != script:
            yield f"  {name}: {fleets[name][True]:,} on {script.name}, {fleets[name][False]:,} claimed by recipes"


def _fleet_findings(repository: Repository, jobs: Sequence[Job], routes: Routes) -> CheckReport:
    by_file = defaultdict(list)
    for job in jobs:
        for path in routes.of(job.first.runner, job.claimed).files:
            by_file[path].append(job)
    warnings = dict.fromkeys(str(each) for job in jobs if job.scripts for each in script_surprises(job, repository))
    return CheckReport(job_faults(repository, by_file), list(warnings), notes=list(_sides(jobs, routes, repository)))


def _flag_findings(repository: Repository, masters: Masters, rendered: list[tuple[Point, Rendered]]) -> CheckReport:
    """Report each flag that an image's release lacks, once, at the recipe that sets it."""
    catalog, routes = Catalog.load(repository), Routes(repository)
    keys_by_flag: dict[tuple[str | None, UnknownFlag], dict[str, None]] = defaultdict(dict)
    for point, each in rendered:
        route = routes.of(point.runner, each.claimed)
        if route.launched and catalog.knows_release(point.deployment) and (launch := each.launch):
            for unknown in catalog.unknown_flags(launch):
                if (source := catalog.source_of(point, unknown.flag)) or not route.scripts:
                    keys_by_flag[source, unknown][point.config_key] = None
    found = CheckReport([], [])
    for (source, unknown), (first, *others) in keys_by_flag.items():
        message = f'"{first}"{_and_others(others)}: {unknown.message}'
        fault = Fault(source, None, message) if source else masters.configs[first].document.fault([first], message)
        if unknown.certain:
            found.faults.append(fault)
        else:
            found.warnings.append(str(fault))
    return found


def _workload_faults(catalog: Catalog, repository: Repository, points: list[Point]) -> list[Fault]:
    """Ask each measurer about its points, one of each ladder, and about their evals."""
    tops = list({(point.config_key, point.deployment, point.workload): point for point in points}.values())
    by_measurer = group([*tops, *(replace(top, is_eval=True) for top in tops)], measurer_of)
    faults = (fault for measurer, own in by_measurer.items() for fault in measurer.faults(catalog, repository, own))
    return list(dict.fromkeys(faults))


def check_repository(repository: Repository) -> CheckReport:
    masters, faults = inspect_masters(require_master_files(repository), repository.runners_file)
    faults = faults or list(_budget_faults(masters))
    for check in _CHECKS:
        try:
            faults += check(repository)
        except InputError as error:
            faults += error.faults
    if faults:
        return CheckReport(faults, [])
    configs = list(masters.configs.values())
    points = points_of(expand_configs(masters, configs, Selection(evals=Evals.NONE)))
    catalog = Catalog.load(repository)
    rendered, faults = _render_all(catalog, points)
    if faults:
        return CheckReport(faults, [])
    routes = Routes(repository)
    jobs = plan_jobs(points, repository, quiet=True)
    warnings = [*unlisted_runners(masters, configs), *_unlaunchable(masters, jobs), *idle_recipes(catalog, rendered)]
    warnings += idle_thresholds(repository, {point.deployment.model_prefix for point in points})
    fleets, flags = _fleet_findings(repository, jobs, routes), _flag_findings(repository, masters, rendered)
    faults = fleets.faults + _workload_faults(catalog, repository, points) + flags.faults
    others = [f"{path} is no recipe, and is left alone" for path in other_yaml_files(repository)]
    warnings += fleets.warnings + flags.warnings
    return CheckReport(faults, warnings, len(configs), len(points), others + fleets.notes)
