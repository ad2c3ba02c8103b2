"""Servers as steps of one Slurm allocation, on one node or many, as plain processes or in enroot's containers."""

import json
import os
import re
import struct
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, Literal

from infersweep.core import children
from infersweep.core.children import Child
from infersweep.core.errors import Fault, InfersweepError
from infersweep.core.files import expand_path
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.leases import leased, unique_name
from infersweep.core.messages import say, warn
from infersweep.core.point import hardware_of
from infersweep.core.repository import Repository
from infersweep.core.result import Environment
from infersweep.core.yamlfile import Document
from infersweep.formats.srt_slurm import SrtSlurmSettings, recipe_faults
from infersweep.gpu import sampler
from infersweep.gpu.devices import Gpus
from infersweep.launch import probe
from infersweep.launch.base import BootContext, ExternalLauncher, Launcher, Running, launch_of
from infersweep.launch.deploy import Started, deploy
from infersweep.launch.fleet import Fleet, Mount, Prerequisite, docker_name, faults_without_containers, split_secrets
from infersweep.launch.inputs import engine_version, files_identity, model_revision
from infersweep.launch.labels import NO_IMAGE, FoundLabels, require_labels
from infersweep.launch.layout import Node, PlacedServer, Placement, gpus_by_node, placements_of, ports_by_node
from infersweep.launch.node import LOOPBACK, is_this_host, mark_from_now
from infersweep.launch.slurm_commands import (
    JOB_LEASE,
    SLURM_CREDENTIAL,
    SLURM_PROGRAMS,
    Allocation,
    SlurmSettings,
    address_of,
    allocate,
    cancel_jobs,
    partition_hardware,
    queue_options,
    require_slurm,
    run_slurm,
    slurm_child,
)

_IMPORT_TIMEOUT_S = 7200
_SUPERBLOCK = struct.Struct("<4s36xQ")  # the magic number, and the bytes that the file system uses
_SLURM = Prerequisite("slurm", ("sinfo", "--noheader", "--format", "%v"), SLURM_PROGRAMS)
_ENROOT = Prerequisite("enroot", ("enroot", "version"))
_PROBE_TIMEOUT_S = 600
_PROBE_JOB_MIN = 12  # the probe's time, and short enough for the gaps between others' jobs
_CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=5)"


@dataclass(frozen=True)
class EnrootSettings:
    images: str
    import_on: Literal["here", "node"] = "here"


@dataclass
class _LastProbe:
    """What a fleet's nodes last reported, so that a run queues at most once only to ask them."""

    reports: Sequence[probe.NodeReport] = ()
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True, kw_only=True)
class SlurmFleet(Fleet):
    kind: str = "slurm"
    slurm: SlurmSettings
    enroot: EnrootSettings | None = None
    srt_slurm: SrtSlurmSettings | None = None

    prerequisites = (_SLURM, _ENROOT)
    removers: ClassVar = {JOB_LEASE: cancel_jobs}

    @cached_property
    def last_probe(self) -> _LastProbe:
        return _LastProbe()

    def launcher(self, job: Job, repository: Repository) -> Launcher | ExternalLauncher:
        if self.srt_slurm and job.first.config_file:
            from infersweep.launch.srt_slurm import srt_slurm_launcher

            return srt_slurm_launcher(replace(self, srt_slurm=self.srt_slurm.for_job(job)), job, repository)
        return SlurmLauncher(self)

    @property
    def runs_images(self) -> bool:
        return self.enroot is not None

    def own_prerequisites(self) -> tuple[Prerequisite, ...]:
        return (_SLURM, _ENROOT) if self.enroot and self.enroot.import_on == "here" else (_SLURM,)

    def missing_here(self, gpus: Gpus | None, thorough: bool) -> list[str]:
        """Look for srt-slurm. The GPUs are on other nodes, so only a boot can check those."""
        if thorough and self.srt_slurm:
            from infersweep.launch.srt_slurm import pinned_srtctl

            try:
                pinned_srtctl(replace(self, srt_slurm=self.srt_slurm.at(self.srt_slurm.pin)))
            except InfersweepError as error:
                return [f"srt-slurm ({error})"]
        return []

    @classmethod
    def file_faults(cls, document: Document) -> Iterator[Fault]:
        if "slurm" not in document.data:
            yield document.fault(["kind"], 'a slurm fleet needs a "slurm" section with "gpus-per-node"')
        if "enroot" not in document.data:
            yield from faults_without_containers(document)
            if "srt-slurm" in document.data:
                yield document.fault(["srt-slurm"], 'srt-slurm runs containers; add an "enroot" section')

    def job_faults(self, jobs: Iterable[Job], repository: Repository) -> Iterable[Fault]:
        """Hold srt-slurm's recipes to the rows of the hardware after which this fleet is named."""
        own = (job for job in jobs if hardware_of(job.first.runner) == hardware_of(self.name))
        return recipe_faults(own, repository, self.srt_slurm) if self.srt_slurm else ()


