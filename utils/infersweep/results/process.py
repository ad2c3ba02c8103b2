"""`infersweep process-result`: a raw result and its telemetry in the working directory to a row and an audit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from infersweep.core.errors import InfersweepError, InputError
from infersweep.core.files import read_json, write_json
from infersweep.core.outputs import refuse_to_replace
from infersweep.core.point import FixedLength, MultiNode, Point
from infersweep.core.result import reasons_in
from infersweep.results.power.audit import PowerAudit, audit_file, derived_name
from infersweep.results.power.logs import audit_log, visible_numbers
from infersweep.results.power.package import audit_package
from infersweep.results.raw import read_raw, verdict_of
from infersweep.results.reading.metrics import section
from infersweep.results.rows import GpuCounts, fixed_row
from infersweep.results.variables import Variables, described_point, result_filename

# The second is where InferenceX mounts the checkout in a container.
_LOG_PLACES = ("gpu_metrics.csv", "/workspace/gpu_metrics.csv")


@dataclass(frozen=True)
class Processed:
    row: dict[str, Any]
    row_file: Path
    power: PowerAudit


def _earlier(path: Path, kind: str, keys: set[str]) -> dict[str, Any]:
    """What we wrote there before, which has these keys. Any other file is refused."""

    def is_own(_: Path) -> bool:
        return isinstance(content := read_json(path), dict) and keys <= content.keys()

    refuse_to_replace(path, f"{kind} by infersweep", is_own, option="RESULT_FILENAME")
    return dict(read_json(path)) if path.is_file() and path.stat().st_size else {}


def refuse_to_lose(row_file: Path, row: Mapping[str, Any], audit: Path, power: PowerAudit) -> None:
    """A valid row gives way only to a valid one, and so do its power figures."""
    earlier = _earlier(row_file, "a row", {"hw", "power_valid", "infersweep"})
    _earlier(audit, "a power audit", {"power_valid", "benchmark_window", "infersweep"})
    if section(earlier, "infersweep").get("valid") and (reasons := reasons_in(row["infersweep"])):
        loss = f"a valid row, and this result is invalid ({'; '.join(map(str, reasons))})"
    elif section(earlier, "infersweep").get("valid") and earlier["power_valid"] and not power.valid:
        loss = f"power figures, and this result has none ({power.explanation})"
    else:
        return
    raise InfersweepError(f"{row_file} is kept: it holds {loss}; choose another RESULT_FILENAME, or remove the file")


def process_result(environ: Mapping[str, str]) -> Processed:
    """Write `agg_<R>.json` and `power_validation_<R>.json`. The audit is written even where no row can be."""
    variables = Variables(environ)
    name, (point, gpus) = result_filename(variables), described_point(variables)
    assert isinstance(point.workload, FixedLength)
    # Without the ratio, how short a reply may be is unknown.
    shortest_reply = math.floor(point.workload.osl * variables.share("RANDOM_RANGE_RATIO", 0))
    variables.refuse()
    raw_file, row_file = Path(f"{name}.json"), Path(derived_name("agg_", name))
    audit = audit_file(Path(), name)
    try:
        raw = read_raw(raw_file)
    except InputError:
        if not audit.exists():
            _audit(None, point, gpus, environ).write(audit, raw_file.name)
        raise
    power = _audit(raw, point, gpus, environ)
    row = _row(raw, point, gpus, environ) | power.fields | {"infersweep": verdict_of(raw, shortest_reply)}
    refuse_to_lose(row_file, row, audit, power)
    try:
        write_json(row_file, row)
    except InfersweepError as error:
        power.add("aggregate_result_unwritable", str(error))
        raise
    finally:
        power.write(audit, raw_file.name)
    return Processed(row, row_file, power)


def _row(raw: Mapping[str, Any], point: Point, gpus: GpuCounts, environ: Mapping[str, str]) -> dict[str, Any]:
    measured = replace(point, conc=raw["max_concurrency"], deployment=replace(point.deployment, model=raw["model_id"]))
    transfer = environ.get("KV_P2P_TRANSFER")
    return fixed_row(measured, raw, gpus) | ({"kv_p2p_transfer": transfer} if transfer else {})


def _audit(raw: Mapping[str, Any] | None, point: Point, gpus: GpuCounts, environ: Mapping[str, str]) -> PowerAudit:
    if isinstance(point.deployment.topology, MultiNode):
        package = Path(environ.get("POWER_ARTIFACT_DIR") or "LOGS/power")
        result_root = Path(environ.get("POWER_RESULT_ROOT") or "LOGS")
        return audit_package(raw, package, result_root, gpus, environ.get("POWER_PRODUCER_SHA"))
    places = [Path(place) for place in (environ.get("GPU_METRICS_CSV"), *_LOG_PLACES) if place]
    log = next((place for place in places if place.exists()), places[0])
    return audit_log(raw, log, gpus.total, own_gpus=visible_numbers(environ))
