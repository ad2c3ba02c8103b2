"""The anchor store: which measurements are sound, and which of them a query may stand on."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from infersweep.core.errors import InfersweepError
from infersweep.core.messages import warn
from infersweep.core.summary import closed_loop_tput
from infersweep.projection.models import same_model
from infersweep.projection.regime import difference
from infersweep.projection.types import Anchor, Build, Query, Regime, Rejection

_ALLOWED_FALL = 0.15
_REJECTIONS_SHOWN = 30
_LEAST_THROUGHPUT, _MAX_THROUGHPUT = 1 / 8, 1.6  # times what the latencies imply; published rows reach 1.21
_AGREEING = math.log(1.5)  # from the median TPOT of a point's repeats
_FIGURES = ("tpot_ms", "ttft_ms", "tput_per_gpu")
_Shelf = tuple[Regime, bool, bool]  # a regime, dummy weights, offline


def implied_tput_per_gpu(at: Query, ttft_ms: float, tpot_ms: float) -> float:
    return closed_loop_tput(at.conc, at.isl, at.osl, ttft_ms / 1000, tpot_ms / 1000) / at.layout.gpus


def spread_of(values: Iterable[float | None], middle: float | None) -> float:
    return max((abs(math.log(value / middle)) for value in values if value and middle), default=0)


def _merged(repeats: Sequence[Anchor], rejections: list[Rejection]) -> Anchor | None:
    """None unless most of them agree."""
    if len(repeats) == 1:
        return repeats[0]
    figures = {}
    for name in _FIGURES:
        values = [value for anchor in repeats if (value := getattr(anchor, name))]
        figures[name] = statistics.median(values) if values else None
    agreeing = [anchor for anchor in repeats if spread_of([anchor.tpot_ms], figures["tpot_ms"]) <= _AGREEING]
    agreeing = agreeing if 2 * len(agreeing) > len(repeats) else []
    tpots = sorted(anchor.tpot_ms for anchor in repeats)
    reason = f"the repeats of its point disagree, with TPOTs from {tpots[0]:.4g} to {tpots[-1]:.4g} ms"
    rejections += [Rejection(anchor.name, reason, anchor.at) for anchor in repeats if anchor not in agreeing]
    if not agreeing:
        return None
    between = [spread_of((getattr(anchor, name) for anchor in agreeing), figures[name]) for name in _FIGURES]
    spread = tuple(map(max, between, *(anchor.spread for anchor in agreeing)))
    return agreeing[0]._replace(**figures, spread=spread)  # type: ignore[arg-type]


def ladders_of(anchors: Iterable[Anchor], rejections: list[Rejection] | None = None) -> list[list[Anchor]]:
    """Each ladder by rising concurrency, with the median of a point's repeats. Outliers join `rejections`."""
    rejections = [] if rejections is None else rejections
    ladders: dict[object, dict[int, list[Anchor]]] = defaultdict(lambda: defaultdict(list))
    for anchor in anchors:
        ladders[anchor.ladder][anchor.at.conc].append(anchor)
    merged = ([_merged(ladder[conc], rejections) for conc in sorted(ladder)] for ladder in ladders.values())
    return [sound for ladder in merged if (sound := list(filter(None, ladder)))]


def curve_fault(ladder: Sequence[Anchor]) -> str | None:
    """A larger batch cannot make a step much shorter, so one of the two numbers is wrong, and we cannot tell which."""
    peak = ladder[0]
    for anchor in ladder:
        if anchor.tpot_ms < (1 - _ALLOWED_FALL) * peak.tpot_ms:
            fall = f"from {peak.tpot_ms:.4g} ms at conc {peak.at.conc} to {anchor.tpot_ms:.4g} ms at {anchor.at.conc}"
            return f"its ladder is corrupt: TPOT falls {fall}, over {_ALLOWED_FALL:.0%} below its peak"
        peak = anchor if anchor.tpot_ms > peak.tpot_ms else peak
    return None


def _days_apart(first: str, second: str) -> int:
    """An undated measurement is the oldest, and an undated question is about the newest."""
    return abs(date.fromisoformat(first or "0001-01-01") - date.fromisoformat(second or "9999-01-01")).days


def _staleness(measured: Build, asked: Build) -> tuple[bool, int]:
    """Sorts measurements, best first."""
    return bool(asked.version) and measured.version != asked.version, _days_apart(measured.date, asked.date)


@dataclass(frozen=True, eq=False)
class AnchorPool:
    """The anchors that some queries stand on, one for each spot, the freshest first."""

    anchors: tuple[Anchor, ...]
    notes: tuple[str, ...]


def _spoken(axes: Iterable[str]) -> str:
    return ", ".join(axis.replace("_", " ").replace("kv ", "KV ").replace("gpu", "GPU") for axis in axes)


