"""Trials, each one boot and what was measured on it: their journal, and what their repeats show of the noise."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from infersweep.core import stored
from infersweep.core.errors import InputError, tolerating_damage
from infersweep.core.result import Reason
from infersweep.core.timeline import Finding
from infersweep.tune.search.space import Setting, identity, spell

SEARCH, PROFILE, ANCHOR, ANSWERS = "search", "profile", "anchor", "answers"  # series
Rungs = dict[int, dict[str, float]]  # the metrics at each concurrency of one boot


class Stage(StrEnum):
    QUANTIZE = "quantize"
    CAPACITY = "capacity"
    BASELINE = "baseline"
    PROFILE = "profile"
    SCREEN = "screen"
    COMBINE = "combine"
    CONFIRM = "confirm"
    ANCHOR = "anchor"
    ANSWERS = "answers"
    # These start no server. They take of the budget's time, and none of its trials.
    KERNEL = "kernel"
    PROPOSE = "propose"

    @property
    def boots(self) -> bool:
        return self not in (Stage.KERNEL, Stage.PROPOSE)

    @property
    def is_gated(self) -> bool:
        """Whether its runs are held to the SLOs, as the others are too short or too disturbed to be."""
        return self.boots and self not in (Stage.PROFILE, Stage.ANCHOR, Stage.ANSWERS)


@dataclass(frozen=True)
class TrialSpec:
    """What to measure. Equal orders are the same trial, which is never run twice."""

    setting: Setting
    waves: int  # requests for each unit of concurrency
    repeat: int = 0
    series: str = SEARCH  # runs of different series never stand in for each other
    quality: bool = False  # also score the quality set
    ladder: tuple[int, ...] = ()  # concurrencies to climb on one boot, in place of the setting's own

    @property
    def searching(self) -> bool:
        return self.series.startswith(SEARCH)

    @property
    def key(self) -> str:
        return stored.digest([self.setting, self.waves, self.repeat, self.series, self.quality, *self.ladder])[:12]


@dataclass(frozen=True)
class TrialResult:
    metrics: dict[str, float] = field(default_factory=dict)
    failure: Reason | None = None
    seconds: float = 0  # of wall time, boot and shutdown included
    gpus: int = 0
    answers: tuple[str, ...] = ()  # to the correctness probes
    quality: float | None = None  # the share of the quality set that was answered rightly
    signals: dict[str, float] = field(default_factory=dict)  # from the engine's metrics and log, and the GPUs
    reused: bool = False  # from history, so it cost nothing
    diagnosis: tuple[Finding, ...] = ()
    rungs: Rungs = field(default_factory=dict)  # of a ladder, as far as they were valid
    conc: int | None = None  # the best of them, which the other fields are of; None is the task's own
    forced_acceptance: bool = False  # drafts were accepted by lot, so its answers mean nothing


@dataclass(frozen=True)
class Trial:
    number: int  # from 1
    stage: Stage
    order: TrialSpec
    measured: TrialResult
    void: bool = False  # the budget ran out under it

    @property
    def setting(self) -> Setting:
        return self.order.setting | ({"conc": str(conc)} if (conc := self.measured.conc) else {})

    @property
    def metrics(self) -> dict[str, float]:
        return self.measured.metrics

    @property
    def name(self) -> str:
        return trial_name(self.number, self.order)


def trial_name(number: int, order: TrialSpec) -> str:
    return f"{number:03d}-{order.key}"


class TrialExecutor(Protocol):
    def __call__(self, order: TrialSpec, name: str, timeout_s: float) -> TrialResult:
        """Boot, measure and stop. What goes wrong with the engine is the measurement's `failure`."""


class Journal:
    """Finished trials in their order. Each is a file of its own, written once, so a kill cannot tear one."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self.trials: list[Trial] = []
        self.damaged: list[InputError] = []
        self._by_key: dict[str, Trial] = {}
        for path in sorted(folder.glob("*/trial.json")) if folder else ():
            with tolerating_damage(self.damaged.append):
                self._add(stored.load(path, "trial", Trial))

    def lost(self, finished: int = 0) -> list[int]:
        """The numbers with no record, among the first `finished` and below the last that has one."""
        numbers = {trial.number for trial in self.trials}
        return sorted(set(range(1, max(finished, *numbers, 0) + 1)) - numbers)

    def number_for(self, order: TrialSpec) -> int:
        """A trial whose record was lost takes its place again, and so its folder, which may hold its result."""
        for number in self.lost():
            names = [path.name for path in self._folder.glob(f"{number:03d}-*")] if self._folder else []
            if not names or trial_name(number, order) in names:
                return number
        return self.trials[-1].number + 1 if self.trials else 1

    def find(self, order: TrialSpec) -> Trial | None:
        return self._by_key.get(order.key)

    def append(self, trial: Trial) -> None:
        if self._folder:
            stored.save(self._folder / trial.name / "trial.json", "trial", trial)
        self._add(trial)

    def _add(self, trial: Trial) -> None:
        insort(self.trials, trial, key=lambda each: each.number)
        if not trial.void:
            self._by_key[trial.order.key] = trial


LEAST_REPEATS = 3  # a side, for a confirmation that shows its own noise
_DRIFT = 0.1  # between two runs of one setting; over three times what the usual noise gives
_COMPARABLE = (Stage.BASELINE, Stage.SCREEN, Stage.COMBINE, Stage.CONFIRM)


def repeats_in(trials: Sequence[Trial], metric: str, *, by_series: bool = False) -> list[list[Trial]]:
    """The sound runs of each setting, less the baseline's windows that came out short."""
    sound = [each for each in trials if metric in each.metrics and not each.measured.failure]
    waves = max((each.order.waves for each in sound if each.stage is Stage.BASELINE), default=0)
    groups = defaultdict(list)
    for trial in sound:
        if trial.stage in _COMPARABLE and trial.order.waves >= waves:
            groups[identity(trial.setting), by_series and trial.order.series].append(trial)
    return list(groups.values())


def drift_in(trials: Sequence[Trial], metric: str) -> str | None:
    """Two runs of one setting that show that the machine changed, so that no two single runs compare."""
    for runs in repeats_in(trials, metric):
        ranked = sorted(runs, key=lambda run: run.metrics[metric])
        if ranked[-1].metrics[metric] > (1 + _DRIFT) * ranked[0].metrics[metric]:
            ends = (
                f"{run.metrics[metric]:.4g} in trial {run.number}" for run in runs if run in (ranked[0], ranked[-1])
            )
            return f"the machine drifted: {spell(runs[0].setting)} measured {' and '.join(ends)}"
    return None
