"""The kind of step from a pool of anchors to a query, and whether a backtest has seen its like."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from enum import StrEnum

from infersweep.projection.gpus import Gpu
from infersweep.projection.types import Anchor, Query

LONG_CONTEXT_TOKENS = 65_536
_USUAL_NODE_GPUS = 8
_SAME_SOFTWARE_DAYS = 3
# The longest steps in the backtests, as ratios.
_FURTHEST_CONC, _FURTHEST_TP, _FURTHEST_LENGTH = 32, 8, 16


class Step(StrEnum):
    REPEAT = "repeat"  # the point was measured
    RERUN = "rerun"  # it was, but on other software or long ago
    BETWEEN = "conc-between"
    BEYOND = "conc-beyond"
    GUIDED = "conc-guided"  # beyond its own ladder's anchors, but within another ladder's
    TP = "tp"
    EXPERTS = "ep"  # expert parallelism or DP attention is switched
    LENGTHS = "lengths"
    BOTH = "layout-and-lengths"
    OTHER_LAYOUT = "layout"  # PP, context parallelism, the number of workers or a scheduler's limit changes
    NONE = "none"

    @property
    def is_repeat(self) -> bool:
        return self in (Step.REPEAT, Step.RERUN)


class LadderSpans:
    """The concurrencies that a pool's ladders span."""

    def __init__(self, anchors: Sequence[Anchor]) -> None:
        concs = defaultdict(list)
        for anchor in anchors:
            concs[anchor.at.spot[:-1]].append(anchor.at.conc)
        self._spans = {ladder: (min(each), max(each)) for ladder, each in concs.items()}

    def step(self, query: Query, nearest: Query) -> Step:
        if query.limits != nearest.limits:
            return Step.OTHER_LAYOUT
        if query.spot == nearest.spot:
            return Step.REPEAT if _same_software(query, nearest) else Step.RERUN
        same_lengths = (query.isl, query.osl) == (nearest.isl, nearest.osl)
        if query.layout != nearest.layout:
            step = _layout_step(query, nearest)
            return step if same_lengths or step is Step.OTHER_LAYOUT else Step.BOTH
        if not same_lengths:
            return Step.LENGTHS
        low, high = self._spans[query.spot[:-1]]
        if low < query.conc < high:
            return Step.BETWEEN
        return Step.GUIDED if any(low <= query.conc <= high for low, high in self._spans.values()) else Step.BEYOND


def _same_software(query: Query, anchor: Query) -> bool:
    ours, theirs = query.build, anchor.build
    if ours.is_other_version(theirs):
        return False
    if not (ours.date and theirs.date):
        return True
    return abs(date.fromisoformat(ours.date) - date.fromisoformat(theirs.date)).days <= _SAME_SOFTWARE_DAYS


def _layout_step(query: Query, anchor: Query) -> Step:
    ours, theirs = query.layout.decode, anchor.layout.decode
    alike = replace(ours, tp=theirs.tp, ep=theirs.ep, dp_attention=theirs.dp_attention) == theirs
    if query.layout.prefill or query.layout.workers != anchor.layout.workers or not alike:
        return Step.OTHER_LAYOUT
    # With one GPU there is nothing to switch on, so a step from or to it is one of TP.
    switched = (ours.ep > 1) != (theirs.ep > 1) or ours.dp_attention != theirs.dp_attention
    return Step.EXPERTS if ours.tp == theirs.tp or (switched and min(ours.tp, theirs.tp) > 1) else Step.TP


def too_far(query: Query, anchor: Query) -> bool:
    def ratio(ours: int, theirs: int) -> float:
        return max(ours / theirs, theirs / ours)

    lengths = max(ratio(query.isl, anchor.isl), ratio(query.osl, anchor.osl))
    tp = ratio(query.layout.decode.tp, anchor.layout.decode.tp)
    return ratio(query.conc, anchor.conc) > _FURTHEST_CONC or tp > _FURTHEST_TP or lengths > _FURTHEST_LENGTH


def extrapolations(query: Query, nearest: Query | None, gpu: Gpu | None) -> tuple[str, ...]:
    """An axis is extrapolated along unless the nearest anchor was measured at the query's place on it."""
    widest = max(sizes.gpus for sizes in (query.layout.decode, query.layout.prefill) if sizes)
    crosses = widest > (gpu.node_gpus if gpu else _USUAL_NODE_GPUS)
    long = query.isl + query.osl > LONG_CONTEXT_TOKENS
    axes = {
        "long context": long and not (nearest and (nearest.isl, nearest.osl) == (query.isl, query.osl)),
        "across nodes": crosses and not (nearest and nearest.layout == query.layout),
        "no anchor": nearest is None,
    }
    return tuple(axis for axis, applies in axes.items() if applies)
