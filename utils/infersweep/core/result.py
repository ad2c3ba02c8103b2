"""A result is a point's raw observations, verdict and provenance. Every published figure derives from one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from infersweep.core.job import METHOD_VERSION, PlannedPoint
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


def reasons_in(verdict: Mapping[str, Any], key: str = "reasons") -> tuple[Reason, ...]:
    """The reasons, or the warnings, of an `infersweep` object read from a file, which may hold anything."""
    listed = verdict.get(key)
    found = (each for each in listed if isinstance(each, dict)) if isinstance(listed, list) else ()
    return tuple(Reason(str(each.get("code")), str(each.get("detail"))) for each in found)


PROGRAM = "the engine's program"  # a key of `Environment.inputs`
NOT_INSTALLED = "not installed"
WRITTEN = "written by the job"  # a file that a flag names, and that proved to be no input


@dataclass(frozen=True)
class Environment:
    """What only the machine knows. A result stands in for a measurement only where none of this has changed."""

    fleet: str
    hardware: str | None = None  # the GPU's name, or the CPU's where there is no GPU
    driver: str | None = None
    engine_version: str | None = None  # or the image's digest
    model_revision: str | None = None
    endpoint: str | None = None
    served_model: str | None = None  # as an endpoint names it
    image: str | None = None  # the one that ran
    gpu: str | None = None  # its name, where `hardware` names a scheduler's partition
    # The identity of each file, variable and download that the job reads, by a name for people. None: not recorded.
    inputs: dict[str, str] | None = field(default=None, hash=False)

    @property
    def facts(self) -> dict[str, str | None]:
        """All but the inputs."""
        return {name: value for name, value in vars(self).items() if name != "inputs"}

    def changes_since(self, earlier: "Environment") -> list[str]:
        """What has changed, in words. What the earlier one did not record cannot be held against it."""
        facts, old, new = self.facts, earlier.inputs or {}, self.inputs or {}
        if self.engine_version is None and PROGRAM in old and old[PROGRAM] == new.get(PROGRAM):
            del facts["engine_version"]  # the same program was too slow to say it
        changes = [
            f"the {name.replace('_', ' ')} was {was} and is {now or 'unknown'}"
            for name, now in facts.items()
            if (was := getattr(earlier, name)) not in (None, now)
        ]
        for name in old | new if earlier.inputs is not None else ():
            was, now = old.get(name), new.get(name)
            if was != now and WRITTEN not in (was, now):
                changes.append(f"{name} {'is new' if was is None else 'is gone' if now is None else 'has changed'}")
        return changes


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
    method_version: int = METHOD_VERSION
    private_paths: dict[str, str] | None = None  # each with the variable that stands for it in what is published

    @property
    def valid(self) -> bool:
        return not self.reasons

    @property
    def warnings(self) -> tuple[Reason, ...]:
        return reasons_in((self.raw or {}).get("infersweep", {}), "warnings")

    @property
    def key(self) -> tuple[str, int]:
        return self.planned.fingerprint, self.repeat

    @property
    def gpu_hours(self) -> float:
        return self.planned.point.deployment.gpus * sum(self.seconds.values()) / 3600
