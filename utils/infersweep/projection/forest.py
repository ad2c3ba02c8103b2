"""Regression trees as arrays, which predict what the calibrated roofline still gets wrong on a kind of step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infersweep.projection.roofline import Array

LEAF = -1


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, depth first, so that a node's left child follows it."""

    roots: NDArray[np.int64]
    feature: NDArray[np.int64]  # or LEAF
    value: Array  # a threshold, or a leaf's prediction
    right: NDArray[np.int64]  # how many nodes further the right child is

    def predict(self, features: Array) -> Array:
        rows = np.arange(len(features))[:, None]
        nodes = np.tile(self.roots, (len(features), 1))
        while (inner := self.feature[nodes] != LEAF).any():
            nodes += inner * np.where(features[rows, self.feature[nodes]] <= self.value[nodes], 1, self.right[nodes])
        mean: Array = self.value[nodes].mean(axis=1)
        return mean

    def as_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Forest":
        return cls(**{name: np.array(values) for name, values in stored.items()})
