"""A summary as one flat line, with latencies in milliseconds: our CSVs and DataFrame, and tables that people typed."""

import math
import re
import zlib
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.load import NUMERIC_SHAPE, OPTIONAL_SHAPE, SHAPE_FIELDS
from infersweep.core.metrics import BY_COLUMN, IMAGES, METRICS, OWN_METRICS, names_in
from infersweep.core.point import DIFFUSION_SIZES, MultiNode, Parallelism
from infersweep.core.summary import Summary
from infersweep.core.tables import Row, Table, format_csv
from infersweep.core.workloads import SHORT_REPLAY, WORKLOADS, Agentic, FixedLength
from infersweep.formats.agg_row import POWER_SCHEMA_VERSION, read_row, row_hash
from infersweep.formats.extension import KEY
from infersweep.formats.fields import date_in
from infersweep.formats.point_fields import ROLES

_LATENCIES, _INTERACTIVITIES = names_in("latency"), names_in("interactivity")
# The figures of the first release keep their places, in the columns and in the checksum. Further ones follow.
_FIRST_THROUGHPUTS, _FIRST_POWERS = names_in("throughput")[:3], names_in("power")[:3]
_FIRST_FIGURES = (*_FIRST_THROUGHPUTS, *_LATENCIES, *_FIRST_POWERS)
_FURTHER_FIGURES = tuple(name for name in METRICS if name not in (*_FIRST_FIGURES, *_INTERACTIVITIES))
_FIGURES = (*_FIRST_FIGURES, *_FURTHER_FIGURES)
_RIG_FIELDS = ("device", "method_version")


# The titles that people give to columns, by our names for them.
_SPELLINGS = {
    "hardware": ("gpu", "gpu_type"),
    "framework": ("engine",),
    "conc": ("concurrency", "max_concurrency"),
    "isl": ("input_len", "input_length"),
    "osl": ("output_len", "output_length"),
    "gpus": ("gpu_count",),
    "infmax_model_prefix": ("model_prefix",),
    "range_ratio": ("random_range_ratio",),
    "prefix_len": ("random_prefix_len",),
    "tput_per_gpu": ("throughput_per_gpu", "tok_s_gpu"),
    "output_tput_per_gpu": ("output_throughput_per_gpu",),
    "input_tput_per_gpu": ("input_throughput_per_gpu",),
}
_SIZE_SPELLINGS = {
    "tp": ("tp_size", "tensor_parallel_size"),
    "ep": ("ep_size", "expert_parallel_size"),
    "pp": ("pp_size", "pipeline_parallel_size"),
    "dcp_size": ("dcp",),
    "pcp_size": ("pcp",),
    "dp_attention": ("dp_attn", "dpa"),
}
_NAMES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
_NAMES |= {
    role + spelling: role + name
    for role in ("", "prefill_", "decode_")
    for name, others in _SIZE_SPELLINGS.items()
    for spelling in (name, *others)
}
_NAMES |= {name: name for name in (*_INTERACTIVITIES, *_FIRST_POWERS)}
_WORDS = {"p50": "median", "avg": "mean", "average": "mean", "e2e": "e2el", "interactivity": "intvty"}
_LATENCY_UNITS = {"": "", "s": "", "sec": "", "seconds": "", "ms": "_ms", "msec": "_ms", "milliseconds": "_ms"}
_TOKEN_RATE = re.compile(r"_tok(en)?s?_(per_)?s(ec)?(_(per_)?(gpu|user))?$")
_TOKEN_COUNT = re.compile(r"_tokens$")


def _latency(words: Sequence[str]) -> str | None:
    """A statistic and a latency in either order, and perhaps a unit."""
    unit = _LATENCY_UNITS.get("_".join(words[2:]))
    names = ("_".join(words[:2]), "_".join(words[1::-1]))
    return None if unit is None else next((name + unit for name in names if name in _LATENCIES), None)


@lru_cache(maxsize=4096)
def _our_name(column: str) -> str:
    typed = re.findall(r"[\w.]+", column.replace("_", " "))
    words = [_WORDS.get(word, word) for word in typed]
    if latency := _latency([word for word in words if word != "latency"]):
        return latency
    rate = _TOKEN_RATE.sub("", "_".join(words))
    if _NAMES.get(rate) in (*_FIRST_THROUGHPUTS, *_INTERACTIVITIES):
        return _NAMES[rate]
    return _NAMES.get(_TOKEN_COUNT.sub("", "_".join(typed)), column)


def column_names(header: Sequence[str]) -> list[str]:
    """`median tpot (ms)` gives `median_tpot_ms`. A column keeps its name where another already has the new one."""
    taken = {*header, *(["hardware"] if "hw" in header else [])}
    names = []
    for column in header:
        name = _our_name(column)
        names.append(column if name in taken else name)
        taken.add(name)
    return names


