"""The files and submodules of a repository that a site's script can reach for one job.

A script builds its paths from the job's variables, so these are filled in. Each branch of an `if` counts: a file too
many costs a measurement, and a file too few publishes a stale one.
"""

import ast
import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from infersweep.core.git import Tracked
from infersweep.core.named_files import files_under
from infersweep.core.point import gpu_type_of
from infersweep.core.repository import Repository
from infersweep.plan.shell_words import Meanings, ShellText, outline, read_shell

_SCRIPTS = (".sh", ".bash", ".slurm", ".sbatch", ".env", "")
_FOLLOWED = (*_SCRIPTS, ".yaml", ".yml")
_SOURCES = (*_FOLLOWED, ".py", ".jinja", ".toml", ".patch")
_MAX_FOLLOWED_BYTES = 1 << 20
_UNIT_TEST = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)|_test\.\w+$")
# What jobs leave in a checkout. It matters only where git does not say what belongs there.
_OUTPUT = re.compile(
    r"(results|sweep-work|LOGS)/|(.*/)?gpu_metrics|(agg_|results_|samples_|meta_env)[^/]*$|.*\.(log|out|gz)$"
)
# A word that merely equals one of these is not the folder.
_SHARED_FOLDERS = ("benchmarks", "configs", "docs", "results", "runners", "utils")
_MODULE = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")
_SIBLINGS = "./*.py"
_IMPORTS_BY_NAME = re.compile(r"\b(import_module|__import__|pkgutil)\b")


@dataclass
class Reached:
    files: set[Path] = field(default_factory=set)
    submodules: set[str] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)  # that are named, and so may be where a script works

    def add(self, other: "Reached") -> None:
        self.files |= other.files
        self.submodules |= other.submodules
        self.folders |= other.folders


def _texts_in(node: ast.AST) -> list[str]:
    found = (each for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str))
    return [str(each.value) for each in sorted(found, key=lambda each: (each.lineno, each.col_offset))]


