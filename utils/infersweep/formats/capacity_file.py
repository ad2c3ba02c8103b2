"""The answer of `infersweep capacity`, as it is printed with --json and kept in its run's folder."""

from dataclasses import dataclass
from pathlib import Path

from infersweep.core import stored
from infersweep.core.capacity import Capacity
from infersweep.formats.fields import Json

CAPACITY_FILE = "capacity.json"


@dataclass(frozen=True)
class Capacities:
    deployments: tuple[Capacity, ...]

    @property
    def best(self) -> Capacity:
        """The one that carries most for each GPU."""
        return max(self.deployments, key=lambda each: (each.max_request_rate or 0) / (each.gpus_per_replica or 1))

    def as_json(self) -> Json:
        return (
            stored.header("capacity")
            | self.best.as_json()
            | {"deployments": [each.as_json() for each in self.deployments]}
        )

    @classmethod
    def read(cls, path: Path) -> "Capacities":
        return stored.load(path, "capacity", cls)
