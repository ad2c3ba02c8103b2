"""Figures that no server gives: a slip of the unit, or a row under another model's or GPU's name.

Of 2,635 published points, the fastest TPOT is 1.29 times its floor and the slowest 14 times the unfitted roofline.
"""

import math
from functools import lru_cache

import numpy as np

from infersweep.projection.machines import Machines
from infersweep.projection.question import Anchor, Layout
from infersweep.projection.roofline import Factors, Machine, log_latencies, terms_of

_LEAST_TPOT_MS, _MOST_TPOT_MS = 0.15, 120e3  # of any model on any device
_LEAST_TTFT_MS = 0.5
# By what a step may seem faster than its floor. Speculation gives several tokens, and is not always labelled.
_SLACK = {"none": 1.25, None: 2}
_SPECULATIVE_SLACK = 6
_SLOWEST = 60  # times the unfitted roofline


@lru_cache(maxsize=4096)
def _usual_ms(machine: Machine, layout: Layout, isl: int, osl: int, conc: int) -> tuple[float, float]:
    tpot, ttft = np.exp(log_latencies(terms_of(machine, layout, isl, osl)._replace(conc=conc), Factors())).tolist()
    return tpot, ttft


def implausibility(anchor: Anchor, machines: Machines) -> str | None:
    at, regime, candidates = anchor.at, anchor.at.regime, machines.of(anchor.at.regime)
    least_tpot, least_ttft = _LEAST_TPOT_MS, _LEAST_TTFT_MS
    most_tpot, most_ttft = _MOST_TPOT_MS, math.inf
    if candidates.known and regime.precision and "+" not in (regime.gpu or ""):
        # A step reads its weights once at the least, and a prompt is multiplied with them.
        terms = terms_of(candidates.machines[0], at.layout, at.isl, at.osl)
        step = terms.dense_read + terms.expert_read * terms.expert_share
        least_tpot = max(least_tpot, step / _SLACK.get(regime.speculation, _SPECULATIVE_SLACK))
        least_ttft = max(least_ttft, terms.prefill_multiply / (2 * (at.layout.prefill or at.layout.decode).pp))
    if candidates.gpu:
        tpot, ttft = max(_usual_ms(machine, *at.spot) for machine in candidates.machines)
        queue = at.conc * at.osl * anchor.tpot_ms  # behind all the others, one at a time
        most_tpot, most_ttft = _SLOWEST * tpot, _SLOWEST * ttft + queue
    bounds = ("TPOT", anchor.tpot_ms, least_tpot, most_tpot), ("TTFT", anchor.ttft_ms, least_ttft, most_ttft)
    for name, value, least, most in bounds:
        if value and not least <= value <= most:
            limit = (
                f"none under {least:.3g} ms is possible" if value < least else f"none over {most:,.0f} ms is credible"
            )
            return f"its {name} is {value:.6g} ms, and {limit}; check the unit, model, GPU, precision and spec"
    return None
