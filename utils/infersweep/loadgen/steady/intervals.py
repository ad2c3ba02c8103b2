"""95% intervals of figures that come from one run, in which neighbouring samples are alike. They use batch means."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from infersweep.core.stats import Interval

Values = NDArray[np.float64]

BATCHES = 8
_TAIL = 0.025


def student(dof: float) -> float:
    return float(stdtrit(dof, 1 - _TAIL)) if dof >= 1 else math.inf


def batch_sums(values: Values) -> Values:
    return np.array([part.sum() for part in np.array_split(values, min(BATCHES, len(values)))])


def _variance_of_mean(values: Values) -> float:
    """Batches can only show that samples are alike, so it is never below that of independent ones."""
    sums = batch_sums(values - values.mean())
    in_batches = float(np.square(sums).sum()) * len(sums) / (len(sums) - 1) / len(values) ** 2
    return max(in_batches, float(values.var(ddof=1)) / len(values))


def _of_quantile(values: Values, share: float) -> Interval:
    """Bound its rank. An end is open where all the samples could well lie on one side of the true quantile."""
    below = (values <= np.quantile(values, share)).astype(float)
    alike = _variance_of_mean(below) * len(values) / below.var(ddof=1) if below.var() else 1
    samples = len(values) / alike
    reach = student(samples - 1) * math.sqrt(share * (1 - share) / samples) + 0.5 / samples
    low, high = np.quantile(values, np.clip([share - reach, share + reach], 0, 1)).tolist()
    return Interval(low if (1 - share) ** samples < _TAIL else None, high if share**samples < _TAIL else None)


def intervals_of(samples: Sequence[float] | Values, percentiles: Iterable[float]) -> dict[str, Interval]:
    """Bound the mean, the median and each percentile of samples that are in the order of their time."""
    values, shares = np.asarray(samples), {"median": 0.5} | {f"p{each:g}": each / 100 for each in percentiles}
    if len(values) < 2:
        return dict.fromkeys(["mean", *shares] if len(values) else [], Interval(None, None))
    mean, reach = float(values.mean()), student(min(BATCHES, len(values)) - 1) * math.sqrt(_variance_of_mean(values))
    of_quantiles = {name: _of_quantile(values, share) for name, share in shares.items()}
    return {"mean": Interval(max(0, mean - reach), mean + reach), **of_quantiles}


def widened(interval: Interval, value: float, error: float) -> Interval:
    """Add an independent error, which is a share of the value."""
    low, high = (
        None if end is None or math.isinf(error) else math.hypot(end - value, error * value) for end in interval
    )
    return Interval(None if low is None else max(0, value - low), None if high is None else value + high)
