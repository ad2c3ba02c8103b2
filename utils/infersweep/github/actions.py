"""What the Actions runner tells a step, and what a step tells it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from infersweep.core.errors import Fault, InfersweepError, InputError, UsageError
from infersweep.core.files import read_json
from infersweep.core.messages import plain, say, warn
from infersweep.core.secrets import redact
from infersweep.report.document import Code, as_markdown

SWEEP_WORKFLOW = "run-sweep.yml"
DISPATCH_WORKFLOW = "e2e-tests.yml"
VERDICT_JOB = "verdict"

_MAX_ANNOTATIONS = 10  # GitHub shows no more of one kind for a step


def variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise UsageError(f"{name} is not set; `infersweep ci` expects it from its workflow")
    return value


def run_id() -> int:
    return int(variable("GITHUB_RUN_ID"))


def attempt() -> int:
    return int(variable("GITHUB_RUN_ATTEMPT"))


def repository_url() -> str:
    return f"{variable('GITHUB_SERVER_URL')}/{variable('GITHUB_REPOSITORY')}"


def run_url(of_run: int | None = None) -> str:
    return f"{repository_url()}/actions/runs/{of_run or run_id()}"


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


def tell(markdown: str) -> None:
    say(markdown)
    add_summary(markdown)


def _escaped(text: str, special: str = "") -> str:
    return "".join(f"%{ord(each):02X}" if each in f"%\r\n{special}" else each for each in plain(redact(text)))


def annotate(level: Literal["error", "warning"], findings: Sequence[Fault | str]) -> None:
    """Show findings on the run's page, and beside the line of a file where they name one."""
    for finding in findings[:_MAX_ANNOTATIONS]:
        where = ""
        if isinstance(finding, Fault):
            where = f" file={_escaped(str(finding.path), ':,')},line={finding.line or 1}"
        print(f"::{level}{where}::{_escaped(str(finding))}", flush=True)


def findings_of(error: InfersweepError) -> Sequence[Fault | str]:
    return error.faults if isinstance(error, InputError) else [str(error)]


@contextmanager
def showing_refusal(heading: str) -> Iterator[None]:
    """Put an error where people look first: into the run's summary, and its annotations."""
    try:
        yield
    except InfersweepError as error:
        annotate("error", findings_of(error))
        add_summary(f"### {heading}\n\n{as_markdown([Code(str(error)[:20_000])])}")
        raise


@contextmanager
def optional(what: str) -> Iterator[None]:
    """For a courtesy, such as a comment, that must not cost a sweep."""
    try:
        yield
    except InfersweepError as error:
        warn(f"could not {what}: {error}")
