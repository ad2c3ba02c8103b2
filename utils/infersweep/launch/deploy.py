"""Starting a launch on machines that a launcher has secured, and stopping it again."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from infersweep.core.children import Child
from infersweep.core.files import write_atomic
from infersweep.core.launch import Launch
from infersweep.core.names import safe_name
from infersweep.core.result import Reason
from infersweep.gpu.telemetry import is_sampling
from infersweep.launch.base import NodeTelemetry, Site, Telemetry
from infersweep.launch.health import internal_roles, not_serving, unseen_ranks
from infersweep.launch.intake import pack_logs
from infersweep.launch.job_key import new_key, with_key
from infersweep.launch.layout import Node, Placed, Seat, place
from infersweep.launch.servers import Servers

_SAMPLER_START_S = 60
Started = Sequence[tuple[Placed, Child]]


class Machines(Protocol):
    """What a launcher adds: how to start things on its nodes."""

    @property
    def nodes(self) -> Sequence[Node]: ...

    def start(self, process: Placed, log: Path) -> Child: ...

    def listens(self, process: Placed) -> bool: ...

    def taken_ports(self, started: Started) -> list[Placed]:
        """Those on whose port somebody else listens."""

    def start_sampler(self, node: int, gpus: Sequence[int], out: Path, log: Path) -> Child | None:
        """None where the node has no driver."""


def _power_groups(seats: Sequence[Seat]) -> dict[tuple[int, str], list[int]]:
    """The GPUs of each node and role."""
    groups: dict[tuple[int, str], list[int]] = defaultdict(list)
    for seat in seats:
        if seat.gpus:
            groups[seat.node, seat.server.role if seat.server.role in ("prefill", "decode") else "agg"] += seat.gpus
    return groups


class _Deployment:
    def __init__(self, launch: Launch, machines: Machines, site: Site, stack: ExitStack, key: str) -> None:
        self._launch, self._machines, self._site, self._stack = launch, machines, site, stack
        self._key = key
        self._samplers: dict[NodeTelemetry, Child] = {}
        self.children: dict[str, Child] = {}

    def start_samplers(self, seats: Sequence[Seat]) -> None:
        groups = _power_groups(seats)
        for (node, role), gpus in groups.items():
            host = self._machines.nodes[node].name
            stem = safe_name(f"gpu_metrics_{host}_{role}") if len(groups) > 1 else "gpu_metrics"
            out = self._site.folder / f"{stem}.csv"
            if sampler := self._machines.start_sampler(node, gpus, out, self._site.folder / "sampler.log"):
                self._samplers[NodeTelemetry(host, out, role)] = self._stack.enter_context(sampler)

    def start(self, processes: Sequence[Placed]) -> None:
        for process in processes:
            for name, text in process.server.files.items():
                write_atomic(process.folder / name, text)
            if not (process.mpi and process.seat.rank):  # MPI starts the other nodes' processes
                child = self._machines.start(
                    with_key(process, self._key), self._site.folder / f"{process.seat.name}.log"
                )
                self.children[process.seat.name] = self._stack.enter_context(child)

    def ask_all_to_stop(self) -> None:
        for child in [*self.children.values(), *self._samplers.values()]:
            child.ask_to_stop()

    def _not_listening(self, services: Sequence[Placed]) -> str | None:
        deaf = (each for each in services if not self._machines.listens(each))
        return next((f"{each.seat.name} does not listen on {each.address}:{each.port}" for each in deaf), None)

    def _not_ready(self, leaders: Sequence[Placed], sampling_by: float) -> str | None:
        if lack := not_serving(self._launch, leaders, self._key):
            return lack
        silent = (node for node, child in self._samplers.items() if child.poll() is None and not is_sampling(node.path))
        return "power is not sampled yet" if time.monotonic() < sampling_by and any(silent) else None

    def _unfit(self, leaders: Sequence[Placed], services: Sequence[Placed]) -> Reason | None:
        started = [(process, self.children[process.seat.name]) for process in (*services, *leaders)]
        for process in self._machines.taken_ports(started):
            seen = f"what answers on {process.address}:{process.port} is not the {process.seat.name} that we started"
            advice = "run again, which takes new ports"
            return Reason("launch_refused", f"{seen}; {advice}", "port_in_use", advice=advice)
        return unseen_ranks(self._launch, leaders, self._key)

    def servers(self, processes: Sequence[Placed]) -> Servers:
        """Start the services, wait for them, and start the rest. The last server's leader takes the requests."""
        services = [process for process in processes if process.server.service]
        self.start(services)
        if services:
            waiting = Servers(
                self._site, "", partial(self._not_listening, services), self._launch.boot_timeout_s, self.children
            )
            if reason := waiting.wait_ready():
                return waiting.failed(reason)
        self.start([process for process in processes if not process.server.service])
        leaders = [process for process in processes if not (process.seat.rank or process.server.service)]
        front = leaders[-1]
        self.children[front.seat.name] = self.children.pop(front.seat.name)
        return Servers(
            self._site,
            front.url,
            not_ready=partial(self._not_ready, leaders, time.monotonic() + _SAMPLER_START_S),
            boot_timeout_s=self._launch.boot_timeout_s,
            children=self.children,
            telemetry=Telemetry(tuple(self._samplers)),
            api_key=self._key,
            worker_url=leaders[0].url if len(leaders) == 2 else None,
            unfit=partial(self._unfit, leaders, services),
        )


@contextmanager
def deploy(launch: Launch, seats: Sequence[Seat], machines: Machines, site: Site) -> Iterator[Servers]:
    processes = place(seats, machines.nodes, site.folder / "launch", internal_roles(launch))
    with ExitStack() as stack:
        deployment = _Deployment(launch, machines, site, stack, new_key(processes))
        if len(seats) > 1:
            stack.callback(lambda: pack_logs(site.folder, [child.log for child in deployment.children.values()]))
        try:
            deployment.start_samplers(seats)
            yield deployment.servers(processes)
        finally:
            deployment.ask_all_to_stop()
