"""From queries to numbers: posing each pool of anchors as a problem, and blending its solutions."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from infersweep.projection.constants import Constants
from infersweep.projection.machines import Candidates, Machines
from infersweep.projection.roofline import Array
from infersweep.projection.solver import Problem, Solution, solve
from infersweep.projection.steps import LadderSpans, Step
from infersweep.projection.store import AnchorPool, AnchorStore
from infersweep.projection.types import Anchor, Query

_WHOLE_POOL = 128  # anchors; solving costs the cube of their number
_PART_OF_POOL = 48


@dataclass(slots=True)
class Forecast:
    """The numbers for one query, before they are put into words."""

    query: Query
    pool: AnchorPool
    candidates: Candidates
    nearest: Sequence[Anchor] = ()
    step: Step = Step.NONE
    tpot_ms: float = math.nan
    ttft_ms: float = math.nan
    tpot_deviation: float = 0  # of its logarithm, as is the next
    ttft_deviation: float = 0
    tput_ratio: float = 1
    capacity_factor: float = 1
    features: Array | None = None


def _remoteness(query: Query, anchor: Query) -> float:
    lengths = abs(math.log2(query.isl / anchor.isl)) + abs(math.log2(query.osl / anchor.osl)) / 2
    gpus = abs(math.log2(query.layout.gpus / anchor.layout.gpus))
    return 2 * (query.layout != anchor.layout) + gpus + lengths + abs(math.log2(query.conc / anchor.conc)) / 20


def _batches(forecasts: Sequence[Forecast]) -> Iterator[tuple[Sequence[Anchor], list[Forecast]]]:
    """The queries that share their anchors. Of a large pool, each neighbourhood takes the part around it."""
    groups: dict[object, list[Forecast]] = defaultdict(list)
    contents: dict[AnchorPool, int] = {}
    distinct: dict[frozenset[int], int] = {}
    for each in forecasts:
        pool, query = each.pool, each.query
        if pool not in contents:
            contents[pool] = distinct.setdefault(frozenset(map(id, pool.anchors)), len(distinct))
        large = len(pool.anchors) > _WHOLE_POOL
        place = (query.layout, query.isl.bit_length(), query.osl.bit_length()) if large else None
        if pool.anchors or each.candidates.known:
            groups[contents[pool], query.regime, place].append(each)
    for group in groups.values():
        anchors: Sequence[Anchor] = group[0].pool.anchors
        if len(anchors) > _WHOLE_POOL:
            asked = {each.query.spot for each in group}
            ranks = [(anchor.at.spot not in asked, _remoteness(group[0].query, anchor.at)) for anchor in anchors]
            kept = sorted(range(len(anchors)), key=ranks.__getitem__)[:_PART_OF_POOL]
            anchors = [anchors[index] for index in sorted(kept)]
        yield anchors, group


def _blend(solutions: Sequence[Solution]) -> Solution:
    """The mixture over stand-in models. The evidence is tempered, since none of them is the true model."""
    if len(solutions) == 1:
        return solutions[0]
    evidence = np.array([each.log_evidence for each in solutions]) / 2
    weights = np.exp(evidence - evidence.max(axis=0))[..., None]
    weights /= weights.sum(axis=0)
    values, variances = np.array([s.log_latencies for s in solutions]), np.array([s.variances for s in solutions])
    mean = (weights * values).sum(axis=0)
    spread = (weights * (variances + (values - mean) ** 2)).sum(axis=0)
    return solutions[int(evidence[:, 0].argmax())]._replace(log_latencies=mean, variances=spread)


def _fill(group: Sequence[Forecast], anchors: Sequence[Anchor], solution: Solution) -> None:
    reach = LadderSpans(anchors)
    ratios = np.stack([np.exp(solution.log_tput_ratio), solution.capacity_factor], axis=1)
    table = np.hstack([np.exp(solution.log_latencies), np.sqrt(solution.variances), ratios]).tolist()
    for each, row, nearest, features in zip(group, table, solution.nearest.tolist(), solution.features, strict=True):
        each.tpot_ms, each.ttft_ms, each.tpot_deviation, each.ttft_deviation = row[:4]
        each.tput_ratio, each.capacity_factor = row[4:]
        if not anchors:
            continue
        each.nearest, each.features = [anchors[index] for index in nearest], features
        first = each.nearest[0]
        each.step = reach.step(each.query, first.at)
        if each.step.is_repeat:  # a measurement beats any model of it
            each.nearest, each.tpot_ms, each.ttft_ms = [first], first.tpot_ms, first.ttft_ms or each.ttft_ms


def _correct(forecasts: Sequence[Forecast], constants: Constants) -> None:
    for step, forest in constants.forests.items():
        if chosen := [each for each in forecasts if each.step == step and each.candidates.gpu]:
            features = np.array([each.features for each in chosen])
            for each, factor in zip(chosen, np.exp(features[:, 0] * forest.predict(features)).tolist(), strict=True):
                each.tpot_ms *= factor


def forecast(queries: Sequence[Query], store: AnchorStore, machines: Machines, constants: Constants) -> list[Forecast]:
    forecasts = [Forecast(query, store.pool_for(query), machines.of(query.regime)) for query in queries]
    batches = list(_batches(forecasts))
    problems = [
        Problem(
            group[0].query.regime, machine, group[0].candidates.prior_scale, anchors, [each.query for each in group]
        )
        for anchors, group in batches
        for machine in group[0].candidates.machines
    ]
    solutions = iter(solve(problems, constants))
    for anchors, group in batches:
        _fill(group, anchors, _blend([next(solutions) for _ in group[0].candidates.machines]))
    _correct(forecasts, constants)
    return forecasts
