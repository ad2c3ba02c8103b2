"""Reading a node's power log, as our sampler, nvidia-smi or amd-smi wrote it."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from infersweep.core.errors import InputError
from infersweep.core.files import read_text
from infersweep.core.result import Reason
from infersweep.core.stored import require_known_version
from infersweep.core.tables import Row, Table, parse_table
from infersweep.gpu.energy import MAX_GAP_S, Sample, Trace

_GPU_COLUMNS = ("index", "gpu", "gpu_id", "gpu_index", "card", "device")
_EPOCH = re.compile(r"[\d.,eE+]+")
_WATTS = re.compile(r"(w|watts)?$", re.IGNORECASE)
_FIRST_TAIL_BYTES = 1 << 14
_ZONE_STEP_S = 15 * 60
_ZONES_H = {*range(-12, 15), -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75}  # from UTC
_SAMPLER_OVERRUN_S = 60


class _Entry(NamedTuple):
    line: int
    time: float
    gpu: str
    watts: float | None
    joules: float | None
    sensor: str


@dataclass
class Log:
    """A log's lines. Unless it is `readable`, `reasons` says why there are none."""

    path: Path
    readable: bool = False
    reasons: list[Reason] = field(default_factory=list)
    entries: list[_Entry] = field(default_factory=list)
    uuids: dict[str, str] = field(default_factory=dict)  # by the GPU's number, where the log has them
    local_time: bool = False  # stamped without a zone, as nvidia-smi does

    def traces(self, start: float = float("-inf"), end: float = float("inf")) -> dict[str, Trace]:
        """The usable samples in and around a window, by GPU."""
        samples = defaultdict(list)
        for entry in self._near(start, end):
            if entry.gpu and entry.watts is not None:
                samples[entry.gpu].append(Sample(entry.time, entry.watts, entry.joules, entry.sensor))
        return {gpu: Trace(samples[gpu]) for gpu in sorted(samples, key=lambda gpu: (len(gpu), gpu))}

    def faults(self, start: float, end: float) -> list[Reason]:
        """What is wrong with the lines in and around a window."""
        found = []
        if bad := next((entry for entry in self._near(start, end) if entry.watts is None), None):
            found.append(Reason("invalid_power_sample", f"{self.path}:{bad.line} has no usable power reading"))
        if bad := next((entry for entry in self._near(start, end) if not entry.gpu), None):
            found.append(Reason("gpu_identity_missing", f"{self.path}:{bad.line} names no GPU"))
        return found

    def move_to_zone(self, utc_offset_s: float) -> None:
        """Correct local stamps, which were read in our own zone, for a log whose zone is known."""
        if self.local_time:
            self.entries = [
                entry._replace(time=entry.time + time.localtime(entry.time).tm_gmtoff - utc_offset_s)
                for entry in self.entries
            ]

    def zone_error_s(self, start: float, end: float) -> int:
        """What to add to local stamps that were written in another time zone than ours; 0 if nothing shows that.

        Read in some zone that exists, such a log stops with the client, and its file is no older than the window.
        If it overlaps the window as it stands, the file must also show that the sampler stopped with the client.
        """
        if not self.local_time:
            return 0
        written_after_s = self.path.stat().st_mtime - end
        if written_after_s < 0 or (written_after_s > _SAMPLER_OVERRUN_S and any(self._near(start, end))):
            return 0
        last = max(entry.time for entry in self.entries)
        shift = round((end - last) / _ZONE_STEP_S) * _ZONE_STEP_S
        its_zone_h = (time.localtime(last).tm_gmtoff - shift) / 3600
        return shift if its_zone_h in _ZONES_H and 0 <= last + shift - end <= _SAMPLER_OVERRUN_S else 0

    def _near(self, start: float, end: float) -> Iterable[_Entry]:
        return (entry for entry in self.entries if start - MAX_GAP_S <= entry.time <= end + MAX_GAP_S)


