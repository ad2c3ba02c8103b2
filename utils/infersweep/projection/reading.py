"""Anchors and queries from ordinary results: runs, agg_bmk.json, history files, CSVs, and folders of them."""

import math
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np

from infersweep.core.errors import InputError, NewerFormatError, refuse
from infersweep.core.files import read_json
from infersweep.core.messages import warn
from infersweep.core.summary import Summary
from infersweep.core.tables import Row, Table, read_table
from infersweep.formats.results_csv import column_names, has_figures, read_line, unused_columns
from infersweep.formats.row_files import read_rows, with_model
from infersweep.projection.conversion import (
    EXTRA_COLUMNS,
    LARGEST_SIZE,
    UNNAMED,
    OfferedAnchors,
    UnfitError,
    case_name,
    figures_in,
    query_of_summary,
)
from infersweep.projection.machines import Machines
from infersweep.projection.output import ANSWER_COLUMNS
from infersweep.projection.roofline import Factors, Machine, log_latencies, terms_of
from infersweep.projection.types import Anchor, Layout, Query, Rejection
from infersweep.results.discover import runs_and_files
from infersweep.results.loading import load
from infersweep.results.store import PLAN_FILE

_LEAST_TPOT_MS, _MAX_TPOT_MS = 0.15, 120e3  # of any model on any device
_LEAST_TTFT_MS = 0.5
# By what a step may seem faster than its floor. Speculation gives several tokens, and is not always labelled.
_SLACK = {"none": 1.25, None: 2}
_SPECULATIVE_SLACK = 6
_SLOWEST = 60  # times the unfitted roofline


@lru_cache(maxsize=4096)
def _usual_ms(machine: Machine, layout: Layout, isl: int, osl: int, conc: int) -> tuple[float, float]:
    tpot, ttft = np.exp(log_latencies(terms_of(machine, layout, isl, osl)._replace(conc=conc), Factors())).tolist()
    return tpot, ttft


def implausibility(anchor: Anchor, machines: Machines) -> str | None:
    at, regime, candidates = anchor.at, anchor.at.regime, machines.of(anchor.at.regime)
    least_tpot, least_ttft = _LEAST_TPOT_MS, _LEAST_TTFT_MS
    max_tpot, max_ttft = _MAX_TPOT_MS, math.inf
    if candidates.known and regime.precision and "+" not in (regime.gpu or ""):
        # A step reads its weights once at the least, and a prompt is multiplied with them.
        terms = terms_of(candidates.machines[0], at.layout, at.isl, at.osl)
        step = terms.dense_read + terms.expert_read * terms.expert_share
        least_tpot = max(least_tpot, step / _SLACK.get(regime.speculation, _SPECULATIVE_SLACK))
        least_ttft = max(least_ttft, terms.prefill_multiply / (2 * (at.layout.prefill or at.layout.decode).pp))
    if candidates.gpu:
        tpot, ttft = max(_usual_ms(machine, *at.spot) for machine in candidates.machines)
        queue = at.conc * at.osl * anchor.tpot_ms  # behind all the others, one at a time
        max_tpot, max_ttft = _SLOWEST * tpot, _SLOWEST * ttft + queue
    bounds = ("TPOT", anchor.tpot_ms, least_tpot, max_tpot), ("TTFT", anchor.ttft_ms, least_ttft, max_ttft)
    for name, value, least, most in bounds:
        if value and not least <= value <= most:
            limit = (
                f"none under {least:.3g} ms is possible" if value < least else f"none over {most:,.0f} ms is credible"
            )
            return f"its {name} is {value:.6g} ms, and {limit}; check the unit, model, GPU, precision and spec"
    return None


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

    def _summary(self, line: Row) -> Summary:
        if not (line.whole("tp") or line.whole("prefill_tp")):
            raise InputError(line.fault(f'tp is "{line.text("tp")}"; give a tensor-parallel size of 1 or more'))
        summary = read_line(line)
        if not (self._queries or self._anchors):
            self._labels = [name for name in self._labels if name not in summary.extra or name in EXTRA_COLUMNS]
        return summary

    def _key(self, line: Row) -> tuple[str, ...]:
        return tuple(map(line.text, self._labels))

    def _moved(self, query: Query | None, line: Row) -> Query | None:
        isl, osl, conc = sizes = [line.whole(name) or 0 for name in _SIZES]
        # Whether a limit in a command binds depends on the sizes.
        if not query or min(sizes) < 1 or max(sizes) > LARGEST_SIZE or line.text("command"):
            return None
        return Query(query.regime, query.layout, isl, osl, conc, query.build, case_name(line.text("case")))

    def query(self, line: Row) -> Query:
        if not (query := self._moved(self._queries.get(self._key(line)), line)):
            query = query_of_summary(self._summary(line))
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

    def offer(self, line: Row, offered: OfferedAnchors) -> None:
        earlier, before = self._anchors.get(self._key(line)), len(offered.anchors)
        if earlier and (anchor := self._anchor_like(earlier, line)):
            offered.anchors.append(anchor)
            return
        offered.add(self._summary(line))
        if len(offered.anchors) > before:
            self._anchors[self._key(line)] = offered.anchors[-1]


