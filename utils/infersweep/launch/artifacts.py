"""Bringing the files that another program wrote into a job's folder, with their secrets blanked."""

import bz2
import gzip
import lzma
import os
import shutil
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from infersweep.core import limits
from infersweep.core.errors import StorageError
from infersweep.core.files import explained
from infersweep.core.messages import warn
from infersweep.core.secrets import redact, redact_ours

LOG_ARCHIVE = "multinode_server_logs.tar.gz"

# By a file's first bytes: how to read it, and how to write it quickly.
_COMPRESSIONS: dict[bytes, tuple[Callable[..., Any], Callable[..., Any]]] = {
    b"\x1f\x8b": (gzip.open, lambda file, mode: gzip.GzipFile("", mode, 1, file)),
    b"BZh": (bz2.open, partial(bz2.open, compresslevel=1)),
    b"\xfd7zXZ": (lzma.open, partial(lzma.open, preset=0)),
}
# zstd, LZ4, compress, lzip, LZMA, 7-Zip and RAR
_UNREAD_FORMATS = (b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18", b"\x1f\x9d", b"LZIP", b"\x5d\0\0", b"7z\xbc\xaf", b"Rar!")
_DAMAGE = (EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_MAX_PACKING_DEPTH = 8
# Records of requests are too large to search by shape, and hold code that only looks like a secret.
_RECORDS = (".jsonl", ".csv", "inputs.json")


@dataclass
class _Redactor:
    """Copies one file and all that is packed in it. Raises one of _DAMAGE for what it cannot see into."""

    scratch: Path
    _unpacked: int = 0

    def copy(self, name: str, source: IO[bytes], target: IO[bytes], depth: int = 0) -> None:
        head = source.read(512)
        source.seek(0)
        if head.startswith(_UNREAD_FORMATS):
            raise ValueError("it is packed in another way than tar, zip, gzip, bzip2 or xz")
        if depth > _MAX_PACKING_DEPTH:
            raise ValueError(f"it is packed more than {_MAX_PACKING_DEPTH} times over")
        if magic := next(filter(head.startswith, _COMPRESSIONS), None):
            reader, writer = _COMPRESSIONS[magic]
            with reader(source) as content, writer(target, "wb") as packed:
                self.copy(name.rpartition(".")[0], content, packed, depth + 1)
        elif head.startswith(b"PK\3\4"):
            self._copy_zip(source, target, depth + 1)
        elif head[257:262] == b"ustar":
            self._copy_tar(source, target, depth + 1)
        else:
            self._copy_text(source, target, redact_ours if name.endswith(_RECORDS) else redact, packed=depth > 0)

    def _copy_text(self, source: IO[bytes], target: IO[bytes], blank: Callable[[str], str], packed: bool) -> None:
        while lines := source.read(limits.MIB) + source.readline(limits.JSONL_LINE_BYTES):
            if packed:
                self._unpacked += len(lines)
            if self._unpacked > limits.ZIP_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {limits.ZIP_UNPACKED_BYTES // limits.MIB} MiB")
            target.write(blank(lines.decode(errors="surrogateescape")).encode(errors="surrogateescape"))

    def _copy_member(self, name: str, content: IO[bytes], target: IO[bytes], depth: int) -> bool:
        try:
            self.copy(name, content, target, depth)
        except _DAMAGE as error:
            _left_out(name, error)
            return False
        return True

    def _copy_tar(self, source: IO[bytes], target: IO[bytes], depth: int) -> None:
        with tarfile.open(fileobj=source, mode="r:") as old, tarfile.open(fileobj=target, mode="w|") as new:
            for entry in old:
                copy = tarfile.TarInfo(redact(entry.name))
                copy.mode, copy.mtime, copy.linkname = entry.mode, entry.mtime, redact(entry.linkname)
                if not (content := entry.isfile() and old.extractfile(entry)):
                    copy.type = entry.type
                    new.addfile(copy)
                    continue
                with tempfile.TemporaryFile(dir=self.scratch) as blanked:
                    if self._copy_member(entry.name, content, blanked, depth):
                        copy.size = blanked.tell()
                        blanked.seek(0)
                        new.addfile(copy, blanked)

    def _copy_zip(self, source: IO[bytes], target: IO[bytes], depth: int) -> None:
        """Copy by way of a spool, since a zip is written by seeking, which a compressed target cannot do."""
        with zipfile.ZipFile(source) as old, tempfile.TemporaryFile(dir=self.scratch) as spool:
            with zipfile.ZipFile(spool, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
                for entry in (entry for entry in old.infolist() if not entry.is_dir()):
                    with old.open(entry) as content, tempfile.NamedTemporaryFile(dir=self.scratch) as blanked:
                        if self._copy_member(entry.filename, content, blanked, depth):
                            blanked.flush()
                            new.write(blanked.name, redact(entry.filename))
            spool.seek(0)
            shutil.copyfileobj(spool, target)


def _left_out(name: object, error: Exception) -> None:
    warn(f"{name} is left out of the job's files, since it cannot be searched for secrets: {error}")


def is_plain_file(path: Path, root: Path) -> bool:
    """Whether it is a file that no link leads to. A link could bring any file of the host into an artifact."""
    return path.is_file() and path.resolve() == root.resolve() / path.relative_to(root)


def copy_file(source: Path, target: Path) -> bool:
    """Copy a file with its secrets blanked, and say whether that worked. The target may be the source itself."""
    try:
        written, original = source.stat().st_mtime, source.open("rb")
    except OSError as error:
        _left_out(source, error)
        return False
    unfinished = target.with_name(f".infersweep-{threading.get_native_id()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with original, unfinished.open("wb") as copy:
            _Redactor(target.parent).copy(source.name, original, copy)
        os.utime(unfinished, (written, written))  # a power log's age helps to tell its time zone
        unfinished.replace(target)
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.errno:  # gzip and bz2 report damage as an OSError without one
            raise StorageError(f"{target}: cannot be written: {explained(error)}") from error
        _left_out(source, error)
        return False
    finally:
        unfinished.unlink(missing_ok=True)
    return True


def is_log(path: Path) -> bool:
    """Whether it is a log. Blanking those takes long, so a job that is being cancelled stores its results first."""
    return path.suffix in (".log", ".out", ".gz")


def copy_tree(source: Path, target: Path, *, logs: bool = True) -> None:
    for path in source.rglob("*"):
        if is_plain_file(path, source) and (logs or not is_log(path)):
            copy_file(path, target / path.relative_to(source))


def pack_logs(folder: Path, logs: Sequence[Path]) -> None:
    """Write InferenceX's one archive of a deployment's logs. The logs themselves stay, so losing it loses nothing."""
    with suppress(OSError), tarfile.open(folder / LOG_ARCHIVE, "w:gz", compresslevel=1) as archive:
        for log in logs:
            archive.add(log, log.name)
