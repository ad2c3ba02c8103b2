"""Results over time, in one SQLite file.

Each addition is one transaction, so a writer that is killed leaves the file as it was. The rollback journal is kept
rather than WAL: it works on network file systems, and leaves a single file to commit or copy.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.core import stored
from infersweep.core.errors import Fault, InputError, tolerating_damage
from infersweep.core.files import parse_json
from infersweep.core.load import LoadSettings
from infersweep.core.messages import warn
from infersweep.core.result import Result
from infersweep.core.summary import EvalScore, Summary
from infersweep.formats.agg_row import lacks_load, read_row, row_hash, row_of, with_loads
from infersweep.formats.eval_row import read_score
from infersweep.formats.extension import Extension, changelog_json, extended, extension_in
from infersweep.formats.fields import encode
from infersweep.formats.result_file import result_in, result_json
from infersweep.results.points import reconcile, without_old_exports

_SQLITE_MAGIC = b"SQLite format 3\0"
_APPLICATION_ID = int.from_bytes(b"ISWP")
_LOCK_WAIT_S = 300
_SCHEMA = (
    "CREATE TABLE rows (id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, row TEXT NOT NULL)",
    "CREATE TABLE results (fingerprint TEXT NOT NULL, repeat INTEGER NOT NULL, finished_at TEXT NOT NULL,"
    " valid INTEGER NOT NULL, result BLOB NOT NULL, PRIMARY KEY (fingerprint, repeat, finished_at))",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {stored.FORMAT_VERSION}",
)
# A history gets this table with its first eval score.
_SCORES = "CREATE TABLE IF NOT EXISTS scores (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, row TEXT NOT NULL)"
# A row that is known already may still learn which changelog entries asked for it.
_INSERT_ROW = """
    INSERT INTO rows (key, row) VALUES (?, ?) ON CONFLICT (key) DO UPDATE
    SET row = json_set(row, '$.infersweep.changelog', json_extract(excluded.row, '$.infersweep.changelog'))
    WHERE json_type(excluded.row, '$.infersweep.changelog') = 'array'
    AND json_type(row, '$.infersweep.changelog') IS NULL
"""
# Or its date. One with a fraction of a second is only the time at which the first release added it.
_SET_DATE = """
    UPDATE rows SET row = json_set(row, '$.infersweep.recorded_at', ?)
    WHERE key = ? AND coalesce(json_extract(row, '$.infersweep.recorded_at'), '.') LIKE '%.%'
"""
# The first release kept a run's rows, which had no `load`, under a hash of all their fields.
_FIRST_RELEASE_ROWS = """
    SELECT id, key, row FROM rows
    WHERE CASE WHEN instr(row, '"fingerprint"') AND NOT instr(row, '"load"') AND json_valid(row)
    THEN substr(json_extract(row, '$.infersweep.finished_at'), 1, 10) IN (SELECT value FROM json_each(?)) END
"""


@dataclass(frozen=True)
class Added:
    new: int
    known: int
    projected: int  # left out
    one_off: int = 0  # left out too, since any row here may become a baseline


def is_history(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def refuse_other_file(path: Path) -> None:
    if path.is_file() and path.stat().st_size and not is_history(path):
        raise InputError(Fault(path, None, "is not a history file; name the history first, then the results"))


def _has_schema(database: sqlite3.Connection, path: Path) -> bool:
    """False for a file that nothing was added to yet."""
    if database.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID:
        stored.require_known_version(database.execute("PRAGMA user_version").fetchone()[0], path)
        return True
    if database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        raise InputError(Fault(path, None, "is another program's SQLite file, not an infersweep history"))
    return False


@contextmanager
def _transaction(path: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    if write:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.exists():
        raise InputError(Fault(path, None, "no such file; `infersweep history add` makes one"))
    try:
        # A reader opens the file for writing too where it may, to roll back what a killed writer left.
        with closing(sqlite3.connect(path.absolute(), timeout=_LOCK_WAIT_S, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield database
            database.execute("COMMIT")
    except sqlite3.Error as error:
        refuse_other_file(path)
        raise InputError(Fault(path, None, f"history cannot be used: {error}")) from None


def _stored_row(summary: Summary, date: str | None) -> tuple[bytes, str]:
    return row_hash(summary), encode(extended(row_of(summary, None if summary.date else date), {})).decode()


def _leave_out(error: InputError) -> None:
    warn(f"left out {error}")


def _summary(path: Path, number: int, text: str) -> Summary:
    where = f"{path} row {number}"
    row = parse_json(text, where)
    return read_row(row if isinstance(row, dict) else {}, where)


def _earlier_keys(database: sqlite3.Connection, path: Path, summaries: Iterable[Summary]) -> dict[bytes, bytes]:
    """The keys under which rows of these summaries' days are stored, by the keys that they have now."""
    days = sorted({summary.provenance.finished_at[:10] for summary in summaries if summary.date})
    if not days:
        return {}
    keys = {}
    for number, key, text in database.execute(_FIRST_RELEASE_ROWS, [json.dumps(days)]).fetchall():
        with suppress(InputError):
            keys[row_hash(_summary(path, number, text))] = key
    return keys


