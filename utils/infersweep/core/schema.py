"""Holding a file that people write to its JSON Schema, in `core/schemas/<name>.schema.json`."""

import json
from pathlib import Path

from infersweep.core.errors import Fault, refuse
from infersweep.core.yamlfile import Document, read_yaml

SCHEMAS = Path(__file__).with_name("schemas")


def schema_faults(document: Document, name: str) -> list[Fault]:
    import jsonschema

    validator = jsonschema.Draft7Validator(json.loads((SCHEMAS / f"{name}.schema.json").read_text()))
    return [document.fault(list(error.absolute_path), error.message) for error in validator.iter_errors(document.data)]


def read_checked(path: Path, name: str) -> Document:
    """Read a YAML or JSON file, or refuse it with every fault that its schema finds."""
    document = read_yaml(path)
    refuse(schema_faults(document, name))
    return document
