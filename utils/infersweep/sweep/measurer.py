"""The seam between the executor and the three kinds of measurement."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from infersweep.core.job import PlannedPoint
from infersweep.core.launch import Launch
from infersweep.core.repository import Repository
from infersweep.core.result import Observation


@dataclass(frozen=True)
class Task:
    """One repeat of one point."""

    planned: PlannedPoint
    repeat: int
    launch: Launch  # with --endpoint it has no servers
    repository: Repository
    folder: Path  # the job's own, for this task's files
    name: str  # unique in the folder: RESULT_FILENAME, marked with the repeat after the first
    nonce: str = ""  # set where the server outlives the run, and may still cache the prompts of an earlier one

    @property
    def salt(self) -> str:
        """What makes this task's prompts differ from every other's."""
        return f"{self.planned.fingerprint}/{self.repeat}{self.nonce}"


@dataclass(frozen=True)
class Target:
    """A deployment that is ready."""

    url: str
    alive: Callable[[], bool]  # ask about once a second, and give up at once when it says no
    progress: Callable[[int, int], None]  # done and total, in any unit; a total of 0 is unknown
    engine_url: str | None = None  # where the metrics are, if not at `url`
    api_key: str | None = None  # the job's own, or "" for none; None is the user's OPENAI_API_KEY


class Measurer(Protocol):
    """Made from a Task before the boot. Making one raises InfersweepError for what could never be measured."""

    def prepare(self) -> None:
        """Slow work that needs no server, such as making prompts. It may run in a thread while the engine boots."""

    def measure(self, target: Target) -> Observation:
        """Warm up and measure. The raw result's `benchmark_{start,end}_time_unix` are the power window."""
