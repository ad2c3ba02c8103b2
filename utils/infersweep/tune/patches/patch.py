"""A patch is recipes that change only the launch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from infersweep.core.errors import InfersweepError, refuse
from infersweep.core.messages import warn
from infersweep.core.names import safe_name
from infersweep.core.repository import Repository
from infersweep.core.schema import form_faults, secret_faults
from infersweep.core.stored import digest
from infersweep.core.yamlfile import read_yaml
from infersweep.engines.reading import read_recipes
from infersweep.engines.templates import Verbatim
from infersweep.formats.fields import Json
from infersweep.tune.search.contest import Gain

PATCHES = "patches"  # in a session's folder
_OF_THE_LOAD = ("load", "agentic", "evals")
_PROPOSABLE = ("files", "env", "setup")


@dataclass(frozen=True)
class Patch:
    title: str
    recipes: list[Json]

    @property
    def name(self) -> str:
        """An edited patch is another one, and takes over no trial."""
        return f"{safe_name(self.title, 40)}-{digest(self.recipes)[:8]}"


@dataclass(frozen=True)
class PatchVerdict:
    name: str
    verdict: Literal["keep", "revert"]
    reason: str
    correctness_passed: bool | None = None  # None where that is not known
    micro_speedup: float | None = None  # as a ratio
    gain: Gain | None = None
    unreviewed: bool = False  # a program proposed it


def read_patch(path: Path, repository: Repository) -> Patch:
    if path.resolve() in [each.resolve() for each in repository.benchmark_yaml_files]:
        raise InfersweepError(f"{path} is under benchmarks/, so the baseline has it too; move it out until it is kept")
    recipes = read_recipes(path, repository.root)
    if ignored := sorted({key for each in recipes for key in each if key in _OF_THE_LOAD}):
        warn(f"{path}: `{'`, `'.join(ignored)}` is left out, since both sides of the A/B get the task's load")
    return Patch(path.stem, [{key: each[key] for key in each if key not in _OF_THE_LOAD} for each in recipes])


def read_proposal(path: Path, title: str, reserved_files: Sequence[str]) -> Patch:
    """It may bring code, and neither read a file of this host nor touch what judges it."""
    document = read_yaml(path, defer_faults=True)
    refuse(secret_faults(document, form_faults(document, "recipe")))
    if not isinstance(recipe := document.data, dict):
        raise InfersweepError("a proposal is one recipe, and not a list")
    if others := [key for key in recipe if key not in _PROPOSABLE]:
        raise InfersweepError(f"a proposal may set only {', '.join(_PROPOSABLE)}, and not `{others[0]}`")
    for name, text in recipe.get("files", {}).items():
        if name.partition("/")[0] in reserved_files or not isinstance(text, str):
            raise InfersweepError(f'the file "{name}" must be text, and have a name that the checks do not use')
    if chooser := next((name for name in recipe.get("env", ()) if name.endswith("_VISIBLE_DEVICES")), None):
        raise InfersweepError(f"a proposal may not set {chooser}")
    return Patch(title, [recipe | {"files": verbatim(recipe.get("files", {}))}])


def verbatim(files: Mapping[str, str]) -> dict[str, str]:
    """Source code is full of braces, and is no template."""
    return {name: Verbatim(text) for name, text in files.items()}


def written_out(recipes: Sequence[Json], folder: str) -> tuple[list[Json], dict[str, str]]:
    """Recipes as people keep them: with their files beside them, in a folder of the repository."""
    written, files = [], dict[str, str]()
    for recipe in recipes:
        own = {name: str(text) for name, text in recipe.get("files", {}).items() if isinstance(text, Verbatim)}
        files |= {f"{folder}/{name}": text for name, text in own.items()}
        named = recipe.get("files", {}) | {name: {"from": f"{folder}/{name}"} for name in own}
        written.append({key: value for key, value in (recipe | {"files": named}).items() if value != {}})
    return written, files
