"""Points that are missing or invalid, with their reasons."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from infersweep.core.job import Plan, PlannedPoint
from infersweep.core.point import Kind
from infersweep.core.result import Result
from infersweep.results.reading.identity import Identity, identity_of_point
from infersweep.results.reading.records import Record
from infersweep.results.reading.scores import Score

# "incomplete" is a point that has a valid repeat, but not all that were planned.
GapKind = Literal["missing", "invalid", "incomplete"]


@dataclass(frozen=True)
class Gap:
    label: str
    kind: GapKind
    reasons: tuple[str, ...]
    identity: Identity
    fingerprint: str | None = None
    is_eval: bool = False

    @property
    def ladder(self) -> str:
        """The label without its concurrency."""
        return "".join(self.label.rsplit(f" conc {self.identity.conc}", 1))


def gap_of(record: Record) -> Gap:
    return Gap(str(record.identity), "invalid", record.reasons, record.identity)


def _planned_gap(planned: PlannedPoint, kind: GapKind, reasons: Sequence[str]) -> Gap:
    point, identity = planned.point, identity_of_point(planned.point, planned.load)
    return Gap(str(point), kind, tuple(reasons), identity, planned.fingerprint, point.kind is Kind.EVAL)


def gaps_of_run(plan: Plan, results: Sequence[Result]) -> list[Gap]:
    """One gap for each point that fell short, however many of its repeats did."""
    from infersweep.results.aggregate import shortfalls

    short = defaultdict(list)
    for shortfall in shortfalls(plan, results):
        short[shortfall.planned.fingerprint].append(shortfall)
    tried = {result.planned.fingerprint for result in results}
    gaps = []
    for fingerprint, repeats in short.items():
        reasons = list(dict.fromkeys(str(reason) for repeat in repeats for reason in repeat.reasons))
        kind: GapKind = "invalid" if fingerprint in tried else "missing"
        if len(repeats) < plan.repeats and any(r.valid and r.planned.fingerprint == fingerprint for r in results):
            kind, reasons = "incomplete", [f"{plan.repeats - len(repeats)} of {plan.repeats} repeats valid", *reasons]
        gaps.append(_planned_gap(repeats[0].planned, kind, reasons))
    return gaps


def gaps_of_rows(plan: Plan, records: Sequence[Record], scores: Sequence[Score]) -> list[Gap]:
    """For a folder that has the plan and the rows, but not the results behind them."""
    # Rows of another harness have no fingerprint, and stand for whichever point has their identity.
    present = {(False, record.identity.bare) for record in records if not record.fingerprint}
    present |= {(True, score.identity.bare) for score in scores if not score.fingerprint}
    gaps = (_planned_gap(planned, "missing", ["no result was recorded"]) for planned in plan.points)
    fingerprints = {record.fingerprint for record in records} | {score.fingerprint for score in scores}
    return [
        gap for gap in gaps if gap.fingerprint not in fingerprints and (gap.is_eval, gap.identity.bare) not in present
    ]
