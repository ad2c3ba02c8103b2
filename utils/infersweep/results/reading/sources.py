"""The one loader: run folders, agg_bmk.json files, single rows, CSVs and history files, to records."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError, NewerFormatError
from infersweep.core.files import parse_json, read_csv_text, read_json
from infersweep.core.job import Plan
from infersweep.core.messages import count
from infersweep.core.names import CHANGELOG_ARTIFACT, EVAL_ROWS_ARTIFACT, ROWS_ARTIFACT, RUN_STATS_FILE
from infersweep.core.result import Result
from infersweep.core.tables import Table, parse_table, row_of_values
from infersweep.results import history
from infersweep.results.reading.columns import column_names
from infersweep.results.reading.entries import attach_changelog
from infersweep.results.reading.flat import has_figures, is_results_header, record_of_csv, unused_columns
from infersweep.results.reading.gaps import Gap, gap_of, gaps_of_rows, gaps_of_run
from infersweep.results.reading.points import reconcile
from infersweep.results.reading.records import Record, record_of, with_load
from infersweep.results.reading.scores import Score, is_eval_row, score_of

_ACCEPTED = "give a run folder, an agg_bmk.json, a result row, a results CSV or a history file"
_AS_TABLE = "put its figures in a CSV with the columns model, hardware, tp, conc and tput_per_gpu"
# A key that gives away another kind of JSON file, and what to say of it.
_OTHER_JSON = {
    "total_token_throughput": f"is a raw benchmark result, and no row; {_AS_TABLE}",
    "model-prefix": "is a matrix of points still to measure; give the folder that `infersweep run` leaves",
    "base_ref": "is changelog metadata, which is read when it lies beside results",
    "lm_eval_version": "is lm-eval's own output; give the agg_eval_all.json of the run that it belongs to",
    "format": "is one of a run's own files; give the run's folder",
}
_JSON = re.compile(r'\s*(\{|\[\s*[\[\]{"\d])')
_JSON_LINES = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")  # a whole object on the first line, and more below
_ROW_FILES = (".json", ".jsonl", ".csv")
_COMPANIONS = ("projected.json", "changelog_metadata.json", RUN_STATS_FILE)
_SHAPE_IN_NAME = re.compile(r"_(\d+)k(\d+)k[_.]")


@dataclass
class Loaded:
    records: list[Record] = field(default_factory=list)  # invalid and projected ones too, marked as such
    shortfalls: list[Gap] = field(default_factory=list)  # what a plan asked for and did not get
    scores: list[Score] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)  # behind the records of run folders
    from_history: bool = False
    unused_columns: list[str] = field(default_factory=list)  # of tables, as they spell them
    unread: list[Fault] = field(default_factory=list)  # damaged files and rows

    @property
    def gaps(self) -> list[Gap]:
        """Every missing and invalid point."""
        named = {gap.fingerprint for gap in self.shortfalls}
        invalid = [record for record in self.records if not record.valid]
        return self.shortfalls + [gap_of(record) for record in invalid if record.fingerprint not in named]

    @property
    def caveats(self) -> list[str]:
        problems = Counter(record.power_problem for record in self.records)
        power = [f"power left out of {count(n, 'point')}: {problem}" for problem, n in problems.items() if problem]
        return [*(f"left out {fault}" for fault in dict.fromkeys(map(str, self.unread))), *power]

    @contextmanager
    def tolerating(self) -> Iterator[None]:
        """A damaged file costs only itself."""
        try:
            yield
        except NewerFormatError:
            raise
        except InputError as error:
            self.unread += error.faults

    def extend(self, other: "Loaded") -> None:
        self.records += other.records
        self.shortfalls += other.shortfalls
        self.scores += [score for score in other.scores if score not in self.scores] if self.scores else other.scores
        self.results += other.results
        self.from_history |= other.from_history
        self.unused_columns += other.unused_columns
        self.unread += other.unread


def _input(path: Path) -> Loaded:
    return _folder(path) if path.is_dir() else _file_and_neighbours(path)


def _joined(parts: Sequence[Loaded]) -> Loaded:
    loaded = Loaded()
    for part in parts:
        loaded.extend(part)
    if len(parts) > 1:
        loaded.records = _without_copies(loaded.records)
    return loaded


def load(*paths: Path) -> Loaded:
    loaded = _joined(list(map(_input, paths)))
    reconcile(loaded.records)
    return loaded


def _other_json(clue: str, origin: str) -> str:
    from infersweep.results.raw import read_raw

    with suppress(InputError):
        if clue == "total_token_throughput" and Path(origin).is_file() and read_raw(Path(origin)):
            return "is a raw benchmark result; `infersweep process-result` turns it into a row"
    return _OTHER_JSON[clue]


def of_rows(rows: Iterable[dict[str, Any]], origin: str = "results") -> Loaded:
    """Rows of agg_bmk.json or agg_eval_all.json that are in memory already."""
    loaded = Loaded()
    for number, row in enumerate(rows, start=1):
        where = f"{origin} row {number}"
        if not isinstance(row, dict):
            raise InputError(Fault(where, None, f"is {str(row)[:30]!r}, not a result row; {_ACCEPTED}"))
        if is_eval_row(row):
            loaded.scores.append(score_of(row, where))
        elif "hw" not in row and (clue := next((key for key in _OTHER_JSON if key in row), None)):
            raise InputError(Fault(origin, None, _other_json(clue, origin)))
        elif "hw" not in row and "hardware" in (line := row_of_values(row, where, column_names)).table.header:
            _require_columns(line.table)  # as `show` and `project` write JSON
            loaded.unused_columns += [each for each in _unused(line.table) if each not in loaded.unused_columns]
            loaded.records.append(record_of_csv(line))
        elif "hw" not in row and "conc" not in row:
            keys = ", ".join(list(row)[:5]) or "none"
            raise InputError(Fault(where, None, f"is not a result row (its keys: {keys}); {_ACCEPTED}"))
        else:
            loaded.records.append(record_of(row, where))
    return loaded


def of_run(plan: Plan, results: Sequence[Result], origin: str = "run") -> Loaded:
    from infersweep.results.aggregate import aggregate
    from infersweep.results.evals.rows import eval_rows

    loaded = of_rows([*aggregate(results), *eval_rows(results)], origin)
    loaded.shortfalls, loaded.results = gaps_of_run(plan, results), list(results)
    reconcile(loaded.records)
    return loaded


def _without_copies(records: Iterable[Record]) -> list[Record]:
    """A row that arrives through two inputs is one measurement, not a repeat."""
    first: dict[bytes, Record] = {}
    for record in records:
        first.setdefault(record.key, record)
    return list(first.values())


def _require_columns(table: Table) -> None:
    path = table.path
    if not (is_results_header(table.header) and {"hardware", "hw"} & {*table.header} and has_figures(table.header)):
        needs = "model, hardware, conc, and a figure such as tput_per_gpu or mean_tpot_ms"
        seen = ", ".join(title[:30] for title in table.titles[:8])
        raise InputError(Fault(path, None, f"is not a results table: it needs the columns {needs}, and has: {seen}"))
    if not {"tp", "prefill_tp", "gpus", "num_gpus"} & {*table.header}:
        raise InputError(Fault(path, None, "names no tp and no gpus; add one of these columns, for figures per GPU"))


def _unused(table: Table) -> list[str]:
    return [table.titles[table.positions[name]] for name in unused_columns(table)]


def _table(text: str, path: Path) -> Loaded:
    try:
        table = parse_table(text, path, is_header=is_results_header, rename=column_names)
    except InputError as error:
        if "conc" in text[:10_000].lower() or not error.faults[0].line:  # a results table, or no text at all
            raise
        raise InputError(Fault(path, None, f"is neither JSON nor a results table; {_ACCEPTED}")) from error
    _require_columns(table)
    return Loaded([record_of_csv(line) for line in table.rows], unused_columns=_unused(table))


def _json_rows(text: str, path: Path) -> list[Any]:
    if _JSON_LINES.match(text):
        lines = enumerate(text.split("\n"), start=1)
        return [parse_json(line, path, number) for number, line in lines if line.strip()]
    content = parse_json(text, path)
    return content if isinstance(content, list) else [content]


def _file(path: Path) -> Loaded:
    if history.is_history(path):
        return Loaded(history.read_records(path), from_history=True)
    text = read_csv_text(path)
    if not text or text.isspace():
        raise InputError(Fault(path, None, f"is empty; {_ACCEPTED}"))
    if not _JSON.match(text) and path.suffix.lower() not in (".json", ".jsonl"):
        return _table(text, path)
    rows = _json_rows(text, path)
    if shape := _SHAPE_IN_NAME.search(path.name):  # the oldest rows have their lengths in the file's name alone
        lengths = {"isl": int(shape[1]) * 1024, "osl": int(shape[2]) * 1024}
        rows = [lengths | row if isinstance(row, dict) and "scenario_type" not in row else row for row in rows]
    return of_rows(rows, str(path))


def _beside(folder: Path, name: str, artifact: str) -> Path | None:
    """A companion file: in the folder, or in its own artifact's folder as `gh run download` lays them out."""
    places = [folder / name, folder / artifact / name]
    if folder.absolute().name == ROWS_ARTIFACT:
        places.append(folder.absolute().parent / artifact / name)
    return next((place for place in places if place.is_file()), None)


