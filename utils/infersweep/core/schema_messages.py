"""jsonschema's errors in words that say what was seen and what to write instead."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from jsonschema import Draft7Validator, ValidationError

from infersweep.core.errors import Fault, suggestion
from infersweep.core.yamlfile import Document, Location

_MOST_FAULTS = 1000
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
_LEAST_SIZES = {"minItems": "items", "minLength": "characters", "minProperties": "keys"}


def explain(document: Document, schema: dict[str, Any]) -> list[Fault]:
    errors = Draft7Validator(schema).iter_errors(document.data)
    found = (pair for error in errors for pair in _explained(error, document))
    faults = [document.fault(location, message) for location, message in islice(found, _MOST_FAULTS)]
    if next(found, None):
        faults.append(Fault(document.path, None, f"has more faults than the {_MOST_FAULTS:,} listed"))
    return list(dict.fromkeys(faults))


def _explained(error: ValidationError, document: Document) -> Iterator[tuple[Location, str]]:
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
        doubt = document.doubts.get(location)
        seen = doubt.text if doubt else _shown(instance)
        yield location, f"{_subject(location)} is {seen}, but must be {_expectation(error)}{_advice(error, seen)}"


def _schema_of(error: ValidationError) -> dict[str, Any]:
    return dict(error.schema) if isinstance(error.schema, dict) else {}


def _unknown_keys(schema: dict[str, Any], instance: Any) -> dict[str, str]:
    known, patterns = schema.get("properties", {}), schema.get("patternProperties", ())
    unused = [key for key in known if key not in instance] or known
    unknown = (key for key in instance if key not in known and not any(re.search(each, key) for each in patterns))
    return {key: suggestion(key, unused) for key in islice(unknown, _MOST_FAULTS + 1)}


def _closest_branch(error: ValidationError) -> list[ValidationError]:
    """Of several alternatives, the errors of the only one that takes this type of value."""
    branches: dict[str | int, list[ValidationError]] = {}
    for inner in error.context or ():
        branches.setdefault(inner.relative_schema_path[0], []).append(inner)

    def misfits(inner: ValidationError) -> bool:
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


def _expectation(error: ValidationError) -> str:
    rule, value, schema = str(error.validator), _schema_of(error).get(str(error.validator)), _schema_of(error)
    if error.context:
        return " or ".join(dict.fromkeys(_expectation(inner) for inner in error.context))
    if rule == "type":
        return " or ".join(_TYPE_NAMES[name] for name in ([value] if isinstance(value, str) else value or ()))
    if rule in _BOUNDS:
        return f"{_BOUNDS[rule]} {value}"
    if rule in _LEAST_SIZES:
        return "filled in" if value == 1 else f"at least {value} {_LEAST_SIZES[rule]} long"
    if rule in ("enum", "const"):
        choices = schema.get("enum", [value])
        return ("one of " if len(choices) > 1 else "") + ", ".join(map(_shown, choices))
    if rule == "required":
        return f"given {' and '.join(value or ())}"
    if rule == "pattern":
        return str(schema.get("description") or f"text that matches {value}")
    return f"changed: {error.message[:200]}"


def _advice(error: ValidationError, seen: str) -> str:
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
