"""A measured point's power, from the job's samplers or from what a site's script left."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.core.point import Point
from infersweep.core.result import Measurement
from infersweep.formats.point_fields import is_replay
from infersweep.formats.power_audit import PowerAudit, audit_file
from infersweep.formats.power_logs import NodeLog, audit_log, audit_nodes, visible_numbers
from infersweep.gpu.energy import MAX_GAP_S, Trace
from infersweep.gpu.telemetry import read_log

_POLL_S = 0.02
_MAX_COUNTER_STEP_S = 0.5


def audit_power(point: Point, measurement: Measurement, logs: Sequence[NodeLog], folder: Path, name: str) -> PowerAudit:
    """Wait until the samples cover the point's window, judge them, and write the audit file into the folder."""
    topology = point.deployment.topology
    if logs and measurement.window:
        _wait_for_samples([log.path for log in logs], measurement.window.end_unix)
    if not logs:
        audit = PowerAudit.begin("", measurement, topology.gpus)
        why = "no GPU was sampled: the host has no GPU driver, or the server runs elsewhere"
        audit.add("telemetry_file_missing", why)
    elif topology.multi_node or len(logs) > 1:
        audit = audit_nodes(measurement, logs, topology)
    else:
        audit = audit_log(measurement, logs[0].path, topology.gpus, live=True)
    return _filed(audit, folder, name)


def audit_left_files(
    point: Point, measurement: Measurement, folder: Path, name: str, *, producer_sha: str | None = None
) -> PowerAudit:
    """Judge the folder's `gpu_metrics.csv`, or for several nodes the package under its `LOGS`."""
    topology = point.deployment.topology
    if topology.multi_node:
        from infersweep.formats.dcgm.audit import audit_package

        audit = audit_package(measurement, folder / "LOGS/power", folder / "LOGS", topology, producer_sha)
    else:
        beside_replay = is_replay(point) and (folder / "results" / "gpu_metrics.csv").exists()
        log = (folder / "results" if beside_replay else folder) / "gpu_metrics.csv"
        audit = audit_log(measurement, log, topology.gpus, own_gpus=visible_numbers(os.environ))
    return _filed(audit, folder, name)


def _filed(audit: PowerAudit, folder: Path, name: str) -> PowerAudit:
    """Write the audit with paths relative to its folder, which may be moved or published."""
    replace(audit, source=audit.source.replace(f"{folder}/", "")).write(audit_file(folder, name), f"{name}.json")
    return audit


def _reaches(trace: Trace, end: float) -> bool:
    latest = trace.power[-1][0]
    counter_is_done = not trace.counter or trace.counter[-1][0] >= end or latest >= end + _MAX_COUNTER_STEP_S
    return latest >= end and counter_is_done


def _wait_for_samples(paths: Sequence[Path], end: float) -> None:
    """Wait for a sample past `end`, usually one interval. A GPU that was silent too long is not waited for."""
    deadline = time.monotonic() + MAX_GAP_S
    for path in paths:
        while time.monotonic() < deadline:
            if all(_reaches(trace, end) for trace in read_log(path, since=end).traces(end).values()):
                break
            time.sleep(_POLL_S)
