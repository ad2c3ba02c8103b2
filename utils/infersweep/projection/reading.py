"""Anchors and queries from ordinary results: runs, agg_bmk.json, history files, CSVs, and folders of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from infersweep.core.errors import Fault, InputError, NewerFormatError, refuse
from infersweep.core.files import read_json
from infersweep.core.launch import Launch
from infersweep.core.point import FixedLength, Point
from infersweep.core.result import Result
from infersweep.core.tables import Row, Table, read_table
from infersweep.projection import regime as regimes
from infersweep.projection.gpus import find_gpu
from infersweep.projection.question import Anchor, Build, Layout, Query, Regime, Rejection, Statistic
from infersweep.results import sources
from infersweep.results.aggregate import aggregate
from infersweep.results.flat import record_of_csv
from infersweep.results.records import Record, record_of
from infersweep.results.rows import identity_fields

REQUIRED_COLUMNS = ("model", "hardware", "framework", "precision", "tp", "isl", "osl", "conc")
_UNNAMED = "?"  # the row reader wants a model, and an anchor need not name one
_LARGEST = 10**8  # of a length, a concurrency or a parallel size
_LATENCIES_MS = (1e-6, 1e10)


@dataclass
class Offered:
    """What some inputs hold, before it is checked as curves."""

    anchors: list[Anchor] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)

    def add(self, record: Record, launch: Launch | None = None) -> None:
        if record.identity.workload == "agentic":
            return
        try:
            self.anchors.append(_anchor_of(record, launch))
        except InputError as error:
            self.refuse(error)
        except _UnfitError as error:
            self.rejections.append(Rejection(record.origin, str(error), _query_of(record, None)))

    def refuse(self, error: InputError) -> None:
        for fault in error.faults:
            self.rejections.append(Rejection(str(fault).removesuffix(f": {fault.message}"), fault.message))


class _UnfitError(Exception):
    """A well-formed row that is no measurement to stand on."""


def _settings(record: Record, launch: Launch | None) -> regimes.Settings | None:
    return regimes.settings_of_launch(launch) if launch else regimes.settings_of_command(record.command)


def _gpu_name(record: Record) -> str:
    """A runner label ends in its fleet, but in a table `rtx-4090` and `rtx-5090` are two GPUs."""
    hardware, named = record.identity.hardware, record.runner.lower()
    if "+" not in hardware and (gpu := find_gpu(named)):
        return gpu.name
    return named if any(map(str.isdigit, named)) and not any(map(str.isdigit, hardware)) else hardware


def _regime_of(record: Record, settings: regimes.Settings | None) -> Regime:
    identity, names = record.identity, (record.checkpoint, str(record.row.get("infmax_model_prefix") or ""))
    regime = Regime(
        models=tuple(name for name in names if name not in ("", _UNNAMED)),
        engine=identity.framework or None,
        gpu=_gpu_name(record),
        precision=identity.precision or None,
        speculation=identity.spec if record.row.get("spec_decoding") else None,
        disaggregated=Layout.of(record.topology).prefill is not None,
    )
    extra = record.extra
    stated = {axis: str(extra[axis]).lower() for axis in regimes.LAUNCH_AXES if extra.get(axis)}
    regime = regimes.with_launch(regime, settings)
    return regime._replace(**stated) if stated else regime  # type: ignore[arg-type]


def _layout_of(record: Record) -> Layout:
    layout, gpus = Layout.of(record.topology), record.identity.gpus
    if layout.decode.ep > layout.decode.gpus:  # some rows give DP attention's TP of 1, and the width as EP
        layout = layout._replace(decode=replace(layout.decode, tp=layout.decode.ep))
    if layout.prefill and layout.prefill.ep > layout.prefill.gpus:
        layout = layout._replace(prefill=replace(layout.prefill, tp=layout.prefill.ep))
    if layout.prefill:
        return layout._replace(gpus=gpus, prefill_workers=max(layout.prefill_workers, 1))
    return layout._replace(gpus=max(gpus, layout.decode.gpus), workers=max(gpus // layout.decode.gpus, 1))


def _query_of(record: Record, settings: regimes.Settings | None) -> Query:
    layout = _layout_of(record)
    for name, size in (("isl", record.isl), ("osl", record.osl), ("conc", record.identity.conc), ("tp", layout.gpus)):
        if not 0 < size <= _LARGEST:
            raise InputError(Fault(record.origin, None, f"{name} is {size or 'missing'}; give 1 to {_LARGEST:,}"))
    build, case = Build(record.image, record.date[:10]), str(record.extra.get("case", ""))
    return Query(_regime_of(record, settings), layout, record.isl, record.osl, record.identity.conc, build, case)


def _anchor_of(record: Record, launch: Launch | None) -> Anchor:
    settings, metrics, extra = _settings(record, launch), record.metrics, record.extra
    query = _query_of(record, settings)
    if not record.measured:
        raise _UnfitError("it is projected, not measured" if record.valid else f"it is invalid ({record.reasons[0]})")
    tpot, ttft = (metrics.get(f"mean_{name}") or metrics.get(f"median_{name}") for name in ("tpot", "ttft"))
    if not tpot:
        raise _UnfitError("it has no TPOT above zero (mean_tpot_ms or median_tpot_ms)")
    if not all(_LATENCIES_MS[0] < 1000 * latency < _LATENCIES_MS[1] for latency in (tpot, ttft or tpot)):
        raise _UnfitError("its latencies are beyond belief")
    statistic: Statistic = "mean" if f"mean_{'ttft' if ttft else 'tpot'}" in metrics else "median"
    return Anchor(
        at=query,
        name=record.origin,
        tpot_ms=1000 * metrics.get(f"{statistic}_tpot", tpot),
        ttft_ms=ttft and 1000 * ttft,
        statistic=statistic,
        tput_per_gpu=metrics.get("tput_per_gpu"),
        dummy_weights=str(extra.get("weights")).lower() == "dummy" or regimes.has_dummy_weights(settings),
        offline=str(extra.get("mode")).lower() == "offline",
        source=str(extra.get("source", "")),
    )


def _record_of_line(line: Row) -> Record:
    if not (line.whole("tp") or line.whole("prefill_tp")):
        raise InputError(line.fault(f'tp is "{line.text("tp")}"; give a tensor-parallel size of 1 or more'))
    return record_of_csv(line)


def _add_table(offered: Offered, path: Path) -> None:
    table = read_table(path, REQUIRED_COLUMNS, ragged=True)
    model = table.positions["model"]
    for line in table.rows:
        if len(line.cells) > model and not line.cells[model]:
            line.cells[model] = _UNNAMED
        try:
            if any(line.cells[len(table.header) :]):
                raise InputError(line.fault("has more cells than the header"))
            offered.add(_record_of_line(line))
        except InputError as error:
            offered.refuse(error)


def _add_rows_one_by_one(offered: Offered, path: Path) -> None:
    """One bad row must not cost a file its others."""
    content = read_json(path)
    for number, row in enumerate(content if isinstance(content, list) else [content], start=1):
        try:
            named = {"model": _UNNAMED} | row if isinstance(row, dict) and "hw" in row else row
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


def read_anchors(paths: Iterable[Path]) -> Offered:
    """A file that cannot be read is an error if it was named, and a rejection if it only lay in a named folder."""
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
    return offered


def read_queries(path: Path) -> tuple[Table, list[Query]]:
    table = read_table(path, REQUIRED_COLUMNS)
    queries, faults = [], []
    for line in table.rows:
        try:
            record = _record_of_line(line)
            queries.append(_query_of(record, _settings(record, None)))
        except InputError as error:
            faults += [line.fault(fault.message.replace("is not a result row: it ", "")) for fault in error.faults]
    refuse(faults[:20])
    return table, queries


def anchors_of_results(results: Sequence[Result]) -> Offered:
    offered, by_fingerprint = Offered(), {result.planned.fingerprint: result for result in results}
    for row in aggregate(results):
        result = by_fingerprint[row["infersweep"]["fingerprint"]]
        offered.add(record_of(row, str(result.planned.point)), result.launch)
    return offered


def query_of_point(point: Point, launch: Launch | None) -> Query | None:
    """None for a point without fixed lengths."""
    if not isinstance(point.workload, FixedLength):
        return None
    return _query_of(record_of(identity_fields(point), str(point)), regimes.settings_of_launch(launch))
