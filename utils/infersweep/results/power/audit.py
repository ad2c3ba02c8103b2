"""A window's GPU energy as the row's power fields, with the audit that says whether they can be believed."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from infersweep.core.files import write_json
from infersweep.core.names import safe_name
from infersweep.core.result import Reason
from infersweep.core.stats import finite
from infersweep.core.stored import FORMAT_VERSION
from infersweep.gpu.energy import Energy

_ROW_SCHEMA_VERSION = 2
_AUDIT_SCHEMA_VERSION = 1
_FILE_NAME_BYTES = 255
_COUNTS = {
    "completed": "invalid_successful_query_count",
    "total_input_tokens": "invalid_input_token_count",
    "total_output_tokens": "invalid_output_token_count",
}


@dataclass(frozen=True)
class Window:
    """When the measured requests ran, and what they did. The names are the audit file's."""

    start_time_unix: float
    end_time_unix: float
    reported_duration_s: float
    integration_duration_s: float
    completed: int
    total_input_tokens: int
    total_output_tokens: int


def window_of(raw: Mapping[str, Any] | None) -> tuple[Window | None, list[Reason]]:
    if raw is None:
        return None, [Reason("invalid_benchmark_result", "there is no readable raw result")]
    times = [raw.get(name) for name in ("benchmark_start_time_unix", "benchmark_end_time_unix", "duration")]
    start, end, duration = map(finite, times)
    if start is None or end is None or duration is None or end <= start or duration <= 0:
        return None, [Reason("invalid_benchmark_window", f"the raw result's start, end and duration are {times}")]
    reasons = []
    if abs(duration - (end - start)) > max(0.5, 0.01 * (end - start)):
        seen = f"the run took {duration:.2f} s, and the wall clock moved {end - start:.2f} s"
        reasons.append(Reason("benchmark_duration_mismatch", seen))
    counts = {name: raw[name] if type(raw.get(name)) is int else 0 for name in _COUNTS}
    reasons += [Reason(code, f"{name} is {raw.get(name)}") for name, code in _COUNTS.items() if counts[name] <= 0]
    return Window(start, end, duration, end - start, **counts), reasons


@dataclass
class PowerAudit:
    """What was found about one point's power. The auditors in `power_logs` and `power_package` fill it in."""

    source: str  # where the telemetry lies
    window: Window | None
    findings: list[Reason]
    expected_gpus: int = 0
    observed_gpus: int = 0
    energies: dict[str, Energy] = field(default_factory=dict)  # by GPU
    roles: dict[str, str] = field(default_factory=dict)  # by GPU, on several nodes
    details: dict[str, Any] = field(default_factory=dict)  # the audit file's keys that only one layout has
    notes: dict[str, Any] = field(default_factory=dict)  # for its `infersweep` object

    def add(self, code: str, detail: str) -> None:
        self.findings.append(Reason(code, detail))

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Whatever goes wrong inside voids the power figures, and never costs the point its throughput."""
        try:
            yield
            if self.valid and not all(map(math.isfinite, self._metrics().values())):
                self.add("non_finite_power_metric", "the readings are too large to add up")
        except Exception as error:
            self.add("aggregation_internal_error", f"{type(error).__name__}: {error}")
            self.details["internal_error"] = {"type": type(error).__name__, "message": str(error)}

    @property
    def valid(self) -> bool:
        return not self.findings

    @property
    def reasons(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(finding.code for finding in self.findings))

    @property
    def explanation(self) -> str:
        """Each reason with the first thing that showed it."""
        return "; ".join(str(next(found for found in self.findings if found.code == code)) for code in self.reasons)

    @property
    def fields(self) -> dict[str, Any]:
        """The row's power fields."""
        figures = {name: round(value, 3 if name[-2:] in ("_w", "_j") else 6) for name, value in self._metrics().items()}
        return {"power_metric_schema_version": _ROW_SCHEMA_VERSION, "power_valid": int(self.valid), **figures}

    def write(self, path: Path, benchmark_result: str) -> None:
        measured = {gpu: energy for gpu, energy in self.energies.items() if energy.joules is not None}
        document = {
            "schema_version": _AUDIT_SCHEMA_VERSION,
            "power_valid": self.valid,
            "reasons": self.reasons,
            "telemetry_source": self.source,
            "benchmark_result": benchmark_result,
            "benchmark_window": self.window and asdict(self.window),
            "integration_method": _method(measured),
            "expected_gpu_count": self.expected_gpus,
            "observed_gpu_count": self.observed_gpus,
            **self.details,
            "per_gpu_max_sample_gap_s": {gpu: energy.max_gap_s for gpu, energy in measured.items()},
            "per_gpu_energy_j": {gpu: energy.joules for gpu, energy in measured.items()},
            "metrics": {name: round(value, 6) for name, value in self._metrics().items()},
            "infersweep": {
                "format_version": FORMAT_VERSION,
                "findings": [asdict(finding) for finding in self.findings],
                "energy_source": "+".join(sorted({energy.source for energy in measured.values()})) or None,
                "per_gpu": {gpu: _evidence(energy) for gpu, energy in measured.items()},
                **self.notes,
            },
        }
        if "per_gpu_role" in self.details:
            document["failures"] = [finding.detail for finding in self.findings]
        write_json(path, document)

    def _metrics(self) -> dict[str, float]:
        if not self.valid or self.window is None:
            return {}
        window, seconds = self.window, self.window.integration_duration_s
        per_gpu = {gpu: energy.joules or 0.0 for gpu, energy in self.energies.items()}
        joules = sum(per_gpu.values())
        metrics = {
            "avg_power_w": joules / seconds / len(per_gpu),
            "avg_total_gpu_power_w": joules / seconds,
            "total_gpu_energy_j": joules,
            "joules_per_successful_query": joules / window.completed,
            "joules_per_input_token": joules / window.total_input_tokens,
            "joules_per_output_token": joules / window.total_output_tokens,
            "joules_per_total_token": joules / (window.total_input_tokens + window.total_output_tokens),
        }
        work = {"prefill": ("input", window.total_input_tokens), "decode": ("output", window.total_output_tokens)}
        for role, (kind, tokens) in work.items():
            if shares := [share for gpu, share in per_gpu.items() if self.roles.get(gpu) == role]:
                metrics[f"{role}_gpu_energy_j"] = sum(shares)
                metrics[f"{role}_avg_power_w"] = sum(shares) / seconds / len(shares)
                metrics[f"{role}_joules_per_{kind}_token"] = sum(shares) / tokens
        return metrics


def audit_file(folder: Path, name: str) -> Path:
    return folder / derived_name("power_validation_", name)


def derived_name(prefix: str, name: str) -> str:
    """A JSON file named after a raw result, shortened with a hash only where no file system would take the name."""
    whole = f"{prefix}{name}.json"
    return whole if len(whole.encode()) <= _FILE_NAME_BYTES else f"{prefix}{safe_name(name)}.json"


def power_is_required(environ: Mapping[str, str]) -> bool:
    return environ.get("REQUIRE_POWER", "").strip().lower() in ("1", "true", "yes")


def _method(energies: Mapping[str, Energy]) -> str:
    counted = any(energy.source == "counter" for energy in energies.values())
    return f"per_device_{'energy_counter' if counted else 'trapezoidal'}_with_linear_boundary_interpolation"


def _evidence(energy: Energy) -> dict[str, Any]:
    return {
        "source": energy.source,
        "counter_j": energy.counter_j,
        "counter_fault": energy.counter_fault,
        "samples_j": energy.samples_j,
        "sensor": energy.sensor,
    }
