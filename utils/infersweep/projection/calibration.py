"""Calibrating the roofline by anchors, with a Gaussian process whose mean is the roofline.

For a point x, with y its log TPOT or log TTFT, f the roofline and t the logarithms of the roofline's factors:

    y(x) = f(x; t + sum over scopes s of d[s](x)) + e

    t        ~ Normal(prior, V[regime])                  one value for the whole regime
    d[s](x)  ~ GP(0, roughness * V[s] * kernel[s](x, x'))  departures that only alike points share
    e        ~ Student's t, as Normal(0, roughness * noise * spikiness)

f is linearised around t, with slopes J, so that the anchors have the covariance

    K = J V[regime] J' + roughness * (sum over s of kernel[s] * J V[s] J' + noise * spikiness * I)

and with the weights w = K^-1 (y - f + J (t - prior)), a Gauss-Newton step is t = prior + V[regime] J' w. Anchors so
correct most the points that are like them: those of one layout, of one length, of near concurrencies.

Many independent problems are solved at once: every array's first axis runs over them, and the next over their points.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from infersweep.projection.roofline import Array, Factors, Terms, log_latencies

FACTORS = Factors._fields
SCOPES = (
    "regime",
    "near_layout",
    "layout",
    "prompt",
    "lengths",
    "build",
    "ladder",
    "near_conc",
    "conc",
    "layout_near_conc",
    "layout_conc",
    "ladder_near_conc",
    "spot",
)
_ROUNDS = 4
_START = np.array(Factors())
_NUDGE = 1e-4
# Factors are nudged a group at a time, so that the parts of the roofline that a group has no say in are computed once.
_GROUPS = np.split(np.arange(len(FACTORS)), [FACTORS.index(name) for name in ("step_overhead", "prefill", "capacity")])
_LEVEL, _CAPACITY = FACTORS.index("level"), FACTORS.index("capacity")
_USUAL_LEVEL_ERROR = 0.5
_NOISE_DOF = 2.0  # of a Student's t: real ladders have spikes
_ROUGHNESS_DOF = 3.0
_MISSING_VARIANCE = 1e8
# The kernels' length scales: in doublings of concurrency, and in steps between layouts.
_NEAR_CONC_SCALE, _CONC_SCALE, _LAYOUT_SCALE = 1.5, 1 / 3, 3
# A point has queued if its log TTFT is this far beyond the others' excess, and under this share of it is decoding.
_QUEUED_LOG_EXCESS, _QUEUED_DECODING_SHARE = 1, 0.92
_MAX_LOG_CAPACITY = 1.2  # a queue that implies a capacity further from the arithmetic has another cause


class PointArrays(NamedTuple):
    """Points as arrays. Layouts and builds are numbered, so that equal ones have equal numbers."""

    terms: Array  # the last axis runs over the fields of Terms
    layout: Array
    build: Array

    @property
    def named(self) -> Terms:
        return Terms(*np.ascontiguousarray(np.moveaxis(self.terms, -1, 0)))


@dataclass(frozen=True)
class Hyperparameters:
    """Variances of logarithms: of each factor in each scope, and of one measurement of TPOT and of TTFT."""

    scopes: Array
    noise: Array


def evaluate(points: PointArrays, log_factors: Array) -> tuple[Array, Array]:
    """Compute all log TPOTs followed by all log TTFTs, and their slopes by each factor."""
    # Problems go on the last axis here: NumPy is slow along a short one, and most problems have few points.
    terms = Terms(*np.ascontiguousarray(points.terms.T))
    factors = np.ascontiguousarray((_START * np.exp(log_factors)).T)
    values = np.concatenate(log_latencies(terms, Factors(*factors)))
    nudged = np.empty((len(FACTORS), *values.shape))
    tpot, ttft = np.split(nudged, 2, axis=1)
    for group in _GROUPS:
        varied = list(factors)
        for index in group:
            varied[index] = factors[index] * np.exp(_NUDGE * (group == index))[:, None, None]
        tpot[group], ttft[group] = log_latencies(terms, Factors(*varied))
    return values.T, np.ascontiguousarray(((nudged - values) / _NUDGE).T)


def _matern(distance: Array) -> Array:
    """The Matern 3/2 kernel."""
    return (1 + distance) * np.exp(-distance)


def kernel(first: PointArrays, second: PointArrays) -> list[Array]:
    """For each scope, how far two points share its departure: from 0 to 1."""

    def gap(ours: Array, theirs: Array) -> Array:
        return np.abs(ours[:, :, None] - theirs[:, None, :])

    a, b = first.named, second.named
    layout, build = gap(first.layout, second.layout) == 0, gap(first.build, second.build) == 0
    prompt = np.exp(-gap(np.log(a.isl), np.log(b.isl)))
    lengths = prompt * np.exp(-gap(np.log(a.osl), np.log(b.osl)))
    doublings = gap(np.log2(a.conc), np.log2(b.conc))
    near_conc, conc = _matern(doublings / _NEAR_CONC_SCALE), np.exp(-doublings / _CONC_SCALE)
    layout_steps = gap(a.hops, b.hops) + gap(a.expert_parallel, b.expert_parallel) + gap(a.dp_attention, b.dp_attention)
    ladder = layout * lengths * build
    by_conc = [near_conc, conc, layout * near_conc, layout * conc, ladder * near_conc, layout * lengths * conc]
    return [
        np.ones_like(prompt),
        np.exp(-layout_steps / _LAYOUT_SCALE),
        layout.astype(float),
        prompt,
        lengths,
        build.astype(float),
        ladder,
        *by_conc,
    ]


def _covariance(first: Array, second: Array, variances: Array, alike: list[Array]) -> Array:
    problems, rows, columns = alike[0].shape
    total = np.zeros((problems, 2, rows, 2, columns))
    for variance, shared in zip(variances, alike, strict=True):
        if shared.any():
            total += ((first * variance) @ second.swapaxes(1, 2)).reshape(total.shape) * shared[:, None, :, None]
    return total.reshape(problems, 2 * rows, 2 * columns)


class Calibration:
    """The factors of some regimes, given their anchors. `observed` is laid out as by `evaluate`; NaN is absent."""

    def __init__(
        self,
        points: PointArrays,
        observed: Array,
        prior: Array,
        spread: Hyperparameters,
        prior_scale: Array | float = 1,
    ) -> None:
        """`prior_scale` multiplies the variance of each problem's factors, where its model or GPU is a stand-in."""
        self.points, self.prior, self.spread = points, prior, spread
        self.present = ~np.isnan(observed)
        self.observed = np.nan_to_num(observed)
        self.alike = kernel(points, points)
        self.log_factors = prior.copy()
        self.prior_scale = np.ones_like(prior) * np.reshape(prior_scale, (-1, 1))
        self.spikiness = np.ones_like(observed)  # of each measurement: how many times the usual noise it has
        self.roughness = np.ones((len(observed), 2))  # of each regime's TPOT and TTFT: departures over the usual ones
        self.level_variance = np.zeros_like(prior)
        if observed.size:
            self._start_from_anchors()

    def _start_from_anchors(self) -> None:
        """Choose where the steps start.

        A far level must not bend the shape, and no slope leads to a queue where the roofline sees none.
        """
        terms = self.points.named
        ideal = log_latencies(terms, Factors(*(_START * np.exp(self.prior)).T[..., None]))
        tpot_excess, ttft_excess = np.split(self.observed - np.concatenate(ideal, axis=1), 2, axis=1)
        level = np.abs(np.median(tpot_excess, axis=1))
        self.level_variance[:, _LEVEL] = np.maximum(level - _USUAL_LEVEL_ERROR / self.prior_scale[:, _LEVEL], 0) ** 2
        tpot, ttft = np.split(np.exp(self.observed) * self.present, 2, axis=1)
        decoding = terms.osl * tpot / (terms.osl * tpot + ttft)
        queued = (ttft_excess - ttft_excess.min(axis=1, keepdims=True) > _QUEUED_LOG_EXCESS) & (
            decoding < _QUEUED_DECODING_SHARE
        )
        room = np.where(queued, np.log(decoding * terms.conc / terms.workers / terms.capacity), -np.inf).max(axis=1)
        self.log_factors[:, _CAPACITY] = np.where(np.abs(room) < _MAX_LOG_CAPACITY, room, self.prior[:, _CAPACITY])

    @property
    def _regime_variance(self) -> Array:
        variance: Array = self.spread.scopes[0] * self.prior_scale + self.level_variance
        return variance[:, None]

    def solve(self) -> None:
        """Linearise at the present factors, and weigh the anchors."""
        size = self.points.layout.shape[1]
        values, self.slopes = evaluate(self.points, self.log_factors)
        self.misfit = self.observed - values + (self.slopes @ (self.log_factors - self.prior)[..., None])[..., 0]
        scale = np.repeat(self.roughness, size, axis=1)
        self.rough_slopes = self.slopes * np.sqrt(scale)[..., None]
        self.noise = scale * np.repeat(self.spread.noise, size) * self.spikiness
        self.departures = _covariance(self.rough_slopes, self.rough_slopes, self.spread.scopes[1:], self.alike[1:])
        self.departures += self.noise[..., None] * np.eye(2 * size)
        total = self.departures + (self.slopes * self._regime_variance) @ self.slopes.swapaxes(1, 2)
        self.precision = np.linalg.inv(total + (_MISSING_VARIANCE * ~self.present)[..., None] * np.eye(2 * size))
        self.weights = (self.precision @ self.misfit[..., None])[..., 0]

    def improve(self) -> None:
        """Take one Gauss-Newton step, and one EM step towards each measurement's and each regime's own noise."""
        best = self.prior + (self._regime_variance * (self.weights[:, None] @ self.slopes))[:, 0]
        move = best - self.log_factors
        self.log_factors += move / np.maximum(np.abs(move).max(axis=1, keepdims=True), 1)
        # The error of each measurement, squared and as expected, in units of the usual noise.
        own = np.einsum("gii->gi", self.precision)
        squared = self.spikiness * (1 + self.noise * (self.weights**2 - own))
        self.spikiness = (_NOISE_DOF + squared) / (_NOISE_DOF + 1)
        seen = self.weights * (self.departures @ self.weights[..., None])[..., 0]
        expected = (self.precision * self.departures).sum(axis=2)
        seen, expected = (np.maximum(each.reshape(len(each), 2, -1).sum(axis=2), 0) for each in (seen, expected))
        self.roughness = (_ROUGHNESS_DOF + self.roughness * seen) / (_ROUGHNESS_DOF + expected)

    def settle(self) -> "Calibration":
        for _ in range(_ROUNDS):
            self.solve()
            self.improve()
        self.solve()
        return self

    @property
    def capacity_factors(self) -> Array:
        """The requests that each regime is seen to hold, over those that memory arithmetic gives."""
        factors: Array = _START[_CAPACITY] * np.exp(self.log_factors[:, _CAPACITY])
        return factors

    def log_evidence(self) -> Array:
        """How likely the anchors are under each problem's prior, up to a constant."""
        fit = (np.linalg.slogdet(self.precision)[1] - (self.weights * self.misfit).sum(axis=1)) / 2
        evidence: Array = fit - _ROUGHNESS_DOF / 2 * (np.log(self.roughness) + 1 / self.roughness).sum(axis=1)
        return evidence

    def predict(self, targets: PointArrays) -> tuple[Array, Array, Array]:
        """Predict log latencies at other points, laid out as `evaluate`'s values, with their variances and slopes."""
        size, scopes = targets.layout.shape[1], self.spread.scopes
        values, slopes = evaluate(targets, self.log_factors)
        scale = np.repeat(self.roughness, size, axis=1)
        rough = slopes * np.sqrt(scale)[..., None]
        cross = _covariance(rough, self.rough_slopes, scopes[1:], kernel(targets, self.points)[1:])
        cross += (slopes * self._regime_variance) @ self.slopes.swapaxes(1, 2)
        correction = cross @ self.weights[..., None] - slopes @ (self.log_factors - self.prior)[..., None]
        before = (slopes**2 * self._regime_variance).sum(axis=2) + rough**2 @ scopes[1:].sum(axis=0)
        noise = scale * np.repeat(self.spread.noise, size)
        after = np.maximum(before - ((cross @ self.precision) * cross).sum(axis=2), 0)
        return values + correction[..., 0], after + noise, slopes