FLEET = SlurmFleet


def image_file(enroot: EnrootSettings, image: str) -> Path:
    """Name an image's file as InferenceX does, so that a site's imported images are used as they are."""
    if image.endswith(".sqsh"):
        return expand_path(image)
    return expand_path(enroot.images) / f"{re.sub('[/:@]', '_', docker_name(image))}.sqsh"


def _is_squashfs(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            magic, used = _SUPERBLOCK.unpack(file.read(_SUPERBLOCK.size))
        return bool(magic == b"hsqs" and used <= path.stat().st_size)
    except (OSError, struct.error):
        return False


def _uri(image: str) -> str:
    """Spell an image for enroot, which wants a `#` after a registry. Docker knows one by its dot or port."""
    name, _, digest = docker_name(image).partition("@")
    if digest:  # enroot 3 reads what stands before an @ as a user. Every release takes a digest in the tag's place
        name = f"{re.sub(r':[^/]*$', '', name)}:{digest}"
    first, slash, rest = name.partition("/")
    is_registry = slash and (re.search("[.:]", first) or first == "localhost")
    if is_registry and first == "docker.io":  # that host is no registry; Docker itself goes to enroot's default
        return f"docker://{rest}"
    return f"docker://{first}{'#' if is_registry else slash}{rest}"


def _import(fleet: SlurmFleet, image: str, out: Path, context: BootContext) -> None:
    argv = ["enroot", "import", "--output", str(out), _uri(image)]
    with ExitStack() as stack:
        if fleet.enroot and fleet.enroot.import_on == "node":
            name = stack.enter_context(leased(JOB_LEASE, unique_name(), cancel_jobs))
            argv = ["srun", "--nodes=1", "--ntasks=1", f"--job-name={name}", *queue_options(fleet.slurm), *argv]
        children.require_program(argv[0], "install it, or set `enroot.import-on: node` in the fleet")
        # No engine runs here, and enroot's file of credentials may name any variable.
        importing = slurm_child(argv, context.folder / "import.log", secrets=os.environ)
        context.complete(f"the image {image} is missing: enroot import", importing, _IMPORT_TIMEOUT_S)


def import_image(fleet: SlurmFleet, image: str, context: BootContext) -> Path:
    """Return the image's file, imported once however many runs want it, before any GPU is allocated."""
    assert fleet.enroot
    path = image_file(fleet.enroot, image)
    if _is_squashfs(path):
        return path
    if image.endswith(".sqsh"):
        raise InfersweepError(f"{path} is missing, or is not a whole squashfs image")
    partial = path.with_suffix(".partial")
    try:
        with context.locked(path.with_name(f"{path.name}.lock")), ExitStack() as stack:
            if not _is_squashfs(path):
                partial.unlink(missing_ok=True)  # enroot refuses to overwrite
                stack.callback(partial.unlink, missing_ok=True)
                fleet.require_room(path.parent)
                say(f"importing {image}")
                _import(fleet, image, partial, context)
                partial.replace(path)
    except OSError as error:
        raise InfersweepError(f"cannot import {image} into {path.parent}: {error.strerror}") from None
    return path


def _pyxis_options(image: Path, mounts: Sequence[Mount]) -> list[str]:
    """Build the options that pyxis adds to srun. What a server writes outside its mounts goes away with it."""
    if bad := [mount for mount in mounts if re.search("[,:]", f"{mount.source}{mount.target}")]:
        raise InfersweepError(f"pyxis cannot mount {bad[0].source}, whose path holds a comma or a colon; rename it")
    pairs = ",".join(f"{mount.source}:{mount.target}{':ro' if mount.read_only else ''}" for mount in mounts)
    fixed = ["--container-writable", "--no-container-entrypoint", "--no-container-mount-home"]
    return [f"--container-image={image}", *fixed, *([f"--container-mounts={pairs}"] if mounts else [])]


def _probe_argv(slurm: SlurmSettings, *arguments: str) -> list[str]:
    return [slurm.python, "-m", probe.__name__, *arguments]


@dataclass(frozen=True)
class _JobSteps:
    fleet: SlurmFleet
    job: Job
    image: Path | None
    allocation: Allocation
    placements: Sequence[Placement]
    reports: Sequence[probe.NodeReport]

    @property
    def nodes(self) -> Sequence[Node]:
        nodes = [Node(each.name, str(each.address), iter(each.ports).__next__) for each in self.reports]
        is_here = len(nodes) == 1 and is_this_host(nodes[0].address)
        return [replace(nodes[0], address=LOOPBACK)] if is_here else nodes

    def _visibility(self, placement: Placement) -> dict[str, str]:
        neighbours = [each for each in self.placements if each.node == placement.node]
        return self.reports[placement.node].visibility[neighbours.index(placement)]

    def _srun(self, process: PlacedServer) -> list[str]:
        placement, nodes = process.placement, self.allocation.nodes
        if not placement.mpi:
            return self.allocation.srun([nodes[placement.node]])
        spanned = [
            nodes[each.node]
            for each in self.placements
            if (each.server, each.replica) == (placement.server, placement.replica)
        ]
        return [*self.allocation.srun(spanned, tasks_per_node=len(placement.gpus)), "--mpi=pmix"]

    def start(self, process: PlacedServer, log: Path) -> Child:
        """Start a step. `env` sets its variables on the node: Slurm and an image overwrite some that srun exports."""
        node, image_id = self.reports[process.placement.node], image_identity(self.fleet, self.job.deployment.image)
        # One step of MPI starts the ranks of several nodes, with the same variables.
        caches = {} if process.placement.mpi else self.fleet.compile_caches(self.job, image_id, node.gpus, node.name)
        plain, secrets = split_secrets(caches | self.fleet.env_of(process.server) | self._visibility(process.placement))
        settings = (f"{name}={value}" for name, value in plain.items())
        command = ["env", "-u", SLURM_CREDENTIAL, *settings, *process.server.argv]
        if self.image:
            command = [*_pyxis_options(self.image, self.fleet.mounts_of(self.job, process)), *command]
        else:  # a cluster that tracks no cgroups loses sight of a daemon; a supervisor does not
            command = children.supervised(command, self.fleet.slurm.python)
        argv = [*self._srun(process), *self.fleet.slurm.srun_args, *command]
        return slurm_child(argv, log, secrets, secrets=self.fleet.pass_env)

    def listens(self, process: PlacedServer) -> bool:
        """Ask on its node, since it may listen on loopback."""
        command = [self.fleet.slurm.python, "-c", _CONNECT, process.address, str(process.port)]
        with suppress(InfersweepError):
            run_slurm(*self.allocation.srun([self.allocation.nodes[process.placement.node]]), *command)
            return True
        return False

    def taken_ports(self, started: Started) -> list[PlacedServer]:
        wanted: dict[str, list[int]] = defaultdict(list)
        for process, _ in started:
            wanted[self.allocation.nodes[process.placement.node]].append(process.port)
        command = _probe_argv(self.fleet.slurm, "taken-ports", json.dumps(wanted), *(child.tag for _, child in started))
        said = run_slurm(*self.allocation.srun(list(wanted)), *command).split()
        return [each for each, _ in started if f"{self.allocation.nodes[each.placement.node]}:{each.port}" in said]

    def start_sampler(self, node: int, gpus: Sequence[int], out: Path, log: Path) -> Child | None:
        if not (uuids := self.reports[node].uuids):
            return None
        command = [
            self.fleet.slurm.python,
            "-m",
            sampler.__name__,
            "--out",
            str(out),
            "--gpus",
            *(uuids[n] for n in gpus),
        ]
        return slurm_child([*self.allocation.srun([self.allocation.nodes[node]]), *command], log)


def image_identity(fleet: SlurmFleet, image: str) -> str | None:
    path = image_file(fleet.enroot, image) if fleet.enroot else None
    return files_identity(path) if path and _is_squashfs(path) else None


class SlurmLauncher(Launcher):
    fleet: SlurmFleet

    def __init__(self, fleet: SlurmFleet) -> None:
        self.fleet = fleet.with_container_cache() if fleet.enroot else fleet
        self._slurm, self._last_probe = fleet.slurm, fleet.last_probe
        self.runs_image = bool(fleet.enroot)
        self._reports: Sequence[probe.NodeReport] = ()  # of the last boot or survey

    def local_gpus(self, job: Job) -> None:
        return None

    def environment(self, job: Job) -> Environment:
        env = self.fleet.engine_env(job)
        if self.fleet.enroot:
            version = image_identity(self.fleet, job.deployment.image)
        else:
            version = engine_version(job.launch.version_argv, env) if job.launch else None
        revision = model_revision(job, {**os.environ, **env})
        gpu = ", ".join(sorted({name for node in self._reports for name in node.gpus})) or None
        driver = ", ".join(sorted({node.driver for node in self._reports if node.driver})) or None
        image = job.deployment.image if self.runs_image else NO_IMAGE
        hardware = partition_hardware(self._slurm)
        return Environment(self.fleet.name, hardware, driver, version, revision, image=image, gpu=gpu)

    def found(self, job: Job, gpus: tuple[str, ...] | None = None) -> FoundLabels:
        if not self._reports:
            return FoundLabels()
        blind = [node for node in self._reports if node.why_no_gpu][:1]
        where = f"node {', '.join(node.name for node in blind or self._reports)}"
        if blind:
            return FoundLabels(where, (), blind[0].why_no_gpu)
        return FoundLabels(where, [name for node in self._reports for name in node.gpus])

    def survey(self, job: Job, cancel: threading.Event) -> None:
        """Take one node as a job takes it, which the site is known to allow, probe it, and give it back at once."""
        with self._last_probe.lock, TemporaryDirectory() as folder:
            if not (known := self._last_probe.reports):
                require_slurm(*SLURM_PROGRAMS)
                say(f"asking a node of {self.fleet.name} for its GPUs and its driver")
                context, slurm = BootContext(Path(folder), self.fleet.name, cancel=cancel), self._slurm
                short = replace(slurm, time_limit_min=min(slurm.time_limit_min, _PROBE_JOB_MIN))
                with allocate(short, 1, self._gpus_to_allocate([1]), 1, context) as allocation:
                    known = self._probe(
                        allocation, [probe.ProbeRequest("/", self.fleet.vendor, None, 1, [], 0)], context
                    )
            self._remember(known)

    def _remember(self, nodes: Sequence[probe.NodeReport]) -> None:
        self._reports = self._last_probe.reports = nodes

    def _prepare(self, job: Job, context: BootContext) -> Path | None:
        require_slurm(*SLURM_PROGRAMS)
        self.fleet.prepare_model_cache()
        return import_image(self.fleet, job.deployment.image, context) if self.fleet.enroot else None

    def _probe_requests(
        self, launch: Launch, placements: Sequence[Placement], context: BootContext
    ) -> Iterator[probe.ProbeRequest]:
        for node, (gpus, port_count) in enumerate(
            zip(gpus_by_node(placements), ports_by_node(placements), strict=True)
        ):
            shares = [list(placement.gpus) for placement in placements if placement.node == node]
            shared_gb = launch.shared_memory.gb * sum(1 for share in shares if share) if launch.shared_memory else 0
            vendor, interface = self.fleet.vendor, self._slurm.interface
            yield probe.ProbeRequest(str(context.folder), vendor, interface, gpus, shares, port_count, shared_gb)

    def _probe(
        self, allocation: Allocation, asked: Iterable[probe.ProbeRequest], context: BootContext
    ) -> list[probe.NodeReport]:
        requests = dict(zip(allocation.nodes, map(asdict, asked), strict=False))
        argv = [*allocation.srun(list(requests)), *_probe_argv(self._slurm, json.dumps(requests))]
        what = f"the nodes need a Python with infersweep (`slurm.python` is {self._slurm.python}): their check"
        lines = context.complete(what, slurm_child(argv, context.folder / "nodes.log"), _PROBE_TIMEOUT_S).splitlines()
        answers = (
            probe.NodeReport(**json.loads(line.partition(probe.MARK)[2])) for line in lines if probe.MARK in line
        )
        by_name = {report.name: report for report in answers}
        found = [by_name.get(name) or probe.NodeReport(name, "its check gave no answer") for name in requests]
        if refusals := [f"node {report.name}: {report.refusal}" for report in found if report.refusal]:
            raise InfersweepError("; ".join(refusals))
        return [replace(report, address=report.address or address_of(report.name)) for report in found]

    @contextmanager
    def _shared_memory_removed(self, launch: Launch, allocation: Allocation) -> Iterator[None]:
        """Clear each node's /dev/shm, after the servers have stopped and while the nodes are still ours."""
        if not launch.shared_memory:
            yield
            return
        mark = mark_from_now(launch.shared_memory.file_prefix)
        try:
            yield
        finally:
            argv = [*allocation.srun(allocation.nodes), *_probe_argv(self._slurm, "remove-shared-memory", mark)]
            try:
                run_slurm(*argv)
            except InfersweepError as error:
                warn(f"files of the KV offload may be left in /dev/shm of {', '.join(allocation.nodes)}: {error}")

    def _gpus_to_allocate(self, by_node: Sequence[int]) -> int:
        if self.fleet.vendor == "none":
            return 0
        return self._slurm.gpus_per_node if self._slurm.exclusive else max(by_node)

    @contextmanager
    def boot(self, job: Job, context: BootContext) -> Iterator[Running]:
        launch = launch_of(job)
        placements = placements_of(launch, self._slurm.gpus_per_node)
        image = self._prepare(job, context)
        tasks = self._slurm.gpus_per_node if any(placement.mpi for placement in placements) else 1
        by_node = gpus_by_node(placements)
        with allocate(self._slurm, len(by_node), self._gpus_to_allocate(by_node), tasks, context) as allocation:
            self._remember(
                reports := self._probe(allocation, self._probe_requests(launch, placements, context), context)
            )
            require_labels(job, self.found(job))
            steps = _JobSteps(self.fleet, job, image, allocation, placements, reports)
            with self._shared_memory_removed(launch, allocation), deploy(launch, placements, steps, context) as servers:
                yield servers
