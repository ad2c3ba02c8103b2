"""Holding a file that people write to its JSON Schema, in `core/schemas/<name>.schema.json`."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, refuse
from infersweep.core.secrets import secrets_in
from infersweep.core.yamlfile import Document, Location, read_yaml

SCHEMAS = Path(__file__).with_name("schemas")
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", type(None): "null"}
_PUBLISHED = ("master", "fleet", "changelog")  # what these say reaches plans, rows and logs

_Schema = dict[str, Any]


@cache
def _schema(name: str) -> _Schema:
    schema: _Schema = json.loads((SCHEMAS / f"{name}.schema.json").read_text())
    return schema


@cache
def _quick_check(name: str) -> Callable[[Any], Any]:
    """Raises ValueError. It is many times faster than jsonschema, but stops at the first fault."""
    import fastjsonschema

    schema = json.loads(json.dumps(_schema(name)))  # compiling rewrites the references
    check: Callable[[Any], Any] = fastjsonschema.compile(schema, use_default=False)
    return check


def _branches(schema: Any, root: _Schema) -> Iterator[_Schema]:
    """A schema, and every other that may apply to the same value."""
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield from _branches(reduce(getitem, schema["$ref"].split("/")[1:], root), root)
        return
    yield schema
    combined = [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in schema.get(keyword, ())]
    for branch in (*combined, schema.get("then"), schema.get("else")):
        yield from _branches(branch, root)


def _children(schema: _Schema, step: str | int) -> list[Any]:
    if isinstance(step, int):
        items = schema.get("items")
        return items[step : step + 1] if isinstance(items, list) else [items]
    named = [child for pattern, child in schema.get("patternProperties", {}).items() if re.search(pattern, step)]
    if step in schema.get("properties", {}):
        named.append(schema["properties"][step])
    return named or [schema.get("additionalProperties")]


def _types_for(text: str, location: Location, root: _Schema) -> set[str]:
    """The JSON types allowed at a place, "string" only if this text would do. Empty where anything goes."""
    schemas = list(_branches(root, root))
    for step in location:
        schemas = [each for schema in schemas for child in _children(schema, step) for each in _branches(child, root)]
    types: set[str] = set()
    for schema in schemas:
        if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
            types |= {"string" if choice == text else _JSON_TYPES.get(type(choice), "other") for choice in choices}
        elif declared := schema.get("type"):
            names = {declared} if isinstance(declared, str) else set(declared)
            types |= names if re.search(schema.get("pattern", ""), text) else names - {"string"} | {"other"}
    return types


def _settle_doubts(document: Document, root: _Schema) -> Iterator[Fault]:
    for location, doubt in document.doubts.items():
        value = doubt.settled(_types_for(doubt.text, location, root))
        if value is None and location:
            name = next((step for step in reversed(location) if isinstance(step, str)), "an item")
            yield document.fault(location, f"{name} is {doubt.text}, {doubt.advice}")
        elif location:
            reduce(getitem, location[:-1], document.data)[location[-1]] = value


def form_faults(document: Document, name: str) -> list[Fault]:
    """Values such as `no` and `2.0` take, in the document's data, the type that the schema wants."""
    faults = [*document.deferred, *_settle_doubts(document, _schema(name))]
    check = _quick_check(name)
    try:
        check(document.data)
    except ValueError:
        from infersweep.core.schema_messages import explain

        faults += explain(document, _schema(name))
    return faults


def secret_faults(document: Document, others: Sequence[Fault] = (), *, prose: bool = False) -> list[Fault]:
    """Its secrets, and those of its other faults that cannot be quoting one."""
    secrets = [document.fault(*each) for each in secrets_in(document.data, prose=prose)]
    return secrets + [fault for fault in others if all(fault.line != secret.line for secret in secrets)]


def schema_faults(document: Document, name: str) -> list[Fault]:
    """Every fault of a document."""
    faults = form_faults(document, name)
    return secret_faults(document, faults, prose=name == "changelog") if name in _PUBLISHED else faults


def read_checked(path: Path, name: str) -> Document:
    """Read a YAML or JSON file, or refuse it with every fault that its schema finds."""
    document = read_yaml(path, defer_faults=True)
    refuse(schema_faults(document, name))
    return document
