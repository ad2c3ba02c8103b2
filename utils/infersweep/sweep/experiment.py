"""From the flags of `sweep` and `capacity` to curves: each a point without a load, and the recipe that goes with it."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.job import Job
from infersweep.core.load import NO_LIMIT, TOP_CONC
from infersweep.core.names import safe_name
from infersweep.core.point import DIFFUSION_SIZES, Parallelism, Point, hardware_of
from infersweep.core.point_key import UNKNOWN
from infersweep.core.repository import Repository
from infersweep.core.schema import schema_faults
from infersweep.core.secrets import secrets_in
from infersweep.core.workloads import CONTEXT_MARGIN_TOKENS, Dataset, FixedLength, Workload
from infersweep.core.yamlfile import Document
from infersweep.engines.catalog import Catalog
from infersweep.engines.engine import Engine
from infersweep.engines.layers import merged
from infersweep.engines.profilers import profiling_recipes
from infersweep.engines.recipes import Recipe
from infersweep.engines.templates import literal, typed
from infersweep.formats.fields import Json
from infersweep.loadgen.lengths import Lengths
from infersweep.plan.jobs import plan_jobs
from infersweep.sweep.subject import Subject, resolve
from infersweep.workloads.dataset import survey_of

_SOURCE = "the command line"
_SIZES = ("tp", "ep", *DIFFUSION_SIZES)
_OF_THE_POINT = (*_SIZES, "image")  # what may be varied besides flags and variables
_VALUE = re.compile(r"(?:\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}|\[[^]]*\]|[^,])+")  # JSON keeps its commas
_SWITCHES = {"true": True, "false": False}
_MOST_CURVES = 64


@dataclass(frozen=True)
class Curve:
    point: Point
    recipe: Json
    repository: Repository
    fleet: str | None  # None is an endpoint
    profiling: Sequence[Recipe] = ()

    def at(self, conc: int = NO_LIMIT, request_rate: float | None = None, time_scale: float | None = None) -> Point:
        return replace(self.point, conc=conc, request_rate=request_rate, time_scale=time_scale)

    def jobs(self, points: Sequence[Point], load: Json | None = None, repeats: int = 1) -> tuple[Job, ...]:
        recipe = Recipe.of(merged(self.recipe, {"load": load or {}}), _SOURCE)
        where: dict[str, Any] = {"fleet": self.fleet, "endpoint": not self.fleet}
        return plan_jobs(
            points, self.repository, extra_recipes=[recipe, *self.profiling], repeats=repeats, quiet=True, **where
        )

    def require_runnable(self, point: Point) -> None:
        """Refuse, before any folder or boot, a launch that cannot be made and a data set that is unsound."""
        (job,) = self.jobs([point])
        if self.fleet and not job.launch:
            raise InfersweepError(job.reason or "there is no launch")
        if isinstance(point.workload, Dataset):
            survey_of(job.points[0], job.launch if self.fleet else None, self.repository)


@dataclass(frozen=True)
class Experiment:
    subject: Subject
    workload: Workload
    load: Json = field(default_factory=dict)  # as in a recipe
    vary: Sequence[str] = ()
    max_model_len: int | None = None
    profile: bool = False

    def curves(self, repository: Repository, max_conc: int = TOP_CONC) -> list[Curve]:
        if faults := schema_faults(Document(_SOURCE, {"load": self.load}, None), "recipe"):
            raise UsageError("\n".join(fault.message for fault in faults))
        if self.vary and self.subject.endpoint:
            raise UsageError("--endpoint starts nothing, so it has no flags to --vary")
        variations = list(_variations(self.vary))
        if "image" in variations[0] and not self.subject.image:  # or each curve would be of the installed engine
            raise UsageError("--vary image needs containers; give one of the images as --image too")
        deployment, runner = resolve(self.subject, self.workload, repository)
        parts = (deployment.model_prefix, deployment.precision, hardware_of(runner), deployment.framework)
        key = "-".join(part for part in parts if part != UNKNOWN)
        point = Point(deployment, self.workload, 1, runner, max_conc, f"{deployment.model_prefix}_{self.workload}", key)
        engine = None if self.subject.endpoint else Catalog.load(repository).engine(deployment.framework)
        profiling = profiling_recipes(Catalog.load(repository)) if self.profile else ()
        curves = (self._curve(point, engine, changes, repository) for changes in variations)
        return [replace(curve, profiling=profiling) for curve in curves]

    def _curve(self, point: Point, engine: Engine | None, changes: Mapping[str, str], repository: Repository) -> Curve:
        flags = {
            name: _recipe_value(value)
            for name, value in Recipe.of_flags(self.subject.server_flags, "the server's flags").layer.flags.items()
        }
        flags |= {
            name: _SWITCHES.get(value.lower(), _recipe_value(value))
            for name, value in changes.items()
            if name[0] == "-"
        }
        flags = {engine.canonical_flag(name) if engine else name: value for name, value in flags.items()}
        if reserved := sorted(flags.keys() & (engine.reserved if engine else set())):
            raise UsageError(
                f"{reserved[0]} is ours to set, since rows are labelled by it; give --tp or --ep, or --vary tp=1,2"
            )
        env = {name: literal(value) for name, value in changes.items() if _is_variable(name)}
        context = self.max_model_len or _stated_context(flags, engine)
        workload, variables = point.workload, {}
        if isinstance(workload, Dataset):
            workload = replace(workload, context_len=context)
        elif isinstance(workload, FixedLength) and (needed := context or self._longer_context(workload)):
            variables = {"max_model_len": needed}
        load = {name: literal(value) if isinstance(value, str) else value for name, value in self.load.items()}
        recipe = {
            "flags": flags,
            "env": env,
            "vars": variables,
            "load": load,
            "prefix-cache": bool(self.load.get("prefix-len"))
            and not self.subject.endpoint
            and "prefix-cache" in (engine.settings if engine else ()),
        }
        if secrets := secrets_in([flags, env, load.get("extra-body", {})]):
            raise UsageError(secrets[0][1])
        point = _varied(replace(point, workload=workload), changes)
        return Curve(
            point, {name: section for name, section in recipe.items() if section}, repository, self.subject.fleet_name
        )

    def _longer_context(self, workload: FixedLength) -> int | None:
        """The context, where a prefix or a spread of lengths needs more than the nominal ones."""
        spreads = (self.load.get(name, 0) for name in ("isl-stddev", "osl-stddev"))
        longest = sum(
            Lengths(length, stddev=stddev).bounds[1] for length, stddev in zip(workload.lengths, spreads, strict=True)
        )
        needed: int = longest + self.load.get("prefix-len", 0) + CONTEXT_MARGIN_TOKENS
        return needed if needed > workload.max_model_len else None


def _is_variable(name: str) -> bool:
    return name.isupper() and not name.startswith("-")  # -O is a flag


def _recipe_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_recipe_value, value))
    return typed(literal(str(value)) or "") if isinstance(value, str) else value


def _stated_context(flags: Json, engine: Engine | None) -> int | None:
    """The context that the user's own flags give. llama.cpp may share it out, and a request then has less."""
    setting = engine.settings.get("context-length") if engine else None
    own = setting.flags if setting else ()
    return next((flags[flag] for flag in own if type(flags.get(flag)) is int and flags[flag] > 0), None)


