"""Validating a file that people write against its schema in `core/schemas/`, and building its dataclass."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import Field, fields, is_dataclass
from functools import cache, reduce
from itertools import islice
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from infersweep.core.errors import Fault, refuse, suggestion
from infersweep.core.metrics import BY_COLUMN
from infersweep.core.secrets import secrets_in
from infersweep.core.workloads import WORKLOADS, FixedLength
from infersweep.core.yamlfile import Document, Location, read_yaml

if TYPE_CHECKING:
    from cattrs import Converter
    from jsonschema import ValidationError

T = TypeVar("T")
_Schema = dict[str, Any]

SCHEMAS = Path(__file__).with_name("schemas")
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", type(None): "null"}
_PUBLISHED = ("master", "fleet", "changelog")  # what these say reaches plans, rows and logs

_MAX_FAULTS = 1000
_TYPE_NAMES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping",
    "null": "null",
}
_BOUNDS = {"minimum": "at least", "maximum": "at most", "exclusiveMinimum": "above", "exclusiveMaximum": "below"}
_MIN_SIZES = {"minItems": "items", "minLength": "characters", "minProperties": "keys"}


@cache
def load_schema(name: str) -> _Schema:
    schema: _Schema = json.loads((SCHEMAS / f"{name}.schema.json").read_bytes(), object_hook=_with_our_tables)
    return schema


def _with_our_tables(node: _Schema) -> _Schema:
    """Let a part of a schema accept every workload and metric that the code's tables have."""
    choices = node.get("enum") or ()
    if FixedLength.scenario in choices:
        node["enum"] = list(WORKLOADS)
    elif FixedLength.kind in choices:
        node["enum"] = list(dict.fromkeys([*choices, *(spec.kind for spec in WORKLOADS.values())]))
    elif "tput_per_gpu" in choices:  # an objective
        node["enum"] = [name for name, metric in BY_COLUMN.items() if metric.tunable or name in choices]
    elif "tput_per_gpu" in node:  # SLOs
        return {name: node["tput_per_gpu"] for name, metric in BY_COLUMN.items() if metric.tunable} | node
    elif blocks := node.get(FixedLength.scenario):
        for spec in (spec for spec in WORKLOADS.values() if spec.scenario not in node):
            properties = {**spec.schema, "search-space": blocks["items"]["properties"]["search-space"]}
            optional = {
                each.name.replace("_", "-")
                for each in dataclasses.fields(spec)
                if each.default is not dataclasses.MISSING
            }
            required = (
                {"required": [key for key in properties if key not in optional]}
                if "required" in blocks["items"]
                else {}
            )
            items = blocks["items"] | {"properties": properties} | required
            node[spec.scenario] = blocks | {"description": (spec.__doc__ or "").partition("\n")[0], "items": items}
    return node


def _branches(schema: Any, root: _Schema) -> Iterator[_Schema]:
    """Yield a schema, and every other that may apply to the same value."""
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
    """Return the JSON types allowed at a place, "string" only if this text would do. Empty where anything goes."""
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


def _settle_ambiguous(document: Document, root: _Schema) -> Iterator[Fault]:
    for location, scalar in document.ambiguous.items():
        value = scalar.settled(_types_for(scalar.text, location, root))
        if value is None and location:
            name = next((step for step in reversed(location) if isinstance(step, str)), "an item")
            yield document.fault(location, f"{name} is {scalar.text}, {scalar.advice}")
        elif location:
            reduce(getitem, location[:-1], document.data)[location[-1]] = value


def form_faults(document: Document, name: str) -> list[Fault]:
    """Validate a document. Values such as `no` and `2.0` take, in its data, the type that the schema wants."""
    from jsonschema import Draft7Validator

    faults = [*document.deferred, *_settle_ambiguous(document, load_schema(name))]
    errors = Draft7Validator(load_schema(name)).iter_errors(document.data)
    found = (document.fault(*each) for error in errors for each in _explained(error, document))
    faults += dict.fromkeys(islice(found, _MAX_FAULTS))
    if next(found, None):
        faults.append(Fault(document.path, None, f"has more faults than the {_MAX_FAULTS:,} listed"))
    return faults


def secret_faults(document: Document, others: Sequence[Fault] = (), *, prose: bool = False) -> list[Fault]:
    """Return a fault for each secret in a document, and those of `others` that cannot be quoting one."""
    secrets = [document.fault(*each) for each in secrets_in(document.data, prose=prose)]
    return secrets + [fault for fault in others if all(fault.line != secret.line for secret in secrets)]


def schema_faults(document: Document, name: str) -> list[Fault]:
    """Return every fault of a document."""
    faults = form_faults(document, name)
    return secret_faults(document, faults, prose=name == "changelog") if name in _PUBLISHED else faults


def read_checked(path: Path, name: str) -> Document:
    """Read a YAML or JSON file, or refuse it with every fault that its schema finds."""
    document = read_yaml(path, defer_faults=True)
    refuse(schema_faults(document, name))
    return document


def key_of(field: Field[Any]) -> str:
    """Return a field's key in a file: its name with hyphens, unless its metadata gives a `key`."""
    return str(field.metadata.get("key", field.name.replace("_", "-")))


