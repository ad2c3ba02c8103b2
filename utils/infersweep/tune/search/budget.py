"""Budgets are hard. Confirmation's share of each is set aside before the search spends any."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from infersweep.tune.search.trials import LEAST_REPEATS, Trial
from infersweep.tune.task import TuneTask

_HOUR_S = 3600
_EXPLORING_SHARE = 0.8
_CLOSING_S = 3 * _HOUR_S
COST_MARGIN = 1.1  # a trial may take longer than the mean of those before it
_SPARE_SHARE = 0.1
_ROOMY_TRIALS = 60  # a search with fewer ends measurably worse for the trials that it keeps against drift


class StopReason(StrEnum):
    NO_MORE_LEVERAGE = "no_more_leverage"
    PLATEAU = "plateau"
    TIME_EXHAUSTED = "time_exhausted"
    TRIALS_EXHAUSTED = "trials_exhausted"
    GPU_HOURS_EXHAUSTED = "gpu_hours_exhausted"
    POLICY_LOOP = "policy_loop"
    BASELINE_FAILED = "baseline_failed"
    FAILURES_EXHAUSTED = "failures_exhausted"
    WRONG_OUTPUT = "wrong_output"
    REPEATED_OOM = "repeated_oom"
    HARDWARE_ANOMALY = "hardware_anomaly"
    ERROR_RATE = "error_rate"
    SHADOW = "shadow"
    GENERATED = "generated"
    JUDGED = "judged"


class Stop(Exception):
    """The stage that is running must end."""

    def __init__(self, reason: StopReason, detail: str) -> None:
        super().__init__(detail)
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Spent:
    trials: int
    seconds: float
    gpu_hours: float

    @classmethod
    def on(cls, trials: Sequence[Trial]) -> "Spent":
        trials = [trial for trial in trials if not trial.measured.reused]
        gpu_seconds = sum(trial.measured.seconds * trial.measured.gpus for trial in trials)
        boots = sum(trial.stage.boots for trial in trials)
        return cls(boots, sum(trial.measured.seconds for trial in trials), gpu_seconds / _HOUR_S)

    def plus(self, more: int, like: Sequence[Trial]) -> "Spent":
        """What will have been spent after `more` trials that cost what these did."""
        sample = Spent.on([trial for trial in like if trial.stage.boots and not trial.measured.failure])
        scale = more * COST_MARGIN / max(sample.trials, 1)
        return Spent(
            self.trials + more, self.seconds + scale * sample.seconds, self.gpu_hours + scale * sample.gpu_hours
        )


def answer_checks(task: TuneTask) -> int:
    """The boots after an A/B, at most, that show each side's answers without a forced acceptance."""
    return 2 if task.model.draft_acceptance else 0


def confirmation_reserve(task: TuneTask, repeats: int | None = None) -> int:
    """Trials for one A/B, and in a large budget for more repeats or a second finalist, unless `repeats` will do."""
    least = 2 * task.repetitions
    reserve = least + min(least, int(task.budget.trials * _SPARE_SHARE))
    against_drift = 2 * LEAST_REPEATS if task.budget.trials >= _ROOMY_TRIALS else 0
    return max(min(2 * repeats, reserve) if repeats else reserve, against_drift) + answer_checks(task)


def exploring_seconds(task: TuneTask) -> float:
    """The search leaves a fifth of the wall time, and 3 h of a budget that is long enough to spare them."""
    total = task.budget.max_hours * _HOUR_S
    return max(min(_EXPLORING_SHARE * total, total - _CLOSING_S), _EXPLORING_SHARE * min(total, _CLOSING_S))


def overrun(task: TuneTask, spent: Spent) -> Stop | None:
    budget = task.budget
    if spent.trials > budget.trials:
        return Stop(StopReason.TRIALS_EXHAUSTED, f"the budget of {budget.trials} trials allows no more")
    if spent.seconds >= budget.max_hours * _HOUR_S:
        return Stop(StopReason.TIME_EXHAUSTED, f"the budget of {budget.max_hours:.3g} h allows no more")
    if budget.gpu_hours is not None and spent.gpu_hours >= budget.gpu_hours:
        return Stop(StopReason.GPU_HOURS_EXHAUSTED, f"the budget of {budget.gpu_hours:g} GPU-hours allows no more")
    return None


def exploring_overrun(task: TuneTask, trials: Sequence[Trial], more: int, reserve: int) -> Stop | None:
    """Why `more` trials of the search would not leave `reserve` for the confirmation."""
    spent = Spent.on(trials)
    if spent.plus(more, trials).seconds > exploring_seconds(task):
        return Stop(StopReason.TIME_EXHAUSTED, f"the search has used its part of {task.budget.max_hours:.3g} h")
    return overrun(task, spent.plus(more + reserve, trials))


def time_left(task: TuneTask, trials: Sequence[Trial]) -> tuple[float, Stop]:
    """The seconds after which a trial is ended for the budget's sake, and the reason to give then."""
    spent, budget = Spent.on(trials), task.budget
    left_s = budget.max_hours * _HOUR_S - spent.seconds
    gpus = trials[-1].measured.gpus if trials else task.hardware.tp
    if budget.gpu_hours and gpus and (gpu_s := (budget.gpu_hours - spent.gpu_hours) * _HOUR_S / gpus) < left_s:
        return gpu_s, Stop(StopReason.GPU_HOURS_EXHAUSTED, f"{budget.gpu_hours:g} GPU-hours ran out during a trial")
    return left_s, Stop(StopReason.TIME_EXHAUSTED, f"{budget.max_hours:.3g} h ran out during a trial")
