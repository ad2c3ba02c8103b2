"""A fingerprint is a hash of all in the repository that can change a point's number.

Stored results are found by it, so the hashed document is a stored format: `tests/compat/` pins it."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from infersweep.core.git import Git, Tracked
from infersweep.core.job import METHOD_VERSION, PlannedPoint
from infersweep.core.launch import Dialect, Launch, Server, Span
from infersweep.core.load import LoadSettings
from infersweep.core.named_files import Mention, files_under, holds_weights, inputs_among, mentions_of
from infersweep.core.point import (
    Component,
    Deployment,
    KvOffload,
    MultiNode,
    Parallelism,
    Point,
    Role,
    gpu_type_of,
    hardware_of,
)
from infersweep.core.repository import Repository
from infersweep.core.stored import digest
from infersweep.core.workloads import Agentic, FixedLength
from infersweep.engines.catalog import Catalog, Rendered
from infersweep.formats.script_env import path_variables
from infersweep.plan.reach import Reach, Reached
from infersweep.plan.routing import Route, Routes


@dataclass(frozen=True)
class FileDigests:
    digests: dict[str, str]  # of each file, by its path in the repository
    complete: bool  # False where something that matters lies outside the repository


class InputFiles:
    """Finds the repository's files that can change a point's number without showing in its launch."""

    def __init__(self, repository: Repository, tracked: Tracked | None = None) -> None:
        """`tracked` stands in for git, where the repository is a copy of a commit."""
        self._repository = repository
        self._root = repository.root.resolve()
        self._reach = Reach(repository, tracked or Git(repository.root).tracked())
        self._digest = cache(_digest_of)
        self._reached = cache(self._find_reached)
        self._named_by = cache(self._find_named_by)
        self._locate = cache(self._in_repository)
        self._glob = cache(lambda pattern: [path for path in self._root.glob(pattern) if path.is_file()])

    def of(self, point: Point, rendered: Rendered, route: Route) -> FileDigests:
        files, submodules = set(self._workload_files(point, rendered.load)), set[str]()
        recipe = self._repository.srt_slurm_recipe(point.config_file) if point.config_file else None
        variables = tuple(path_variables(point).items()) if any(path.suffix == ".sh" for path in route.files) else ()
        for start in (*route.files, *([recipe] if recipe else [])):
            reached = self._reached(
                start, variables if start.suffix == ".sh" else (), hardware_of(point.runner), bool(point.config_file)
            )
            files |= reached.files
            submodules |= reached.submodules
        files |= set(self._named_by(frozenset([*mentions_of(rendered.launch), Mention(rendered.load.tokenizer or "")])))
        digests = {self._label(path): self._digest(path) for path in files}
        # A script may keep the file that CONFIG_FILE names anywhere. Else it is in a checkout that the script makes.
        held = not point.config_file or recipe or any(f"/{name}".endswith(f"/{point.config_file}") for name in digests)
        return FileDigests(digests | {name: self._reach.submodules[name] for name in submodules}, bool(held))

    def _find_reached(
        self, start: Path, variables: tuple[tuple[str, str], ...], hardware: str, has_recipe: bool
    ) -> Reached:
        """Where a script hides how it finds a model's script, each that InferenceX's naming allows is taken for it."""
        known = dict(variables)
        reached = self._reach.from_files([start], known, hardware)
        stem = f"{known.get('MODEL_PREFIX')}_{known.get('PRECISION')}_"
        if not known or has_recipe or any(path.name.startswith(stem) for path in reached.files):
            return reached
        named = (path for path in self._glob("benchmarks/**/*.sh") if path.name.startswith(stem))
        own = [path for path in named if gpu_type_of(path.stem) in (None, hardware) and "deprecated" not in path.parts]
        return self._reach.from_files([start, *own], known, hardware) if own else reached

    def _workload_files(self, point: Point, load: LoadSettings) -> Iterator[Path]:
        if point.is_eval:
            yield from (path for path in self._glob("evals/**/*") if path.suffix not in (".md", ".pyc"))
            yield from self._glob("utils/evals/thresholds.*")
        for value in (*load.agentic.values(), *load.evals.values()):
            if isinstance(value, str) and os.path.isfile(self._root / value):  # noqa: PTH113
                yield self._root / value
        for name in point.workload.files(load):
            if os.path.exists(self._root / name):  # noqa: PTH110
                yield from files_under(self._root / name)

    def _in_repository(self, word: str) -> Path | None:
        """Locate a path in the repository. An absolute one is one machine's, and belongs to the environment."""
        inside = word and not word.startswith(("/", "..")) and os.path.exists(self._root / word)  # noqa: PTH110
        return self._root / word if inside else None

    def _find_named_by(self, mentions: frozenset[Mention]) -> list[Path]:
        """The files that flags and variables name. Weights are no part of a checkout, wherever they lie."""
        named = inputs_among(mentions, self._root, self._locate)
        return [file for path in named if not holds_weights(path) for file in files_under(path)]

    def _label(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else path.name


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# The keys that the document always has. Never add to these: a later field is hashed only where it is set, so that
# points which do not use it keep their fingerprints.
_ALWAYS: dict[type, str] = {
    Deployment: "image model model_prefix precision framework topology spec_decoding router kv_offload",
    Parallelism: "tp pp ep dcp pcp dp_attention",
    MultiNode: "prefill decode disagg kv_p2p_transfer",
    Role: "parallelism workers hardware settings",
    Component: "name version",
    KvOffload: "backend dram_gb",
    FixedLength: "isl osl",
    Agentic: "duration_s fast",
    Launch: "engine image served_model servers dialect context_length prefix_cache registry",
    Server: "role argv env files gpus replicas span service",
    Span: "leader follower mpi",
    Dialect: "fixed_length_body token_ids keep_alive metrics_path",
    LoadSettings: "requests_per_conc min_requests warmups_per_conc range_ratio route prompt_format chat_template "
    "tokenizer seed idle_timeout_s max_failed_share request_rate burstiness prefix_len goodput workers agentic evals",
}
# These decide how we wait for a server and describe it, not how it performs.
_NEVER: dict[type, str] = {
    Launch: "boot_timeout_s version_argv health_path shared_memory ranks_per_worker",
    Server: "api_key",
}


def _default_of(field: Field[Any]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()


@cache
def _keys_of(kind: type) -> tuple[list[str], dict[str, object]]:
    """The keys that are always hashed, and the later ones with their defaults."""
    always, never = _ALWAYS.get(kind, "").split(), _NEVER.get(kind, "").split()
    return always, {field.name: _default_of(field) for field in fields(kind) if field.name not in always + never}


def _document(value: Any) -> Any:
    if isinstance(value, tuple):
        return [each if isinstance(each, str) else _document(each) for each in value]
    if not is_dataclass(value):
        return value
    kind: type = type(value)
    always, later = _keys_of(kind)
    keys = always + [name for name, default in later.items() if getattr(value, name) != default]
    return {name: _document(getattr(value, name)) for name in keys}


def _workload(point: Point) -> object:
    """Hash a later workload with its scenario, which InferenceX's two go without."""
    spec = point.workload
    return _document(spec) if type(spec) in _ALWAYS else {"scenario": spec.scenario, **vars(spec)}


def fingerprint(point: Point, rendered: Rendered, digests: FileDigests) -> str:
    return digest(
        {
            "method": METHOD_VERSION,
            "point": [_document(point.deployment), _workload(point), point.conc, point.runner, point.kind],
            "launch": _document(rendered.launch) or {},
            "load": _document(rendered.load),
            "files": digests.digests,
            **({"srt-slurm": rendered.srt_slurm_pin} if rendered.srt_slurm_pin else {}),
        }
    )


class Fingerprinter:
    """Takes the points of one version of a repository to what will run, and to their fingerprints."""

    def __init__(self, catalog: Catalog, routes: Routes, files: InputFiles) -> None:
        self._catalog, self._routes, self._files = catalog, routes, files

    def plan(self, point: Point) -> tuple[PlannedPoint, Rendered, Route]:
        rendered = self._catalog.render(point)
        route = self._routes.of(point.runner, rendered.claimed)
        if not route.launched:  # the engine's defaults and the recipes' flags reach no script, nor does our method
            reason = f"the site's script {' or '.join(route.script_names)} takes it; for another fleet, pass --fleet"
            rendered = replace(rendered, launch=None, reason=reason, load=replace(rendered.load, method="classic"))
        digests = self._files.of(point, rendered, route)
        return (
            PlannedPoint(point, rendered.load, fingerprint(point, rendered, digests), digests.complete),
            rendered,
            route,
        )
