"""Reading a package's samples and windows, and holding its manifest's claims against them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.files import read_json
from infersweep.core.stats import finite
from infersweep.core.tables import Row, read_table
from infersweep.formats.dcgm.manifest import (
    CLOCK,
    ExpectedGpu,
    content_faults,
    expected_gpus,
    expected_windows,
    shape_faults,
)
from infersweep.gpu.energy import MAX_GAP_S, Sample, Trace
from infersweep.gpu.telemetry import sensor_value

_HEADER = ("schema_version", "timestamp_unix", "scrape_seq", "hostname", "gpu_index", "gpu_uuid", "power_w")


@dataclass
class SampledGpu:
    host: str
    index: int
    uuids: set[str] = field(default_factory=set)
    scrapes: set[int] = field(default_factory=set)
    samples: list[Sample] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.host}/{min(self.uuids)}"

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.samples)

    def as_in_manifest(self) -> dict[str, Any]:
        return {
            "hostname": self.host,
            "gpu_index": self.index,
            "gpu_uuids": sorted(self.uuids),
            "first_sample_time_unix": self.samples[0].time,
            "last_sample_time_unix": self.samples[-1].time,
        }


def _add(row: Row, gpus: dict[tuple[str, int], SampledGpu]) -> str | None:
    """Take one row in, or give the code of what is wrong with it."""
    host, uuid = row.text("hostname"), row.text("gpu_uuid")
    time, watts = sensor_value(row, "timestamp_unix"), sensor_value(row, "power_w")
    scrape, index = row.text("scrape_seq"), row.text("gpu_index")
    labelled = row.text("schema_version") == "1" and host and uuid and scrape.isdecimal() and index.isdecimal()
    if not labelled or time is None or watts is None:
        return "samples_csv_malformed"
    gpu = gpus.setdefault((host, int(index)), SampledGpu(host, int(index)))
    if int(scrape) in gpu.scrapes:
        return "duplicate_sample_row"
    if gpu.samples and time <= gpu.samples[-1].time:
        return "timestamp_non_monotonic"
    gpu.uuids.add(uuid)
    gpu.scrapes.add(int(scrape))
    gpu.samples.append(Sample(time, watts, sensor="dcgm"))
    return None


def read_samples(path: Path) -> tuple[list[SampledGpu], list[str]]:
    """The GPUs by host and index, and the first fault of each kind."""
    if not path.exists():
        return [], ["samples_csv_missing"]
    try:
        table = read_table(path, is_header=lambda names: "power_w" in names)
    except InputError as error:
        return [], [f"samples_csv_malformed ({error})"]
    if table.header != _HEADER:
        return [], ["samples_csv_header_mismatch"]
    gpus: dict[tuple[str, int], SampledGpu] = {}
    faults: dict[str, int] = {}
    for row in table.rows:
        if code := _add(row, gpus):
            faults.setdefault(code, row.line)
    return [gpus[key] for key in sorted(gpus)], [f"{code} (line {line})" for code, line in faults.items()]


def device_faults(sampled: Sequence[SampledGpu], expected: Sequence[ExpectedGpu]) -> Iterator[str]:
    seen, wanted = {(gpu.host, gpu.index) for gpu in sampled}, {(gpu.host, gpu.index) for gpu in expected}
    yield from (f"expected_device_missing ({host} GPU {index})" for host, index in sorted(wanted - seen))
    yield from (f"unexpected_device ({host} GPU {index})" for host, index in sorted(seen - wanted))
    uuids = [uuid for gpu in sampled for uuid in gpu.uuids]
    if not len(sampled) == len(uuids) == len(set(uuids)):
        yield "gpu_uuid_changed"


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


@dataclass
class Package:
    sampled: list[SampledGpu]
    windows: list[WindowFile]
    faults: list[str]  # these spoil every window
    expected: list[ExpectedGpu] = field(default_factory=list)
    window_faults: list[tuple[Any, str]] = field(default_factory=list)  # each with the concurrency that it spoils

    @property
    def wholly_valid(self) -> bool:
        """The producer's own verdict, `publication_valid`, as it should be."""
        return not self.faults and not self.window_faults

    def faults_at(self, concurrency: object) -> list[str]:
        return self.faults + [fault for spoiled, fault in self.window_faults if spoiled == concurrency]

    def roles(self) -> dict[str, str]:
        """Each sampled GPU's role, by its name."""
        roles = {(gpu.host, gpu.index): min(gpu.roles) for gpu in self.expected}
        return {gpu.name: roles[gpu.host, gpu.index] for gpu in self.sampled if (gpu.host, gpu.index) in roles}


def _essence(entry: dict[str, Any]) -> object:
    """What must be equal of a window's validation. A producer may give more codes for a window that is bad anyway."""
    return entry if entry.get("power_coverage_valid") else (entry.get("benchmark_type"), entry.get("concurrency"))


def _false_claims(manifest: dict[str, Any], package: Package, validations: list[dict[str, Any]]) -> Iterator[str]:
    # A window that nobody expected must be among the errors, and errors need some faulty window behind them.
    has_strays = any(window.key not in expected_windows(manifest) for window in package.windows)
    agreements = {
        "sample_row_count": manifest.get("sample_row_count") == sum(len(gpu.samples) for gpu in package.sampled),
        "observed_devices": manifest.get("observed_devices") == [gpu.as_in_manifest() for gpu in package.sampled],
        "scrape_count": all(manifest["scrape_count"] > max(gpu.scrapes) for gpu in package.sampled),
        "window_validations": [*map(_essence, manifest["window_validations"])] == [*map(_essence, validations)],
        "artifact_errors": bool(package.window_faults) if manifest["artifact_errors"] else not has_strays,
    }
    return (f"the manifest's {name} differs from the files" for name, agrees in agreements.items() if not agrees)


def read_package(folder: Path, manifest: dict[str, Any], result_root: Path) -> Package:
    sampled, faults = read_samples(folder / "samples.csv")
    package = Package(sampled, read_windows(folder, result_root), faults)
    if malformed := shape_faults(manifest):
        package.faults += malformed
        return package
    package.expected = expected_gpus(manifest)
    keys = expected_windows(manifest)
    validations = [validation(key, package.windows, sampled) for key in keys]
    for (kind, concurrency), entry in zip(keys, validations, strict=True):
        package.window_faults += [(concurrency, f"{code} ({kind} at {concurrency})") for code in entry["reason_codes"]]
    for window in package.windows:
        if window.key not in keys:
            fault = "unexpected" if window.content else window.fault
            package.window_faults.append((window.key[1], f"measurement_window_{fault} ({window.name})"))
    package.faults += [*content_faults(manifest), *device_faults(sampled, package.expected)]
    package.faults += _false_claims(manifest, package, validations)
    return package
