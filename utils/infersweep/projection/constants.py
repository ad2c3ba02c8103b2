"""The fitted constants, which `python -m infersweep.projection.fitting` reproduces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from infersweep.core.files import read_json, write_atomic
from infersweep.projection.calibration import FACTORS, SCOPES, Hyperparameters
from infersweep.projection.gpus import bits_of
from infersweep.projection.models import model_key
from infersweep.projection.roofline import Array, Machine
from infersweep.projection.types import Regime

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

    def as_json(self) -> dict[str, list[float]]:
        return {name: values.tolist() for name, values in vars(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, list[float]]) -> "Forest":
        return cls(**{name: np.array(values) for name, values in stored.items()})


CONSTANTS_FILE = Path(__file__).with_name("constants.json")
_GENERATIONS = {"h": "hopper", "b": "blackwell", "m": "instinct"}


@lru_cache(maxsize=4096)
def traits_of(regime: Regime, machine: Machine) -> tuple[str, ...]:
    """What a regime has in common with others. Each trait shifts the factors that are expected of it."""
    shape = machine.shape
    traits = [
        "all",
        f"engine:{(regime.engine or '').rpartition('-')[2]}",
        f"gpu:{_GENERATIONS.get(machine.gpu.name.lstrip('g')[:1], '')}",
        f"bits:{bits_of(machine.precision)}",
        "ffn:moe" if shape.is_moe else "ffn:dense",
        "attention:mla" if shape.mla else "attention:",
        "serving:speculative" if regime.speculates else "serving:",
        "serving:disaggregated" if regime.disaggregated else "serving:",
        *(f"model:{model_key(name)}" for name in regime.models[:1]),
    ]
    return tuple(trait for trait in traits if not trait.endswith(":"))


@dataclass(frozen=True)
class Constants:
    shifts: Mapping[str, Array]  # of the factors' logarithms, by trait
    spread: Hyperparameters
    forests: Mapping[str, Forest] = field(default_factory=dict)  # by kind of step
    # By kind of step: the half-width of an 80% interval of TPOT, TTFT and throughput, in standard deviations.
    widths: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)

    def prior(self, traits: tuple[str, ...]) -> Array:
        return sum((self.shifts[trait] for trait in traits if trait in self.shifts), np.zeros(len(FACTORS)))


def _named(values: Array) -> dict[str, float]:
    return dict(zip(FACTORS, values.round(4).tolist(), strict=True))


def save_constants(constants: Constants, path: Path) -> None:
    """Deviations are stored in place of variances, and each entry takes a line, for the sake of readable diffs."""
    sections: dict[str, Mapping[str, Any]] = {
        "widths": {step: np.round(widths, 4).tolist() for step, widths in sorted(constants.widths.items())},
        "noise": dict(zip(("tpot", "ttft"), np.sqrt(constants.spread.noise).round(4).tolist(), strict=True)),
        "deviations": dict(zip(SCOPES, map(_named, np.sqrt(constants.spread.scopes)), strict=True)),
        "shifts": {trait: _named(shift) for trait, shift in sorted(constants.shifts.items())},
        "forests": {step: forest.as_json() for step, forest in sorted(constants.forests.items())},
    }
    blocks = [
        f' "{title}": {{\n' + ",\n".join(f'  "{key}": {orjson.dumps(value).decode()}' for key, value in entries.items())
        for title, entries in sections.items()
    ]
    write_atomic(path, "{\n" + "\n },\n".join(blocks) + "\n }\n}\n")


@cache
def load_constants(path: Path = CONSTANTS_FILE) -> Constants:
    def vector(named: Mapping[str, float]) -> Array:
        return np.array([named[factor] for factor in FACTORS])

    stored = read_json(path)
    scopes = np.array([vector(stored["deviations"][scope]) for scope in SCOPES])
    return Constants(
        shifts={trait: vector(shift) for trait, shift in stored["shifts"].items()},
        spread=Hyperparameters(scopes**2, np.array([stored["noise"]["tpot"], stored["noise"]["ttft"]]) ** 2),
        forests={step: Forest.from_json(forest) for step, forest in stored["forests"].items()},
        widths={step: tuple(widths) for step, widths in stored["widths"].items()},
    )
