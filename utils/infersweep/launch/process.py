"""Servers as plain processes of this host, from whatever engine is installed on it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from infersweep.core import children
from infersweep.core.children import Child
from infersweep.core.errors import Fault
from infersweep.core.job import Job
from infersweep.core.leases import leased
from infersweep.core.messages import count
from infersweep.core.point import hardware_of
from infersweep.core.repository import Repository
from infersweep.core.yamlfile import Document
from infersweep.gpu.devices import Gpus
from infersweep.launch.base import SHORT_COMMAND_S, BootContext, Running, launch_of
from infersweep.launch.deploy import Started, deploy
from infersweep.launch.fleet import Fleet, faults_without_containers
from infersweep.launch.host import HostFleet, HostLauncher, LocalNode
from infersweep.launch.inputs import engine_version
from infersweep.launch.labels import CPU
from infersweep.launch.layout import PlacedServer
from infersweep.launch.node import (
    SHARED_MEMORY_LEASE,
    mark_from_now,
    remove_shared_memory,
    require_shared_memory,
    taken_here,
)


@dataclass(frozen=True)
class _Processes(LocalNode):
    fleet: Fleet
    gpus: Gpus | None

    def start(self, process: PlacedServer, log: Path) -> Child:
        visible = self.gpus.visibility(self.devices_at(process.placement.gpus)) if self.gpus else {}
        env = self.fleet.inherited_env() | self.fleet.env_of(process.server) | visible
        return Child(process.server.argv, log, env=env, inherit_env=False)

    def taken_ports(self, started: Started) -> list[PlacedServer]:
        taken = taken_here([process.port for process, _ in started], [child.tag for _, child in started])
        return [process for process, _ in started if process.port in taken]


class ProcessLauncher(HostLauncher):
    def _engine_version(self, job: Job) -> str | None:
        return engine_version(job.launch.version_argv, self.fleet.engine_env(job)) if job.launch else None

    def output_of(self, job: Job, argv: Sequence[str]) -> str:
        env = self.fleet.inherited_env() | self.fleet.engine_env(job)
        done = children.run(argv, env=env, inherit_env=False, timeout_s=SHORT_COMMAND_S)
        return done.stdout + done.stderr

    @contextmanager
    def boot(self, job: Job, context: BootContext) -> Iterator[Running]:
        launch = launch_of(job)
        for server in launch.servers:
            advice = f"install {launch.engine} on this host, or choose a fleet that runs its image with --fleet"
            children.require_program(server.argv[0], advice, {**os.environ, **self.fleet.env, **server.env}.get("PATH"))
        # An engine takes any GPU that it sees, so one whose rows say `cpu` is shown none.
        gpus = self.host_gpus if hardware_of(job.first.runner) == CPU else self.gpus_for(job)
        nodes = _Processes(self.idle_devices(job, context), self.fleet, gpus)
        with ExitStack() as stack:
            if shared := launch.shared_memory:
                require_shared_memory(shared.gb * sum(worker.replicas for worker in launch.workers))
                mark = mark_from_now(shared.file_prefix)
                stack.enter_context(leased(SHARED_MEMORY_LEASE, mark, remove_shared_memory))
            yield stack.enter_context(deploy(launch, self.placements(job), nodes, context))


def _remove_processes(tag: str) -> str | None:
    killed = children.kill_tagged(tag)
    return count(killed, "running program") if killed else None


class ProcessFleet(HostFleet):
    removers: ClassVar = {children.PROCESS_LEASE: _remove_processes, SHARED_MEMORY_LEASE: remove_shared_memory}

    def launcher(self, job: Job, repository: Repository) -> ProcessLauncher:
        return ProcessLauncher(self)

    @classmethod
    def file_faults(cls, document: Document) -> Iterator[Fault]:
        return faults_without_containers(document)


FLEET = ProcessFleet