def _add_changelog(loaded: Loaded, folder: Path) -> None:
    if not loaded.from_history and (metadata := _beside(folder, "changelog_metadata.json", CHANGELOG_ARTIFACT)):
        with loaded.tolerating():
            attach_changelog(loaded.records, read_json(metadata), metadata)


def _add_scores(loaded: Loaded, folder: Path) -> None:
    if scores := _beside(folder, "agg_eval_all.json", EVAL_ROWS_ARTIFACT):
        with loaded.tolerating():
            loaded.extend(_file(scores))


def _add_loads(loaded: Loaded, folder: Path) -> None:
    """Rows of the first release do not state their load, but their run's plan does."""
    from infersweep.results.store import RunFolder

    if any(record.lacks_load for record in loaded.records):
        with suppress(InputError):
            loads = {planned.fingerprint: planned.load for planned in RunFolder(folder).plan().points}
            loaded.records = [with_load(record, loads.get(record.fingerprint)) for record in loaded.records]


def _file_and_neighbours(path: Path) -> Loaded:
    loaded = _file(path)
    _add_changelog(loaded, path.parent)
    if path.name == "agg_bmk.json":
        _add_scores(loaded, path.parent)
        _add_loads(loaded, path.parent)
    return loaded


def _row_files(folder: Path) -> list[Path]:
    """Files of any name, as people keep the repeats of a sweep."""
    files = (path for path in folder.glob("[!.]*") if path.is_file() and path.name not in _COMPANIONS)
    return sorted(path for path in files if path.name.lower().removesuffix(".gz").endswith(_ROW_FILES))


