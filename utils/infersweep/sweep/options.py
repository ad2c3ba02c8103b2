"""How a plan is to be executed."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from infersweep.core.job import Job, PlannedPoint
from infersweep.core.repository import Repository
from infersweep.core.result import Result, WorkflowRun
from infersweep.workloads.measurer import Measurer, MeasurerTask

# Given a job and the results so far, the points to measure after it. Asking twice gives the same answer.
FollowUp = Callable[[Job, Sequence[Result]], Job | None]


@dataclass(frozen=True)
class RunOptions:
    repository: Repository = field(default_factory=Repository)
    fleet: str | None = None
    endpoint: str | None = None  # a server that we neither start nor stop
    resume: bool = False
    reuse: Sequence[Result] = ()  # finished elsewhere; taken where fingerprint and environment are equal
    require_power: bool = False
    parallel: bool = False
    profile: bool = False
    isolated: bool = False  # the launch holds code that nobody has reviewed
    quiet: bool = False
    report: bool = True
    measurer: Callable[[MeasurerTask], Measurer] | None = None  # replaces the choice by a point's kind
    follow_up: FollowUp | None = None
    # Given a point and the results so far, why it is not worth measuring.
    skip: Callable[[PlannedPoint, Sequence[Result]], str | None] | None = None
    workflow_run: WorkflowRun | None = None
    one_off: str = ""
    runner_name: str | None = field(default_factory=lambda: os.environ.get("RUNNER_NAME") or None)
