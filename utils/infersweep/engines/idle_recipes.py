"""Recipes, and parts of them, that change nothing: their author believes that something else was measured."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from infersweep.core.errors import suggestion
from infersweep.core.point import MultiNode, Point
from infersweep.engines.catalog import Catalog, Rendered
from infersweep.engines.load_settings import takes_effect
from infersweep.engines.recipes import Recipe, choices
from infersweep.engines.variables import parallelism_variables, point_variables


def idle_load(rendered: Iterable[tuple[Point, Rendered]]) -> Iterator[str]:
    """The keys of a recipe's `load` that take effect on none of the points that it matches."""
    idle: dict[Recipe, list[str]] = {}
    for point, each in rendered:
        for recipe in each.recipes:
            if not point.is_eval or "kind" in recipe.match:  # an eval merely comes along with its row
                keys = idle.get(recipe, recipe.sections.get("load", ()))
                idle[recipe] = [key for key in keys if key != "method" and not takes_effect(key, point, each.load)]
    for recipe, keys in idle.items():
        if keys == ["burstiness"]:
            yield f"{recipe.source}: load.burstiness has no effect without load.request-rate; add that, or remove it"
        elif keys:
            names = ", ".join(f"load.{key}" for key in keys)
            yield f"{recipe.source}: {names} has no effect on the replays, images or evals that this matches"


def _variables_of_servers(point: Point, rendered: Rendered) -> Iterator[dict[str, Any]]:
    """As recipes see the whole deployment, and then each of its roles."""
    yield (variables := point_variables(point))
    roles = {server.role for server in rendered.launch.servers} if rendered.launch else {"prefill", "decode", "router"}
    topology = point.deployment.topology
    decode_sizes = parallelism_variables(topology.decode.parallelism) if isinstance(topology, MultiNode) else {}
    for role in roles - {"server"}:
        yield variables | {"role": role} | (decode_sizes if role == "decode" else {})


def _why_unmatched(recipe: Recipe, seen: Sequence[Mapping[str, Any]]) -> str:
    for key, (name, wanted) in zip(recipe.match, recipe.wanted.items(), strict=True):
        known = {variables[name] for variables in seen} - {None}
        if not set(wanted) & set(choices(list(known))):
            return f"no config has {key} {recipe.match[key]}; {suggestion(wanted[0], map(str, known))}"
    if any(replace(recipe, when=True).matches(variables) for variables in seen):
        return "its `when` never holds; correct it, or remove the recipe"
    return f"no config has all of {', '.join(recipe.match)} as here; correct them, or remove the recipe"


def idle_recipes(catalog: Catalog, rendered: Sequence[tuple[Point, Rendered]]) -> Iterator[str]:
    """`rendered` holds every point of the repository."""
    seen = [variables for each in rendered for variables in _variables_of_servers(*each)]
    of_deployments = {recipe for _, each in rendered for recipe in each.recipes}
    others = replace(catalog, recipes=tuple(each for each in catalog.recipes if each not in of_deployments))
    of_roles = {
        recipe
        for variables in seen
        if others.recipes and variables["role"] != "server"
        for recipe in others.matching(catalog.engines.get(variables["framework"]), variables)
    }
    for recipe in others.recipes:
        if recipe not in of_roles:
            yield f"{recipe.source}: this recipe matches nothing: {_why_unmatched(recipe, seen)}"
    yield from idle_load(rendered)
