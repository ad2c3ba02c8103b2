"""Servers in Docker containers on this host. The harness stays outside, and installs nothing into them."""

import csv
import io
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

from infersweep.core import children
from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.core.files import cache_dir
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.leases import leased, unique_name
from infersweep.core.messages import count, say
from infersweep.core.repository import Repository
from infersweep.launch.base import SHORT_COMMAND_S, BootContext, Running, launch_of
from infersweep.launch.deploy import Started, deploy
from infersweep.launch.fleet import Mount, Prerequisite, docker_name, split_secrets
from infersweep.launch.host import HostFleet, HostLauncher, LocalNode
from infersweep.launch.layout import PlacedServer
from infersweep.launch.node import TCP_TABLES, taken_in

CONTAINER_LEASE, NETWORK_LEASE = "containers", "networks"
_LABEL = "infersweep.claim"  # as released versions wrote it, so that their leftovers are found
_PULL_TIMEOUT_S = 7200
# Not --privileged, which would show a container every GPU of the host.
_SERVING = ("--network", "host")
_LIMITS = ("memlock=-1", "stack=67108864")  # what NVIDIA's images ask for; RDMA locks memory
_OTHER_SHARED_GB = 32  # for NCCL and the engine's queues. A page costs memory only once it is written


def _labelled(lease: str) -> list[str]:
    return children.run(["docker", "ps", "--all", "--quiet", "--filter", f"label={_LABEL}={lease}"]).stdout.split()


def remove_containers(lease: str) -> str | None:
    """Remove the containers of one lease, wait until they are gone, and say how many there were."""
    if not (found := _labelled(lease)):
        return None
    # This fails for one that --rm is already removing, so the list has the last word.
    done = children.run(["docker", "rm", "--force", "--volumes", *found], check=False)
    if not children.wait_until(lambda: not _labelled(lease), timeout_s=60):
        raise InfersweepError(f"docker still lists it: {done.stderr.strip()}")
    return count(len(found), "container")


def remove_network(lease: str) -> str | None:
    return None if children.run(["docker", "network", "rm", lease], check=False).returncode else "1 network"


@dataclass(frozen=True)
class DockerSettings:
    pull: bool = True
    args: tuple[str, ...] = ()


@dataclass(frozen=True)
class DockerFleet(HostFleet):
    kind: str = "docker"
    docker: DockerSettings = field(default_factory=DockerSettings)

    inherits_env = False
    rocm_rights: ClassVar[tuple[str, ...]] = ("--cap-add", "SYS_PTRACE", "--security-opt", "seccomp=unconfined")
    prerequisites = (Prerequisite("docker", ("docker", "version", "--format", "{{.Server.Version}}")),)
    removers: ClassVar = {CONTAINER_LEASE: remove_containers, NETWORK_LEASE: remove_network}

    @property
    def runs_images(self) -> bool:
        return True

    def launcher(self, job: Job, repository: Repository) -> "DockerLauncher":
        return DockerLauncher(self)


FLEET = DockerFleet