_SIZES = ("tp", "ep", "pp", "dcp_size", "pcp_size")
# A column and the field of a row that it fills. A CSV made from agg_bmk.json has the fields' own names.
_RENAMED = {"hardware": "hw", "spec": "spec_decoding", "version": "image", "gpus": "num_gpus", "offload": "offloading"}
_TEXTS = {"model", "infmax_model_prefix", "framework", "precision", "scenario_type", "prefill_hw", "decode_hw"}
_TEXTS |= {"hw", "spec_decoding", "image", "offloading", "mtp"}
_FLAGS = {"disagg", "is_multinode", "dp_attention", "prefill_dp_attention", "decode_dp_attention"}
_WHOLES = {prefix + size for prefix in ("", "prefill_", "decode_") for size in _SIZES}
_WHOLES |= {"isl", "osl", "conc", "num_gpus", "power_metric_schema_version", "power_valid", *DIFFUSION_SIZES}
_WHOLES |= {name for role in ROLES for name in (f"{role}_num_workers", f"num_{role}_gpu")}
_DERIVED = {*_INTERACTIVITIES, "layout", "estimated_tput_per_gpu", "whole_output_tput_per_gpu", "repeats", "origin"}
_DERIVED |= {"load", "rig"}
_OWN = {"valid", "projected", "verdict", "reasons", "config_key", "command", "checkpoint", "runner", "workload", "date"}
_OWN |= {"row_id", "warnings", *NUMERIC_SHAPE, *_RIG_FIELDS}
_EXPORTED = {"method", "varied", "data"}  # ours only in a table that we wrote
_VERDICTS = ("valid", "invalid", "projected", "unchecked", "")
_NAMED_WORKLOAD = re.compile(
    "|".join(f"{name}-.+" for name, spec in WORKLOADS.items() if spec not in (FixedLength, Agentic))
)
_LENGTHS = re.compile(r"(\d{1,9})(k)?[_/]?(?<!\d)(\d{1,9})(k)?")


def is_results_header(names: Sequence[str]) -> bool:
    return "conc" in names and "model" in names


def has_figures(names: Sequence[str]) -> bool:
    return any(name.removesuffix("_ms") in (*_FIRST_FIGURES, IMAGES.throughput) for name in names)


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
        if column in BY_COLUMN and BY_COLUMN[column].is_duration:
            readers.append((place, column, BY_COLUMN[column].name, _seconds))
    return readers


@lru_cache(maxsize=16)
def _extra_columns(header: tuple[str, ...]) -> list[str]:
    known = {column for _, column, _, _ in _readers(header)} | _OWN
    known |= (
        _DERIVED | _EXPORTED
        if "row_id" in header
        else _DERIVED - {"load", "rig", *(() if "tp" in header else ["layout"])}
    )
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
        for name in NUMERIC_SHAPE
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
    own |= {
        "finished_at": date_in(line.text("date"), line),
        "projected": line.flag("projected") or verdict == "projected",
    }
    own |= {"short": line.text("workload") == SHORT_REPLAY, "load": _load(line)}
    if "row_id" in line.table.positions:
        own["load"] |= {"method": line.text("method")} if line.text("method") else {}
        own |= {"varied": line.text("varied"), "prompts": line.text("data") and {"sha256": line.text("data")}}
    own["workload"] = _NAMED_WORKLOAD.fullmatch(line.text("workload")) and line.text("workload")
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
        return {"scenario_type": Agentic.scenario}
    if workload in ("", "unknown") or _NAMED_WORKLOAD.fullmatch(workload) or (line.text("isl") and line.text("osl")):
        return {}
    if not (named := _LENGTHS.fullmatch(workload)):
        raise InputError(line.fault(f'workload is "{workload[:40]}"; write it as 8k1k or 2000_500, or add isl and osl'))
    return {"isl": int(named[1]) * (1024 if named[2] else 1), "osl": int(named[3]) * (1024 if named[4] else 1)}


def read_line(line: Row) -> Summary:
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
    row[KEY] = _own_fields(line)
    if own := {name: row.pop(name) for name in OWN_METRICS if name in row}:
        row[KEY]["metrics"] = own
    summary = read_row(row, line.where)
    original, _, seal = line.text("row_id").partition("-")
    if seal and seal == _seal(summary):
        row[KEY]["copy_of"] = summary.provenance.copy_of = original
    return summary


def _seal(summary: Summary) -> str:
    """A checksum of what a CSV keeps of a row. While it holds, the line is a copy of the row that `row_id` names."""
    # Single precision hides the change of unit, and the last digits that a spreadsheet cuts off.
    sealed = dict.fromkeys((*_FIRST_FIGURES, summary.key.work.throughput, summary.key.work.energy))
    figures = array("f", [summary.metrics[name] for name in sealed if name in summary.metrics])
    point = (value for name, value in summary.key._asdict().items() if name != "rig" and (value or name != "load"))
    labels = (*point, summary.date, summary.provenance.image, summary.provenance.config_key, summary.verdict)
    return f"{zlib.crc32(ascii(labels).encode() + figures.tobytes()):08x}"


