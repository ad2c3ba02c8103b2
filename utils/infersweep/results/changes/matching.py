"""Pairs the points of two sets of results by identity, whatever their images."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from infersweep.results.reading.identity import Identity
from infersweep.results.reading.records import Record, in_time_order

K = TypeVar("K", bound=Hashable)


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


def group(records: Iterable[Record], key: Callable[[Record], K]) -> dict[K, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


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
    columns = (zip(*(record.variant for record in side), strict=True) for side in (before, after))
    varying = sorted({place for side in columns for place, values in enumerate(side) if len({*values} - {""}) > 1})
    old, new = (group(side, lambda record: tuple(record.variant[i] for i in varying)) for side in (before, after))
    one_config = len({record.config_key for record in before} - {""}) <= 1
    if one_config and len(new) == 1 and not new.keys() & old.keys() and len({record.date for record in before}) > 1:
        return [(before, after)]  # a history in which the detail changed over time, and now has again
    return [(old.get(key, []), new.get(key, [])) for key in sorted(old.keys() | new.keys())]


def match(before: Iterable[Record], after: Iterable[Record]) -> list[Pair]:
    """Every point of either set, in ladder order. Projected rows take no part."""
    old, new = (group((r for r in side if not r.projected), lambda r: r.identity) for side in (before, after))
    identities: list[Identity] = sorted(old.keys() | new.keys())
    return [
        (_side(left, baseline=True) if left else None, _side(right, baseline=False) if right else None)
        for identity in identities
        for left, right in _variants(old.get(identity, []), new.get(identity, []))
    ]
