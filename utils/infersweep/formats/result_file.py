"""A stored result. The file holds the client's raw result, and its measurement is read from that afresh each time."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infersweep.core import stored
from infersweep.core.errors import Fault, InputError
from infersweep.core.files import read_json, write_json
from infersweep.core.point import Point
from infersweep.core.result import Measurement, Power, Reason, Result
from infersweep.core.stats import finite
from infersweep.core.timeline import Finding, Timeline
from infersweep.core.workloads import FixedLength
from infersweep.formats.agg_row import power_fields
from infersweep.formats.extension import own_metrics_of
from infersweep.formats.fields import Json
from infersweep.formats.point_fields import is_replay
from infersweep.formats.raw_result import fixed_length_measurement, has_throughput, verdict_in
from infersweep.formats.replay_result import replay_measurement

_FORMAT = "result"
_POWER_MARKS = ("power_metric_schema_version", "power_valid")


@dataclass(frozen=True)
class _Measured:
    """The keys of the file that hold the measurement and the power. Its others are the other fields of `Result`."""

    raw: dict[str, Any] | None
    reasons: tuple[Reason, ...]
    power: dict[str, Any] = field(default_factory=dict)  # the row's power fields
    metrics: dict[str, float | None] = field(default_factory=dict)  # ours, which the raw result need not have
    conc: int | None = None
    timeline: Timeline | None = None
    diagnosis: tuple[Finding, ...] | None = None


def measurement_in(raw: Json, point: Point) -> Measurement:
    """Reads the raw result of a point of any kind."""
    if point.is_eval:
        return Measurement(*verdict_in(raw), raw=raw)
    if is_replay(point):
        return replay_measurement(raw, point.deployment.gpus)
    return fixed_length_measurement(raw, point.deployment.topology)


def result_json(result: Result) -> Json:
    measurement = result.measurement
    plain: Json = stored.to_plain(replace(result, measurement=Measurement(), power=None))
    del plain["measurement"]
    plain["raw"], plain["reasons"] = measurement.raw, stored.to_plain(measurement.reasons)
    plain["power"], plain["metrics"] = power_fields(result.power), own_metrics_of(measurement.metrics)
    if measurement.conc:
        plain["conc"] = measurement.conc
    if measurement.timeline:
        plain["timeline"], plain["diagnosis"] = map(stored.to_plain, (measurement.timeline, measurement.diagnosis))
    return stored.header(_FORMAT) | plain


def _measurement(measured: _Measured, point: Point) -> Measurement:
    if measured.raw is None:
        return Measurement(measured.reasons)
    read = measurement_in(measured.raw, point)
    own = {name: value for name, value in measured.metrics.items() if value is not None}
    seen = replace(read, reasons=measured.reasons, metrics={**read.metrics, **own})
    seen = replace(seen, timeline=measured.timeline, diagnosis=measured.diagnosis)
    return seen.at_conc(measured.conc, point.conc) if measured.conc else seen


def _power(fields: Json) -> Power | None:
    figures = {name: value for name, value in fields.items() if name not in _POWER_MARKS and finite(value) is not None}
    return Power(bool(fields.get("power_valid")), figures) if fields else None


def result_in(plain: Any, path: Path) -> Result:
    """The result in the parsed content of a file."""
    measured = stored.restore(plain, path, _FORMAT, _Measured)
    # A result that names no method is of the first, whatever the reader's is.
    result = stored.restore({"method_version": 1, **plain, "power": None}, path, _FORMAT, Result)
    point, raw = result.planned.point, measured.raw
    is_empty = not raw or (isinstance(point.workload, FixedLength) and not (point.is_eval or has_throughput(raw)))
    if is_empty and not measured.reasons:
        raise InputError(Fault(path, None, "is damaged: it is marked valid, and holds no measurement"))
    return replace(result, measurement=_measurement(measured, point), power=_power(measured.power))


def read_result(path: Path) -> Result:
    return result_in(read_json(path), path)


def write_result(path: Path, result: Result) -> None:
    write_json(path, result_json(result))
