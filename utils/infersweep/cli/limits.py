"""Limits as they are typed: --slo and --goodput."""

import math
from collections.abc import Iterable

from infersweep.core.errors import UsageError, suggestion
from infersweep.core.metrics import BY_COLUMN


def items(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UsageError(f'{flag}: "{text}" is not a number') from None


def goodput_limits(values: Iterable[str]) -> dict[str, float]:
    pairs = [item.partition(":") for value in values for item in items(value)]
    if any(not colon for _, colon, _ in pairs):
        raise UsageError("--goodput takes limits in milliseconds, such as ttft:500 tpot:50")
    return {name: number(limit, "--goodput") for name, _, limit in pairs}


def slo_limits(values: Iterable[str]) -> dict[str, float]:
    limits = {}
    for item in (item for value in values for item in items(value)):
        name, _, text = item.replace("p50_", "median_").partition("=")
        if not text:
            raise UsageError(f'--slo is "{item}"; write it like p99_ttft_ms=2000')
        if name not in BY_COLUMN:
            raise UsageError(f'--slo: no metric "{name}"; {suggestion(name, BY_COLUMN)}')
        if not 0 <= (limit := number(text, "--slo")) < math.inf:
            raise UsageError(f"--slo {name} is {text}; give a number of zero or more")
        limits[name] = limit
    return limits