@contextmanager
def labelling_docker() -> Iterator[dict[str, str]]:
    """Yield a PATH on which `docker` labels each new container of a script. Leaving the block removes those.

    One whose first process is a shell ignores SIGTERM, so it would outlive its client and keep the GPUs.
    """
    real = shutil.which("docker")
    if not real or children.run([real, "ps", "--quiet"], check=False).returncode:  # the script has no daemon here
        yield {}
        return
    cache_dir().mkdir(parents=True, exist_ok=True)
    with (
        leased(CONTAINER_LEASE, unique_name(), remove_containers) as lease,
        TemporaryDirectory(dir=cache_dir()) as folder,  # /tmp may forbid programs
    ):
        labelled = f'case $1 in run | create) verb=$1; shift; set -- "$verb" --label {_LABEL}={lease} "$@" ;; esac'
        (program := Path(folder, "docker")).write_text(f'#!/bin/sh\n{labelled}\nexec {shlex.quote(real)} "$@"\n')
        program.chmod(0o755)
        yield {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def _csv(*fields: str) -> str:
    """Join fields as CSV, which is how Docker reads the values of --mount and --gpus."""
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(fields)
    return text.getvalue()


def _run_argv(
    lease: str, fleet: DockerFleet, mounts: Sequence[Mount], env: dict[str, str], options: Sequence[str]
) -> list[str]:
    """Build `docker run` up to its image. A secret goes by name: Docker takes its value from the client's variables."""
    plain, secrets = split_secrets(env)
    argv = ["docker", "run", "--rm", "--init", "--pull", "never", "--label", f"{_LABEL}={lease}", *options]
    argv += ["--user", "0:0"]  # an image's own user, such as Dynamo's, could not write to the model cache
    for mount in mounts:
        mode = ["readonly"] if mount.read_only else []
        argv += ["--mount", _csv("type=bind", f"source={mount.source}", f"target={mount.target}", *mode)]
    passed = [name for name in fleet.pass_env if name in os.environ]
    for variable in [*passed, *secrets, *(f"{name}={value}" for name, value in plain.items())]:
        argv += ["--env", variable]
    return [*argv, *fleet.docker.args]


def _allowed_limits(image: str, lease: str) -> list[str]:
    """Return the --ulimit options that the daemon grants. Only trying tells, and any other stops a container."""

    def options(limits: Sequence[str]) -> list[str]:
        return [word for limit in limits for word in ("--ulimit", limit)]

    def allowed(*limits: str) -> bool:
        argv = ["docker", "run", "--rm", "--pull", "never", "--label", f"{_LABEL}={lease}", "--network", "none"]
        argv += ["--env", "NVIDIA_VISIBLE_DEVICES=void", *options(limits), "--entrypoint", "true", docker_name(image)]
        return "rlimit" not in children.run(argv, check=False, timeout_s=300).stderr.lower()

    granted = _LIMITS if allowed(*_LIMITS) else tuple(filter(allowed, _LIMITS))
    if refused := [limit for limit in _LIMITS if limit not in granted]:
        say(f"this Docker daemon may not grant {' or '.join(refused)}, so the container has the daemon's own limit")
    return options(granted)


def private_ipc(launch: Launch) -> list[str]:
    """A /dev/shm of its own, which has the size that a KV offload needs and is gone however the engine ends."""
    offload_gb = launch.shared_memory.gb if launch.shared_memory else 0
    return ["--ipc", "private", "--shm-size", str(int((offload_gb + _OTHER_SHARED_GB) * 1e9))]


@dataclass(frozen=True)
class _Containers(LocalNode):
    fleet: DockerFleet
    job: Job
    vendor: str | None
    lease: str
    options: Sequence[str]

    def gpu_options(self, places: Sequence[int]) -> list[str]:
        """Return the options that give a container these GPUs. Without a driver's library, they go by their places."""
        devices, numbers = self.devices_at(places), ",".join(map(str, places))
        if not places or self.vendor not in ("nvidia", "amd"):
            return ["--env", "NVIDIA_VISIBLE_DEVICES=void"]  # images ask for all, and a default runtime would obey
        if self.vendor == "nvidia":
            chosen = ",".join(device.uuid for device in devices) or numbers
            return ["--gpus", _csv(f"device={chosen}"), "--env", "CUDA_DEVICE_ORDER=PCI_BUS_ID"]
        groups = [word for group in _device_groups() for word in ("--group-add", group)]
        rocm = ["--device", "/dev/kfd", *self.fleet.rocm_rights, *groups]
        if devices and all(device.render_node for device in devices):
            return [*rocm, *(word for device in devices for word in ("--device", str(device.render_node)))]
        numbers = ",".join(str(device.index) for device in devices) or numbers
        return [*rocm, "--device", "/dev/dri", "--env", f"ROCR_VISIBLE_DEVICES={numbers}"]

    def _name(self, process: PlacedServer) -> str:
        return f"{self.lease}-{process.name}"

    def taken_ports(self, started: Started) -> list[PlacedServer]:
        """Ask inside each container, since its processes are root's."""

        def is_taken(process: PlacedServer) -> bool:
            script = f"cat {' '.join(TCP_TABLES)}; ls -l /proc/[0-9]*/fd"
            done = children.run(["docker", "exec", self._name(process), "sh", "-c", script], check=False)
            seen_whole = "->" in done.stdout and "denied" not in done.stderr  # an image may lack ls, or change user
            return seen_whole and bool(taken_in([process.port], done.stdout))

        return [process for process, _ in started if is_taken(process)]

    def start(self, process: PlacedServer, log: Path) -> Child:
        gpus = (device.name for device in self.devices_at(process.placement.gpus))
        caches = self.fleet.compile_caches(self.job, _image_id(self.job.deployment.image), gpus)
        mounts, env = self.fleet.mounts_of(self.job, process), caches | self.fleet.env_of(process.server)
        options = ["--name", self._name(process), *self.options, *self.gpu_options(process.placement.gpus)]
        program, *arguments = process.server.argv
        argv = [*_run_argv(self.lease, self.fleet, mounts, env, options), "--entrypoint", program]
        return Child([*argv, docker_name(self.job.deployment.image), *arguments], log, env=split_secrets(env)[1])


def _device_groups() -> list[str]:
    """Return the groups `video` and `render` by number, since an image need not know their names."""
    files = [*Path("/dev").glob("kfd"), *Path("/dev/dri").glob("renderD*"), *Path("/dev/dri").glob("card*")]
    return sorted({str(file.stat().st_gid) for file in files})


def _check_mount(mount: Mount, fleet: DockerFleet) -> None:
    where = f"{fleet.path or fleet.name}: the mount {mount.source}"
    if not mount.source.exists():
        raise InfersweepError(f"{where} does not exist; create it, or change the fleet")
    if fleet.path and not mount.read_only and mount.source.resolve().is_relative_to(fleet.path.parents[1].resolve()):
        raise InfersweepError(f"{where} would leave root's files in the checkout; move it out, or end it with :ro")


def _image_id(image: str) -> str | None:
    done = children.run(["docker", "image", "inspect", "--format", "{{.Id}}", docker_name(image)], check=False)
    return None if done.returncode else done.stdout.strip()


def _image_store() -> Path | None:
    """Find the daemon's folder; None where it answers but does not tell, as one that only imitates Docker may not."""
    done = children.run(["docker", "info", "--format", "{{.DockerRootDir}}"], check=False)
    if done.returncode:
        _labelled("none")  # raises with Docker's own words if there is no daemon to reach
    store = Path(done.stdout.strip())
    return store if store.is_absolute() else None


class DockerLauncher(HostLauncher):
    fleet: DockerFleet
    runs_image = True

    def __init__(self, fleet: DockerFleet) -> None:
        super().__init__(fleet.with_container_cache())

    def _engine_version(self, job: Job) -> str | None:
        children.require_program("docker", f"fleet {self.fleet.name} needs it")
        return _image_id(job.deployment.image) or None

    def _prepare(self, job: Job, context: BootContext) -> None:
        """Refuse what would fail only after minutes, and fetch the image."""
        children.require_program("docker", f"fleet {self.fleet.name} needs it")
        if storage := _image_store():
            self.fleet.require_room(storage)
        self.fleet.prepare_model_cache()
        for mount in self.fleet.mounts_of(job):
            _check_mount(mount, self.fleet)
        if _image_id(image := docker_name(job.deployment.image)) is not None:
            return
        if not self.fleet.docker.pull:
            raise InfersweepError(f"the image {image} is not on this host, whose fleet does not pull; pull or load it")
        say(f"pulling {image}")
        pull = Child(["docker", "pull", image], context.folder / "pull.log")
        context.complete(f"the image {image} is missing: docker pull", pull, _PULL_TIMEOUT_S)

    def _containers(self, job: Job, host: LocalNode, lease: str, options: Sequence[str] = ()) -> _Containers:
        gpus = self.gpus_for(job)
        vendor = gpus.vendor if gpus else self.fleet.vendor
        if self.on_cpu(job):
            vendor = None
        return _Containers(host.devices, self.fleet, job, vendor, lease, options, address=host.address)

    def output_of(self, job: Job, argv: Sequence[str]) -> str:
        """Run it in the image with one GPU, without which vLLM cannot even print its help."""
        gpus = self.gpus_for(job)
        with TemporaryDirectory() as folder, leased(CONTAINER_LEASE, unique_name(), remove_containers) as lease:
            self._prepare(job, BootContext(Path(folder), self.fleet.name))
            options = [
                *_SERVING,
                *self._containers(job, LocalNode(gpus.devices if gpus else ()), lease).gpu_options([0]),
            ]
            plain, secrets = split_secrets(self.fleet.engine_env(job))
            command = _run_argv(lease, self.fleet, self.fleet.mounts_of(job), plain | secrets, options)
            command += ["--entrypoint", argv[0], docker_name(job.deployment.image), *argv[1:]]
            done = children.run(command, env=secrets, timeout_s=SHORT_COMMAND_S)
        return done.stdout + done.stderr

    @contextmanager
    def _network(self, launch: Launch) -> Iterator[tuple[str | None, list[str]]]:
        """Yield the servers' own address, if any, and the options that put their containers there."""
        yield None, [*_SERVING, *(private_ipc(launch) if launch.shared_memory else ["--ipc", "host"])]

    @contextmanager
    def boot(self, job: Job, context: BootContext) -> Iterator[Running]:
        launch = launch_of(job)
        self._prepare(job, context)
        devices = self.idle_devices(job, context)
        with (
            self._network(launch) as (address, joining),
            leased(CONTAINER_LEASE, unique_name(), remove_containers) as lease,
        ):
            host = LocalNode(devices, address=address)
            options = [*joining, *_allowed_limits(job.deployment.image, lease)]
            with deploy(launch, self.placements(job), self._containers(job, host, lease, options), context) as servers:
                yield servers
