"""The engines and recipes of a repository, and the launch and load that they give a point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from infersweep.core.errors import Fault, InfersweepError, refuse, suggestion
from infersweep.core.job import LoadSettings
from infersweep.core.launch import BLANK, Launch, Server
from infersweep.core.point import Agentic, Kind, MultiNode, Point
from infersweep.core.repository import Repository
from infersweep.engines.engine import Engine
from infersweep.engines.load_settings import load_settings
from infersweep.engines.multinode import render_servers, require_own_launch, router_of
from infersweep.engines.reading import read_engines_and_recipes
from infersweep.engines.recipes import Recipe, sections_of
from infersweep.engines.server import render_server
from infersweep.engines.templates import render
from infersweep.engines.variables import point_variables


@dataclass(frozen=True)
class Rendered:
    launch: Launch | None
    load: LoadSettings
    reason: str | None = None  # why there is no launch


@dataclass(frozen=True)
class Catalog:
    engines: dict[str, Engine]
    recipes: tuple[Recipe, ...]  # from general to specific

    @classmethod
    def load(cls, repository: Repository) -> "Catalog":
        engines, recipes, faults = read_engines_and_recipes(repository)
        refuse(faults)
        return cls(engines, tuple(sorted(recipes, key=lambda recipe: recipe.specificity)))

    def with_recipes(self, extra: Sequence[Recipe]) -> "Catalog":
        """With recipes that come after all others, however general they are."""
        return replace(self, recipes=(*self.recipes, *extra))

    def engine(self, name: str) -> Engine:
        if name not in self.engines:
            raise InfersweepError(
                f'no engine "{name}"; {suggestion(name, self.engines)} '
                f"(any other needs engines/{name}.yaml, or a fleet with the site's own script)"
            )
        return self.engines[name]

    def render(self, point: Point) -> Rendered:
        load = LoadSettings()
        try:
            _refuse_blanks(point)
            variables = point_variables(point)
            recipes, scope = self.resolve(self.engines.get(point.deployment.framework), variables)
            sections = render(sections_of(recipes), scope)
            load = load_settings(point, sections)
            return Rendered(self._launch(point, scope, recipes, sections), load)
        except InfersweepError as error:
            return Rendered(None, load, str(error))

    def resolve(self, engine: Engine | None, variables: Mapping[str, Any]) -> tuple[list[Recipe], dict[str, Any]]:
        """The recipes that match, and the variables once the engine's and their `vars` are applied."""
        recipes = [recipe for recipe in self.recipes if recipe.matches(variables)]
        scope = dict(variables)
        for declared in (engine.variables if engine else {}, *(recipe.variables for recipe in recipes)):
            for name, value in declared.items():
                scope[name] = render(value, scope)
        return recipes, scope

    def _launch(self, point: Point, scope: dict[str, Any], recipes: list[Recipe], sections: dict[str, Any]) -> Launch:
        require_own_launch(point)
        engine = self.engine(point.deployment.framework)
        replay = isinstance(point.workload, Agentic) and point.kind is not Kind.EVAL
        prefix_cache = sections.get("prefix-cache", True if replay else None)
        return Launch(
            engine=engine.name,
            image=point.deployment.image,
            served_model=str(render(engine.served_model, scope)),
            servers=self._servers(point, engine, scope, recipes, prefix_cache),
            health_path=engine.health_path,
            dialect=engine.dialect,
            context_length=scope["max_model_len"],
            prefix_cache=bool(prefix_cache),
            version_argv=engine.version_command,
            boot_timeout_s=sections.get("boot-timeout-s", engine.boot_timeout_s),
            registry=router_of(engine).get("registry"),
        )

    def _servers(
        self, point: Point, engine: Engine, scope: dict[str, Any], recipes: list[Recipe], prefix_cache: bool | None
    ) -> tuple[Server, ...]:
        if isinstance(point.deployment.topology, MultiNode) or router_of(engine):
            resolve = partial(self.resolve, engine)
            return render_servers(engine, point.deployment, point_variables(point), resolve, prefix_cache)
        return (render_server(engine, scope, recipes, prefix_cache),)


def _refuse_blanks(point: Point) -> None:
    if found := BLANK.search(repr(point)):
        raise InfersweepError(f"the config holds {found[0]}, which a launcher would replace; remove it")


def catalog_faults(repository: Repository) -> list[Fault]:
    return read_engines_and_recipes(repository)[2]
