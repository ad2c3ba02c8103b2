import json

import jsonschema
import pytest

from infersweep.core import schema
from infersweep.core.yamlfile import parse_yaml

TEMPLATE = {"type": "string", "pattern": r"\{\{", "description": "a template"}
SAMPLE = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "text": {"type": "string"},
        "whole": {"$ref": "#/definitions/whole"},
        "share": {"anyOf": [{"type": "number", "maximum": 1}, TEMPLATE]},
        "flag": {"type": "boolean"},
        "choice": {"enum": ["on", "auto"]},
        "scalar": {"type": ["string", "number", "boolean"]},
        "free": {"propertyNames": {"pattern": "^-", "description": "a flag"}},
        "names": {"type": "array", "items": {"type": "string"}},
    },
    "definitions": {"whole": {"type": "integer", "minimum": 1}},
}


@pytest.fixture
def check(tmp_path, monkeypatch):
    (tmp_path / "sample.schema.json").write_text(json.dumps(SAMPLE))
    monkeypatch.setattr(schema, "SCHEMAS", tmp_path)

    def run(text):
        document = parse_yaml(text, "f.yaml", defer_faults=True)
        return document.data, [str(fault) for fault in schema.schema_faults(document, "sample")]

    return run


@pytest.mark.parametrize("path", sorted(schema.SCHEMAS.glob("*.json")), ids=lambda path: path.name)
def test_shipped_schemas_are_valid(path):
    jsonschema.Draft7Validator.check_schema(json.loads(path.read_text()))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("text: no", "no"),
        ("text: 010", "010"),
        ("text: 1:30", "1:30"),
        ("text: 2026-01-31", "2026-01-31"),
        ("text: 12e45", "12e45"),
        ("text: !!str 3.10", "3.10"),
        ("whole: 2.0", 2),
        ("whole: 3_095_781", 3095781),
        ("whole: 0x10", 16),
        ("whole: 1e3", 1000),
        ("share: 0.80", 0.8),
        ("share: 1e-3", 0.001),
        ("flag: no", False),
        ("flag: Yes", True),
        ("choice: on", "on"),
        ("scalar: 3.10", "3.10"),
        ("scalar: 0.9", 0.9),
        ("scalar: 0755", "0755"),
        ("free: 0.90", 0.9),
        ("free: 1:30:00", "1:30:00"),
    ],
)
def test_the_schema_settles_what_a_value_means(check, text, value):
    data, faults = check(text)
    assert faults == []
    assert repr(data[text.partition(":")[0]]) == repr(value)


def test_an_alias_is_settled_for_each_place(check):
    assert check("text: &word no\nflag: *word") == ({"text": "no", "flag": False}, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text: 3.10", 'text is 3.10, but must be text; write "3.10" in quotes'),
        ("whole: 010", 'whole is "010", but must be a whole number; write plain digits'),
        ("whole: 2.5", "whole is 2.5, but must be a whole number"),
        ("whole: true", "whole is true, but must be a whole number"),
        ("whole: 0", "whole is 0, but must be at least 1"),
        ("whole:", "whole is empty, but must be a whole number"),
        ('flag: "false"', 'flag is "false", but must be true or false; write it without quotes'),
        ("share: 80", "share is 80, but must be at most 1"),
        ("share: .nan", 'share is ".nan", but must be a number or a template'),
        ("choice: atuo", 'choice is "atuo", but must be one of "on", "auto"; did you mean "auto"?'),
        ("scalar: off", 'scalar is off, which could be text or a boolean; write "off" in quotes, or false'),
        ("free: {-v: 3.10}", '-v is 3.10, which could be text or a number; write "3.10" in quotes, or 3.1'),
        ("free: {v: 1}", 'the key "v" must be a flag'),
        ("names: a", 'names is "a", but must be a list; write ["a"]'),
        ("names: [a, {b: c}]", "item 2 of names is a mapping, but must be text; put it in quotes"),
        ("txet: a", 'unknown key "txet"; did you mean "text"?'),
    ],
)
def test_messages_say_what_was_seen_and_what_to_write(check, text, message):
    _, faults = check(f"# a comment\n{text}")
    assert len(faults) == 1
    assert faults[0].startswith(f"f.yaml:2: {message}")
