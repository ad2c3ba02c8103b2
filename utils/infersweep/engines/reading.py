"""Reading a repository's engine files and recipes, with all their faults in one pass."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from infersweep.core.errors import Fault, InputError, refuse, suggestion
from infersweep.core.files import read_bytes
from infersweep.core.limits import MIB
from infersweep.core.repository import Repository
from infersweep.core.schema import form_faults, secret_faults, structure
from infersweep.core.yamlfile import Document, Location, read_yaml
from infersweep.engines.engine import BUILTIN_FOLDER, Engine
from infersweep.engines.layers import merged
from infersweep.engines.recipe_files import recipe_files
from infersweep.engines.recipes import Recipe, choices, recipes_in
from infersweep.engines.servers import builtin_routers
from infersweep.engines.templates import Verbatim, is_expression, templates_in, variables_of
from infersweep.engines.variables import LABELS, NAMES, TUNING_NAMES

_MAX_FILE_BYTES = MIB  # each stored result holds a copy


@cache
def _builtin_engines() -> dict[str, Any]:
    return {path.stem: read_yaml(path).data for path in sorted(BUILTIN_FOLDER.glob("*.yaml"))}


def _sections(document: Document) -> list[tuple[Location, dict[str, Any]]]:
    if isinstance(document.data, list):
        return [((index,), section) for index, section in enumerate(document.data)]
    return [((), document.data)]


def _fold_choices(document: Document) -> None:
    """Normalise the `match` keys whose choices the schema lists, since it knows them only as they are compared."""
    for _, recipe in _sections(document):
        if isinstance(recipe, dict) and isinstance(match := recipe.get("match"), dict):
            match |= {key: choices(match[key]) for key in ("spec-decoding", "scenario", "kind") if key in match}


def _read_all(paths: Iterable[Path], schema: str, faults: list[Fault]) -> list[Document]:
    """Read the files, and return those that have the schema's form and so can be searched for further faults."""
    documents = []
    for path in paths:
        try:
            document = read_yaml(path, defer_faults=True)
        except InputError as error:
            faults += error.faults
            continue
        _fold_choices(document)
        if not (found := form_faults(document, schema)):
            documents.append(document)
        faults += secret_faults(document, found)
    return documents


def _template_faults(document: Document, known: set[str]) -> Iterator[Fault]:
    for location, text in templates_in(document.data):
        try:
            for name in sorted(variables_of(text) - known - (TUNING_NAMES if location[0] == "tuning" else set())):
                yield document.fault(location, f'unknown variable "{name}" in {text!r}; {suggestion(name, known)}')
        except TemplateError as error:
            yield document.fault(location, f"{text!r} is not a valid Jinja template: {error}")


def _section_faults(document: Document) -> Iterator[Fault]:
    for location, section in _sections(document):
        if "when" in section and not is_expression(section["when"]):
            advice = 'so it would always hold; put all of it in one, as in "{{ conc > 4 and tp == 8 }}"'
            yield document.fault((*location, "when"), f"`when` has text outside its {{{{ }}}}, {advice}")
        if "server" not in choices(section.get("match", {}).get("role", "server")):
            for key in (*Recipe.of(section, "").sections, *section.keys() & {"sidecars", "claim"}):
                advice = "move it to a recipe whose `match` has no role"
                yield document.fault((*location, key), f"`{key}` is of a whole deployment, not of a role; {advice}")
        for name in LABELS.intersection(section.get("vars", ())):
            yield document.fault((*location, "vars", name), f'"{name}" comes from the config; choose another name')


def _file_text(name: str, root: Path) -> str:
    if not (path := root / name).resolve().is_relative_to(root.resolve()):
        raise InputError(Fault(name, None, "is outside the repository; copy it in, or mount it in the fleet"))
    try:
        return read_bytes(path, _MAX_FILE_BYTES).decode()
    except UnicodeDecodeError:
        raise InputError(Fault(name, None, "is not UTF-8 text; mount such a file in the fleet")) from None


