"""Rendering the commands of a deployment's servers from an engine, a point's settings and its recipes."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import yaml

from infersweep.core.errors import InfersweepError, suggestion
from infersweep.core.launch import BLANK, Server, Span, blank
from infersweep.core.point import DIFFUSION_SIZES, Deployment, MultiNode, Point, Role, Topology
from infersweep.core.schema import structure
from infersweep.core.yamlfile import read_yaml
from infersweep.engines.engine import BUILTIN_FOLDER, Engine, EngineSetting, Router, Service
from infersweep.engines.layers import Layer, arguments, as_text, layer_in, merged, without_nulls
from infersweep.engines.recipes import Recipe
from infersweep.engines.templates import render, render_shell
from infersweep.engines.variables import parallelism_variables

# The recipes that match these variables, and the variables once their `vars` are applied.
Resolve = Callable[[Mapping[str, Any]], tuple[list[Recipe], dict[str, Any]]]

SYNTHETIC_SETTINGS = ("SYNTHETIC_ACCEPTANCE", "SYNTHETIC_ACCEPTANCE_LENGTH")
_AGGREGATED = "server"


@dataclass(frozen=True)
class WorkloadNeeds:
    """What a point's load asks of its servers."""

    prefix_cache: bool | None  # None leaves it to the engine
    tool_calls: bool


def _wanted_settings(variables: Mapping[str, Any], needs: WorkloadNeeds) -> Iterator[tuple[str, bool]]:
    """Yield each setting that applies, and whether it must be expressed or is what an engine does unasked."""
    yield "tp", variables["tp"] > 1
    yield from ((name, True) for name in ("pp", "ep", "dcp", "pcp", *DIFFUSION_SIZES) if variables[name] > 1)
    if variables["dp_attention"]:
        yield "dp-attn", True
    if variables["max_model_len"]:
        yield "context-length", False
    if variables["spec_decoding"] != "none":
        yield variables["spec_decoding"], True
        # A forced acceptance length accepts wrong tokens, which would ruin a score.
        if variables["acceptance_length"] and variables["kind"] != "eval":
            yield "acceptance-length", True
    if needs.prefix_cache is not None:
        yield ("prefix-cache", False) if needs.prefix_cache else ("no-prefix-cache", True)
    if needs.tool_calls:
        yield "tool-calls", False
    if variables["kv_offload_backend"]:
        yield f"kv-offload-{variables['kv_offload_backend']}", True


def settings_of(engine: Engine, variables: Mapping[str, Any], needs: WorkloadNeeds) -> Iterator[EngineSetting]:
    for name, needed in _wanted_settings(variables, needs):
        if name in engine.settings:
            yield engine.settings[name]
        elif needed:
            size = f" {variables[name]}" if isinstance(variables.get(name), int) else ""
            raise InfersweepError(
                f"{engine.name} cannot express {name}{size}; change the config, "
                f"add `settings.{name}` in engines/{engine.name}.yaml, or use a fleet with the site's own script"
            )


