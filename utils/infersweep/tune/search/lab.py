"""Every trial passes through the lab, which holds it to the budget and looks it up in the journal first.

The search is a deterministic function of the trials that it has seen. So resuming is running it again from the
start: finished trials come back from the journal at once, and it goes on where they end.
"""

from collections.abc import Callable, Sequence

from infersweep.tune.search.budget import Spent, Stop, confirmation_reserve, exploring_overrun, overrun, time_left
from infersweep.tune.search.goal import Goal
from infersweep.tune.search.repeats import LEAST_REPEATS, drift_in
from infersweep.tune.search.trials import Journal, Order, Runner, Stage, Trial, trial_name
from infersweep.tune.search.watcher import TIMED_OUT, Watcher
from infersweep.tune.task import TuneTask

Progress = Callable[[Stage, int, int, Trial | None], None]  # processed, planned, and the trial unless it was skipped


class Lab:
    def __init__(self, task: TuneTask, runner: Runner, journal: Journal, progress: Progress | None = None) -> None:
        self.task, self.goal, self.journal = task, Goal(task), journal
        self.progress: Progress = progress or (lambda *_: None)
        self._runner = runner
        self._watcher = Watcher(task)
        self._reached = 0  # the latest trial that this run of the search has seen
        self.reserve = confirmation_reserve(task)  # trials that the search may not spend
        self.alarm: Stop | None = None  # the watcher's, about the latest trial

    def measure(self, stage: Stage, order: Order) -> Trial:
        """The trial for this order. Raises Stop where it has not been run, and may not be."""
        trial = self.journal.find(order) or self._run(stage, order)
        self._reached = max(self._reached, trial.number)
        return trial

    @property
    def seen(self) -> list[Trial]:
        """The journal up to the latest trial asked for, so that a resumed search decides as it did before."""
        return [trial for trial in self.journal.trials if trial.number <= self._reached]

    @property
    def trials_to_explore(self) -> int:
        return max(0, self.task.budget.trials - self.reserve - Spent.on(self.seen).trials)

    def unaffordable(self, more: int, *, exploring: bool = False) -> Stop | None:
        if exploring:
            return exploring_overrun(self.task, self.seen, more, self.reserve)
        return overrun(self.task, Spent.on(self.seen).plus(more, self.seen))

    def _run(self, stage: Stage, order: Order) -> Trial:
        number = self.journal.number_for(order)
        trials = [trial for trial in self.journal.trials if trial.number < number]  # a lost one had its budget then
        if stop := self.alarm or self._refusal(stage, trials):
            raise stop
        stall_s, (left_s, spent_out) = self._watcher.stall_s(trials), time_left(self.task, trials)
        measured = self._runner(order, trial_name(number, order), min(stall_s, left_s))
        if measured.failure and measured.failure.code == TIMED_OUT and left_s < stall_s:
            # The setting is not at fault. The time counts, and the order stays open for a resume with more of it.
            self.journal.append(Trial(number, stage, order, measured, void=True))
            raise spent_out
        self.journal.append(trial := Trial(number, stage, order, measured))
        self.alarm = self._watcher.observe([*trials, trial])
        return trial

    def _refusal(self, stage: Stage, trials: Sequence[Trial]) -> Stop | None:
        if stage in (Stage.SCREEN, Stage.COMBINE):
            after_drift = 2 * LEAST_REPEATS if drift_in(trials, self.goal.metric) else 0
            return exploring_overrun(self.task, trials, 1, max(self.reserve, after_drift))
        return overrun(self.task, Spent.on(trials).plus(1, trials))
