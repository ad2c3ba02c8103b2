"""What a deployment takes of the node that this runs on, besides GPUs: TCP ports, and room in /dev/shm."""

import os
import random
import re
import shutil
import socket
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from infersweep.core.children import tagged
from infersweep.core.errors import InfersweepError
from infersweep.core.messages import count

LOOPBACK = "127.0.0.1"
# Below the kernel's ephemeral range: during a long boot, an outgoing connection could take a port from there.
_PORTS = range(10_000, 32_000)
# An engine binds its port only minutes after we chose it, and SGLang and vLLM also take one more for each rank.
_handed_out: deque[int] = deque(maxlen=128)
_PORT_SPACING = 80
_choosing = threading.Lock()
TCP_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_LISTENER = re.compile(r"^ *\d+: \w+:(\w{4}) \S+ 0A(?: +\S+){5} +(\d+)", re.MULTILINE)  # its port and its inode
SHARED_MEMORY_LEASE = "shared-memory"
_SHM = Path("/dev/shm")
_CLOCK_TICK_NS = 10**7  # the kernel stamps files by a coarser clock


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))  # nothing listens, so this opens nothing
        except OSError:
            return False
    return True


def free_port() -> int:
    with _choosing:
        for port in random.SystemRandom().sample(_PORTS, 200):
            if all(abs(port - other) > _PORT_SPACING for other in _handed_out) and _is_free(port):
                _handed_out.append(port)
                return port
    raise InfersweepError(f"found no free port from {_PORTS.start} to {_PORTS.stop - 1}")


def taken_in(ports: Collection[int], listing: str) -> set[int]:
    """Return the ports on which a socket listens that is not ours. `listing` holds TCP_TABLES, and our open files.

    Somebody may take a port in the minutes before its engine binds it, and would then be measured in its place.
    """
    ours = set(re.findall(r"socket:\[(\d+)]", listing))
    return {int(port, 16) for port, inode in _LISTENER.findall(listing) if inode not in ours} & set(ports)


def _open_files(process: psutil.Process) -> Iterator[str]:
    with suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
        if process.name() == "docker":  # an engine's command may be `docker run`, whose server is the daemon's child
            raise PermissionError
        if process.status() == psutil.STATUS_ZOMBIE:
            return
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                yield str(link.readlink())


def taken_here(ports: Collection[int], tags: Collection[str]) -> set[int]:
    """As `taken_in`, for this host's processes with these tags. None is held against those that we cannot see into."""
    tables = [path.read_text() for path in map(Path, TCP_TABLES) if path.exists()]
    with suppress(PermissionError, psutil.AccessDenied):
        if files := [name for process in tagged(*tags) for name in _open_files(process)]:
            return taken_in(ports, "\n".join([*tables, *files]))
    return set()


def is_this_host(address: str) -> bool:
    return any(address == each.address for addresses in psutil.net_if_addrs().values() for each in addresses)


def listener_at(host: str, port: int) -> psutil.Process | None:
    """Find the eldest of the processes that listen there, if that is on this host and we may see them."""
    with suppress(OSError, UnicodeError, psutil.Error):
        reached = {str(found[4][0]) for found in socket.getaddrinfo(host, port)}
        if any(is_this_host(address) or address.startswith(("127.", "0.")) for address in reached):
            addresses = {(address, port) for address in (*reached, "0.0.0.0", "::")}
            listening = (each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
            owners = [psutil.Process(each.pid) for each in listening if each.pid and each.laddr in addresses]
            return min(map(_topmost_listener, owners), key=psutil.Process.create_time, default=None)
    return None


def _topmost_listener(process: psutil.Process) -> psutil.Process:
    """Climb to the parent that shares a worker's socket, since psutil names only one holder of each."""
    with suppress(psutil.Error):
        sockets = {each.laddr for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
        if (parent := process.parent()) and any(each.laddr in sockets for each in parent.net_connections("tcp")):
            return _topmost_listener(parent)
    return process


def require_shared_memory(gb: float) -> None:
    free_gb = shutil.disk_usage(_SHM).free / 1e9
    if free_gb < gb:
        raise InfersweepError(
            f"the KV offload needs {gb:,.0f} GB of {_SHM}, which has {free_gb:,.1f} GB free; lower "
            f"`dram-utilization`, remove old files there, or enlarge it with `mount -o remount,size=... {_SHM}`"
        )


def mark_from_now(file_prefix: str) -> str:
    """Name the files with this prefix that appear in /dev/shm from now on. The engine chooses the rest of a name."""
    return f"{file_prefix}@{time.time_ns()}"


def _mapped_files() -> str:
    maps = []
    for path in Path("/proc").glob("[0-9]*/maps"):
        with suppress(OSError):
            maps += [line for line in path.read_text(errors="replace").splitlines() if str(_SHM) in line]
    return "\n".join(maps)


def remove_shared_memory(mark: str) -> str | None:
    """Remove this user's files of one mark that no living process maps, and say how many there were.

    Such a file holds the host's memory until it is removed.
    """
    prefix, _, since_ns = mark.rpartition("@")
    mapped, removed = _mapped_files(), 0
    for path in _SHM.glob(f"{prefix}*"):
        with suppress(OSError):
            facts = path.lstat()
            ours = facts.st_uid == os.getuid() and facts.st_mtime_ns >= int(since_ns) - _CLOCK_TICK_NS
            if ours and str(path) not in mapped:
                path.unlink()
                removed += 1
    return f"{count(removed, 'file')} in {_SHM}" if removed else None
