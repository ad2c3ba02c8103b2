"""The answer of `infersweep capacity`, as it is printed with --json and kept in its run's folder."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

from infersweep.core import stored
from infersweep.formats.fields import Json

CAPACITY_FILE = "capacity.json"


@dataclass(frozen=True)
class Capacity:
    """Of one deployment, which is one replica."""

    name: str
    slos: tuple[str, ...]
    max_request_rate: float | None  # None where no rate passes
    interval: tuple[float | None, float | None]
    binding_limit: str
    figures: dict[str, float]  # by column, of the trial that confirmed the rate or that shows the limit
    gpus_per_replica: int | None  # None for an endpoint whose GPUs were not given
    trials: int
    target_rps: float | None = None
    gpu_hour_price: float | None = None

    def replicas_at(self, rate: float | None) -> int | None:
        return math.ceil(self.target_rps / rate) if self.target_rps and rate else None

    @property
    def replicas_needed(self) -> int | None:
        return self.replicas_at(self.max_request_rate)

    @property
    def gpus_needed(self) -> int | None:
        return self.replicas_needed * self.gpus_per_replica if self.replicas_needed and self.gpus_per_replica else None

    @property
    def cost_per_hour(self) -> float | None:
        """Of the GPUs needed; without a target, of one replica."""
        gpus = self.gpus_needed or self.gpus_per_replica
        return gpus * self.gpu_hour_price if gpus and self.gpu_hour_price and self.max_request_rate else None

    @property
    def cost_per_million_requests(self) -> float | None:
        rate = self.target_rps or self.max_request_rate
        return self.cost_per_hour / (rate * 3600) * 1e6 if self.cost_per_hour and rate else None

    def as_json(self) -> Json:
        derived = ("replicas_needed", "gpus_needed", "cost_per_hour", "cost_per_million_requests")
        return asdict(self) | {name: getattr(self, name) for name in derived}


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
