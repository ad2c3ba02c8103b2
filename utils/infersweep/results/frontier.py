"""Pareto frontiers, and the throughput that one offers at a given interactivity."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from infersweep.core.summary import Summary

SATURATED_GAIN = 1.05  # a load that is doubled for less throughput than this has saturated its server

T = TypeVar("T")
Curve = Sequence[tuple[float, float]]  # (interactivity, throughput), by rising interactivity


def pareto(items: Iterable[T], key: Callable[[T], tuple[float, float]]) -> list[T]:
    """The items that no other matches or beats on both figures, by rising first figure. More is better in both."""
    best = -math.inf
    front = []
    for item in sorted(items, key=key, reverse=True):
        if (second := key(item)[1]) > best:
            front.append(item)
            best = second
    return front[::-1]


def frontier(summaries: Iterable[Summary], statistic: str) -> Curve:
    pairs = ((summary.statistic("intvty", statistic), summary.throughput) for summary in summaries if summary.measured)
    return pareto([(x, y) for x, y in pairs if x and y], key=lambda pair: pair)


def throughput_at(curve: Curve, interactivity: float) -> float | None:
    """Interpolated between the neighbouring points on log axes; None outside the curve."""
    if not curve or not curve[0][0] <= interactivity <= curve[-1][0]:
        return None
    right = bisect_left(curve, (interactivity, 0))
    (x0, y0), (x1, y1) = curve[max(right - 1, 0)], curve[right]
    return y1 if x1 == interactivity else y0 * math.pow(y1 / y0, math.log(interactivity / x0) / math.log(x1 / x0))
