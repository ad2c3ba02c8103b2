"""Projecting planned points from measured results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from infersweep.core.job import PlannedPoint
from infersweep.core.launch import Launch
from infersweep.core.load import LoadSettings
from infersweep.core.point import Point, hardware_of
from infersweep.core.point_key import UNKNOWN
from infersweep.core.result import Result
from infersweep.projection.conversion import anchors_of_results, query_of_point
from infersweep.projection.gpus import find_gpu
from infersweep.projection.machines import Machines
from infersweep.projection.projector import project
from infersweep.projection.pruning import why_needless
from infersweep.projection.roofline import ideal_request_ms, terms_of
from infersweep.projection.store import AnchorStore
from infersweep.projection.types import Projection


def machines_seen_in(results: Iterable[Result]) -> Machines:
    """A runner called `local` says nothing of its GPU, but the results measured on it do."""
    seen = {hardware_of(r.planned.point.runner): find_gpu(r.environment.hardware or "") for r in results}
    return Machines(gpus={label: gpu for label, gpu in seen.items() if gpu})


def project_points(
    targets: Sequence[tuple[Point, Launch | None]], measured: Sequence[Result], load: LoadSettings | None = None
) -> list[Projection]:
    """One projection for each target, in order. Invalid results are no anchors."""
    offered = anchors_of_results(measured)
    queries = [query_of_point(point, launch, load) for point, launch in targets]
    store = AnchorStore(offered.anchors, offered.rejections)
    answers = iter(project([query for query in queries if query], store, machines_seen_in(measured)))
    return [
        next(answers) if query else Projection(notes=("only closed loops of fixed lengths are projected",))
        for query in queries
    ]


def why_skipped(launches: Mapping[str, Launch | None], planned: PlannedPoint, measured: Sequence[Result]) -> str | None:
    """Say why a point cannot reach its series' frontier. `launches` go by fingerprint."""
    if planned.point.is_eval or any(
        each.valid and each.planned.fingerprint == planned.fingerprint for each in measured
    ):
        return None  # a point that was worth measuring keeps its repeats
    query = query_of_point(planned.point, launches.get(planned.fingerprint), planned.load)
    return query and why_needless(query, anchors_of_results(measured).anchors, machines_seen_in(measured))


def roofline_share(planned: PlannedPoint, launch: Launch, hardware: str, batch: float, rate: float) -> float | None:
    """The share of the time that the GPUs would need at their peak bandwidth and FLOPS, for so many requests a second.

    None where the model or the GPU is unknown, or where a request's work is: with speculation or a shared prefix.
    """
    query = query_of_point(replace(planned.point, request_rate=None), launch, replace(planned.load, request_rate=None))
    gpu = find_gpu(hardware)
    if planned.point.deployment.precision == UNKNOWN:
        return None
    if not (query and gpu) or query.regime.speculates or query.regime.prefix_len or query.layout.prefill:
        return None
    machine = Machines(gpus={query.regime.gpu or "": gpu}).of(query.regime).machines[0]
    workers, stages = query.layout.workers, query.layout.decode.pp
    terms = terms_of(machine, query.layout, query.isl, query.osl)
    share = ideal_request_ms(terms, max(batch / workers / stages, 1)) / stages / 1000 * rate / workers
    return round(share, 3) if machine.known and share <= 1 else None
