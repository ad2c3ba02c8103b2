"""Free TCP ports, and whose they turn out to be. On a Slurm node: python -m infersweep.launch.ports PORTS TAG..."""

import json
import os
import random
import re
import socket
import sys
import threading
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from infersweep.core.children import tagged
from infersweep.core.errors import InfersweepError

LOOPBACK = "127.0.0.1"
# Below the kernel's ephemeral range: during a long boot, an outgoing connection could take a port from there.
_PORTS = range(10_000, 32_000)
# An engine binds its port only minutes after we chose it, and SGLang and vLLM also take one more for each rank.
_handed_out: deque[int] = deque(maxlen=128)
_ELBOW_ROOM = 80
_choosing = threading.Lock()
TCP_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_LISTENER = re.compile(r"^ *\d+: \w+:(\w{4}) \S+ 0A(?: +\S+){5} +(\d+)", re.MULTILINE)  # its port and its inode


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
            if all(abs(port - other) > _ELBOW_ROOM for other in _handed_out) and _is_free(port):
                _handed_out.append(port)
                return port
    raise InfersweepError(f"found no free port from {_PORTS.start} to {_PORTS.stop - 1}")


def taken_in(ports: Collection[int], listing: str) -> set[int]:
    """The ports on which a socket listens that is not ours. `listing` holds TCP_TABLES, and our processes' open files.

    Somebody may take a port in the minutes before its engine binds it, and would then be measured in its place.
    """
    ours = set(re.findall(r"socket:\[(\d+)]", listing))
    return {int(port, 16) for port, inode in _LISTENER.findall(listing) if inode not in ours} & set(ports)


def _open_files(process: psutil.Process) -> Iterator[str]:
    with suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
        if process.name() == "docker":  # an engine's command may be `docker run`, whose server is the daemon's child
            raise PermissionError
        for link in Path(f"/proc/{process.pid}/fd").iterdir() if process.status() != psutil.STATUS_ZOMBIE else ():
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
    """The eldest of the processes that listen there, if that is on this host and we may see them."""
    with suppress(OSError, UnicodeError, psutil.Error):
        reached = {str(found[4][0]) for found in socket.getaddrinfo(host, port)}
        if any(is_this_host(address) or address.startswith(("127.", "0.")) for address in reached):
            addresses = {(address, port) for address in (*reached, "0.0.0.0", "::")}
            listening = (each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
            owners = [psutil.Process(each.pid) for each in listening if each.pid and each.laddr in addresses]
            return min(map(_eldest_at, owners), key=psutil.Process.create_time, default=None)
    return None


def _eldest_at(process: psutil.Process) -> psutil.Process:
    """Workers that come and go may share their parent's socket, of which psutil names one holder."""
    with suppress(psutil.Error):
        sockets = {each.laddr for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
        if (parent := process.parent()) and any(each.laddr in sockets for each in parent.net_connections("tcp")):
            return _eldest_at(parent)
    return process


def this_node(nodes: Collection[str]) -> str:
    """Which of a Slurm step's nodes we run on."""
    return os.environ.get("SLURMD_NODENAME") or list(nodes)[int(os.environ.get("SLURM_NODEID", 0))]


def _main(ports_json: str, *tags: str) -> None:
    node = this_node(by_node := json.loads(ports_json))
    print(*(f"{node}:{port}" for port in taken_here(by_node[node], tags)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
