"""Auditing power from logs: one node's `gpu_metrics.csv`, or our sampler's on every node of a deployment."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.core.messages import count
from infersweep.core.stats import finite
from infersweep.gpu.accumulator import accumulator_check
from infersweep.gpu.energy import Energy
from infersweep.gpu.telemetry import Log, read_log
from infersweep.results.power.audit import PowerAudit, Window, window_of
from infersweep.results.rows import GpuCounts


@dataclass(frozen=True)
class NodeLog:
    host: str
    role: str
    path: Path


def audit_log(
    raw: Mapping[str, Any] | None, path: Path, gpus: int, *, live: bool = False, own_gpus: Collection[str] = ()
) -> PowerAudit:
    """One node's power. `live` is for our sampler's log; `own_gpus` picks the job's from a log of the whole node."""
    audit = PowerAudit(str(path), *window_of(raw), expected_gpus=gpus, details={"accumulator_check": None})
    with audit.checking():
        if window := audit.window:
            log = read_log(path, since=window.start_time_unix if live else None)
            if raw and (offset_s := finite(raw.get("log_utc_offset_s"))) is not None:
                log.move_to_zone(offset_s)
            # Only nvidia-smi's numbers are sure to be CUDA's. A log of just the job's GPUs may number them afresh.
            if log.local_time and len(own_gpus) == gpus and {*own_gpus} < {entry.gpu for entry in log.entries}:
                log.entries = [entry for entry in log.entries if entry.gpu in own_gpus or not entry.gpu]
            audit.details["accumulator_check"] = accumulator_check(log)
            take_energies(audit, _energies(audit, log, window))
    _describe_gpus(audit)
    return audit


def visible_numbers(environ: Mapping[str, str]) -> list[str]:
    """The GPUs that the environment gives the job, as nvidia-smi numbers them."""
    return environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()


def audit_nodes(raw: Mapping[str, Any] | None, nodes: Sequence[NodeLog], gpus: GpuCounts) -> PowerAudit:
    """The power of a deployment on several nodes, by role, from our sampler's logs."""
    audit = PowerAudit(", ".join(str(node.path) for node in nodes), *window_of(raw), expected_gpus=gpus.total)
    audit.details = {"selected_window": None, "producer": None, "per_gpu_role": audit.roles}
    with audit.checking():
        if window := audit.window:
            energies = {}
            for node in nodes:
                log = read_log(node.path, since=window.start_time_unix)
                for number, energy in _energies(audit, log, window).items():
                    gpu = f"{node.host}/{log.uuids.get(number, number)}"
                    energies[gpu], audit.roles[gpu] = energy, node.role if gpus.decode else "agg"
            take_energies(audit, energies)
            if audit.observed_gpus == gpus.total:
                check_roles(audit, list(audit.roles.values()), gpus)
    _describe_gpus(audit)
    return audit


def check_roles(audit: PowerAudit, roles: Sequence[str], gpus: GpuCounts) -> None:
    """Hold each GPU's role against the deployment. With no decode workers, `agg` is what rows count as prefill."""
    found = Counter(roles)
    if found != +Counter(prefill=gpus.prefill, decode=gpus.decode) and (gpus.decode or found != {"agg": gpus.prefill}):
        seen = ", ".join(f"{number} {role}" for role, number in found.items()) or "no"
        audit.add("topology_env_mismatch", f"{seen} GPUs stand for {gpus.prefill} prefill and {gpus.decode} decode")


def _energies(audit: PowerAudit, log: Log, window: Window) -> dict[str, Energy]:
    """Each GPU's energy. What is wrong with the log as a whole goes into the audit."""
    audit.findings += log.reasons
    if not log.readable:
        return {}
    if shift := log.zone_error_s(window.start_time_unix, window.end_time_unix):
        audit.notes["zone_correction_s"] = shift
    start, end = window.start_time_unix - shift, window.end_time_unix - shift
    audit.findings += log.faults(start, end)
    if not (traces := log.traces(start, end)):
        hint = "; set TZ to the zone in which it was written" if log.local_time else ""
        audit.add("no_usable_power_samples", f"{log.path} has no sample near the window{hint}")
    return {gpu: trace.energy(start, end) for gpu, trace in traces.items()}


def take_energies(audit: PowerAudit, energies: dict[str, Energy]) -> None:
    """Record each GPU's energy, and what is wrong with it."""
    audit.energies, audit.observed_gpus = energies, len(energies)
    if energies and len(energies) != audit.expected_gpus:
        seen = f"the telemetry has {count(len(energies), 'GPU')}, and the deployment {audit.expected_gpus}"
        audit.add("expected_gpu_count_mismatch", seen)
    for gpu, energy in energies.items():
        if energy.reason:
            audit.add(energy.reason.code, f"GPU {gpu}: {energy.reason.detail}")


def _describe_gpus(audit: PowerAudit) -> None:
    audit.details |= {
        "observed_gpu_ids": list(audit.energies),
        "per_gpu_sample_counts": {gpu: energy.samples for gpu, energy in audit.energies.items()},
        "device_issues": {gpu: [energy.reason.code] for gpu, energy in audit.energies.items() if energy.reason},
    }
