"""Fetching an artifact and unpacking it: checked against its digest, inside its folder, within a size cap."""

import hashlib
import lzma
import shutil
import stat
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from infersweep.core import limits
from infersweep.core.errors import InfersweepError
from infersweep.github.api import Artifact, GitHub

_MOST_FILES = 500_000
# RuntimeError is zipfile's word for an encrypted file or an unknown compression.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeError)


def _check(members: list[zipfile.ZipInfo], what: str, limit: int) -> None:
    # The stated sizes can be trusted: zipfile stops reading a member at its stated size.
    if len(members) > _MOST_FILES or sum(member.file_size for member in members) > limit:
        raise InfersweepError(f"{what} unpacks to over {limit // limits.MIB} MiB or {_MOST_FILES:,} files; refused")
    for member in members:
        path = PurePosixPath(member.filename.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or stat.S_ISLNK(member.external_attr >> 16):
            raise InfersweepError(f"{what} holds {member.filename!r}, a link or a path out of its folder; refused")


def unzip(file: IO[bytes], folder: Path, what: str, limit: int = limits.ZIP_UNPACKED_BYTES) -> None:
    """Add the archive's files to `folder`. A refused or damaged archive adds none."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".unpacking-") as scratch:
        try:
            with zipfile.ZipFile(file) as archive:
                _check(archive.infolist(), what, limit)
                archive.extractall(scratch)
        except _DAMAGE as error:
            raise InfersweepError(f"{what} is not a sound zip file: {error}") from None
        for path in sorted(Path(scratch).rglob("*")):
            if path.is_file():
                target = folder / path.relative_to(scratch)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)


def fetch(github: GitHub, artifact: Artifact, folder: Path) -> None:
    what = f"the artifact {artifact.name}"
    if artifact.expired:
        raise InfersweepError(f"{what} has expired")
    with tempfile.TemporaryFile() as file:
        github.download(artifact, file, limits.ZIP_UNPACKED_BYTES)
        file.seek(0)
        if artifact.digest and artifact.digest != f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}":
            raise InfersweepError(f"{what} does not match its digest; download it again")
        unzip(file, folder, what)
