"""Validating every file of a sweep repository in one pass."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.core.messages import count
from infersweep.core.point import Point
from infersweep.core.repository import Repository
from infersweep.engines.catalog import Catalog, Rendered, catalog_faults
from infersweep.engines.idle_recipes import idle_recipes
from infersweep.engines.releases import UnknownFlag
from infersweep.evals.task_files import task_faults, task_files_in
from infersweep.evals.thresholds import idle_thresholds, read_thresholds
from infersweep.formats.matrix_row import points_of
from infersweep.launch.fleets import fleet_faults, point_faults
from infersweep.plan.changelog import read_changelog
from infersweep.plan.configs import Masters, inspect_masters
from infersweep.plan.fingerprint import InputFiles
from infersweep.plan.matrix import expand_configs, unlisted_runners
from infersweep.plan.priority import read_policy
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


def _unlaunchable(repository: Repository, masters: Masters, points: list[Point]) -> Iterator[str]:
    catalog, input_files = Catalog.load(repository), InputFiles(repository, None)
    keys_by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    tops = {(point.config_key, point.deployment, point.workload): point for point in points}
    for point in tops.values():
        launched_by_others = point.config_file or input_files.may_run_on_script(point.runner)
        if not launched_by_others and (reason := catalog.render(point).reason):
            keys_by_reason[reason][point.config_key] = None
    for reason, (first, *others) in keys_by_reason.items():
        message = f'"{first}"{_and_others(others)} cannot be launched: {reason}'
        yield str(masters.configs[first].document.fault([first], message))


def _flag_findings(repository: Repository, masters: Masters, rendered: list[tuple[Point, Rendered]]) -> CheckReport:
    """Report each flag that an image's release lacks, once, at the recipe that sets it."""
    catalog, input_files = Catalog.load(repository), InputFiles(repository, None)
    keys_by_flag: dict[tuple[str | None, UnknownFlag], dict[str, None]] = defaultdict(dict)
    for point, each in rendered:
        if catalog.knows_release(point.deployment) and (launch := each.launch):
            for unknown in catalog.unknown_flags(launch):
                if (source := catalog.source_of(point, unknown.flag)) or not input_files.may_run_on_script(
                    point.runner
                ):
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
    if not repository.master_files:
        advice = "run this in a sweep repository, or make one with `infersweep init`"
        raise InfersweepError(f"{repository.root.absolute()} has no configs/*-master.yaml; {advice}")
    masters, faults = inspect_masters(repository.master_files, repository.runners_file)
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
    warnings = [*unlisted_runners(masters, configs), *_unlaunchable(repository, masters, points)]
    warnings += idle_recipes(catalog, rendered)
    warnings += idle_thresholds(repository, {point.deployment.model_prefix for point in points})
    faults = point_faults(repository, points) + _workload_faults(catalog, repository, points)
    flags = _flag_findings(repository, masters, rendered)
    return CheckReport(faults + flags.faults, warnings + flags.warnings, len(configs), len(points))
