"""The steady method on simulated engines that are drawn afresh for each seed: its error, its intervals and its time.

Run it as `python -m tests.perf.steady [FIRST_SEED [SEEDS]]`. It takes some minutes.
"""

import math
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np

from tests.support.batching import Engine, long_run, measure_classic, measure_steady

KINDS = ("plain", "prefill-bound", "KV-bound", "warming", "throttling", "wandering")
SHARES = (0.4, 0.2, 0.16, 0.08, 0.08, 0.08)


def drawn(seed):
    """Return a kind, an engine, that engine once it has settled, and its load."""
    rng = np.random.default_rng(seed)

    def between(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    kind, slots = str(rng.choice(KINDS, p=SHARES)), int(2 ** rng.integers(10))
    isl, osl = [(1024, 1024), (8192, 1024), (1024, 8192)][rng.integers(3)]
    costs = between(0.003, 0.02), between(1e-5, 2e-4), between(3e-9, 4e-8), between(1e-5, 1e-4)
    engine = Engine(*costs, int(rng.choice([2048, 8192, 16384])), jitter=between(0.01, 0.1))
    if kind == "prefill-bound":
        isl, osl, slots = 8192, 1024, int(2 ** rng.integers(6, 10))
        engine = replace(engine, prefill_s=between(5e-5, 2e-4))
    if kind == "KV-bound":
        slots = max(slots, 8)
        engine = replace(engine, kv_tokens=rng.uniform(0.4, 0.95) * slots * 0.9 * (isl + osl / 2))
    wave_s = (
        0.9 * osl * (engine.step_s + slots * (engine.stream_s + engine.context_s * isl))
        + slots * isl * engine.prefill_s
    )
    size, span_s, phase = rng.uniform(0.03, 0.12), wave_s * between(0.3, 1.5), rng.uniform(0, 2 * math.pi)
    slowness = {
        "warming": lambda at: 1 + 2 * size * math.exp(-at / span_s),
        "throttling": lambda at: 1 - size * math.exp(-at / span_s),
        "wandering": lambda at: 1 + size / 4 * math.sin(phase + at / span_s * 2),
    }
    return kind, replace(engine, slowness=slowness.get(kind)), engine, (slots, isl, osl)


def trial(seed):
    kind, engine, settled, load = drawn(seed)
    truth, true_tpot_s, true_ttfts_s = long_run(settled, *load)
    classic, classic_s = measure_classic(engine, *load, seed)
    figures, took_s = measure_steady(engine, *load, seed)
    rate, tpot_s = figures.window.output_tokens, figures.samples_s("tpot").mean()
    ttft = figures.intervals_s("ttft")
    return {
        "seed": seed,
        "kind": kind,
        "load": load,
        "error": rate.value / truth - 1,
        "held": abs(math.log(rate.value / truth)) <= math.log1p(rate.error),
        "tpot_error": tpot_s / true_tpot_s - 1,
        "tpot_held": figures.intervals_s("tpot")["mean"].holds(true_tpot_s),
        "ttft_held": ttft["mean"].holds(true_ttfts_s.mean()),
        "p90_held": ttft["p90"].holds(np.percentile(true_ttfts_s, 90)),
        "time": took_s / classic_s,
        "classic_error": classic / truth - 1,
    }


def summed_up(trials):
    def column(name):
        return np.abs([float(each[name]) for each in trials])

    errors = np.percentile(column("error"), [50, 90])
    held = (column(name).mean() for name in ("held", "tpot_held", "ttft_held", "p90_held"))
    return len(trials), *errors, *held, *(np.median(column(name)) for name in ("tpot_error", "time", "classic_error"))


def main(first=0, seeds=200):
    with ProcessPoolExecutor() as pool:
        trials = list(pool.map(trial, range(first, first + seeds)))
    titles = (
        "runs",
        "error",
        "p90",
        "held",
        "TPOT held",
        "TTFT held",
        "p90 held",
        "TPOT error",
        "time",
        "classic error",
    )
    print(" " * 14 + "".join(f"{title:>14}" for title in titles))
    for kind in (*KINDS, "all"):
        runs, *shares = summed_up([each for each in trials if kind in (each["kind"], "all")])
        print(f"{kind:14}{runs:14}" + "".join(f"{share:14.2%}" for share in shares))
    error, p90, held, *_, time, _ = shares
    targets = {
        "median error <= 1%": error <= 0.01,
        "p90 <= 2.5%": p90 <= 0.025,
        "held >= 90%": held >= 0.9,
        "time <= 1/3": time <= 1 / 3,
    }
    print(", ".join(f"{target}: {'met' if met else 'MISSED'}" for target, met in targets.items()))
    return trials, all(targets.values())


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:]))[1])
