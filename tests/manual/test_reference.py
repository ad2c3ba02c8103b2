"""The generated reference is current, and the code says enough to fill it."""

import ast
import importlib

import pytest

from infersweep.core.metrics import METRICS
from infersweep.core.reasons import explanations
from infersweep.loadgen.request_record import Cause
from tests.manual.reference import FILES, Keys, pages
from tests.support import ROOT

SOURCE = ROOT / "utils"
# The calls whose first argument is a code, by how their names end.
MAKERS = ("Reason", "Finding", "audit.add", "self.add", "._reason", ".ending", ".failure")
# Codes that are put together, or looked up, before they reach one of those calls.
INDIRECT = {
    *(f"{kind}_column_missing" for kind in ("timestamp", "power", "gpu_identity")),
    *(f"invalid_{kind}_count" for kind in ("successful_query", "input_token", "output_token")),
    "out_of_memory",
    "killed",
}


def texts_of(node, module):
    if isinstance(node, ast.IfExp):
        return [*texts_of(node.body, module), *texts_of(node.orelse, module)]
    if isinstance(node, ast.Name) and node.id.isupper():
        return [getattr(importlib.import_module(module), node.id)]
    return [node.value] if isinstance(node, ast.Constant) else []


def codes_in_the_source():
    for path in SOURCE.glob("infersweep/**/*.py"):
        module, text = ".".join(path.relative_to(SOURCE).with_suffix("").parts), path.read_text()
        for node in ast.walk(ast.parse(text)) if any(f"{name}(" in text for name in MAKERS) else ():
            if isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith(MAKERS):
                # A gap in a plan is told in words, in the place of a code.
                yield from (code for code in texts_of(node.args[0], module) if " " not in code)


def test_every_reason_code_has_its_cure_and_no_cure_outlives_its_code():
    explained = {code for group in explanations().values() for code, each in group.items() if each.cause and each.cure}
    assert {*codes_in_the_source(), *Cause, *INDIRECT} == explained, "edit core/reasons.yaml"


def test_every_metric_has_its_meaning():
    assert [name for name, metric in METRICS.items() if not metric.meaning] == []


@pytest.mark.parametrize("schema", sorted(FILES.keys()))
def test_every_key_has_its_meaning(schema):
    assert [key for _, _, rows in Keys(schema).tables() for key, _, meaning in rows if not meaning] == []


def test_the_pages_are_current():
    assert [path.name for path, text in pages().items() if path.read_text() != text] == [], "run `make docs`"
