"""Which changelog entries asked for a measurement, by the changelog_metadata.json of its sweep."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError
from infersweep.results.reading.identity import text_in
from infersweep.results.reading.records import Record, texts_in


def _selects(entry: dict[str, Any], record: Record) -> bool:
    patterns = texts_in(entry.get("config-keys"))
    if record.config_key:
        return any(fnmatchcase(record.config_key, pattern) for pattern in patterns)
    # InferenceX's rows do not name their config, but its keys start with these four parts.
    point = record.identity
    key = f"{point.model}-{point.precision}-{point.hardware}-{point.framework}"
    return any(fnmatchcase(key, pattern) or pattern.startswith(f"{key}-") for pattern in patterns)


def attach_changelog(records: Iterable[Record], metadata: Any, path: Path) -> None:
    entries = metadata.get("entries") if isinstance(metadata, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(Fault(path, None, "has no list of changelog `entries`; replace or remove the file"))
    for record in records:
        notes = [
            {"description": "; ".join(texts_in(entry.get("description"))), "link": text_in(entry, "pr-link")}
            for entry in entries
            if not entry.get("evals-only") and _selects(entry, record)
        ]
        if notes and not record.changelog:
            record.row["infersweep"] = {**record.ours, "changelog": notes}
