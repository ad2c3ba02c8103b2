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
from infersweep.plan.fingerprint import InputFiles, fingerprint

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


def _job(points: Sequence[PlannedPoint], rendered: Rendered, canary: Point | None) -> Job:
    first = points[0].point
    what = first.deployment
    kind = "_eval" if first.is_eval else ""
    label = f"{what.model_prefix}_{first.workload}_{what.precision}_{what.framework}_{what.topology}{kind}"
    job_id = f"{safe_name(label, 80)}_{digest([planned.fingerprint for planned in points])[:10]}"
    return Job(job_id, rendered.launch, tuple(points), rendered.reason, canary=first == canary)


def plan_jobs(
    points: Iterable[Point],
    repository: Repository,
    *,
    extra_recipes: Sequence[Recipe] = (),
    canary: Point | None = None,
    fleet: str | None = None,
    repeats: int = 1,
    runners_file: Path | None = None,
) -> tuple[Job, ...]:
    """Jobs in the order of their first points. A point that is asked for twice is planned once."""
    catalog = Catalog.load(repository).with_recipes(extra_recipes)
    input_files = InputFiles(repository, fleet, runners_file)
    boots: dict[object, list[PlannedPoint]] = defaultdict(list)
    launches: dict[object, Rendered] = {}
    seen: dict[str, tuple[Point, Rendered]] = {}
    for point in sorted(points, key=lambda point: point != canary):
        rendered = catalog.render(point)
        digests = input_files.of(point, rendered.load, rendered.launch)
        planned = PlannedPoint(point, rendered.load, fingerprint(point, rendered, digests), digests.complete)
        if planned.fingerprint in seen:
            continue
        seen[planned.fingerprint] = point, rendered
        single_node = not point.deployment.topology.multi_node
        alone = point == canary or (single_node and input_files.may_run_on_script(point.runner))
        launch = digest(to_plain(rendered.launch)) if rendered.launch else rendered.reason
        boot = planned.fingerprint if alone else (point.deployment, point.workload, point.runner, point.kind, launch)
        boots[boot].append(planned)
        launches[boot] = rendered
    for message in idle_load(seen.values()):
        warn(message)
    return tuple(
        _job(part, launches[boot], canary)
        for boot, ladder in boots.items()
        for part in _within_time_limit(sorted(ladder, key=lambda planned: planned.point.conc), repeats)
    )


def choose_canary(points: Iterable[Point]) -> Point | None:
    """Choose the cheap point that runs first, so that a broken change costs one boot rather than a sweep.

    It is the single-node throughput point of the lowest concurrency. In a tie 1k1k, then 8k1k, then the first wins.
    """
    rank = {name: index for index, name in enumerate(NAMED_LENGTHS)}
    alone = (point for point in points if not (point.is_eval or point.deployment.topology.multi_node))
    candidates = (point for point in alone if not point.workload.has_sessions)
    return min(candidates, key=lambda point: (point.conc, rank.get(str(point.workload), len(rank))), default=None)
