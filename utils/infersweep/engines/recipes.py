"""A recipe is extra flags, environment and load settings for the points that it matches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from infersweep.core.errors import UsageError
from infersweep.core.launch import BLANK
from infersweep.core.secrets import secrets_in
from infersweep.core.yamlfile import Document, Location
from infersweep.engines.layers import Layer, flags_of, layer_in, merged
from infersweep.engines.templates import Verbatim, render, templates_in


def _folded(value: Any) -> Any:
    return value.strip().casefold() if isinstance(value, str) else value


def choices(wanted: Any) -> list[Any]:
    """The values of a `match` key: one, a list, or a text with commas, in any letter case."""
    listed = wanted if isinstance(wanted, list) else [wanted]
    return [_folded(part) for each in listed for part in (each.split(",") if isinstance(each, str) else [each])]


@dataclass(frozen=True, eq=False)
class Recipe:
    source: str  # its file and line, for messages
    match: dict[str, Any] = field(default_factory=dict)  # variable -> one value or a list; empty matches all
    when: str | bool = True
    layer: Layer = field(default_factory=Layer)
    variables: dict[str, Any] = field(default_factory=dict)
    # What holds for a whole deployment, such as `load` and `prefix-cache`, as in the file
    sections: dict[str, Any] = field(default_factory=dict)
    flag_sources: dict[str, str] = field(default_factory=dict)  # the file and line of each flag
    template_sources: dict[str, str] = field(default_factory=dict)  # and of each template
    sidecars: dict[str, Any] = field(default_factory=dict)  # by name, as in the file
    claim: bool | None = None

    @classmethod
    def of(cls, data: Mapping[str, Any], source: str) -> "Recipe":
        """A recipe from the content of a recipe file."""
        own = ("match", "when", "vars", "flags", "env", "options", "files", "setup", "sidecars", "claim")
        sections = {key: value for key, value in data.items() if key not in own}
        recipe = cls(
            source, data.get("match", {}), data.get("when", True), layer_in(data), data.get("vars", {}), sections
        )
        return replace(recipe, sidecars=data.get("sidecars", {}), claim=data.get("claim"))

    @classmethod
    def of_flags(cls, words: Sequence[str], source: str) -> "Recipe":
        """A recipe from server flags as they are typed. Their values are text, and no templates."""
        flags: dict[str, Any] = {}
        for flag, values in flags_of(words):
            if not flag:
                raise UsageError(f'{source} start with "{values[0]}"; start with a flag, as in --max-num-seqs 64')
            if flag in flags:
                raise UsageError(f"{source} have {flag} twice; give it once")
            if any(map(BLANK.search, values)):
                raise UsageError(f"{source} give {flag} a text in @@, which a launcher would replace; remove it")
            texts = list(map(Verbatim, values))
            flags[flag] = texts[0] if len(texts) == 1 else texts or True
        if secrets := secrets_in(list(words)):
            raise UsageError(f"{source}: {secrets[0][1]}")
        return cls(source, layer=Layer(flags))

    @property
    def claims(self) -> bool | None:
        """Whether it moves its points off a site's script; None where it has no say.

        One that names a config and sets its launch is that launch. A wider one is only a part of many.
        """
        if self.claim is None and "config-key" in self.match and (self.layer != Layer() or self.sidecars):
            return True
        return self.claim

    @cached_property
    def wanted(self) -> dict[str, list[Any]]:
        """The choices of each variable that `match` names."""
        return {key.replace("-", "_"): choices(value) for key, value in self.match.items()}

    def matches(self, variables: Mapping[str, Any]) -> bool:
        named = all(_folded(variables[name]) in values for name, values in self.wanted.items())
        return named and bool(render(self.when, variables))

    @property
    def specificity(self) -> tuple[bool, bool, int, bool]:
        """The order in which recipes apply. A config's key says more than all other names together."""
        configs = len(self.wanted.get("config_key", ()))
        return configs == 1, configs > 1, len(self.match), self.when is not True


def recipes_in(document: Document) -> list[Recipe]:
    """Return a file's recipes: it holds one, or a list of them."""

    def recipe(data: Mapping[str, Any], at: Location, source: str) -> Recipe:
        lines = {flag: f"{document.path}:{document.line([*at, 'flags', flag])}" for flag in data.get("flags", ())}
        templates = {text: f"{document.path}:{document.line(where)}" for where, text in templates_in(data, at)}
        return replace(Recipe.of(data, source), flag_sources=lines, template_sources=templates)

    if isinstance(document.data, dict):
        return [recipe(document.data, (), str(document.path))]
    return [recipe(data, [at], f"{document.path}:{document.line([at])}") for at, data in enumerate(document.data)]


def sections_of(recipes: Iterable[Recipe]) -> dict[str, Any]:
    sections: dict[str, Any] = {}
    for recipe in recipes:
        sections = merged(sections, recipe.sections)
    return sections
