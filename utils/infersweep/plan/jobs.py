"""From points to jobs: those with the same launch share a boot."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from infersweep.core.job import Job, PlannedPoint
from infersweep.core.messages import warn
from infersweep.core.names import safe_name
from infersweep.core.point import Point
from infersweep.core.repository import Repository
from infersweep.core.stored import digest, to_plain
from infersweep.core.workloads import NAMED_LENGTHS
from infersweep.engines.catalog import Catalog, Rendered
from infersweep.engines.idle_recipes import idle_load
from infersweep.engines.recipes import Recipe
from infersweep.plan.fingerprint import Fingerprinter, InputFiles
from infersweep.plan.routing import Route, Routes

# Workflows end a job after 480 minutes at the soonest. An hour is left for the boot, and one for a bad estimate.
_MEASURING_LIMIT_S = 360 * 60
_EVAL_S = 1800


def estimated_seconds(planned: PlannedPoint) -> float:
    """Estimate generously how long a point takes, without its boot."""
    point = planned.point
    return _EVAL_S if point.is_eval else point.workload.estimated_s(point.conc, planned.load, point.deployment.gpus)


def _within_time_limit(ladder: Iterable[PlannedPoint], repeats: int) -> Iterator[list[PlannedPoint]]:
    part: list[PlannedPoint] = []
    for planned in ladder:
        if part and repeats * sum(map(estimated_seconds, [*part, planned])) > _MEASURING_LIMIT_S:
            yield part
            part = []
        part.append(planned)
    yield part


def _job(points: Sequence[PlannedPoint], rendered: Rendered, route: Route, canary: Point | None) -> Job:
    first = points[0].point
    what = first.deployment
    kind = "_eval" if first.is_eval else ""
    label = f"{what.model_prefix}_{first.workload}_{what.precision}_{what.framework}_{what.topology}{kind}"
    job_id = f"{safe_name(label, 80)}_{digest([planned.fingerprint for planned in points])[:10]}"
    return Job(
        job_id,
        rendered.launch,
        tuple(points),
        rendered.reason,
        first == canary,
        route.script_names,
        rendered.claimed,
        rendered.srt_slurm_pin,
    )


def _load_order(planned: PlannedPoint) -> tuple[float, ...]:
    return planned.point.conc, *planned.point.arrivals.values()


def _boot_of(planned: PlannedPoint, rendered: Rendered, route: Route) -> object:
    """Make a key that is equal for points which share a boot.

    A script or an srt-slurm recipe sizes its servers and its time limit for one row. That is one concurrency, but for
    a multi-node fixed-length row, which holds its entry's ladder.
    """
    point = planned.point
    launch = digest(to_plain(rendered.launch)) if rendered.launch else rendered.reason
    shared = (point.deployment, point.workload, point.runner, point.kind, launch, route, rendered.srt_slurm_pin)
    if not (route.scripts or point.config_file):
        return shared
    if point.workload.has_sessions or not point.deployment.topology.multi_node:
        return planned.fingerprint
    return (shared, point.config_key, point.max_conc) if route.scripts else shared


def plan_jobs(
    points: Iterable[Point],
    repository: Repository,
    *,
    extra_recipes: Sequence[Recipe] = (),
    canary: Point | None = None,
    fleet: str | None = None,
    repeats: int = 1,
    runners_file: Path | None = None,
    endpoint: bool = False,
    quiet: bool = False,
) -> tuple[Job, ...]:
    """Jobs in the order of their first points. A point that is asked for twice is planned once."""
    catalog = Catalog.load(repository).with_recipes(extra_recipes)
    fingerprinter = Fingerprinter(catalog, Routes(repository, fleet, runners_file, endpoint), InputFiles(repository))
    boots: dict[object, list[PlannedPoint]] = defaultdict(list)
    launches: dict[object, tuple[Rendered, Route]] = {}
    seen: dict[str, tuple[Point, Rendered]] = {}
    for point in sorted(points, key=lambda point: point != canary):
        planned, rendered, route = fingerprinter.plan(point)
        if planned.fingerprint in seen:
            continue
        seen[planned.fingerprint] = point, rendered
        boot = planned.fingerprint if point == canary else _boot_of(planned, rendered, route)
        boots[boot].append(planned)
        launches[boot] = rendered, route
    for message in () if quiet else idle_load(seen.values()):
        warn(message)
    return tuple(
        _job(part, *launches[boot], canary)
        for boot, ladder in boots.items()
        for part in _within_time_limit(sorted(ladder, key=_load_order), repeats)
    )


def choose_canary(points: Iterable[Point]) -> Point | None:
    """Choose the cheap point that runs first, so that a broken change costs one boot rather than a sweep.

    It is the single-node throughput point of the lowest concurrency. In a tie 1k1k, then 8k1k, then the first wins.
    """
    rank = {name: index for index, name in enumerate(NAMED_LENGTHS)}
    alone = (point for point in points if not (point.is_eval or point.deployment.topology.multi_node))
    candidates = (point for point in alone if not (point.workload.has_sessions or point.arrivals))
    return min(candidates, key=lambda point: (point.conc, rank.get(str(point.workload), len(rank))), default=None)
