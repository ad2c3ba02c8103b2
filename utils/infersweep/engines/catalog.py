"""The engines and recipes of a repository, and the launch and load that they give a point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InfersweepError, InputError, refuse, suggestion
from infersweep.core.job import SWEBENCH
from infersweep.core.launch import BLANK, PEER_BLANK, Launch, Server, SharedMemory
from infersweep.core.load import LoadSettings
from infersweep.core.point import Component, Deployment, Point
from infersweep.core.repository import Repository
from infersweep.core.secrets import secrets_in
from infersweep.engines.engine import Engine, EngineSetting
from infersweep.engines.failures import FailureCause, causes_of
from infersweep.engines.load_settings import load_settings, rendered_sections
from infersweep.engines.reading import read_engines_and_recipes
from infersweep.engines.recipes import Recipe, sections_of
from infersweep.engines.releases import Releases, UnknownFlag, flags_by_release, unknown_flags
from infersweep.engines.servers import (
    WorkloadNeeds,
    render_server,
    render_servers,
    render_sidecars,
    require_own_launch,
    router_of,
    settings_of,
)
from infersweep.engines.templates import BrokenTemplate, render
from infersweep.engines.variables import BLANK_VARIABLES, point_variables


@dataclass(frozen=True)
class Rendered:
    launch: Launch | None
    load: LoadSettings
    reason: str | None = None  # why there is no launch
    recipes: tuple[Recipe, ...] = ()  # that gave the load
    srt_slurm_pin: str | None = None

    @property
    def claimed(self) -> bool:
        """Whether a recipe moves the point off a site's script. The most specific one that speaks decides."""
        return next((each.claims for each in reversed(self.recipes) if each.claims is not None), False)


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
        """Add recipes that come after all others, however general they are."""
        return replace(self, recipes=(*self.recipes, *extra))

    def engine(self, name: str) -> Engine:
        if name not in self.engines:
            raise InfersweepError(
                f'no engine "{name}"; {suggestion(name, self.engines)} '
                f"(any other needs engines/{name}.yaml, or a fleet with the site's own script)"
            )
        return self.engines[name]

    def render(self, point: Point) -> Rendered:
        """Render a point's launch and load. One that none of our engines can launch still has its load.

        A broken template or a secret is refused.
        """
        try:
            rendered = self._render(point)
        except BrokenTemplate as error:
            lines = (recipe.template_sources.get(text) for text in error.templates for recipe in self.recipes)
            where = ", ".join(dict.fromkeys(filter(None, lines))) or f"the engine {point.deployment.framework}"
            raise InputError(Fault(where, None, f'for "{point.config_key}", {error}')) from None
        # The files were searched as they were read, but a template can put a secret together.
        for server in rendered.launch.servers if rendered.launch else ():
            if secrets := secrets_in([server.argv, server.env, server.files, server.setup]):
                raise InputError(Fault(f'the launch of "{point.config_key}"', None, secrets[0][1]))
        return rendered

    def _render(self, point: Point) -> Rendered:
        recipes, scope = self.resolve(self.engines.get(point.deployment.framework), point_variables(point))
        sections = rendered_sections(sections_of(recipes), scope)
        pin = sections.get("srt-slurm-pin") if point.config_file else None
        rendered = Rendered(None, load_settings(point, sections), recipes=tuple(recipes), srt_slurm_pin=pin)
        try:
            launch = self._launch(point, scope, recipes, sections)
            return replace(rendered, launch=_with_its_load(launch, point, rendered.load) if launch.task else launch)
        except BrokenTemplate:
            raise
        except InfersweepError as error:
            return replace(rendered, reason=str(error))

    def matching(self, engine: Engine | None, variables: Mapping[str, Any]) -> list[Recipe]:
        scope = _with_release(engine, variables)
        return [recipe for recipe in self.recipes if recipe.matches(scope)]

    def resolve(self, engine: Engine | None, variables: Mapping[str, Any]) -> tuple[list[Recipe], dict[str, Any]]:
        """Return the recipes that match, and the variables once the engine's and their `vars` are applied."""
        recipes, scope = self.matching(engine, variables), _with_release(engine, variables)
        chosen = {name: value for recipe in recipes for name, value in recipe.variables.items()}
        if "image_version" in chosen:  # the engine's own `vars` depend on it
            scope["image_version"] = render(chosen["image_version"], scope)
        for declared in (engine.variables if engine else {}, *(recipe.variables for recipe in recipes)):
            for name, value in declared.items():
                scope[name] = render(value, scope)
        return recipes, scope

    def causes(self, framework: str) -> tuple[FailureCause, ...]:
        """Return why this engine may fail. One that only a site's script knows has the causes that all share."""
        return causes_of(self.engines[framework].failures if framework in self.engines else {})

    def recipes_of(self, point: Point, role: str = "server") -> list[Recipe]:
        variables = point_variables(point) | {"role": role}
        return self.matching(self.engines.get(point.deployment.framework), variables)

    def source_of(self, point: Point, flag: str) -> str | None:
        """Find the file and line at which a recipe sets this flag of a point's workers; None for the engine's own."""
        engine = self.engine(point.deployment.framework)
        roles = ("server", "prefill", "decode") if point.deployment.topology.multi_node else ("server",)
        for recipe in (recipe for role in roles for recipe in reversed(self.recipes_of(point, role))):
            for written in recipe.layer.flags:
                if engine.canonical_flag(written) == flag:
                    return recipe.flag_sources.get(written, recipe.source)
        return None

    def knows_release(self, deployment: Deployment) -> bool:
        """Whether the flags of the release in this image are listed."""
        engine = self.engines.get(deployment.framework)
        return bool(
            engine
            and engine.releases.release_of(deployment.image) in flags_by_release(engine.releases, self.flag_lists)
        )

    def unknown_flags(self, launch: Launch) -> list[UnknownFlag]:
        """The flags of its workers that the release in its image lacks."""
        if not (engine := self.engines.get(launch.engine)):
            return []
        listed = flags_by_release(engine.releases, self.flag_lists)
        commands = (argv for worker in launch.workers for argv in worker.argvs)
        found = (each for argv in commands for each in unknown_flags(engine.releases, listed, launch.image, argv))
        return list(dict.fromkeys(found))

    def _launch(self, point: Point, scope: dict[str, Any], recipes: list[Recipe], sections: dict[str, Any]) -> Launch:
        _refuse_blanks(point)
        require_own_launch(point)
        deployment = point.deployment
        if (added := sections.get("router")) and not deployment.router:
            deployment = replace(deployment, router=Component(added))
        variables = point_variables(replace(point, deployment=deployment))
        engine = self.engine(deployment.framework)
        replay = point.workload.has_sessions and not point.is_eval
        needs = WorkloadNeeds(sections.get("prefix-cache", True if replay else None), _calls_tools(point, sections))
        router, settings = router_of(engine, deployment), list(settings_of(engine, scope, needs))
        if router or deployment.topology.multi_node:
            servers = render_servers(engine, deployment, variables, partial(self.resolve, engine), needs)
        else:
            servers = (render_server(engine, scope, settings, recipes),)
        launch = Launch(
            engine=engine.name,
            image=deployment.image,
            served_model=str(render(engine.served_model, scope)),
            servers=_with_sidecars(tuple(render_sidecars(recipes, scope)), servers),
            health_path=engine.health_path,
            dialect=engine.dialect,
            context_length=scope["max_model_len"],
            prefix_cache=bool(needs.prefix_cache),
            version_argv=engine.version_command,
            boot_timeout_s=sections.get("boot-timeout-s", engine.boot_timeout_s),
            shared_memory=_shared_memory(settings, scope),
            task=engine.task,
        )
        if not router:
            return launch
        header, ranks = router.session_header if replay else None, render(router.ranks_per_worker, scope)
        return replace(launch, registry=router.registry, session_header=header, ranks_per_worker=ranks)


