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
_OUTLIER_SDS = 3
_STEP_SDS = 4  # a move of this many standard deviations from one run to the next is a step, not noise
_STEP_FLOORS = 15  # so is one of this many noise floors, even in a history that holds little but steps
_FINEST_VARIANCE = 1e-10  # figures that were rounded can be equal, but no measurement is exact
_FEWEST_TO_LEARN_FROM = 12
_MOST_TO_PAIR = 1000
UNCHANGED_REACH = 2.5  # "unchanged" needs an interval that reaches no more than this many tolerances either way


class ChangeVerdict(StrEnum):
    WORSE = "worse"
    BETTER = "better"
    CANNOT_TELL = "cannot tell"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class Noise:
    variance: float
    freedom: float = math.inf  # degrees of freedom; infinite for a figure that is stated rather than estimated

    @property
    def share(self) -> float:
        """The standard deviation of one run, as a share of its figure."""
        return math.sqrt(self.variance)


@dataclass(frozen=True)
class RelativeChange:
    """Relative: -0.05 is a fall of 5%."""

    change: float
    low: float
    high: float
    p_value: float

    def verdict(self, tolerance: float, higher_is_better: bool = True, *, certain: bool | None = None) -> ChangeVerdict:
        """`certain` replaces the test that the interval excludes zero, where one of many tests needs a stricter one."""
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
    freedom = sum(noise.freedom for noise in noises)
    return Noise(max(sum(noise.variance * noise.freedom for noise in noises) / freedom, _FINEST_VARIANCE), freedom)


def _noise_in(repeats: Sequence[float]) -> Noise:
    logs = _logs(repeats)
    mean = fmean(logs)
    return Noise(sum((log - mean) ** 2 for log in logs) / (len(logs) - 1), len(logs) - 1)


def repeat_noise(*groups: Sequence[float]) -> Noise | None:
    """From groups of repeats, each around its own mean. None without repeats."""
    noises = [_noise_in(group) for group in groups if len(group) > 1]
    return pooled(noises) if noises else None


def history_noise(values: Sequence[float], floor: float = DEFAULT_NOISE) -> Noise | None:
    """From one point's runs in time order, leaving out the steps that real changes made. It takes four runs."""
    moves = [abs(after - before) for before, after in pairwise(_logs(values))]
    moves = [move for move in moves if move <= _STEP_FLOORS * floor]
    if len(moves) < 3:
        return None
    limit = _STEP_SDS * _MAD_TO_SD * median(moves)
    quiet = [move for move in moves if move <= limit]
    # Neighbouring moves share a run, so each is worth two thirds of an independent one.
    return Noise(max(fmean(move**2 for move in quiet) / 2, _FINEST_VARIANCE), 2 * len(quiet) / 3)


def _noise_between_pairs(log_ratios: Sequence[float]) -> Noise:
    """By the first quartile of the distances between any two ratios (Rousseeuw and Croux's Qn).

    Points that changed alike lie close together, so many of them raise it only a little. Those that stand out even so
    are set aside, and it is taken again.
    """
    import numpy as np

    ratios = np.array(log_ratios[:: math.ceil(len(log_ratios) / _MOST_TO_PAIR)])
    fewest = len(ratios) / 2
    while True:
        distances = np.abs(ratios[:, None] - ratios)[np.triu_indices(len(ratios), k=1)]
        deviation = _QUARTILE_TO_SD * float(np.quantile(distances, 0.25))
        quiet = ratios[np.abs(ratios - np.median(ratios)) <= _OUTLIER_SDS * deviation]
        if not fewest <= len(quiet) < len(ratios):
            return Noise(deviation**2 / 2, 0.7 * len(ratios))  # a ratio is of two runs; Qn is about 70% efficient
        ratios = quiet


