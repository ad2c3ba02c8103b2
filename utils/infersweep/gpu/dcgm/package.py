"""A whole package, with what spoils all of it kept apart from what spoils one window."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.gpu.dcgm.manifest import ExpectedGpu, content_faults, expected_gpus, expected_windows, shape_faults
from infersweep.gpu.dcgm.samples import SampledGpu, device_faults, read_samples
from infersweep.gpu.dcgm.windows import WindowFile, read_windows, validation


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
