"""The statistics that every part must agree on."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def summarize(values: "ArrayLike", percentiles: Iterable[float]) -> dict[str, float]:
    """`mean`, `median`, `std` (divisor n) and `p<N>` (linear interpolation). Empty where nothing was observed."""
    import numpy as np

    array = np.asarray(values)
    if not array.size:
        return {}
    wanted = list(percentiles)
    median, *quantiles = np.percentile(array, [50, *wanted]).tolist()
    summary = {"mean": float(array.mean(dtype=float)), "median": median, "std": float(array.std(dtype=float))}
    return summary | {f"p{percent:g}": value for percent, value in zip(wanted, quantiles, strict=True)}


class Interval(NamedTuple):
    """A 95% confidence interval. An end that the samples cannot bound is None."""

    low: float | None
    high: float | None

    @classmethod
    def around(cls, value: float, error: float) -> "Interval":
        """`error` is a share of the value."""
        return cls(value / (1 + error), value * (1 + error)) if math.isfinite(error) else cls(None, None)

    def scaled(self, factor: float) -> "Interval":
        return Interval(*(end and end * factor for end in self))

    @property
    def inverse(self) -> "Interval":
        return Interval(*(1 / end if end else None for end in reversed(self)))

    def holds(self, value: float) -> bool:
        return (self.low is None or self.low <= value) and (self.high is None or value <= self.high)

    def error(self, value: float) -> float:
        """How far its further end lies from the value, as a share of that."""
        if self.low is None or self.high is None or not value:
            return math.inf
        return max(value - self.low, self.high - value) / value


def interactivity(tpot_s: float) -> float:
    """Tokens a second for one user. It inverts a statistic of TPOT, so `p99` interactivity is the slow tail."""
    return 1 / tpot_s


def finite(value: object) -> float | None:
    """A JSON value as a number; None for anything else, booleans, NaN and infinities included."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    try:
        return float(value) if math.isfinite(value) else None
    except OverflowError:
        return None


def exceeds_share(part: int, whole: int, share: float) -> bool:
    """In exact fractions, so that 2 of 40 is not over 5%."""
    return part > Fraction(str(share)) * whole
