"""A record as one flat line, with latencies in milliseconds: the form of our CSVs and of the DataFrame."""

import math
import re
import zlib
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.point import MultiNode, Parallelism
from infersweep.core.tables import Row, Table, format_csv
from infersweep.results.reading.conditions import LOAD_FIELDS, RIG_FIELDS
from infersweep.results.reading.identity import SHORT_REPLAY, whole_in
from infersweep.results.reading.metrics import (
    COMPARABLE_POWER_SCHEMA,
    INTERACTIVITY_FIELDS,
    LATENCY_FIELDS,
    POWER_FIELDS,
    THROUGHPUT_FIELDS,
)
from infersweep.results.reading.records import Record, date_in, record_of

_SIZES = ("tp", "ep", "pp", "dcp_size", "pcp_size")
_ROLES = ("prefill", "decode")
# A column and the field of a row that it fills. A CSV made from agg_bmk.json has the fields' own names.
_RENAMED = {"hardware": "hw", "spec": "spec_decoding", "version": "image", "gpus": "num_gpus", "offload": "offloading"}
_TEXTS = {"model", "infmax_model_prefix", "framework", "precision", "scenario_type", "prefill_hw", "decode_hw"}
_TEXTS |= {"hw", "spec_decoding", "image", "offloading", "mtp"}
_FLAGS = {"disagg", "is_multinode", "dp_attention", "prefill_dp_attention", "decode_dp_attention"}
_WHOLES = {prefix + size for prefix in ("", "prefill_", "decode_") for size in _SIZES}
_WHOLES |= {"isl", "osl", "conc", "num_gpus", "power_metric_schema_version", "power_valid"}
_WHOLES |= {name for role in _ROLES for name in (f"{role}_num_workers", f"num_{role}_gpu")}
_FIGURES = {*THROUGHPUT_FIELDS, *LATENCY_FIELDS, *POWER_FIELDS}
_DERIVED = {*INTERACTIVITY_FIELDS, "layout", "estimated_tput_per_gpu", "whole_output_tput_per_gpu", "repeats", "origin"}
_DERIVED |= {"load", "rig"}
_OWN = {"valid", "projected", "verdict", "reasons", "config_key", "command", "checkpoint", "runner", "workload", "date"}
_OWN |= {"row_id", "warnings", *LOAD_FIELDS, *RIG_FIELDS}
_VERDICTS = ("valid", "invalid", "projected", "unchecked", "")
_LENGTHS = re.compile(r"(\d{1,9})(k)?[_/]?(?<!\d)(\d{1,9})(k)?")


def is_results_header(names: Sequence[str]) -> bool:
    return "conc" in names and "model" in names


def has_figures(names: Sequence[str]) -> bool:
    return any(name.removesuffix("_ms") in _FIGURES for name in names)


@lru_cache(maxsize=16)
def _readers(header: tuple[str, ...]) -> list[tuple[int, str, str, Any]]:
    """Each column that fills a field: its place, its name, that field, and how its cell is read."""
    kinds = ((_TEXTS, Row.text), (_FLAGS, Row.flag), (_WHOLES, Row.whole), (_FIGURES, Row.number))
    readers: list[tuple[int, str, str, Any]] = []
    for place, column in enumerate(header):
        name = _RENAMED.get(column, column)
        readers += [(place, column, name, read) for names, read in kinds if name in names]
        if column in ("mean_intvty", "median_intvty") and not any("tpot" in other for other in header):
            readers.append((place, column, column, Row.number))
        if column.endswith("_ms") and column[:-3] in LATENCY_FIELDS:
            readers.append((place, column, column[:-3], _seconds))
    return readers


@lru_cache(maxsize=16)
def _extra_columns(header: tuple[str, ...]) -> list[str]:
    known = {column for _, column, _, _ in _readers(header)} | _OWN
    known |= _DERIVED if "row_id" in header else _DERIVED - {"load", "rig", *(() if "tp" in header else ["layout"])}
    return [column for column in header if column and column not in known]


def unused_columns(table: Table) -> list[str]:
    return _extra_columns(table.header)