def _words(template: Sequence[str], scope: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(map(as_text, render(list(template), scope)))


def _flags(flags: Mapping[str, Any], scope: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(arguments(render(dict(flags), scope)))


def _environment(layer: Layer, scope: Mapping[str, Any]) -> dict[str, str]:
    return {name: as_text(value) for name, value in without_nulls(render(layer.env, scope)).items()}


def _is_harmless(engine: Engine, name: str, value: Any, ours: Any) -> bool:
    """Whether a recipe's value of a reserved flag leaves the GPUs as the config has them."""
    if value in (None, False):
        return ours in (None, False) or str(ours) == "1" or engine.may_leave_out(name)
    return str(value) == str(1 if ours in (None, False) else ours)


def _recipe_layer(engine: Engine, recipe: Recipe, own: Layer, scope: Mapping[str, Any]) -> Layer:
    layer = engine.resolve_aliases(recipe.layer)
    given, ours = layer.options | layer.flags, own.options | own.flags
    for name in sorted(engine.reserved & given.keys()):
        if not _is_harmless(engine, name, render(given[name], scope), render(ours.get(name), scope)):
            raise InfersweepError(f"{recipe.source}: {name} follows from the config and the launcher; remove it")
    if layer.options and not engine.options_flag:
        raise InfersweepError(f"{recipe.source}: {engine.name} reads no options file; use `flags`, not `options`")
    return layer


def _file_text(name: str, content: Any) -> str:
    if not isinstance(content, dict):
        return as_text(content)
    data = content.get("data")
    return yaml.safe_dump(data) if name.endswith((".yaml", ".yml")) else json.dumps(data, indent=2) + "\n"


def _server(role: str, argv: tuple[str, ...], layer: Layer, scope: Mapping[str, Any]) -> Server:
    files = {name: _file_text(name, each) for name, each in render(layer.files, scope).items() if each is not None}
    setup = tuple(render_shell(command, scope) for command in layer.setup)
    return Server(role, argv, _environment(layer, scope), files, setup=setup)


def options_file(role: str) -> str:
    return f"{role}-options.yaml"


def render_server(
    engine: Engine, variables: Mapping[str, Any], settings: Sequence[EngineSetting], recipes: Sequence[Recipe]
) -> Server:
    """Render one worker. Later layers win: the engine's, its settings', then the recipes' from general to specific."""
    layer: Layer = engine
    for setting in settings:
        layer |= setting
    own = layer
    for recipe in recipes:
        layer |= _recipe_layer(engine, recipe, own, variables)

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
        name = options_file(variables["role"])
        files[name] = yaml.safe_dump(options)
        flags[engine.options_flag] = f"{blank('DIR')}/{name}"
    server = _server(variables["role"], (*_words(engine.command, scope), *arguments(flags)), layer, scope)
    return replace(server, files=server.files | files, gpus=variables["gpus"], api_key=engine.api_key)


def render_sidecars(recipes: Sequence[Recipe], scope: Mapping[str, Any]) -> Iterator[Server]:
    """Render the processes that recipes start before the workers. A later recipe adds to one, or removes it."""
    sidecars: dict[str, Any] = {}
    for recipe in recipes:
        sidecars = merged(sidecars, recipe.sidecars)
    for name, section in sidecars.items():
        if section is not None and "command" not in section:
            raise InfersweepError(f'no recipe gives the sidecar "{name}" a command')
        if section is not None:
            layer = layer_in(section)
            argv = (*_words(section["command"], scope), *_flags(layer.flags, scope))
            yield replace(_server(name, argv, layer, scope), service=True)


@cache
def builtin_routers() -> dict[str, dict[str, Any]]:
    """Return the content of each built-in router's file."""
    return {path.stem: read_yaml(path).data for path in sorted((BUILTIN_FOLDER / "routers").glob("*.yaml"))}


def _resolve_router(engine: Engine, router: Router | str) -> Router:
    if isinstance(router, Router):
        return router
    if router not in builtin_routers():
        raise InfersweepError(f'{engine.name}: no built-in router "{router}"; {suggestion(router, builtin_routers())}')
    return structure(builtin_routers()[router], Router)


def router_of(engine: Engine, deployment: Deployment) -> Router | None:
    """Choose the router to start: the one that the row names, else the one that the engine always has, else none."""
    always = engine.multi_node.router
    if not deployment.router:
        return _resolve_router(engine, always) if always else None
    offered = [_resolve_router(engine, router) for router in ([always] if always else engine.routers)]
    for router in offered:
        if router.name in (None, deployment.router.name):
            return router
    runs = " or ".join(str(router.name) for router in offered) or "a bare server"
    raise InfersweepError(
        f'{engine.name} runs {runs}, not the router "{deployment.router.name}"; remove `router` from the config, '
        f"describe that one in engines/{engine.name}.yaml, or use the site's own script"
    )


def forced_acceptance(topology: Topology) -> float | None:
    """Read the mean acceptance length that a row's additional settings force on its drafter."""
    switch, length = (topology.settings.get(name, "").strip() for name in SYNTHETIC_SETTINGS)
    if switch.lower() != "true":
        return None
    if not re.fullmatch(r"[1-9]\d*(\.\d+)?", length):
        raise InfersweepError(f'{SYNTHETIC_SETTINGS[1]} is "{length}"; give the mean acceptance length, such as 2.5')
    return float(length)


def require_own_launch(point: Point) -> None:
    """Refuse a row whose additional settings say that something other than our engine files starts it."""
    if recipe := point.config_file:
        raise InfersweepError(f"its CONFIG_FILE {recipe} needs a fleet with srt-slurm, or the site's own script")
    if isinstance(topology := point.deployment.topology, MultiNode):
        require_supported_settings(topology)
        if any(role.as_launched is not role for role in topology.roles):
            raise InfersweepError("its ep is above its tp; write all the GPUs of a worker as its tp, or use srt-slurm")


def require_supported_settings(topology: MultiNode) -> None:
    """Refuse the additional settings that change what is measured in a way that only InferenceX's scripts know."""
    unsupported = [name for name in topology.settings if name.endswith("_IMAGE")]
    unsupported += [
        name for name in topology.settings if name.startswith("SYNTHETIC_") and name not in SYNTHETIC_SETTINGS
    ]
    if topology.decode.workers and topology.prefill.hardware != topology.decode.hardware:
        unsupported.append("different hardware for each role")
    forced_acceptance(topology)
    if unsupported:
        raise InfersweepError(f"{unsupported[0]} needs a fleet with the site's own script")


def _roles(deployment: Deployment) -> dict[str, Role]:
    topology = deployment.topology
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


@dataclass(frozen=True)
class _Renderer:
    engine: Engine
    deployment: Deployment
    variables: Mapping[str, Any]
    resolve: Resolve
    needs: WorkloadNeeds

    def _span(self, server: Server, scope: Mapping[str, Any]) -> Span | None:
        span = self.engine.multi_node.span
        if not span or not isinstance(self.deployment.topology, MultiNode):
            return None
        command = _words(span.command or self.engine.command, scope)
        leader = (*command, *server.argv[len(self.engine.command) :], *_flags(span.flags, scope))
        follower = _words(span.follower_command, scope) or leader
        return Span(leader, (*follower, *_flags(span.follower_flags, scope)), span.mpi)

    def workers(self, name: str, role: Role) -> Server:
        settings = self.deployment.topology.settings
        variables = {**self.variables, **parallelism_variables(role.parallelism), "role": name}
        if (draft_tokens := settings.get("DECODE_MTP_SIZE", "")).isdecimal() and int(draft_tokens):
            variables["draft_tokens"] = int(draft_tokens)
        variables["acceptance_length"] = forced_acceptance(self.deployment.topology)
        recipes, scope = self.resolve(variables)
        router = router_of(self.engine, self.deployment)
        of_role = [EngineSetting(env=router.worker_env if router else {}), *self.engine.multi_node.settings_of(name)]
        of_point = settings_of(self.engine, scope, self.needs)
        server = render_server(self.engine, scope, [*of_role, *of_point], recipes)
        return replace(server, env=server.env | settings, replicas=role.workers, span=self._span(server, scope))

    def service(self, name: str, service: Service) -> Server:
        """Render a process that is no worker. Only a recipe that names it as its `role` reaches it."""
        recipes, scope = self.resolve({**self.variables, "role": name})
        layer = Layer(service.flags, service.env)
        for recipe in recipes:
            if "role" in recipe.match:
                layer |= recipe.layer
        argv = (*_words(service.command, scope), *_flags(layer.flags, scope))
        return replace(_server(name, argv, layer, scope), service=True)

    def _worker_arguments(self, router: Router, roles: Mapping[str, Role]) -> Iterator[str]:
        """Yield the arguments that tell a router its workers. In those for each worker, a blank means that worker's."""
        yield from _words(router.aggregated if _AGGREGATED in roles else router.disagg, self.variables)
        for_each = {_AGGREGATED: router.each_server, "prefill": router.each_prefill, "decode": router.each_decode}
        for name, role in roles.items():
            words = _words(for_each[name], self.variables)
            for replica in range(role.workers):
                yield from (BLANK.sub(blank(rf"{name.upper()}_{replica}_\1"), word) for word in words)

    def router(self, router: Router, roles: Mapping[str, Role]) -> Server:
        server = self.service("router", router)
        argv = (*server.argv, *self._worker_arguments(router, roles))
        return replace(server, argv=argv, service=False, api_key=router.api_key)


def render_servers(
    engine: Engine, deployment: Deployment, variables: Mapping[str, Any], resolve: Resolve, needs: WorkloadNeeds
) -> tuple[Server, ...]:
    """Render the services, then the workers, then the router that takes the requests."""
    roles, router = _roles(deployment), router_of(engine, deployment)
    if not router and sum(role.workers for role in roles.values()) > 1:
        raise InfersweepError(
            f"{engine.name} has no router for several workers; use a framework such as sglang-disagg or dynamo-vllm, "
            f"add `multi-node.router` in engines/{engine.name}.yaml, or use the site's own script"
        )
    renderer = _Renderer(engine, deployment, variables, resolve, needs)
    workers = [renderer.workers(*each) for each in roles.items()]
    if not router:
        return tuple(workers)
    services = [renderer.service(*each) for each in router.services.items()]
    return (*services, *workers, renderer.router(router, roles))
