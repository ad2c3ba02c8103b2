"""The one YAML reader. It keeps each value's line, so that errors can name it.

YAML 1.1 reads `no` as false, `010` as 8, `1:30` as 90 and `3.10` as 3.1. Here the second and third, like dates, are
always the text as written. The others are ambiguous, and the file's schema settles them.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from infersweep.core import limits
from infersweep.core.errors import Fault, InputError, refuse
from infersweep.core.files import read_text

_CONSTANTS: dict[str, bool | None] = {"": None, "~": None} | {
    spelled: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelled in (word, word.title(), word.upper())
}
_WORDS = {
    spelled: word in ("yes", "on")
    for word in ("yes", "no", "on", "off")
    for spelled in (word, word.title(), word.upper())
}
# Longer runs of digits are ids or hashes, and would not fit the 64 bits of a stored integer.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}|-?[1-9][0-9]{0,2}(_[0-9]{3}){1,5}")
_OTHER_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]{1,15}|0b[01]{1,63}|[1-9](_?[0-9]){0,17})")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+][0-9]+)?")
_EXPONENT = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+")
_PADDED_LIKE_A_VERSION = re.compile(r"[1-9][0-9]*\.[0-9]*[1-9]0+")
_SPOILT_KEY = re.compile(r"[\w.-]+:\xa0")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP = f"is nested deeper than the limit of {limits.NESTING_DEPTH} levels"
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_CHARACTERS_PER_NODE = 64  # long text counts as several nodes, since every copy of it is written out in the end

Location = Sequence[str | int]


@dataclass(frozen=True)
class AmbiguousScalar:
    """A value that reads as text and as something else."""

    text: str
    other: bool | int | float
    usually_text: bool = True

    @property
    def usual(self) -> str | bool | int | float:
        return self.text if self.usually_text else self.other

    def settled(self, types: set[str]) -> str | bool | int | float | None:
        """The reading that these JSON types ask for (none: anything goes), or None if only the writer can say."""
        if isinstance(self.other, bool):
            if not types or {"string", "boolean"} <= types:
                return None
            return self.other if "boolean" in types else self.text
        if not types:
            return None if _PADDED_LIKE_A_VERSION.fullmatch(self.text) else self.usual
        if types.isdisjoint(("number", "integer")):
            return self.usual
        if "string" in types and self.text != repr(self.other):
            return self.text
        whole = self.other == int(self.other) and abs(self.other) < 2**53
        return int(self.other) if whole and "number" not in types else self.other

    @property
    def advice(self) -> str:
        kind = "boolean" if isinstance(self.other, bool) else "number"
        return f'which could be text or a {kind}; write "{self.text}" in quotes, or {str(self.other).lower()}'


def _read_scalar(text: str) -> object:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text in _WORDS:
        return AmbiguousScalar(text, _WORDS[text])
    if text[0] not in "0123456789+-.":
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _OTHER_INTEGER.fullmatch(text):
        return AmbiguousScalar(text, int(text, 0))
    decimal = _DECIMAL.fullmatch(text)
    if (decimal or _EXPONENT.fullmatch(text)) and math.isfinite(float(text)):
        return AmbiguousScalar(text, float(text), usually_text=not decimal)
    return text


def _is_spoilt_mapping(value: Any, key: Any) -> bool:
    """A web page's no-break space after a colon turns a mapping into text, which some keys would accept."""
    is_plain = isinstance(value, yaml.ScalarEvent) and not value.style
    return is_plain and _line_of(value) > _line_of(key) and bool(_SPOILT_KEY.match(value.value))


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


@dataclass
class LineMap:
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


