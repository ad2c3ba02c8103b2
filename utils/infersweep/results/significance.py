"""Whether a figure changed, or noise moved it. Pure functions, shared by `compare` and the tuner.

Noise is taken as proportional, so all arithmetic is on logarithms: a variance is that of one run's log figure.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from statistics import fmean, median

DEFAULT_NOISE = 0.015  # one run's relative standard deviation, where nothing tells it
DEFAULT_TOLERANCE = 0.02  # a smaller change is not worth a verdict
_MAD_TO_SD = 1.4826
_QUARTILE_TO_SD = 2.2191
_QN_EFFICIENCY = 0.7  # beside a standard deviation of as many values
_EM_ROUNDS = 30
_LARGEST_EXPONENT = 700  # that a float can take
_OUTLIER_SDS = 3
_STEP_SDS = 4  # a move of this many standard deviations from one run to the next is a step, not noise
_STEP_FLOORS = 15  # so is one of this many noise floors, even in a history that holds little but steps
_FINEST_VARIANCE = 1e-10  # figures that were rounded can be equal, but no measurement is exact
_MIN_TO_LEARN_FROM = 12
_MAX_TO_PAIR = 1000
UNCHANGED_REACH = 2.5  # "unchanged" needs an interval that reaches no more than this many tolerances either way


class ChangeVerdict(StrEnum):
    WORSE = "worse"
    BETTER = "better"
    CANNOT_TELL = "cannot tell"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class Noise:
    variance: float
    dof: float = math.inf  # degrees of freedom; infinite for a figure that is stated rather than estimated

    @property
    def share(self) -> float:
        """The standard deviation of one run, as a share of its figure."""
        return math.sqrt(self.variance)


@dataclass(frozen=True)
class RelativeChange:
    """A change as a share, with its confidence interval: -0.05 is a fall of 5%."""

    change: float
    low: float
    high: float
    p_value: float

    def verdict(self, tolerance: float, higher_is_better: bool = True, *, certain: bool | None = None) -> ChangeVerdict:
        """Judge the change. `certain` replaces the test that the interval excludes zero, where that is too lax."""
        if abs(self.change) < tolerance:
            narrow = self.high - self.low <= 2 * UNCHANGED_REACH * tolerance
            return ChangeVerdict.UNCHANGED if narrow else ChangeVerdict.CANNOT_TELL
        if not ((self.low > 0 or self.high < 0) if certain is None else certain):
            return ChangeVerdict.CANNOT_TELL
        return ChangeVerdict.BETTER if (self.change > 0) == higher_is_better else ChangeVerdict.WORSE


def _logs(values: Sequence[float]) -> list[float]:
    return [math.log(value) for value in values]


def log_ratio(before: Sequence[float], after: Sequence[float]) -> float:
    return fmean(_logs(after)) - fmean(_logs(before))


def pooled(noises: Sequence[Noise]) -> Noise:
    """Pool variances by their degrees of freedom: s^2 = sum(dof[i] * s[i]^2) / sum(dof[i])."""
    dof = sum(noise.dof for noise in noises)
    return Noise(max(sum(noise.variance * noise.dof for noise in noises) / dof, _FINEST_VARIANCE), dof)


def _noise_in(repeats: Sequence[float]) -> Noise:
    logs = _logs(repeats)
    mean = fmean(logs)
    return Noise(sum((log - mean) ** 2 for log in logs) / (len(logs) - 1), len(logs) - 1)


def repeat_noise(*groups: Sequence[float]) -> Noise | None:
    """Estimate noise from groups of repeats, each around its own mean. None without repeats."""
    noises = [_noise_in(group) for group in groups if len(group) > 1]
    return pooled(noises) if noises else None


def history_noise(values: Sequence[float], floor: float = DEFAULT_NOISE) -> Noise | None:
    """Estimate noise from four or more runs of one point in time order: s^2 = mean((x[i+1] - x[i])^2) / 2.

    The steps that real changes made are left out.
    """
    moves = [abs(after - before) for before, after in pairwise(_logs(values))]
    moves = [move for move in moves if move <= _STEP_FLOORS * floor]
    if len(moves) < 3:
        return None
    limit = _STEP_SDS * _MAD_TO_SD * median(moves)
    quiet = [move for move in moves if move <= limit]
    # Neighbouring moves share a run, so each is worth two thirds of an independent one.
    return Noise(max(fmean(move**2 for move in quiet) / 2, _FINEST_VARIANCE), 2 * len(quiet) / 3)


def _noise_between_pairs(log_ratios: Sequence[float]) -> Noise:
    """Estimate noise by Rousseeuw and Croux's Qn = 2.2191 * the first quartile of |x[i] - x[j]|.

    Points that changed alike lie close together, so many of them raise it only a little. Those that stand out even so
    are set aside, and it is taken again.
    """
    import numpy as np

    ratios = np.array(log_ratios[:: math.ceil(len(log_ratios) / _MAX_TO_PAIR)])
    fewest = len(ratios) / 2
    while True:
        distances = np.abs(ratios[:, None] - ratios)[np.triu_indices(len(ratios), k=1)]
        deviation = _QUARTILE_TO_SD * float(np.quantile(distances, 0.25))
        quiet = ratios[np.abs(ratios - np.median(ratios)) <= _OUTLIER_SDS * deviation]
        if not fewest <= len(quiet) < len(ratios):
            return Noise(deviation**2 / 2, _QN_EFFICIENCY * len(ratios))  # a ratio is of two runs
        ratios = quiet


def _noise_along_ladders(log_ratios: Sequence[float]) -> Noise:
    """Estimate noise from second differences, |x[i] - 2 x[i+1] + x[i+2]|, along ladders of concurrency.

    A change that grows with concurrency runs smoothly, and noise does not.
    """
    bends = [abs(a - 2 * b + c) for a, b, c in zip(log_ratios, log_ratios[1:], log_ratios[2:], strict=False)]
    # A bend holds six ratios' worth of variance, each of two runs; a median of overlapping bends is worth a quarter.
    return Noise((_MAD_TO_SD * median(bends)) ** 2 / 12, len(bends) / 4)


def scatter_noise(log_ratios: Sequence[float]) -> Noise | None:
    """Estimate noise from a sweep without repeats, in ladder order.

    Real changes must not pass for noise, or they hide themselves.
    """
    if len(log_ratios) < _MIN_TO_LEARN_FROM:
        return None
    between, along = _noise_between_pairs(log_ratios), _noise_along_ladders(log_ratios)
    # The second estimate is the rougher one, so it counts only where it is far lower.
    return along if along.share < between.share / 3 else between


def moderated(noises: Sequence[Noise]) -> list[Noise]:
    """Each point's noise, drawn towards that of the others as far as the points prove alike (empirical Bayes).

    Three repeats say little about one point's noise, but two hundred points say much about a sweep's. True variances
    are taken as scaled inverse chi-square, whose scale and freedom are fitted by maximum likelihood.
    """
    if len(noises) < 2:
        return list(noises)
    whole = pooled(noises)
    prior = _likeliest_prior(noises, max_dof=len(noises) - 1)  # a few points cannot prove that they are alike
    return [Noise(each.variance, min(each.dof, whole.dof)) for each in (pooled([prior, n]) for n in noises)]


def _likeliest_prior(noises: Sequence[Noise], max_dof: float) -> Noise:
    import numpy as np
    from scipy.special import gammaln

    seen = np.array([noise.variance for noise in noises])
    own = np.array([noise.dof for noise in noises])
    dof = np.geomspace(1, max_dof, 16)[:, None]  # a row for each candidate
    scale = np.full_like(dof, np.median(seen))
    for _ in range(_EM_ROUNDS):  # expectation-maximisation
        scale = 1 / np.mean((own + dof) / (own * seen + dof * scale), axis=1, keepdims=True)
    likelihood = gammaln((own + dof) / 2) - gammaln(dof / 2) + dof / 2 * np.log(dof * scale)
    likelihood -= (own + dof) / 2 * np.log(own * seen + dof * scale)
    best = likelihood.sum(axis=1).argmax()
    return Noise(float(scale[best, 0]), float(dof[best, 0]))


def change_of(shift: float, noise: Noise, weight: float, confidence: float = 0.95) -> RelativeChange:
    """Make Student's interval around a log ratio: shift ± t(dof) * sqrt(weight * s^2)."""
    from scipy.special import stdtr, stdtrit

    error = math.sqrt(max(noise.variance, _FINEST_VARIANCE) * weight)
    dof = min(noise.dof, 1e9)
    reach = float(stdtrit(dof, (1 + confidence) / 2)) * error
    change, low, high = (math.expm1(min(each, _LARGEST_EXPONENT)) for each in (shift, shift - reach, shift + reach))
    return RelativeChange(change, low, high, p_value=2 * float(stdtr(dof, -abs(shift) / error)))


def combined(shift: float, variances: Sequence[Noise]) -> RelativeChange:
    """The interval around a log ratio that is a sum of independent parts, each with its own variance."""
    whole = Noise(sum(part.variance for part in variances), min(part.dof for part in variances))
    return change_of(shift, whole, weight=1)


def holm(p_values: Sequence[float], risk: float) -> list[bool]:
    """Say which tests stand by Holm's method: the k-th smallest of n p-values must be at most risk / (n - k + 1)."""
    stands = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > risk / (len(p_values) - rank):
            break
        stands[index] = True
    return stands
