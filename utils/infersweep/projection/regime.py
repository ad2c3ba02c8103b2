"""Regimes: reading their axes from a launch in any engine's spelling, and holding two against each other."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from infersweep.core.errors import InputError
from infersweep.core.launch import Launch
from infersweep.core.load import LoadSettings
from infersweep.core.yamlfile import parse_yaml
from infersweep.projection.types import Layout, Limits, Regime

LaunchSettings = tuple[
    tuple[str, str], ...
]  # flags, variables and options files alike, as `kv-cache-config.dtype`, `fp8`

LAUNCH_AXES = {
    "kv_dtype": r"kv-cache-dtype|kv-cache-config\.dtype|cache-type-[kv]|ct[kv]",
    "expert_dtype": r"quantization|dtype|(moe|experts?)-(dtype|quant\w*)",
    "attention_backend": r".*(attention|attn|nsa-\w+)-(config\.)?backend|flash-attn|fa",
    "graph_mode": r"enforce-eager|(disable|enable)-(\w+-)?(cuda-graph|torch-compile)|.*cuda-?graph-(mode|backend).*",
    "kernel_switches": r".*aiter.*|.*use-(flashinfer|deep-gemm|trtllm).*|.*(moe|gemm|all2all)(-\w+)?[-.]backend",
}
_SPECULATION = re.compile(r"speculative-(config(\..*)?|algorithm|algo|model)|spec-type|num-speculative-tokens")
_DRAFT_TOKENS = re.compile(
    r"(.*\.)?(num-speculative-tokens|num-nextn-predict-layers|max-draft-len)|speculative-num-steps|spec-draft-n-max"
)
_SEQUENCES_OF_A_RANK, _SEQUENCES = r"max-num-seqs|max-batch-size", r"max-running-requests"
_PREFILL_CHUNK = r"max-num-batched-tokens|chunked-prefill-size|max-num-tokens"
_OPTIONS_FILES = ("extra-llm-api-options", "config")
_OFF = ("", "0", "false", "none", "null", "auto")
_AXES = tuple(axis for axis in Regime._fields if axis != "models")


def _name(text: str) -> str:
    return text.lstrip("-").lower().replace("_", "-")


def _flattened(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value.startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            value = str(value)
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flattened(f"{name}.{_name(str(key))}".lstrip("."), inner)
    else:
        yield name, str(value).lower()


def _settings_of_words(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        name, equals, value = word.partition("=")
        if word.startswith("-") or (equals and name.isupper()):
            yield from _flattened(_name(name), value if equals else "true" if following.startswith("-") else following)


@lru_cache(maxsize=1024)
def settings_of_command(command: str) -> LaunchSettings | None:
    """None where the command does not tell all: it is absent, or keeps options in a file that we lack."""
    try:
        settings = tuple(_settings_of_words(shlex.split(command)))
    except ValueError:
        return None
    return settings if command and not any(name in _OPTIONS_FILES for name, _ in settings) else None


def settings_of_launch(launch: Launch | None) -> LaunchSettings | None:
    if not launch or not launch.servers:
        return None
    settings: list[tuple[str, str]] = []
    for server in launch.servers:
        settings += [*_flattened("", server.env), *_settings_of_words(server.argv)]
        for name, text in server.files.items():
            try:
                settings += _flattened("", parse_yaml(text, name).data)
            except InputError:
                continue  # a script or a template, which holds no options
    return tuple(settings)


def _matching(settings: LaunchSettings, pattern: str | re.Pattern[str]) -> list[tuple[str, str]]:
    return sorted({(name, value) for name, value in settings if re.fullmatch(pattern, name)})


def _spelled(settings: Iterable[tuple[str, str]], bare: bool) -> str:
    """A switch that is off counts, since it may be on by default; `auto` does not."""
    chosen = [value if bare else f"{name}={value}" for name, value in settings if value != "auto"]
    return " ".join(dict.fromkeys(chosen)) or "default"


def _speculation(label: str | None, settings: LaunchSettings) -> dict[str, str | None]:
    """The launch outranks a label of none: rows are published with MTP on and no label."""
    on = ("method", "mtp") in settings or any(value not in _OFF for _, value in _matching(settings, _SPECULATION))
    if not on:
        return {"speculation": label or "none", "draft_tokens": None}
    drafts = _spelled(_matching(settings, _DRAFT_TOKENS), bare=True)
    return {"speculation": label if label not in (None, "none") else "mtp", "draft_tokens": drafts}


@lru_cache(maxsize=1024)
def with_launch(regime: Regime, settings: LaunchSettings | None) -> Regime:
    """The regime with the axes that only its launch tells."""
    if settings is None:
        return regime
    axes = {axis: _spelled(_matching(settings, name), "dtype" in axis) for axis, name in LAUNCH_AXES.items()}
    return regime._replace(**axes, **_speculation(regime.speculation, settings))  # type: ignore[arg-type]


def limit_named(name: str) -> str | None:
    """The field of `Limits` that a flag or an option sets."""
    patterns = f"{_SEQUENCES_OF_A_RANK}|{_SEQUENCES}", _PREFILL_CHUNK
    return next(
        (kind for kind, each in zip(Limits._fields, patterns, strict=True) if re.fullmatch(each, _name(name))), None
    )


def limits_of(settings: LaunchSettings | None, layout: Layout, isl: int, conc: int) -> Limits:
    """Prefill and decode workers have limits of their own, which are not told apart here, and so not priced."""
    if not settings or layout.prefill:
        return Limits()

    def least(pattern: str) -> float:
        return min(
            (int(value) or math.inf for _, value in _matching(settings, pattern) if value.isdecimal()), default=math.inf
        )

    ranks = layout.decode.tp if layout.decode.dp_attention else 1
    sequences = min(least(_SEQUENCES_OF_A_RANK) * ranks * layout.decode.pp, least(_SEQUENCES))
    chunk = least(_PREFILL_CHUNK)
    return Limits(int(sequences) if sequences < conc / layout.workers else None, int(chunk) if chunk < isl else None)


def has_dummy_weights(settings: LaunchSettings | None) -> bool:
    return any(pair in (("load-format", "dummy"), ("load-dummy", "true")) for pair in settings or ())


class Difference(NamedTuple):
    """The axes on which two regimes of one model are known to differ, and those that one of them does not tell."""

    mismatched: tuple[str, ...]
    unverified: tuple[str, ...]


@lru_cache(maxsize=4096)
def difference(ours: Regime, theirs: Regime) -> Difference:
    usual = {
        "draft_tokens": {ours.speculation, theirs.speculation} <= {"none", None},
        "range_ratio": {ours.range_ratio, theirs.range_ratio} <= {LoadSettings.range_ratio, None},
    }
    pairs = [(axis, getattr(ours, axis), getattr(theirs, axis)) for axis in _AXES if not usual.get(axis)]
    mismatched = tuple(axis for axis, a, b in pairs if None not in (a, b) and a != b)
    unverified = tuple(axis for axis, a, b in pairs if None in (a, b))
    return Difference(mismatched, unverified if ours.models and theirs.models else ("model", *unverified))
