"""The mistakes in an lm-eval task file that can be seen without lm-eval, and so before any boot."""

import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infersweep.core import limits
from infersweep.core.errors import Fault, InputError
from infersweep.core.files import read_text
from infersweep.core.yamlfile import Document, parse_yaml

_NEEDED_KEYS = ("task", "doc_to_text", "doc_to_target")
_FUNCTION = re.compile(r"^([^#\n]*?\s)!function\s+[\"']?([\w.-]+)[\"']?", re.MULTILINE)


def task_files_in(folder: Path) -> list[Path]:
    """List a folder's tasks. By lm-eval's custom, a file that others only include starts with an underscore."""
    return [path for path in sorted(folder.glob("[!_]*.yaml")) if path.stem != "thresholds"]


def _function_faults(path: Path, text: str) -> Iterator[Fault]:
    for found in _FUNCTION.finditer(text):
        module, _, function = found[2].rpartition(".")
        beside = path.parent / f"{module.replace('.', '/')}.py"
        line = text.count("\n", 0, found.end()) + 1
        if beside.is_file():
            if not re.search(rf"\b{re.escape(function)}\b", read_text(beside)):
                yield Fault(path, line, f'{beside} has no function "{function}"; check the name')
        elif not (package := module.partition(".")[0]) or not importlib.util.find_spec(package):
            yield Fault(path, line, f"!function {found[2]} names no module; write FILE.FUNCTION, for a FILE.py here")


def _with_includes(path: Path, faults: list[Fault], seen: set[Path]) -> list[Document]:
    """Read the file, then those that it includes: the first to give a key decides it."""
    seen.add(path.resolve())
    text = read_text(path, limits.YAML_FILE_BYTES)
    document = parse_yaml(_FUNCTION.sub(r"\1\2", text), path)
    if not isinstance(document.data, dict):
        raise InputError(document.fault((), "is not a task of lm-eval, which is a mapping with a `task` key"))
    faults += _function_faults(path, text)
    documents, named = [document], document.data.get("include", [])
    for name in reversed(named) if isinstance(named, list) else [named]:
        if not (included := path.parent / str(name)).is_file():
            raise InputError(document.fault(["include"], f"{included} does not exist; check the path"))
        if included.resolve() not in seen:
            documents += _with_includes(included, faults, seen)
    return documents


def task_setting(path: Path, key: str) -> Any:
    """Look up a key in a valid task file and those that it includes. `task` is the name in results and thresholds."""
    return next((each.data[key] for each in _with_includes(path, [], set()) if key in each.data), None)


def task_faults(path: Path) -> list[Fault]:
    faults: list[Fault] = []
    try:
        documents = _with_includes(path, faults, set())
    except InputError as error:
        return [*faults, *error.faults]
    giver = {key: document for document in reversed(documents) for key in document.data}
    faults += [documents[0].fault((), f'the task lacks "{key}"; add it') for key in _NEEDED_KEYS if key not in giver]
    if (document := giver.get("output_type")) and (kind := document.data["output_type"]) != "generate_until":
        message = f"output_type is {kind}, which a chat server cannot score; write generate_until"
        faults.append(document.fault(["output_type"], message))
    return faults
