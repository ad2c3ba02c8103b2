"""What the launchers that use this host's own GPUs share."""

import os
import socket
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.messages import count
from infersweep.core.point import hardware_of
from infersweep.core.result import Environment
from infersweep.gpu.devices import Device, Gpus, NoDriverError, require_gpus
from infersweep.gpu.idle import require_idle, require_no_unwatched_gpu
from infersweep.gpu.sampler import sampler_argv
from infersweep.launch.base import BootContext, Launcher, launch_of
from infersweep.launch.fleet import Fleet
from infersweep.launch.inputs import cpu_name, model_revision
from infersweep.launch.labels import CPU, NO_IMAGE, FoundLabels
from infersweep.launch.layout import Node, PlacedServer, Placement, placements_of
from infersweep.launch.node import LOOPBACK, free_port


@dataclass(frozen=True)
class LocalNode:
    """This machine, with the GPUs of one job."""

    devices: tuple[Device, ...]
    address: str | None = field(default=None, kw_only=True)  # of its servers, where that is not loopback

    @property
    def nodes(self) -> Sequence[Node]:
        return [Node(socket.gethostname(), self.address or LOOPBACK, free_port)]

    def devices_at(self, places: Sequence[int]) -> list[Device]:
        return [self.devices[place] for place in places] if self.devices else []

    def listens(self, process: PlacedServer) -> bool:
        with suppress(OSError), socket.create_connection((process.address, process.port), timeout=5):
            return True
        return False

    def start_sampler(self, node: int, gpus: Sequence[int], out: Path, log: Path) -> Child | None:
        return Child(sampler_argv(out, self.devices_at(gpus)), log) if self.devices else None


def _gpus_needed(job: Job) -> int:
    return sum(server.gpus * server.replicas for server in job.launch.servers) if job.launch else 0


class HostFleet(Fleet):
    """A fleet that runs on this host's own GPUs."""

    def missing_here(self, gpus: Gpus | None, thorough: bool) -> list[str]:
        if self.vendor in ("nvidia", "amd") and not (gpus and gpus.vendor == self.vendor and gpus.devices):
            return [f"an {self.vendor.upper()} GPU"]
        return []


class HostLauncher(Launcher):
    fleet: Fleet

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet

    @cached_property
    def _driver(self) -> Gpus | NoDriverError:
        try:
            return require_gpus()
        except NoDriverError as error:
            return error

    @property
    def host_gpus(self) -> Gpus | None:
        return self._driver if isinstance(self._driver, Gpus) else None

    def on_cpu(self, job: Job) -> bool:
        return self.fleet.vendor == "none" or hardware_of(job.first.runner) == CPU or not _gpus_needed(job)

    def gpus_for(self, job: Job) -> Gpus | None:
        """Return this host's GPUs; None where there is no driver, or the job runs on the CPU."""
        return None if self.on_cpu(job) else self.host_gpus

    def local_gpus(self, job: Job) -> int:
        return _gpus_needed(job) if self.gpus_for(job) else 0

    @abstractmethod
    def _engine_version(self, job: Job) -> str | None: ...

    def environment(self, job: Job) -> Environment:
        gpus = self.gpus_for(job)
        return Environment(
            image=job.deployment.image if self.runs_image else NO_IMAGE,
            fleet=self.fleet.name,
            hardware=gpus.devices[0].name if gpus and gpus.devices else cpu_name(),
            driver=gpus.driver if gpus else None,
            engine_version=self._engine_version(job),
            model_revision=model_revision(job, {**os.environ, **self.fleet.engine_env(job)}),
        )

    def placements(self, job: Job) -> list[Placement]:
        return placements_of(launch_of(job), max(1, _gpus_needed(job)))

    def found(self, job: Job, gpus: tuple[str, ...] | None = None) -> FoundLabels:
        why = f"none: fleet {self.fleet.name} says `vendor: none`" if self.on_cpu(job) else f"none: {self._driver}"
        return FoundLabels(gpus=[device.name for device in self._devices(job, gpus)], why_no_gpu=why)

    def idle_devices(self, job: Job, context: BootContext) -> tuple[Device, ...]:
        """Return the job's GPUs, once nobody else is on them."""
        if not self.on_cpu(job) and isinstance(self._driver, NoDriverError):
            require_no_unwatched_gpu(self.fleet.vendor, self._driver)
        require_idle(devices := self._devices(job, context.gpus))
        return devices

    def _devices(self, job: Job, chosen: tuple[str, ...] | None) -> tuple[Device, ...]:
        """Return the GPUs that --parallel chose, else the first visible ones."""
        if not (gpus := self.gpus_for(job)):
            return ()
        if self.fleet.vendor not in (None, gpus.vendor):
            raise InfersweepError(
                f"fleet {self.fleet.name} is for {self.fleet.vendor}, but this host has {gpus.vendor}"
            )
        devices, needed = gpus.by_uuid(chosen) if chosen else gpus.devices, _gpus_needed(job)
        if len(devices) < needed:
            raise InfersweepError(
                f"the job needs {count(needed, 'GPU')}, and {len(devices)} of this host's {len(gpus.installed)} are "
                "visible; check CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES, narrow the rows, or choose a larger fleet"
            )
        return devices[:needed]
