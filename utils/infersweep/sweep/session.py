"""What the jobs of one run share, and how one job turns what it saw into results."""

import socket
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from infersweep.core.job import Job, PlannedPoint
from infersweep.core.names import result_name
from infersweep.core.result import Environment, Observation, Reason, Result
from infersweep.core.secrets import redact
from infersweep.core.version import __version__
from infersweep.engines.catalog import Catalog
from infersweep.launch.base import Site
from infersweep.launch.inputs import Inputs
from infersweep.sweep.ledger import Ledger, Turn
from infersweep.sweep.options import RunOptions
from infersweep.sweep.progress import Progress


@dataclass(frozen=True)
class Session:
    options: RunOptions
    ledger: Ledger
    progress: Progress
    cancel: threading.Event

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog.load(self.options.repository)


@dataclass
class JobRecorder:
    job: Job
    session: Session
    environment: Environment  # fuller after the first boot, which downloads the image and the model
    gpus: tuple[str, ...] | None = None  # those that --parallel chose
    inputs: Inputs | None = None

    @property
    def full_environment(self) -> Environment:
        """The launcher's environment, with all that the job reads."""
        return replace(self.environment, inputs=self.inputs.identities() if self.inputs else {})

    @property
    def folder(self) -> Path:
        return self.session.ledger.folder.job_folder(self.job.id)

    @property
    def runner_name(self) -> str:
        return self.session.options.runner_name or f"{self.environment.fleet}_0"

    def name(self, planned: PlannedPoint) -> str:
        return result_name(planned.point, self.runner_name)

    def new_site(self) -> Site:
        folder = self.session.ledger.folder.new_boot_folder(self.job.id)
        causes = self.session.catalog.causes(self.job.deployment.framework)
        return Site(folder, self.runner_name, self.gpus, self.session.cancel, causes)

    def fail(self, turns: Iterable[Turn], reason: Reason) -> None:
        for turn in turns:
            self.record(turn, Observation(None, (reason,)), {}, {})

    def record(
        self, turn: Turn, seen: Observation, power: dict[str, Any], seconds: dict[str, float], name: str | None = None
    ) -> None:
        result = Result(
            planned=turn.planned,
            repeat=turn.repeat,
            job_id=self.job.id,
            name=name or self.name(turn.planned),
            launch=self.job.launch,
            environment=self.full_environment,
            raw=seen.raw,
            reasons=tuple(replace(reason, detail=redact(reason.detail)) for reason in seen.reasons),
            finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
            host=socket.gethostname(),
            infersweep_version=__version__,
            power=power,
            seconds=seconds,
            shared_host=self.gpus is not None,
            private_paths=self.inputs.private_paths() if self.inputs else {},
        )
        self.session.ledger.record(result)
