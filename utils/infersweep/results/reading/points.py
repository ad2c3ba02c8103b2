"""Which records measure the same point, and which of them is the newest."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from infersweep.results.reading.conditions import RIG_FIELDS, spoken, value_text
from infersweep.results.reading.records import Record

K = TypeVar("K", bound=Hashable)


def group(records: Iterable[Record], key: Callable[[Record], K]) -> dict[K, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def in_time_order(records: Iterable[Record]) -> list[Record]:
    """Oldest first. Undated rows come before all others, and ties keep their order."""
    return sorted(records, key=lambda record: record.date.removesuffix("Z"))


def varying(records: Sequence[Record], blanks: bool = False) -> set[str]:
    """The details in which these rows differ. With `blanks`, lacking one is a difference too."""
    details = [dict(record.variant) for record in records] if len(records) > 1 else []
    values = {name: {each.get(name, "") for each in details} for name in set().union(*details)}
    return {name for name, seen in values.items() if len(seen if blanks else seen - {""}) > 1}


def side_by_side(records: Sequence[Record]) -> set[str]:
    """The details that make several points of one identity's rows. One that merely changed some day makes no second."""
    if len(records) < 2:
        return set()
    days = group(records, lambda record: record.date[:10]).values()
    telling = {name for day in days for name in varying(day, blanks=True)} - {"config"}
    return telling | ({"config"} if len({record.config_key for record in records} - {""}) > 1 else set())


def points(records: Iterable[Record]) -> Iterator[list[Record]]:
    """The rows of each point, oldest first."""
    for rows in group(in_time_order(records), lambda record: record.identity).values():
        names = sorted(side_by_side(rows))
        yield from group(rows, lambda row: row.details(names)).values() if names else [rows]  # noqa: B023


def latest(records: Iterable[Record]) -> list[Record]:
    """The newest valid measurement of each point. An invalid or projected row stays only where it is the newest.

    Of one day's rows, one with a throughput goes before one with latencies alone.
    """
    kept = []
    for kind in group(records, lambda record: record.projected).values():
        for rows in points(kind):
            valid = [row for row in rows if row.valid]
            published = [row for row in valid if "tput_per_gpu" in row.metrics and row.date[:10] == valid[-1].date[:10]]
            kept += (published or valid)[-1:] + [row for row in rows[-1:] if not row.valid]
    return in_time_order(kept)


def _name_rigs(series: Sequence[Record]) -> None:
    mixed = [name for name in RIG_FIELDS if len({row.conditions.get(name) for row in series} - {None}) > 1]
    for row in series if mixed else ():
        known = ((name, row.conditions[name]) for name in mixed if name in row.conditions)
        rig = ", ".join(f"{spoken(name)} {value_text(name, value)}" for name, value in known)
        row.identity = row.identity._replace(rig=rig)


def reconcile(records: Sequence[Record]) -> None:
    """Settles what only the rows together show.

    A series that mixes devices or methods is split. The time at which a row entered a history is no date beside the
    true dates of its point.
    """
    known = [record for record in records if record.conditions]
    for series in group(known, lambda record: record.identity.as_planned.series).values():
        _name_rigs(series)
    if stamped := [record for record in records if record.date_is_of_adding]:
        dated = {record.identity.bare for record in records if record.date and not record.date_is_of_adding}
        for record in (record for record in stamped if record.identity.bare in dated):
            record.date = ""
