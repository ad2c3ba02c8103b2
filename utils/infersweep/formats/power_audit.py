"""A window's GPU energy as the row's power fields, with the audit that says whether they can be believed."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.core.files import write_json
from infersweep.core.messages import count
from infersweep.core.names import safe_name
from infersweep.core.point import Topology
from infersweep.core.result import Measurement, Power, PowerWindow, Reason
from infersweep.core.stored import FORMAT_VERSION
from infersweep.formats.extension import KEY, reasons_json
from infersweep.formats.fields import Json
from infersweep.formats.raw_result import WINDOW_COUNTS, WINDOW_TIMES
from infersweep.gpu.energy import Energy

_AUDIT_SCHEMA_VERSION = 1
_FILE_NAME_BYTES = 255
_COUNTS = {
    "completed": "invalid_successful_query_count",
    "input_tokens": "invalid_input_token_count",
    "output_tokens": "invalid_output_token_count",
}


def _window_faults(measurement: Measurement) -> Iterator[Reason]:
    if measurement.raw is None:
        yield Reason("invalid_benchmark_result", "there is no readable raw result")
    elif not (window := measurement.window):
        times = [measurement.raw.get(name) for name in WINDOW_TIMES]
        yield Reason("invalid_benchmark_window", f"the raw result's start, end and duration are {times}")
    else:
        if abs(window.duration_s - window.span_s) > max(0.5, 0.01 * window.span_s):
            seen = f"the run took {window.duration_s:.2f} s, and the wall clock moved {window.span_s:.2f} s"
            yield Reason("benchmark_duration_mismatch", seen)
        for (name, code), key in zip(_COUNTS.items(), WINDOW_COUNTS, strict=True):
            if getattr(window, name) <= 0 and not window.images:
                yield Reason(code, f"{key} is {measurement.raw.get(key)}")


def _window_json(window: PowerWindow) -> Json:
    return {
        "start_time_unix": window.start_unix,
        "end_time_unix": window.end_unix,
        "reported_duration_s": window.duration_s,
        "integration_duration_s": window.span_s,
        **dict(zip(WINDOW_COUNTS, (window.completed, window.input_tokens, window.output_tokens), strict=True)),
    }


@dataclass
class PowerAudit:
    """What was found about one point's power. The functions that audit a source fill it in."""

    source: str  # where the telemetry lies
    window: PowerWindow | None
    findings: list[Reason]
    expected_gpus: int = 0
    observed_gpus: int = 0
    energies: dict[str, Energy] = field(default_factory=dict)  # by GPU
    roles: dict[str, str] = field(default_factory=dict)  # by GPU, on several nodes
    details: Json = field(default_factory=dict)  # the audit file's keys that only one layout has
    notes: Json = field(default_factory=dict)  # for its `infersweep` object

    @classmethod
    def begin(cls, source: str, measurement: Measurement, expected_gpus: int = 0) -> "PowerAudit":
        return cls(source, measurement.window, list(_window_faults(measurement)), expected_gpus)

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
    def power(self) -> Power:
        figures = {name: round(value, 3 if name[-2:] in ("_w", "_j") else 6) for name, value in self._metrics().items()}
        return Power(self.valid, figures)

    def take_energies(self, energies: dict[str, Energy]) -> None:
        """Record each GPU's energy, and what is wrong with it."""
        self.energies, self.observed_gpus = energies, len(energies)
        if energies and len(energies) != self.expected_gpus:
            seen = f"the telemetry has {count(len(energies), 'GPU')}, and the deployment {self.expected_gpus}"
            self.add("expected_gpu_count_mismatch", seen)
        for gpu, energy in energies.items():
            if energy.reason:
                self.add(energy.reason.code, f"GPU {gpu}: {energy.reason.detail}")

    def check_roles(self, roles: Sequence[str], topology: Topology) -> None:
        """Hold each GPU's role against the deployment. With no decode workers, `agg` is what rows count as prefill."""
        found, prefill, decode = Counter(roles), topology.prefill_gpus, topology.decode_gpus
        if found != +Counter(prefill=prefill, decode=decode) and (decode or found != {"agg": prefill}):
            seen = ", ".join(f"{number} {role}" for role, number in found.items()) or "no"
            self.add("topology_env_mismatch", f"{seen} GPUs stand for {prefill} prefill and {decode} decode")

    def write(self, path: Path, benchmark_result: str) -> None:
        measured = {gpu: energy for gpu, energy in self.energies.items() if energy.joules is not None}
        document = {
            "schema_version": _AUDIT_SCHEMA_VERSION,
            "power_valid": self.valid,
            "reasons": self.reasons,
            "telemetry_source": self.source,
            "benchmark_result": benchmark_result,
            "benchmark_window": self.window and _window_json(self.window),
            "integration_method": _method(measured),
            "expected_gpu_count": self.expected_gpus,
            "observed_gpu_count": self.observed_gpus,
            **self.details,
            "per_gpu_max_sample_gap_s": {gpu: energy.max_gap_s for gpu, energy in measured.items()},
            "per_gpu_energy_j": {gpu: energy.joules for gpu, energy in measured.items()},
            "metrics": {name: round(value, 6) for name, value in self._metrics().items()},
            KEY: {
                "format_version": FORMAT_VERSION,
                "findings": reasons_json(self.findings),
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
        window, seconds = self.window, self.window.span_s
        per_gpu = {gpu: energy.joules or 0.0 for gpu, energy in self.energies.items()}
        joules = sum(per_gpu.values())
        metrics = {
            "avg_power_w": joules / seconds / len(per_gpu),
            "avg_total_gpu_power_w": joules / seconds,
            "total_gpu_energy_j": joules,
            "joules_per_successful_query": joules / window.completed,
            **{f"joules_per_{unit}": joules / amount for unit, amount in window.work.items()},
        }
        work = {"prefill": ("input", window.input_tokens), "decode": ("output", window.output_tokens)}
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


def _evidence(energy: Energy) -> Json:
    return {
        "source": energy.source,
        "counter_j": energy.counter_j,
        "counter_fault": energy.counter_fault,
        "samples_j": energy.samples_j,
        "sensor": energy.sensor,
    }


def is_audit(content: object) -> bool:
    return isinstance(content, dict) and {"power_valid", "benchmark_window", KEY} <= content.keys()
