"""A layer is the flags, environment and options that an engine, one of its settings or a recipe contributes."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

_FLAG = re.compile(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `over` on top of `base`. Mappings merge at every depth; anything else is replaced."""
    result = dict(base)
    for key, value in over.items():
        both_mappings = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_mappings else value
    return result


def without_nulls(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: without_nulls(value) if isinstance(value, dict) else value
        for key, value in mapping.items()
        if value is not None
    }


@dataclass(frozen=True)
class Layer:
    flags: dict[str, Any] = field(default_factory=dict)
    env: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # the content of the engine's YAML options file
    files: dict[str, Any] = field(default_factory=dict)  # by name: a text, or data to write as JSON or YAML
    setup: tuple[str, ...] = ()  # shell commands, for the server's container

    def __or__(self, over: "Layer") -> "Layer":
        return Layer(
            merged(self.flags, over.flags),
            self.env | over.env,
            merged(self.options, over.options),
            merged(self.files, over.files),
            self.setup + over.setup,
        )


def layer_in(section: Mapping[str, Any]) -> Layer:
    setup = section.get("setup", ())
    mappings = {key: section.get(key, {}) for key in ("flags", "env", "options", "files")}
    return Layer(**mappings, setup=(setup,) if isinstance(setup, str) else tuple(setup))


def as_text(value: Any) -> str:
    """A value as an engine reads it from an argument or a variable."""
    if isinstance(value, dict):
        value = without_nulls(value)
    return str(value) if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def arguments(flags: Mapping[str, Any]) -> Iterator[str]:
    """Yield flags as words: `true` is a bare flag, `false` or null none, a list several values, and a mapping JSON."""
    for flag, value in flags.items():
        if value is None or value is False:
            continue
        yield flag
        if value is not True:
            yield from map(as_text, value if isinstance(value, list) else [value])


def flags_of(words: Iterable[str]) -> list[tuple[str, list[str]]]:
    """Split words into flags, each with its values. Words before the first flag go with an empty one."""
    flags: list[tuple[str, list[str]]] = []
    for word in words:
        if found := _FLAG.fullmatch(word):
            flags.append((found[1], [] if found[2] is None else [found[2]]))
        elif flags:
            flags[-1][1].append(word)
        else:
            flags.append(("", [word]))
    return flags
