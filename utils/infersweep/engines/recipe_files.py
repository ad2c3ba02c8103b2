"""Telling the recipes under `benchmarks/` from other programs' YAML, which a site may keep there too."""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.files import read_text
from infersweep.core.limits import YAML_FILE_BYTES
from infersweep.core.repository import Repository
from infersweep.core.schema import load_schema
from infersweep.core.yamlfile import read_yaml

_TELLING_KEYS = ("match", "flags")  # other formats have `env`, `options` or `files` too
_FLAG = re.compile(r"--[a-z]")
_KEY_IN_TEXT = re.compile(r"""^(?:- +\{? *|\{ *)?["']?([\w-]+)["']? *:""", re.MULTILINE)


def _like(key: str, known: list[str]) -> bool:
    return bool(difflib.get_close_matches(key.lower().replace("_", "-"), known, cutoff=0.75))


def _keys(data: Any) -> Iterator[str]:
    """Yield the keys at the top, and flags that stand one level below or in a list of their own."""
    for section in data if isinstance(data, list) else [data]:
        if not isinstance(section, dict):
            yield str(section)
            continue
        yield from map(str, section)
        yield from (
            str(key) for inner in section.values() if isinstance(inner, dict) for key in inner if _FLAG.match(str(key))
        )


def _is_recipe(path: Path) -> bool:
    """A mistyped recipe must be refused and not passed over, so a likeness is enough."""
    try:
        data = read_yaml(path, defer_faults=True).data
        keys = set(_keys(data)) if data else set()
    except InputError:  # a template, several documents, or a recipe with a slip
        keys = set()
        with suppress(InputError):
            keys = set(_KEY_IN_TEXT.findall(read_text(path, YAML_FILE_BYTES)))
    recipe = load_schema("recipe")["definitions"]["recipe"]["properties"]
    ours = [*recipe, *recipe["match"]["properties"]]
    if any(_FLAG.match(key) or _like(key, list(_TELLING_KEYS)) for key in keys):
        return True
    return 2 * sum(_like(key, ours) for key in keys) > len(keys) or not keys


def recipe_files(repository: Repository) -> list[Path]:
    return list(filter(_is_recipe, repository.benchmark_yaml_files))


def other_yaml_files(repository: Repository) -> list[Path]:
    return [path for path in repository.benchmark_yaml_files if not _is_recipe(path)]
