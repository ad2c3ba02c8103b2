"""Pairs the points of two sets of results by identity, whatever their images."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from infersweep.results.reading.conditions import differing
from infersweep.results.reading.points import group, in_time_order, side_by_side, varying
from infersweep.results.reading.records import Record


@dataclass(frozen=True)
class Side:
    """All that one set of results knows of one point."""

    runs: tuple[Record, ...]  # the newest measurement, with any other rows that repeat it
    earlier: tuple[Record, ...] = ()  # valid ones, oldest first

    @property
    def record(self) -> Record:
        return self.runs[-1]

    def values(self, metric: str) -> list[float]:
        return [value for record in self.runs for value in record.repeats(metric)]


Pair = tuple[Side | None, Side | None]  # before and after


def _occasion(record: Record) -> tuple[object, ...]:
    """Rows of one day, launch and machine are repeats. Undated ones are, if they entered a history together."""
    ours = record.ours
    return record.date[:10], record.image, record.fingerprint, ours.get("environment"), ours.get("recorded_at")


def _side(records: Sequence[Record], baseline: bool) -> Side:
    """A baseline falls back on its newest valid row."""
    ordered = in_time_order({record.key: record for record in records}.values()) if len(records) > 1 else records
    valid = [record for record in ordered if record.valid]
    newest = valid[-1] if baseline and valid else ordered[-1]

    occasion = _occasion(newest)
    runs = tuple(record for record in valid if _occasion(record) == occasion) if newest.valid else (newest,)
    return Side(runs, tuple(record for record in valid if _occasion(record) != occasion))


def _variants(before: list[Record], after: list[Record]) -> Iterable[tuple[list[Record], list[Record]]]:
    """Rows of one identity, split by only those details (config, runner, checkpoint...) that vary within a side."""
    if len(before) <= 1 and len(after) <= 1:
        return [(before, after)]
    names = sorted(varying(before) | varying(after) | side_by_side(before) | side_by_side(after))
    old, new = (group(side, lambda record: record.details(names)) for side in (before, after))
    one_config = len({record.config_key for record in before} - {""}) <= 1
    if one_config and len(new) == 1 and not new.keys() & old.keys() and len({record.date for record in before}) > 1:
        return [(before, after)]  # a history in which the detail changed over time, and now has again
    return [(old.get(key, []), new.get(key, [])) for key in sorted(old.keys() | new.keys())]


def comparable(records: Iterable[Record], judged: Record) -> list[Record]:
    """Those whose load, device and method are the judged row's, as far as both say."""
    return [record for record in records if not differing(record.conditions, judged.conditions)]


def _baseline(before: list[Record], after: list[Record], sole_load: bool) -> list[Record]:
    """The rows that were measured as `after` was; none where several kinds may have been.

    An unknown load stands for an unusual one only if it is the `sole_load` that the candidate has.
    """
    judged = in_time_order(after)[-1]
    alike = comparable(before, judged)
    same_load = [record for record in alike if record.identity.load == judged.identity.load]
    kinds = group(same_load or (alike if sole_load else []), lambda record: record.identity).values()
    if len(kinds) > 1:
        shared = [max(len(row.conditions.keys() & judged.conditions.keys()) for row in rows) for rows in kinds]
        best = [rows for rows, number in zip(kinds, shared, strict=True) if number == max(shared)]
        return best[0] if len(best) == 1 else []
    return next(iter(kinds), [])


def _like_for_like(before: list[Record], after: list[Record]) -> Iterator[tuple[list[Record], list[Record]]]:
    sole_load = len({record.identity.load for record in after}) == 1
    unmatched = group(before, lambda record: record.identity)
    for _, rows in sorted(group(after, lambda record: record.identity).items()):
        if baseline := _baseline(before, rows, sole_load):
            unmatched.pop(baseline[0].identity, None)
        yield baseline, rows
    yield from ((rows, []) for rows in unmatched.values())


def match(before: Iterable[Record], after: Iterable[Record]) -> list[Pair]:
    """Every point of either set, in ladder order. Projected rows take no part."""
    old, new = (group((r for r in side if not r.projected), lambda r: r.identity.bare) for side in (before, after))
    pairs = [
        (_side(left, baseline=True) if left else None, _side(right, baseline=False) if right else None)
        for identity in old.keys() | new.keys()
        for rows in _like_for_like(old.get(identity, []), new.get(identity, []))
        for left, right in _variants(*rows)
    ]
    return sorted(pairs, key=lambda pair: next(side for side in reversed(pair) if side).record.identity)
