"""Telling the real changes in a figure's history from its noise, also where most runs are real changes.

The runs are taken as stretches, each at a level of its own, with noise of one size. Bayes' rule sums over all ways to
cut them and all sizes of noise. Machines are seldom noisier than a few percent, so large moves are not explained away.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from infersweep.results.significance import DEFAULT_TOLERANCE

Values = NDArray[np.float64]
_USUAL_NOISE, _NOISE_DOUBT = 0.012, 0.5  # of one run, and the deviation of its logarithm
_NOISES = np.geomspace(0.001, 0.3, 24)
_LOG_PRIOR = -0.5 * (np.log(_NOISES / _USUAL_NOISE) / _NOISE_DOUBT) ** 2
_LEVELS = 0.25  # the deviation of a stretch's level from the median
_CHANCE_OF_A_STEP = {False: 0.2, True: 0.4}  # by whether something is known to have changed
_SURE = 0.95
_MOST_RUNS, _OVERLAP = 100, 20  # the work grows with the square, so a long history is judged in parts


def _log_likelihoods(logs: Values) -> Values:
    """Of each stretch, by the noise, its first run and the run after its last."""
    sums, squares = (np.append(0, np.cumsum(each)) for each in (logs, logs**2))
    places, variance = np.arange(len(sums)), _NOISES[:, None, None] ** 2
    runs = np.maximum(places - places[:, None], 1)
    mean, of_mean = (sums - sums[:, None]) / runs, variance / runs + _LEVELS**2
    scatter = squares - squares[:, None] - runs * mean**2
    return np.asarray(
        -0.5 * ((runs - 1) * np.log(variance) + scatter / variance + np.log(runs * of_mean) + mean**2 / of_mean)
    )


def _chances(logs: Values, changed: Sequence[bool]) -> Values:
    """Of a step before each run but the first."""
    prior, n = np.array([_CHANCE_OF_A_STEP[each] for each in changed]), len(logs)
    stretches = _log_likelihoods(logs - np.median(logs)) + np.pad(np.log(prior / (1 - prior)), 1)
    before, after = np.zeros((2, len(_NOISES), n + 1))
    for place in range(1, n + 1):
        before[:, place] = np.logaddexp.reduce(before[:, :place] + stretches[:, :place, place], axis=1)
        back = n - place
        after[:, back] = np.logaddexp.reduce(after[:, back + 1 :] + stretches[:, back, back + 1 :], axis=1)
    through = np.logaddexp.reduce(before + after + _LOG_PRIOR[:, None])
    return np.asarray(np.exp(through[1:-1] - through[0]))


def steps_in(values: Sequence[float], changed: Sequence[bool], looseness: float = 1) -> list[bool]:
    """Say of each move from one value to the next whether it is a step. `looseness` is of a noisier figure."""
    logs = np.log(values) / looseness
    steps = np.abs(np.diff(logs)) >= DEFAULT_TOLERANCE
    for start in range(0, len(steps), _MOST_RUNS):
        if steps[start : start + _MOST_RUNS].any():
            first, last = max(start - _OVERLAP, 0), start + _MOST_RUNS + _OVERLAP
            chances = _chances(logs[first : last + 1], changed[first:last])
            steps[start : start + _MOST_RUNS] &= chances[start - first :][:_MOST_RUNS] >= _SURE
    return [bool(each) for each in steps]
