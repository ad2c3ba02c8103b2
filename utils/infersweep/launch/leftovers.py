"""Removing what a killed run left behind, and nothing else."""

from collections.abc import Callable

from infersweep.core.children import PROCESS_LEASE, kill_tagged
from infersweep.core.errors import InfersweepError
from infersweep.core.leases import expired_leases
from infersweep.core.messages import count, warn
from infersweep.launch.docker import CONTAINER_LEASE, remove_containers
from infersweep.launch.scheduler import JOB_LEASE, cancel_jobs
from infersweep.launch.shared_memory import SHARED_MEMORY_LEASE, remove_shared_memory


def _remove_processes(tag: str) -> str | None:
    return count(killed, "running program") if (killed := kill_tagged(tag)) else None


_REMOVERS: dict[str, Callable[[str], str | None]] = {
    PROCESS_LEASE: _remove_processes,
    CONTAINER_LEASE: remove_containers,
    JOB_LEASE: cancel_jobs,
    SHARED_MEMORY_LEASE: remove_shared_memory,
}


def remove_leftovers() -> list[str]:
    """Remove what this user's dead runs on this host had started, and describe each thing that was still there."""
    removed = []
    # Processes go first, since one may still be about to start a container or a job.
    for lease in sorted(expired_leases(), key=lambda lease: lease.kind != PROCESS_LEASE):
        try:
            found = _REMOVERS[lease.kind](lease.name)
        except KeyError:  # a newer infersweep's
            lease.abandon()
        except InfersweepError as error:
            warn(f"the leftover {lease.kind} {lease.name} could not be removed: {error}")
            lease.abandon()
        else:
            lease.release()
            removed += [found] if found else []
    return removed
