"""A command's output takes the place of nothing but its own earlier output of the same kind."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from infersweep.core.errors import InputError, UsageError


def refuse_to_replace(
    out: Path, kind: str, is_own: Callable[[Path], bool], inputs: Iterable[Path] = (), option: str = "--out"
) -> None:
    """Refuse an output path that holds anything but an earlier output of the same kind.

    `kind` reads as in "a report". `is_own` knows one by its content, and may raise InputError for any other file.
    """
    if not out.is_file() or not out.stat().st_size:
        return
    if any(path.exists() and out.samefile(path) for path in inputs):
        raise UsageError(f"{out} is one of the inputs; choose another {option}")
    with suppress(InputError):
        if is_own(out):
            return
    raise UsageError(f"{out} is not {kind}, and would be lost; choose another {option}, or remove the file")
