"""Messages for people. They go to standard error, since standard output is for data."""

import re
import sys

from infersweep.core.secrets import redact

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# The Actions runner obeys `::name::` at the start of a line, and the older `##[name]` anywhere in one.
_WORKFLOW_COMMAND = re.compile(r"^(\s*:)(:)|(#)(#\[)", re.MULTILINE)


def plain(text: str) -> str:
    """Make text from a config or a log unable to steer a terminal or a workflow runner."""
    return _WORKFLOW_COMMAND.sub(lambda found: " ".join(filter(None, found.groups())), _CONTROL.sub("", text))


def say(message: str) -> None:
    print(plain(redact(message)), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def count(number: int, noun: str) -> str:
    """Give a number with its noun: `1 point`, `2 points`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
