"""Replaying real sweeps through the search, which sees a measurement only when it asks for it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from infersweep.projection.backtest import figures_of
from infersweep.projection.constants import Constants
from infersweep.projection.search import SweepSearch
from infersweep.projection.store import ladders_of
from infersweep.projection.types import Anchor

LIMITS_MS = (5, 7.5, 10, 15, 20, 30, 50, 100)
_MIN_POINTS = 8


class BacktestReplay(NamedTuple):
    """One sweep under one limit. A case is one of its workloads on which the limit parts the points."""

    cases: int
    found: int  # the cases in which the best that was measured is within 3% of the true best
    points: int
    points_measured: int
    ladders: int  # a whole sweep boots once for each
    boots: int


def sweeps_of(anchors: Iterable[Anchor]) -> list[list[Anchor]]:
    """The ladders of one regime and version, where they offer a choice of layouts. Of repeats, the latest stands."""
    sweeps: dict[object, dict[object, Anchor]] = defaultdict(dict)
    ladders = sorted((each for each in ladders_of(anchors) if len(each) > 1), key=lambda each: each[0].at.build.date)
    for anchor in (anchor for ladder in ladders for anchor in ladder):
        sweeps[anchor.at.regime, anchor.source, anchor.at.build.version][anchor.at.spot] = anchor
    whole = (list(sweep.values()) for sweep in sweeps.values())
    return [sweep for sweep in whole if len(sweep) >= _MIN_POINTS and len({a.at.layout for a in sweep}) > 1]


def _best(anchors: Iterable[Anchor], limit: float) -> float:
    return max((figures_of(anchor)[2] or 0 for anchor in anchors if anchor.tpot_ms <= limit), default=0)


def _replay(workloads: Sequence[Sequence[Anchor]], limit: float, constants: Constants) -> BacktestReplay:
    sweep = [anchor for workload in workloads for anchor in workload]
    boots = []

    def measure(indexes: list[int]) -> list[Anchor]:
        boots.append(len({sweep[index].at.spot[:-1] for index in indexes}))
        return [sweep[index] for index in indexes]

    search = SweepSearch([anchor.at for anchor in sweep], max_tpot_ms=limit, constants=constants)
    search.run(measure)
    seen = set(search.measured.values())
    found = sum(_best(seen.intersection(each), limit) >= 0.97 * _best(each, limit) for each in workloads)  # type: ignore[arg-type]
    ladders = len({anchor.at.spot[:-1] for anchor in sweep})
    return BacktestReplay(len(workloads), found, len(sweep), len(search.measured), ladders, sum(boots))


def replays_of(anchors: Iterable[Anchor], constants: Constants) -> Iterator[BacktestReplay]:
    for sweep in sweeps_of(anchors):
        workloads = defaultdict(list)
        for anchor in sweep:
            workloads[anchor.at.isl, anchor.at.osl].append(anchor)
        choices = [each for each in workloads.values() if len({anchor.at.layout for anchor in each}) > 1]
        for limit in LIMITS_MS:
            parted = [each for each in choices if len({anchor.tpot_ms <= limit for anchor in each}) > 1]
            if parted:
                yield _replay(parted, limit, constants)
