"""Fetching an artifact and unpacking it: checked against its digest, inside its folder, within a size cap."""

import filecmp
import hashlib
import stat
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from infersweep.core import limits
from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.files import explained
from infersweep.github.api import Artifact, GitHub

# RuntimeError is zipfile's word for an encrypted file, and ValueError for an offset or a name that makes no sense.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
# zipfile unpacks only these piece by piece, and so stops at a member's stated size. GitHub uses no others.
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class _SmallReads:
    """A file for zipfile, which reads an archive's whole index at once and then needs ten times that in memory."""

    def __init__(self, file: IO[bytes], what: str) -> None:
        self._file, self._what = file, what
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        if size > limits.ZIP_INDEX_BYTES:
            limit = f"{limits.ZIP_INDEX_BYTES // limits.MIB} MiB"
            raise InfersweepError(f"{self._what} has so many files that their list is over {limit}; refused")
        return self._file.read(size)


def _objection(member: zipfile.ZipInfo) -> str | None:
    path = PurePosixPath(member.filename.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or stat.S_ISLNK(member.external_attr >> 16):
        return "a link or a path out of its folder"
    if not 0 < len(path.parts) <= limits.NESTING_DEPTH:
        return f"which has no name or lies over {limits.NESTING_DEPTH} folders deep"
    return None if member.compress_type in _BOUNDED_METHODS else "which is packed by another method than deflate"


def _check(members: list[zipfile.ZipInfo], what: str, limit: int) -> None:
    if sum(member.file_size for member in members) > limit:
        raise InfersweepError(f"{what} unpacks to over {limit // limits.MIB} MiB; refused")
    for member in members:
        if objection := _objection(member):
            raise InfersweepError(f"{what} holds {member.filename[:200]!r}, {objection}; refused")


def _move_files(source: Path, target: Path, replace: bool) -> None:
    moves = {path: target / path.relative_to(source) for path in sorted(source.rglob("*")) if path.is_file()}
    for path, moved in moves.items():
        if not replace and moved.is_file() and not filecmp.cmp(path, moved, shallow=False):
            raise UsageError(f"{moved} is another file than the artifact's, and would be lost; give another --out")
    for path, moved in moves.items():
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.replace(moved)


def unzip(
    file: IO[bytes], folder: Path, what: str, limit: int = limits.ZIP_UNPACKED_BYTES, *, replace: bool = True
) -> None:
    """Add the archive's files to `folder`. A refused or damaged archive adds none."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".unpacking-") as scratch:
        try:
            with zipfile.ZipFile(_SmallReads(file, what)) as archive:
                _check(archive.infolist(), what, limit)
                archive.extractall(scratch)
            _move_files(Path(scratch), folder, replace)
        except _DAMAGE as error:
            raise InfersweepError(f"{what} is not a sound zip file: {error}") from None
        except OSError as error:
            raise InfersweepError(f"{what} cannot be unpacked into {folder}: {explained(error)}") from None


def fetch(github: GitHub, artifact: Artifact, folder: Path, *, replace: bool = True) -> None:
    what = f"the artifact {artifact.name}"
    if artifact.expired:
        raise InfersweepError(f"{what} has expired")
    with tempfile.TemporaryFile() as file:
        github.download(artifact, file, limits.ZIP_UNPACKED_BYTES)
        file.seek(0)
        if artifact.digest and artifact.digest != f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}":
            raise InfersweepError(f"{what} does not match its digest; download it again")
        unzip(file, folder, what, replace=replace)
