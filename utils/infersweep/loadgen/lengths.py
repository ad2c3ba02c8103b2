"""The distributions of random prompts' lengths."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from numpy.random import RandomState

Counts = NDArray[np.int64]

_WIDEST_STDDEVS = 6  # a context must hold the longest request, so the tail has to end
_LARGE_SAMPLE = 200_000


@dataclass(frozen=True)
class Lengths:
    nominal: int
    range_ratio: float = 1
    stddev: float = 0  # above 0, they are log-normal with the nominal length as their mean

    @property
    def bounds(self) -> tuple[int, int]:
        if self.stddev:
            return 1, self.nominal + math.ceil(_WIDEST_STDDEVS * self.stddev)
        return max(1, int(self.nominal * self.range_ratio)), self.nominal

    def draw(self, rng: "RandomState", count: int) -> Counts:
        low, high = self.bounds
        if not self.stddev:
            return rng.randint(low, high + 1, size=count)
        variance = math.log1p((self.stddev / self.nominal) ** 2)
        drawn = rng.lognormal(math.log(self.nominal) - variance / 2, math.sqrt(variance), count)
        return np.clip(np.rint(drawn), low, high).astype(np.int64)

    @cached_property
    def _sample(self) -> Counts:
        return self.draw(np.random.RandomState(0), _LARGE_SAMPLE)

    @property
    def mean(self) -> float:
        return float(self._sample.mean()) if self.stddev else sum(self.bounds) / 2

    def under_way(self, rng: "RandomState", count: int) -> tuple[Counts, Counts]:
        """Draw replies as a running server holds them: the tokens that each has, and those still to come.

        A reply is met in proportion to its length, and at any of its tokens alike.
        """
        whole = rng.choice(self._sample, count, p=self._sample / self._sample.sum())
        written = rng.randint(0, whole)
        return written, whole - written
