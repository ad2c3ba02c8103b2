"""A replay that AIPerf ran, read from the `results/` folder that it left."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.files import read_text
from infersweep.core.point import Point
from infersweep.core.result import Reason
from infersweep.results.agentic.export import FOLDER, RECORDS_FILE, SUMMARY_FILE, Export
from infersweep.results.agentic.rows import power_window, raw_result
from infersweep.results.reading.metrics import section

_ZONE_FILE = "agentic_power_timezone_offset.txt"


def _zone(results: Path) -> timezone | None:
    """That of the container, in which AIPerf and nvidia-smi write their times without saying so."""
    with suppress(InputError):
        if found := re.fullmatch(r"([+-])([01]\d):?([0-5]\d)", read_text(results / _ZONE_FILE).strip()):
            return timezone(int(f"{found[1]}1") * timedelta(hours=int(found[2]), minutes=int(found[3])))
    return None


def _summary_span(export: Export, zone: timezone | None) -> tuple[float, float] | None:
    try:
        start, end = (datetime.fromisoformat(export.summary[key]) for key in ("start_time", "end_time"))
    except (KeyError, TypeError, ValueError):
        return None
    if not zone and not (start.tzinfo and end.tzinfo):
        return None
    first, last = (moment.replace(tzinfo=moment.tzinfo or zone).timestamp() for moment in (start, end))
    return (first, last) if first < last else None


def _marks(export: Export) -> list[Reason]:
    """AIPerf's own verdict. That a run was short is said elsewhere in the row."""
    said = section(export.summary, "metadata").get("submission_invalid_reasons")
    overflows = [str(each) for each in said if "overflow" in str(each)] if isinstance(said, list) else []
    return [Reason("context_overflow", f"{SUMMARY_FILE} marks the run invalid: {each}") for each in overflows]


def has_export(results: Path) -> bool:
    return (results / FOLDER / RECORDS_FILE).is_file()


def read_replay(results: Path, point: Point, most_failed_share: float) -> dict[str, Any]:
    """The raw result. Where the summary gives no power window, the requests' own span serves."""
    export, zone = Export.read(results / FOLDER), _zone(results)
    raw = raw_result(export, point, most_failed_share, _marks(export))
    if span := _summary_span(export, zone):
        raw |= power_window(export, span)
    return raw | ({"log_utc_offset_s": zone.utcoffset(None).total_seconds()} if zone else {})