def _seconds(line: Row, column: str) -> float | None:
    milliseconds = line.number(column, unit="ms")
    return None if milliseconds is None else milliseconds / 1000


def _load(line: Row) -> dict[str, Any]:
    """What the line states of its load's shape. A closed loop's rate is `inf`."""
    load = {
        name: "inf" if line.text(name).lower() in ("inf", "infinity") else line.number(name)
        for name in LOAD_FIELDS
        if line.text(name)
    }
    if load.get("prefix_len"):
        load["prefix_len"] = line.whole("prefix_len")
    return {name: value for name, value in load.items() if value is not None}


def _own_fields(line: Row) -> dict[str, Any]:
    """The `infersweep` object, so that an invalid or projected row is still one after a trip through a CSV."""
    if (verdict := line.text("verdict").lower()) not in _VERDICTS:
        choices = ", ".join(filter(None, _VERDICTS))
        raise InputError(line.fault(f'verdict is "{line.text("verdict")[:40]}"; write one of {choices}'))
    own: dict[str, Any] = {name: line.text(name) for name in ("config_key", "command", "reasons", "warnings")}
    own |= {"finished_at": date_in(line), "projected": line.flag("projected") or verdict == "projected"}
    own |= {"short": line.text("workload") == SHORT_REPLAY, "load": _load(line)}
    own["method_version"] = line.whole("method_version")
    own["environment"] = (device := line.text("device")) and {"hardware": device}
    own["extra"] = {column: line.text(column) for column in unused_columns(line.table)}
    own = {name: value for name, value in own.items() if value}
    if line.flag("valid") is False or verdict in ("valid", "invalid"):
        own["valid"] = line.flag("valid") is not False and verdict != "invalid"
    return own


def _lengths(line: Row) -> dict[str, Any]:
    """Those that a line's `workload` names, as `8k1k` and `2000_500` do."""
    workload = line.text("workload").lower()
    if workload.startswith("agentic"):
        return {"scenario_type": "agentic-coding"}
    if workload in ("", "unknown") or (line.text("isl") and line.text("osl")):
        return {}
    if not (named := _LENGTHS.fullmatch(workload)):
        raise InputError(line.fault(f'workload is "{workload[:40]}"; write it as 8k1k or 2000_500, or add isl and osl'))
    return {"isl": int(named[1]) * (1024 if named[2] else 1), "osl": int(named[3]) * (1024 if named[4] else 1)}


def record_of_csv(line: Row) -> Record:
    """One line of a table. It may lack figures, as a question for the projector does, and is then invalid."""
    cells, width = line.cells, len(line.cells)
    row = {
        name: value
        for place, column, name, read in _readers(line.table.header)
        if place < width and cells[place] and (value := read(line, column)) is not None
    }
    if checkpoint := line.text("checkpoint"):
        row |= {"infmax_model_prefix": line.text("model"), "model": checkpoint}
    if runner := line.text("runner"):
        row["hw"] = runner
    row = _lengths(line) | row
    if "prefill_tp" in row or row.get("disagg"):  # the plain columns then describe the decode side
        decode = {f"decode_{name}": row.pop(name) for name in (*_SIZES, "dp_attention") if name in row}
        row = {"prefill_tp": decode.get("decode_tp", 1), "is_multinode": True} | decode | row
    row["infersweep"] = _own_fields(line)
    record = record_of(row, line.where)
    original, _, seal = line.text("row_id").partition("-")
    if seal and seal == _seal(record):
        row["infersweep"]["copy_of"] = original
    return record


def _seal(record: Record) -> str:
    """A checksum of what a CSV keeps of a row. While it holds, the line is a copy of the row that `row_id` names."""
    # Single precision hides the change of unit, and the last digits that a spreadsheet cuts off.
    figures = array("f", [value for name, value in record.metrics.items() if name in _FIGURES])
    point = (value for name, value in record.identity._asdict().items() if name != "rig" and (value or name != "load"))
    labels = (*point, record.date, record.image, record.config_key, record.verdict)
    return f"{zlib.crc32(ascii(labels).encode() + figures.tobytes()):08x}"


