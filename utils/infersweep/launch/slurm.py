"""Servers as steps of one Slurm allocation, on one node or many, with or without containers."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from infersweep.core import children
from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.messages import say, warn
from infersweep.core.result import Environment
from infersweep.gpu import sampler
from infersweep.launch import ports, probe, shared_memory
from infersweep.launch.base import Launcher, Running, Site, engine_env, launch_of
from infersweep.launch.containers import mounts_of, prepare_model_cache, split_secrets, with_model_cache
from infersweep.launch.deploy import Started, deploy
from infersweep.launch.enroot import image_file, imported, is_whole, pyxis_options
from infersweep.launch.fleet import Fleet, SlurmSettings
from infersweep.launch.identity import engine_version, files_identity, model_revision
from infersweep.launch.labels import NO_IMAGE, Found, require_labels
from infersweep.launch.layout import Node, Placed, Seat, gpus_by_node, ports_by_node, seats_of
from infersweep.launch.scheduler import (
    SLURM_CREDENTIAL,
    SLURM_PROGRAMS,
    Allocation,
    address_of,
    allocate,
    ask_slurm,
    require_slurm,
    slurm_child,
)

_PROBE_TIMEOUT_S = 600
_SURVEY_LIMIT_MIN = 12  # the probe's time, and short enough for the gaps between others' jobs
_CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=5)"
# What each fleet's nodes last said, so that a run queues at most once for the asking.
_last_seen: dict[tuple[str, SlurmSettings], Sequence[probe.Facts]] = {}
_surveying = threading.Lock()


@dataclass(frozen=True)
class _Steps:
    fleet: Fleet
    slurm: SlurmSettings
    job: Job
    image: Path | None
    allocation: Allocation
    seats: Sequence[Seat]
    facts: Sequence[probe.Facts]

    @property
    def nodes(self) -> Sequence[Node]:
        nodes = [Node(each.name, str(each.address), iter(each.ports).__next__) for each in self.facts]
        is_here = len(nodes) == 1 and ports.is_this_host(nodes[0].address)
        return [replace(nodes[0], address=ports.LOOPBACK)] if is_here else nodes

    def _visibility(self, seat: Seat) -> dict[str, str]:
        neighbours = [each for each in self.seats if each.node == seat.node]
        return self.facts[seat.node].visibility[neighbours.index(seat)]

    def _srun(self, process: Placed) -> list[str]:
        seat, nodes = process.seat, self.allocation.nodes
        if not process.mpi:
            return self.allocation.srun([nodes[seat.node]])
        spanned = [
            nodes[each.node] for each in self.seats if (each.server, each.replica) == (seat.server, seat.replica)
        ]
        return [*self.allocation.srun(spanned, tasks_per_node=len(seat.gpus)), "--mpi=pmix"]

    def start(self, process: Placed, log: Path) -> Child:
        """Variables are set by `env` on the node, since Slurm and an image each overwrite some of what srun exports."""
        plain, secrets = split_secrets(self.fleet.env_of(process.server) | self._visibility(process.seat))
        settings = (f"{name}={value}" for name, value in plain.items())
        command = ["env", "-u", SLURM_CREDENTIAL, *settings, *process.server.argv]
        if self.image:
            command = [*pyxis_options(self.image, mounts_of(self.fleet, self.job, process)), *command]
        else:  # a cluster that tracks no cgroups loses sight of a daemon; a supervisor does not
            command = children.supervised(command, self.slurm.python)
        argv = [*self._srun(process), *self.slurm.srun_args, *command]
        return slurm_child(argv, log, secrets, secrets=self.fleet.pass_env)

    def listens(self, process: Placed) -> bool:
        """Asked on its node, since it may listen on loopback."""
        command = [self.slurm.python, "-c", _CONNECT, process.address, str(process.port)]
        with suppress(InfersweepError):
            ask_slurm(*self.allocation.srun([self.allocation.nodes[process.seat.node]]), *command)
            return True
        return False

    def taken_ports(self, started: Started) -> list[Placed]:
        wanted: dict[str, list[int]] = defaultdict(list)
        for process, _ in started:
            wanted[self.allocation.nodes[process.seat.node]].append(process.port)
        command = [self.slurm.python, "-m", ports.__name__, json.dumps(wanted), *(child.tag for _, child in started)]
        said = ask_slurm(*self.allocation.srun(list(wanted)), *command).split()
        return [each for each, _ in started if f"{self.allocation.nodes[each.seat.node]}:{each.port}" in said]

    def start_sampler(self, node: int, gpus: Sequence[int], out: Path, log: Path) -> Child | None:
        if not (uuids := self.facts[node].uuids):
            return None
        command = [self.slurm.python, "-m", sampler.__name__, "--out", str(out), "--gpus", *(uuids[n] for n in gpus)]
        return slurm_child([*self.allocation.srun([self.allocation.nodes[node]]), *command], log)


def partition_hardware(slurm: SlurmSettings) -> str | None:
    """The kinds of GPU that Slurm lists, such as gpu:h200:8: all that is known without an allocation."""
    partition = [f"--partition={slurm.partition}"] if slurm.partition else []
    try:
        listed = ask_slurm("sinfo", "--noheader", "--format=%G", *partition)
    except InfersweepError:
        return None  # if the cluster is out of reach, the boot says so
    return ",".join(sorted({line.partition("(")[0] for line in listed.split()} - {""})) or None


def image_identity(fleet: Fleet, image: str) -> str | None:
    path = image_file(fleet.enroot, image) if fleet.enroot else None
    return files_identity(path) if path and is_whole(path) else None


class SlurmLauncher(Launcher):
    def __init__(self, fleet: Fleet) -> None:
        assert fleet.slurm  # `read_fleet` saw to it
        self.fleet = with_model_cache(fleet) if fleet.enroot else fleet
        self._slurm = fleet.slurm
        self.runs_image = bool(fleet.enroot)
        self._nodes: Sequence[probe.Facts] = ()  # of the last boot or survey

    def local_gpus(self, job: Job) -> None:
        return None

    def environment(self, job: Job) -> Environment:
        env = engine_env(self.fleet, job)
        if self.fleet.enroot:
            version = image_identity(self.fleet, job.deployment.image)
        else:
            version = engine_version(job.launch.version_argv, env) if job.launch else None
        revision = model_revision(job, {**os.environ, **env})
        gpu = ", ".join(sorted({name for node in self._nodes for name in node.gpus})) or None
        driver = ", ".join(sorted({node.driver for node in self._nodes if node.driver})) or None
        image = job.deployment.image if self.runs_image else NO_IMAGE
        hardware = partition_hardware(self._slurm)
        return Environment(self.fleet.name, hardware, driver, version, revision, image=image, gpu=gpu)

    def found(self, job: Job, gpus: tuple[str, ...] | None = None) -> Found:
        if not self._nodes:
            return Found()
        blind = [node for node in self._nodes if node.why_no_gpu][:1]
        where = f"node {', '.join(node.name for node in blind or self._nodes)}"
        if blind:
            return Found(where, (), blind[0].why_no_gpu)
        return Found(where, [name for node in self._nodes for name in node.gpus])

    def survey(self, job: Job, cancel: threading.Event) -> None:
        """One node is taken as a job takes it, which is what the site is known to allow, and given back at once."""
        with _surveying, TemporaryDirectory() as folder:
            if not (known := _last_seen.get((self.fleet.name, self._slurm))):
                require_slurm(*SLURM_PROGRAMS)
                say(f"asking a node of {self.fleet.name} for its GPUs and its driver")
                site, slurm = Site(Path(folder), self.fleet.name, cancel=cancel), self._slurm
                short = replace(slurm, time_limit_min=min(slurm.time_limit_min, _SURVEY_LIMIT_MIN))
                with allocate(short, 1, self._gpus_to_ask([1]), 1, site) as allocation:
                    known = self._probe(allocation, [probe.Question("/", self.fleet.vendor, None, 1, [], 0)], site)
            self._remember(known)

    def _remember(self, nodes: Sequence[probe.Facts]) -> None:
        self._nodes = _last_seen[self.fleet.name, self._slurm] = nodes

    def _prepare(self, job: Job, site: Site) -> Path | None:
        require_slurm(*SLURM_PROGRAMS)
        prepare_model_cache(self.fleet)
        return imported(self.fleet, self.fleet.enroot, job.deployment.image, site) if self.fleet.enroot else None

    def _questions(self, launch: Launch, seats: Sequence[Seat], site: Site) -> Iterator[probe.Question]:
        for node, (gpus, port_count) in enumerate(zip(gpus_by_node(seats), ports_by_node(seats), strict=True)):
            shares = [list(seat.gpus) for seat in seats if seat.node == node]
            shared_gb = launch.shared_memory.gb * sum(map(bool, shares)) if launch.shared_memory else 0
            vendor, interface = self.fleet.vendor, self._slurm.interface
            yield probe.Question(str(site.folder), vendor, interface, gpus, shares, port_count, shared_gb)

    def _probe(self, allocation: Allocation, asked: Iterable[probe.Question], site: Site) -> list[probe.Facts]:
        questions = dict(zip(allocation.nodes, map(asdict, asked), strict=False))
        argv = [*allocation.srun(list(questions)), self._slurm.python, "-m", probe.__name__, json.dumps(questions)]
        what = f"the nodes need a Python with infersweep (`slurm.python` is {self._slurm.python}): their check"
        lines = site.complete(what, slurm_child(argv, site.folder / "nodes.log"), _PROBE_TIMEOUT_S).splitlines()
        answers = (probe.Facts(**json.loads(line.partition(probe.MARK)[2])) for line in lines if probe.MARK in line)
        by_name = {facts.name: facts for facts in answers}
        found = [by_name.get(name) or probe.Facts(name, "its check gave no answer") for name in questions]
        if refusals := [f"node {facts.name}: {facts.refusal}" for facts in found if facts.refusal]:
            raise InfersweepError("; ".join(refusals))
        return [replace(facts, address=facts.address or address_of(facts.name)) for facts in found]

    @contextmanager
    def _shared_memory_removed(self, launch: Launch, allocation: Allocation) -> Iterator[None]:
        """On each node, after the servers have stopped and while the nodes are still ours."""
        if not launch.shared_memory:
            yield
            return
        mark = shared_memory.mark_from_now(launch.shared_memory.file_prefix)
        try:
            yield
        finally:
            argv = [*allocation.srun(allocation.nodes), self._slurm.python, "-m", shared_memory.__name__, mark]
            try:
                ask_slurm(*argv)
            except InfersweepError as error:
                warn(f"files of the KV offload may be left in /dev/shm of {', '.join(allocation.nodes)}: {error}")

    def _gpus_to_ask(self, by_node: Sequence[int]) -> int:
        if self.fleet.vendor == "none":
            return 0
        return self._slurm.gpus_per_node if self._slurm.exclusive else max(by_node)

    @contextmanager
    def boot(self, job: Job, site: Site) -> Iterator[Running]:
        launch = launch_of(job)
        seats = seats_of(launch, self._slurm.gpus_per_node)
        image = self._prepare(job, site)
        mpi = any(seat.ranks > 1 and seat.server.span and seat.server.span.mpi for seat in seats)
        tasks = self._slurm.gpus_per_node if mpi else 1
        by_node = gpus_by_node(seats)
        with allocate(self._slurm, len(by_node), self._gpus_to_ask(by_node), tasks, site) as allocation:
            self._remember(facts := self._probe(allocation, self._questions(launch, seats, site), site))
            require_labels(job, self.found(job))
            steps = _Steps(self.fleet, self._slurm, job, image, allocation, seats, facts)
            with self._shared_memory_removed(launch, allocation), deploy(launch, seats, steps, site) as servers:
                yield servers
