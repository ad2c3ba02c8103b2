"""What the server, the GPUs and the client did during a measurement, and what that says of it."""

from dataclasses import dataclass
from statistics import fmean

# Each series, with its name and unit for people. One that nothing reported is absent.
SERIES = {
    "tokens_per_s": ("Output tokens", "a second"),
    "in_flight": ("In flight", "requests"),
    "running": ("Running", "requests"),
    "waiting": ("Waiting", "requests"),
    "engine_tokens_per_s": ("Engine's tokens", "a second"),
    "kv_usage": ("KV cache used", "%"),
    "preemptions": ("Preemptions", "a step"),
    "cache_hits": ("Prefix cache hits", "%"),
    "acceptance_length": ("Draft acceptance", "tokens a step"),
    "kv_transfer_ms": ("KV transfer", "ms"),
    "gpu_util": ("GPU busy", "%"),
    "clock_mhz": ("Slowest GPU clock", "MHz"),
    "throttled": ("GPUs throttled", "%"),
    "memory_gb": ("GPU memory", "GB"),
    "power_w": ("GPU power", "W"),
    "cpu_cores": ("Engine's CPU", "cores"),
    "frontend_cores": ("Front end's CPU", "cores"),
}


@dataclass(frozen=True)
class Timeline:
    step_s: float
    series: dict[str, list[float | None]]  # a value for each step. Shares run from 0 to 1
    rank_running: tuple[float, ...] = ()  # the mean number of requests on each replica or data-parallel rank
    throttle_reasons: tuple[str, ...] = ()
    max_clock_mhz: float | None = None
    # The share of samples in which the engine held more requests than we can have had in flight.
    foreign_share: float = 0
    engine: str = ""  # whose metrics these were

    def values(self, name: str) -> list[float]:
        return [value for value in self.series.get(name, ()) if value is not None]

    def mean(self, name: str) -> float | None:
        return fmean(values) if (values := self.values(name)) else None


@dataclass(frozen=True)
class Finding:
    """One reason why a point is no faster."""

    code: str
    evidence: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.code}: {self.evidence}" + (f". Try: {self.advice}" if self.advice else "")
