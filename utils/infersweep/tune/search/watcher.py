"""The watcher ends a session that is stalling, crashing over and over, or running on sick hardware."""

from collections.abc import Sequence

from infersweep.tune.search.budget import Stop, StopReason
from infersweep.tune.search.trials import Trial
from infersweep.tune.task import TuneTask

OUT_OF_MEMORY = "out_of_memory"
TIMED_OUT = "timed_out"
_MOST_OOMS = 3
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
    """It sees only the trials of this process, so a resumed session starts with a clean slate."""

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
        if self._probes and failure and failure.code == OUT_OF_MEMORY and self._ooms >= _MOST_OOMS:
            return Stop(StopReason.REPEATED_OOM, f"{self._ooms} trials ran out of memory")
        if self._failures >= self._failure_budget:
            detail = f"{self._failures} trials failed in a row, the last with {failure}"
            return Stop(StopReason.FAILURES_EXHAUSTED, detail)
        return None
