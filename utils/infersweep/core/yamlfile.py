"""The one YAML reader. It keeps each value's line, so that errors can name it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from infersweep.core import limits
from infersweep.core.errors import Fault, InputError, refuse
from infersweep.core.files import read_text
from infersweep.core.yamltree import TOO_DEEP, Doubts, Outline, TreeBuilder

Location = Sequence[str | int]


@dataclass(frozen=True)
class Document:
    path: Path | str
    data: Any
    text: str | None = field(default=None, repr=False)  # None for data that came from no file
    doubts: Doubts = field(default_factory=dict, repr=False)  # the values that a schema has to settle
    deferred: Sequence[Fault] = ()
    outline: Outline | None = field(default=None, repr=False)

    def line(self, location: Location) -> int | None:
        """The line of the value that these keys and indexes lead to, or of the nearest one above it."""
        return self.outline.line(location) if self.outline else None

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
        return Fault(path, error.problem_mark.line + 1, TOO_DEEP)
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


def parse_yaml(text: str, path: Path | str, *, defer_faults: bool = False) -> Document:
    """With `defer_faults`, duplicate keys and the like wait for `schema_faults`, which reports them with the rest."""
    builder = TreeBuilder(text, path)
    try:
        data = builder.build()
    except yaml.YAMLError as error:
        raise InputError(*builder.faults, _syntax_fault(error, text, path)) from None
    if not defer_faults:
        refuse(builder.faults)
    return Document(path, data, text, builder.doubts, builder.faults, builder.outline)


def read_yaml(path: Path, *, defer_faults: bool = False) -> Document:
    return parse_yaml(read_text(path, limits.YAML_FILE_BYTES), path, defer_faults=defer_faults)
