"""Backtests: measured points are hidden and projected from others, and the errors are scored."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from infersweep.core.stats import summarize
from infersweep.core.workloads import NAMED_LENGTHS
from infersweep.projection.store import AnchorStore, implied_tput_per_gpu, ladders_of
from infersweep.projection.types import Anchor, Estimate, Projection, Query

Ladder = Sequence[Anchor]
INTERIOR, NEXT_TP, LONG_PROMPTS = HEADLINE_TASKS = ("interior concurrency", "half or double TP", "8k1k from 1k1k")
_MAX_PAIRS = 60  # of the ladders of one regime and build, for each task: their number grows with the square


@dataclass(frozen=True)
class BacktestCase:
    task: str
    shown: Ladder
    hidden: Ladder


def _within_ladder(ladder: Ladder) -> Iterator[BacktestCase]:
    if len(ladder) >= 4:
        shown = [ladder[0], ladder[len(ladder) // 2], ladder[-1]]
        yield BacktestCase(INTERIOR, shown, [anchor for anchor in ladder if anchor not in shown])
        yield BacktestCase("concurrency from the ends", [ladder[0], ladder[-1]], ladder[1:-1])
        yield BacktestCase("concurrency beyond the anchors", ladder[:3], ladder[3:])
    if len(ladder) >= 3:
        middle = len(ladder) // 2
        yield BacktestCase("concurrency beyond the anchors", [ladder[middle]], [ladder[0], ladder[-1]])


def _task_between(source: Query, target: Query) -> str:
    ours, theirs = source.layout.decode, target.layout.decode
    lengths = (source.isl, source.osl), (target.isl, target.osl)
    if source.layout == target.layout:
        return LONG_PROMPTS if lengths == (NAMED_LENGTHS["1k1k"], NAMED_LENGTHS["8k1k"]) else "other lengths"
    if lengths[0] != lengths[1]:
        return "layout and lengths"
    if (ours.ep > 1, ours.dp_attention) != (theirs.ep > 1, theirs.dp_attention) or source.layout.prefill:
        return "other layout"
    return NEXT_TP if max(ours.tp, theirs.tp) == 2 * min(ours.tp, theirs.tp) else "further TP"


def _thinned(cases: list[BacktestCase]) -> list[BacktestCase]:
    if cases[0].task in HEADLINE_TASKS or len(cases) <= _MAX_PAIRS:
        return cases
    return [cases[index * len(cases) // _MAX_PAIRS] for index in range(_MAX_PAIRS)]


def _across_ladders(ladders: Sequence[Ladder]) -> Iterator[BacktestCase]:
    by_task = defaultdict(list)
    for source, target in itertools.permutations(ladders, 2):
        concs, task = {anchor.at.conc for anchor in source}, _task_between(source[0].at, target[0].at)
        hidden = [anchor for anchor in target if anchor.at.conc in concs or task == "other layout"]
        if hidden:
            by_task[task].append(BacktestCase(task, source, hidden))
        if len(hidden) > 1 and task in HEADLINE_TASKS:
            guided = "another ladder and one point"
            by_task[guided].append(BacktestCase(guided, [*source, hidden[0]], hidden[1:]))
    for cases in by_task.values():
        yield from _thinned(cases)


def _grouped(ladders: Iterable[Ladder], key: Callable[[Anchor], Hashable]) -> Iterable[list[Ladder]]:
    groups = defaultdict(list)
    for ladder in ladders:
        first = ladder[0]
        groups[first.at.regime, first.at.case, first.source, first.statistic, key(first)].append(ladder)
    return groups.values()


def cases_of(anchors: Iterable[Anchor]) -> list[BacktestCase]:
    """Every step that the anchors allow. But for repeats, both ends of a step ran the same version on the same day."""
    ladders = ladders_of(anchors)
    cases = [each for ladder in ladders for each in _within_ladder(ladder)]
    for group in _grouped(ladders, lambda anchor: anchor.at.build):
        cases += _across_ladders(group)
    for repeats in _grouped(([anchor] for ladder in ladders for anchor in ladder), lambda anchor: anchor.at.spot):
        in_order = sorted(repeats, key=lambda repeat: repeat[0].at.build.date)
        cases += [
            BacktestCase("the same point again", earlier, later) for earlier, later in itertools.pairwise(in_order)
        ]
    return cases


def posed(cases: Sequence[BacktestCase]) -> tuple[list[Query], AnchorStore]:
    """Make queries and anchors, numbered by case, which keeps each case from seeing another's anchors."""
    numbered = [(str(number), each) for number, each in enumerate(cases)]
    shown = (anchor._replace(at=anchor.at._replace(case=case)) for case, each in numbered for anchor in each.shown)
    return [anchor.at._replace(case=case) for case, each in numbered for anchor in each.hidden], AnchorStore(shown)


