"""The seam between the executor and the places where a launch can run."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.repository import Repository
from infersweep.core.result import Environment, Reason
from infersweep.launch.fleet import Fleet


class Cancelled(BaseException):
    """`Site.cancel` was set. Like KeyboardInterrupt, it passes `except Exception` and runs every `finally`."""


@dataclass(frozen=True)
class Site:
    """What the executor gives a launcher for one boot."""

    folder: Path  # absolute, and the job's own; logs and telemetry go here
    runner_name: str
    gpus: tuple[str, ...] | None = None  # the UUIDs that --parallel chose; None leaves the choice to the launcher
    cancel: threading.Event = field(default_factory=threading.Event)  # any thread sets it to end every wait

    def pause(self, seconds: float) -> None:
        """Sleep between two polls, or raise Cancelled."""
        if self.cancel.wait(seconds):
            raise Cancelled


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
    """Starts a job's servers, for the executor to measure. Several threads may use one launcher at once."""

    @abstractmethod
    def environment(self, job: Job) -> Environment:
        """What this job would run on, found without booting it.

        Ask again once it is ready: a first boot downloads the model or the image, whose identity is None before.
        """

    @abstractmethod
    def boot(self, job: Job, site: Site) -> AbstractContextManager[Running]:
        """Start the servers without waiting for them. Leaving the block stops all that was started.

        What is known to be wrong beforehand (a busy GPU, a missing image) raises InfersweepError.
        """

    def output_of(self, job: Job, argv: Sequence[str]) -> str:
        """What a short command, such as the engine's --help, prints where the engine would run."""
        raise InfersweepError(f"this fleet cannot run `{' '.join(argv)}` without a boot; run on the node itself")

    def local_gpus(self, job: Job) -> int | None:
        """How many of this host's GPUs the job takes; None where a scheduler chooses them."""
        return 0


def launch_of(job: Job) -> Launch:
    if job.launch is None:
        raise InfersweepError(job.reason or f"job {job.id} has no launch")
    return job.launch


@dataclass(frozen=True)
class Delegate:
    """A fleet's own program both launches the job and measures it. `sweep.delegated` takes in what it leaves."""

    fleet: Fleet
    repository: Repository

    def environment(self, job: Job) -> Environment:
        return Environment(fleet=self.fleet.name)
