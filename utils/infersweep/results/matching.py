"""Pairs the points of two sets of results by key, whatever their images."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from infersweep.core.summary import Summary, differing
from infersweep.formats.agg_row import row_hash
from infersweep.results.points import group, in_time_order, side_by_side, varying


@dataclass(frozen=True)
class Side:
    """All that one set of results knows of one point."""

    runs: tuple[Summary, ...]  # the newest measurement, with any other rows that repeat it
    earlier: tuple[Summary, ...] = ()  # valid ones, oldest first

    @property
    def summary(self) -> Summary:
        return self.runs[-1]

    def values(self, metric: str) -> list[float]:
        return [value for summary in self.runs for value in summary.values(metric)]


Pair = tuple[Side | None, Side | None]  # before and after


def _occasion(summary: Summary) -> tuple[object, ...]:
    """Rows of one day, launch and machine are repeats. Undated ones are, if they entered a history together."""
    of = summary.provenance
    return summary.day, of.image, of.fingerprint, of.environment, of.recorded_at


def _side(summaries: Sequence[Summary], baseline: bool) -> Side:
    """A baseline falls back on its newest valid row."""
    ordered = (
        in_time_order({row_hash(summary): summary for summary in summaries}.values())
        if len(summaries) > 1
        else summaries
    )
    valid = [summary for summary in ordered if summary.valid]
    newest = valid[-1] if baseline and valid else ordered[-1]

    occasion = _occasion(newest)
    runs = tuple(summary for summary in valid if _occasion(summary) == occasion) if newest.valid else (newest,)
    return Side(runs, tuple(summary for summary in valid if _occasion(summary) != occasion))


def _variants(before: list[Summary], after: list[Summary]) -> Iterable[tuple[list[Summary], list[Summary]]]:
    """Rows of one key, split by only those details (config, runner, checkpoint...) that vary within a side."""
    if len(before) <= 1 and len(after) <= 1:
        return [(before, after)]
    names = sorted(varying(before) | varying(after) | side_by_side(before) | side_by_side(after))
    old, new = (group(side, lambda summary: summary.details(names)) for side in (before, after))
    one_config = len({summary.provenance.config_key for summary in before} - {""}) <= 1
    if one_config and len(new) == 1 and not new.keys() & old.keys() and len({summary.date for summary in before}) > 1:
        return [(before, after)]  # a history in which the detail changed over time, and now has again
    return [(old.get(key, []), new.get(key, [])) for key in sorted(old.keys() | new.keys())]


def comparable(summaries: Iterable[Summary], judged: Summary) -> list[Summary]:
    """Those whose load, device and method are the judged row's, as far as both say."""
    return [summary for summary in summaries if not differing(summary.conditions, judged.conditions)]


def _baseline(before: list[Summary], after: list[Summary], sole_load: bool) -> list[Summary]:
    """The rows that were measured as `after` was; none where several kinds may have been.

    An unknown load stands for an unusual one only if it is the `sole_load` that the candidate has.
    """
    judged = in_time_order(after)[-1]
    alike = comparable(before, judged)
    same_load = [summary for summary in alike if summary.key.load == judged.key.load]
    kinds = group(same_load or (alike if sole_load else []), lambda summary: summary.key).values()
    if len(kinds) > 1:
        shared = [max(len(row.conditions.keys() & judged.conditions.keys()) for row in rows) for rows in kinds]
        best = [rows for rows, number in zip(kinds, shared, strict=True) if number == max(shared)]
        return best[0] if len(best) == 1 else []
    return next(iter(kinds), [])


def _like_for_like(before: list[Summary], after: list[Summary]) -> Iterator[tuple[list[Summary], list[Summary]]]:
    sole_load = len({summary.key.load for summary in after}) == 1
    unmatched = group(before, lambda summary: summary.key)
    for _, rows in sorted(group(after, lambda summary: summary.key).items()):
        if baseline := _baseline(before, rows, sole_load):
            unmatched.pop(baseline[0].key, None)
        yield baseline, rows
    yield from ((rows, []) for rows in unmatched.values())


def match(before: Iterable[Summary], after: Iterable[Summary]) -> list[Pair]:
    """Every point of either set, in ladder order. Projected rows take no part."""
    old, new = (group((r for r in side if not r.projected), lambda r: r.key.bare) for side in (before, after))
    pairs = [
        (_side(left, baseline=True) if left else None, _side(right, baseline=False) if right else None)
        for key in old.keys() | new.keys()
        for rows in _like_for_like(old.get(key, []), new.get(key, []))
        for left, right in _variants(*rows)
    ]
    return sorted(pairs, key=lambda pair: next(side for side in reversed(pair) if side).summary.key)
