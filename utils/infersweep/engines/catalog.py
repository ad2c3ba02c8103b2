"""The engines and recipes of a repository, and the launch and load that they give a point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InfersweepError, InputError, refuse, suggestion
from infersweep.core.job import SWEBENCH, LoadSettings
from infersweep.core.launch import BLANK, Launch, SharedMemory
from infersweep.core.point import Agentic, Deployment, Kind, MultiNode, Point
from infersweep.core.repository import Repository
from infersweep.core.secrets import secrets_in
from infersweep.engines.engine import Engine, Setting
from infersweep.engines.failures import Cause, causes_of
from infersweep.engines.load_settings import load_settings, rendered_sections
from infersweep.engines.multinode import render_servers, require_own_launch, router_of
from infersweep.engines.reading import read_engines_and_recipes
from infersweep.engines.recipes import Recipe, sections_of
from infersweep.engines.releases import Releases, UnknownFlag, flags_by_release, unknown_flags
from infersweep.engines.server import Wishes, render_server, settings_of
from infersweep.engines.templates import BrokenTemplate, render
from infersweep.engines.variables import point_variables


@dataclass(frozen=True)
class Rendered:
    launch: Launch | None
    load: LoadSettings
    reason: str | None = None  # why there is no launch
    recipes: tuple[Recipe, ...] = ()  # that gave the load


@dataclass(frozen=True)
class Catalog:
    engines: dict[str, Engine]
    recipes: tuple[Recipe, ...]  # from general to specific
    flag_lists: Path  # the repository's own

    @classmethod
    def load(cls, repository: Repository) -> "Catalog":
        engines, recipes, faults = read_engines_and_recipes(repository)
        refuse(faults)
        return cls(engines, tuple(sorted(recipes, key=lambda recipe: recipe.specificity)), repository.flag_lists)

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
        """A point that no engine of ours can launch still has its load. A broken template or a secret is refused."""
        try:
            rendered = self._render(point)
        except BrokenTemplate as error:
            lines = (recipe.template_sources.get(text) for text in error.templates for recipe in self.recipes)
            where = ", ".join(dict.fromkeys(filter(None, lines))) or f"the engine {point.deployment.framework}"
            raise InputError(Fault(where, None, f'for "{point.config_key}", {error}')) from None
        # The files were searched as they were read, but a template can put a secret together.
        for server in rendered.launch.servers if rendered.launch else ():
            for _, message in secrets_in([server.argv, server.env, server.files]):
                raise InputError(Fault(f'the launch of "{point.config_key}"', None, message))
        return rendered

    def _render(self, point: Point) -> Rendered:
        recipes, scope = self.resolve(self.engines.get(point.deployment.framework), point_variables(point))
        sections = rendered_sections(sections_of(recipes), scope)
        rendered = Rendered(None, load_settings(point, sections), recipes=tuple(recipes))
        try:
            return replace(rendered, launch=self._launch(point, scope, recipes, sections))
        except BrokenTemplate:
            raise
        except InfersweepError as error:
            return replace(rendered, reason=str(error))

    def matching(self, engine: Engine | None, variables: Mapping[str, Any]) -> list[Recipe]:
        scope = _with_release(engine, variables)
        return [recipe for recipe in self.recipes if recipe.matches(scope)]

    def resolve(self, engine: Engine | None, variables: Mapping[str, Any]) -> tuple[list[Recipe], dict[str, Any]]:
        """The recipes that match, and the variables once the engine's and their `vars` are applied."""
        recipes, scope = self.matching(engine, variables), _with_release(engine, variables)
        chosen = {name: value for recipe in recipes for name, value in recipe.variables.items()}
        if "image_version" in chosen:  # the engine's own `vars` depend on it
            scope["image_version"] = render(chosen["image_version"], scope)
        for declared in (engine.variables if engine else {}, *(recipe.variables for recipe in recipes)):
            for name, value in declared.items():
                scope[name] = render(value, scope)
        return recipes, scope

    def causes(self, framework: str) -> tuple[Cause, ...]:
        """Why this engine may fail. One that only a site's script knows has the causes that all share."""
        return causes_of(self.engines[framework].failures if framework in self.engines else {})

    def recipes_of(self, point: Point, role: str = "server") -> list[Recipe]:
        variables = point_variables(point) | {"role": role}
        return self.matching(self.engines.get(point.deployment.framework), variables)

    def source_of(self, point: Point, flag: str) -> str | None:
        """The file and line at which a recipe sets this flag of a point's workers; None if it is the engine's own."""
        engine = self.engine(point.deployment.framework)
        roles = ("server", "prefill", "decode") if isinstance(point.deployment.topology, MultiNode) else ("server",)
        for recipe in (recipe for role in roles for recipe in reversed(self.recipes_of(point, role))):
            for written in recipe.layer.flags:
                if engine.spelling(written) == flag:
                    return recipe.flag_sources.get(written, recipe.source)
        return None

    def knows_release(self, what: Deployment) -> bool:
        """Whether the flags of the release in this image are listed."""
        engine = self.engines.get(what.framework)
        return bool(
            engine and engine.releases.release_of(what.image) in flags_by_release(engine.releases, self.flag_lists)
        )

    def unknown_flags(self, launch: Launch) -> list[UnknownFlag]:
        """The flags of its workers that the release in its image lacks."""
        if not (engine := self.engines.get(launch.engine)):
            return []
        listed = flags_by_release(engine.releases, self.flag_lists)
        commands = (
            argv
            for worker in launch.workers
            for argv in (worker.argv, *((worker.span.leader, worker.span.follower) if worker.span else ()))
        )
        found = (each for argv in commands for each in unknown_flags(engine.releases, listed, launch.image, argv))
        return list(dict.fromkeys(found))

    def _launch(self, point: Point, scope: dict[str, Any], recipes: list[Recipe], sections: dict[str, Any]) -> Launch:
        _refuse_blanks(point)
        require_own_launch(point)
        what = point.deployment
        engine = self.engine(what.framework)
        replay = isinstance(point.workload, Agentic) and point.kind is not Kind.EVAL
        wishes = Wishes(sections.get("prefix-cache", True if replay else None), _calls_tools(point, sections))
        router, settings = router_of(engine, what), list(settings_of(engine, scope, wishes))
        if router or isinstance(what.topology, MultiNode):
            servers = render_servers(engine, what, point_variables(point), partial(self.resolve, engine), wishes)
        else:
            servers = (render_server(engine, scope, settings, recipes),)
        return Launch(
            engine=engine.name,
            image=what.image,
            served_model=str(render(engine.served_model, scope)),
            servers=servers,
            health_path=engine.health_path,
            dialect=engine.dialect,
            context_length=scope["max_model_len"],
            prefix_cache=bool(wishes.prefix_cache),
            version_argv=engine.version_command,
            boot_timeout_s=sections.get("boot-timeout-s", engine.boot_timeout_s),
            registry=router.get("registry"),
            session_header=router.get("session-header") if replay else None,
            ranks_per_worker=render(router.get("ranks-per-worker", 1), scope),
            shared_memory=_shared_memory(settings, scope),
        )


def _with_release(engine: Engine | None, variables: Mapping[str, Any]) -> dict[str, Any]:
    releases = engine.releases if engine else Releases()
    return {**variables, "image_version": releases.version_of(variables["image"])}


def _calls_tools(point: Point, sections: Mapping[str, Any]) -> bool:
    """SWE-bench's agent does."""
    evals = sections.get("evals", {}) if point.kind is Kind.EVAL else {}
    return evals.get("task") == SWEBENCH and evals.get("swebench-gen-mode") != "single-shot"


def _shared_memory(settings: Sequence[Setting], scope: Mapping[str, Any]) -> SharedMemory | None:
    needs = (render(setting.shared_memory, scope) for setting in settings)
    return next((SharedMemory(need["gb"], need["file-prefix"]) for need in needs if need.get("gb")), None)


def _refuse_blanks(point: Point) -> None:
    if found := BLANK.search(repr(point)):
        raise InfersweepError(f"the config holds {found[0]}, which a launcher would replace; remove it")


def catalog_faults(repository: Repository) -> list[Fault]:
    return read_engines_and_recipes(repository)[2]
