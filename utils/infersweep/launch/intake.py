"""Bringing the files that another program wrote into a job's folder."""

import os
import shutil
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from infersweep.core.errors import StorageError
from infersweep.core.secrets import BLANK, secret_values

LOG_ARCHIVE = "multinode_server_logs.tar.gz"


def is_plain_file(path: Path, root: Path) -> bool:
    """A link could bring any file of the host into a published artifact."""
    return path.is_file() and path.resolve() == root.resolve() / path.relative_to(root)


def copy_file(source: Path, target: Path) -> None:
    """Copy a file with its secrets blanked; a compressed one can only go as it is."""
    secrets = [] if source.suffix in (".gz", ".zip") else [value.encode() for value in secret_values()]
    try:
        original = source.open("rb")
    except OSError:
        return  # whoever needs it will find it missing
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with original, target.open("wb") as copy:
            for line in original if secrets else ():
                for secret in secrets:
                    line = line.replace(secret, BLANK.encode())
                copy.write(line)
            shutil.copyfileobj(original, copy)
        with suppress(OSError):  # a power log's age helps to tell its time zone
            os.utime(target, (written := source.stat().st_mtime, written))
    except OSError as error:
        raise StorageError(f"{target}: cannot be written: {error.strerror}") from error


def copy_tree(source: Path, target: Path) -> None:
    for path in source.rglob("*"):
        if is_plain_file(path, source):
            copy_file(path, target / path.relative_to(source))


def pack_logs(folder: Path, logs: Sequence[Path]) -> None:
    """InferenceX's one archive of a deployment's logs. The logs themselves stay, so losing it loses nothing."""
    with suppress(OSError), tarfile.open(folder / LOG_ARCHIVE, "w:gz", compresslevel=1) as archive:
        for log in logs:
            archive.add(log, log.name)
