"""Auditing power from logs: one node's `gpu_metrics.csv`, or our sampler's on every node of a deployment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.core.point import Topology
from infersweep.core.result import Measurement, PowerWindow
from infersweep.formats.power_audit import PowerAudit
from infersweep.gpu.accumulator import accumulator_check
from infersweep.gpu.energy import Energy
from infersweep.gpu.telemetry import Log, read_log


@dataclass(frozen=True)
class NodeLog:
    """The file that `python -m infersweep.gpu.sampler` is writing for the job's GPUs on one node."""

    host: str
    path: Path
    role: str = "agg"  # or "prefill" or "decode"; a node that serves both has a sampler for each


def audit_log(
    measurement: Measurement, path: Path, gpus: int, *, live: bool = False, own_gpus: Collection[str] = ()
) -> PowerAudit:
    """One node's power. `live` is for our sampler's log; `own_gpus` picks the job's from a log of the whole node."""
    audit = PowerAudit.begin(str(path), measurement, gpus)
    audit.details = {"accumulator_check": None}
    with audit.checking():
        if window := audit.window:
            log = read_log(path, since=window.start_unix if live else None)
            if window.log_utc_offset_s is not None:
                log.move_to_zone(window.log_utc_offset_s)
            # Only nvidia-smi's numbers are sure to be CUDA's. A log of just the job's GPUs may number them afresh.
            if log.local_time and len(own_gpus) == gpus and {*own_gpus} < {entry.gpu for entry in log.entries}:
                log.entries = [entry for entry in log.entries if entry.gpu in own_gpus or not entry.gpu]
            audit.details["accumulator_check"] = accumulator_check(log)
            audit.take_energies(_energies(audit, log, window))
    _describe_gpus(audit)
    return audit


def visible_numbers(environ: Mapping[str, str]) -> list[str]:
    """The GPUs that the environment gives the job, as nvidia-smi numbers them."""
    return environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()


def audit_nodes(measurement: Measurement, nodes: Sequence[NodeLog], topology: Topology) -> PowerAudit:
    """The power of a deployment on several nodes, by role, from our sampler's logs."""
    audit = PowerAudit.begin(", ".join(str(node.path) for node in nodes), measurement, topology.gpus)
    audit.details = {"selected_window": None, "producer": None, "per_gpu_role": audit.roles}
    with audit.checking():
        if window := audit.window:
            energies = {}
            for node in nodes:
                log = read_log(node.path, since=window.start_unix)
                for number, energy in _energies(audit, log, window).items():
                    gpu = f"{node.host}/{log.uuids.get(number, number)}"
                    energies[gpu], audit.roles[gpu] = energy, node.role if topology.decode_gpus else "agg"
            audit.take_energies(energies)
            if audit.observed_gpus == topology.gpus:
                audit.check_roles(list(audit.roles.values()), topology)
    _describe_gpus(audit)
    return audit


def _energies(audit: PowerAudit, log: Log, window: PowerWindow) -> dict[str, Energy]:
    """Each GPU's energy. What is wrong with the log as a whole goes into the audit."""
    audit.findings += log.reasons
    if not log.readable:
        return {}
    if shift := log.zone_error_s(window.start_unix, window.end_unix):
        audit.notes["zone_correction_s"] = shift
    start, end = window.start_unix - shift, window.end_unix - shift
    audit.findings += log.faults(start, end)
    if not (traces := log.traces(start, end)):
        hint = "; set TZ to the zone in which it was written" if log.local_time else ""
        audit.add("no_usable_power_samples", f"{log.path} has no sample near the window{hint}")
    return {gpu: trace.energy(start, end) for gpu, trace in traces.items()}


def _describe_gpus(audit: PowerAudit) -> None:
    audit.details |= {
        "observed_gpu_ids": list(audit.energies),
        "per_gpu_sample_counts": {gpu: energy.samples for gpu, energy in audit.energies.items()},
        "device_issues": {gpu: [energy.reason.code] for gpu, energy in audit.energies.items() if energy.reason},
    }