@cache
def _converter() -> "Converter":
    from cattrs.gen import make_dict_structure_fn, override
    from cattrs.preconf.json import make_converter

    def hook(kind: type) -> Any:
        renames: Any = {field.name: override(rename=key_of(field)) for field in fields(kind)}
        return make_dict_structure_fn(kind, converter, **renames)

    converter = make_converter()
    converter.register_structure_hook_factory(is_dataclass, hook)
    return converter


def structure(data: object, kind: type[T]) -> T:
    """Build a dataclass from a file's data, or a section of it, that has passed its schema."""
    return _converter().structure(data, kind)


def _explained(error: "ValidationError", document: Document) -> Iterator[tuple[Location, str]]:
    """Yield where an error of jsonschema lies, with what was seen there and what to write instead."""
    location = tuple(error.absolute_path)
    schema = _schema_of(error)
    instance: Any = error.instance
    if error.validator == "additionalProperties":
        kind = f" in {schema['title']}" if location and "title" in schema else ""
        for key, advice in _unknown_keys(schema, instance).items():
            yield (*location, key), f'unknown key "{key}"{kind}; {advice}'
    elif error.validator == "required":
        misspelled = _unknown_keys(schema, instance).values() if schema.get("additionalProperties") is False else ()
        for key in schema["required"]:
            if key not in instance and suggestion(key, [key]) not in misspelled:
                yield location, f'{_subject(location)} lacks "{key}"; add it'
    elif "propertyNames" in error.absolute_schema_path:
        yield (*location, str(instance)), f'the key "{instance}" must be {_expectation(error)}'
    elif closest := _closest_branch(error):
        for inner in closest:
            yield from _explained(inner, document)
    else:
        scalar = document.ambiguous.get(location)
        seen = scalar.text if scalar else _shown(instance)
        yield location, f"{_subject(location)} is {seen}, but must be {_expectation(error)}{_advice(error, seen)}"


def _schema_of(error: "ValidationError") -> _Schema:
    return dict(error.schema) if isinstance(error.schema, dict) else {}


def _unknown_keys(schema: _Schema, instance: Any) -> dict[str, str]:
    known, patterns = schema.get("properties", {}), schema.get("patternProperties", ())
    unused = [key for key in known if key not in instance] or known
    unknown = (key for key in instance if key not in known and not any(re.search(each, key) for each in patterns))
    return {key: suggestion(key, unused) for key in islice(unknown, _MAX_FAULTS + 1)}


def _closest_branch(error: "ValidationError") -> list["ValidationError"]:
    """Return the errors of the only alternative that takes this type of value, if there is just one."""
    branches: dict[str | int, list[ValidationError]] = {}
    for inner in error.context or ():
        branches.setdefault(inner.relative_schema_path[0], []).append(inner)

    def misfits(inner: "ValidationError") -> bool:
        wrong_kind = inner.validator in ("enum", "const") and isinstance(inner.instance, list | dict)
        return not inner.relative_path and (inner.validator in ("type", "pattern") or wrong_kind)

    fitting = [errors for errors in branches.values() if not any(map(misfits, errors))]
    return fitting[0] if len(fitting) == 1 else []


def _subject(location: Location) -> str:
    if not location:
        return "the file"
    if isinstance(location[-1], int):
        return f"item {location[-1] + 1} of {_subject(location[:-1])}"
    return location[-1]


def _shown(value: Any) -> str:
    if value is None or value in ("", [], {}):
        return "empty"
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _expectation(error: "ValidationError") -> str:
    rule, value, schema = str(error.validator), _schema_of(error).get(str(error.validator)), _schema_of(error)
    if error.context:
        return " or ".join(dict.fromkeys(_expectation(inner) for inner in error.context))
    if rule == "type":
        return " or ".join(_TYPE_NAMES[name] for name in ([value] if isinstance(value, str) else value or ()))
    if rule in _BOUNDS:
        return f"{_BOUNDS[rule]} {value}"
    if rule in _MIN_SIZES:
        return "filled in" if value == 1 else f"at least {value} {_MIN_SIZES[rule]} long"
    if rule in ("enum", "const"):
        choices = schema.get("enum", [value])
        return ("one of " if len(choices) > 1 else "") + ", ".join(map(_shown, choices))
    if rule == "required":
        return f"given {' and '.join(value or ())}"
    if rule == "pattern":
        return str(schema.get("description") or f"text that matches {value}")
    return f"changed: {error.message[:200]}"


def _advice(error: "ValidationError", seen: str) -> str:
    schema, instance = _schema_of(error), error.instance
    if error.validator == "enum" and isinstance(instance, str):
        near = suggestion(instance, map(str, schema["enum"]))
        return f"; {near}" if near.endswith("?") else ""
    if error.validator != "type" or instance is None:
        return ""
    if "array" in schema["type"] and not isinstance(instance, dict):
        return f"; write [{seen}]"
    if "string" in schema["type"]:
        return "; put it in quotes" if isinstance(instance, list | dict) else f'; write "{seen}" in quotes'
    if isinstance(instance, str) and "boolean" in schema["type"]:
        return "; write it without quotes"
    if isinstance(instance, str) and "object" not in schema["type"]:
        return "; write plain digits, without quotes, leading zeros or a unit"
    return ""
