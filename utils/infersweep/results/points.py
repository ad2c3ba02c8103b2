"""Which summaries measure the same point, and which of them is the newest."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from infersweep.core.load import condition_text
from infersweep.core.point_key import Series
from infersweep.core.summary import Summary

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def group(items: Iterable[T], by: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[by(item)].append(item)
    return groups


def by_series(summaries: Iterable[Summary]) -> dict[Series, list[Summary]]:
    return dict(sorted(group(summaries, lambda summary: summary.key.series).items()))


def in_time_order(summaries: Iterable[Summary]) -> list[Summary]:
    """Oldest first. Undated rows come before all others, and ties keep their order."""
    return sorted(summaries, key=lambda summary: summary.date.removesuffix("Z"))


def varying(summaries: Sequence[Summary], blanks: bool = False) -> set[str]:
    """The details in which these rows differ. With `blanks`, lacking one is a difference too."""
    details = [dict(summary.variant) for summary in summaries] if len(summaries) > 1 else []
    values = {name: {each.get(name, "") for each in details} for name in set().union(*details)}
    return {name for name, seen in values.items() if len(seen if blanks else seen - {""}) > 1}


def side_by_side(summaries: Sequence[Summary]) -> set[str]:
    """The details that make several points of one key's rows. One that merely changed some day makes no second."""
    if len(summaries) < 2:
        return set()
    days = group(summaries, lambda summary: summary.day).values()
    telling = {name for day in days for name in varying(day, blanks=True)} - {"config"}
    return telling | ({"config"} if len({summary.provenance.config_key for summary in summaries} - {""}) > 1 else set())


def points(summaries: Iterable[Summary]) -> Iterator[list[Summary]]:
    """The rows of each point, oldest first."""
    for rows in group(in_time_order(summaries), lambda summary: summary.key).values():
        names = sorted(side_by_side(rows))
        yield from group(rows, lambda row: row.details(names)).values() if names else [rows]  # noqa: B023


def latest(summaries: Iterable[Summary]) -> list[Summary]:
    """The newest valid measurement of each point. An invalid or projected row stays only where it is the newest.

    Of one day's rows, one with a throughput goes before one with latencies alone.
    """
    kept = []
    for kind in group(summaries, lambda summary: summary.projected).values():
        for rows in points(kind):
            valid = [row for row in rows if row.valid]
            published = [row for row in valid if row.throughputs and row.day == valid[-1].day]
            kept += (published or valid)[-1:] + [row for row in rows[-1:] if not row.valid]
    return in_time_order(kept)


def without_old_exports(summaries: list[Summary]) -> list[Summary]:
    """Drop each unedited line of a first release's CSV whose measurement is here too.

    Such a line states no method, and its `row_id` is a hash that a run's row no longer has.
    """

    def measurement(summary: Summary) -> tuple[object, ...]:
        return summary.date, summary.key.bare, summary.provenance.config_key, f"{summary.throughput or 0:.9g}"

    def is_ours(summary: Summary) -> bool:
        return bool(summary.provenance.fingerprint or summary.provenance.method_version)

    lines = [each for each in summaries if each.provenance.copy_of and each.date and not is_ours(each)]
    originals = {measurement(each) for each in summaries if is_ours(each)} if lines else set()
    copies = {id(line) for line in lines if measurement(line) in originals}
    return [each for each in summaries if id(each) not in copies]


def _name_rigs(series: Sequence[Summary]) -> None:
    """Split a series that mixes devices or methods, by naming them in its keys."""
    rigs = [row.rig for row in series]
    mixed = {name for name in set().union(*rigs) if len({rig[name] for rig in rigs if name in rig}) > 1}
    if mixed:
        for row, rig in zip(series, rigs, strict=True):
            text = ", ".join(condition_text(name, value) for name, value in rig.items() if name in mixed)
            row.key = row.key._replace(rig=text)


def reconcile(summaries: Sequence[Summary]) -> None:
    """Settles what only the rows together show.

    A series that mixes devices or methods is split. The time at which a row entered a history is no date beside the
    true dates of its point.
    """
    known = [summary for summary in summaries if summary.rig]
    for series in group(known, lambda summary: summary.key.as_planned.series).values():
        _name_rigs(series)
    if stamped := [summary for summary in summaries if summary.date_is_of_adding]:
        dated = {summary.key.bare for summary in summaries if summary.date and not summary.date_is_of_adding}
        for summary in (summary for summary in stamped if summary.key.bare in dated):
            summary.date = ""
