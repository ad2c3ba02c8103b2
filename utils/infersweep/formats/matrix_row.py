"""A matrix row, InferenceX's wire format for what to run, and the points that one asks for."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

from infersweep.core.point import DIFFUSION_SIZES, Component, Deployment, KvOffload, MultiNode, Parallelism, Point, Role
from infersweep.core.workloads import WORKLOADS, Agentic, FixedLength, Workload
from infersweep.formats.fields import Json

RowFields = Json
ARRIVAL_LADDERS = {"request-rate-list": "request-rate", "time-scale-list": "time-scale"}  # of an entry, and of its rows
_EVAL_FIELDS = ("run-eval", "eval-only", "eval-conc", "eval-all-concs")


@dataclass(frozen=True)
class MatrixRow:
    """A row, with what the wire format does not say about it."""

    row: RowFields
    config_key: str
    max_conc: int  # the top of its entry's ladder, before any filter or trim

    def with_fields(self, fields: RowFields) -> "MatrixRow":
        return replace(self, row=self.row | fields)


def is_multinode(row: RowFields) -> bool:
    return "prefill" in row


def is_agentic(row: RowFields) -> bool:
    return row.get("scenario-type") == Agentic.scenario


def concs_of(row: RowFields) -> list[int]:
    return list(row["conc"]) if is_multinode(row) else [row["conc"]]


def recipe_of(row: RowFields) -> RowFields:
    """A row apart from its concurrency, which InferenceX calls its recipe."""
    return {name: value for name, value in row.items() if name not in ("conc", "exp-name")}


def curve_of(row: RowFields) -> str:
    """A key that is equal for rows that differ only in concurrency and eval marks."""
    return json.dumps({name: v for name, v in recipe_of(row).items() if name not in _EVAL_FIELDS}, sort_keys=True)


def parallelism_of(sizes: RowFields) -> Parallelism:
    """Of a single-node row, a worker, or an entry as written."""
    return Parallelism(
        tp=sizes["tp"],
        pp=sizes.get("pp", 1),
        ep=sizes.get("ep") or 1,
        dcp=sizes.get("dcp-size", 1),
        pcp=sizes.get("pcp-size", 1),
        dp_attention=bool(sizes.get("dp-attn")),
        **{name: sizes.get(name, 1) for name in DIFFUSION_SIZES},
    )


def workload_in(fields: RowFields, scenario: str | None = None) -> Workload:
    """Read the workload of a row, or of a master config's block of this scenario."""
    spec = WORKLOADS[scenario or fields.get("scenario-type", FixedLength.scenario)]
    keys = {each.name: each.name.replace("_", "-") for each in dataclasses.fields(spec)}
    return spec(**{name: fields[key] for name, key in keys.items() if key in fields})


def workload_block(workload: Workload) -> RowFields:
    """Write a workload's own keys, as a master config's block has them."""
    return {name.replace("_", "-"): value for name, value in vars(workload).items() if value not in (None, False)}


def workload_row_fields(workload: Workload) -> RowFields:
    """Write a workload other than a replay. InferenceX's fixed lengths go without a `scenario-type`."""
    fields = workload_block(workload)
    if not isinstance(workload, FixedLength):
        fields["scenario-type"] = workload.scenario
    return fields | {"max-model-len": workload.max_model_len}


def _role(worker: RowFields) -> Role:
    role = Role(
        parallelism_of(worker),
        worker["num-worker"],
        worker.get("hardware"),
        tuple(worker.get("additional-settings", ())),
    )
    gpus = role.as_launched.gpus
    return role if gpus == role.gpus else replace(role, counted_gpus=gpus)


def _deployment(row: RowFields) -> Deployment:
    backend = row.get("kv-offload-backend")
    return Deployment(
        image=row["image"],
        model=row["model"],
        model_prefix=row["model-prefix"],
        precision=row["precision"],
        framework=row["framework"],
        topology=MultiNode(_role(row["prefill"]), _role(row["decode"]), row["disagg"], row.get("kv-p2p-transfer"))
        if is_multinode(row)
        else parallelism_of(row),
        spec_decoding=row["spec-decoding"],
        router=Component(**row["router"]) if "router" in row else None,
        kv_offload=KvOffload(Component(**backend), row["total-cpu-dram-gb"]) if backend else None,
    )


def _asked(row: RowFields) -> list[tuple[bool, int]]:
    """List a row's points, as whether each is an eval, and its concurrency. A replay's row has one sort only."""
    concs = concs_of(row)
    eval_concs = concs if row.get("eval-all-concs") else [row.get("eval-conc", max(concs))]
    evals = [(True, conc) for conc in eval_concs] if row.get("run-eval") else []
    if row.get("eval-only") or (evals and is_agentic(row)):
        return evals
    return [*((False, conc) for conc in concs), *evals]


def _workload(row: RowFields, is_eval: bool, duration_s: int | None, fast: bool) -> Workload:
    if not is_agentic(row):
        return workload_in(row)
    return Agentic.fast_run() if fast and not is_eval else Agentic(duration_s or row["duration"])


def points_of(
    expanded: Iterable[MatrixRow], *, duration_s: int | None = None, agentx_fast: bool = False
) -> list[Point]:
    """Make the rows' points. `duration_s` replaces a replay's duration; `agentx_fast` beats it, but for evals."""
    points = []
    for each in expanded:
        row, deployment = each.row, _deployment(each.row)
        points += [
            Point(
                deployment=deployment,
                workload=_workload(row, is_eval, duration_s, agentx_fast),
                conc=conc,
                runner=row["runner"],
                is_eval=is_eval,
                max_conc=each.max_conc,
                exp_name=row["exp-name"],
                config_key=each.config_key,
                recipe_fingerprint=row.get("recipe-fingerprint", ""),
                request_rate=row.get("request-rate") and float(row["request-rate"]),
                time_scale=row.get("time-scale") and float(row["time-scale"]),
            )
            for is_eval, conc in _asked(row)
        ]
    return points
