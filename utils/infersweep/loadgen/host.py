"""What this host can do for a load, settled before any of it is sent."""

import math
import os
import resource
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from infersweep.core.errors import InfersweepError

ROOM_ADVICE = "the requests wait in a temporary file, so free some space, set TMPDIR or ask for fewer"
_BYTES_A_TOKEN = 4  # at the least, in a request
_STREAMS_A_WORKER = 256
_MAX_WORKERS = 16
_SPARE_FILES = 64
_PORT_RANGE = Path("/proc/sys/net/ipv4/ip_local_port_range")


def choose_workers(streams: float) -> int:
    """Enough for so many streams at once, on at most half of our cores: the engine may need the rest."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(math.ceil(streams / _STREAMS_A_WORKER), cores // 2, _MAX_WORKERS))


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


def require_room(prompt_tokens: float) -> None:
    folder, needed = tempfile.gettempdir(), prompt_tokens * _BYTES_A_TOKEN
    if needed > (free := shutil.disk_usage(folder).free):
        raise InfersweepError(f"{folder} has {free / 1e9:,.1f} GB free of {needed / 1e9:,.1f} GB needed; {ROOM_ADVICE}")


def _local_ports() -> int:
    try:
        low, high = map(int, _PORT_RANGE.read_text().split())
    except (OSError, ValueError):
        low, high = 49152, 65535
    return high - low + 1
