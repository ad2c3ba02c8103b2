"""Servers as steps of one Slurm allocation, on one node or many, with or without containers."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from infersweep.core import children
from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.messages import warn
from infersweep.core.result import Environment
from infersweep.gpu import sampler
from infersweep.launch import ports, probe, shared_memory
from infersweep.launch.base import Launcher, Running, Site, engine_env, launch_of
from infersweep.launch.containers import mounts_of, prepare_model_cache, split_secrets, with_model_cache
from infersweep.launch.deploy import Started, deploy
from infersweep.launch.enroot import image_file, imported, is_whole, pyxis_options
from infersweep.launch.fleet import Fleet, SlurmSettings
from infersweep.launch.identity import engine_version, files_identity, model_revision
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
        return [Node(each.name, str(each.address), iter(each.ports).__next__) for each in self.facts]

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
        else:  # a cluster that tracks no cgroups loses sight of a daemon; a warden does not
            command = children.guarded(command, self.slurm.python)
        argv = [*self._srun(process), *self.slurm.srun_args, *command]
        return slurm_child(argv, log, secrets, secrets=self.fleet.pass_env)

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

    def local_gpus(self, job: Job) -> None:
        return None

    def environment(self, job: Job) -> Environment:
        env = engine_env(self.fleet, job)
        if self.fleet.enroot:
            version = image_identity(self.fleet, job.deployment.image)
        else:
            version = engine_version(job.launch.version_argv, env) if job.launch else None
        revision = model_revision(job, {**os.environ, **env})
        return Environment(self.fleet.name, partition_hardware(self._slurm), None, version, revision)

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

    def _probe(self, launch: Launch, allocation: Allocation, seats: Sequence[Seat], site: Site) -> list[probe.Facts]:
        questions = dict(zip(allocation.nodes, map(asdict, self._questions(launch, seats, site)), strict=False))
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

    def _gpus_to_ask(self, seats: Sequence[Seat]) -> int:
        if self.fleet.vendor == "none":
            return 0
        return self._slurm.gpus_per_node if self._slurm.exclusive else max(gpus_by_node(seats))

    @contextmanager
    def boot(self, job: Job, site: Site) -> Iterator[Running]:
        launch = launch_of(job)
        seats = seats_of(launch, self._slurm.gpus_per_node)
        image = self._prepare(job, site)
        mpi = any(seat.ranks > 1 and seat.server.span and seat.server.span.mpi for seat in seats)
        tasks = self._slurm.gpus_per_node if mpi else 1
        with allocate(self._slurm, len(gpus_by_node(seats)), self._gpus_to_ask(seats), tasks, site) as allocation:
            facts = self._probe(launch, allocation, seats, site)
            steps = _Steps(self.fleet, self._slurm, job, image, allocation, seats, facts)
            with self._shared_memory_removed(launch, allocation), deploy(launch, seats, steps, site) as servers:
                yield servers
