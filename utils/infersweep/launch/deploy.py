"""Starting a launch on machines that a launcher has secured, and stopping it again."""

import secrets
import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path
from typing import Protocol

from infersweep.core.children import Child, wait_until
from infersweep.core.errors import InfersweepError
from infersweep.core.files import write_atomic
from infersweep.core.http import HttpResponse, fetch
from infersweep.core.launch import OUTPUT_FOLDER, Launch
from infersweep.core.names import safe_name
from infersweep.core.result import Reason
from infersweep.core.secrets import remember
from infersweep.engines.failures import WORKER_DIED, failure_reason, find_cause
from infersweep.formats.power_logs import NodeLog
from infersweep.gpu.telemetry import is_sampling
from infersweep.launch.artifacts import pack_logs
from infersweep.launch.base import LAUNCH_FOLDER, BootContext, FinishedTask, Running
from infersweep.launch.layout import Node, PlacedServer, Placement, place
from infersweep.launch.node import LOOPBACK

_RANKS_TIMEOUT_S = 10
# Dynamo names a decode worker's component after its engine. Others, such as a router, have a `generate` endpoint too.
_DYNAMO_ROLES = {"prefill": "prefill", "decode": "decode", "backend": "decode", "tensorrt_llm": "decode"}
_OTHER_SHAPE = (LookupError, TypeError, AttributeError)  # of an answer, as from a router that is still starting


def internal_roles(launch: Launch) -> set[str]:
    """Return the roles to which we send no request, neither for their health nor for their metrics."""
    behind_dynamo = launch.workers if launch.registry == "dynamo" else []
    return {server.role for server in launch.servers if server.service or server in behind_dynamo}


@dataclass(frozen=True)
class HealthCheck:
    launch: Launch
    frontend: PlacedServer  # takes the requests
    workers: Sequence[PlacedServer]  # behind it
    api_key: str = field(default="", repr=False)

    def not_ready(self) -> str | None:
        """Say what the deployment still lacks; None once it serves."""
        if self.launch.registry == "dynamo":
            return self._missing_workers(self._dynamo_workers()) or self._missing_model()
        if self.launch.registry == "sglang-router":  # it was told its workers, and may count one that is still loading
            return self._missing_workers(self._router_workers()) or self._unhealthy(self.workers)
        return self._unhealthy([*self.workers, self.frontend])

    def unseen_ranks(self) -> Reason | None:
        """Refuse a router that takes a worker for one rank: it would spread each session over all their caches."""
        if self.launch.ranks_per_worker == 1:
            return None
        wanted = self.launch.ranks_per_worker * len(self.workers)
        if wait_until(lambda: self._router_workers().total() >= wanted, _RANKS_TIMEOUT_S):
            return None
        listed = self._router_workers().total()
        seen = f"the router knows {listed} of {wanted} DP ranks, so it cannot keep a session on one"
        return Reason("launch_refused", f"{seen}; use an image whose router and engine agree, or remove `router`")

    def _get(self, server: PlacedServer, path: str) -> HttpResponse:
        return fetch(server.url + path, api_key=self.api_key)

    def _unhealthy(self, servers: Sequence[PlacedServer]) -> str | None:
        for server in servers:
            if (response := self._get(server, self.launch.health_path)).status != HTTPStatus.OK:
                return f"{server.url}{self.launch.health_path} gives {response}"
        return None

    def _dynamo_workers(self) -> Counter[str]:
        with suppress(*_OTHER_SHAPE):
            instances = self._get(self.frontend, "/health").json()["instances"]
            components = (each.get("component") for each in instances if each.get("endpoint") == "generate")
            return Counter(_DYNAMO_ROLES[component] for component in components if component in _DYNAMO_ROLES)
        return Counter()

    def _router_workers(self) -> Counter[str]:
        with suppress(*_OTHER_SHAPE, ValueError):
            stats = Counter(self._get(self.frontend, "/workers").json()["stats"])
            decode = int(stats["decode_count"] + stats["regular_count"])
            return Counter(prefill=int(stats["prefill_count"]), decode=decode)
        return Counter()

    def _missing_workers(self, listed: Counter[str]) -> str | None:
        """Compare a router's workers with the plan's. One that serves whole requests counts as a decode worker."""
        planned = Counter("prefill" if worker.server.role == "prefill" else "decode" for worker in self.workers)
        counts = (f"{listed[role]} of {wanted} {role}" for role, wanted in planned.items())
        return None if listed >= planned else f"the router has {' and '.join(counts)} workers"

    def _missing_model(self) -> str | None:
        """Ask for the model, since Dynamo lists a worker some time before it has loaded the tokenizer."""
        if (response := self._get(self.frontend, "/v1/models")).status == HTTPStatus.NOT_FOUND:
            return None  # a frontend without this route has no more to tell
        with suppress(*_OTHER_SHAPE):
            if any(model["id"] == self.launch.served_model for model in response.json()["data"]):
                return None
        return f"the router does not serve {self.launch.served_model}"


