"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


class InfersweepError(Exception):
    """A failure whose message says where it is, what was seen and what to do."""

    exit_code = 1


class UsageError(InfersweepError):
    """The flags or arguments make no sense together."""

    exit_code = 2


class StorageError(InfersweepError):
    """A file cannot be written. It ends a whole run, since nothing measured afterwards could be kept."""


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong in a file."""

    path: Path | str
    line: int | None
    message: str

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}" if self.line else str(self.path)

    def __str__(self) -> str:
        return f"{self.where}: {self.message}"


class InputError(InfersweepError):
    """Files were refused. It carries every fault found, so that one pass fixes them all."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


class NewerFormatError(InputError):
    """A file was stored by a later infersweep. It is whole, and must be left alone."""


@contextmanager
def tolerating_damage(note: Callable[[InputError], object]) -> Iterator[None]:
    """Pass a damaged file's error to `note`, and go on after the block. A newer file is not damaged, and raises."""
    try:
        yield
    except NewerFormatError:
        raise
    except InputError as error:
        note(error)


def refuse(faults: Iterable[Fault]) -> None:
    """Raise the faults, if there are any, in file and line order."""
    ordered = sorted(set(faults), key=lambda fault: (str(fault.path), fault.line or 0, fault.message))
    if ordered:
        raise InputError(*ordered)


def _spelling(name: str) -> str:
    return name.lower().replace("_", "-")


def suggestion(seen: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, else the choices."""
    import difflib

    choices = sorted(known)
    by_spelling = {_spelling(choice): choice for choice in choices}
    if near := difflib.get_close_matches(_spelling(str(seen)), by_spelling, n=1):
        return f'did you mean "{by_spelling[near[0]]}"?'
    if not choices:
        return "there is nothing to choose from"
    return "choose from " + ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