def _columns(names: Iterable[str]) -> dict[str, str]:
    """The first column of each kind, by the word with which its reason code begins."""
    found: dict[str, str] = {}
    for name in names:
        if "time" in name:
            found.setdefault("timestamp", name)
        if "power" in name and not any(word in name for word in ("limit", "cap", "max", "min")):
            found.setdefault("power", name)
        if name in _GPU_COLUMNS:
            found.setdefault("gpu_identity", name)
    return found


def sensor_value(row: Row, column: str, unit: str = "") -> float | None:
    """Read a number that is not negative; None for all else, such as nvidia-smi's `[Unknown Error]`."""
    try:
        value = row.number(column, unit)
    except InputError:
        return None
    return value if value is not None and value >= 0 else None


def _moment(row: Row, column: str) -> tuple[float | None, bool]:
    """A row's Unix time, and whether it had to be read in our own zone."""
    text = row.text(column)
    if _EPOCH.fullmatch(text):
        number = sensor_value(row, column)
        return (number / 1000 if number and number > 1e12 else number), False
    try:
        moment = datetime.fromisoformat(text.replace("/", "-"))
        return moment.timestamp(), moment.tzinfo is None
    except (ValueError, OverflowError, OSError):
        return None, False


def _whole_rows(table: Table) -> list[Row]:
    cut_short = table.ends_mid_line and table.rows and len(table.rows[-1].cells) < len(table.header)
    return table.rows[:-1] if cut_short else table.rows


def _log_of(table: Table, columns: dict[str, str]) -> Log:
    log, rows = Log(table.path, readable=True), _whole_rows(table)
    if rows and (version := rows[-1].whole("format_version")):
        require_known_version(version, table.path)
    for row in rows:
        moment, local = _moment(row, columns["timestamp"])
        if moment is None:
            seen = row.text(columns["timestamp"])[:40]
            log.reasons[:] = [Reason("invalid_timestamp_sample", f'{row.where} has the time "{seen}"')]
            continue
        log.local_time |= local
        gpu, unit = row.text(columns["gpu_identity"]), _WATTS.findall(row.text(columns["power"]))[0]
        watts, joules = sensor_value(row, columns["power"], unit), sensor_value(row, "energy_j")
        log.entries.append(_Entry(row.line, moment, gpu, watts, joules, row.text("sensor")))
        if uuid := row.text("uuid"):
            log.uuids[gpu] = uuid
    return log


def _tail(path: Path, since: float) -> str:
    """Our sampler's header and whole lines from some time on, without reading the hours before."""
    with path.open("rb") as file:
        header, size, length = file.readline(), os.fstat(file.fileno()).st_size, _FIRST_TAIL_BYTES
        while size - length > len(header):
            file.seek(size - length)
            file.readline()
            stamp = file.readline().partition(b",")[0]
            if stamp.replace(b".", b"", 1).isdigit() and float(stamp) < since:
                break
            length *= 2
        else:
            file.seek(len(header))
        text = (header + file.read()).decode(errors="replace")
    return text[: text.rfind("\n") + 1]


def read_log(path: Path, since: float | None = None) -> Log:
    """Read a power log, never raising for what is in it. `since` is only for our sampler's, which may be growing."""
    if not path.exists():
        return Log(path, reasons=[Reason("telemetry_file_missing", f"there is no {path}")])
    try:
        text = read_text(path) if since is None else _tail(path, since - MAX_GAP_S)
        if not text.strip():
            return Log(path, reasons=[Reason("telemetry_file_empty", f"{path} is empty")])
        table = parse_table(text, path, is_header=lambda names: len(_columns(names)) > 1, ragged=True)
        columns = _columns(table.header)
        if missing := [kind for kind in ("timestamp", "power", "gpu_identity") if kind not in columns]:
            seen = f"{path} has the columns {', '.join(table.titles[:20])}"
            return Log(path, reasons=[Reason(f"{kind}_column_missing", seen) for kind in missing])
        return _log_of(table, columns)
    except (InputError, OSError) as error:
        return Log(path, reasons=[Reason("telemetry_file_unreadable", str(error))])


def is_sampling(path: Path) -> bool:
    """Whether our sampler has written to this log just now."""
    now = time.time()
    return bool(read_log(path, since=now).traces(now))
