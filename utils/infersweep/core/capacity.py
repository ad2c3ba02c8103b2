"""How much traffic a deployment carries within some limits."""

import math
from dataclasses import asdict, dataclass
from typing import Any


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
    # Each open-loop trial's rate, and its worst figure as a share of the limit; None where the trial broke.
    tried: tuple[tuple[float, float | None], ...] = ()

    @property
    def replicas_needed(self) -> int | None:
        return math.ceil(self.target_rps / self.max_request_rate) if self.target_rps and self.max_request_rate else None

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

    def as_json(self) -> dict[str, Any]:
        derived = ("replicas_needed", "gpus_needed", "cost_per_hour", "cost_per_million_requests")
        return asdict(self) | {name: getattr(self, name) for name in derived}
