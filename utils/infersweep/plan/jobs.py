"""From points to jobs: those with the same launch share a boot."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from infersweep.core.job import Job, PlannedPoint
from infersweep.core.messages import warn
from infersweep.core.names import safe_name
from infersweep.core.point import Agentic, Kind, MultiNode, Point
from infersweep.core.repository import Repository
from infersweep.core.stored import digest, to_plain
from infersweep.engines.catalog import Catalog, Rendered
from infersweep.engines.idle_recipes import idle_load
from infersweep.engines.recipes import Recipe
from infersweep.plan.fingerprint import fingerprint
from infersweep.plan.reach import Reach

# Workflows end a job after 480 minutes at the soonest. An hour is left for the boot, and one for a bad estimate.
_MEASURING_LIMIT_S = 360 * 60
# A wave of requests lasts as long as one slow stream, or as saturated GPUs need for all its tokens.
_SLOW_TPOT_S = 0.05
_SATURATED_TOKENS_PER_GPU_S = 4000
_EVAL_S = _AGENTIC_WARMUP_S = 1800


def _estimated_seconds(planned: PlannedPoint) -> float:
    point, load = planned.point, planned.load
    if point.kind is Kind.EVAL:
        return _EVAL_S
    if isinstance(point.workload, Agentic):
        return point.workload.duration_s + _AGENTIC_WARMUP_S
    waves = load.requests(point.conc) / point.conc + load.warmups_per_conc
    wave_tokens = point.conc * (point.workload.isl + point.workload.osl)
    saturated_s = wave_tokens / (point.deployment.gpus * _SATURATED_TOKENS_PER_GPU_S)
    return waves * max(point.workload.osl * _SLOW_TPOT_S, saturated_s)


def _within_time_limit(ladder: Iterable[PlannedPoint], repeats: int) -> Iterator[list[PlannedPoint]]:
    part: list[PlannedPoint] = []
    for planned in ladder:
        if part and repeats * sum(map(_estimated_seconds, [*part, planned])) > _MEASURING_LIMIT_S:
            yield part
            part = []
        part.append(planned)
    yield part


def _job(points: Sequence[PlannedPoint], rendered: Rendered, canary: Point | None) -> Job:
    first = points[0].point
    what = first.deployment
    kind = "_eval" if first.kind is Kind.EVAL else ""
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
    reach = Reach(repository, fleet, runners_file)
    boots: dict[object, list[PlannedPoint]] = defaultdict(list)
    launches: dict[object, Rendered] = {}
    seen: dict[str, tuple[Point, Rendered]] = {}
    for point in sorted(points, key=lambda point: point != canary):
        rendered = catalog.render(point)
        reached = reach.of(point, rendered.load, rendered.launch)
        planned = PlannedPoint(point, rendered.load, fingerprint(point, rendered, reached), reached.complete)
        if planned.fingerprint in seen:
            continue
        seen[planned.fingerprint] = point, rendered
        single_node = not isinstance(point.deployment.topology, MultiNode)
        alone = point == canary or (single_node and reach.may_run_on_script(point.runner))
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
