"""Fitting the factors that each trait leads one to expect, and how far regimes and points depart from them.

Both maximise the likelihood of whole regimes under the model of `calibration`, linearised at each regime's own factors.
"""

import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from infersweep.projection.calibration import FACTORS, SCOPES, Calibration, Hyperparameters
from infersweep.projection.constants import Constants, traits_of
from infersweep.projection.machines import Machines
from infersweep.projection.roofline import Array
from infersweep.projection.solver import Problem, calibration_of
from infersweep.projection.store import curve_fault, ladders_of
from infersweep.projection.types import Anchor, Regime

# How far a regime's factors are believed, before any data, to lie from the usual ones, as deviations of logarithms.
_BELIEFS = {
    "level": 0.05,
    "tpot_level": 0.05,
    "ttft_level": 0.1,
    "dense_read": 0.2,
    "expert_read": 0.3,
    "expert_per_hop": 0.08,
    "kv_read": 0.3,
    "exchange_per_hop": 0.12,
    "batch_per_hop": 0.06,
    "expert_parallel": 0.08,
    "dp_attention": 0.15,
    "dp_stall": 0.25,
    "prefill": 0.25,
    "prefill_multiply": 0.3,
    "prefill_per_hop": 0.04,
    "stall": 0.15,
    "capacity": 0.3,
}
_DEVIATIONS = np.array([_BELIEFS.get(factor, 0.5) for factor in FACTORS])
# Shares of those deviations. A pair's own shift is fitted only so that its regimes do not count as independent.
_TRAIT_SHARES = defaultdict(lambda: 0.25, {"all": 0.7, "engine": 0.4, "model": 0.3, "pair": 0.3})
_SCOPE_SHARE = 0.08
_BELIEF_WEIGHT = 4  # in observations
_ROUNDS = 16
_POINTS_PER_REGIME = {"mean": 70, "median": 30}


def pair_of(regime: Regime) -> str:
    return f"{regime.models[0]} on {regime.gpu}"


def _problems(anchors: Sequence[Anchor]) -> list[Problem]:
    """One for each regime and source, of a seeded sample of its sound ladders."""
    groups, machines, problems = defaultdict(list), Machines(), []
    for ladder in ladders_of(anchors):
        if not curve_fault(ladder):
            groups[ladder[0].at.regime, ladder[0].source].append(ladder)
    for (regime, _), ladders in groups.items():
        most = min(_POINTS_PER_REGIME[ladder[0].statistic] for ladder in ladders)
        sample: list[Anchor] = []
        for ladder in random.Random(0).sample(ladders, len(ladders)):
            sample += ladder if len(sample) < most else []
        if (candidates := machines.of(regime)).known:
            problems.append(Problem(regime, candidates.machines[0], 1, sample, ()))
    return problems


def _best_shifts(fits: Sequence[Calibration], has_trait: Array, shares: Array) -> Array:
    """Generalised least squares, with each shift held towards zero."""
    curvatures = np.array([fit.slopes[0].T @ fit.precision[0] @ fit.slopes[0] for fit in fits])
    pulls = np.array(
        [fit.slopes[0].T @ fit.weights[0] + h @ fit.prior[0] for fit, h in zip(fits, curvatures, strict=True)]
    )
    tied = np.tensordot(np.einsum("gt,gpq->gtpq", has_trait, curvatures), has_trait, (0, 0)).transpose(0, 1, 3, 2)
    restraint = np.diag(np.outer(shares, _DEVIATIONS).ravel() ** -2.0)
    shifts = np.linalg.solve(tied.reshape(restraint.shape) + restraint, (has_trait.T @ pulls).ravel())
    return np.asarray(shifts.reshape(len(shares), len(FACTORS)), dtype=float)


def _seen_and_expected(fit: Calibration) -> tuple[Array, Array]:
    """For each variance: the squared misfit along it, and what that would be if the variance were right."""
    points, precision, weights = fit.points.layout.shape[1], fit.precision[0], fit.weights[0]
    seen, expected = [], []
    for scope, alike in enumerate(fit.alike):
        slopes = fit.rough_slopes[0] if scope else fit.slopes[0]
        pull = (slopes * weights[:, None]).reshape(2, points, -1).sum(axis=0)
        seen.append((pull * (alike[0] @ pull)).sum(axis=0))
        expected.append((slopes * ((precision * np.tile(alike[0], (2, 2))) @ slopes)).sum(axis=0))
    return np.array(seen), np.array(expected)


def _better_spread(fits: Sequence[Calibration], spread: Hyperparameters, believed: Hyperparameters) -> Hyperparameters:
    """MacKay's fixed-point update, held towards the beliefs."""
    seen, expected = np.sum([_seen_and_expected(fit) for fit in fits], axis=0)
    variances = spread.scopes
    scopes = (variances**2 * seen + _BELIEF_WEIGHT * believed.scopes) / (variances * expected + _BELIEF_WEIGHT)
    noise_seen = sum((fit.noise * fit.weights**2).reshape(2, -1).sum(axis=1) for fit in fits)
    noise_expected = sum((fit.noise * np.diag(fit.precision[0])).reshape(2, -1).sum(axis=1) for fit in fits)
    # A free level would explain any speed without a reason, and so without a consequence for other layouts.
    scopes[:, :2] = np.minimum(scopes[:, :2], believed.scopes[0, :2])
    return Hyperparameters(scopes, spread.noise * noise_seen / noise_expected)


def fit_priors(anchors: Sequence[Anchor]) -> Constants:
    problems = _problems(anchors)
    traits = [(*traits_of(p.regime, p.machine), f"pair:{pair_of(p.regime)}") for p in problems]
    names = sorted({trait for each in traits for trait in each})
    has_trait = np.array([[name in each for name in names] for each in traits], dtype=float)
    shares = np.array([_TRAIT_SHARES[name.partition(":")[0]] for name in names])
    believed = Hyperparameters(
        np.outer([1] + [_SCOPE_SHARE] * (len(SCOPES) - 1), _DEVIATIONS) ** 2, np.array([0.01, 0.05]) ** 2
    )
    spread, shifts = believed, np.zeros((len(names), len(FACTORS)))
    fits = [calibration_of([problem], Constants({}, spread), {}) for problem in problems]
    for round_ in range(_ROUNDS):
        for fit, prior in zip(fits, has_trait @ shifts, strict=True):
            fit.prior, fit.spread = prior[None], spread
            fit.solve()
        shifts += 0.7 * (_best_shifts(fits, has_trait, shares) - shifts)
        if round_ > 1:  # until then the factors are too far off to say anything about their spread
            spread = _better_spread(fits, spread, believed)
        for fit in fits:
            fit.improve()
    kept = {name: shift for name, shift in zip(names, shifts, strict=True) if not name.startswith("pair:")}
    return Constants(kept, spread)
