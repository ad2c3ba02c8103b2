"""What the Actions runner tells a step, and what a step tells it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.files import read_json
from infersweep.core.messages import warn
from infersweep.core.secrets import redact

SWEEP_WORKFLOW = "run-sweep.yml"
DISPATCH_WORKFLOW = "e2e-tests.yml"


def variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise UsageError(f"{name} is not set; `infersweep ci` expects it from its workflow")
    return value


def run_id() -> int:
    return int(variable("GITHUB_RUN_ID"))


def attempt() -> int:
    return int(variable("GITHUB_RUN_ATTEMPT"))


def run_url() -> str:
    return f"{variable('GITHUB_SERVER_URL')}/{variable('GITHUB_REPOSITORY')}/actions/runs/{run_id()}"


def event() -> dict[str, Any]:
    payload: dict[str, Any] = read_json(Path(variable("GITHUB_EVENT_PATH")))
    return payload


def _append(name: str, text: str) -> None:
    with Path(variable(name)).open("a", encoding="utf-8") as file:
        file.write(f"{text}\n")


def set_output(name: str, line: str) -> None:
    """`line` is JSON, a hash or a safe name: a line break in it would start another output."""
    _append("GITHUB_OUTPUT", f"{name}={line}")


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", redact(markdown))


@contextmanager
def optional(what: str) -> Iterator[None]:
    """For a courtesy, such as a comment, that must not cost a sweep."""
    try:
        yield
    except InfersweepError as error:
        warn(f"could not {what}: {error}")
