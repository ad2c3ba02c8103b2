"""Which model a name means, and where its shape comes from."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.core.files import read_json
from infersweep.core.yamlfile import read_yaml
from infersweep.projection.shapes import ModelShape, shape_from_config

# Endings that name a checkpoint's format or chat tuning. The format is a regime axis of its own.
_FORMAT = r"(?:(?:nv|mx)?fp[468]|[bf]p?f?16|int[48]|w\da\d+|awq|gptq|gguf|q\d_\w+)(?:[-_.](?:v\d|kv|preview|dynamic))*"
_ENDINGS = re.compile(rf"(?:[-_. ](?:{_FORMAT}|instruct|chat))+$")
_CACHE_SNAPSHOT = re.compile(r"models--[^/]+--([^/]+)/snapshots/")


@cache
def _presets() -> dict[str, dict[str, Any]]:
    presets: dict[str, dict[str, Any]] = read_yaml(Path(__file__).with_name("presets.yaml")).data
    return presets


def _preset_config(name: str) -> dict[str, Any]:
    preset = _presets()[name]
    return {**(_preset_config(preset["like"]) if "like" in preset else {}), **preset.get("config", {})}


def _bare(name: str) -> str:
    path = name.lower().replace("\\", "/").strip().rstrip("/")
    last = snapshot[1] if (snapshot := _CACHE_SNAPSHOT.search(path)) else path.rpartition("/")[2]
    return re.sub(r"[\W_]", "", _ENDINGS.sub("", last[-200:]))


@cache
def _preset_names() -> dict[str, str]:
    return {_bare(name): key for key, preset in _presets().items() for name in [key, *preset.get("names", [])]}


@cache
def model_key(name: str) -> str:
    """A name without its case, separators, leading folders and format; a preset's name where there is one."""
    return _preset_names().get(_bare(name), _bare(name))


def same_model(first: str | Sequence[str], second: str | Sequence[str]) -> bool:
    """Each side is a name, or a checkpoint followed by its short name.

    Names must be equal, never just alike: DeepSeek-R1-Distill-Llama-8B is not DeepSeek-R1. Where both sides name a
    checkpoint it alone decides, since people give one short name to a whole family.
    """
    ours, theirs = ([model_key(n) for n in ([s] if isinstance(s, str) else s) if n] for s in (first, second))
    if len(ours) > 1 and len(theirs) > 1:
        return ours[0] == theirs[0]
    return not set(ours).isdisjoint(theirs)


def _read_config(path: Path) -> dict[str, Any]:
    config = read_json(path)
    return config if isinstance(config, dict) else {}


def read_shape(path: Path) -> ModelShape | str:
    """The shape in a config.json or a checkpoint's folder, or why that model has none. Any other file is an error."""
    path = path / "config.json" if path.is_dir() else path
    config = _read_config(path)
    try:
        return shape_from_config(config)
    except InfersweepError as error:
        if "model_type" in config:
            return str(error)
        raise InputError(Fault(path, None, str(error))) from None


def _local_config(name: str) -> Path | None:
    """The config.json of a checkpoint on this machine. Nothing is downloaded."""
    beside = Path(name).parent if name.endswith(".gguf") else Path(name)
    if os.path.isfile(beside / "config.json"):  # noqa: PTH113 (pathlib raises on a name that is too long)
        return beside / "config.json"
    if not re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", name) or "--" in name or ".." in name:
        return None
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(name, "config.json")
    except (ValueError, OSError):
        return None
    return Path(found) if isinstance(found, str) else None


def _config_of(names: Sequence[str]) -> dict[str, Any] | None:
    """The model's own config.json where that is on this machine, else a preset's."""
    for name in filter(None, names):
        if path := _local_config(name):
            return _read_config(path)
        if model_key(name) in _presets():
            return _preset_config(model_key(name))
    return None


def shape_or_reason(*names: str) -> ModelShape | str:
    """The shape, or why there is none. A later name never stands in for a config that cannot be sized."""
    try:
        config = _config_of(names)
        return shape_from_config(config) if config is not None else "the model has no preset and no config.json here"
    except InfersweepError as error:
        return str(error)


def find_config(*names: str) -> dict[str, Any]:
    """Empty where there is none to read."""
    try:
        return _config_of(names) or {}
    except InputError:
        return {}


def fetch_config(model: str) -> None:
    """Download the model's config, so that it is known before the engine has ever downloaded it."""
    from huggingface_hub import hf_hub_download

    with suppress(Exception):  # a folder, a private name, no network: the server then has the last word
        hf_hub_download(model, "config.json")
