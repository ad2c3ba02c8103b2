"""The titles that people give the columns of a results table, and our names for them."""

import re
from collections.abc import Sequence
from functools import lru_cache

from infersweep.results.reading.metrics import INTERACTIVITY_FIELDS, LATENCY_FIELDS, POWER_FIELDS, THROUGHPUT_FIELDS

_SPELLINGS = {
    "hardware": ("gpu", "gpu_type"),
    "framework": ("engine",),
    "conc": ("concurrency", "max_concurrency"),
    "isl": ("input_len", "input_length"),
    "osl": ("output_len", "output_length"),
    "gpus": ("gpu_count",),
    "infmax_model_prefix": ("model_prefix",),
    "range_ratio": ("random_range_ratio",),
    "prefix_len": ("random_prefix_len",),
    "tput_per_gpu": ("throughput_per_gpu", "tok_s_gpu"),
    "output_tput_per_gpu": ("output_throughput_per_gpu",),
    "input_tput_per_gpu": ("input_throughput_per_gpu",),
}
_SIZES = {
    "tp": ("tp_size", "tensor_parallel_size"),
    "ep": ("ep_size", "expert_parallel_size"),
    "pp": ("pp_size", "pipeline_parallel_size"),
    "dcp_size": ("dcp",),
    "pcp_size": ("pcp",),
    "dp_attention": ("dp_attn", "dpa"),
}
_NAMES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
_NAMES |= {
    role + spelling: role + name
    for role in ("", "prefill_", "decode_")
    for name, others in _SIZES.items()
    for spelling in (name, *others)
}
_NAMES |= {name: name for name in (*INTERACTIVITY_FIELDS, *POWER_FIELDS)}
_WORDS = {"p50": "median", "avg": "mean", "average": "mean", "e2e": "e2el", "interactivity": "intvty"}
_LATENCY_UNITS = {"": "", "s": "", "sec": "", "seconds": "", "ms": "_ms", "msec": "_ms", "milliseconds": "_ms"}
_TOKEN_RATE = re.compile(r"_tok(en)?s?_(per_)?s(ec)?(_(per_)?(gpu|user))?$")
_TOKEN_COUNT = re.compile(r"_tokens$")


def _latency(words: Sequence[str]) -> str | None:
    """A statistic and a latency in either order, and perhaps a unit."""
    unit = _LATENCY_UNITS.get("_".join(words[2:]))
    names = ("_".join(words[:2]), "_".join(words[1::-1]))
    return None if unit is None else next((name + unit for name in names if name in LATENCY_FIELDS), None)


@lru_cache(maxsize=4096)
def _our_name(column: str) -> str:
    typed = re.findall(r"[\w.]+", column.replace("_", " "))
    words = [_WORDS.get(word, word) for word in typed]
    if latency := _latency([word for word in words if word != "latency"]):
        return latency
    rate = _TOKEN_RATE.sub("", "_".join(words))
    if _NAMES.get(rate) in (*THROUGHPUT_FIELDS, *INTERACTIVITY_FIELDS):
        return _NAMES[rate]
    return _NAMES.get(_TOKEN_COUNT.sub("", "_".join(typed)), column)


def column_names(header: Sequence[str]) -> list[str]:
    """`median tpot (ms)` gives `median_tpot_ms`. A column keeps its name where another already has the new one."""
    taken = {*header, *(["hardware"] if "hw" in header else [])}
    names = []
    for column in header:
        name = _our_name(column)
        names.append(column if name in taken else name)
        taken.add(name)
    return names
