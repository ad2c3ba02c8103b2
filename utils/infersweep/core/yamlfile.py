"""The one YAML reader. It keeps each value's line, so that errors can name it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from infersweep.core import limits
from infersweep.core.errors import Fault, InputError
from infersweep.core.files import read_text

Location = Sequence[str | int]


@dataclass(frozen=True)
class Document:
    path: Path | str
    data: Any
    root: yaml.Node | None = field(repr=False)

    def line(self, location: Location) -> int | None:
        """The line of the value that these keys and indexes lead to, or of the nearest one above it."""
        node, line = self.root, 1
        for step in location:
            if isinstance(node, yaml.MappingNode) and (pair := next((p for p in node.value if p[0].value == step), 0)):
                node, line = pair[1], pair[0].start_mark.line + 1
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.start_mark.line + 1
        return line

    def fault(self, location: Location, message: str) -> Fault:
        return Fault(self.path, self.line(location), message)


def parse_yaml(text: str, path: Path | str) -> Document:
    loader = yaml.CSafeLoader(text)
    try:
        root = loader.get_single_node()
        return Document(path, None if root is None else loader.construct_document(root), root)
    except yaml.YAMLError as error:
        raise InputError(Fault(path, None, f"is not YAML: {error}")) from None


def read_yaml(path: Path) -> Document:
    return parse_yaml(read_text(path, limits.YAML_FILE_BYTES), path)
