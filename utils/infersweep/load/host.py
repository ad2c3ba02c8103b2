"""What this host can do for a load, settled before any of it is sent."""

import math
import os
import resource
from contextlib import suppress
from pathlib import Path

from infersweep.core.errors import InfersweepError

_STREAMS_A_WORKER = 256
_MOST_WORKERS = 16
_SPARE_FILES = 64
_PORT_RANGE = Path("/proc/sys/net/ipv4/ip_local_port_range")


def choose_workers(streams: float) -> int:
    """Enough for so many streams at once, on at most half of our cores: the engine may need the rest."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(math.ceil(streams / _STREAMS_A_WORKER), cores // 2, _MOST_WORKERS))


def reserve_connections(wanted: int, workers: int) -> int:
    """Raise the limit on open files as far as it goes, and give the connections that it allows: at least `wanted`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in (hard, 1 << 20, 10240):  # macOS calls its hard limit infinite, and refuses that
        if soft < limit != resource.RLIM_INFINITY:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                soft = limit
                break
    files = max(0, soft - _SPARE_FILES) * workers
    if wanted > files:
        raise InfersweepError(
            f"{wanted:,} connections at once need more open files than this host's limit of {soft:,} a process; "
            "raise it with `ulimit -n`, add workers or lower the concurrency"
        )
    if wanted > (ports := _local_ports()):
        raise InfersweepError(
            f"{wanted:,} connections at once need more than this host's {ports:,} local ports; "
            "widen net.ipv4.ip_local_port_range or lower the concurrency"
        )
    return min(files, ports)


def _local_ports() -> int:
    try:
        low, high = map(int, _PORT_RANGE.read_text().split())
    except (OSError, ValueError):
        low, high = 49152, 65535
    return high - low + 1
