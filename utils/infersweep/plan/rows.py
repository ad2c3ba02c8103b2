"""How a search-space entry becomes matrix rows: its concurrencies, and the fields that they share."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from infersweep.core.errors import InputError
from infersweep.core.limits import MIB
from infersweep.core.load import NO_LIMIT
from infersweep.core.point import DIFFUSION_SIZES
from infersweep.core.workloads import Agentic
from infersweep.core.yamlfile import Document
from infersweep.formats.matrix_row import (
    ARRIVAL_LADDERS,
    RowFields,
    is_agentic,
    is_multinode,
    parallelism_of,
    workload_in,
    workload_row_fields,
)
from infersweep.plan.configs import Entry
from infersweep.plan.selection import AGENTIC, Selection


def _ladder(start: int, end: int, step: int) -> list[int]:
    values = []
    while start < end:
        values.append(start)
        start *= step
    return [*values, end]


def written_concs(entry: Entry, step: int = 2) -> list[int]:
    fields = entry.fields
    if not {"conc-list", "conc-start"} & fields.keys():  # arrivals alone make its load
        return [NO_LIMIT]
    return list(fields.get("conc-list") or _ladder(fields["conc-start"], fields["conc-end"], step))


def selected_concs(entry: Entry, selection: Selection) -> list[int]:
    """`--min-conc` and `--max-conc` act in InferenceX's three ways, by the kind of entry."""
    low, high, fields = selection.min_conc, selection.max_conc, entry.fields
    written = written_concs(entry, selection.step_size)
    if written == [NO_LIMIT]:
        return [] if selection.concs else written
    values = [
        conc
        for conc in (*written, *(conc for conc in selection.added_concs if conc not in written))
        if (low is None or conc >= low) and (not selection.concs or conc in selection.concs)
    ]
    within = [conc for conc in values if high is None or conc <= high]
    if entry.scenario_type == AGENTIC or (low is None and high is None):
        return within
    if not values or any(bound is not None and bound <= 0 for bound in (low, high)):
        return []
    if entry.multinode or "conc-list" in fields:
        return within or [high or 0]
    end = fields["conc-end"]
    return _ladder(max(fields["conc-start"], low or 0), min(end, high or end), selection.step_size)


_MAX_DRAM_MIB = 2_861_022  # 3 TB: InferenceX's cap, which keeps nodes with more memory comparable
_SIZE_DEFAULTS = {"pp": 1, "dcp-size": 1, "pcp-size": 1}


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
    return int(min(node["available-cpu-dram-mib"], _MAX_DRAM_MIB) * MIB * share // 10**9)


def _present(names: Iterable[str], fields: RowFields) -> RowFields:
    return {name: fields[name] for name in names if name in fields}


def _deployment_fields(entry: Entry) -> RowFields:
    config, fields = entry.config.fields, entry.fields
    row = _present(("image", "model", "model-prefix", "precision", "framework", "runner"), config)
    if entry.multinode:
        row |= {role: _SIZE_DEFAULTS | fields[role] for role in ("prefill", "decode")}
    else:
        row |= {"tp": fields["tp"]} | _SIZE_DEFAULTS | _present((*_SIZE_DEFAULTS, *DIFFUSION_SIZES), fields)
        row |= {"ep": fields.get("ep") or 1, "dp-attn": bool(fields.get("dp-attn"))}
    row["spec-decoding"] = fields.get("spec-decoding", "none")
    if entry.multinode or entry.scenario_type != AGENTIC:
        row["disagg"] = config.get("disagg", False)
    return row | _present(("router", "kv-p2p-transfer"), config | fields)


def row_template(entry: Entry, runners: Document) -> RowFields:
    """What all rows of an entry share."""
    row = _deployment_fields(entry)
    if entry.scenario_type == AGENTIC:
        row |= {"kv-offloading": "none"} | _present(("kv-offloading", "kv-offload-backend"), entry.fields)
        row["total-cpu-dram-gb"] = dram_budget_gb(entry, runners)
        return row | {"duration": Agentic.duration_s, "scenario-type": AGENTIC}
    workload = workload_in(entry.block, entry.scenario_type)
    return row | workload_row_fields(workload) | {"exp-name": f"{row['model-prefix']}_{workload}", "run-eval": False}


def with_arrivals(template: RowFields, entry: Entry) -> list[RowFields]:
    """Make a template for each request rate or time scale that the entry lists."""
    rungs = [{field: value} for ladder, field in ARRIVAL_LADDERS.items() for value in entry.fields.get(ladder, ())]
    return [template | rung for rung in rungs or [{}]]


def _worker_name(worker: RowFields) -> str:
    ep = f"ep{worker['ep']}" if worker["ep"] != 1 else ""
    return f"{worker['num-worker']}x{worker['tp']}{ep}{'dpa' if worker['dp-attn'] else ''}"


def _agentic_name(row: RowFields, conc: int) -> str:
    offload = f"_kvdram-{row['kv-offload-backend']['name']}" if row["kv-offloading"] == "dram" else ""
    if is_multinode(row):
        workers = f"p{_worker_name(row['prefill'])}_d{_worker_name(row['decode'])}"
        return f"{row['model-prefix']}_{workers}_conc{conc}{offload}"
    spec = "" if row["spec-decoding"] == "none" else f"_spec-{row['spec-decoding']}"
    return f"{row['model-prefix']}_tp{row['tp']}_conc{conc}{offload or '_kvnone'}{spec}"


def rows_from(template: RowFields, concs: Sequence[int], runners: Sequence[str]) -> Iterator[RowFields]:
    def row(runner: str, conc: int, written: int | list[int]) -> RowFields:
        name = _agentic_name(template, conc) if is_agentic(template) else template["exp-name"]
        return template | {"runner": runner, "conc": written, "exp-name": name}

    if not is_multinode(template):
        return (row(runner, conc, conc) for conc in concs for runner in runners)
    if is_agentic(template):
        return (row(runner, conc, [conc]) for runner in runners for conc in concs)
    return (template | {"runner": runner, "conc": list(concs)} for runner in runners)
