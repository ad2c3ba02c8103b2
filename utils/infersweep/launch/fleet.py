"""A fleet is where a launch runs, as its file in `runners/` describes it. This is what all kinds of fleet share."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from infersweep.core import stored
from infersweep.core.errors import Fault, InfersweepError
from infersweep.core.files import cache_dir, expand_path
from infersweep.core.job import Job
from infersweep.core.launch import BLANK, Server
from infersweep.core.named_files import local_weights
from infersweep.core.repository import Repository
from infersweep.core.secrets import holds_secret, without_secrets
from infersweep.core.yamlfile import Document
from infersweep.gpu.devices import Gpus
from infersweep.launch.layout import PlacedServer

if TYPE_CHECKING:
    from infersweep.launch.base import ExternalLauncher, Launcher

_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@#+-]*")

# Removes what a lease of this name stands for, and says what it found, such as "2 containers".
Remover = Callable[[str], str | None]

# Where engines and their compilers keep what they build at a boot. FlashInfer and AITER are left alone, since images
# ship their kernels in the folders that would be replaced.
_COMPILE_CACHES = {
    "VLLM_CACHE_ROOT": "vllm",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "SGLANG_DG_CACHE_DIR": "deep_gemm",
    "CUDA_CACHE_PATH": "cuda",
}


@dataclass(frozen=True)
class Prerequisite:
    """Something that a kind of fleet needs on this host, as `doctor` lists it."""

    name: str
    probe: tuple[str, ...]  # a harmless command that prints a version where it works
    programs: tuple[str, ...] = ()  # that must be on PATH as well


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool

    @classmethod
    def same_path(cls, path: Path, read_only: bool = True) -> "Mount":
        return cls(path, str(path), read_only)

    @classmethod
    def parse(cls, text: str) -> "Mount":
        source, _, rest = text.partition(":")
        target, _, mode = rest.partition(":")
        return cls(expand_path(source), target or str(expand_path(source)), mode == "ro")


@dataclass(frozen=True)
class Fleet:
    """The keys that every fleet file may have.

    Each `kind` of the fleet schema names a module of `launch/`, whose FLEET is a subclass of this. It adds a field for
    each section of its own, and overrides what it needs of the members down to `job_faults`.
    """

    name: str
    kind: str = "process"
    path: Path | None = None
    vendor: Literal["nvidia", "amd", "none"] | None = None  # None is whichever driver answers
    env: dict[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ("HF_TOKEN",)
    hf_cache: str | None = None
    mounts: tuple[str, ...] = ()
    min_free_gb: float = 20
    keep_compiled: bool = True

    inherits_env: ClassVar[bool] = True  # its servers see our variables, and not only those of `pass_env`
    prerequisites: ClassVar[tuple[Prerequisite, ...]] = ()
    removers: ClassVar[Mapping[str, Remover]] = {}  # by the kind of lease that its launchers take

    def launcher(self, job: Job, repository: Repository) -> "Launcher | ExternalLauncher":
        raise NotImplementedError

    @property
    def runs_images(self) -> bool:
        return False

    def own_prerequisites(self) -> tuple[Prerequisite, ...]:
        """Return those of its kind's prerequisites that this fleet needs."""
        return self.prerequisites

    def missing_here(self, gpus: Gpus | None, thorough: bool) -> list[str]:
        """Tell `doctor` what else this host lacks. Only a `thorough` look may run a command."""
        return []

    @classmethod
    def file_faults(cls, document: Document) -> Iterable[Fault]:
        """Find what the schema cannot say well of a file of this kind."""
        return ()

    def job_faults(self, jobs: Iterable[Job], repository: Repository) -> Iterable[Fault]:
        """Tell `check` what keeps these jobs of the repository from running on this fleet."""
        return ()

    @property
    def server_env(self) -> dict[str, str]:
        """What the site adds to every server's environment; a recipe's own values win."""
        return ({"HF_HUB_CACHE": str(expand_path(self.hf_cache))} if self.hf_cache else {}) | self.env

    def inherited_env(self) -> dict[str, str]:
        """Return our own environment, with no secret but those that the fleet passes."""
        return without_secrets(os.environ, keep=self.pass_env)

    def env_of(self, server: Server) -> dict[str, str]:
        """Return the variables to set for a server. Python is unbuffered, so that its last lines reach its log."""
        return {"PYTHONUNBUFFERED": "1"} | self.server_env | server.env

    def compile_caches(self, job: Job, image_id: str | None, gpus: Iterable[str], node: str = "") -> dict[str, str]:
        """Return the variables that let a container's compiled kernels outlive it, inside the model cache.

        A shared disk gets a folder for each `node`, since compilers lock files in ways that NFS does not honour.
        """
        if not (self.keep_compiled and self.hf_cache and image_id):
            return {}
        cache = expand_path(self.hf_cache)
        if any(mount.read_only and mount.target == str(cache) for mount in self.mounts_of(job)):
            return {}
        setups = [server.setup for server in job.launch.servers] if job.launch else []  # which may replace the engine
        folder = (
            cache / ".compiled" / stored.digest([image_id, sorted(set(gpus)), list(filter(None, setups))])[:16] / node
        )
        return {name: str(folder / own) for name, own in _COMPILE_CACHES.items()}

    def engine_env(self, job: Job) -> dict[str, str]:
        """Return what the fleet and the launch set for the engine, less what only a boot can fill in."""
        workers = (server.env for server in (job.launch.servers if job.launch else ()) if not server.service)
        return self.server_env | {name: value for name, value in next(workers, {}).items() if not BLANK.search(value)}

    def with_container_cache(self) -> Self:
        """Default to a model cache of our own. The user's will not do: root's files there would lock them out."""
        return replace(self, hf_cache=self.hf_cache or str(cache_dir() / "container-hub"))

    def prepare_model_cache(self) -> None:
        if self.hf_cache:
            with suppress(OSError):  # it may exist on a cluster's nodes alone; Docker's mounts are checked later
                expand_path(self.hf_cache).mkdir(parents=True, exist_ok=True)
            self.require_room(expand_path(self.hf_cache))

    def require_room(self, folder: Path) -> None:
        try:
            free_gb = shutil.disk_usage(folder).free / 1e9
        except OSError:
            return  # it is on another machine, or hidden from this user
        if free_gb < self.min_free_gb:
            raise InfersweepError(
                f"the disk of {folder} has {free_gb:.1f} GB free, and fleet {self.name} wants {self.min_free_gb:g}; "
                "remove old images or models, or lower `min-free-gb`"
            )

    def mounts_of(self, job: Job, process: PlacedServer | None = None) -> list[Mount]:
        """List the model cache, local weights, the process's option files, and the fleet's mounts, which win a clash.

        Containers run as root, so nothing of the checkout or the run is writable to them, but for traces and output.
        """
        weights = [path for path in local_weights(job) if path.is_absolute()]
        mounts = [Mount.same_path(path) for each in weights for path in (each, *_linked_folders(each))]
        if process and process.server.files:
            mounts.append(Mount.same_path(process.folder))
        for folder in process.writable_folders if process else ():  # ours, so we can take root's files out of it
            mounts.append(Mount.same_path(folder, read_only=False))
        if self.hf_cache:
            mounts.append(Mount.same_path(expand_path(self.hf_cache), read_only=False))
        return list({mount.target: mount for mount in [*mounts, *map(Mount.parse, self.mounts)]}.values())


def faults_without_containers(document: Document) -> Iterator[Fault]:
    if "mounts" in document.data:
        yield document.fault(["mounts"], '"mounts" needs containers: "kind: docker" or an "enroot" section')


def _linked_folders(weights: Path) -> list[Path]:
    """Find where a folder's links lead. A snapshot in a Hub cache links into `blobs`, which a container needs."""
    links = (path for path in weights.glob("*") if path.is_symlink() and path.exists())
    targets = (Path(os.path.normpath(link.parent / link.readlink())) for link in links)
    return sorted({target.parent for target in targets if not target.is_relative_to(weights)})


def docker_name(image: str) -> str:
    """Spell an image as Docker does. Configs may use enroot's `registry#path`."""
    if not _IMAGE.fullmatch(image):
        raise InfersweepError(f'"{image}" is not the name of an image; write it as [REGISTRY/]PATH:TAG')
    return image.replace("#", "/")


def split_secrets(env: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Split variables into those that may stand on a command line, and those that may not."""
    secrets = {name: value for name, value in env.items() if holds_secret(name, value)}
    return {name: value for name, value in env.items() if name not in secrets}, secrets