def _stored_result(result: Result) -> tuple[str, int, str, bool, bytes]:
    return *result.key, result.finished_at, result.valid, zlib.compress(encode(result_json(result)))


def _stored_score(score: EvalScore, date: str | None) -> tuple[str, str]:
    more: Extension = {"changelog": changelog_json(score.changelog)}
    if date and not score.date:
        more["recorded_at"] = date
    return stored.digest([repr(score), score.date or date]), encode(extended(score.row, more)).decode()


def add(
    path: Path,
    summaries: Sequence[Summary],
    results: Iterable[Result] = (),
    date: str | None = None,
    scores: Iterable[EvalScore] = (),
) -> Added:
    """Add rows, and the results behind them where those are at hand. `date` is for rows that carry none."""
    # Encoding comes before the lock is taken, so that other writers wait for the disk alone.
    projected = sum(summary.projected for summary in summaries)
    measured = [summary for summary in summaries if not (summary.projected or summary.provenance.one_off)]
    rows = [_stored_row(summary, date) for summary in measured]
    dates = [(date, key) for summary, (key, _) in zip(measured, rows, strict=True) if date and not summary.date]
    whole_results = [_stored_result(result) for result in results if not result.one_off]
    kept = (each for each in scores if (each.date or date) and not extension_in(each.row).get("one_off"))
    score_rows = [_stored_score(each, date) for each in kept]
    with _transaction(path, write=True) as database:
        if not _has_schema(database, path):
            for statement in _SCHEMA:
                database.execute(statement)
        before = database.execute("SELECT count(*) FROM rows").fetchone()[0]
        earlier = _earlier_keys(database, path, summaries) if before else {}
        database.executemany(_INSERT_ROW, ((earlier.get(key, key), row) for key, row in rows))
        database.executemany(_SET_DATE, dates)
        database.executemany("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?)", whole_results)
        if score_rows:
            database.execute(_SCORES)
            database.executemany("INSERT OR IGNORE INTO scores (key, row) VALUES (?, ?)", score_rows)
        new = database.execute("SELECT count(*) FROM rows").fetchone()[0] - before
    return Added(new, len(rows) - new, projected, len(summaries) - len(rows) - projected)


def read_summaries(path: Path) -> list[Summary]:
    """Every row, in the order in which they were added."""
    with _transaction(path, write=False) as database:
        query = "SELECT id, row FROM rows ORDER BY id"
        rows = database.execute(query).fetchall() if _has_schema(database, path) else []
    summaries = []
    for number, text in rows:
        with tolerating_damage(_leave_out):
            summaries.append(_summary(path, number, text))
    if unstated := {summary.provenance.fingerprint for summary in summaries if lacks_load(summary)}:
        summaries = with_loads(summaries, _loads(path, unstated))
    summaries = without_old_exports(summaries)
    reconcile(summaries)
    return summaries


def read_scores(path: Path) -> list[EvalScore]:
    with _transaction(path, write=False) as database:
        has_any = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'scores'").fetchone()
        rows = database.execute("SELECT id, row FROM scores ORDER BY id").fetchall() if has_any else []
    scores = []
    for number, text in rows:
        with tolerating_damage(_leave_out):
            row = parse_json(text, where := f"{path} score {number}")
            scores.append(read_score(row if isinstance(row, dict) else {}, where))
    return scores


def _loads(path: Path, fingerprints: Iterable[str]) -> dict[str, LoadSettings]:
    results = _results(path, "SELECT result FROM results WHERE fingerprint = ? LIMIT 1", zip(fingerprints))
    return {result.planned.fingerprint: result.planned.load for result in results}


def _result(path: Path, packed: bytes) -> Result:
    try:
        text = zlib.decompress(packed).decode()
    except (zlib.error, UnicodeError) as error:
        raise InputError(Fault(path, None, f"holds a damaged result ({error})")) from None
    return result_in(parse_json(text, path), path)


def _results(path: Path, query: str, arguments: Iterable[tuple[Any, ...]]) -> list[Result]:
    with _transaction(path, write=False) as database:
        wanted = arguments if _has_schema(database, path) else ()
        found = [packed for each in wanted for (packed,) in database.execute(query, each)]
    results = []
    for packed in found:
        with tolerating_damage(_leave_out):
            results.append(_result(path, packed))
    return results


def read_results(path: Path) -> list[Result]:
    """Every whole result, valid or not, oldest first."""
    return _results(path, "SELECT result FROM results ORDER BY finished_at", [()])


def reusable_results(path: Path, fingerprints: Iterable[str]) -> list[Result]:
    """The valid results with these fingerprints, each one's newest first. The caller holds them to its environment."""
    query = "SELECT result FROM results WHERE fingerprint = ? AND valid ORDER BY finished_at DESC"
    return _results(path, query, [(fingerprint,) for fingerprint in dict.fromkeys(fingerprints)])
