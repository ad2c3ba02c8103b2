"""Telling, from what a sweep has measured so far, that a point cannot reach its series' frontier."""

import math
from collections.abc import Sequence

from infersweep.projection.machines import Machines
from infersweep.projection.projector import project
from infersweep.projection.store import AnchorStore, implied_tput_per_gpu
from infersweep.projection.types import Anchor, Estimate, Query
from infersweep.results.frontier import SATURATED_GAIN, Curve, pareto, throughput_at

# Of the way to the hopeful end of each interval. Both figures are given that luck at once, which is rare.
_LUCK = 0.5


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


def _hoped(estimate: Estimate, end: float) -> float:
    return estimate.value * math.pow(end / estimate.value, _LUCK)


def why_needless(query: Query, measured: Sequence[Anchor], machines: Machines | None = None) -> str | None:
    """Say why a point is not worth measuring; None where it may be. `measured` may hold any series."""
    series = (query.regime.series, query.isl, query.osl)
    rivals = [each for each in measured if (each.at.regime.series, each.at.isl, each.at.osl) == series]
    ladder = (query.regime, query.layout, query.build.version)
    own = (a for a in rivals if (a.at.regime, a.at.layout, a.at.build.version) == ladder and a.at.conc < query.conc)
    if _has_saturated(below := sorted(own, key=lambda each: each.at.conc)):
        return f"its ladder had saturated by conc {below[-1].at.conc}"
    if not rivals:
        return None
    (projected,) = project([query], AnchorStore(measured), machines)
    tpot, tput = projected.tpot_ms, projected.tput_per_gpu
    if not (tpot and tpot.low and tput and tput.high):
        return None
    interactivity, throughput = 1000 / _hoped(tpot, tpot.low), _hoped(tput, tput.high)
    if below:  # more load makes no request faster
        speed, rate = figures_on_curve(below[-1])
        interactivity, throughput = min(interactivity, speed), min(throughput, rate * query.conc / below[-1].at.conc)
    offered = best_throughput(pareto(map(figures_on_curve, rivals), lambda pair: pair), interactivity)
    if throughput > offered:
        return None
    with_luck = f"{throughput:,.0f} tokens/s per GPU at {interactivity:,.1f} tokens/s per user"
    return f"with luck it is projected to give {with_luck}, where the frontier gives {offered:,.0f}"