def _read_named_files(document: Document, root: Path) -> Iterator[Fault]:
    """Replace each entry of `files` that names a file of the repository by its text."""
    for location, section in _sections(document):
        sidecars = ((("sidecars", name), each) for name, each in section.get("sidecars", {}).items() if each)
        for place, holder in [((), section), *sidecars]:
            for name, file in holder.get("files", {}).items():
                if isinstance(file, dict) and "from" in file:
                    try:
                        holder["files"][name] = Verbatim(_file_text(file["from"], root))
                    except InputError as error:
                        yield document.fault((*location, *place, "files", name), str(error))


def read_recipes(path: Path, root: Path) -> list[dict[str, Any]]:
    """Read the recipes of one file that is not among the repository's own, with the files that they name."""
    faults: list[Fault] = []
    documents = _read_all([path], "recipe", faults)
    faults += [fault for each in documents for fault in (*_section_faults(each), *_read_named_files(each, root))]
    refuse(faults)
    return [section for _, section in _sections(documents[0])]


def _extended(data: dict[str, Any]) -> dict[str, Any]:
    """Lay an engine's data on top of the built-in one that it extends."""
    if "extends" not in data:
        return data
    parent = _extended(_builtin_engines()[data["extends"]])
    if isinstance(name := parent.get("multi-node", {}).get("router"), str):  # so that a part of it can be replaced
        parent = merged(parent, {"multi-node": {"router": builtin_routers()[name]}})
    return merged(parent, data)


def _engine(name: str, data: dict[str, Any]) -> Engine:
    return structure(_extended(data) | {"name": name}, Engine)


def builtin_engine(name: str) -> Engine:
    return _engine(name, _builtin_engines()[name])


def _pattern_faults(document: Document) -> Iterator[Fault]:
    lists: dict[Location, list[str]] = {("releases", "images"): document.data.get("releases", {}).get("images", [])}
    for code, cause in document.data.get("failures", {}).items():
        lists["failures", code, "patterns"] = cause.get("patterns", [])
    for where, patterns in lists.items():
        for index, pattern in enumerate(patterns):
            try:
                if not re.compile(pattern).groups and where[0] == "releases":
                    yield document.fault((*where, index), f"{pattern!r} has no group; put the release in parentheses")
            except re.error as error:
                yield document.fault((*where, index), f"{pattern!r} is not a regular expression: {error}")


def _engine_faults(document: Document) -> Iterator[Fault]:
    yield from _pattern_faults(document)
    parent = document.data.get("extends")
    if parent is None and "command" not in document.data:
        yield document.fault((), 'needs a "command", or "extends" with the name of a built-in engine')
    if parent is not None and parent not in _builtin_engines():
        yield document.fault(["extends"], f'no built-in engine "{parent}"; {suggestion(parent, _builtin_engines())}')


def read_engines_and_recipes(repository: Repository) -> tuple[dict[str, Engine], list[Recipe], list[Fault]]:
    faults: list[Fault] = []
    engine_files = _read_all(repository.engine_files, "engine", faults)
    recipe_documents = _read_all(recipe_files(repository), "recipe", faults)
    sources = dict(_builtin_engines())
    for document in engine_files:
        if found := list(_engine_faults(document)):
            faults += found
        else:
            sources[Path(document.path).stem] = document.data
    engines = {name: _engine(name, data) for name, data in sources.items()}
    faults += [fault for document in recipe_documents for fault in _read_named_files(document, repository.root)]
    recipes = [recipe for document in recipe_documents for recipe in recipes_in(document)]
    known = set(NAMES).union(*(each.variables for each in engines.values()), *(each.variables for each in recipes))
    for document in engine_files + recipe_documents:
        faults += [*_template_faults(document, known), *_section_faults(document)]
    return engines, recipes, faults