class _TreeBuilder:
    """Builds plain data from the parser's events, within the limits. Keys are always text, and an alias gives a copy.

    PyYAML's own composer recurses in C, so deep nesting kills the process, and its constructor lets the last of two
    equal keys win. Building from events avoids both, and is faster.
    """

    def __init__(self, text: str, path: Path | str) -> None:
        self.faults: list[Fault] = []  # those that leave the rest of the file readable
        self.ambiguous: dict[tuple[str | int, ...], AmbiguousScalar] = {}
        self.line_map = LineMap()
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
                    self.line_map.root, self.line_map.root_line = value, _line_of(event)
                elif value is not None:
                    raise InputError(self._fault(event, "a second document starts here; remove the --- above it"))
        return self._copied(self.line_map.root, ())

    def _fault(self, event: Any, message: str) -> Fault:
        return Fault(self._path, _line_of(event), message)

    def _node(self, event: Any, depth: int) -> Any:
        before = self._nodes
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, 1 + len(event.value) // _CHARACTERS_PER_NODE)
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
            return event.value if event.style else _read_scalar(event.value)
        if event.tag in ("!", f"{_TAG}str"):
            return event.value
        value = _read_scalar(event.value)
        value = value.other if isinstance(value, AmbiguousScalar) else value
        if type(value) not in _TAGGED_TYPES.get(event.tag.removeprefix(_TAG), ()):
            self._refuse_tag(event)
        return value

    def _refuse_tag(self, event: Any) -> None:
        tag = event.tag.replace(_TAG, "!!")
        self.faults.append(self._fault(event, f"the tag {tag} cannot be used here; remove it, or quote the value"))

    def _collection(self, start: Any, depth: int) -> Any:
        if depth > limits.NESTING_DEPTH:
            raise InputError(self._fault(start, _TOO_DEEP))
        if start.tag not in (None, f"{_TAG}map", f"{_TAG}seq"):
            self._refuse_tag(start)
        if isinstance(start, yaml.MappingStartEvent):
            return self._mapping(depth)
        items, lines = [], []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._node(event, depth + 1))
            lines.append(_line_of(event))
        self.line_map.lines[id(items)] = lines
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        lines: dict[str, int] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._key(event, depth)
            value = self._node(start := next(self._events), depth + 1)
            if _is_spoilt_mapping(start, event):
                self.faults.append(self._fault(start, "a no-break space follows the colon; replace it by a space"))
            if key == "<<" and not getattr(event, "style", None):
                inherited |= self._merge_sources(event, value)
            elif key in lines:
                self.faults.append(self._fault(event, f'duplicate key "{key}", first on line {lines[key]}; keep one'))
            else:
                mapping[key], lines[key] = value, _line_of(event)
        mapping = inherited | mapping if inherited else mapping
        self.line_map.lines[id(mapping)] = lines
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
        if isinstance(value, AmbiguousScalar):
            self.ambiguous[location] = value
            return value.usual
        if len(location) > limits.NESTING_DEPTH:
            raise InputError(Fault(self._path, None, f"with its aliases expanded, it {_TOO_DEEP}"))
        if isinstance(value, dict):
            return {key: self._copied(item, (*location, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._copied(item, (*location, index)) for index, item in enumerate(value)]
        return value


@dataclass(frozen=True)
class Document:
    path: Path | str
    data: Any
    text: str | None = field(default=None, repr=False)  # None for data that came from no file
    # The values that a schema has to settle.
    ambiguous: dict[tuple[str | int, ...], AmbiguousScalar] = field(default_factory=dict, repr=False)
    deferred: Sequence[Fault] = ()
    line_map: LineMap | None = field(default=None, repr=False)

    def line(self, location: Location) -> int | None:
        """The line of the value that these keys and indexes lead to, or of the nearest one above it."""
        return self.line_map.line(location) if self.line_map else None

    def fault(self, location: Location, message: str) -> Fault:
        return Fault(self.path, self.line(location), message)


def _syntax_fault(error: yaml.YAMLError, text: str, path: Path | str) -> Fault:
    if isinstance(error, yaml.reader.ReaderError):
        character = error.character if isinstance(error.character, int) else ord(error.character)
        line = text.count("\n", 0, text.find(chr(character))) + 1
        return Fault(path, line, f"holds the control character U+{character:04X}; remove it")
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return Fault(path, None, f"is not YAML: {error}")
    if "nesting depth" in str(error.problem):  # newer parsers look ahead, and stop before we do
        return Fault(path, error.problem_mark.line + 1, _TOO_DEEP)
    lines = text.split("\n")
    number = min(error.problem_mark.line, len(lines) - 1)
    seen = lines[number]
    if markers := [index for index, line in enumerate(lines) if line.startswith("<<<<<<< ")]:
        return Fault(path, markers[0] + 1, "holds a merge conflict; resolve it")
    if fences := [index for index, line in enumerate(lines) if line.startswith(("```", "~~~"))]:
        return Fault(path, fences[0] + 1, "holds a Markdown code fence; keep only what stands inside it")
    if odd := [index for index in (number, number - 1) if index >= 0 and {"\t", "\xa0"} & set(lines[index])]:
        advice = f"replace the tabs and no-break spaces on line {odd[0] + 1} by spaces"
    else:
        advice = "check the indentation, and put quotes around text that holds : # * { or ["
    opened = error.context_mark
    since = f" ({error.context} from line {opened.line + 1})" if opened and opened.line != number else ""
    return Fault(path, number + 1, f"is not YAML: {error.problem}{since} at {seen.strip()[:60]!r}; {advice}")


def leaves(value: Any, location: Location = ()) -> Iterator[tuple[Location, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*location, key))
    else:
        yield location, value


def parse_yaml(text: str, path: Path | str, *, defer_faults: bool = False) -> Document:
    """Parse YAML text. With `defer_faults`, duplicate keys and the like wait for `schema_faults` to report them."""
    builder = _TreeBuilder(text, path)
    try:
        data = builder.build()
    except yaml.YAMLError as error:
        raise InputError(*builder.faults, _syntax_fault(error, text, path)) from None
    if not defer_faults:
        refuse(builder.faults)
    return Document(path, data, text, builder.ambiguous, builder.faults, builder.line_map)


def read_yaml(path: Path, *, defer_faults: bool = False) -> Document:
    return parse_yaml(read_text(path, limits.YAML_FILE_BYTES), path, defer_faults=defer_faults)
