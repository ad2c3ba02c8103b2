"""What Docker and enroot share: image names, mounts, and room on the disk."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.files import cache_dir
from infersweep.core.job import Job
from infersweep.core.secrets import holds_secret
from infersweep.launch.fleet import Fleet, site_path
from infersweep.launch.identity import local_weights
from infersweep.launch.layout import Placed

_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@#+-]*")


def docker_name(image: str) -> str:
    """Configs may use enroot's `registry#path`."""
    if not _IMAGE.fullmatch(image):
        raise InfersweepError(f'"{image}" is not the name of an image; write it as [REGISTRY/]PATH:TAG')
    return image.replace("#", "/")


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
        return cls(site_path(source), target or str(site_path(source)), mode == "ro")


def with_model_cache(fleet: Fleet) -> Fleet:
    """A container's disk is gone after each boot. The user's own Hub cache will not do: root's files lock them out."""
    return replace(fleet, hf_cache=fleet.hf_cache or str(cache_dir() / "container-hub"))


def prepare_model_cache(fleet: Fleet) -> None:
    if fleet.hf_cache:
        with suppress(OSError):  # it may exist on a cluster's nodes alone; Docker's mounts are checked later
            site_path(fleet.hf_cache).mkdir(parents=True, exist_ok=True)
        require_room(site_path(fleet.hf_cache), fleet)


def _linked_folders(weights: Path) -> list[Path]:
    """A snapshot in a Hub cache is a folder of links into `blobs`, which a container must see too."""
    links = (path for path in weights.glob("*") if path.is_symlink() and path.exists())
    targets = (Path(os.path.normpath(link.parent / link.readlink())) for link in links)
    return sorted({target.parent for target in targets if not target.is_relative_to(weights)})


def mounts_of(fleet: Fleet, job: Job, process: Placed | None = None) -> list[Mount]:
    """The model cache, local weights, the process's option files, and the fleet's own mounts, which win a clash.

    Containers run as root, so nothing of the checkout or the run is writable to them.
    """
    weights = [path for path in local_weights(job) if path.is_absolute()]
    mounts = [Mount.same_path(path) for each in weights for path in (each, *_linked_folders(each))]
    if process and process.server.files:
        mounts.append(Mount.same_path(process.folder))
    if fleet.hf_cache:
        mounts.append(Mount.same_path(site_path(fleet.hf_cache), read_only=False))
    return list({mount.target: mount for mount in [*mounts, *map(Mount.parse, fleet.mounts)]}.values())


def split_secrets(env: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that may stand on a command line, and those that may not."""
    secrets = {name: value for name, value in env.items() if holds_secret(name, value)}
    return {name: value for name, value in env.items() if name not in secrets}, secrets


def require_room(folder: Path, fleet: Fleet) -> None:
    try:
        free_gb = shutil.disk_usage(folder).free / 1e9
    except OSError:
        return  # it is on another machine, or hidden from this user
    if free_gb < fleet.min_free_gb:
        raise InfersweepError(
            f"the disk of {folder} has {free_gb:.1f} GB free, and fleet {fleet.name} wants {fleet.min_free_gb:g}; "
            "remove old images or models, or lower `min-free-gb`"
        )