class AnchorStore:
    def __init__(self, anchors: Iterable[Anchor], rejections: Iterable[Rejection] = ()) -> None:
        self.rejections = list(rejections)
        self._shelves: dict[str, dict[_Shelf, list[Anchor]]] = defaultdict(lambda: defaultdict(list))
        self._pools: dict[object, AnchorPool] = {}
        for ladder in ladders_of(anchors, self.rejections):
            first = ladder[0]
            if fault := curve_fault(ladder):
                self.rejections.append(Rejection(first.name, fault, first.at))
            else:
                shelf = first.at.regime, first.dummy_weights, first.offline
                self._shelves[first.at.case][shelf] += map(self._with_sound_throughput, ladder)
        self._rejected: dict[str, dict[Regime, Rejection]] = defaultdict(dict)
        for rejection in self.rejections:
            if rejection.at:
                self._rejected[rejection.at.case].setdefault(rejection.at.regime, rejection)

    def _with_sound_throughput(self, anchor: Anchor) -> Anchor:
        if not anchor.tput_per_gpu:
            return anchor
        ratio = anchor.tput_per_gpu / implied_tput_per_gpu(anchor.at, anchor.ttft_ms or anchor.tpot_ms, anchor.tpot_ms)
        with_prefix = 1 + anchor.at.regime.prefix_len / anchor.at.isl
        if _LEAST_THROUGHPUT < ratio < _MAX_THROUGHPUT * with_prefix:
            return anchor
        reason = f"its throughput is {ratio:.2g} times what its latencies imply, so only they are used"
        self.rejections.append(Rejection(anchor.name, reason))
        return anchor._replace(tput_per_gpu=None)

    def require_any(self) -> None:
        """For a store of anchors that someone gave: an answer without them would pass for one with them."""
        if not self._shelves:
            why = "see the warnings above" if self.rejections else "they hold no measured point of fixed lengths"
            raise InfersweepError(f"none of the anchors can be used ({why}); mend them, or leave out --anchors")

    def pool_for(self, query: Query) -> AnchorPool:
        key = query.case, query.regime, query.build
        if key not in self._pools:
            self._pools[key] = self._pool(*key)
        return self._pools[key]

    def _related(self, case: str, regime: Regime) -> dict[_Shelf, list[Anchor]]:
        """The anchors of this model and engine, in any regime."""
        related: dict[_Shelf, list[Anchor]] = defaultdict(list)
        for visible in dict.fromkeys([case, ""]):
            for shelf, anchors in self._shelves.get(visible, {}).items():
                if _may_be_same(regime, shelf[0]):
                    related[shelf] += anchors
        return related

    def _pool(self, case: str, regime: Regime, build: Build) -> AnchorPool:
        related = self._related(case, regime)
        rejected = (self._rejected.get(visible, {}).items() for visible in dict.fromkeys([case, ""]))
        ours = [why for items in rejected for theirs, why in items if _may_be_same(regime, theirs, exactly=True)]
        notes = [f"rejected anchor {why}" for why in ours[:1]]
        if not related:
            where = f' in case "{case}"' if case else " outside the cases" if any(self._shelves) else ""
            return AnchorPool((), (*notes, f"no anchor of this model and engine{where}; measure one"))
        best = min(related, key=lambda shelf: _rank(regime, shelf))
        mismatched, unverified = difference(regime, best[0])
        if mismatched:
            return AnchorPool(
                (), (*notes, f"the nearest anchor differs in {_spoken(mismatched)}; measure a new anchor")
            )
        # One model may go by several names, which are then several shelves.
        peers = [a for shelf, anchors in related.items() if _same_but_for_names(shelf, best) for a in anchors]
        notes += [f"unverified: {_spoken(unverified)}"] * bool(unverified)
        notes += ["the anchors ran with dummy weights, which flatter MoE decoding"] * best[1]
        notes += ["the anchors ran offline, not served"] * best[2]
        return AnchorPool(_freshest(peers, build), tuple(notes))


def _freshest(anchors: Iterable[Anchor], asked: Build) -> tuple[Anchor, ...]:
    """One anchor for each spot, the freshest first.

    Another version's anchor is left out where fresher ones lie on both sides of it: the step between two
    concurrencies misses by far less than the step between two versions.
    """
    kept: dict[object, Anchor] = {}
    ladders: dict[object, list[Query]] = defaultdict(list)
    for anchor in sorted(anchors, key=lambda anchor: _staleness(anchor.at.build, asked)):
        at, ladder = anchor.at, ladders[anchor.at.spot[:-1]]
        fresher = [other.conc for other in ladder if other.build.is_other_version(at.build)]
        if (at.spot, at.limits) not in kept and not (fresher and min(fresher) < at.conc < max(fresher)):
            kept[at.spot, at.limits] = anchor
            ladder.append(at)
    return tuple(kept.values())


def _may_be_same(ours: Regime, theirs: Regime, exactly: bool = False) -> bool:
    mismatched = difference(ours, theirs).mismatched
    if "engine" in mismatched or (exactly and mismatched):
        return False
    return not theirs.models or theirs.models == ours.models or same_model(ours.models, theirs.models)


def _rank(regime: Regime, shelf: _Shelf) -> tuple[int, ...]:
    """Regime distance, then real weights, then served. A question silent on speculation most likely means none."""
    mismatched, unverified = difference(regime, shelf[0])
    return len(mismatched), len(unverified), regime.speculation is None and shelf[0].speculates, *shelf[1:]


def _same_but_for_names(first: _Shelf, second: _Shelf) -> bool:
    ours, theirs = first[0], second[0]
    return ours[1:] == theirs[1:] and first[1:] == second[1:] and bool(ours.models) == bool(theirs.models)


def warn_of(rejections: Sequence[Rejection]) -> None:
    for rejection in rejections[:_REJECTIONS_SHOWN]:
        warn(f"rejected anchor {rejection}")
    if len(rejections) > _REJECTIONS_SHOWN:
        warn(f"rejected {len(rejections) - _REJECTIONS_SHOWN:,} more")
