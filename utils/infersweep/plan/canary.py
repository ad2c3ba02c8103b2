"""The canary: one cheap point that runs first, so that a broken change costs one boot rather than a sweep."""

from collections.abc import Iterable

from infersweep.core.point import NAMED_LENGTHS, Kind, Parallelism, Point


def choose_canary(points: Iterable[Point]) -> Point | None:
    """The single-node throughput point of the lowest concurrency. In a tie 1k1k, then 8k1k, then the first wins."""
    rank = {name: index for index, name in enumerate(NAMED_LENGTHS)}
    candidates = (
        point
        for point in points
        if point.kind is Kind.THROUGHPUT and isinstance(point.deployment.topology, Parallelism)
    )
    return min(candidates, key=lambda point: (point.conc, rank.get(str(point.workload), len(rank))), default=None)