def _with_its_load(launch: Launch, point: Point, load: LoadSettings) -> Launch:
    """Tell a task how many calls to make. xDiT drops the time of its first."""
    if point.conc != 1 or load.request_rate or load.duration_s:
        raise InfersweepError(f"{launch.engine} makes one call after another; give it conc 1, and no rate or duration")
    return launch.filled({"WARMUPS": str(load.warmups_per_conc), "CALLS": str(load.requests(1) + 1)})


def _with_sidecars(sidecars: tuple[Server, ...], servers: tuple[Server, ...]) -> tuple[Server, ...]:
    """Refuse two processes of one name, and the address of one that is not there."""
    whole = (*sidecars, *servers)
    roles = [server.role for server in whole]
    if taken := [sidecar.role for sidecar in sidecars if roles.count(sidecar.role) > 1]:
        raise InfersweepError(f'the launch has a process "{taken[0]}" already; give the sidecar another name')
    for name in (found[1].lower() for server in whole for found in map(PEER_BLANK.fullmatch, server.blanks) if found):
        if name not in roles:
            raise InfersweepError(f'a recipe asks for the address or port of "{name}"; {suggestion(name, roles)}')
    return whole


def _with_release(engine: Engine | None, variables: Mapping[str, Any]) -> dict[str, Any]:
    releases = engine.releases if engine else Releases()
    return {**variables, "image_version": releases.version_of(variables["image"])}


def _calls_tools(point: Point, sections: Mapping[str, Any]) -> bool:
    """Whether the point's requests call tools, as SWE-bench's agent does."""
    evals = sections.get("evals", {}) if point.is_eval else {}
    return evals.get("task") == SWEBENCH and evals.get("swebench-gen-mode") != "single-shot"


def _shared_memory(settings: Sequence[EngineSetting], scope: Mapping[str, Any]) -> SharedMemory | None:
    for setting in settings:
        if (section := setting.shared_memory) and (gb := render(section.gb, scope)):
            return SharedMemory(gb, section.file_prefix)
    return None


def _refuse_blanks(point: Point) -> None:
    """Refuse a blank in any of the config's texts that can reach a command."""
    texts = [value for name, value in point_variables(point).items() if name not in BLANK_VARIABLES]
    texts += point.deployment.topology.settings.values()
    for text in texts:
        if isinstance(text, str) and (found := BLANK.search(text)):
            raise InfersweepError(f"the config holds {found[0]}, which a launcher would replace; remove it")


def catalog_faults(repository: Repository) -> list[Fault]:
    return read_engines_and_recipes(repository)[2]