_SAMPLER_START_S = 60
Started = Sequence[tuple[PlacedServer, Child]]
_KEY_VARIABLE = "INFERSWEEP_API_KEY"
_WATCH_S = 0.05
_MAX_PROBE_INTERVAL_S = 1.0
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # Docker and srun give the second
_KILLED_ADVICE = "see `dmesg`: the kernel kills a process without a word when the host runs out of memory"


class NodeGroup(Protocol):
    """The nodes that a launcher has secured for a job, and how to start things on them."""

    @property
    def nodes(self) -> Sequence[Node]: ...

    def start(self, process: PlacedServer, log: Path) -> Child: ...

    def listens(self, process: PlacedServer) -> bool: ...

    def taken_ports(self, started: Started) -> list[PlacedServer]:
        """Return the processes on whose port somebody else listens."""

    def start_sampler(self, node: int, gpus: Sequence[int], out: Path, log: Path) -> Child | None:
        """Start a power sampler; None where the node has no driver."""


def _power_groups(placements: Sequence[Placement]) -> dict[tuple[int, str], list[int]]:
    """The GPUs of each node and role."""
    groups: dict[tuple[int, str], list[int]] = defaultdict(list)
    for placement in placements:
        if placement.gpus:
            role = placement.server.role if placement.server.role in ("prefill", "decode") else "agg"
            groups[placement.node, role] += placement.gpus
    return groups


def _new_key(processes: Sequence[PlacedServer]) -> str:
    """Make a key for servers that other machines can reach, or "". A router passes it on, so all take one or none."""
    servers = [process for process in processes if not process.server.service]
    if all(each.address == LOOPBACK for each in servers) or not all(each.server.api_key for each in servers):
        return ""
    remember(key := secrets.token_hex(24))
    return key


def _with_key(process: PlacedServer, key: str) -> PlacedServer:
    """Give a process the key. A shell on the node fills in a flag, so that it stands in no command of ours."""
    server = process.server
    if not (key and server.api_key):
        return process
    argv, env = server.argv, server.env | {_KEY_VARIABLE: key}
    for name in server.api_key:
        if name.startswith("-"):
            argv = ("sh", "-c", f'exec "$@" {name} "${_KEY_VARIABLE}"', "sh", *argv)
        else:
            env[name] = key
    return replace(process, server=replace(server, argv=argv, env=env))


class _Prober(threading.Thread):
    """Asks in the background, since a booting engine may accept a connection and leave it unanswered."""

    def __init__(self, not_ready: Callable[[], str | None]) -> None:
        super().__init__(daemon=True)
        self._not_ready = not_ready
        self.state: str | None = "its health check was not answered"
        self.give_up = threading.Event()

    def run(self) -> None:
        started = time.monotonic()
        while state := self._not_ready():
            self.state = state
            if self.give_up.wait(min(_MAX_PROBE_INTERVAL_S, 0.02 + (time.monotonic() - started) / 50)):
                return
        self.state = None


