"""Which points of a sweep to measure next, so that its best are known without measuring them all."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

from infersweep.projection.backtest import figures_of
from infersweep.projection.constants import Constants
from infersweep.projection.machines import Machines
from infersweep.projection.projector import project
from infersweep.projection.store import AnchorStore
from infersweep.projection.types import Anchor, Estimate, Projection, Query, Rejection
from infersweep.results.frontier import pareto

ANCHOR_GPUS = 4
_ANCHOR_ATTEMPTS = 2  # layouts; after that the regime is measured in full
_FRONTIER_FINALISTS = 3
_WORTH_KNOWING = 1.03  # a gain in throughput
_WORTH_A_BOOT, _WORTH_A_POINT = 0.4, 0.05  # chances of such a gain
_WORTH_A_FIRST_BOOT = 0.02  # while no measured point keeps the limit
_DEVIATION_WITHOUT_INTERVAL = 0.25
_INTERVAL_DEVIATIONS = NormalDist().inv_cdf(0.9)


def _chance_below(estimate: Estimate, bound: float) -> float:
    value, _, high = estimate
    deviation = math.log(high / value) / _INTERVAL_DEVIATIONS if high else _DEVIATION_WITHOUT_INTERVAL
    return NormalDist(math.log(value), max(deviation, 1e-3)).cdf(math.log(bound)) if bound else 0


@dataclass
class SweepSearch:
    """Points are known by their index in `queries`. The `spare` ones may be measured as anchors, and never win."""

    queries: Sequence[Query]
    known: Sequence[Anchor] = ()  # from earlier runs
    max_tpot_ms: float | None = None  # without it, the whole frontier is of interest
    spare: frozenset[int] = frozenset()
    machines: Machines = field(default_factory=Machines)
    constants: Constants | None = None
    measured: dict[int, Anchor | None] = field(default_factory=dict)  # None where measuring failed
    foreseen: dict[int, Projection] = field(default_factory=dict)  # each finalist's, from before it was measured
    projections: Sequence[Projection] = ()
    rejections: Sequence[Rejection] = ()

    def run(self, measure: Callable[[list[int]], Iterable[Anchor | None]]) -> None:
        """`measure` is given points that are worth one round, and answers for each in order."""
        while True:
            store = AnchorStore([*filter(None, self.measured.values()), *self.known])
            self.rejections = store.rejections
            self.projections = project(self.queries, store, self.machines, self.constants)
            if not (chosen := self._lacking() or self._finalists()):
                return
            self.foreseen |= {index: self.projections[index] for index in chosen if self.projections[index].anchored}
            self.measured.update(zip(chosen, measure(chosen), strict=True))

    def _grouped(self, indexes: Iterable[int], key: Callable[[Query], Hashable]) -> list[list[int]]:
        groups = defaultdict(list)
        for index in indexes:
            groups[key(self.queries[index])].append(index)
        return list(groups.values())

    def _ladders(self, indexes: Iterable[int]) -> list[list[int]]:
        by_conc = sorted(indexes, key=lambda index: self.queries[index].conc)
        return self._grouped(by_conc, lambda query: (query.regime, *query.spot[:-1]))

    def _lacking(self) -> list[int]:
        """A short ladder for each regime without an anchor; all that cannot be projected once that has not helped."""
        chosen: list[int] = []
        for regime in self._grouped(range(len(self.queries)), lambda query: query.regime):
            blind = [i for i in regime if i not in self.measured and not self.projections[i].anchored]
            if not set(blind) - self.spare:
                continue
            tried = {self.queries[index].layout for index in regime if index in self.measured}
            fresh = [ladder for ladder in self._ladders(blind) if self.queries[ladder[0]].layout not in tried]
            if fresh and len(tried) < _ANCHOR_ATTEMPTS:
                chosen += self._short(min(fresh, key=self._anchor_rank))
            else:
                chosen += [index for index in blind if index not in self.spare]
        return chosen

    def _within_limit(self, ladder: Sequence[int]) -> list[int]:
        return [i for i in ladder if i not in self.spare and self._figures(i)[0] <= (self.max_tpot_ms or 0)]

    def _short(self, ladder: Sequence[int]) -> list[int]:
        """Its ends and middle; or, where analysis says that it crosses the limit, its start and the points there."""
        crossing = len(self._within_limit(ladder))
        rest = ladder[max(crossing - 2, 0) : crossing + 1] if crossing else [ladder[len(ladder) // 2], ladder[-1]]
        return list(dict.fromkeys([ladder[0], *rest]))

    def _anchor_rank(self, ladder: Sequence[int]) -> tuple[float, ...]:
        """Up to four GPUs that hold the model, else the fewest. Of those, the likely winner, whose boot serves twice.

        Failing that the most GPUs, and long prompts, which tell most about prefill.
        """
        query = self.queries[ladder[0]]
        gpus, too_small = query.layout.gpus, all(self.projections[index].kv_fits is False for index in ladder)
        best_tput = max((self._figures(index)[1] for index in self._within_limit(ladder)), default=0)
        return too_small, max(gpus, ANCHOR_GPUS), -best_tput, -gpus, -min(len(ladder), 3), -query.isl / query.osl

    def _rivals(self) -> list[list[int]]:
        """The points of each curve. Launches may differ within one."""
        eligible = (index for index in range(len(self.queries)) if index not in self.spare)
        return self._grouped(eligible, lambda query: (query.regime.series, query.isl, query.osl))

    def _finalists(self) -> list[int]:
        limit, rivals = self.max_tpot_ms, self._rivals()
        return [i for group in rivals for i in (self._contenders(group, limit) if limit else self._on_frontier(group))]

    def winners(self) -> Iterator[tuple[int, Anchor]]:
        """Each curve's measured point with the most throughput within the TPOT limit."""
        for group in self._rivals():
            seen = ((index, anchor) for index in group if (anchor := self.measured.get(index)))
            if within := [(index, anchor) for index, anchor in seen if anchor.tpot_ms <= (self.max_tpot_ms or 0)]:
                yield max(within, key=lambda pair: self._figures(pair[0])[1])

    def _figures(self, index: int) -> tuple[float, float]:
        """TPOT and throughput: as measured, else as projected."""
        if anchor := self.measured.get(index):
            return anchor.tpot_ms, figures_of(anchor)[2] or 0
        tpot, tput = self.projections[index].tpot_ms, self.projections[index].tput_per_gpu
        return (tpot.value, tput.value) if tpot and tput and index not in self.measured else (math.inf, 0)

    def _on_frontier(self, group: Sequence[int]) -> list[int]:
        """Once: the frontier's ends, and up to half of its unmeasured points, those furthest from measured ones."""
        if not self.foreseen.keys().isdisjoint(group):
            return []
        front = pareto(group, key=lambda index: (-self._figures(index)[0], self._figures(index)[1]))
        open_places = [place for place, index in enumerate(front) if index not in self.measured]
        taken = set(range(len(front))) - set(open_places)
        chosen = [place for place in open_places if place in (0, len(front) - 1)]
        while len(chosen) < min(_FRONTIER_FINALISTS, len(open_places) // 2):
            chosen.append(max(open_places, key=lambda place: min(abs(place - other) for other in [*taken, *chosen])))
        return [front[place] for place in chosen] or self._spot_check(group)

    def _spot_check(self, group: Sequence[int]) -> list[int]:
        """Where the frontier asks for nothing, the best projected point, so that no curve is published unchecked."""
        projected = [index for index in group if index not in self.measured and self.projections[index].anchored]
        return sorted(projected, key=lambda index: self._figures(index)[1])[-1:]

    def _contenders(self, group: Sequence[int], limit: float) -> list[int]:
        """The points of one boot that may well beat the best measured so far within the limit."""
        seen = [self._figures(index) for index in group if index in self.measured]
        best = max((tput for tpot, tput in seen if tpot <= limit), default=0)
        chances = {}
        for index in group:
            tpot, tput = self.projections[index].tpot_ms, self.projections[index].tput_per_gpu
            if tpot and tput and index not in self.measured:
                chances[index] = min(_chance_below(tpot, limit), 1 - _chance_below(tput, _WORTH_KNOWING * best))
        if not chances or max(chances.values()) < (_WORTH_A_BOOT if best else _WORTH_A_FIRST_BOOT):
            return []
        floor = min(_WORTH_A_POINT, max(chances.values()))
        hopeful = [index for index, chance in chances.items() if chance >= floor]
        leader = max(hopeful, key=lambda index: math.sqrt(chances[index]) * (self._figures(index)[1] - best))
        ladder = next(ladder for ladder in self._ladders(hopeful) if leader in ladder)
        # Within the boot, the highest point that is sure to keep the limit makes those below it needless.
        sure = [place for place, index in enumerate(ladder) if chances[index] > 1 - _WORTH_A_POINT]
        return ladder[min(max(sure, default=0), ladder.index(leader)) :]
