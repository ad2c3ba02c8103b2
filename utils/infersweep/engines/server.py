"""Rendering one server's command from an engine, a point's settings and its recipes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from infersweep.core.errors import InfersweepError
from infersweep.core.launch import Server, blank
from infersweep.engines.engine import Engine, Setting
from infersweep.engines.layers import Layer, arguments, as_text, without_nulls
from infersweep.engines.recipes import Recipe
from infersweep.engines.templates import render


@dataclass(frozen=True)
class Wishes:
    """What a point's load asks of its servers."""

    prefix_cache: bool | None  # None leaves it to the engine
    tool_calls: bool


def _wanted_settings(variables: Mapping[str, Any], wishes: Wishes) -> Iterator[tuple[str, bool]]:
    """Each setting that applies, and whether it must be expressed or is what an engine does unasked."""
    yield "tp", variables["tp"] > 1
    yield from ((name, True) for name in ("pp", "ep", "dcp", "pcp") if variables[name] > 1)
    if variables["dp_attention"]:
        yield "dp-attn", True
    if variables["max_model_len"]:
        yield "context-length", False
    if variables["spec_decoding"] != "none":
        yield variables["spec_decoding"], True
        # A forced acceptance length accepts wrong tokens, which would ruin a score.
        if variables["acceptance_length"] and variables["kind"] != "eval":
            yield "acceptance-length", True
    if wishes.prefix_cache is not None:
        yield ("prefix-cache", False) if wishes.prefix_cache else ("no-prefix-cache", True)
    if wishes.tool_calls:
        yield "tool-calls", False
    if variables["kv_offload_backend"]:
        yield f"kv-offload-{variables['kv_offload_backend']}", True


def settings_of(engine: Engine, variables: Mapping[str, Any], wishes: Wishes) -> Iterator[Setting]:
    for name, needed in _wanted_settings(variables, wishes):
        if name in engine.settings:
            yield engine.settings[name]
        elif needed:
            size = f" {variables[name]}" if isinstance(variables.get(name), int) else ""
            raise InfersweepError(
                f"{engine.name} cannot express {name}{size}; change the config, "
                f"add `settings.{name}` in engines/{engine.name}.yaml, or use a fleet with the site's own script"
            )


def _recipe_layer(engine: Engine, recipe: Recipe) -> Layer:
    layer = engine.spelled(recipe.layer)
    if taken := sorted(engine.reserved & (layer.flags.keys() | layer.options.keys())):
        raise InfersweepError(f"{recipe.source}: {taken[0]} follows from the config and the launcher; remove it")
    if layer.options and not engine.options_flag:
        raise InfersweepError(f"{recipe.source}: {engine.name} reads no options file; use `flags`, not `options`")
    return layer


def render_server(
    engine: Engine, variables: Mapping[str, Any], settings: Sequence[Setting], recipes: Sequence[Recipe]
) -> Server:
    """Later layers win: the engine's own, its settings', then the recipes' from general to specific."""
    layer = engine.base
    for setting in settings:
        layer |= setting.layer
    for recipe in recipes:
        layer |= _recipe_layer(engine, recipe)

    def flag(name: str, default: Any = None) -> Any:
        value = (layer.options | layer.env | layer.flags).get(name)
        dotted = {key.removeprefix(f"{name}."): each for key, each in layer.flags.items() if key.startswith(f"{name}.")}
        if dotted and not isinstance(value, str):  # vLLM reads --a.b as the key b of --a
            value = (value if isinstance(value, dict) else {}) | dotted
        return render(value, scope) or default

    scope = {**variables, "flag": flag}
    for requirement in (requirement for setting in settings for requirement in setting.requires):
        if not render(requirement.that, scope):
            raise InfersweepError(f"{engine.name} cannot run this: {render(requirement.otherwise, scope)}")
    flags, files = render(layer.flags, scope), {}
    if engine.options_flag and (options := without_nulls(render(layer.options, scope))):
        name = f"{variables['role']}-options.yaml"
        files[name] = yaml.safe_dump(options)
        flags[engine.options_flag] = f"{blank('DIR')}/{name}"
    return Server(
        role=variables["role"],
        argv=(*map(as_text, render(list(engine.command), scope)), *arguments(flags)),
        env={name: as_text(value) for name, value in without_nulls(render(layer.env, scope)).items()},
        files=files,
        gpus=variables["gpus"],
        api_key=engine.api_key,
    )
