"""The seam between the executor and the places where a launch can run."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from infersweep.core.job import Job
from infersweep.core.result import Environment, Reason


@dataclass(frozen=True)
class Site:
    """What the executor gives a launcher for one boot."""

    folder: Path  # absolute, and the job's own; logs and telemetry go here
    runner_name: str
    gpus: tuple[str, ...] | None = None  # the UUIDs that --parallel chose; None leaves the choice to the launcher


@dataclass(frozen=True)
class NodeTelemetry:
    """The file that `python -m infersweep.gpu.sampler` is writing for the job's GPUs on one node."""

    host: str
    path: Path
    role: str = "agg"  # or "prefill" or "decode"; a node that serves both has a sampler for each


@dataclass(frozen=True)
class Telemetry:
    nodes: tuple[NodeTelemetry, ...] = field(default_factory=tuple)


class Running(Protocol):
    """A deployment that was started."""

    @property
    def url(self) -> str:
        """Where requests go, such as http://127.0.0.1:8888. Known once it is ready."""

    @property
    def telemetry(self) -> Telemetry: ...

    def wait_ready(self) -> Reason | None:
        """Block until it serves. Otherwise say why not, as soon as it dies or its deadline passes."""

    def failure(self) -> Reason | None:
        """None while every server lives; else the exit code and the log's tail. Cheap enough to ask often."""


class Launcher(ABC):
    """Starts a job's servers, for the executor to measure."""

    @abstractmethod
    def environment(self, job: Job) -> Environment:
        """What this job would run on, found without booting it."""

    @abstractmethod
    def boot(self, job: Job, site: Site) -> AbstractContextManager[Running]:
        """Start the servers without waiting for them. Leaving the block stops all that was started.

        What is known to be wrong beforehand (a busy GPU, a missing image) raises InfersweepError.
        """
