"""A fingerprint is a hash of all in the repository that can change a point's number.

Stored results are found by it, so the hashed document is a stored format: `tests/compat/` pins it."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from infersweep.core.job import METHOD_VERSION
from infersweep.core.launch import Dialect, Launch, Server, Span
from infersweep.core.load import LoadSettings
from infersweep.core.named_files import Mention, files_under, holds_weights, inputs_among, mentions_of
from infersweep.core.point import Component, Deployment, KvOffload, MultiNode, Parallelism, Point, Role, fleet_of
from infersweep.core.repository import Repository
from infersweep.core.schema import read_checked
from infersweep.core.stored import digest
from infersweep.core.workloads import Agentic, FixedLength
from infersweep.engines.catalog import Rendered

_SOURCE_PATH = re.compile(r"[\w./-]+\.(?:sh|py|ya?ml|jinja|toml|slurm|patch)\b")
_FOLLOWED_SUFFIXES = (".sh", ".slurm", ".yaml", ".yml")


@dataclass(frozen=True)
class FileDigests:
    digests: dict[str, str]  # of each file, by its path in the repository
    complete: bool  # False where something that matters lies outside the repository


class InputFiles:
    """Finds the repository's files that can change a point's number without showing in its launch."""

    def __init__(self, repository: Repository, fleet: str | None, runners_file: Path | None = None) -> None:
        """`fleet` is the one that the user chose, which then takes every job."""
        runners_file = runners_file or repository.runners_file
        self._repository = repository
        self._root = repository.root.resolve()
        self._chosen = fleet
        self._fleet_files = repository.fleet_files
        self._labels = read_checked(runners_file, "runners").data["labels"] if runners_file.exists() else {}
        self._digest = cache(_digest_of)
        self._named_in = cache(self._find_named_in)
        self._named_by = cache(self._find_named_by)
        self._locate = cache(self._in_repository)
        self._glob = cache(lambda pattern: [path for path in self._root.glob(pattern) if path.is_file()])

    def may_run_on_script(self, runner: str) -> bool:
        names = {self._chosen} if self._chosen else self._fleets_of(runner)
        return any(path.suffix == ".sh" for path in self._files_of(names))

    def of(self, point: Point, load: LoadSettings, launch: Launch | None = None) -> FileDigests:
        fleets = self._files_of(self._fleets_of(point.runner) | {self._chosen or ""})
        files, complete = list(fleets), True
        if any(path.suffix == ".sh" for path in fleets):
            files += self._benchmark_scripts(point)
        if point.config_file:
            recipe = self._repository.srt_slurm_recipe(point.config_file)
            files += [recipe] if recipe else []
            complete = recipe is not None
        found = self._with_all_they_name(path.resolve() for path in files) | set(self._workload_files(point, load))
        found |= set(self._named_by(frozenset([*mentions_of(launch), Mention(load.tokenizer or "")])))
        return FileDigests({self._label(path): self._digest(path) for path in sorted(found)}, complete)

    def _fleets_of(self, runner: str) -> set[str]:
        """Name the fleets that a runner label may be. One that runners.yaml does not list could be any."""
        if runner in self._labels:
            return {fleet_of(node) for node in self._labels[runner]}
        is_node = any(runner in nodes for nodes in self._labels.values())
        return {fleet_of(runner)} if is_node else set(self._fleet_files)

    def _files_of(self, fleets: Iterable[str]) -> list[Path]:
        return [self._fleet_files[name] for name in fleets if name in self._fleet_files]

    def _benchmark_scripts(self, point: Point) -> list[Path]:
        """List every script that a site's script could mean, since it builds their names from variables."""
        stem = f"{point.exp_name.partition('_')[0]}_{point.deployment.precision}_"
        return [path for path in self._glob("benchmarks/**/*.sh") if path.name.startswith(stem)]

    def _workload_files(self, point: Point, load: LoadSettings) -> Iterator[Path]:
        if point.is_eval:
            yield from (path for path in self._glob("evals/**/*") if path.suffix not in (".md", ".pyc"))
        for value in (*load.agentic.values(), *load.evals.values()):
            if isinstance(value, str) and _is_file(self._root / value):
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

    def _with_all_they_name(self, files: Iterable[Path]) -> set[Path]:
        found, waiting = set(), list(files)
        while waiting:
            if (path := waiting.pop()) not in found:
                found.add(path)
                waiting += self._named_in(path)
        return found

    def _find_named_in(self, path: Path) -> list[Path]:
        """The files that a script mentions, under any prefix such as `$WORKSPACE/` or `$(dirname "$0")/`."""
        if path.suffix not in _FOLLOWED_SUFFIXES:
            return []
        code = re.sub(r"(?m)^\s*#.*", "", path.read_text(errors="replace"))
        named = set()
        for mention in set(_SOURCE_PATH.findall(code)):
            parts = [part for part in mention.split("/") if part]
            tails = (Path(*parts[start:]) for start in range(len(parts)))
            candidates = (base / tail for tail in tails for base in (path.parent, self._root))
            if found := next(filter(_is_file, candidates), None):
                named.add(found.resolve())
        # A Python program is also the modules beside it, which it may import.
        named |= {module for file in named if file.suffix == ".py" for module in file.parent.glob("*.py")}
        planning_inputs = {file.resolve() for file in (*self._repository.master_files, self._repository.changelog_file)}
        return [file for file in named - planning_inputs if file.is_relative_to(self._root)]

    def _label(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else path.name


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # text that is too long to be a path
        return False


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
        }
    )
