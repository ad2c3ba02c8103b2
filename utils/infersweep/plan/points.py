"""From rows to the points that they ask for."""

from collections.abc import Iterable

from infersweep.core.point import (
    Agentic,
    Component,
    Deployment,
    FixedLength,
    Kind,
    KvOffload,
    MultiNode,
    Point,
    Role,
)
from infersweep.plan.rows import Expanded, Row, concs_of, is_agentic, is_multinode, parallelism_of


def _role(worker: Row) -> Role:
    settings = tuple(worker.get("additional-settings", ()))
    return Role(parallelism_of(worker), worker["num-worker"], worker.get("hardware"), settings)


def _deployment(row: Row) -> Deployment:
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


def _asked(row: Row) -> list[tuple[Kind, int]]:
    """A fixed-sequence row can ask for throughput and an eval; an agentic row asks for one or the other."""
    concs = concs_of(row)
    eval_concs = concs if row.get("eval-all-concs") else [row.get("eval-conc", max(concs))]
    evals = [(Kind.EVAL, conc) for conc in eval_concs] if row.get("run-eval") else []
    if row.get("eval-only") or (evals and is_agentic(row)):
        return evals
    return [*((Kind.AGENTIC if is_agentic(row) else Kind.THROUGHPUT, conc) for conc in concs), *evals]


def _workload(row: Row, kind: Kind, duration_s: int | None, fast: bool) -> FixedLength | Agentic:
    if not is_agentic(row):
        return FixedLength(row["isl"], row["osl"])
    if fast and kind is Kind.AGENTIC:
        return Agentic.fast_run()
    return Agentic(duration_s or row["duration"])


def points_of(expanded: Iterable[Expanded], *, duration_s: int | None = None, agentx_fast: bool = False) -> list[Point]:
    """`duration_s` replaces the agentic rows' duration; `agentx_fast` beats it, and leaves evals alone."""
    points = []
    for each in expanded:
        row, deployment = each.row, _deployment(each.row)
        points += [
            Point(
                deployment=deployment,
                workload=_workload(row, kind, duration_s, agentx_fast),
                conc=conc,
                runner=row["runner"],
                kind=kind,
                max_conc=each.max_conc,
                exp_name=row["exp-name"],
                config_key=each.config_key,
                recipe_fingerprint=row.get("recipe-fingerprint", ""),
            )
            for kind, conc in _asked(row)
        ]
    return points
