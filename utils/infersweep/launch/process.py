"""Servers as plain processes of this host, from whatever engine is installed on it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from infersweep.core import children
from infersweep.core.children import Child
from infersweep.core.job import Job
from infersweep.core.leases import leased
from infersweep.core.point import hardware_of
from infersweep.gpu.devices import Gpus
from infersweep.launch.base import Running, Site, engine_env, launch_of
from infersweep.launch.deploy import Started, deploy
from infersweep.launch.fleet import Fleet
from infersweep.launch.host import Host, HostLauncher
from infersweep.launch.identity import engine_version
from infersweep.launch.labels import CPU
from infersweep.launch.layout import Placed
from infersweep.launch.ports import taken_here
from infersweep.launch.shared_memory import (
    SHARED_MEMORY_LEASE,
    mark_from_now,
    remove_shared_memory,
    require_shared_memory,
)


@dataclass(frozen=True)
class _Processes(Host):
    fleet: Fleet
    gpus: Gpus | None

    def start(self, process: Placed, log: Path) -> Child:
        visible = self.gpus.visibility(self.devices_at(process.seat.gpus)) if self.gpus else {}
        env = self.fleet.inherited_env() | self.fleet.env_of(process.server) | visible
        return Child(process.server.argv, log, env=env, inherit_env=False)

    def taken_ports(self, started: Started) -> list[Placed]:
        taken = taken_here([process.port for process, _ in started], [child.tag for _, child in started])
        return [process for process, _ in started if process.port in taken]


class ProcessLauncher(HostLauncher):
    def _engine_version(self, job: Job) -> str | None:
        return engine_version(job.launch.version_argv, engine_env(self.fleet, job)) if job.launch else None

    def output_of(self, job: Job, argv: Sequence[str]) -> str:
        env = self.fleet.inherited_env() | engine_env(self.fleet, job)
        done = children.run(argv, env=env, inherit_env=False, timeout_s=300)
        return done.stdout + done.stderr

    @contextmanager
    def boot(self, job: Job, site: Site) -> Iterator[Running]:
        launch = launch_of(job)
        for server in launch.servers:
            advice = f"install {launch.engine} on this host, or choose a fleet that runs its image with --fleet"
            children.require_program(server.argv[0], advice, {**os.environ, **self.fleet.env, **server.env}.get("PATH"))
        # An engine takes any GPU that it sees, so one whose rows say `cpu` is shown none.
        gpus = self.host_gpus if hardware_of(job.first.runner) == CPU else self.gpus_for(job)
        machines = _Processes(self.idle_devices(job, site), self.fleet, gpus)
        with ExitStack() as stack:
            if shared := launch.shared_memory:
                require_shared_memory(shared.gb * sum(worker.replicas for worker in launch.workers))
                mark = mark_from_now(shared.file_prefix)
                stack.enter_context(leased(SHARED_MEMORY_LEASE, mark, remove_shared_memory))
            yield stack.enter_context(deploy(launch, self.seats(job), machines, site))
