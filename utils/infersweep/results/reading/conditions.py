"""The load's shape, the device and the method behind a row. Rows that differ in one of them never compare.

A row may leave any of them unknown, and is then taken to agree with others.
"""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from infersweep.core.job import LoadSettings
from infersweep.core.point import gpu_type_of
from infersweep.results.reading.metrics import number_in, section

Conditions = Mapping[str, float | str]

_DEFAULT = LoadSettings()
# A closed loop has no limit on its rate.
_USUAL_LOAD = {
    "request_rate": math.inf,
    "burstiness": _DEFAULT.burstiness,
    "prefix_len": _DEFAULT.prefix_len,
    "range_ratio": _DEFAULT.range_ratio,
}
LOAD_FIELDS = tuple(_USUAL_LOAD)
RIG_FIELDS = ("device", "method_version")
_EDITIONS = ("pcie", "nvl", "40gb", "mig")  # of one GPU type, which differ in speed from its plain SXM module


def _range_ratio(prompts: Mapping[str, Any]) -> float | None:
    """The roundest ratio that gives the recorded bounds of the lengths."""
    pairs = [prompts.get(name) for name in ("input_bounds", "output_bounds")]
    bounds = [pair for pair in pairs if isinstance(pair, list) and [type(end) for end in pair] == [int, int]]
    ratios = (_DEFAULT.range_ratio, *(n / steps for steps in (2, 10, 20, 100) for n in range(steps, 0, -1)))
    fitting = (ratio for ratio in ratios if all(low == max(1, int(high * ratio)) for low, high in bounds))
    return next(fitting, None) if bounds else None


def load_of(row: Mapping[str, Any]) -> dict[str, float]:
    """Our first rows have no `load`, but tell of their prompts. Another harness may state it at the top."""
    ours = section(row, "infersweep")
    stated = section(ours, "load") or {name: row[name] for name in LOAD_FIELDS if name in row}
    if not stated and (prompts := section(ours, "prompts")):
        stated = {"prefix_len": prompts.get("prefix_len"), "range_ratio": _range_ratio(prompts)}
    load = {}
    for name in LOAD_FIELDS if stated else ():
        value = stated.get(name, "")
        if value in ("inf", math.inf) or (value is None and name in ("request_rate", "burstiness")):
            load[name] = math.inf
        elif (number := number_in(value)) is not None:
            load[name] = number
    if load.get("request_rate") == math.inf:  # it spaces arrivals, which a closed loop does not have
        load["burstiness"] = _DEFAULT.burstiness
    return load


def load_label(load: Mapping[str, float]) -> str:
    """Empty for the usual load, and for an unknown one."""
    return ", ".join(f"{spoken(name)} {value:g}" for name, value in load.items() if value != _USUAL_LOAD[name])


@lru_cache(maxsize=1024)
def _device(found: str, label: str) -> str:
    """One name for a GPU whatever its driver calls it. A label counts only where it names an edition."""
    words = re.findall("[a-z0-9]+", (found or label).lower())
    editions = [word for word in _EDITIONS if word in words]
    if (gpu := gpu_type_of(found or label)) and (found or editions or "sxm" in words):
        return " ".join([gpu, *editions])
    return " ".join(found.lower().split())


def conditions_of(row: Mapping[str, Any]) -> Conditions:
    ours = section(row, "infersweep")
    device = _device(str(section(ours, "environment").get("hardware") or ""), str(row.get("hw")))
    rig = zip(RIG_FIELDS, (device, number_in(ours.get("method_version"))), strict=True)
    return {**load_of(row), **{name: value for name, value in rig if value}}


def spoken(name: str) -> str:
    return name.replace("_", " ")


def value_text(name: str, value: float | str) -> str:
    if isinstance(value, str):
        return value
    return "closed loop" if name == "request_rate" and value == math.inf else f"{value:g}"


def differing(one: Conditions, other: Conditions) -> list[str]:
    return [name for name, value in one.items() if other.get(name, value) != value]
