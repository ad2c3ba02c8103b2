"""Rendering a deployment of several servers from the `multi-node` section of its engine's file."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from infersweep.core.errors import InfersweepError, suggestion
from infersweep.core.launch import BLANK, Server, Span, blank
from infersweep.core.point import Deployment, MultiNode, Point, Role
from infersweep.core.yamlfile import read_yaml
from infersweep.engines.engine import BUILTIN_FOLDER, Engine, Setting
from infersweep.engines.layers import Layer, arguments, as_text, without_nulls
from infersweep.engines.recipes import Recipe
from infersweep.engines.server import Wishes, render_server, settings_of
from infersweep.engines.templates import render
from infersweep.engines.variables import parallelism_variables

# The recipes that match these variables, and the variables once their `vars` are applied.
Resolve = Callable[[Mapping[str, Any]], tuple[list[Recipe], dict[str, Any]]]

_AGGREGATED = "server"


@cache
def builtin_routers() -> dict[str, dict[str, Any]]:
    return {path.stem: read_yaml(path).data for path in sorted((BUILTIN_FOLDER / "routers").glob("*.yaml"))}


def _described(engine: Engine, router: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(router, dict):
        return router
    if router not in builtin_routers():
        raise InfersweepError(f'{engine.name}: no built-in router "{router}"; {suggestion(router, builtin_routers())}')
    return builtin_routers()[router]


def router_of(engine: Engine, what: Deployment) -> dict[str, Any]:
    """The router to start: the one that the row names, else the one that the engine always has, else none."""
    always = _described(engine, engine.multi_node.get("router") or {})
    if not what.router:
        return always
    offered = [always] if always else [_described(engine, router) for router in engine.routers]
    for router in offered:
        if router.get("name", what.router.name) == what.router.name:
            return router
    runs = " or ".join(router["name"] for router in offered) or "a bare server"
    raise InfersweepError(
        f'{engine.name} runs {runs}, not the router "{what.router.name}"; remove `router` from the config, '
        f"describe that one in engines/{engine.name}.yaml, or use the site's own script"
    )


def require_own_launch(point: Point) -> None:
    """Refuse a row whose additional settings say that something other than our engine files starts it."""
    if recipe := point.config_file:
        raise InfersweepError(f"its CONFIG_FILE {recipe} needs a fleet with srt-slurm, or the site's own script")
    if isinstance(topology := point.deployment.topology, MultiNode):
        require_heeded_settings(topology)


def require_heeded_settings(topology: MultiNode) -> None:
    """Some additional settings change what is measured, and only InferenceX's scripts know how."""
    unheeded = [name for name in topology.settings if name.endswith("_IMAGE") or name.startswith("SYNTHETIC_")]
    if topology.decode.workers and topology.prefill.hardware != topology.decode.hardware:
        unheeded.append("different hardware for each role")
    if unheeded:
        raise InfersweepError(f"{unheeded[0]} needs a fleet with the site's own script")


def _roles(what: Deployment) -> dict[str, Role]:
    topology = what.topology
    if not isinstance(topology, MultiNode):
        return {_AGGREGATED: Role(topology, workers=1)}
    if not topology.decode.workers:
        if topology.disagg or topology.kv_p2p_transfer:
            raise InfersweepError(
                "with no decode workers no KV cache moves; add some, or remove `disagg` and `kv-p2p-transfer`"
            )
        return {_AGGREGATED: topology.prefill}
    if not topology.disagg:
        raise InfersweepError("decode workers need `disagg: true`; set it, or give decode `num-worker: 0`")
    return {"prefill": topology.prefill, "decode": topology.decode}


