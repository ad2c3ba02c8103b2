"""Finding why a server failed: the first real error in its whole log, by the patterns of its engine's file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from infersweep.core.messages import plain
from infersweep.core.result import Reason
from infersweep.core.schema import structure
from infersweep.core.secrets import redact
from infersweep.core.yamlfile import read_yaml
from infersweep.engines.engine import BUILTIN_FOLDER, FailureSection

WORKER_DIED = "worker_died"
OUT_OF_MEMORY_CAUSES = ("gpu_out_of_memory", "host_out_of_memory")
_COMMON = BUILTIN_FOLDER / "common" / "failures.yaml"
_READ_CHARACTERS = 4000  # of one line; the rest is a dump of a request or of the engine's settings
_KEPT_CHARACTERS = 500
# The first of these on a line says whether it is an error. TensorRT-LLM writes [W], and PyTorch's C++ [W1230 ...
_LEVEL = re.compile(
    r"(?P<mild>\b(DEBUG|INFO|WARN|WARNING)\b|[Ww]arning:|\[[DIW](\]|\d+ ))"
    r"|\b(ERROR|CRITICAL|FATAL)\b|(Error|Exception):"
)
_FRAME = re.compile(r'File ".*", line \d+')


@dataclass(frozen=True)
class FailureCause:
    code: str
    summary: str
    patterns: tuple[re.Pattern[str], ...]
    advice: str
    symptom: bool  # it follows from other errors, so it is named only where the logs show none of them


@dataclass(frozen=True)
class LoggedError:
    cause: FailureCause
    log: Path
    number: int  # of the line, from 1
    line: str

    def as_reason(self, code: str, seen: str) -> Reason:
        """Build the reason `code`. `seen` is what showed from outside, such as an exit code."""
        cause, advice = self.cause, self.cause.advice
        lines = [f"{cause.summary}: {self.line}", f"  at {self.log}:{self.number}", f"  try: {advice}", f"  {seen}"]
        return Reason(code, "\n".join(lines), cause.code, self.line, advice)


@cache
def _common() -> dict[str, FailureSection]:
    return structure(read_yaml(_COMMON).data, dict[str, FailureSection])


def _cause(code: str, common: FailureSection, own: FailureSection) -> FailureCause:
    return FailureCause(
        code,
        summary=own.summary or common.summary or code.replace("_", " "),
        patterns=tuple(map(re.compile, common.patterns + own.patterns)),
        advice=own.advice or common.advice or "read the log there",
        symptom=bool(common.symptom) if own.symptom is None else own.symptom,
    )


def causes_of(own: Mapping[str, FailureSection]) -> tuple[FailureCause, ...]:
    """Lay an engine's `failures` section on top of what all engines share. Its patterns add to the shared ones."""
    common, empty = _common(), FailureSection()
    codes = [*(code for code in own if code not in common), *common]  # of two on one line, the first is named
    return tuple(_cause(code, common.get(code, empty), own.get(code, empty)) for code in codes)


def _possible_errors(log: Path, start: int) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines from byte `start` on, less warnings, which engines survive, and tracebacks' source."""
    position, in_frame = 0, False
    with suppress(OSError), log.open("rb") as file:
        for number, raw in enumerate(file, start=1):
            if (position := position + len(raw)) <= start:
                continue
            # A progress bar redraws its line after each carriage return, and an error may follow its last state.
            line = plain(raw.rstrip().rpartition(b"\r")[2].decode(errors="replace")[:_READ_CHARACTERS])
            is_source, in_frame = in_frame and "    " in line, bool(_FRAME.search(line))
            if not (is_source or in_frame or ((level := _LEVEL.search(line)) and level["mild"])):
                yield number, line


def find_cause(causes: Sequence[FailureCause], logs: Mapping[Path, int]) -> LoggedError | None:
    """Find the first error that is no mere symptom, else the first symptom. Each log is read from the byte given."""
    symptom = None
    for log, start in logs.items():
        for number, line in _possible_errors(log, start):
            for cause in causes:
                if not (cause.symptom and symptom) and any(pattern.search(line) for pattern in cause.patterns):
                    found = LoggedError(cause, log, number, redact(line).strip()[:_KEPT_CHARACTERS])
                    if not cause.symptom:
                        return found
                    symptom = found
    return symptom


def failure_reason(
    code: str, causes: Sequence[FailureCause], logs: Mapping[Path, int], state: str, exit_summary: str
) -> Reason:
    """Build the reason `code` with its cause. `exit_summary`, `state` with a log's tail, is for want of one."""
    found = find_cause(causes, logs)
    if not found:
        return Reason(code, exit_summary)
    return found.as_reason(code, exit_summary if found.cause.symptom else state)
