"""When the requests of an open loop are due."""

import math

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]

_UTILISATIONS = np.array([0.4, 0.6, 0.72, 0.82, 0.9])[:, None]
_RELAXATIONS = 10
_LONG_RUN = 200_000
_MOST_DRAWS, _DRAWN_GAPS = 300, 500_000


def _gaps(rng: np.random.Generator, burstiness: float, count: int) -> Times:
    """Draw from Gamma(shape = burstiness): 1 is Poisson, and infinity is even.

    They are scaled to a mean of exactly 1, which a short run would otherwise miss by chance.
    """
    gaps = rng.gamma(burstiness, size=count) if math.isfinite(burstiness) else np.ones(count)
    return gaps * count / (gaps.sum() or 1)


def _queueing(gaps: Times) -> Times:
    """Describe the waits that these gaps cause in a plain queue at several loads, by Lindley's recursion."""
    walk = np.cumsum(_UTILISATIONS - gaps, axis=1)
    waits = np.sort(walk - np.minimum(np.minimum.accumulate(walk, axis=1), 0), axis=1)
    quantiles = waits[:, (np.array([0.5, 0.9, 0.99]) * len(gaps)).astype(int)]
    return np.asarray(np.log1p(np.column_stack([waits.mean(axis=1), quantiles])))


def _typical_gaps(rng: np.random.Generator, burstiness: float, count: int) -> Times:
    """Take, of many draws, the one that queues most like a long run, or luck would be most of a short run's error."""
    usual = _queueing(_gaps(np.random.default_rng(0), burstiness, _LONG_RUN))
    draws = (_gaps(rng, burstiness, count) for _ in range(max(1, min(_MOST_DRAWS, _DRAWN_GAPS // count))))
    # A run too short for a busy queue to fill could only match it by being too bursty for every other.
    weights = np.minimum(1, count * (1 - _UTILISATIONS) ** 2 / _RELAXATIONS) ** 2
    return min(draws, key=lambda gaps: float((weights * np.square(_queueing(gaps) - usual)).sum()))


def arrivals_s(count: int, rate: float, burstiness: float, seed: int, typical: bool = False) -> list[float]:
    gaps = (_typical_gaps if typical and count > 1 else _gaps)(np.random.default_rng(seed), burstiness, count - 1)
    return [0.0, *(np.cumsum(gaps) / rate).tolist()]