def _variations(vary: Sequence[str]) -> Iterator[dict[str, str]]:
    choices: dict[str, list[str]] = {}
    for text in vary:
        name, _, listed = text.partition("=")
        values = list(dict.fromkeys(value.strip() for value in _VALUE.findall(listed)))
        if not re.fullmatch(r"-{0,2}[A-Za-z][\w.-]*", name) or len(values) < 2:
            raise UsageError(f'--vary is "{text[:80]}"; give a flag and two values or more, as in max-num-seqs=64,256')
        if (name := name if name in _OF_THE_POINT or _is_variable(name) or name[0] == "-" else f"--{name}") in choices:
            raise UsageError(f"--vary has {name} twice; list all its values in one")
        if name in _SIZES and not all(value.isdecimal() and int(value) for value in values):
            raise UsageError(f"--vary {name} takes whole numbers above 0")
        choices[name] = values
    if math.prod(map(len, choices.values())) > _MOST_CURVES:
        raise UsageError(f"--vary gives over {_MOST_CURVES} curves; `infersweep tune` searches a space so large")
    return (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))


def _varied(point: Point, changes: Mapping[str, str]) -> Point:
    if not changes:
        return point
    what, name = (
        point.deployment,
        " ".join(f"{name}={value}" if _is_variable(name) else f"{name} {value}" for name, value in changes.items()),
    )
    assert isinstance(what.topology, Parallelism)
    sizes: dict[str, Any] = {size: int(changes[size]) for size in _SIZES if size in changes}
    what = replace(what, topology=replace(what.topology, **sizes), image=changes.get("image", what.image))
    key = safe_name(f"{point.config_key}-{re.sub(r'[^A-Za-z0-9.]+', '-', name).strip('-')}", 120)
    return replace(point, deployment=what, varied=name, config_key=key)
