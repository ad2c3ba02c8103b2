"""A package's `windows/*.json`: when each concurrency was measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.files import read_json
from infersweep.core.stats import finite
from infersweep.gpu.dcgm.manifest import CLOCK
from infersweep.gpu.dcgm.samples import SampledGpu
from infersweep.gpu.energy import MAX_GAP_S

_TIMES = ("benchmark_start_time_unix", "benchmark_end_time_unix", "duration")


def read_object(path: Path) -> dict[str, Any] | None:
    try:
        found = read_json(path)
    except InputError:
        return None
    return found if isinstance(found, dict) else None


def _is_inside(path: Path, root: Path) -> bool:
    return "\0" not in str(path) and path.resolve().is_relative_to(root.resolve())


@dataclass(frozen=True)
class WindowFile:
    name: str  # relative to the package
    content: dict[str, Any]
    result: dict[str, Any] | None = None  # the raw result that it points to
    fault: str | None = None  # a code, without its `measurement_window_`

    @property
    def key(self) -> tuple[Any, Any]:
        return self.content.get("benchmark_type"), self.content.get("concurrency")

    @property
    def times(self) -> list[Any]:
        return [self.content.get(name) for name in _TIMES]

    def has_times_of(self, result: Mapping[str, Any]) -> bool:
        return self.times == [result.get(name) for name in _TIMES]


def _own_fault(window: WindowFile, result_root: Path) -> str | None:
    content, (start, end, duration) = window.content, map(finite, window.times)
    if content.get("schema_version") != 1:
        return "malformed"
    if content.get("status") != "completed":
        return "incomplete" if content.get("status") in ("running", "failed", "interrupted") else "malformed"
    if start is None or end is None or duration is None or end <= start or content.get("reason") is not None:
        return "malformed"
    if content.get("clock_source") != CLOCK:
        return "clock_mismatch"
    result_path = Path(str(content.get("result_path")))
    is_named_alike = result_path.stem == Path(window.name).stem
    if result_path.is_absolute() or not is_named_alike or not _is_inside(result_root / result_path, result_root):
        return "result_path_invalid"
    return None


def _read_window(path: Path, package: Path, result_root: Path) -> WindowFile:
    name = f"windows/{path.name}"
    if not _is_inside(path, package):
        return WindowFile(name, {}, fault="artifact_path_invalid")
    window = WindowFile(name, read_object(path) or {})
    if fault := _own_fault(window, result_root):
        return WindowFile(name, window.content, fault=fault)
    result = read_object(result_root / window.content["result_path"])
    if result is None:
        return WindowFile(name, window.content, fault="result_missing")
    return WindowFile(name, window.content, result, None if window.has_times_of(result) else "result_mismatch")


def read_windows(package: Path, result_root: Path) -> list[WindowFile]:
    return [_read_window(path, package, result_root) for path in sorted((package / "windows").glob("*.json"))]


def _coverage(window: WindowFile, gpus: Sequence[SampledGpu]) -> tuple[str | None, dict[str, float]]:
    start, end, _ = window.times
    gaps = {gpu.name: gap for gpu in gpus if (gap := gpu.trace.energy(start, end).max_gap_s) is not None}
    if not gaps or len(gaps) < len(gpus):
        return "measurement_window_not_bracketed", {}
    return ("sample_gap_exceeded", {}) if max(gaps.values()) > MAX_GAP_S else (None, gaps)


def validation(key: tuple[str, int], windows: Sequence[WindowFile], gpus: Sequence[SampledGpu]) -> dict[str, Any]:
    """An expected window's entry in the manifest's `window_validations`, worked out from the files."""
    found = [window for window in windows if window.key == key]
    fault = found[0].fault if found else "missing"
    if len(found) > 1:
        fault = "duplicate"
    code, gaps = (f"measurement_window_{fault}", {}) if fault else _coverage(found[0], gpus)
    return {
        "benchmark_type": key[0],
        "concurrency": key[1],
        "window_file": found[0].name if len(found) == 1 else None,
        "power_coverage_valid": not code,
        "reason_codes": [code] if code else [],
        "per_device_max_sample_gap_seconds": gaps,
    }