def _sizes(sizes: Parallelism | None, prefix: str = "") -> dict[str, Any]:
    values = (sizes.tp, sizes.ep, sizes.pp, sizes.dcp, sizes.pcp, sizes.dp_attention) if sizes else (None,) * 6
    return {prefix + name: value for name, value in zip((*_SIZES, "dp_attention"), values, strict=True)}


def _layout_columns(summary: Summary) -> dict[str, Any]:
    nodes = summary.topology
    if not isinstance(nodes, MultiNode):
        return {"disagg": False, **_sizes(nodes), **nodes.diffusion_sizes}
    columns = {"disagg": nodes.disagg, **_sizes((nodes.decode if nodes.decode.workers else nodes.prefill).parallelism)}
    columns |= _sizes(nodes.prefill.parallelism, "prefill_")
    for name, role in zip(ROLES, (nodes.prefill, nodes.decode), strict=True):
        columns |= {f"{name}_num_workers": role.workers, f"{name}_hw": role.hardware}
        columns[f"num_{name}_gpu"] = role.gpus
    return columns


def setup_columns(summary: Summary) -> dict[str, Any]:
    """The lengths, the layout, the load's shape and the rig, as `read_line` takes them back."""
    columns = {"isl": summary.isl or None, "osl": summary.osl or None, **_layout_columns(summary)}
    unusual = {name: value for name, value in summary.conditions.items() if value != OPTIONAL_SHAPE.get(name)}
    return columns | {name: "inf" if value == math.inf else value for name, value in unusual.items()}


def _figure_columns(summary: Summary) -> dict[str, Any]:
    columns: dict[str, Any] = {"estimated_tput_per_gpu": summary.estimated_tput_per_gpu}
    for name, value in summary.metrics.items():
        metric = METRICS[name]
        columns[metric.column] = float(f"{value * metric.column_scale:.15g}") if metric.is_duration else value
        if metric.group == "power":
            columns["power_metric_schema_version"] = POWER_SCHEMA_VERSION
    if "output_tput_per_gpu" in summary.metrics:
        columns["whole_output_tput_per_gpu"] = summary.output_throughput
    return columns


_FIRST_COLUMNS = (
    *_FIRST_THROUGHPUTS,
    *("whole_output_tput_per_gpu", "estimated_tput_per_gpu"),
    *(METRICS[name].column for name in (*_INTERACTIVITIES, *_LATENCIES, *_FIRST_POWERS)),
)
_FURTHER_COLUMNS = tuple(METRICS[name].column for name in _FURTHER_FIGURES)
FIGURE_COLUMNS = (*_FIRST_COLUMNS, *_FURTHER_COLUMNS)
COLUMNS = (
    *("model", "hardware", "framework", "precision", "spec", "workload", "isl", "osl", "conc", "layout", "gpus"),
    *("verdict", "valid", "projected", "reasons", "repeats"),
    *_FIRST_COLUMNS,
    *("power_metric_schema_version", "disagg", "offload", *_sizes(None), *_sizes(None, "prefill_")),
    *(name for role in ROLES for name in (f"{role}_num_workers", f"num_{role}_gpu", f"{role}_hw")),
    *("checkpoint", "runner", "version", "date", "config_key", "command", "origin", "row_id"),
    *("warnings", "load", "rig", *(name for name in SHAPE_FIELDS if name not in OPTIONAL_SHAPE), *_RIG_FIELDS),
    *_FURTHER_COLUMNS,
)


def flatten(summary: Summary) -> dict[str, Any]:
    """Every one of COLUMNS, None where the row lacks it, and then a CSV's extra columns."""
    columns = dict.fromkeys(COLUMNS) | summary.key._asdict() | setup_columns(summary) | _figure_columns(summary)
    columns |= {
        "verdict": summary.verdict,
        "valid": summary.valid,
        "projected": summary.projected,
        "reasons": "; ".join(map(str, summary.reasons)),
        "warnings": "; ".join(map(str, summary.warnings)),
        "repeats": len(summary.throughputs) or 1,
        "checkpoint": summary.provenance.checkpoint,
        "runner": summary.provenance.runner,
        "version": summary.provenance.image,
        "date": summary.date,
        "config_key": summary.provenance.config_key,
        "command": summary.provenance.command,
        "origin": summary.provenance.origin,
        "row_id": f"{row_hash(summary).hex()}-{_seal(summary)}",
    }
    return columns | {name: text for name, text in (summary.settings | summary.extra).items() if name not in columns}


def flat_csv(lines: Sequence[dict[str, Any]]) -> str:
    header = list(dict.fromkeys([*COLUMNS, *(name for line in lines for name in line)]))
    return format_csv(header, ([line.get(name) for name in header] for line in lines))
