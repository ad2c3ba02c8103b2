"""One plain line for each trial, on standard error and in the session's log."""

import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from infersweep.core.messages import plain, say
from infersweep.core.privacy import scrub
from infersweep.report.document import figure
from infersweep.tune.search.goal import Goal
from infersweep.tune.search.space import spell
from infersweep.tune.search.trials import Stage, Trial

_BAR = 12


class Progress:
    def __init__(self, goal: Goal, log: Path, private: Mapping[str, str]) -> None:
        self._goal, self._log, self._private = goal, log, private
        self._started = time.monotonic()

    def note(self, text: str) -> None:
        line = plain(scrub(text, self._private))
        with self._log.open("a") as log:
            print(line, file=log)
        say(line)

    def __call__(self, stage: Stage, done: int, planned: int, trial: Trial | None) -> None:
        filled = _BAR * done // planned if planned else 0
        bar = f"[{'#' * filled:-<{_BAR}}] {f'{done}/{planned}':>5}" if planned else " " * (_BAR + 8)
        elapsed = timedelta(seconds=round(time.monotonic() - self._started))
        self.note(f"{stage:<8} {bar}  {elapsed}  {self._outcome(trial) if trial else 'skipped'}")

    def _outcome(self, trial: Trial) -> str:
        if failure := trial.measured.failure:
            return f"{spell(trial.setting)}: failed ({failure.code})"
        breach = ", breaks an SLO" if self._goal.breaches(trial.metrics) else ""
        return f"{spell(trial.setting)}: {figure(trial.metrics[self._goal.metric])}{breach}"
