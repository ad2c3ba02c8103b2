"""Auditing power from the `dcgm-power` package of an srt-slurm job."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from infersweep.core.point import Topology
from infersweep.core.result import Measurement
from infersweep.core.stored import digest
from infersweep.formats.dcgm.manifest import ExpectedGpu
from infersweep.formats.dcgm.package import Package, WindowFile, read_object, read_package
from infersweep.formats.extension import KEY
from infersweep.formats.power_audit import PowerAudit


def audit_package(
    measurement: Measurement, folder: Path, result_root: Path, topology: Topology, producer_sha: str | None
) -> PowerAudit:
    """One concurrency's power. A fault in another concurrency's window does not count against it."""
    audit, raw = PowerAudit.begin(str(folder), measurement), measurement.raw
    audit.details = {"selected_window": None, "producer": _producer({}, producer_sha), "per_gpu_role": {}}
    with audit.checking():
        if raw is not None and (manifest := _manifest(audit, folder)) is not None:
            package = read_package(folder, manifest, result_root)
            audit.expected_gpus, audit.observed_gpus = len(package.expected), len(package.sampled)
            audit.roles = audit.details["per_gpu_role"] = package.roles()
            audit.details["producer"] = _producer(manifest, producer_sha, package.wholly_valid)
            _check_package(audit, manifest, package, producer_sha, raw.get("max_concurrency"))
            _check_topology(audit, package.expected, topology)
            _check_window(audit, package.windows, raw)
            if audit.valid and (window := audit.window):
                start, end = window.start_unix, window.end_unix
                audit.take_energies({gpu.name: gpu.trace.energy(start, end) for gpu in package.sampled})
    return audit


def _manifest(audit: PowerAudit, folder: Path) -> dict[str, Any] | None:
    path = folder / "manifest.json"
    if not folder.is_dir():
        audit.add(
            "power_artifacts_missing", f"there is no {folder}; the recipe needs telemetry: {{provider: dcgm-power}}"
        )
    elif not path.exists():
        audit.add("manifest_missing", f"there is no {path}")
    elif (manifest := read_object(path)) is None:
        audit.add("manifest_malformed", f"{path} is not a JSON object")
    else:
        return manifest
    return None


def _producer(manifest: Mapping[str, Any], pin: str | None, recomputed: bool | None = None) -> dict[str, Any]:
    exporter = manifest.get("dcgm_exporter")
    return {
        "producer_git_commit": manifest.get("producer_git_commit"),
        "expected_producer_git_commit": pin or None,
        "exporter_image_sha256": exporter.get("container_image_sha256") if isinstance(exporter, dict) else None,
        "stored_publication_valid": manifest.get("publication_valid"),
        "recomputed_publication_valid": recomputed,
    }


def _check_package(
    audit: PowerAudit, manifest: Mapping[str, Any], package: Package, pin: str | None, concurrency: object
) -> None:
    commit, claimed = manifest.get("producer_git_commit"), manifest.get("publication_valid")
    if not pin:
        audit.add("producer_pin_missing", "POWER_PRODUCER_SHA is not set")
    elif commit != pin:
        audit.add("producer_commit_mismatch", f"the package comes from srt-slurm {commit}, and the pin is {pin}")
    for fault in package.faults_at(concurrency):
        audit.add("package_recompute_invalid", fault)
    if claimed is not package.wholly_valid:
        audit.add("producer_verdict_mismatch", f"publication_valid is {claimed}, which the files do not bear out")


def _check_topology(audit: PowerAudit, expected: Sequence[ExpectedGpu], topology: Topology) -> None:
    if not expected:  # the manifest is malformed, which is already recorded
        return
    audit.check_roles([min(gpu.roles) for gpu in expected], topology)
    pairs = {(role, group) for gpu in expected for role in gpu.roles for group in gpu.het_groups}
    roles, groups = {role for role, _ in pairs}, {group for _, group in pairs}
    if groups != {None} and (None in groups or not len(pairs) == len(roles) == len(groups)):
        audit.add("topology_env_mismatch", "het_group is neither null everywhere nor one value for each role")


def _check_window(audit: PowerAudit, windows: Sequence[WindowFile], raw: Mapping[str, Any]) -> None:
    concurrency = raw.get("max_concurrency")
    found = [each for each in windows if each.key[1] == concurrency and each.content.get("status") == "completed"]
    if len(found) != 1:
        audit.add("window_for_result_missing", f"{len(found)} completed windows have concurrency {concurrency}")
        return
    window, result_path = found[0], found[0].content.get("result_path")
    audit.details["selected_window"] = {
        "window_file": window.name,
        "result_path": result_path,
        **dict(zip(("benchmark_type", "concurrency"), window.key, strict=True)),
        **dict(zip(("start_time_unix", "end_time_unix", "duration"), window.times, strict=True)),
    }
    if window.result is None:
        audit.add("measurement_window_result_missing", f"{window.name} points to {result_path}, which cannot be read")
    elif digest({**window.result, KEY: None}) != digest({**raw, KEY: None}):
        audit.add("result_content_mismatch", f"{result_path} differs from the result that is being processed")
    elif not window.has_times_of(raw):
        audit.add("measurement_window_result_mismatch", f"{window.name} has other times than its result")
