"""Where `bench` keeps its result. No measurement is lost to a failed or a smaller one."""

import os
from itertools import count
from pathlib import Path
from typing import Any

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.files import read_json, write_json
from infersweep.core.messages import say
from infersweep.core.outputs import refuse_to_replace
from infersweep.core.privacy import scrub

_OPTIONS = "--result-dir or --result-filename"


def claim(path: Path) -> None:
    """Refuse a place that cannot take the result."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if (path.exists() and not path.is_file()) or not os.access(path.parent, os.W_OK):
        raise InfersweepError(f"{path}: cannot be written; choose another {_OPTIONS}")
    refuse_to_replace(path, "a result of infersweep bench", lambda _: _is_result(read_json(path)), option=_OPTIONS)


def save(path: Path, raw: dict[str, Any]) -> None:
    """Write the result to `path`, or beside it where it is worse than what is there."""
    try:
        claim(path)
        earlier = read_json(path) if path.is_file() and path.stat().st_size else None
    except UsageError:  # something else came there while we measured
        path, earlier = _aside(path, "unplaced"), None
    if earlier and not raw["infersweep"]["valid"] and _worth(raw) < _worth(earlier):
        say(f"{path} keeps its earlier result")
        path = _aside(path, "invalid")
    elif earlier and _worth(raw) < _worth(earlier):
        write_json(kept := _aside(path, "superseded"), earlier)
        say(f"the earlier result has more requests, and is kept in {kept}")
    home = {str(Path.home()): "$HOME"} if Path.home().name else {}
    write_json(path, raw | {"tokenizer_id": scrub(raw["tokenizer_id"], home)})
    say(f"wrote {path}")


def _is_result(raw: Any) -> bool:
    return isinstance(raw, dict) and isinstance(raw.get("infersweep"), dict) and type(raw.get("completed")) is int


def _worth(raw: dict[str, Any]) -> tuple[bool, int]:
    return bool(raw["infersweep"].get("valid")), raw["completed"]


def _aside(path: Path, folder: str) -> Path:
    """A free name in a folder of its own, where no script's `*.json` finds it."""
    names = (path.parent / folder / f"{path.stem}-{number}{path.suffix}" for number in count(1))
    return next(name for name in names if not name.exists())
