"""The surrogate: a Gaussian process over settings, with main effects and pairwise interactions.

With s[p] the scale of parameter p, and m[p] = 1 where two settings give it the same new value, 1/2 where both move it
to different ones, and else 0:

    k(a, b) = 1 + sum over p of s[p]^2 m[p] + _INTERACTION_SHARE * sum over p < q of s[p] m[p] s[q] m[q]

One run is too noisy to tell a 2% gain from luck, but every run holds several parameters, so each informs many
estimates. The scales are fitted by MacKay's evidence updates. Those that do nothing shrink to zero, and then their
runs count as repeats of the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from infersweep.tune.search.space import Setting

Array = NDArray[np.float64]

NOISE_FLOOR = 0.005
_INTERACTION_SHARE = 0.4  # an interaction's variance, over the product of its two parameters' scales
_ROUNDS = 4
# Weak priors, worth this many observations, keep the fit sane while there are fewer runs than effects.
_NOISE_PRIOR, _NOISE_WEIGHT = 0.02, 3.0
_SCALE_PRIOR, _SCALE_WEIGHT = 0.01, 0.5


@dataclass(frozen=True)
class Posterior:
    mean: Array
    deviation: Array


class Surrogate:
    """Fitted to runs whose values are logarithms. The first run is one of the baseline."""

    def __init__(self, settings: Sequence[Setting], values: Sequence[float]) -> None:
        names = sorted({name for setting in settings for name in setting})
        # One column says that a parameter left its default, which all its values share, and one names the value.
        pairs = dict.fromkeys(pair for setting in settings for pair in sorted(setting.items()))
        self._moved = {name: column for column, name in enumerate(names)}
        self._chosen = {pair: len(names) + column for column, pair in enumerate(pairs)}
        self._owner = np.array([*range(len(names)), *(self._moved[name] for name, _ in pairs)], dtype=int)
        self._x = self._encode(settings)
        self._level = values[0]
        self._y = np.asarray(values) - self._level
        self._scales = np.full(len(names), max(float(self._y.std()), _SCALE_PRIOR))
        self.noise = _NOISE_PRIOR
        for _ in range(_ROUNDS):
            self._solve()
            self._reweigh()
        self._solve()

    @property
    def influential(self) -> list[str]:
        """The parameters by the size of their effects, the largest first."""
        return sorted(self._moved, key=lambda name: -self._scales[self._moved[name]])

    def predict(self, settings: Sequence[Setting], against: Setting | None = None) -> Posterior:
        """Each setting's value without noise, or its difference from `against`."""
        x = self._encode([*settings, against or {}])
        cross = self._kernel(x, self._x)
        mean = cross @ self._weights + self._level
        variance = self._kernel(x, np.ones((1, x.shape[1])))[:, 0]  # a setting matches itself wherever it is set
        if against is not None:
            variance = variance + variance[-1] - 2 * self._kernel(x, x[-1:])[:, 0]
            mean, cross = mean - mean[-1], cross - cross[-1]
        variance = variance - ((cross @ self._inverse) * cross).sum(axis=1)
        return Posterior(mean[:-1], np.sqrt(np.maximum(variance[:-1], 1e-12)))

    def _encode(self, settings: Sequence[Setting]) -> Array:
        x = np.zeros((len(settings), len(self._owner)))
        chosen = self._chosen
        cells = [(row, chosen[pair]) for row, each in enumerate(settings) for pair in each.items() if pair in chosen]
        rows, columns = np.array(cells, dtype=int).reshape(-1, 2).T
        x[rows, columns] = x[rows, self._owner[columns]] = 1
        return x

    def _kernel(self, a: Array, b: Array) -> Array:
        scales = self._scales[self._owner]
        # Two settings match in a parameter by 1/2 where both moved it and by 1 where they agree: squared, 1/4 and 1.
        squared = np.where(np.arange(len(scales)) < len(self._moved), 0.25, 0.75)
        pairs = (((a * scales / 2) @ b.T) ** 2 - (a * scales**2 * squared) @ b.T) / 2
        kernel: Array = 1 + (a * scales**2 / 2) @ b.T + _INTERACTION_SHARE * pairs
        return kernel

    def _solve(self) -> None:
        self._inverse = np.linalg.inv(self._kernel(self._x, self._x) + self.noise**2 * np.eye(len(self._y)))
        self._weights = self._inverse @ self._y

    def _reweigh(self) -> None:
        variances = self._scales[self._owner] ** 2 / 2
        effects = variances * (self._x.T @ self._weights)
        determined = variances * ((self._inverse @ self._x) * self._x).sum(axis=0)
        squares = np.bincount(self._owner, 2 * effects**2) + _SCALE_WEIGHT * _SCALE_PRIOR**2
        self._scales = np.sqrt(squares / (np.bincount(self._owner, determined) + _SCALE_WEIGHT))
        residuals, dof = self.noise**2 * self._weights, self.noise**2 * np.trace(self._inverse)
        variance = (residuals @ residuals + _NOISE_WEIGHT * _NOISE_PRIOR**2) / (dof + _NOISE_WEIGHT)
        self.noise = max(float(np.sqrt(variance)), NOISE_FLOOR)
