"""Solving many calibrations at once: problems of one size are stacked into arrays."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from infersweep.projection.calibration import FACTORS, Calibration, PointArrays
from infersweep.projection.constants import Constants, traits_of
from infersweep.projection.roofline import UNBOUNDED, Array, Machine, Terms, terms_of
from infersweep.projection.store import implied_tput_per_gpu
from infersweep.projection.types import Anchor, Query, Regime

Indexes = NDArray[np.intp]
NAMED_ANCHORS = 3
_CELLS = 120_000  # in one stack, to keep its arrays in the processor's cache
_TARGETS_AT_ONCE = 128
_THREADS = 2  # NumPy frees the interpreter for about half of the work
_OTHER_LADDER = 30  # the distance that another layout adds, and that other lengths add
_CONC, _MEDIAN = map(Terms._fields.index, ("conc", "median"))
_SHARES = [
    FACTORS.index(name) for name in ("dense_read", "expert_read", "kv_read", "prefill", "exchange", "pass_stall")
]
_TRAITS = ("engine:vllm", "engine:sglang", "engine:trt", "ffn:moe", "attention:mla", "gpu:hopper", "bits:4")


@dataclass(frozen=True)
class Problem:
    regime: Regime
    machine: Machine
    prior_scale: float
    anchors: Sequence[Anchor]  # the freshest first
    targets: Sequence[Query]


class Solution(NamedTuple):
    """Each array has a row for each target."""

    log_latencies: Array  # TPOT and TTFT
    variances: Array
    log_evidence: Array
    capacity_factor: Array
    log_tput_ratio: Array  # measured throughput over what the latencies imply
    nearest: Indexes  # indexes of anchors
    features: Array  # for a forest; the first is the step's direction


def arrays_of(
    machines: Sequence[Machine], groups: Sequence[Sequence[Query]], numbers: dict[Hashable, int]
) -> PointArrays:
    """Groups of equal length. `numbers` keeps the number that each layout and build was given."""
    rows = [
        (
            *terms_of(machine, query.layout, query.isl, query.osl)[:_CONC],
            query.conc,
            0,
            *(limit or UNBOUNDED for limit in query.limits),
            numbers.setdefault(query.layout, len(numbers)),
            numbers.setdefault(query.build, len(numbers)),
        )
        for machine, queries in zip(machines, groups, strict=True)
        for query in queries
    ]
    table = np.array(rows, dtype=float).reshape(len(groups), len(groups[0]), len(Terms._fields) + 2)
    return PointArrays(table[..., :-2], table[..., -2], table[..., -1])


def calibration_of(problems: Sequence[Problem], constants: Constants, numbers: dict[Hashable, int]) -> Calibration:
    """Of problems with equally many anchors; it is yet to be settled."""
    points = arrays_of([p.machine for p in problems], [[anchor.at for anchor in p.anchors] for p in problems], numbers)
    points.terms[..., _MEDIAN] = [[anchor.statistic == "median" for anchor in p.anchors] for p in problems]
    latencies = [[a.tpot_ms for a in p.anchors] + [a.ttft_ms or np.nan for a in p.anchors] for p in problems]
    traits = [traits_of(p.regime, p.machine) for p in problems]
    priors = {each: constants.prior(each) for each in set(traits)}
    prior, prior_scale = np.array([priors[each] for each in traits]), np.array([p.prior_scale for p in problems])
    return Calibration(points, np.log(latencies), prior, constants.spread, prior_scale)


def _distances(targets: PointArrays, anchors: PointArrays) -> Array:
    """Roughly in doublings of concurrency. Any anchor on a target's own ladder is nearer than all others."""
    ours, theirs = targets.named, anchors.named

    def gap(name: str, logarithm: bool = True) -> Array:
        a, b = (np.log2(getattr(terms, name)) if logarithm else getattr(terms, name) for terms in (ours, theirs))
        apart: Array = np.abs(a[:, :, None] - b[:, None, :])
        return apart

    other_layout = targets.layout[:, :, None] != anchors.layout[:, None, :]
    lengths = gap("isl") + gap("osl") / 2
    layout = 2 * gap("hops", False) + gap("expert_parallel", False) + 3 * gap("dp_attention", False) + 3 * gap("stages")
    limits = np.minimum(gap("max_sequences") + gap("prefill_chunk"), 0.5)
    distance: Array = (
        gap("conc") + limits + layout + lengths + _OTHER_LADDER * other_layout + _OTHER_LADDER * (lengths > 0)
    )
    return distance + 1e-4 * np.arange(distance.shape[2])  # a tie goes to the fresher anchor


def _log_tput_ratios(problems: Sequence[Problem], calibration: Calibration) -> Array:
    """NaN for an anchor without a throughput. One without a TTFT is held against the fitted TTFT."""
    ratios = np.full(calibration.points.layout.shape, np.nan)
    if any(anchor.tput_per_gpu for problem in problems for anchor in problem.anchors):
        fitted = np.exp(np.split(calibration.predict(calibration.points)[0], 2, axis=1)[1]).tolist()
        for row, problem in enumerate(problems):
            for column, a in enumerate(problem.anchors):
                implied = implied_tput_per_gpu(a.at, a.ttft_ms or fitted[row][column], a.tpot_ms)
                ratios[row, column] = (a.tput_per_gpu or np.nan) / implied
    logarithms: Array = np.log(ratios)
    return logarithms


