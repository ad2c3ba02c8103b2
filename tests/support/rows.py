"""Made-up result rows in the shape of agg_bmk.json."""

import json
import math


def row(conc=4, speed=1.0, ours=None, **fields):
    """A point on a plausible curve. `speed` scales it, and `ours` is its `infersweep` object."""
    tpot = (0.008 + 0.0002 * conc) / speed
    made = {
        **{"hw": "h200", "conc": conc, "image": "example/engine:1", "model": "example/Toy"},
        **{"infmax_model_prefix": "toy", "framework": "vllm", "precision": "fp8", "spec_decoding": "none"},
        **{"disagg": False, "isl": 1024, "osl": 1024, "is_multinode": False, "tp": 4, "ep": 1, "dp_attention": "false"},
        **{"tput_per_gpu": conc / tpot / 2, "output_tput_per_gpu": conc / tpot / 4},
    }
    for statistic, factor in (("mean", 1.02), ("median", 1), ("p99", 1.5)):
        latencies = {"tpot": tpot, "ttft": 0.05 * math.sqrt(conc), "e2el": 1000 * tpot}
        made |= {f"{statistic}_{name}": value * factor for name, value in latencies.items()}
    return made | fields | ({"infersweep": {"format_version": 1, "valid": True, **ours}} if ours is not None else {})


def load_shape(**changes):
    return {"request_rate": None, "burstiness": 1, "prefix_len": 0, "range_ratio": 0.8} | changes


def ladder(concs=(4, 16, 64), **options):
    return [row(conc, **options) for conc in concs]


def invalid(conc, detail="12 of 40 requests failed", **fields):
    return row(conc, ours={"valid": False, "reasons": [{"code": "failed_requests", "detail": detail}]}, **fields)


def eval_row(score=0.95, **fields):
    return {
        **{"model_prefix": "toy", "model": "example/Toy", "hw": "H200", "framework": "vllm", "precision": "fp8"},
        **{"is_multinode": False, "isl": 1024, "osl": 1024, "tp": 4, "prefill_tp": 4, "ep": 1, "conc": 64},
        **{"task": "gsm8k", "score": score, "score_se": 0.006, "n_eff": 1319, **fields},
    }


def noisy_sweep(random, points=200, repeats=3, noise=0.01, speeds=None, tails=False):
    """Ladders of eight, with independent noise on each figure. `speeds` and a list for `noise` go by point.

    With `tails`, end-to-end latency is noisy too, and the p99s five and ten times as much.
    """
    rows = []
    for place in range(points):
        made = row(2 ** (place % 8), (speeds or {}).get(place, 1), infmax_model_prefix=f"model{place // 8}")
        spread = noise[place] if isinstance(noise, list) else noise
        true = {"tput_per_gpu": made["tput_per_gpu"], "median_tpot": made["median_tpot"], "median_ttft": 0.1}
        runs = {name: [x * random.lognormvariate(0, spread) for _ in range(repeats)] for name, x in true.items()}
        for name, times in (("median_e2el", 1), ("p99_tpot", 5), ("p99_ttft", 10)) if tails else ():
            runs[name] = [made[name] * random.lognormvariate(0, times * spread) for _ in range(repeats)]
        made |= {name: sorted(values)[repeats // 2] for name, values in runs.items()}
        runs["median_intvty"] = [1 / tpot for tpot in runs["median_tpot"]]
        rows.append(made | {"infersweep": {"valid": True, "repeats": {"n": repeats, **runs}}})
    return rows


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path
