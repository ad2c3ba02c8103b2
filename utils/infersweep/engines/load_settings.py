"""A point's load settings, from the sections of its recipes, and those that cannot take effect."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from infersweep.core.load import LoadSettings
from infersweep.core.point import Point
from infersweep.core.schema import schema_faults
from infersweep.core.stored import from_plain
from infersweep.core.yamlfile import Document
from infersweep.engines.engine import snake_keys
from infersweep.engines.templates import BrokenTemplate, render, templates_in

# The keys of `load` that count for other points than those of throughput.
_EVAL_LOAD_KEYS = ("max-failed-share",)


def rendered_sections(sections: dict[str, Any], scope: Mapping[str, Any]) -> dict[str, Any]:
    """Render a recipe's sections and validate them again, since a template passes the schema whatever it gives."""
    rendered: dict[str, Any] = render(sections, scope)
    if rendered and (faults := schema_faults(Document("a template", rendered, None), "recipe")):
        templates = (text for _, text in templates_in(sections))
        raise BrokenTemplate(f"a template gave a bad value: {faults[0].message}", *templates)
    return rendered


def takes_effect(key: str, point: Point, load: LoadSettings) -> bool:
    """Whether a key of `load` changes how our own client measures this point."""
    if (keys := _EVAL_LOAD_KEYS if point.is_eval else point.workload.load_keys) is not None:
        return key in keys
    return key != "burstiness" or load.request_rate is not None


def load_settings(point: Point, sections: Mapping[str, Any]) -> LoadSettings:
    # On bare random tokens a drafter is accepted far more often than on anything that users send.
    defaults = {"chat_template": point.deployment.spec_decoding != "none"}
    # A kind of point may have a recipe section of its own, named after it.
    section = "evals" if point.is_eval else point.kind
    by_kind = {section: sections[section]} if section in sections else {}
    load = from_plain(defaults | snake_keys(sections.get("load", {})) | by_kind | point.arrivals, LoadSettings)
    if point.time_scale:  # the trace's own times decide
        load = replace(load, request_rate=None, method="classic")
    # A repository that asks for the steady method everywhere keeps the fingerprints of its replays and evals.
    return load if takes_effect("method", point, load) else replace(load, method="classic")
