"""Removing what a killed run left behind, and nothing else."""

from infersweep.core.children import PROCESS_LEASE
from infersweep.core.errors import InfersweepError
from infersweep.core.leases import expired_leases
from infersweep.core.messages import warn
from infersweep.launch.fleet import Remover
from infersweep.launch.fleets import fleet_class, fleet_kinds


def _remover(lease_kind: str) -> Remover | None:
    tables = (fleet_class(kind).removers for kind in fleet_kinds())
    return next((table[lease_kind] for table in tables if lease_kind in table), None)


def remove_leftovers() -> list[str]:
    """Remove what this user's dead runs on this host had started, and describe each thing that was still there."""
    removed = []
    # Processes go first, since one may still be about to start a container or a job.
    for lease in sorted(expired_leases(), key=lambda lease: lease.kind != PROCESS_LEASE):
        if not (remove := _remover(lease.kind)):  # a newer infersweep's
            lease.abandon()
            continue
        try:
            if found := remove(lease.name):
                removed.append(found)
        except InfersweepError as error:
            warn(f"the leftover {lease.kind} {lease.name} could not be removed: {error}")
            lease.abandon()
        else:
            lease.release()
    return removed
