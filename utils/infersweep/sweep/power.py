"""A measured point's power, from the job's samplers or from what a site's script left."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.core.point import Kind, MultiNode, Point
from infersweep.core.result import Reason
from infersweep.gpu.energy import MAX_GAP_S, Trace
from infersweep.gpu.telemetry import read_log
from infersweep.launch.base import Telemetry
from infersweep.results.power.audit import PowerAudit, audit_file, window_of
from infersweep.results.power.logs import NodeLog, audit_log, audit_nodes, visible_numbers
from infersweep.results.rows import GpuCounts

__all__ = ["PowerAudit", "audit_left_files", "audit_power"]

_POLL_S = 0.02
_LONGEST_COUNTER_STEP_S = 0.5


def audit_power(
    point: Point, raw: Mapping[str, Any] | None, telemetry: Telemetry, folder: Path, name: str
) -> PowerAudit:
    """Wait until the samples cover the point's window, judge them, and write the audit file into the folder."""
    gpus, paths = GpuCounts.of(point.deployment), [node.path for node in telemetry.nodes]
    if paths and (window := window_of(raw)[0]):
        _wait_for_samples(paths, window.end_time_unix)
    if not paths:
        audit = _unsampled(raw, gpus)
    elif isinstance(point.deployment.topology, MultiNode) or len(paths) > 1:
        audit = audit_nodes(raw, [NodeLog(node.host, node.role, node.path) for node in telemetry.nodes], gpus)
    else:
        audit = audit_log(raw, paths[0], gpus.total, live=True)
    return _filed(audit, folder, name)


def audit_left_files(
    point: Point, raw: Mapping[str, Any] | None, folder: Path, name: str, *, producer_sha: str | None = None
) -> PowerAudit:
    """Judge the folder's `gpu_metrics.csv`, or for several nodes the package under its `LOGS`."""
    gpus = GpuCounts.of(point.deployment)
    if isinstance(point.deployment.topology, MultiNode):
        from infersweep.results.power.package import audit_package

        return _filed(audit_package(raw, folder / "LOGS/power", folder / "LOGS", gpus, producer_sha), folder, name)
    beside_replay = point.kind is Kind.AGENTIC and (folder / "results" / "gpu_metrics.csv").exists()
    log = (folder / "results" if beside_replay else folder) / "gpu_metrics.csv"
    audit = audit_log(raw, log, gpus.total, own_gpus=visible_numbers(os.environ))
    return _filed(audit, folder, name)


def _unsampled(raw: Mapping[str, Any] | None, gpus: GpuCounts) -> PowerAudit:
    window, findings = window_of(raw)
    why = "no GPU was sampled: the host has no GPU driver, or the server runs elsewhere"
    return PowerAudit("", window, [*findings, Reason("telemetry_file_missing", why)], gpus.total)


def _filed(audit: PowerAudit, folder: Path, name: str) -> PowerAudit:
    """Write the audit with paths relative to its folder, which may be moved or published."""
    replace(audit, source=audit.source.replace(f"{folder}/", "")).write(audit_file(folder, name), f"{name}.json")
    return audit


def _reaches(trace: Trace, end: float) -> bool:
    latest = trace.power[-1][0]
    counter_is_done = not trace.counter or trace.counter[-1][0] >= end or latest >= end + _LONGEST_COUNTER_STEP_S
    return latest >= end and counter_is_done


def _wait_for_samples(paths: Sequence[Path], end: float) -> None:
    """Usually one sampling interval. A GPU that was silent too long for a valid window is not waited for."""
    deadline = time.monotonic() + MAX_GAP_S
    for path in paths:
        while time.monotonic() < deadline:
            if all(_reaches(trace, end) for trace in read_log(path, since=end).traces(end).values()):
                break
            time.sleep(_POLL_S)
