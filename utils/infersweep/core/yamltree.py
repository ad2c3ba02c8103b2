"""From the parser's events to plain data, within the limits.

PyYAML's own composer recurses in C, so deep nesting kills the process, and its constructor lets the last of two equal
keys win. Building from events avoids both, and is faster.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from infersweep.core import limits
from infersweep.core.errors import Fault, InputError
from infersweep.core.yamlscalars import Doubtful, read_scalar

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
TOO_DEEP = f"is nested deeper than the limit of {limits.NESTING_DEPTH} levels"
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_CHARACTERS_A_NODE = 64  # long text counts as several nodes, since every copy of it is written out in the end

Doubts = dict[tuple[str | int, ...], Doubtful]


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


@dataclass
class Outline:
    """The tree as written, in which aliases share their anchor's value, and the lines of its keys and items."""

    root: Any = None
    root_line: int | None = None
    lines: dict[int, Any] = field(default_factory=dict)  # by the id of a mapping or a list

    def line(self, location: Iterable[str | int]) -> int | None:
        value, line = self.root, self.root_line
        for step in location:
            try:
                line, value = self.lines[id(value)][step], value[step]
            except (LookupError, TypeError):
                break
        return line


class TreeBuilder:
    """Keys are always text. An alias gives a copy, so that no two places share a list or a mapping."""

    def __init__(self, text: str, path: Path | str) -> None:
        self.faults: list[Fault] = []  # those that leave the rest of the file readable
        self.doubts: Doubts = {}
        self.outline = Outline()
        self._path = path
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._nodes = 0

    def build(self) -> Any:
        documents = 0
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value, documents = self._node(event, 1), documents + 1
                if documents == 1:
                    self.outline.root, self.outline.root_line = value, _line_of(event)
                elif value is not None:
                    raise InputError(self._fault(event, "a second document starts here; remove the --- above it"))
        return self._copied(self.outline.root, ())

    def _fault(self, event: Any, message: str) -> Fault:
        return Fault(self._path, _line_of(event), message)

    def _node(self, event: Any, depth: int) -> Any:
        before = self._nodes
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, 1 + len(event.value) // _CHARACTERS_A_NODE)
            value = self._scalar(event)
        else:
            self._count(event, 1)
            value = self._collection(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._nodes - before
        return value

    def _count(self, event: Any, nodes: int) -> None:
        self._nodes += nodes
        if self._nodes > limits.YAML_EXPANDED_NODES:
            limit = f"the limit of {limits.YAML_EXPANDED_NODES:,} values"
            raise InputError(self._fault(event, f"with its aliases expanded, the file passes {limit}; split it"))

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            advice = "put the value in quotes if it is a pattern"
            raise InputError(self._fault(event, f"*{event.anchor} names no complete anchor above it; {advice}"))
        value, nodes = self._anchors[event.anchor]
        self._count(event, nodes)
        return value

    def _scalar(self, event: Any) -> Any:
        if event.tag is None:
            return event.value if event.style else read_scalar(event.value)
        if event.tag in ("!", f"{_TAG}str"):
            return event.value
        value = read_scalar(event.value)
        value = value.other if isinstance(value, Doubtful) else value
        if type(value) not in _TAGGED_TYPES.get(event.tag.removeprefix(_TAG), ()):
            self._refuse_tag(event)
        return value

    def _refuse_tag(self, event: Any) -> None:
        tag = event.tag.replace(_TAG, "!!")
        self.faults.append(self._fault(event, f"the tag {tag} cannot be used here; remove it, or quote the value"))

    def _collection(self, start: Any, depth: int) -> Any:
        if depth > limits.NESTING_DEPTH:
            raise InputError(self._fault(start, TOO_DEEP))
        if start.tag not in (None, f"{_TAG}map", f"{_TAG}seq"):
            self._refuse_tag(start)
        if isinstance(start, yaml.MappingStartEvent):
            return self._mapping(depth)
        items, lines = [], []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._node(event, depth + 1))
            lines.append(_line_of(event))
        self.outline.lines[id(items)] = lines
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        lines: dict[str, int] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._key(event, depth)
            value = self._node(next(self._events), depth + 1)
            if key == "<<" and not getattr(event, "style", None):
                inherited |= self._merge_sources(event, value)
            elif key in lines:
                self.faults.append(self._fault(event, f'duplicate key "{key}", first on line {lines[key]}; keep one'))
            else:
                mapping[key], lines[key] = value, _line_of(event)
        mapping = inherited | mapping if inherited else mapping
        self.outline.lines[id(mapping)] = lines
        return mapping

    def _key(self, event: Any, depth: int) -> str:
        value = self._node(event, depth + 1)
        key = event.value if isinstance(event, yaml.ScalarEvent) else value
        if not isinstance(key, str):
            advice = 'a value that starts with {{ needs quotes, as in "{{ conc }}"'
            raise InputError(self._fault(event, f"a key is a list or a mapping rather than text; {advice}"))
        return key

    def _merge_sources(self, event: Any, value: Any) -> dict[str, Any]:
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(source, dict) for source in sources):
            self.faults.append(self._fault(event, "<< takes a mapping or a list of them, as in <<: *name"))
            return {}
        return {key: item for source in reversed(sources) for key, item in source.items()}

    def _copied(self, value: Any, location: tuple[str | int, ...]) -> Any:
        if isinstance(value, Doubtful):
            self.doubts[location] = value
            return value.usual
        if len(location) > limits.NESTING_DEPTH:
            raise InputError(Fault(self._path, None, f"with its aliases expanded, it {TOO_DEEP}"))
        if isinstance(value, dict):
            return {key: self._copied(item, (*location, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._copied(item, (*location, index)) for index, item in enumerate(value)]
        return value