def _features(calibration: Calibration, targets: PointArrays, nearest: Indexes, values: Array, slopes: Array) -> Array:
    """A step and its reverse get the same features, but for the direction."""

    def at_anchor(of_anchors: Array) -> Array:
        return np.asarray(of_anchors[np.arange(len(nearest))[:, None], nearest])

    ours, theirs = targets.named, Terms(*map(at_anchor, calibration.points.named))
    tpot, ttft = np.split(values, 2, axis=1)
    anchor_tpot, anchor_ttft = map(at_anchor, np.split(calibration.observed, 2, axis=1))
    anchor_ttft = np.where(at_anchor(np.split(calibration.present, 2, axis=1)[1] * 1.0), anchor_ttft, ttft)
    hops, isl, osl = ours.hops - theirs.hops, np.log2(ours.isl / theirs.isl), np.log2(ours.osl / theirs.osl)
    sign = np.where(np.where(hops, hops, isl - osl / 2) < 0, -1.0, 1.0)
    shares = (slopes[:, : nearest.shape[1]] + at_anchor(calibration.slopes))[..., _SHARES]
    changes = [sign * change for change in (hops + isl, osl, tpot - anchor_tpot, ttft - anchor_ttft)]
    middles = [ours.hops + theirs.hops, np.log(ours.isl * theirs.isl / ours.osl / theirs.osl), np.log2(ours.conc)]
    levels = [tpot + anchor_tpot - 2 * np.log(ours.layers), ttft + anchor_ttft - tpot - anchor_tpot, ours.dp_attention]
    return np.concatenate([np.stack([sign, *changes, *middles, *levels], axis=-1), shares], axis=-1)


def _nearby_mean(of_anchors: Array, distances: Array) -> Array:
    """For each target, weighted by inverse squared distance within the nearest ladders. 0 if all values are NaN."""
    within = distances - distances.min(axis=2, keepdims=True) // _OTHER_LADDER * _OTHER_LADDER
    weights = ~np.isnan(of_anchors)[:, None] / (within + 0.05) ** 2
    mean: Array = (weights * np.nan_to_num(of_anchors)[:, None]).sum(axis=2) / np.maximum(weights.sum(axis=2), 1e-30)
    return mean


def _by_target(values: Array) -> Array:
    return np.stack(np.split(values, 2, axis=1), axis=-1)


def _predict(calibration: Calibration, targets: PointArrays, ratios: Array, evidence: Array) -> Solution:
    blank = np.zeros(targets.layout.shape)
    whole = blank + evidence[:, None], blank + calibration.capacity_factors[:, None]
    if not ratios.size:
        values, variances, _ = calibration.predict(targets)
        none = np.zeros((*blank.shape, 0))
        return Solution(_by_target(values), _by_target(variances), *whole, blank, none.astype(np.intp), none)
    distances = _distances(targets, calibration.points)
    order = np.argsort(distances, axis=2)[..., :NAMED_ANCHORS]
    # A target is taken to run the software of its nearest anchor, and to be summed up by the same statistic.
    targets.build[:] = np.take_along_axis(calibration.points.build, order[..., 0], axis=1)
    targets.terms[..., _MEDIAN] = np.take_along_axis(calibration.points.terms[..., _MEDIAN], order[..., 0], axis=1)
    values, variances, slopes = calibration.predict(targets)
    ratio = _nearby_mean(ratios, distances)
    features = _features(calibration, targets, order[..., 0], values, slopes)
    return Solution(_by_target(values), _by_target(variances), *whole, ratio, order, features)


def _solve_stack(problems: Sequence[Problem], constants: Constants) -> Iterator[Solution]:
    numbers: dict[Hashable, int] = {}
    calibration = calibration_of(problems, constants, numbers).settle()
    ratios, evidence = _log_tput_ratios(problems, calibration), calibration.log_evidence()
    longest, machines = max(len(problem.targets) for problem in problems), [problem.machine for problem in problems]
    padded = [[*p.targets, *[p.targets[0]] * (longest - len(p.targets))] for p in problems]
    parts = []
    for start in range(0, longest, _TARGETS_AT_ONCE):
        targets = arrays_of(machines, [queries[start : start + _TARGETS_AT_ONCE] for queries in padded], numbers)
        parts.append(_predict(calibration, targets, ratios, evidence))
    whole = Solution(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))
    if whole.features.size:
        traits = [[trait in each for trait in _TRAITS] for each in (traits_of(p.regime, p.machine) for p in problems)]
        flags = np.repeat(np.array(traits, dtype=float)[:, None], longest, axis=1)
        whole = whole._replace(features=np.concatenate([whole.features, flags], axis=-1))
    for row, problem in enumerate(problems):
        yield Solution._make(array[row, : len(problem.targets)] for array in whole)


def _stacks(problems: Sequence[Problem]) -> Iterator[list[int]]:
    """The indexes of problems with equally many anchors and about as many targets."""
    by_size: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, problem in enumerate(problems):
        by_size[len(problem.anchors), (len(problem.targets) - 1).bit_length()].append(index)
    for (anchors, target_bits), indexes in by_size.items():
        points = max(anchors, min(2**target_bits, _TARGETS_AT_ONCE))
        height = max(_CELLS // (points * max(4 * anchors, len(FACTORS))), 1)
        for start in range(0, len(indexes), height):
            yield indexes[start : start + height]


def solve(problems: Sequence[Problem], constants: Constants) -> list[Solution]:
    def solved(stack: list[int]) -> dict[int, Solution]:
        return dict(zip(stack, _solve_stack([problems[index] for index in stack], constants), strict=True))

    solutions: dict[int, Solution] = {}
    with ThreadPoolExecutor(_THREADS) as pool:
        for part in pool.map(solved, _stacks(problems)):
            solutions |= part
    return [solutions[index] for index in range(len(problems))]
