"""Judging the row that a site's script left of an agentic point, which it writes even for a run that failed."""

import re
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError
from infersweep.core.job import PlannedPoint
from infersweep.core.point import Agentic
from infersweep.core.result import Observation, Reason
from infersweep.core.stats import finite
from infersweep.loadgen.agentic.settings import ReplaySettings
from infersweep.results.agentic.export import FOLDER
from infersweep.results.agentic.left import has_export, read_replay
from infersweep.results.agentic.rows import MEASURED_FIELDS
from infersweep.results.agentic.verdict import verdict
from infersweep.results.raw import too_many_failures
from infersweep.results.reading.metrics import section

_SERVER_FIELDS = ("server_metrics", "kv_cache_pool_tokens", "warnings")


def _results_folder(left: Path, conc: int) -> Path | None:
    """On several nodes, each concurrency has a folder of its own somewhere under LOGS/agentic."""
    ours = re.compile(rf"conc_?{conc}(?!\d|x)")
    below = (path.parent for path in sorted(left.glob(f"LOGS/agentic/**/{FOLDER}")))
    folders = (left / "results", *(each for each in below if ours.search(str(each.relative_to(left)))))
    return next(filter(has_export, folders), None)


def _from_row(planned: PlannedPoint, path: Path, row: dict[str, Any], most_failed_share: float) -> dict[str, Any]:
    assert isinstance(planned.point.workload, Agentic)
    throughput, completed = section(row, "request_metrics", "throughput"), row.get("num_requests_successful")
    by_cause = section(row, "request_accounting", "error_categories")
    counted = all(type(number) is int and number >= 0 for number in (completed, *by_cause.values()))
    if not counted or (completed and finite(section(throughput, "per_gpu").get("total_tput_tps")) is None):
        raise InputError(Fault(path, None, "is not an agentic row: it has no sound counts or throughput"))
    reasons = list(too_many_failures(row["num_requests_successful"], by_cause, most_failed_share))
    window_s = finite(throughput.get("duration_seconds")) or 0
    ours = verdict(planned.point.workload, window_s, reasons, row["num_requests_successful"], by_cause)
    return {name: row[name] for name in MEASURED_FIELDS if name in row} | {"infersweep": ours}


def judge_replay(planned: PlannedPoint, path: Path, row: dict[str, Any], left: Path) -> Observation:
    """By each request's record where those were left too. The row knows more of the servers than we would."""
    most_failed_share = ReplaySettings.of(planned.load).max_failed_share
    try:
        if results := _results_folder(left, planned.point.conc):
            raw = read_replay(results, planned.point, most_failed_share)
            raw |= {name: row[name] for name in _SERVER_FIELDS if name in row}
        else:
            raw = _from_row(planned, path, row, most_failed_share)
    except InputError as error:
        return Observation(None, (Reason("result_malformed", str(error)),))
    return Observation(raw, tuple(Reason(**reason) for reason in raw["infersweep"]["reasons"]))
