"""The figures of a row, under one set of names whichever harness wrote it. Latencies are in seconds."""

import math
from collections.abc import Mapping
from typing import Any

from infersweep.core.job import LoadSettings
from infersweep.core.stats import interactivity

STATISTICS = ("mean", "median", "p75", "p90", "p95", "p99", "p99.9")
LATENCIES = ("ttft", "tpot", "itl", "e2el")
LATENCY_FIELDS = tuple(f"{statistic}_{latency}" for latency in LATENCIES for statistic in STATISTICS)
INTERACTIVITY_FIELDS = tuple(f"{statistic}_intvty" for statistic in STATISTICS)
_TPOT_BEHIND = {name: name.replace("intvty", "tpot") for name in INTERACTIVITY_FIELDS}
THROUGHPUT_FIELDS = ("tput_per_gpu", "output_tput_per_gpu", "input_tput_per_gpu")
POWER_FIELDS = ("avg_power_w", "joules_per_output_token", "joules_per_total_token")
COMPARABLE_POWER_SCHEMA = 2
MEAN_LENGTH_SHARE = (1 + LoadSettings().range_ratio) / 2


def number_in(value: object) -> float | None:
    """A finite number, also where a row holds it as text."""
    if type(value) is float:  # nearly every call
        return value if math.isfinite(value) else None
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def section(row: Mapping[str, Any], *path: str) -> dict[str, Any]:
    """The object nested at `path`, or an empty one."""
    found: Any = row
    for key in path:
        found = found.get(key)
        if not isinstance(found, dict):
            return {}
    return found  # type: ignore[no-any-return]


def replay_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """Newer trace replay rows nest what the others keep at the top."""
    per_gpu = section(row, "request_metrics", "throughput", "per_gpu")
    sides = ("total", "output", "input")
    fields = {name: per_gpu.get(f"{side}_tput_tps") for name, side in zip(THROUGHPUT_FIELDS, sides, strict=True)}
    for latency in LATENCIES:
        for statistic, value in section(row, "request_metrics", "latency", latency).items():
            fields[f"{'median' if statistic == 'p50' else statistic}_{latency}"] = value
    return fields


def power_problem(row: Mapping[str, Any]) -> str | None:
    """Why the row's power figures cannot stand beside others; None if they can, or if it has none."""
    if all(row.get(name) is None for name in POWER_FIELDS):
        return None
    version = number_in(row.get("power_metric_schema_version"))
    if version != COMPARABLE_POWER_SCHEMA:
        seen = "no schema version" if version is None else f"schema version {version:g}"
        return f"power figures with {seen} cannot be compared with those of version {COMPARABLE_POWER_SCHEMA}"
    return "power figures are marked invalid" if row.get("power_valid") in (0, "0", "false") else None


def metrics_of(row: Mapping[str, Any]) -> dict[str, float]:
    """What the row measured. A zero is left out: InferenceX writes it for a figure that was never observed."""
    fields = {**replay_fields(row), **row} if "request_metrics" in row else row
    metrics = {}
    for name in THROUGHPUT_FIELDS + LATENCY_FIELDS + (() if power_problem(row) else POWER_FIELDS):
        if name in fields and (value := number_in(fields[name])):
            metrics[name] = value
    for name in ("mean_intvty", "median_intvty"):  # a table may give these in place of TPOT
        if _TPOT_BEHIND[name] not in fields and (value := number_in(fields.get(name))):
            metrics[_TPOT_BEHIND[name]] = 1 / value
    # Older trace replay rows publish the fast tail as p90 interactivity, so it is always derived afresh.
    return metrics | {name: interactivity(metrics[tpot]) for name, tpot in _TPOT_BEHIND.items() if tpot in metrics}


def closed_loop_tput(conc: float, isl: float, osl: float, ttft_s: float, tpot_s: float) -> float:
    """Input plus output tokens a second of a whole deployment, as its latencies imply. The lengths are nominal."""
    request_s = ttft_s + max(MEAN_LENGTH_SHARE * osl - 1, 0) * tpot_s
    return conc * MEAN_LENGTH_SHARE * (isl + osl) / request_s


def cost_per_million(gpu_hour_price: float, tput_per_gpu: float) -> float:
    return gpu_hour_price / (tput_per_gpu * 3600) * 1e6
