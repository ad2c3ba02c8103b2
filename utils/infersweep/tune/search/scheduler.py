"""Every trial passes through the scheduler, which holds it to the budget and looks it up in the journal first.

The search is a deterministic function of the trials that it has seen. So resuming is running it again from the
start: finished trials come back from the journal at once, and it goes on where they end."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from infersweep.tune.search.budget import Spent, Stop, StopReason, answer_checks, exploring_overrun, overrun, time_left
from infersweep.tune.search.goal import Goal
from infersweep.tune.search.trials import (
    LEAST_REPEATS,
    Journal,
    Stage,
    Trial,
    TrialExecutor,
    TrialResult,
    TrialSpec,
    drift_in,
    trial_name,
)
from infersweep.tune.task import TuneTask

OUT_OF_MEMORY = "out_of_memory"
TIMED_OUT = "timed_out"
_MAX_OOMS = 3
_HOT_C = 90  # data-centre GPUs slow themselves down at about this temperature
_POWER_SWING = 0.3
_STALL_FACTOR = 5
_STALL_GRACE_S = 60


def _anomaly(trials: Sequence[Trial]) -> str | None:
    trial = trials[-1]
    if (temperature := trial.measured.signals.get("temperature_c", 0)) >= _HOT_C:
        return f"a GPU reached {temperature:.0f} C"
    same_work = (each for each in trials if (each.setting, each.order.waves) == (trial.setting, trial.order.waves))
    watts = [each.metrics.get("avg_power_w") for each in same_work if not each.measured.failure]
    if len(watts) > 1 and watts[-1] and watts[-2] and abs(watts[-1] / watts[-2] - 1) > _POWER_SWING:
        return f"the GPUs drew {watts[-1]:.0f} W for work that took {watts[-2]:.0f} W before"
    return None


class Watcher:
    """Ends a session that stalls, crashes over and over, or runs on sick hardware. A resume starts it afresh."""

    def __init__(self, task: TuneTask) -> None:
        self._failure_budget = task.budget.consecutive_failures
        # On several nodes a boot's length depends on the queue, and this host's sensors say nothing about the job.
        self._probes = task.search.watcher and task.engine.nodes == 1
        self._failures = 0
        self._ooms = 0

    def stall_s(self, trials: Sequence[Trial]) -> float:
        """After this long a trial counts as hung, or as too slow to win."""
        lengths = [trial.measured.seconds for trial in trials if not trial.measured.failure]
        return _STALL_FACTOR * max(lengths) + _STALL_GRACE_S if lengths and self._probes else float("inf")

    def observe(self, trials: Sequence[Trial]) -> Stop | None:
        """Whether the latest trial ends the session."""
        trial = trials[-1]
        failure = trial.measured.failure
        self._failures = self._failures + 1 if failure else 0
        self._ooms += bool(failure and failure.code == OUT_OF_MEMORY)
        if self._probes and (anomaly := _anomaly(trials)):
            return Stop(StopReason.HARDWARE_ANOMALY, f"in trial {trial.number}, {anomaly}")
        if self._probes and failure and failure.code == OUT_OF_MEMORY and self._ooms >= _MAX_OOMS:
            return Stop(StopReason.REPEATED_OOM, f"{self._ooms} trials ran out of memory")
        if self._failures >= self._failure_budget:
            detail = f"{self._failures} trials failed in a row, the last with {failure}"
            return Stop(StopReason.FAILURES_EXHAUSTED, detail)
        return None


OnTrial = Callable[[Stage, int, int, Trial | None], None]  # processed, planned, and the trial unless it was skipped


class TrialScheduler:
    def __init__(
        self, task: TuneTask, runner: TrialExecutor, journal: Journal, progress: OnTrial | None = None
    ) -> None:
        self.task, self.goal, self.journal = task, Goal(task), journal
        self.progress: OnTrial = progress or (lambda *_: None)
        self._runner = runner
        self._watcher = Watcher(task)
        self._reached = 0  # the latest trial that this run of the search has seen
        self._alarm: Stop | None = None  # the watcher's, about the latest trial

    def measure(self, stage: Stage, order: TrialSpec, reserve: int = 0) -> Trial:
        """Look a trial up, or run it. Raises Stop where that would not leave `reserve` trials for the confirmation."""
        trial = self.journal.find(order) or self._run(stage, order, reserve)
        self._reached = max(self._reached, trial.number)
        return trial

    def step(self, stage: Stage, order: TrialSpec, work: Callable[[str, float], TrialResult]) -> Trial:
        """As `measure`, for work that boots no server. It is given its trial's name, and the seconds that are left."""
        if not (trial := self.journal.find(order)):
            number, (left_s, spent_out) = self.journal.number_for(order), time_left(self.task, self.seen)
            if left_s <= 0:
                raise spent_out
            started = time.monotonic()
            done = replace(work(trial_name(number, order), left_s), seconds=time.monotonic() - started)
            self.journal.append(trial := Trial(number, stage, order, done, void=done.seconds >= left_s))
            if trial.void:
                raise spent_out
        self._reached = max(self._reached, trial.number)
        return trial

    @property
    def seen(self) -> list[Trial]:
        """The journal up to the latest trial asked for, so that a resumed search decides as it did before."""
        return [trial for trial in self.journal.trials if trial.number <= self._reached]

    def with_runner(self, runner: TrialExecutor) -> "TrialScheduler":
        """Go on from here with another way to run trials."""
        scheduler = copy.copy(self)
        scheduler._runner = runner
        return scheduler

    def take_alarm(self) -> Stop | None:
        """Hand over the watcher's verdict on the latest trial, which then bars no further one."""
        alarm, self._alarm = self._alarm, None
        return alarm

    def unaffordable(self, more: int) -> Stop | None:
        """Why the budget has no room for so many more runs of an A/B, and for what follows it."""
        return overrun(self.task, Spent.on(self.seen).plus(more + answer_checks(self.task), self.seen))

    def _run(self, stage: Stage, order: TrialSpec, reserve: int) -> Trial:
        number = self.journal.number_for(order)
        trials = [trial for trial in self.journal.trials if trial.number < number]  # a lost one had its budget then
        if stop := self._alarm or self._refusal(stage, trials, reserve):
            raise stop
        stall_s, (left_s, spent_out) = self._watcher.stall_s(trials), time_left(self.task, trials)
        measured = self._runner(order, trial_name(number, order), min(stall_s, left_s))
        if measured.failure and measured.failure.code == TIMED_OUT and left_s < stall_s:
            # The setting is not at fault. The time counts, and the order stays open for a resume with more of it.
            self.journal.append(Trial(number, stage, order, measured, void=True))
            raise spent_out
        self.journal.append(trial := Trial(number, stage, order, measured))
        self._alarm = self._watcher.observe([*trials, trial])
        return trial

    def _refusal(self, stage: Stage, trials: Sequence[Trial], reserve: int) -> Stop | None:
        if stage in (Stage.ANCHOR, Stage.SCREEN, Stage.COMBINE):
            after_drift = 2 * LEAST_REPEATS if drift_in(trials, self.goal.metric) else 0
            return exploring_overrun(self.task, trials, 1, max(reserve, after_drift))
        return overrun(self.task, Spent.on(trials).plus(1, trials))
