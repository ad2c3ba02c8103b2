"""A recipe is extra flags, environment and load settings for the points that it matches."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from infersweep.core.yamlfile import Document, Location
from infersweep.engines.layers import Layer, merged
from infersweep.engines.templates import render


@dataclass(frozen=True)
class Recipe:
    source: str  # its file and line, for messages
    match: dict[str, Any] = field(default_factory=dict)  # variable -> one value or a list; empty matches all
    when: str | bool = True
    layer: Layer = field(default_factory=Layer)
    variables: dict[str, Any] = field(default_factory=dict)
    # `load`, `agentic`, `evals`, `prefix-cache` and `boot-timeout-s`, as in the file
    sections: dict[str, Any] = field(default_factory=dict)
    flag_sources: dict[str, str] = field(default_factory=dict)  # the file and line of each flag

    @classmethod
    def of(cls, data: Mapping[str, Any], source: str) -> "Recipe":
        """A recipe from the content of a recipe file."""
        own = ("match", "when", "vars", "flags", "env", "options")
        sections = {key: value for key, value in data.items() if key not in own}
        return cls(
            source, data.get("match", {}), data.get("when", True), Layer.of(data), data.get("vars", {}), sections
        )

    def matches(self, variables: Mapping[str, Any]) -> bool:
        return all(
            variables[key.replace("-", "_")] in (wanted if isinstance(wanted, list) else [wanted])
            for key, wanted in self.match.items()
        ) and bool(render(self.when, variables))

    @property
    def specificity(self) -> tuple[int, bool]:
        return len(self.match), self.when is not True


def recipes_in(document: Document) -> list[Recipe]:
    """A file holds one recipe or a list of them."""

    def recipe(data: Mapping[str, Any], at: Location, source: str) -> Recipe:
        lines = {flag: f"{document.path}:{document.line([*at, 'flags', flag])}" for flag in data.get("flags", ())}
        return replace(Recipe.of(data, source), flag_sources=lines)

    if isinstance(document.data, dict):
        return [recipe(document.data, (), str(document.path))]
    return [recipe(data, [at], f"{document.path}:{document.line([at])}") for at, data in enumerate(document.data)]


def sections_of(recipes: Iterable[Recipe]) -> dict[str, Any]:
    sections: dict[str, Any] = {}
    for recipe in recipes:
        sections = merged(sections, recipe.sections)
    return sections
