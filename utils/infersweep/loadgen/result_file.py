"""Where `bench` keeps its result. No measurement is lost to a failed or a smaller one."""

import os
from itertools import count
from pathlib import Path

import orjson

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.files import read_json, write_json
from infersweep.core.messages import say
from infersweep.core.names import first_unused
from infersweep.core.outputs import refuse_to_replace
from infersweep.formats.fields import Json
from infersweep.formats.raw_result import is_from_bench, verdict_in, without_home, worth

_OPTIONS = "--result-dir or --result-filename"


def claim(path: Path) -> None:
    """Refuse a place that cannot take the result."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if (path.exists() and not path.is_file()) or not os.access(path.parent, os.W_OK):
        raise InfersweepError(f"{path}: cannot be written; choose another {_OPTIONS}")
    refuse_to_replace(path, "a result of infersweep bench", lambda _: is_from_bench(read_json(path)), option=_OPTIONS)


def save(path: Path, raw: Json) -> None:
    """Write the result to `path`, or beside it where it is worse than what is there."""
    try:
        claim(path)
        earlier = read_json(path) if path.is_file() and path.stat().st_size else None
    except UsageError:  # something else came there while we measured
        path, earlier = _aside(path, "unplaced"), None
    if earlier and verdict_in(raw)[0] and worth(raw) < worth(earlier):
        say(f"{path} keeps its earlier result")
        path = _aside(path, "invalid")
    elif earlier and worth(raw) < worth(earlier):
        write_json(kept := _aside(path, "superseded"), earlier)
        say(f"the earlier result has more requests, and is kept in {kept}")
    write_json(path, without_home(raw))
    say(f"wrote {path}")


def _aside(path: Path, folder: str) -> Path:
    """A free name in a folder of its own, where no script's `*.json` finds it."""
    names = (path.parent / folder / f"{path.stem}-{number}{path.suffix}" for number in count(1))
    return first_unused(names)


def append(path: Path, raw: Json | None) -> None:
    """Add a result as one line. None only tries whether the file can take it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(orjson.dumps(without_home(raw), option=orjson.OPT_APPEND_NEWLINE) if raw else b"")
