"""What the executor, `check` and `doctor` ask of a workload's measurer."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from infersweep.core.errors import Fault, InfersweepError
from infersweep.core.job import Job, PlannedPoint
from infersweep.core.launch import Launch
from infersweep.core.point import Point
from infersweep.core.progress import Watch
from infersweep.core.repository import Repository
from infersweep.core.result import Measurement
from infersweep.core.workloads import WORKLOADS
from infersweep.engines.catalog import Catalog
from infersweep.loadgen.request_record import RequestRecord


@dataclass(frozen=True)
class MeasurerTask:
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
    watch: Watch
    engine_url: str | None = None  # where the metrics are, if not at `url`
    api_key: str | None = None  # the job's own, or "" for none; None is the user's OPENAI_API_KEY
    saw: Callable[[Sequence[RequestRecord]], None] = lambda _: None  # is told of every request, for the timeline


@dataclass(frozen=True)
class ExternalOutput:
    """What one run of a site's script or of srt-slurm left."""

    folder: Path  # laid out as the checkout was: eval files at its top, `results/` and `LOGS/` below
    results: tuple[Path, ...]  # the files named after RESULT_FILENAME, or srt-slurm's for each concurrency
    repository: Repository


class Measurer(ABC):
    """Measures one task. It is made before the boot, and raises InfersweepError for what could never be measured."""

    needs: ClassVar[Mapping[str, str]] = {}  # for `doctor`: each optional package, with how to get it

    def __init__(self, task: MeasurerTask) -> None:
        self.task = task

    def prepare(self) -> None:  # noqa: B027
        """Do slow work that needs no server, such as making prompts. It may run in a thread during the boot."""

    @abstractmethod
    def measure(self, target: Target) -> Measurement:
        """Warm up and measure."""

    def read_task(self, folder: Path) -> Measurement:
        """Judge what an engine left that serves nothing, and measures by itself."""
        raise InfersweepError(f"{self.task.launch.engine} serves nothing, so it cannot run {self.task.planned.point}")

    @classmethod
    def faults(cls, catalog: Catalog, repository: Repository, points: Sequence[Point]) -> Iterable[Fault]:
        """Tell `check` what is wrong with the files and settings that recipes give these points."""
        return ()

    @classmethod
    def download_revision(cls, planned: PlannedPoint) -> str | None:
        """Identify the data that it downloads, which no fingerprint covers."""
        return None

    @classmethod
    def unheeded_settings(cls, job: Job, by_script: bool) -> tuple[list[str], list[str]]:
        """List the recipe's settings that another client cannot be given: those that define the load, and the rest."""
        raise InfersweepError(f"only a fleet that infersweep launches itself can measure {job.first.workload}")

    @classmethod
    def read_external(cls, planned: PlannedPoint, output: ExternalOutput) -> Measurement:
        """Judge what another client left of a point. Raises InputError for a result that is malformed."""
        raise NotImplementedError


def _measurer(module: str) -> type[Measurer]:
    measurer: type[Measurer] = importlib.import_module(f"infersweep.workloads.{module}").MEASURER
    return measurer


def measurer_of(point: Point) -> type[Measurer]:
    return _measurer("accuracy" if point.is_eval else point.workload.measurer)


def all_measurers() -> list[type[Measurer]]:
    return [*(_measurer(spec.measurer) for spec in WORKLOADS.values()), _measurer("accuracy")]
