"""A result is a point's raw observations, verdict and provenance. Every published figure derives from one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from infersweep.core.job import PlannedPoint
from infersweep.core.launch import Launch


@dataclass(frozen=True)
class Reason:
    """Why a point is invalid: a stable code for programs, and what was seen for people."""

    code: str
    detail: str
    # Where a server's log shows why it failed:
    cause: str | None = None  # a code from the `failures` of its engine's file
    log_line: str | None = None
    advice: str | None = None

    def as_json(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


def reasons_in(verdict: Mapping[str, Any]) -> tuple[Reason, ...]:
    """The reasons of an `infersweep` object read from a file, which may hold anything."""
    listed = verdict.get("reasons")
    found = (each for each in listed if isinstance(each, dict)) if isinstance(listed, list) else ()
    return tuple(Reason(str(each.get("code")), str(each.get("detail"))) for each in found)


@dataclass(frozen=True)
class Environment:
    """What only the machine knows. A result stands in for a measurement only where all of this is equal."""

    fleet: str
    hardware: str | None = None  # the GPU's name, or the CPU's where there is no GPU
    driver: str | None = None
    engine_version: str | None = None  # or the image's digest
    model_revision: str | None = None
    endpoint: str | None = None


@dataclass(frozen=True)
class Observation:
    """What measuring one point gave."""

    raw: dict[str, Any] | None  # the raw result of the point's kind; None if nothing was measured
    reasons: tuple[Reason, ...] = ()


@dataclass(frozen=True)
class Result:
    planned: PlannedPoint
    repeat: int  # from 0
    job_id: str
    name: str  # InferenceX's RESULT_FILENAME
    launch: Launch | None
    environment: Environment
    raw: dict[str, Any] | None
    reasons: tuple[Reason, ...]
    finished_at: str  # ISO 8601, UTC
    host: str
    infersweep_version: str
    power: dict[str, Any] = field(default_factory=dict)  # the row's power fields
    seconds: dict[str, float] = field(default_factory=dict)  # `boot` (this point's share of it) and `measure`
    shared_host: bool = False  # other jobs ran beside it, under --parallel

    @property
    def valid(self) -> bool:
        return not self.reasons

    @property
    def key(self) -> tuple[str, int]:
        return self.planned.fingerprint, self.repeat

    @property
    def gpu_hours(self) -> float:
        return self.planned.point.deployment.gpus * sum(self.seconds.values()) / 3600
