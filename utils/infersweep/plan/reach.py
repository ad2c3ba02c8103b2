"""The repository's files that can change a point's number without showing in its launch: fleets, scripts, tasks."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from infersweep.core.job import LoadSettings
from infersweep.core.launch import Launch
from infersweep.core.named_files import Mention, files_under, holds_weights, inputs_among, mentions_of
from infersweep.core.point import Kind, Point, fleet_of
from infersweep.core.repository import Repository
from infersweep.core.schema import read_checked

_SOURCE_PATH = re.compile(r"[\w./-]+\.(?:sh|py|ya?ml|jinja|toml|slurm|patch)\b")
_FOLLOWED_SUFFIXES = (".sh", ".slurm", ".yaml", ".yml")


@dataclass(frozen=True)
class Reached:
    digests: dict[str, str]  # of each file, by its path in the repository
    complete: bool  # False where something that matters lies outside the repository


class Reach:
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

    def of(self, point: Point, load: LoadSettings, launch: Launch | None = None) -> Reached:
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
        return Reached({self._label(path): self._digest(path) for path in sorted(found)}, complete)

    def _fleets_of(self, runner: str) -> set[str]:
        """A label that runners.yaml does not list could be on any machine."""
        if runner in self._labels:
            return {fleet_of(node) for node in self._labels[runner]}
        is_node = any(runner in nodes for nodes in self._labels.values())
        return {fleet_of(runner)} if is_node else set(self._fleet_files)

    def _files_of(self, fleets: Iterable[str]) -> list[Path]:
        return [self._fleet_files[name] for name in fleets if name in self._fleet_files]

    def _benchmark_scripts(self, point: Point) -> list[Path]:
        """A site's script builds these names from variables, so every one that it could mean counts."""
        stem = f"{point.exp_name.partition('_')[0]}_{point.deployment.precision}_"
        return [path for path in self._glob("benchmarks/**/*.sh") if path.name.startswith(stem)]

    def _workload_files(self, point: Point, load: LoadSettings) -> Iterator[Path]:
        if point.kind is Kind.EVAL:
            yield from (path for path in self._glob("evals/**/*") if path.suffix not in (".md", ".pyc"))
        for value in (*load.agentic.values(), *load.evals.values()):
            if isinstance(value, str) and _is_file(self._root / value):
                yield self._root / value
        if (traces := load.agentic.get("traces")) and os.path.isdir(self._root / traces):  # noqa: PTH112
            yield from files_under(self._root / traces)

    def _in_repository(self, word: str) -> Path | None:
        """An absolute path is one machine's, and belongs to the environment."""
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
