"""The one loader: run folders, agg_bmk.json files, single rows, CSVs and history files, to summaries."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from infersweep.core.errors import Fault, InputError
from infersweep.core.job import Plan
from infersweep.core.load import NUMERIC_SHAPE
from infersweep.core.messages import count
from infersweep.core.summary import ResultSet, Summary
from infersweep.formats.agg_row import lacks_load, row_hash, with_loads
from infersweep.formats.artifacts import (
    CHANGELOG_ARTIFACT,
    CHANGELOG_METADATA_FILE,
    EVAL_ROWS_ARTIFACT,
    EVAL_ROWS_FILE,
    ROWS_FILE,
    ROWS_FILES,
)
from infersweep.formats.capacity_file import CAPACITY_FILE, Capacities
from infersweep.formats.results_csv import COLUMNS, FIGURE_COLUMNS, flatten
from infersweep.formats.row_files import ACCEPTED, attach_changelog, read_row_file
from infersweep.results import history
from infersweep.results.discover import companion, row_sources
from infersweep.results.points import reconcile, without_old_exports
from infersweep.results.query import admit
from infersweep.results.store import PROJECTED_FILE, RunFolder
from infersweep.results.summaries import points_without_rows, summarize_run


def _input(path: Path) -> ResultSet:
    return _folder(path) if path.is_dir() else _file_and_neighbours(path)


def _joined(parts: Sequence[ResultSet]) -> ResultSet:
    loaded = ResultSet()
    for part in parts:
        loaded.extend(part)
    if len(parts) > 1:
        loaded.summaries = _without_copies(loaded.summaries)
    return loaded


def load(*paths: Path) -> ResultSet:
    parts = list(map(_input, paths))
    for path, part in zip(paths, parts, strict=True):
        for summary in part.summaries if len(parts) > 1 and not part.from_history else ():
            summary.provenance.input = (path.parent if path.name in ROWS_FILES.values() else path).absolute().name
    loaded = _joined(parts)
    reconcile(loaded.summaries)
    return loaded


def _without_copies(summaries: Iterable[Summary]) -> list[Summary]:
    """A row that arrives through two inputs is one measurement, not a repeat."""
    first: dict[bytes, Summary] = {}
    for summary in summaries:
        first.setdefault(row_hash(summary), summary)
    return without_old_exports(list(first.values()))


def _file(path: Path) -> ResultSet:
    if history.is_history(path):
        return ResultSet(history.read_summaries(path), scores=history.read_scores(path), from_history=True)
    return read_row_file(path)


def _add_changelog(loaded: ResultSet, folder: Path) -> None:
    if not loaded.from_history and (metadata := companion(folder, CHANGELOG_METADATA_FILE, CHANGELOG_ARTIFACT)):
        with loaded.tolerating():
            attach_changelog(loaded, metadata)


def _add_scores(loaded: ResultSet, folder: Path) -> None:
    if scores := companion(folder, EVAL_ROWS_FILE, EVAL_ROWS_ARTIFACT):
        with loaded.tolerating():
            loaded.extend(_file(scores))


def _add_loads(loaded: ResultSet, folder: Path) -> None:
    """Give rows of the first release the load that only their run's plan states."""
    if any(map(lacks_load, loaded.summaries)):
        with suppress(InputError):
            loads = {planned.fingerprint: planned.load for planned in RunFolder(folder).plan().points}
            loaded.summaries = with_loads(loaded.summaries, loads)


def _file_and_neighbours(path: Path) -> ResultSet:
    loaded = _file(path)
    if path.name == ROWS_FILE:
        _add_scores(loaded, path.parent)
        _add_loads(loaded, path.parent)
    _add_changelog(loaded, path.parent)
    return loaded


def _loose_rows(folder: Path) -> ResultSet:
    parts = [ResultSet()]
    for path in row_sources(folder):
        with parts[0].tolerating():
            parts.append(_input(path))
    if len(parts) == 1 and parts[0].unread:
        raise InputError(*parts[0].unread)
    return _joined(parts)


def _folder(folder: Path) -> ResultSet:

    run, damage, plan = RunFolder(folder), ResultSet(), None
    with damage.tolerating():
        plan = run.plan() if run.plan_file.is_file() else None
    results = run.results() if plan else run.all_results() if damage.unread else []
    loaded = summarize_run(plan or Plan(()), results, str(folder)) if results else _loose_rows(folder)
    loaded.extend(damage)
    if (folder / PROJECTED_FILE).is_file():
        measured = {summary.key.bare for summary in loaded.summaries}  # perhaps later, by an ordinary --resume
        with loaded.tolerating():
            rows = _file(folder / PROJECTED_FILE).summaries
            loaded.summaries += [row for row in rows if row.key.bare not in measured]
    if plan and not results:
        loaded.shortfalls = points_without_rows(plan, loaded)
    projected = {summary.key.bare for summary in loaded.summaries if summary.projected}
    loaded.shortfalls = [each for each in loaded.shortfalls if each.kind != "missing" or each.key.bare not in projected]
    if not loaded.scores:
        _add_scores(loaded, folder)
    _add_changelog(loaded, folder)
    if (folder / CAPACITY_FILE).is_file():
        with loaded.tolerating():
            loaded.capacities += Capacities.read(folder / CAPACITY_FILE).deployments
    if not (plan or loaded.summaries or loaded.scores or (folder / ROWS_FILE).is_file()):
        empty = Fault(folder, None, f"holds no plan.json, agg_*.json or other results; {ACCEPTED}")
        raise InputError(*loaded.unread or [empty])
    return loaded


if TYPE_CHECKING:
    from pandas import DataFrame


def load_results(*paths: str | os.PathLike[str], invalid: bool = False, projected: bool = False) -> "DataFrame":
    """Run folders, agg_bmk.json files, single rows, CSVs and history files as one table, with a row for each point.

    Invalid and projected points are left out with a warning, unless asked for; the columns `valid` and `projected`
    then mark them. Power figures of another schema version are left out with a warning. Latencies are in
    milliseconds, and `docs/formats.md` lists the columns.
    """
    import pandas as pd

    loaded = load(*map(Path, paths))
    summaries, left_out = admit(loaded.summaries, invalid=invalid, projected=projected)
    for kind, number in left_out.items():
        warnings.warn(f"left out {count(number, f'{kind} point')}; {kind}=True includes them", stacklevel=2)
    if loaded.shortfalls:
        warnings.warn(f"{count(len(loaded.shortfalls), 'planned point')} missing or invalid", stacklevel=2)
    for caveat in loaded.caveats:
        warnings.warn(caveat, stacklevel=2)
    frame = pd.DataFrame([flatten(summary) for summary in summaries]) if summaries else pd.DataFrame(columns=COLUMNS)
    return frame.astype({name: float for name in (*FIGURE_COLUMNS, *NUMERIC_SHAPE) if name in frame})
