"""Images as enroot's squashfs files, each imported once however many runs want it at the same time."""

import os
import re
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from infersweep.core import children
from infersweep.core.errors import InfersweepError
from infersweep.core.leases import leased, unique_name
from infersweep.core.messages import say
from infersweep.launch.base import Site
from infersweep.launch.containers import Mount, docker_name, require_room
from infersweep.launch.fleet import EnrootSettings, Fleet, site_path
from infersweep.launch.scheduler import JOB_LEASE, cancel_jobs, queue_options, slurm_child

_IMPORT_TIMEOUT_S = 7200
_SUPERBLOCK = struct.Struct("<4s36xQ")  # the magic number, and the bytes that the file system uses


def image_file(enroot: EnrootSettings, image: str) -> Path:
    """Named as InferenceX names it, so that a site's imported images are used as they are."""
    if image.endswith(".sqsh"):
        return site_path(image)
    return site_path(enroot.images) / f"{re.sub('[/:@]', '_', docker_name(image))}.sqsh"


def is_whole(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            magic, used = _SUPERBLOCK.unpack(file.read(_SUPERBLOCK.size))
        return bool(magic == b"hsqs" and used <= path.stat().st_size)
    except (OSError, struct.error):
        return False


def _uri(image: str) -> str:
    """enroot wants a `#` after a registry, which Docker tells from a user's name by its dot or port."""
    name, _, digest = docker_name(image).partition("@")
    if digest:  # enroot 3 reads what stands before an @ as a user. Every release takes a digest in the tag's place
        name = f"{re.sub(r':[^/]*$', '', name)}:{digest}"
    first, slash, rest = name.partition("/")
    is_registry = slash and (re.search("[.:]", first) or first == "localhost")
    if is_registry and first == "docker.io":  # that host is no registry; Docker itself goes to enroot's default
        return f"docker://{rest}"
    return f"docker://{first}{'#' if is_registry else slash}{rest}"


def _import(fleet: Fleet, image: str, out: Path, site: Site) -> None:
    argv = ["enroot", "import", "--output", str(out), _uri(image)]
    with ExitStack() as stack:
        if fleet.slurm and fleet.enroot and fleet.enroot.import_on == "node":
            name = stack.enter_context(leased(JOB_LEASE, unique_name(), cancel_jobs))
            argv = ["srun", "--nodes=1", "--ntasks=1", f"--job-name={name}", *queue_options(fleet.slurm), *argv]
        children.require_program(argv[0], "install it, or set `enroot.import-on: node` in the fleet")
        # No engine runs here, and enroot's file of credentials may name any variable.
        importing = slurm_child(argv, site.folder / "import.log", secrets=os.environ)
        site.complete(f"the image {image} is missing: enroot import", importing, _IMPORT_TIMEOUT_S)


def imported(fleet: Fleet, enroot: EnrootSettings, image: str, site: Site) -> Path:
    """The image's file, ready before any GPU is allocated."""
    path = image_file(enroot, image)
    if is_whole(path):
        return path
    if image.endswith(".sqsh"):
        raise InfersweepError(f"{path} is missing, or is not a whole squashfs image")
    partial = path.with_suffix(".partial")
    try:
        with site.locked(path.with_name(f"{path.name}.lock")), ExitStack() as stack:
            if not is_whole(path):
                partial.unlink(missing_ok=True)  # enroot refuses to overwrite
                stack.callback(partial.unlink, missing_ok=True)
                require_room(path.parent, fleet)
                say(f"importing {image}")
                _import(fleet, image, partial, site)
                partial.replace(path)
    except OSError as error:
        raise InfersweepError(f"cannot import {image} into {path.parent}: {error.strerror}") from None
    return path


def pyxis_options(image: Path, mounts: Sequence[Mount]) -> list[str]:
    """The options that pyxis adds to srun. What a server writes outside its mounts goes away with it."""
    if bad := [mount for mount in mounts if re.search("[,:]", f"{mount.source}{mount.target}")]:
        raise InfersweepError(f"pyxis cannot mount {bad[0].source}, whose path holds a comma or a colon; rename it")
    pairs = ",".join(f"{mount.source}:{mount.target}{':ro' if mount.read_only else ''}" for mount in mounts)
    fixed = ["--container-writable", "--no-container-entrypoint", "--no-container-mount-home"]
    return [f"--container-image={image}", *fixed, *([f"--container-mounts={pairs}"] if mounts else [])]