def _words(template: Any, scope: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(map(as_text, render(list(template), scope)))


def _flags(flags: Mapping[str, Any], scope: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(arguments(render(dict(flags), scope)))


@dataclass(frozen=True)
class _Renderer:
    engine: Engine
    what: Deployment
    variables: Mapping[str, Any]
    resolve: Resolve
    wishes: Wishes

    def _span(self, server: Server, scope: Mapping[str, Any]) -> Span | None:
        span = self.engine.multi_node.get("span")
        if not span or not isinstance(self.what.topology, MultiNode):
            return None
        command = _words(span.get("command", self.engine.command), scope)
        leader = (*command, *server.argv[len(self.engine.command) :], *_flags(span.get("flags", {}), scope))
        follower = _words(span["follower-command"], scope) if "follower-command" in span else leader
        return Span(leader, (*follower, *_flags(span.get("follower-flags", {}), scope)), span.get("mpi", False))

    def workers(self, name: str, role: Role) -> Server:
        settings = self.what.topology.settings if isinstance(self.what.topology, MultiNode) else {}
        variables = {**self.variables, **parallelism_variables(role.parallelism), "role": name}
        if (draft_tokens := settings.get("DECODE_MTP_SIZE", "")).isdecimal() and int(draft_tokens):
            variables["draft_tokens"] = int(draft_tokens)
        recipes, scope = self.resolve(variables)
        base = self.engine.base | Layer(env=router_of(self.engine, self.what).get("worker-env", {}))
        sections = ("workers", *(() if name == _AGGREGATED else ("disagg", name)))
        of_role = [Setting.of(self.engine.multi_node.get(section, {})) for section in sections]
        of_point = settings_of(self.engine, scope, self.wishes)
        server = render_server(replace(self.engine, base=base), scope, [*of_role, *of_point], recipes)
        return replace(server, env=server.env | settings, replicas=role.workers, span=self._span(server, scope))

    def helper(self, name: str, section: Mapping[str, Any]) -> Server:
        """A router or a service. Only a recipe that names it as its `role` reaches it."""
        recipes, scope = self.resolve({**self.variables, "role": name})
        layer = Layer.of(section)
        for recipe in recipes:
            layer |= recipe.layer if "role" in recipe.match else Layer()
        env = {variable: as_text(value) for variable, value in without_nulls(render(layer.env, scope)).items()}
        argv = (*_words(section["command"], scope), *_flags(layer.flags, scope))
        return Server(name, argv, env, api_key=tuple(section.get("api-key", ())))

    def _worker_arguments(self, router: Mapping[str, Any], roles: Mapping[str, Role]) -> Iterator[str]:
        """In the words for each worker, a blank means that worker's."""
        yield from _words(router.get("aggregated" if _AGGREGATED in roles else "disagg", ()), self.variables)
        for name, role in roles.items():
            words = _words(router.get(f"each-{name}", ()), self.variables)
            for replica in range(role.workers):
                yield from (BLANK.sub(blank(rf"{name.upper()}_{replica}_\1"), word) for word in words)

    def router(self, router: Mapping[str, Any], roles: Mapping[str, Role]) -> Server:
        server = self.helper("router", router)
        return replace(server, argv=(*server.argv, *self._worker_arguments(router, roles)))


def render_servers(
    engine: Engine, what: Deployment, variables: Mapping[str, Any], resolve: Resolve, wishes: Wishes
) -> tuple[Server, ...]:
    """Services, then workers, then the router that takes the requests."""
    roles, router = _roles(what), router_of(engine, what)
    if not router and sum(role.workers for role in roles.values()) > 1:
        raise InfersweepError(
            f"{engine.name} has no router for several workers; use a framework such as sglang-disagg or dynamo-vllm, "
            f"add `multi-node.router` in engines/{engine.name}.yaml, or use the site's own script"
        )
    renderer = _Renderer(engine, what, variables, resolve, wishes)
    services = [replace(renderer.helper(*each), service=True) for each in router.get("services", {}).items()]
    workers = [renderer.workers(*each) for each in roles.items()]
    return (*services, *workers, *([renderer.router(router, roles)] if router else []))
