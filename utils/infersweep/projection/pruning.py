"""Telling, from what a sweep has measured so far, that a point cannot reach its series' frontier."""

import math
from collections.abc import Sequence

from infersweep.projection.machines import Machines
from infersweep.projection.projector import project
from infersweep.projection.store import AnchorStore, implied_tput_per_gpu
from infersweep.projection.types import Anchor, Query
from infersweep.results.frontier import SATURATED_GAIN, Curve, pareto, throughput_at

_WORTH_KNOWING = 1.02  # times the frontier's throughput


def figures_on_curve(anchor: Anchor) -> tuple[float, float]:
    """Its interactivity, and its throughput for each GPU."""
    implied = implied_tput_per_gpu(anchor.at, anchor.ttft_ms or 0, anchor.tpot_ms)
    return 1000 / anchor.tpot_ms, anchor.tput_per_gpu or implied


def best_throughput(front: Curve, interactivity: float) -> float:
    """What a frontier offers to one who wants at least this interactivity."""
    return (throughput_at(front, max(interactivity, front[0][0])) or 0) if front else 0


def _has_saturated(below: Sequence[Anchor]) -> bool:
    """Whether the last step up a ladder gave less than a doubling should, by the same rule as `sweep`'s."""
    if len(below) < 2:
        return False
    (_, before), (_, after) = map(figures_on_curve, below[-2:])
    doublings = math.log2(below[-1].at.conc / below[-2].at.conc)
    return doublings >= 0.5 and after < before * SATURATED_GAIN**doublings


def why_needless(query: Query, measured: Sequence[Anchor], machines: Machines | None = None) -> str | None:
    """Say why a point is not worth measuring; None where it may be. `measured` may hold any series."""
    rivals = [
        each
        for each in measured
        if (each.at.regime.series, each.at.spot[1:3]) == (query.regime.series, query.spot[1:3])
    ]
    own = (each for each in rivals if each.at._replace(conc=query.conc) == query and each.at.conc < query.conc)
    if _has_saturated(below := sorted(own, key=lambda each: each.at.conc)):
        return f"its ladder had saturated by conc {below[-1].at.conc}"
    if not rivals:
        return None
    (projected,) = project([query], AnchorStore(measured), machines)
    if not (projected.tpot_ms and projected.tpot_ms.low and projected.tput_per_gpu and projected.tput_per_gpu.high):
        return None
    interactivity, throughput = 1000 / projected.tpot_ms.low, projected.tput_per_gpu.high
    if throughput > _WORTH_KNOWING * (
        offered := best_throughput(pareto(map(figures_on_curve, rivals), lambda pair: pair), interactivity)
    ):
        return None
    best_case = f"at best {throughput:,.0f} tokens/s per GPU at {interactivity:,.1f} tokens/s per user"
    return f"it is projected to give {best_case}, where the frontier gives {offered:,.0f}"
