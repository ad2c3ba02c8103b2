"""Projections: a forecast's numbers with their intervals, and all that a reader must know to trust them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from infersweep.projection.constants import Constants, load_constants
from infersweep.projection.forecast import Forecast, forecast
from infersweep.projection.machines import Machines
from infersweep.projection.memory import MemoryFit, legal_tp_sizes
from infersweep.projection.roofline import fit_of, held_tokens
from infersweep.projection.steps import Step, extrapolations, too_far
from infersweep.projection.store import AnchorStore, implied_tput_per_gpu
from infersweep.projection.types import Estimate, Projection, Query

_ANY_WIDTH = (1.0, 1.0, 1.0)
_WIDEST_LOG = 5.0
_TEMPERING = 0.7  # real misses grow more slowly than the model's own deviations


def tput_per_gpu(numbers: Forecast) -> float:
    if numbers.step.is_repeat and (measured := numbers.nearest[0].tput_per_gpu):
        return measured
    return numbers.tput_ratio * implied_tput_per_gpu(numbers.query, numbers.ttft_ms, numbers.tpot_ms)


def deviations(numbers: Forecast) -> tuple[float, float, float]:
    """Of log TPOT, TTFT and throughput, up to a factor that backtests set. The model says nothing about repeats."""
    if numbers.step.is_repeat:
        return _ANY_WIDTH
    waiting = numbers.ttft_ms / (numbers.ttft_ms + numbers.query.osl * numbers.tpot_ms)
    tput = math.hypot((1 - waiting) * numbers.tpot_deviation, waiting * numbers.ttft_deviation)
    return numbers.tpot_deviation**_TEMPERING, numbers.ttft_deviation**_TEMPERING, tput**_TEMPERING


def _kind(numbers: Forecast) -> str:
    """A step, told apart further where its misses differ."""
    query, anchor = numbers.query, numbers.nearest[0].at
    if numbers.step is Step.BETWEEN and len(numbers.pool.anchors) == 2:
        return f"{numbers.step}-two"
    if numbers.step is Step.LENGTHS and query.isl > anchor.isl and query.osl == anchor.osl:
        return f"{numbers.step}-longer-prompt"
    return str(numbers.step)


def backtest_keys(numbers: Forecast) -> list[str]:
    """The backtests that cover a step, the most alike first."""
    if not numbers.nearest or numbers.step is Step.OTHER_LAYOUT:
        return []
    query, anchor = numbers.query, numbers.nearest[0].at
    if too_far(query, anchor) or extrapolations(query, anchor, numbers.candidates.gpu):
        return []
    if query.regime.speculates and not anchor.regime.speculates:  # an unlabelled anchor most likely ran without
        return []
    kind = _kind(numbers)
    if not numbers.candidates.known and not numbers.step.is_repeat:
        return [f"{kind}/unknown"]
    return [f"{kind}/median", kind] if numbers.nearest[0].statistic == "median" else [kind]


def _memory(numbers: Forecast) -> MemoryFit | None:
    """None where it cannot be told, or where an anchor ran in memory that we would call too small."""
    machine, query = numbers.candidates.machines[0], numbers.query
    if not machine.known:
        return None
    fit = fit_of(machine, query.layout.decode, held_tokens(query.isl, query.osl))
    if not fit.weights_fit and any(not fit_of(machine, a.at.layout.decode, 1).weights_fit for a in numbers.nearest):
        return None
    return replace(fit, kv_pool_bytes=fit.kv_pool_bytes * numbers.capacity_factor)


def _setup_notes(numbers: Forecast) -> list[str]:
    query, shape = numbers.query, numbers.candidates.shape
    tp, notes = query.layout.decode.tp, list(numbers.pool.notes)
    if not shape:
        notes.append(f"{numbers.candidates.unsized}, so memory is not checked")
    elif shape.max_context and query.isl + query.osl > shape.max_context:
        notes.append(f"ISL + OSL is over the model's context window of {shape.max_context}")
    if shape and not query.layout.decode.dp_attention and tp not in legal_tp_sizes(shape, min(tp, shape.heads)):
        notes.append(f"TP {tp} does not divide the model's attention heads")
    if not numbers.candidates.gpu:
        notes.append("the GPU is not in the catalogue, so memory is not checked")
    return notes


def _trust_notes(numbers: Forecast, covered: bool, fit: MemoryFit | None, fits: bool | None) -> list[str]:
    notes = []
    if not numbers.nearest:
        notes.append("pure analysis, with no anchor")
    elif numbers.nearest[0].statistic == "median":
        notes.append("the anchors hold median latencies, so these are medians")
    if fit and not fits:
        notes.append(f"over KV capacity: about {fit.max_requests} requests fit on a server, and the rest queue")
    if not covered:
        notes.append("no backtest covers this step, so there is no interval")
    elif not any(anchor.ttft_ms for anchor in numbers.nearest):
        notes.append("the anchors have no TTFT, so it is pure analysis and has no interval")
    return notes


def _estimates(numbers: Forecast, widths: Sequence[float] | None) -> list[Estimate]:
    """TPOT, TTFT, throughput and output throughput."""
    query, values = numbers.query, (numbers.tpot_ms, numbers.ttft_ms, tput_per_gpu(numbers))
    estimates = [Estimate(value) for value in values]
    if widths:
        tpot, ttft, tput = map(max, (0, 0, 0), *(anchor.spread for anchor in numbers.nearest))
        parts = zip(widths, deviations(numbers), (tpot, ttft, tput or tpot), strict=True)
        factors = [math.exp(min(math.hypot(w * d, spread), _WIDEST_LOG)) for w, d, spread in parts]
        estimates = [Estimate(v, v / factor, v * factor) for v, factor in zip(values, factors, strict=True)]
    if not any(anchor.ttft_ms for anchor in numbers.nearest):
        estimates[1] = Estimate(values[1])
    share = query.osl / (query.isl + query.osl) * query.layout.gpus / query.layout.decode_gpus
    value, low, high = estimates[2]
    return [*estimates, Estimate(value * share, low and low * share, high and high * share)]


def projection_of(numbers: Forecast, constants: Constants) -> Projection:
    query, fit, notes = numbers.query, _memory(numbers), _setup_notes(numbers)
    axes = extrapolations(query, numbers.nearest[0].at if numbers.nearest else None, numbers.candidates.gpu)
    if fit and not fit.weights_fit:
        notes.append(f"the weights do not fit: {fit.weight_bytes / 1e9:.0f} GB on each GPU")
        return Projection(kv_fits=False, extrapolates=axes, notes=tuple(notes))
    if math.isnan(numbers.tpot_ms):
        return Projection(extrapolates=axes, notes=(*notes, "nothing to project from"))
    fits = fit.fits(math.ceil(query.conc / query.layout.workers)) if fit else None
    widths = next((constants.widths[key] for key in backtest_keys(numbers) if key in constants.widths), None)
    tpot, ttft, tput, output_tput = _estimates(numbers, widths)
    return Projection(
        tpot_ms=tpot,
        ttft_ms=ttft,
        tput_per_gpu=tput,
        output_tput_per_gpu=output_tput,
        statistic=numbers.nearest[0].statistic if numbers.nearest else "mean",
        kv_fits=fits,
        step=str(numbers.step),
        anchors=tuple(anchor.name for anchor in numbers.nearest),
        extrapolates=axes,
        notes=(*notes, *_trust_notes(numbers, bool(widths), fit, fits)),
    )


def project(
    queries: Sequence[Query], store: AnchorStore, machines: Machines | None = None, constants: Constants | None = None
) -> list[Projection]:
    """One projection for each query, in order."""
    constants = constants or load_constants()
    return [projection_of(each, constants) for each in forecast(queries, store, machines or Machines(), constants)]
