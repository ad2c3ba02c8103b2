"""Room in /dev/shm for an engine's KV offload, and removing the files that it leaves there.

Such a file holds the host's memory until it is removed. Run as a module, this removes those of one mark.
"""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.messages import count

SHARED_MEMORY_LEASE = "shared-memory"
_FOLDER = Path("/dev/shm")
_CLOCK_TICK_NS = 10**7  # the kernel stamps files by a coarser clock


def require_shared_memory(gb: float) -> None:
    free_gb = shutil.disk_usage(_FOLDER).free / 1e9
    if free_gb < gb:
        raise InfersweepError(
            f"the KV offload needs {gb:,.0f} GB of {_FOLDER}, which has {free_gb:,.1f} GB free; lower "
            f"`dram-utilization`, remove old files there, or enlarge it with `mount -o remount,size=... {_FOLDER}`"
        )


def mark_from_now(file_prefix: str) -> str:
    """A name for the files with this prefix that appear from now on. The engine chooses the rest of their names."""
    return f"{file_prefix}@{time.time_ns()}"


def _mapped_files() -> str:
    maps = []
    for path in Path("/proc").glob("[0-9]*/maps"):
        with suppress(OSError):
            maps += [line for line in path.read_text(errors="replace").splitlines() if str(_FOLDER) in line]
    return "\n".join(maps)


def remove_shared_memory(mark: str) -> str | None:
    """Remove this user's files of one mark, but for those that a living process maps, and say how many there were."""
    prefix, _, since_ns = mark.rpartition("@")
    mapped, removed = _mapped_files(), 0
    for path in _FOLDER.glob(f"{prefix}*"):
        with suppress(OSError):
            facts = path.lstat()
            ours = facts.st_uid == os.getuid() and facts.st_mtime_ns >= int(since_ns) - _CLOCK_TICK_NS
            if ours and str(path) not in mapped:
                path.unlink()
                removed += 1
    return f"{count(removed, 'file')} in {_FOLDER}" if removed else None


if __name__ == "__main__":
    remove_shared_memory(sys.argv[1])