def _python_words(code: str) -> Iterator[str]:
    """Yield as paths what a module imports, and its strings, also as a call or a `/` would join them."""
    if _IMPORTS_BY_NAME.search(code):
        yield _SIBLINGS
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                up = "../" * (getattr(node, "level", 0) - 1)
                package = [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
                for alias in node.names:
                    yield from (up + path for path in _module_files(".".join([*package, alias.name])))
            elif isinstance(node, ast.Constant | ast.Call | ast.BinOp):
                yield from re.findall(r"^[\w./*+-]+\.\w+\Z", "/".join(_texts_in(node)))


def _module_files(name: str) -> Iterator[str]:
    parts = name.replace("*", "__init__").split(".")
    for end in range(1, len(parts) + 1):
        yield from (f"./{'/'.join(parts[:end])}{ending}" for ending in (".py", "/__init__.py", "/__main__.py"))


class Reach:
    """It remembers what it has read, for all the jobs of a plan."""

    def __init__(self, repository: Repository, tracked: Tracked | None) -> None:
        self._repository, self._tracked = Repository(repository.root.resolve()), tracked
        self.root = self._repository.root
        self._planned = {*self._repository.master_files, self._repository.changelog_file, self._repository.runners_file}
        self._srt_recipes = f"{self._name_of(self._repository.srt_slurm_recipes)}/"
        self.text, self.matches, self.resolve = cache(self._text), cache(self._matches), cache(self._resolve)
        self.may_exist, self.is_meant = cache(self._may_exist), cache(self._is_meant)
        self.name_of, self.files_under = cache(self._name_of), cache(self._files_under)

    @cached_property
    def _names(self) -> set[str]:
        """The name of every file and folder."""
        found: set[str] = set()
        for folder, folders, files in os.walk(self.root):
            found.update(folders, files)
            is_tool = Path(folder).name in (".git", "sweep-work", "node_modules") or "pyvenv.cfg" in files
            folders[:] = [] if is_tool else folders
        return found

    def submodules_in(self, pattern: str) -> list[str]:
        return [path for path in self.submodules if os.path.basename(path) in pattern.split("/")]  # noqa: PTH119

    def _may_exist(self, pattern: str) -> bool:
        """Few of a script's thousands of words end in the name of anything here."""
        name = pattern.rstrip("/.").rpartition("/")[2]
        if self.submodules_in(pattern):
            return True
        if "*" in name:
            return bool(fnmatch.filter(self._names, name))
        return name in self._names or bool(_MODULE.fullmatch(name) and name.partition(".")[0] in self._names)

    def _files_under(self, folder: Path) -> list[Path]:
        return [path for path in map(Path.resolve, files_under(folder)) if self.root in path.parents]

    def _is_meant(self, path: Path, hardware: str) -> bool:
        """Whether a file that only a wildcard or its folder selects can be for this job."""
        name = self.name_of(path)
        foreign = path.suffix == ".sh" and gpu_type_of(path.stem) not in (None, hardware)
        return not (foreign or _UNIT_TEST.search(name) or "deprecated/" in name)

    @property
    def submodules(self) -> Mapping[str, str]:
        return self._tracked.submodules if self._tracked else {}

    def _text(self, path: Path) -> dict[str, ShellText]:
        if path.suffix not in (*_FOLLOWED, ".py") or path.stat().st_size > _MAX_FOLLOWED_BYTES:
            return {}
        text = path.read_text(errors="replace")
        if path.suffix == ".py":
            parts = {"": ShellText(frozenset(_python_words(text)), {}, frozenset())}
        else:
            parts = read_shell("" if "\0" in text else text)
        return {
            name: replace(part, words=frozenset(filter(self._may_be_path, part.words))) for name, part in parts.items()
        }

    def _may_be_path(self, word: str) -> bool:
        """A lone variable says no more than the word that was assigned to it."""
        return bool(re.search(r"[./]", word) or word.count("$") > 1) and self.may_exist(outline(word))

    def _matches(self, folder: Path, pattern: str) -> list[Path]:
        """Match a pattern's longest tail: what stands before it is the checkout, as some container mounts it."""
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            is_vague = start + 1 < len(parts) or not re.search(r"[A-Za-z]", parts[start].partition(".")[0])
            if "*" in parts[start] and is_vague and pattern != _SIBLINGS:
                continue  # an unknown folder, or an unknown name in one
            with suppress(OSError, ValueError):
                found = folder.glob(tail) if "*" in tail else filter(os.path.exists, [folder / tail])
                if inside := [path for path in map(Path.resolve, found) if self.root in path.parents]:
                    return inside
        return []

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def is_input(self, path: Path, written: set[str]) -> bool:
        """A row's own srt-slurm recipe is given to the walk, and any other is another row's."""
        name = self.name_of(path)
        others = path.suffix in (".yaml", ".yml") and name.startswith(self._srt_recipes)
        if others or path in self._planned or path.suffix in (".md", ".pyc") or name.startswith(".git/"):
            return False
        if self._tracked and name in self._tracked.files:
            return True
        if path.name in written or _OUTPUT.match(name) or any(name.startswith(f"{each}/") for each in self.submodules):
            return False
        return not self._tracked or path.suffix in _SOURCES

    def _resolve(self, base: Path, patterns: frozenset[str], hardware: str) -> Reached:
        """Find what a file's words name, seen from one folder."""
        found = Reached()
        for pattern in (each for each in patterns if "$" not in each and self.may_exist(each)):
            found.submodules.update(self.submodules_in(pattern))
            exact = "*" not in pattern.rpartition("/")[2]
            spellings = [pattern, *(_module_files(pattern) if _MODULE.fullmatch(pattern) else ())]
            for path in (path for each in spellings if "/" in each or "." in each for path in self.matches(base, each)):
                if not path.is_dir():
                    found.files.update([path] if exact or self.is_meant(path, hardware) else ())
                elif exact and "/" in pattern and self.name_of(path) not in _SHARED_FOLDERS:
                    found.folders.add(path)
        return found

    def _live(self, files: Iterable[Path]) -> list[tuple[Path, ShellText]]:
        """List the code that can run: a library's function only if something calls it."""
        live: list[tuple[Path, ShellText]] = []
        idle: dict[str, list[tuple[Path, ShellText]]] = defaultdict(list)
        for path in sorted(files):
            for name, text in self.text(path).items():
                (idle[name] if name else live).append((path, text))
        for _, text in live:  # it grows meanwhile
            called = (text.calls & idle.keys()).union(*(fnmatch.filter(idle, each) for each in text.computed_calls))
            live += [part for name in sorted(called) for part in idle.pop(name)]
        return live

    def _widen(self, found: Reached, given: Mapping[str, str], hardware: str) -> None:
        """Add what the files that were found so far name."""
        live = self._live(found.files)
        variables, named = Meanings([text for _, text in live], given), Reached()
        for path, parts in groupby(sorted(live, key=itemgetter(0)), key=itemgetter(0)):
            words = frozenset[str]().union(*(text.words for _, text in parts))
            patterns = [words, variables.of_all(words), frozenset(given.values() if path.suffix in _SCRIPTS else ())]
            for base in {path.parent, self.root, *(() if path.suffix == ".py" else found.folders)}:
                for each in patterns:
                    named.add(self.resolve(base, each, hardware))
        written = {
            each.rpartition("/")[2] for _, text in live for each in (*text.written, *variables.of_all(text.written))
        }
        found.add(replace(named, files={path for path in named.files - found.files if self.is_input(path, written)}))

    def from_files(self, files: Iterable[Path], variables: Mapping[str, str], hardware: str) -> Reached:
        found, size = Reached({path.resolve() for path in files}), 0
        while size < (size := len(found.files) + len(found.folders)):
            self._widen(found, variables, hardware)
        # A named folder that holds none of the scripts is used whole: copied, mounted or installed.
        of_scripts = {folder for path in found.files if path.suffix in _SCRIPTS for folder in path.parents}
        inside = (path for folder in found.folders - of_scripts for path in self.files_under(folder))
        found.files.update(path for path in inside if self.is_meant(path, hardware) and self.is_input(path, set()))
        return found
