"""Rows, InferenceX's wire format for what to run: how an entry becomes them, and how they are compared."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.limits import MIB
from infersweep.core.point import FixedLength, Parallelism
from infersweep.core.yamlfile import Document
from infersweep.plan.configs import Entry
from infersweep.plan.selection import AGENTIC

Row = dict[str, Any]

_AGENTIC_DURATION_S = 3600
_MOST_DRAM_MIB = 2_861_022  # 3 TB: InferenceX's cap, which keeps nodes with more memory comparable
_SIZE_DEFAULTS = {"pp": 1, "dcp-size": 1, "pcp-size": 1}
_EVAL_FIELDS = ("run-eval", "eval-only", "eval-conc", "eval-all-concs")


@dataclass(frozen=True)
class Expanded:
    """A row, with what the wire format does not say about it."""

    row: Row
    config_key: str
    max_conc: int  # the top of its entry's ladder, before any filter or trim

    def with_fields(self, fields: Row) -> "Expanded":
        return replace(self, row=self.row | fields)


def is_multinode(row: Row) -> bool:
    return "prefill" in row


def is_agentic(row: Row) -> bool:
    return "scenario-type" in row


def concs_of(row: Row) -> list[int]:
    return list(row["conc"]) if is_multinode(row) else [row["conc"]]


def recipe_of(row: Row) -> Row:
    """A row apart from its concurrency, which InferenceX calls its recipe."""
    return {name: value for name, value in row.items() if name not in ("conc", "exp-name")}


def curve_of(row: Row) -> str:
    """A key that is equal for rows that differ only in concurrency and eval marks."""
    return json.dumps({name: v for name, v in recipe_of(row).items() if name not in _EVAL_FIELDS}, sort_keys=True)


def parallelism_of(sizes: Row) -> Parallelism:
    """Of a single-node row, a worker, or an entry as written."""
    return Parallelism(
        tp=sizes["tp"],
        pp=sizes.get("pp", 1),
        ep=sizes.get("ep") or 1,
        dcp=sizes.get("dcp-size", 1),
        pcp=sizes.get("pcp-size", 1),
        dp_attention=bool(sizes.get("dp-attn")),
    )


def dram_budget_gb(entry: Entry, runners: Document) -> int:
    """The host memory that one server of an agentic entry may fill: its GPUs' share of the node's."""
    if entry.fields.get("kv-offloading") != "dram":
        return 0
    label = entry.config.fields["runner"]
    node = runners.data.get("hardware", {}).get(label)
    if node is None:
        raise InputError(entry.fault(f'kv-offloading: dram needs "{label}" under hardware in {runners.path}; add it'))
    gpus, per_node = parallelism_of(entry.fields.get("prefill", entry.fields)).gpus, node["gpus-per-node"]
    fits = (per_node % gpus == 0 or gpus % per_node == 0) if entry.multinode else gpus <= per_node
    if not fits:
        need = "divide or be a multiple of" if entry.multinode else "fit in"
        message = f'{gpus} GPUs (tp x pp x pcp-size) must {need} the {per_node} of a "{label}" node; change the sizes'
        raise InputError(entry.fault(message))
    share = Fraction(str(entry.block["dram-utilization"])) * Fraction(min(gpus, per_node), per_node)
    return int(min(node["available-cpu-dram-mib"], _MOST_DRAM_MIB) * MIB * share // 10**9)


def _present(names: Iterable[str], fields: Row) -> Row:
    return {name: fields[name] for name in names if name in fields}


def _deployment_fields(entry: Entry) -> Row:
    config, fields = entry.config.fields, entry.fields
    row = _present(("image", "model", "model-prefix", "precision", "framework", "runner"), config)
    if entry.multinode:
        row |= {role: _SIZE_DEFAULTS | fields[role] for role in ("prefill", "decode")}
    else:
        row |= {"tp": fields["tp"]} | _SIZE_DEFAULTS | _present(_SIZE_DEFAULTS, fields)
        row |= {"ep": fields.get("ep") or 1, "dp-attn": bool(fields.get("dp-attn"))}
    row["spec-decoding"] = fields.get("spec-decoding", "none")
    if entry.multinode or entry.scenario_type != AGENTIC:
        row["disagg"] = config.get("disagg", False)
    return row | _present(("router", "kv-p2p-transfer"), config | fields)


def row_template(entry: Entry, runners: Document) -> Row:
    """What all rows of an entry share."""
    row = _deployment_fields(entry)
    if entry.scenario_type == AGENTIC:
        row |= {"kv-offloading": "none"} | _present(("kv-offloading", "kv-offload-backend"), entry.fields)
        row["total-cpu-dram-gb"] = dram_budget_gb(entry, runners)
        return row | {"duration": _AGENTIC_DURATION_S, "scenario-type": AGENTIC}
    lengths = FixedLength(entry.block["isl"], entry.block["osl"])
    row |= {"isl": lengths.isl, "osl": lengths.osl, "max-model-len": lengths.max_model_len}
    return row | {"exp-name": f"{row['model-prefix']}_{lengths}", "run-eval": False}


def _worker_name(worker: Row) -> str:
    ep = f"ep{worker['ep']}" if worker["ep"] != 1 else ""
    return f"{worker['num-worker']}x{worker['tp']}{ep}{'dpa' if worker['dp-attn'] else ''}"


def _agentic_name(row: Row, conc: int) -> str:
    offload = f"_kvdram-{row['kv-offload-backend']['name']}" if row["kv-offloading"] == "dram" else ""
    if is_multinode(row):
        workers = f"p{_worker_name(row['prefill'])}_d{_worker_name(row['decode'])}"
        return f"{row['model-prefix']}_{workers}_conc{conc}{offload}"
    spec = "" if row["spec-decoding"] == "none" else f"_spec-{row['spec-decoding']}"
    return f"{row['model-prefix']}_tp{row['tp']}_conc{conc}{offload or '_kvnone'}{spec}"


def rows_from(template: Row, concs: Sequence[int], runners: Sequence[str]) -> Iterator[Row]:
    def row(runner: str, conc: int, written: int | list[int]) -> Row:
        name = _agentic_name(template, conc) if is_agentic(template) else template["exp-name"]
        return template | {"runner": runner, "conc": written, "exp-name": name}

    if not is_multinode(template):
        return (row(runner, conc, conc) for conc in concs for runner in runners)
    if is_agentic(template):
        return (row(runner, conc, [conc]) for runner in runners for conc in concs)
    return (template | {"runner": runner, "conc": list(concs)} for runner in runners)
