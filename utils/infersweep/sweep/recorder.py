"""What the jobs of one run share, and how one job turns what it saw into results."""

import socket
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from infersweep.core.job import Job, PlannedPoint
from infersweep.core.progress import Progress
from infersweep.core.result import Environment, Measurement, Power, Reason, Result
from infersweep.core.secrets import redact
from infersweep.core.version import __version__
from infersweep.engines.catalog import Catalog
from infersweep.formats.artifacts import result_name
from infersweep.launch.base import BootContext
from infersweep.launch.inputs import JobInputs
from infersweep.sweep.options import RunOptions
from infersweep.sweep.run_state import Repetition, RunState


@dataclass(frozen=True)
class RunContext:
    options: RunOptions
    state: RunState
    progress: Progress
    cancel: threading.Event

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog.load(self.options.repository)


@dataclass
class JobRecorder:
    job: Job
    run: RunContext
    environment: Environment  # fuller after the first boot, which downloads the image and the model
    gpus: tuple[str, ...] | None = None  # those that --parallel chose
    inputs: JobInputs | None = None

    @property
    def full_environment(self) -> Environment:
        """The launcher's environment, with all that the job reads."""
        return replace(self.environment, inputs=self.inputs.identities() if self.inputs else {})

    @property
    def folder(self) -> Path:
        return self.run.state.folder.job_folder(self.job.id)

    @property
    def runner_name(self) -> str:
        return self.run.options.runner_name or f"{self.environment.fleet}_0"

    def name(self, planned: PlannedPoint) -> str:
        return result_name(planned.point, self.runner_name)

    def new_boot_context(self) -> BootContext:
        folder = self.run.state.folder.new_boot_folder(self.job.id)
        causes = self.run.catalog.causes(self.job.deployment.framework)
        return BootContext(folder, self.runner_name, self.gpus, self.run.cancel, causes)

    def fail(self, repetitions: Iterable[Repetition], reason: Reason) -> None:
        for repetition in repetitions:
            self.record(repetition, Measurement((reason,)), None, {})

    def skips(self, repetition: Repetition) -> bool:
        """Say whether the point is not worth measuring, and record why."""
        if reason := self.run.state.why_skipped(repetition.planned):
            self.fail([repetition], reason)
        return reason is not None

    def record(
        self,
        repetition: Repetition,
        seen: Measurement,
        power: Power | None,
        seconds: dict[str, float],
        name: str | None = None,
    ) -> None:
        reasons = tuple(replace(reason, detail=redact(reason.detail)) for reason in seen.reasons)
        result = Result(
            planned=repetition.planned,
            repeat=repetition.repeat,
            job_id=self.job.id,
            name=name or self.name(repetition.planned),
            launch=self.job.launch,
            environment=self.full_environment,
            measurement=replace(seen, reasons=reasons),
            finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
            host=socket.gethostname(),
            infersweep_version=__version__,
            power=power,
            seconds=seconds,
            shared_host=self.gpus is not None,
            private_paths=self.inputs.private_paths() if self.inputs else {},
            measured_in=self.run.options.workflow_run,
            one_off=self.run.options.one_off,
        )
        self.run.state.record(result)
