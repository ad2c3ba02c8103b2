"""A record of what this host's runs have started, so that a later run can remove exactly what a killed one left.

A lease is an empty file, named for the thing and locked while its owner lives. The kernel frees the lock however the
owner dies, so an unlocked lease marks a leftover, and nothing else is ever touched. The names of the folder and of
each kind of lease are stored: a later release cleans up after this one.
"""

import fcntl
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from infersweep.core.errors import InfersweepError
from infersweep.core.files import cache_dir
from infersweep.core.messages import warn


def unique_name() -> str:
    return f"infersweep-{secrets.token_hex(6)}"


def _folder() -> Path:
    return cache_dir() / "claims" / socket.gethostname()  # the nodes of a cluster often share a home folder


@dataclass(frozen=True)
class Lease:
    kind: str
    name: str
    _path: Path
    _lock: BinaryIO | None

    def release(self) -> None:
        """Delete the lease, once the thing is gone."""
        with suppress(OSError):
            self._path.unlink()
        self.abandon()

    def abandon(self) -> None:
        """Unlock the lease, to leave a thing that could not be removed to the next run."""
        if self._lock:
            self._lock.close()


def take_lease(kind: str, name: str) -> Lease:
    """Record a thing before it is started. Where the cache cannot be written, the run goes on without a record."""
    path = _folder() / f"{kind}.{name}"
    hidden = path.with_name(f".{unique_name()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = hidden.open("wb")
        fcntl.flock(lock, fcntl.LOCK_EX)
        hidden.replace(path)  # it is never seen unlocked
    except OSError:
        return Lease(kind, name, path, None)
    return Lease(kind, name, path, lock)


@contextmanager
def leased(kind: str, name: str, remove: Callable[[str], object]) -> Iterator[str]:
    """Hold a lease on what the block starts. It is removed on every way out, or else left to the next run."""
    held = take_lease(kind, name)
    try:
        yield name
    finally:
        try:
            _even_if_interrupted(remove, name)
        except InfersweepError as error:
            warn(f"the {kind} {name} could not be removed, so the next run will try again: {error}")
            held.abandon()
        else:
            held.release()


def _even_if_interrupted(remove: Callable[[str], object], name: str) -> None:
    try:
        remove(name)
    except Exception:
        raise
    except BaseException:
        remove(name)
        raise


def expired_leases() -> Iterator[Lease]:
    """Yield the leases whose owners are dead, each now held by the caller."""
    for path in sorted(_folder().glob("[!.]*")):
        try:
            lock = path.open("r+b")
        except OSError:
            continue
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.stat()  # its owner may have released it meanwhile
        except OSError:
            lock.close()
            continue
        kind, _, name = path.name.partition(".")
        yield Lease(kind, name, path, lock)