class Servers(Running):
    """The processes of one deployment, whichever launcher's nodes they run on. `stack` stops them."""

    def __init__(
        self,
        launch: Launch,
        processes: Sequence[PlacedServer],
        nodes: NodeGroup,
        context: BootContext,
        stack: ExitStack,
    ) -> None:
        self._launch, self._processes, self._nodes = launch, processes, nodes
        self._context, self._stack = context, stack
        self._services = [each for each in processes if each.server.service]
        self._leaders = [each for each in processes if not (each.placement.rank or each.server.service)]
        self._frontend = next((each for each in self._leaders if each.server.role == "router"), self._leaders[-1])
        workers = [each for each in self._leaders if each is not self._frontend]
        self.url = self._frontend.url
        self.worker_url = workers[0].url if len(workers) == 1 else None
        self._workers = [each for each in workers if each.server.role not in internal_roles(launch)]
        self.api_key: str = _new_key(processes)
        self._health = HealthCheck(launch, self._frontend, workers, self.api_key)
        self._children: dict[str, Child] = {}  # by name
        self._samplers: dict[NodeLog, Child] = {}
        self._sampling_deadline = 0.0
        self._failure: Reason | None = None
        self._clean_bytes: dict[Path, int] = {}  # how much of each log is known to hold no fatal error

    @property
    def metrics_urls(self) -> dict[str, str]:
        return {each.url: each.server.role for each in self._workers} or super().metrics_urls

    @property
    def server_logs(self) -> Sequence[Path]:
        return list(self._logs())

    def start(self) -> None:
        """Start the samplers and the services, wait for the services, and start the rest."""
        self._start_samplers()
        self._start(self._services)
        if self._services:
            self._failure = self._wait(self._deaf_service, self._services[-1])
        if not self._failure:
            self._start([each for each in self._processes if not each.server.service])
            self.telemetry = tuple(self._samplers)
            self._sampling_deadline = time.monotonic() + _SAMPLER_START_S

    def ask_all_to_stop(self) -> None:
        for child in [*self._children.values(), *self._samplers.values()]:
            child.ask_to_stop()

    def pack_logs(self) -> None:
        pack_logs(self._context.folder, list(self._logs()))

    def wait_ready(self) -> Reason | None:
        reason = self._failure or self._wait(self._not_ready, self._frontend)
        reason = reason or self._taken_port() or self._health.unseen_ranks()
        if not reason:
            self._mark_logs_clean()
        return reason

    def wait_finished(self, timeout_s: float) -> FinishedTask:
        if self._failure:
            raise InfersweepError(self._failure.detail)
        child = self._children[self._frontend.name]
        code = self._context.wait_for(child, timeout_s)
        failure = None if code == 0 else self._reason("engine_exited", "the command", child)
        return FinishedTask(failure, child.output(), self._frontend.folder / OUTPUT_FOLDER, self.telemetry)

    def failure(self) -> Reason | None:
        for name, child in self._children.items():
            if not self._failure and child.poll() is not None:
                self._failure = self._reason("engine_exited", name, child)
                if not self._failure.cause and child.poll() in _KILLED:
                    detail = f"{self._failure.detail}\n  try: {_KILLED_ADVICE}"
                    self._failure = replace(self._failure, detail=detail, cause="killed", advice=_KILLED_ADVICE)
        return self._failure

    def fatal_error(self, point_failed: bool) -> Reason | None:
        """Search the logs, since an engine's frontend may outlive its workers by many seconds, or for ever."""
        found = find_cause(self._context.causes, self._logs()) if point_failed else None
        deaths = [cause for cause in self._context.causes if cause.code == WORKER_DIED]
        if found and (find_cause(deaths, self._logs()) or self._not_ready()):
            self._failure = found.as_reason("server_died", "the server failed while it was being measured")
        else:
            self._mark_logs_clean()
        return self._failure

    def _start_samplers(self) -> None:
        groups, folder = _power_groups([each.placement for each in self._processes]), self._context.folder
        for (node, role), gpus in groups.items():
            host = self._nodes.nodes[node].name
            stem = safe_name(f"gpu_metrics_{host}_{role}") if len(groups) > 1 else "gpu_metrics"
            out = folder / f"{stem}.csv"
            if sampler := self._nodes.start_sampler(node, gpus, out, folder / "sampler.log"):
                self._samplers[NodeLog(host, out, role)] = self._stack.enter_context(sampler)

    def _start(self, processes: Sequence[PlacedServer]) -> None:
        for process in processes:
            for name, text in process.server.files.items():
                write_atomic(process.folder / name, text)
            for folder in process.writable_folders:
                folder.mkdir(parents=True, exist_ok=True)
            if not (process.placement.mpi and process.placement.rank):  # MPI starts the other nodes' processes
                keyed = _with_key(process, self.api_key)
                whole = replace(keyed, server=replace(keyed.server, argv=keyed.server.whole_argv))
                child = self._nodes.start(whole, self._context.folder / f"{process.name}.log")
                self._children[process.name] = self._stack.enter_context(child)

    def _wait(self, not_ready: Callable[[], str | None], awaited: PlacedServer) -> Reason | None:
        """Wait until nothing is lacking or a server ends. A timeout quotes the log of `awaited`."""
        timeout_s = self._launch.boot_timeout_s
        deadline, prober = time.monotonic() + timeout_s, _Prober(not_ready)
        prober.start()
        try:
            while not self.failure() and (state := prober.state):
                if time.monotonic() > deadline:
                    seen = f"not ready within {timeout_s:g} s: {state}; {awaited.name}"
                    return self._reason("boot_timeout", seen, self._children[awaited.name])
                prober.join(_WATCH_S)
                self._context.pause(0)
        finally:
            prober.give_up.set()
        return self.failure()

    def _deaf_service(self) -> str | None:
        for service in self._services:
            # A sidecar that was told no port has none to wait for.
            if "PORT" in service.placement.server.blanks and not self._nodes.listens(service):
                return f"{service.name} does not listen on {service.address}:{service.port}"
        return None

    def _not_ready(self) -> str | None:
        if lack := self._health.not_ready():
            return lack
        silent = (node for node, child in self._samplers.items() if child.poll() is None and not is_sampling(node.path))
        return "power is not sampled yet" if time.monotonic() < self._sampling_deadline and any(silent) else None

    def _taken_port(self) -> Reason | None:
        started = [(process, self._children[process.name]) for process in (*self._services, *self._leaders)]
        if not (taken := self._nodes.taken_ports(started)):
            return None
        seen = f"what answers on {taken[0].address}:{taken[0].port} is not the {taken[0].name} that we started"
        advice = "run again, which takes new ports"
        return Reason("launch_refused", f"{seen}; {advice}", "port_in_use", advice=advice)

    def _logs(self, first: Sequence[Child] = ()) -> dict[Path, int]:
        return {child.log: self._clean_bytes.get(child.log, 0) for child in (*first, *self._children.values())}

    def _mark_logs_clean(self) -> None:
        self._clean_bytes = {log: log.stat().st_size for log in self._logs() if log.exists()}

    def _reason(self, code: str, seen: str, child: Child) -> Reason:
        """Explain a child's state. The cause may be in the log of another server, which this one depended on."""
        logs = self._logs(first=[child])
        return failure_reason(
            code, self._context.causes, logs, f"{seen} {child.state()}", f"{seen} {child.exit_summary()}"
        )


@contextmanager
def deploy(
    launch: Launch, placements: Sequence[Placement], nodes: NodeGroup, context: BootContext
) -> Iterator[Running]:
    """Start a launch's servers on these nodes. Leaving the block stops them."""
    processes = place(placements, nodes.nodes, context.folder / LAUNCH_FOLDER, internal_roles(launch))
    if any(process.placement.mpi and process.server.setup for process in processes):
        raise InfersweepError(
            "a recipe's setup would run once for each GPU of a worker that spans nodes; put it in the image"
        )
    with ExitStack() as stack:
        servers = Servers(launch, processes, nodes, context, stack)
        if len(placements) > 1:
            stack.callback(servers.pack_logs)
        try:
            servers.start()
            yield servers
        finally:
            servers.ask_all_to_stop()
