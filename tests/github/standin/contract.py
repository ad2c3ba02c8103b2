"""Holds requests and replies to GitHub's OpenAPI description (openapi.json; MIT, see openapi.LICENSE)."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from jsonschema import Draft4Validator

DESCRIPTION = Path(__file__).with_name("openapi.json")
BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False}


def _nullable(schema):
    """JSON Schema does not know OpenAPI's `nullable`."""
    return {"anyOf": [{"type": "null"}, schema]} if schema.pop("nullable", False) is True else schema


@cache
def _description():
    return json.loads(DESCRIPTION.read_text(), object_hook=_nullable)


def _resolved(part):
    while "$ref" in part:
        _, _, kind, name = part["$ref"].split("/")
        part = _description()["components"][kind][name]
    return part


def _faults(value, schema):
    validator = Draft4Validator({"allOf": [schema], "components": _description()["components"]})
    return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(value)]


def _json_schema(holder):
    return _resolved(holder).get("content", {}).get("application/json", {}).get("schema")


def _filled(value, schema):
    """`value`, with a blank for each required field that it leaves out. A field that GitHub lacks is an error."""
    schema = _resolved(schema)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return None if value is None and choices[0] == {"type": "null"} else _filled(value, choices[-1])
    if schema.get("type") == "array":
        return [_filled(item, schema["items"]) for item in value or []]
    if fields := schema.get("properties"):
        given = dict.fromkeys(schema.get("required", [])) | (value or {})
        fields = {name: {} for name in schema.get("required", [])} | fields  # a few required ones are not described
        return {name: _filled(item, fields[name]) for name, item in given.items()}
    return schema.get("enum", [BLANKS.get(schema.get("type"), {})])[0] if value is None else value


@dataclass(frozen=True)
class Operation:
    spec: dict
    arguments: dict  # from the path

    @property
    def id(self):
        return self.spec["operationId"]

    def request_faults(self, query, body):
        known = {each["name"]: each["schema"] for each in map(_resolved, self.spec.get("parameters", []))}
        faults = [f"no parameter {name}" for name in query if name not in known]
        for name in query.keys() & known.keys():
            if query[name] not in known[name].get("enum", [query[name]]):
                faults.append(f"{name} cannot be {query[name]}")
        if schema := _json_schema(self.spec.get("requestBody", {})):
            faults += _faults(body, schema)
        return faults

    def reply(self, status, body):
        """The whole reply, of which a handler gives only the fields that matter."""
        schema = _json_schema(self.spec["responses"][str(status)])
        if body is None or schema is None:
            return None
        whole = _filled(body, schema)
        assert not (faults := _faults(whole, schema)), faults
        return whole


def find_operation(method, path):
    for template, methods in _description()["paths"].items():
        found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template), path)
        if found and method.lower() in methods:
            return Operation(methods[method.lower()], {name: unquote(text) for name, text in found.groupdict().items()})
    return None
