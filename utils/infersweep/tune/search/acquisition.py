"""What the runs so far promise of any setting: its gain, and its chance of passing every limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from infersweep.tune.search.baseline import Baseline
from infersweep.tune.search.goal import Goal, merit
from infersweep.tune.search.space import Setting, identity
from infersweep.tune.search.surrogate import Array, Surrogate
from infersweep.tune.search.trials import LEAST_REPEATS, TrialResult

_FLAG_COST = 0.002  # what each change must earn, so that flags which do nothing stay out of the recipe
_FAR_FROM_LIMIT = math.log(2)
_NORMAL_QUANTILES = ndtri((np.arange(9) + 0.5) / 9)
_LEAST_CHANCE = 0.1
_MAX_REPEATS = 8
_POWER_Z = 4.5  # a gain of this many standard errors passes the confirmation nine times in ten
UNKNOWN_NOISE = 0.02  # one run a side cannot show its own noise, so it is taken to be at least this


def improvement_over(ahead: Array, deviation: Array) -> Array:
    """The mean of a normal variable, with what lies under zero taken as zero."""
    z = ahead / deviation
    improvement: Array = deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
    return improvement


@dataclass(frozen=True)
class Observation:
    setting: Setting  # without the baseline's own
    measured: TrialResult


@dataclass(frozen=True)
class Finalist:
    setting: Setting
    gain: float  # expected, as a difference of merits
    chance: float  # of passing every limit in a confirmation
    noise: float  # of one run

    def repeats(self, goal: Goal) -> int:
        """How many runs a side its gain needs to show: a small one needs more."""
        least = goal.task.repetitions
        noise = max(self.noise, UNKNOWN_NOISE) if least == 1 else self.noise
        needed = math.ceil(2 * (_POWER_Z * noise / max(self.gain, goal.threshold, 1e-3)) ** 2)
        return least if needed <= least else min(max(needed, LEAST_REPEATS), max(least, _MAX_REPEATS))


@dataclass(frozen=True)
class _Limit:
    slack: Surrogate  # positive inside the limit
    repeats: int  # how many single runs must stay inside it; 0 where only their median must

    def chance(self, settings: Sequence[Setting]) -> Array:
        posterior = self.slack.predict(settings)
        # The runs of a confirmation share the true slack, which is unsure, and each adds noise of its own.
        slacks = posterior.mean[:, None] + posterior.deviation[:, None] * _NORMAL_QUANTILES
        noise = self.slack.noise if self.repeats else self.slack.noise / 2
        chance: Array = (ndtr(slacks / noise) ** max(self.repeats, 1)).mean(axis=1)
        return chance


class Acquisition:
    def __init__(self, goal: Goal, baseline: Baseline, runs: Sequence[Observation]) -> None:
        self._goal = goal
        sound = [run for run in runs if not goal.defect(run.measured, baseline.reference)]
        self._gains = Surrogate([run.setting for run in sound], [goal.score(run.measured.metrics) for run in sound])
        hard = [(metric, limit, goal.task.repetitions) for metric, limit in goal.task.slo.items()]
        guards = [(metric, limit, 0) for metric, limit in goal.guards(baseline.metrics).items()]
        self._limits = [limit for each in hard + guards if (limit := _fitted_limit(sound, *each))]
        barred = {identity(run.setting) for run in runs if goal.rejection(run.measured, baseline.reference)}
        measured = {identity(run.setting): run.setting for run in sound}
        self.rescuing = identity({}) in barred  # the baseline fails an SLO, so any setting that passes is a gain
        self._bonus = 1 + float(np.abs(self.gains(list(measured.values()))).max()) if self.rescuing else 0
        self.measured = self._ranked(list(measured.values()))
        self.eligible = [setting for setting in self.measured if identity(setting) not in barred]
        self.influential = self._gains.influential

    def gains(self, settings: Sequence[Setting]) -> Array:
        return self._gains.predict(settings, against={}).mean

    def _ranked(self, settings: list[Setting]) -> list[Setting]:
        """The best first."""
        worth = self._chances(settings) * np.maximum(self._worth(settings), 0)
        return [settings[index] for index in np.argsort(-worth, kind="stable")]

    @property
    def leader(self) -> Setting:
        return (self.eligible or self.measured)[0]

    def expected_improvement(self, settings: Sequence[Setting]) -> Array:
        """Estimate what one more run of each setting adds to the best that we can recommend.

        It is P(inside every limit) * s * (z * Phi(z) + phi(z)), with z = (worth - lead) / s, where s is how far one
        noisy run can move the posterior mean.
        """
        leads_by = self._worth([self.leader])[0]
        lead = self._chances([self.leader])[0] * leads_by if self.eligible else 0
        posterior = self._gains.predict(settings, against=self.leader)
        worth = posterior.mean - _FLAG_COST * np.array([len(each) - len(self.leader) for each in settings]) + leads_by
        # A noisy run reveals only part of what is unknown.
        shift = posterior.deviation**2 / np.hypot(posterior.deviation, self._gains.noise)
        expected_improvement: Array = self._chances(settings) * improvement_over(worth - lead, shift)
        return expected_improvement

    def finalists(self) -> list[Finalist]:
        """The settings that are worth confirming, the best first."""
        settings, noise = [setting for setting in self.eligible if setting], self._gains.noise
        found = zip(settings, self.gains(settings).tolist(), self._chances(settings).tolist(), strict=True)
        return [
            Finalist(setting, gain, chance, noise)
            for setting, gain, chance in found
            if self.rescuing or (gain > self._goal.threshold and chance > _LEAST_CHANCE)
        ]

    def _worth(self, settings: Sequence[Setting]) -> Array:
        costs: Array = _FLAG_COST * np.array([len(setting) for setting in settings])
        return self.gains(settings) - costs + self._bonus

    def _chances(self, settings: Sequence[Setting]) -> Array:
        chances = np.ones(len(settings))
        for limit in self._limits:
            chances *= limit.chance(settings)
        return chances


def _fitted_limit(runs: Sequence[Observation], metric: str, limit: float, repeats: int) -> _Limit | None:
    """None for a limit that no run came near, and for errors, which are rare events rather than a level."""
    seen = [run for run in runs if metric in run.measured.metrics]
    slack = [merit(metric, run.measured.metrics[metric]) - merit(metric, limit) for run in seen]
    if metric == "error_rate" or min(slack, default=math.inf) > _FAR_FROM_LIMIT:
        return None
    return _Limit(Surrogate([run.setting for run in seen], slack), repeats)
