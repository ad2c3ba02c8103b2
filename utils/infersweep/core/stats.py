"""The statistics that every part must agree on."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING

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