def _loose_rows(folder: Path) -> Loaded:
    """A folder that is not one run: its merged rows, else the runs inside it, else every row file below it."""
    if merged := _beside(folder, "agg_bmk.json", ROWS_ARTIFACT):
        return _input(merged)
    parts = [Loaded()]
    for path in (
        sorted(plan.parent for plan in folder.glob("*/plan.json"))
        or sorted(folder.rglob("agg_bmk.json"))
        or sorted({*folder.rglob("agg_*.json"), *folder.glob("bmk_*/*.json")})
        or ([] if (folder / "plan.json").is_file() else _row_files(folder))
    ):
        with parts[0].tolerating():
            parts.append(_input(path))
    if len(parts) == 1 and parts[0].unread:
        raise InputError(*parts[0].unread)
    return _joined(parts)


def _folder(folder: Path) -> Loaded:
    from infersweep.results.store import RunFolder

    run, damage, plan = RunFolder(folder), Loaded(), None
    with damage.tolerating():
        plan = run.plan() if run.plan_file.is_file() else None
    results = run.results() if plan else run.all_results() if damage.unread else []
    loaded = of_run(plan or Plan(()), results, str(folder)) if results else _loose_rows(folder)
    loaded.extend(damage)
    if (folder / "projected.json").is_file():
        measured = {record.identity.bare for record in loaded.records}  # perhaps later, by an ordinary --resume
        with loaded.tolerating():
            rows = _file(folder / "projected.json").records
            loaded.records += [row for row in rows if row.identity.bare not in measured]
    if plan and not results:
        loaded.shortfalls = gaps_of_rows(plan, loaded.records, loaded.scores)
    projected = {record.identity.bare for record in loaded.records if record.projected}
    loaded.shortfalls = [
        gap for gap in loaded.shortfalls if gap.kind != "missing" or gap.identity.bare not in projected
    ]
    _add_changelog(loaded, folder)
    if not loaded.scores:
        _add_scores(loaded, folder)
    if not (plan or loaded.records or loaded.scores or (folder / "agg_bmk.json").is_file()):
        empty = Fault(folder, None, f"holds no plan.json, agg_*.json or other results; {_ACCEPTED}")
        raise InputError(*loaded.unread or [empty])
    return loaded