def _sizes(sizes: Parallelism | None, prefix: str = "") -> dict[str, Any]:
    values = (sizes.tp, sizes.ep, sizes.pp, sizes.dcp, sizes.pcp, sizes.dp_attention) if sizes else (None,) * 6
    return {prefix + name: value for name, value in zip((*_SIZES, "dp_attention"), values, strict=True)}


def _layout_columns(record: Record) -> dict[str, Any]:
    nodes = record.topology
    if not isinstance(nodes, MultiNode):
        return {"disagg": False, **_sizes(nodes)}
    columns = {"disagg": nodes.disagg, **_sizes((nodes.decode if nodes.decode.workers else nodes.prefill).parallelism)}
    columns |= _sizes(nodes.prefill.parallelism, "prefill_")
    for name, role in zip(_ROLES, (nodes.prefill, nodes.decode), strict=True):
        columns |= {f"{name}_num_workers": role.workers, f"{name}_hw": role.hardware}
        columns[f"num_{name}_gpu"] = whole_in(record.row, f"num_{name}_gpu", role.gpus)
    return columns


def _figure_columns(record: Record) -> dict[str, Any]:
    metrics = record.metrics
    columns: dict[str, Any] = {
        f"{name}_ms": float(f"{metrics[name] * 1000:.15g}") for name in LATENCY_FIELDS if name in metrics
    }
    columns |= {name: value for name, value in metrics.items() if name not in LATENCY_FIELDS}
    columns["estimated_tput_per_gpu"] = record.estimated_tput_per_gpu
    if "output_tput_per_gpu" in metrics:
        columns["whole_output_tput_per_gpu"] = record.output_throughput
    if any(name in metrics for name in POWER_FIELDS):
        columns["power_metric_schema_version"] = COMPARABLE_POWER_SCHEMA
    return columns


FIGURE_COLUMNS = (
    *THROUGHPUT_FIELDS,
    *("whole_output_tput_per_gpu", "estimated_tput_per_gpu"),
    *INTERACTIVITY_FIELDS,
    *(f"{name}_ms" for name in LATENCY_FIELDS),
    *POWER_FIELDS,
)
COLUMNS = (
    *("model", "hardware", "framework", "precision", "spec", "workload", "isl", "osl", "conc", "layout", "gpus"),
    *("verdict", "valid", "projected", "reasons", "repeats"),
    *FIGURE_COLUMNS,
    *("power_metric_schema_version", "disagg", "offload", *_sizes(None), *_sizes(None, "prefill_")),
    *(name for role in _ROLES for name in (f"{role}_num_workers", f"num_{role}_gpu", f"{role}_hw")),
    *("checkpoint", "runner", "version", "date", "config_key", "command", "origin", "row_id"),
    *("warnings", "load", "rig", *LOAD_FIELDS, *RIG_FIELDS),
)


def flatten(record: Record) -> dict[str, Any]:
    """Every one of COLUMNS, None where the row lacks it, and then a CSV's extra columns."""
    columns = dict.fromkeys(COLUMNS) | record.identity._asdict() | _layout_columns(record) | _figure_columns(record)
    columns |= {
        "isl": record.isl or None,
        "osl": record.osl or None,
        "verdict": record.verdict,
        "valid": record.valid,
        "projected": record.projected,
        "reasons": "; ".join(record.reasons),
        "warnings": "; ".join(record.warnings),
        "repeats": len(record.repeats("tput_per_gpu")) or 1,
        "checkpoint": record.checkpoint,
        "runner": record.runner,
        "version": record.image,
        "date": record.date,
        "config_key": record.config_key,
        "command": record.command,
        "origin": record.origin,
        "row_id": f"{record.key.hex()}-{_seal(record)}",
    }
    columns |= {name: "inf" if value == math.inf else value for name, value in record.conditions.items()}
    return columns | {name: text for name, text in (record.settings | record.extra).items() if name not in columns}


def flat_csv(lines: Sequence[dict[str, Any]]) -> str:
    header = list(dict.fromkeys([*COLUMNS, *(name for line in lines for name in line)]))
    return format_csv(header, ([line.get(name) for name in header] for line in lines))
