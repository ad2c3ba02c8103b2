"""`infersweep process-result`: what another client left in the working directory, to a row and a power audit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core.errors import InfersweepError, InputError
from infersweep.core.files import read_json, write_json
from infersweep.core.job import AGENTIC_MAX_FAILED_SHARE
from infersweep.core.outputs import refuse_to_replace
from infersweep.core.point import Point, Topology
from infersweep.core.result import Measurement
from infersweep.formats.agg_row import is_processed_row, measured_row, read_row
from infersweep.formats.dcgm.audit import audit_package
from infersweep.formats.external_result import judged
from infersweep.formats.fields import Json
from infersweep.formats.power_audit import PowerAudit, audit_file, derived_name, is_audit
from infersweep.formats.power_logs import audit_log, visible_numbers
from infersweep.formats.raw_result import fixed_length_measurement, model_and_conc, read_raw
from infersweep.formats.replay_result import is_window_json, read_replay, replay_measurement, window_json
from infersweep.formats.script_env import (
    VariableReader,
    described_name,
    described_point,
    described_replay,
    describes_a_replay,
)

# The second is where InferenceX mounts the checkout in a container.
_LOG_PLACES = ("gpu_metrics.csv", "/workspace/gpu_metrics.csv")
_WINDOW_FILE = "agentic_power_window.json"


@dataclass(frozen=True)
class Processed:
    point: Point
    measurement: Measurement
    audit: PowerAudit
    row_file: Path

    @property
    def row(self) -> Json:
        return measured_row(self.point, self.measurement, self.audit.power)


def process(environ: Mapping[str, str]) -> Processed:
    return _process_replay(environ) if describes_a_replay(environ) else _process_fixed_length(environ)


def _refuse_other_file(path: Path, kind: str, is_own: Callable[[object], bool], option: str) -> None:
    refuse_to_replace(path, kind, lambda _: is_own(read_json(path)), option=option)


def _refuse_to_lose(done: Processed, audit_path: Path) -> None:
    """Let a valid row give way only to a valid one, and its power figures only to others."""
    path = done.row_file
    _refuse_other_file(path, "a row by infersweep", is_processed_row, "RESULT_FILENAME")
    _refuse_other_file(audit_path, "a power audit by infersweep", is_audit, "RESULT_FILENAME")
    if not (path.is_file() and path.stat().st_size and (earlier := read_row(read_json(path), str(path))).valid):
        return
    if done.measurement.reasons:
        loss = f"a valid row, and this result is invalid ({'; '.join(map(str, done.measurement.reasons))})"
    elif "avg_power_w" in earlier.metrics and not done.audit.valid:
        loss = f"power figures, and this result has none ({done.audit.explanation})"
    else:
        return
    raise InfersweepError(f"{path} is kept: it holds {loss}; choose another RESULT_FILENAME, or remove the file")


def _process_fixed_length(environ: Mapping[str, str]) -> Processed:
    """Write `agg_<R>.json` and `power_validation_<R>.json`. The audit is written even where no row can be."""
    variables = VariableReader(environ)
    name, point = described_name(variables), described_point(variables)
    # Without the ratio, how short a reply may be is unknown.
    shortest_reply = math.floor(point.workload.lengths[1] * variables.share("RANDOM_RANGE_RATIO", 0))
    variables.refuse()
    raw_file, audit_path, topology = Path(f"{name}.json"), audit_file(Path(), name), point.deployment.topology
    try:
        raw = read_raw(raw_file)
    except InputError:
        if not audit_path.exists():
            _audit(Measurement(), topology, environ).write(audit_path, raw_file.name)
        raise
    model, conc = model_and_conc(raw)
    point = replace(point, conc=conc, deployment=replace(point.deployment, model=model))
    measurement = fixed_length_measurement(judged(raw, shortest_reply), topology)
    done = Processed(point, measurement, _audit(measurement, topology, environ), Path(derived_name("agg_", name)))
    _refuse_to_lose(done, audit_path)
    try:
        write_json(done.row_file, done.row)
    except InfersweepError as error:
        done.audit.add("aggregate_result_unwritable", str(error))
        raise
    finally:
        done.audit.write(audit_path, raw_file.name)
    return done


def _audit(measurement: Measurement, topology: Topology, environ: Mapping[str, str]) -> PowerAudit:
    if topology.multi_node:
        package = Path(environ.get("POWER_ARTIFACT_DIR") or "LOGS/power")
        result_root = Path(environ.get("POWER_RESULT_ROOT") or "LOGS")
        return audit_package(measurement, package, result_root, topology, environ.get("POWER_PRODUCER_SHA"))
    places = [Path(place) for place in (environ.get("GPU_METRICS_CSV"), *_LOG_PLACES) if place]
    log = next((place for place in places if place.exists()), places[0])
    return audit_log(measurement, log, topology.gpus, own_gpus=visible_numbers(environ))


def _process_replay(environ: Mapping[str, str]) -> Processed:
    """Write `<R>.json` from what AIPerf left under RESULT_DIR, and beside that its power window and audit."""
    variables = VariableReader(environ)
    name, point = described_name(variables), described_replay(variables)
    max_failed_share = variables.share("AIPERF_FAILED_REQUEST_THRESHOLD", AGENTIC_MAX_FAILED_SHARE)
    variables.refuse()
    results, gpus = Path(environ.get("RESULT_DIR") or "results"), point.deployment.gpus
    raw = read_replay(results, point, max_failed_share)
    measurement = replay_measurement(raw, gpus)
    audit = audit_log(measurement, results / "gpu_metrics.csv", gpus, own_gpus=visible_numbers(environ))
    if point.deployment.topology.multi_node:
        audit.add("telemetry_file_missing", "one node's log cannot cover a deployment on several")
    done = Processed(point, measurement, audit, Path(f"{name}.json"))
    audit_path, window_file = results / "power_validation.json", results / _WINDOW_FILE
    _refuse_to_lose(done, audit_path)
    _refuse_other_file(window_file, "a replay's power window", is_window_json, "RESULT_DIR")
    write_json(window_file, window_json(raw))
    audit.write(audit_path, str(window_file))
    write_json(done.row_file, done.row)
    return done