def _read_table(path: Path, *, ragged: bool = False) -> Table:
    table = read_table(path, REQUIRED_COLUMNS, ragged=ragged, rename=column_names)
    unused = [name for name in unused_columns(table) if name not in (*EXTRA_COLUMNS, "case", *ANSWER_COLUMNS)]
    if unused:
        titles = ", ".join(f'"{table.titles[table.positions[name]]}"' for name in unused)
        warn(f"{path}: no projection uses {titles}; `infersweep project --help` lists the columns")
    return table


def _add_table(offered: OfferedAnchors, path: Path) -> None:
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


def _add_rows_one_by_one(offered: OfferedAnchors, path: Path) -> None:
    """One bad row must not cost a file its others."""
    try:
        content = read_json(path)
    except InputError as error:
        offered.refuse(error)
        return
    for number, row in enumerate(content if isinstance(content, list) else [content], start=1):
        try:
            named = with_model(row, UNNAMED)
            for summary in read_rows([named], str(path)).summaries:
                summary.provenance.origin = f"{path} row {number}"
                offered.add(summary)
        except InputError as error:
            offered.rejections.append(Rejection(f"{path} row {number}", error.faults[0].message))


def _add_source(offered: OfferedAnchors, path: Path) -> None:
    if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes} and not path.is_dir():
        return _add_table(offered, path)
    try:
        loaded = load(path)
    except InputError as error:
        if path.suffix.lower() != ".json" or isinstance(error, NewerFormatError):
            raise
        return _add_rows_one_by_one(offered, path)
    if loaded.unread:
        offered.refuse(InputError(*loaded.unread))
    launches = {result.planned.fingerprint: result.launch for result in loaded.results}
    for summary in loaded.summaries:
        if not (summary.projected and path.is_dir()):
            offered.add(summary, launches.get(summary.provenance.fingerprint))
    return None


def read_anchors(paths: Iterable[Path], machines: Machines | None = None) -> OfferedAnchors:
    """Corrupt JSON is a rejection, as is any stray file in a folder. A named table that cannot be read is an error."""
    offered = OfferedAnchors()
    for path in paths:
        if not path.is_dir() or (path / PLAN_FILE).is_file():
            _add_source(offered, path)
            continue
        for source in runs_and_files(path):
            try:
                _add_source(offered, source)
            except InputError as error:
                offered.refuse(error)
    machines = machines or Machines()
    judged = [(anchor, implausibility(anchor, machines)) for anchor in offered.anchors]
    rejections = [Rejection(anchor.name, fault, anchor.at) for anchor, fault in judged if fault]
    return OfferedAnchors([anchor for anchor, fault in judged if not fault], offered.rejections + rejections)


def read_queries(path: Path) -> tuple[Table, list[Query]]:
    table = _read_table(path)
    queries, faults, alike = [], [], _Alike(table)
    for line in table.rows:
        try:
            queries.append(alike.query(line))
        except InputError as error:
            faults += [line.fault(fault.message) for fault in error.faults]
    refuse(faults[:20])
    return table, queries
