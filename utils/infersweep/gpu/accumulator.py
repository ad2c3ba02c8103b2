"""InferenceX's advisory check of an AMD log against `amd-smi metric -E` snapshots taken before and after it."""

from pathlib import Path
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.tables import read_table
from infersweep.gpu.energy import CROSS_CHECK_TOLERANCE, trapezoid
from infersweep.gpu.telemetry import Log, sensor_value

_COUNTER = "total_energy_consumption"


def _snapshot(path: Path) -> dict[str, float]:
    try:
        rows = read_table(path, required=("gpu", _COUNTER), ragged=True).rows
    except InputError:
        return {}
    return {row.text("gpu"): joules for row in rows if (joules := sensor_value(row, _COUNTER, "J")) is not None}


def accumulator_check(log: Log) -> dict[str, Any] | None:
    """The audit's entry; None where no snapshot lies beside the log."""
    paths = {edge: log.path.with_name(f"{log.path.stem}_energy_{edge}.csv") for edge in ("start", "end")}
    missing = [f"missing_{edge}_snapshot" for edge, path in paths.items() if not path.exists()]
    if len(missing) == len(paths):
        return None
    snapshots = {edge: _snapshot(path) for edge, path in paths.items()}
    if reasons := missing + [f"unparseable_{edge}_snapshot" for edge, found in snapshots.items() if not found]:
        return {"available": False, "reason": reasons[0]}
    return _compare(log, snapshots["start"], snapshots["end"])


def _compare(log: Log, start: dict[str, float], end: dict[str, float]) -> dict[str, Any]:
    power = {gpu: trace.power for gpu, trace in log.traces().items()}
    rises = {gpu: end[gpu] - start[gpu] for gpu in power if gpu in start and gpu in end}
    usable = {gpu: rise for gpu, rise in rises.items() if rise >= 0}
    counted_j, integrated_j = sum(usable.values()), sum(trapezoid(power[gpu]) for gpu in usable)
    if not counted_j:
        return {"available": False, "reason": "cross_check_error"}
    error = abs(integrated_j - counted_j) / counted_j
    return {
        "available": True,
        "accumulator_delta_j": counted_j,
        "integrated_stream_j": integrated_j,
        "relative_error": error,
        "within_tolerance": error <= CROSS_CHECK_TOLERANCE,
        "tolerance": CROSS_CHECK_TOLERANCE,
        "per_gpu_delta_j": usable,
        "integrated_gpu_ids": list(usable),
        "unmatched_gpus": sorted({*power, *start, *end} - {*rises}),
        "negative_delta_gpus": [gpu for gpu in rises if gpu not in usable],
        "stream_span_s": max(power[gpu][-1][0] for gpu in usable) - min(power[gpu][0][0] for gpu in usable),
    }
