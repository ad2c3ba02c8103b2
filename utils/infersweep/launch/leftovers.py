"""Removing what a killed run left behind, and nothing else."""

from collections.abc import Callable

from infersweep.core.children import PROCESS_CLAIM, kill_tagged
from infersweep.core.claims import abandoned_claims
from infersweep.core.errors import InfersweepError
from infersweep.core.messages import count, warn
from infersweep.launch.docker import CONTAINER_CLAIM, remove_containers
from infersweep.launch.scheduler import JOB_CLAIM, cancel_jobs
from infersweep.launch.shared_memory import SHARED_MEMORY_CLAIM, remove_shared_memory


def _remove_processes(tag: str) -> str | None:
    return count(killed, "running program") if (killed := kill_tagged(tag)) else None


_REMOVERS: dict[str, Callable[[str], str | None]] = {
    PROCESS_CLAIM: _remove_processes,
    CONTAINER_CLAIM: remove_containers,
    JOB_CLAIM: cancel_jobs,
    SHARED_MEMORY_CLAIM: remove_shared_memory,
}


def remove_leftovers() -> list[str]:
    """Remove what this user's dead runs on this host had started, and describe each thing that was still there."""
    removed = []
    # Processes go first, since one may still be about to start a container or a job.
    for claim in sorted(abandoned_claims(), key=lambda claim: claim.kind != PROCESS_CLAIM):
        try:
            found = _REMOVERS[claim.kind](claim.name)
        except KeyError:  # a newer infersweep's
            claim.abandon()
        except InfersweepError as error:
            warn(f"the leftover {claim.kind} {claim.name} could not be removed: {error}")
            claim.abandon()
        else:
            claim.release()
            removed += [found] if found else []
    return removed
