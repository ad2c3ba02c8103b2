"""A point's load settings, from the rendered sections of its recipes."""

from collections.abc import Mapping
from typing import Any

from infersweep.core.errors import InfersweepError
from infersweep.core.job import LoadSettings
from infersweep.core.point import Kind, Point
from infersweep.core.schema import schema_faults
from infersweep.core.stored import from_plain
from infersweep.core.yamlfile import Document
from infersweep.engines.engine import snake_keys


def load_settings(point: Point, sections: Mapping[str, Any]) -> LoadSettings:
    # A template passes the schema whatever it will give, so what it gave is checked here.
    if sections and (faults := schema_faults(Document("a recipe's template", dict(sections), None), "recipe")):
        raise InfersweepError(f"a recipe's template gave a bad value: {faults[0].message}")
    # On bare random tokens a drafter is accepted far more often than on anything that users send.
    defaults = {"chat_template": point.deployment.spec_decoding != "none"}
    by_kind = {
        "agentic": sections.get("agentic", {}) if point.kind is Kind.AGENTIC else {},
        "evals": sections.get("evals", {}) if point.kind is Kind.EVAL else {},
    }
    return from_plain(defaults | snake_keys(sections.get("load", {})) | by_kind, LoadSettings)