def _noise_along_ladders(log_ratios: Sequence[float]) -> Noise:
    """By the bends between neighbours, since a change that grows with concurrency runs smoothly, and noise does not."""
    bends = [abs(a - 2 * b + c) for a, b, c in zip(log_ratios, log_ratios[1:], log_ratios[2:], strict=False)]
    # A bend holds six ratios' worth of variance, each of two runs; a median of overlapping bends is worth a quarter.
    return Noise((_MAD_TO_SD * median(bends)) ** 2 / 12, len(bends) / 4)


def scatter_noise(log_ratios: Sequence[float]) -> Noise | None:
    """From a sweep without repeats, in ladder order. Real changes must not pass for noise, or they hide themselves."""
    if len(log_ratios) < _FEWEST_TO_LEARN_FROM:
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
    prior = _likeliest_prior(noises, most_freedom=len(noises) - 1)  # a few points cannot prove that they are alike
    return [Noise(each.variance, min(each.freedom, whole.freedom)) for each in (pooled([prior, n]) for n in noises)]


def _likeliest_prior(noises: Sequence[Noise], most_freedom: float) -> Noise:
    import numpy as np
    from scipy.special import gammaln

    seen = np.array([noise.variance for noise in noises])
    own = np.array([noise.freedom for noise in noises])
    freedom = np.geomspace(1, most_freedom, 16)[:, None]  # a row for each candidate
    scale = np.full_like(freedom, np.median(seen))
    for _ in range(30):  # expectation-maximisation
        scale = 1 / np.mean((own + freedom) / (own * seen + freedom * scale), axis=1, keepdims=True)
    likelihood = gammaln((own + freedom) / 2) - gammaln(freedom / 2) + freedom / 2 * np.log(freedom * scale)
    likelihood -= (own + freedom) / 2 * np.log(own * seen + freedom * scale)
    best = likelihood.sum(axis=1).argmax()
    return Noise(float(scale[best, 0]), float(freedom[best, 0]))


def change_of(shift: float, noise: Noise, weight: float, confidence: float = 0.95) -> RelativeChange:
    """Student's interval around a log ratio whose variance is `weight` times one run's."""
    from scipy.special import stdtr, stdtrit

    error = math.sqrt(max(noise.variance, _FINEST_VARIANCE) * weight)
    freedom = min(noise.freedom, 1e9)
    reach = float(stdtrit(freedom, (1 + confidence) / 2)) * error
    change, low, high = (math.expm1(min(each, 700)) for each in (shift, shift - reach, shift + reach))
    return RelativeChange(change, low, high, p_value=2 * float(stdtr(freedom, -abs(shift) / error)))


def combined(shift: float, variances: Sequence[Noise]) -> RelativeChange:
    """The interval around a log ratio that is a sum of independent parts, each with its own variance."""
    whole = Noise(sum(part.variance for part in variances), min(part.freedom for part in variances))
    return change_of(shift, whole, weight=1)


def estimate_change(
    before: Sequence[float],
    after: Sequence[float],
    *,
    confidence: float = 0.95,
    noise: float | None = None,
    paired: bool = False,
) -> RelativeChange:
    """The change between two sets of repeats of a positive figure.

    `noise` is one run's relative standard deviation, used where there are no repeats; without it the interval is then
    unbounded. `paired` is for runs that alternated, so that slow drift cancels.
    """
    shift, weight = log_ratio(before, after), 1 / len(before) + 1 / len(after)
    if paired and (of_ratios := repeat_noise([b / a for a, b in zip(before, after, strict=True)])):
        return change_of(shift, of_ratios, 1 / len(before), confidence)
    if known := repeat_noise(before, after) or (None if noise is None else Noise(noise**2)):
        return change_of(shift, known, weight, confidence)
    return RelativeChange(math.expm1(shift), -1, math.inf, p_value=1)


def holm(p_values: Sequence[float], risk: float) -> list[bool]:
    """Which tests stand, if the chance that noise alone passes any of them is to be at most `risk`."""
    stands = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > risk / (len(p_values) - rank):
            break
        stands[index] = True
    return stands
