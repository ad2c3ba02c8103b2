"""Anchors and queries from ordinary results: runs, agg_bmk.json, history files, CSVs, and folders of them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from infersweep.core.errors import InputError, NewerFormatError, refuse
from infersweep.core.files import read_json
from infersweep.core.messages import warn
from infersweep.core.tables import Row, Table, read_table
from infersweep.projection.conversion import (
    EXTRA_COLUMNS,
    LARGEST_SIZE,
    UNNAMED,
    Offered,
    UnfitError,
    case_name,
    figures_in,
    query_of_record,
)
from infersweep.projection.machines import Machines
from infersweep.projection.output import ANSWER_COLUMNS
from infersweep.projection.plausibility import implausibility
from infersweep.projection.question import Anchor, Query, Rejection
from infersweep.results.reading import sources
from infersweep.results.reading.columns import column_names
from infersweep.results.reading.flat import has_figures, record_of_csv, unused_columns
from infersweep.results.reading.records import Record

REQUIRED_COLUMNS = ("model", "hardware", "framework", "precision", "tp", "isl", "osl", "conc")
_SIZES = ("isl", "osl", "conc")


class _Alike:
    """Reads a table's lines. Most differ from an earlier one in numbers alone, which spares reading them in full."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._figures = [name for name in table.header if has_figures([name])]
        self._labels = [name for name in table.header if name not in (*_SIZES, "case", *self._figures)]
        self._queries: dict[tuple[str, ...], Query] = {}
        self._anchors: dict[tuple[str, ...], Anchor] = {}

    def _record(self, line: Row) -> Record:
        if not (line.whole("tp") or line.whole("prefill_tp")):
            raise InputError(line.fault(f'tp is "{line.text("tp")}"; give a tensor-parallel size of 1 or more'))
        record = record_of_csv(line)
        if not (self._queries or self._anchors):
            self._labels = [name for name in self._labels if name not in record.extra or name in EXTRA_COLUMNS]
        return record

    def _key(self, line: Row) -> tuple[str, ...]:
        return tuple(map(line.text, self._labels))

    def _moved(self, query: Query | None, line: Row) -> Query | None:
        isl, osl, conc = sizes = [line.whole(name) or 0 for name in _SIZES]
        if not query or min(sizes) < 1 or max(sizes) > LARGEST_SIZE:
            return None
        return Query(query.regime, query.layout, isl, osl, conc, query.build, case_name(line.text("case")))

    def query(self, line: Row) -> Query:
        if not (query := self._moved(self._queries.get(self._key(line)), line)):
            query = query_of_record(self._record(line))
            self._queries[self._key(line)] = query
        return query

    def _metrics(self, line: Row) -> dict[str, float]:
        """Named and scaled as in a result row, which is in seconds."""
        metrics = {}
        for column in self._figures:
            if (value := line.number(column)) is not None:
                metrics[column.removesuffix("_ms")] = value / 1000 if column.endswith("_ms") else value
        return metrics

    def _anchor_like(self, earlier: Anchor, line: Row) -> Anchor | None:
        """None for a line with anything unusual in it."""
        try:
            metrics = self._metrics(line)
            figures = figures_in(metrics)
        except (InputError, UnfitError):
            return None
        if not (query := self._moved(earlier.at, line)) or min(metrics.values()) <= 0:
            return None
        name = line.where
        return Anchor(query, name, *figures, earlier.dummy_weights, earlier.offline, earlier.source)

    def offer(self, line: Row, offered: Offered) -> None:
        earlier, before = self._anchors.get(self._key(line)), len(offered.anchors)
        if earlier and (anchor := self._anchor_like(earlier, line)):
            offered.anchors.append(anchor)
            return
        offered.add(self._record(line))
        if len(offered.anchors) > before:
            self._anchors[self._key(line)] = offered.anchors[-1]


def _read_table(path: Path, *, ragged: bool = False) -> Table:
    table = read_table(path, REQUIRED_COLUMNS, ragged=ragged, rename=column_names)
    unused = [name for name in unused_columns(table) if name not in (*EXTRA_COLUMNS, "case", *ANSWER_COLUMNS)]
    if unused:
        titles = ", ".join(f'"{table.titles[table.positions[name]]}"' for name in unused)
        warn(f"{path}: no projection uses {titles}; docs/projection.md lists the columns")
    return table


def _add_table(offered: Offered, path: Path) -> None:
    table = _read_table(path, ragged=True)
    model, alike = table.positions["model"], _Alike(table)
    for line in table.rows:
        if len(line.cells) > model and not line.cells[model]:
            line.cells[model] = UNNAMED
        try:
            if any(line.cells[len(table.header) :]):
                raise InputError(line.fault("has more cells than the header"))
            alike.offer(line, offered)
        except InputError as error:
            offered.refuse(error)


def _add_rows_one_by_one(offered: Offered, path: Path) -> None:
    """One bad row must not cost a file its others."""
    try:
        content = read_json(path)
    except InputError as error:
        offered.refuse(error)
        return
    for number, row in enumerate(content if isinstance(content, list) else [content], start=1):
        try:
            named = {"model": UNNAMED} | row if isinstance(row, dict) and "hw" in row else row
            for record in sources.of_rows([named], str(path)).records:
                offered.add(replace(record, origin=f"{path} row {number}"))
        except InputError as error:
            offered.rejections.append(Rejection(f"{path} row {number}", error.faults[0].message))


def _add_source(offered: Offered, path: Path) -> None:
    if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes} and not path.is_dir():
        return _add_table(offered, path)
    try:
        loaded = sources.load(path)
    except InputError as error:
        if path.suffix.lower() != ".json" or isinstance(error, NewerFormatError):
            raise
        return _add_rows_one_by_one(offered, path)
    if loaded.unread:
        offered.refuse(InputError(*loaded.unread))
    launches = {result.planned.fingerprint: result.launch for result in loaded.results}
    for record in loaded.records:
        if not (record.projected and path.is_dir()):
            offered.add(record, launches.get(record.fingerprint))
    return None


def _sources_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file() or (path / "plan.json").is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _sources_in(path)


def read_anchors(paths: Iterable[Path], machines: Machines | None = None) -> Offered:
    """Corrupt JSON is a rejection, as is any stray file in a folder. A named table that cannot be read is an error."""
    offered = Offered()
    for path in paths:
        if not path.is_dir() or (path / "plan.json").is_file():
            _add_source(offered, path)
            continue
        for source in _sources_in(path):
            try:
                _add_source(offered, source)
            except InputError as error:
                offered.refuse(error)
    machines = machines or Machines()
    judged = [(anchor, implausibility(anchor, machines)) for anchor in offered.anchors]
    rejections = [Rejection(anchor.name, fault, anchor.at) for anchor, fault in judged if fault]
    return Offered([anchor for anchor, fault in judged if not fault], offered.rejections + rejections)


def read_queries(path: Path) -> tuple[Table, list[Query]]:
    table = _read_table(path)
    queries, faults, alike = [], [], _Alike(table)
    for line in table.rows:
        try:
            queries.append(alike.query(line))
        except InputError as error:
            faults += [line.fault(fault.message.replace("is not a result row: it ", "")) for fault in error.faults]
    refuse(faults[:20])
    return table, queries
