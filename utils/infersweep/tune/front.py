"""What the `tune` commands share: from a request to a subject, and from a session to its printed end."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.privacy import scrub
from infersweep.core.repository import Repository
from infersweep.core.stored import from_plain, to_plain
from infersweep.engines.layers import merged
from infersweep.report.document import Block, as_text
from infersweep.tune.conduct import tune
from infersweep.tune.privacy import private_paths
from infersweep.tune.report import publish, summary
from infersweep.tune.rig.subject import Subject
from infersweep.tune.search.confirm import Status
from infersweep.tune.session import TuningFolder
from infersweep.tune.task import TuneTask
from infersweep.tune.taskfile import Data, checked_flags, read_task


def subject_of(task_file: Path | None, overrides: Data, fleet: str | None, repository: Repository) -> Subject:
    task, point = read_task(task_file, overrides, repository)
    if fleet and task.engine.external_url:
        raise UsageError("nothing is started for an external server, so leave out --fleet")
    return Subject(task, point, repository, fleet)


def frozen_subject(folder: TuningFolder, overrides: Data, fleet: str | None) -> Subject:
    """The session's own task. Flags still apply, so that the session can refuse all but those of the budget."""
    session = folder.session()
    checked_flags(overrides)
    task = from_plain(merged(to_plain(session.task), overrides), TuneTask)
    return Subject(task, session.point, Repository(Path(session.repository)), fleet or session.fleet)


@contextmanager
def working_on(subject: Subject) -> Iterator[dict[str, str]]:
    """Gives the private paths, and keeps them out of any error."""
    private = private_paths(subject.task)
    try:
        subject.enter_environment()
        private = private_paths(subject.task, subject.weights)
        yield private
    except InfersweepError as error:
        scrubbed = InfersweepError(scrub(str(error), private))
        scrubbed.exit_code = error.exit_code
        raise scrubbed from None


def show(data: dict[str, Any], blocks: Iterable[Block], as_json: bool) -> None:
    sys.stdout.write(json.dumps(data, indent=2) + "\n" if as_json else as_text(blocks))


def run_to_decision(subject: Subject, *, resume: bool = False, as_json: bool = False) -> None:
    """Ends in an error unless a configuration can be recommended."""
    with working_on(subject):
        tune(subject, resume=resume)
    folder = TuningFolder(subject.folder)
    decision = publish(folder, just_ended=True)
    show(decision, [*summary(decision), f"The full report is {folder.report_file}."], as_json)
    if decision["recommendation_status"] == Status.INSUFFICIENT and decision["stop_reason"] != "shadow":
        raise InfersweepError(f"nothing can be recommended: {decision['reason']}")