SCORED_FIGURES = ("TPOT", "TTFT", "throughput")


def figures_of(anchor: Anchor) -> tuple[float, float | None, float | None]:
    """In the order of SCORED_FIGURES. An unpublished throughput is the one that the latencies imply."""
    implied = anchor.ttft_ms and implied_tput_per_gpu(anchor.at, anchor.ttft_ms, anchor.tpot_ms)
    return anchor.tpot_ms, anchor.ttft_ms, anchor.tput_per_gpu or implied


class HiddenPoint(NamedTuple):
    task: str
    truth: Anchor
    projection: Projection


def hidden_points(cases: Sequence[BacktestCase], projections: Sequence[Projection]) -> list[HiddenPoint]:
    hidden = [(each.task, anchor) for each in cases for anchor in each.hidden]
    return [HiddenPoint(*each, projection) for each, projection in zip(hidden, projections, strict=True)]


@dataclass(frozen=True)
class BacktestScore:
    """Absolute errors in percent."""

    points: int
    median: float
    mean: float
    p90: float
    coverage: float | None  # the share, in percent, of the intervals that held the measurement


def _score(pairs: Sequence[tuple[Estimate, float]]) -> BacktestScore:
    errors = summarize([100 * abs(estimate.value / truth - 1) for estimate, truth in pairs], [90])
    held = [low <= truth <= high for (_, low, high), truth in pairs if low and high]
    coverage = 100 * sum(held) / len(held) if held else None
    return BacktestScore(len(pairs), errors["median"], errors["mean"], errors["p90"], coverage)


def backtest_scores(checks: Iterable[HiddenPoint]) -> dict[tuple[str, str], BacktestScore]:
    """By task and metric, the headline tasks first."""
    pairs = defaultdict(list)
    for task, truth, projection in checks:
        estimates = projection.tpot_ms, projection.ttft_ms, projection.tput_per_gpu
        for metric, estimate, figure in zip(SCORED_FIGURES, estimates, figures_of(truth), strict=True):
            if estimate and figure:
                pairs[task, metric].append((estimate, figure))
    order = {task: place for place, task in enumerate(HEADLINE_TASKS)}
    keys = sorted(pairs, key=lambda key: (order.get(key[0], len(order)), key[0], SCORED_FIGURES.index(key[1])))
    return {key: _score(pairs[key]) for key in keys}


def score_table(scores: dict[tuple[str, str], BacktestScore]) -> str:
    lines = [f"{'task':32}{'metric':11}{'points':>7}{'median':>8}{'mean':>8}{'p90':>8}{'in interval':>13}"]
    previous = ""
    for (task, metric), score in scores.items():
        errors = "".join(f"{error:7.1f}%" for error in (score.median, score.mean, score.p90))
        coverage = "-" if score.coverage is None else f"{score.coverage:.0f}%"
        lines.append(f"{task if task != previous else '':32}{metric:11}{score.points:7}{errors}{coverage:>13}")
        previous = task
    return "\n".join(lines)
