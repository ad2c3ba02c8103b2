"""Backtests: measured points are hidden, and projected from others."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from infersweep.core.point import NAMED_LENGTHS
from infersweep.projection.question import Anchor, Query
from infersweep.projection.store import AnchorStore, ladders_of

Ladder = Sequence[Anchor]
INTERIOR, NEXT_TP, LONG_PROMPTS = HEADLINE_TASKS = ("interior concurrency", "half or double TP", "8k1k from 1k1k")
_MOST_PAIRS = 60  # of the ladders of one regime and build, for each task: their number grows with the square


@dataclass(frozen=True)
class Trial:
    task: str
    shown: Ladder
    hidden: Ladder


def _within_ladder(ladder: Ladder) -> Iterator[Trial]:
    if len(ladder) >= 4:
        shown = [ladder[0], ladder[len(ladder) // 2], ladder[-1]]
        yield Trial(INTERIOR, shown, [anchor for anchor in ladder if anchor not in shown])
        yield Trial("concurrency from the ends", [ladder[0], ladder[-1]], ladder[1:-1])
        yield Trial("concurrency beyond the anchors", ladder[:3], ladder[3:])
    if len(ladder) >= 3:
        middle = len(ladder) // 2
        yield Trial("concurrency beyond the anchors", [ladder[middle]], [ladder[0], ladder[-1]])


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


def _thinned(trials: list[Trial]) -> list[Trial]:
    if trials[0].task in HEADLINE_TASKS or len(trials) <= _MOST_PAIRS:
        return trials
    return [trials[index * len(trials) // _MOST_PAIRS] for index in range(_MOST_PAIRS)]


def _across_ladders(ladders: Sequence[Ladder]) -> Iterator[Trial]:
    by_task = defaultdict(list)
    for source, target in itertools.permutations(ladders, 2):
        concs, task = {anchor.at.conc for anchor in source}, _task_between(source[0].at, target[0].at)
        hidden = [anchor for anchor in target if anchor.at.conc in concs or task == "other layout"]
        if hidden:
            by_task[task].append(Trial(task, source, hidden))
        if len(hidden) > 1 and task in HEADLINE_TASKS:
            guided = "another ladder and one point"
            by_task[guided].append(Trial(guided, [*source, hidden[0]], hidden[1:]))
    for trials in by_task.values():
        yield from _thinned(trials)


def _grouped(ladders: Iterable[Ladder], key: Callable[[Anchor], Hashable]) -> Iterable[list[Ladder]]:
    groups = defaultdict(list)
    for ladder in ladders:
        first = ladder[0]
        groups[first.at.regime, first.at.case, first.source, first.statistic, key(first)].append(ladder)
    return groups.values()


def trials_of(anchors: Iterable[Anchor]) -> list[Trial]:
    """Every step that the anchors allow. But for repeats, both ends of a step ran the same version on the same day."""
    ladders = ladders_of(anchors)
    trials = [trial for ladder in ladders for trial in _within_ladder(ladder)]
    for group in _grouped(ladders, lambda anchor: anchor.at.build):
        trials += _across_ladders(group)
    for repeats in _grouped(([anchor] for ladder in ladders for anchor in ladder), lambda anchor: anchor.at.spot):
        in_order = sorted(repeats, key=lambda repeat: repeat[0].at.build.date)
        trials += [Trial("the same point again", earlier, later) for earlier, later in itertools.pairwise(in_order)]
    return trials


def posed(trials: Sequence[Trial]) -> tuple[list[Query], AnchorStore]:
    """The trials as cases, which keeps each from seeing another's anchors."""
    cases = [(str(number), trial) for number, trial in enumerate(trials)]
    shown = (anchor._replace(at=anchor.at._replace(case=case)) for case, trial in cases for anchor in trial.shown)
    return [anchor.at._replace(case=case) for case, trial in cases for anchor in trial.hidden], AnchorStore(shown)
