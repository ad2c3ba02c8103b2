"""What a scheduled sweep of main measures: the failed points, then the stalest configs, within a budget."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from infersweep.core.errors import UsageError
from infersweep.core.job import Plan, PlannedPoint
from infersweep.core.repository import Repository
from infersweep.formats.matrix_row import points_of
from infersweep.github.cost import cost_of
from infersweep.github.main_state import ConfigState, Health, MainState, place_of
from infersweep.plan.configs import masters_in
from infersweep.plan.jobs import plan_jobs
from infersweep.plan.matrix import expand_configs
from infersweep.plan.selection import Evals, Selection
from infersweep.results.points import group

BUDGET_VARIABLE = "SWEEP_GPU_HOURS"


@dataclass
class Choice:
    fingerprints: set[str] = field(default_factory=set)
    too_large: list[str] = field(default_factory=list)  # configs that the whole budget would not pay for


def budget_in(text: str) -> float:
    try:
        gpu_hours = float(text.strip() or 0)
    except ValueError:
        gpu_hours = math.nan
    if not 0 <= gpu_hours < math.inf:
        raise UsageError(f'the variable {BUDGET_VARIABLE} is "{text}"; set it to a number of GPU-hours, such as 12.5')
    return gpu_hours


def plan_of_everything(repository: Repository) -> Plan:
    """Plan every config as a changelog entry for it alone would."""
    masters = masters_in(repository)
    rows = [
        row
        for config in masters.configs.values()
        for evals in (Evals.NONE, Evals.ONLY)
        for row in expand_configs(masters, [config], Selection(evals=evals))
    ]
    return Plan(plan_jobs(points_of(rows), repository))


def _urgency(config: ConfigState | None) -> tuple[bool, float]:
    """A failing config waits its turn by age, since its failed points have had theirs."""
    if not (config and config.measured_at):
        return False, 0
    return config.health in (Health.OK, Health.FAILING), config.measured_at.timestamp()


def _wishes(everything: Plan, main: MainState) -> Iterator[tuple[str, list[PlannedPoint]]]:
    configs = group(everything.points, lambda planned: planned.point.config_key)
    for key, config in main.configs.items():
        if failed := {(outcome.place, outcome.is_eval) for _, outcome in config.failures}:
            yield key, [each for each in configs.get(key, ()) if (place_of(each), each.point.is_eval) in failed]
    for key in sorted(configs, key=lambda key: _urgency(main.configs.get(key))):
        yield key, configs[key]


def choose(everything: Plan, main: MainState, gpu_hours: float) -> Choice:
    """A config is measured whole or not at all, so that a curve is of one day."""
    choice, left = Choice(), gpu_hours
    jobs = group(everything.jobs, lambda job: job.first.config_key)
    for key, points in _wishes(everything, main):
        wanted = {planned.fingerprint for planned in points} - choice.fingerprints
        cost = cost_of(Plan(tuple(jobs[key])).only(wanted).jobs, main).gpu_hours
        if cost <= left:
            choice.fingerprints |= wanted
            left -= cost
        elif cost > gpu_hours and key not in choice.too_large:
            choice.too_large.append(key)
    return choice
