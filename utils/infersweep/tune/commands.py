"""What `tune` and `demo --tune` share: from a request to a target, and from a session to its printed end."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.privacy import scrub
from infersweep.core.repository import Repository
from infersweep.core.stored import from_plain, to_plain
from infersweep.engines.layers import merged
from infersweep.formats.fields import Json
from infersweep.report.document import Block, as_text
from infersweep.tune.report import publish, summary
from infersweep.tune.search.budget import StopReason
from infersweep.tune.search.confirm import Status
from infersweep.tune.session import TuningFolder
from infersweep.tune.task import TuneTask, private_paths
from infersweep.tune.taskfile import checked_flags, read_task
from infersweep.tune.trial.planner import OFFLINE, VISIBILITY, TrialPlanner
from infersweep.tune.trial.target import TuningTarget
from infersweep.tune.tuner import Tuner, tune


def target_of(task_file: Path | None, overrides: Json, fleet: str | None, repository: Repository) -> TuningTarget:
    task, point = read_task(task_file, overrides, repository)
    if fleet and task.engine.external_url:
        raise UsageError("nothing is started for an external server, so leave out --fleet")
    return TuningTarget(TrialPlanner(task, point, repository, fleet))


def frozen_target(folder: TuningFolder, overrides: Json, fleet: str | None) -> TuningTarget:
    """The session's own task. Flags still apply, so that the session can refuse all but those of the budget."""
    session = folder.session()
    checked_flags(overrides)
    task = from_plain(merged(to_plain(session.task), overrides), TuneTask)
    return TuningTarget(TrialPlanner(task, session.point, Repository(Path(session.repository)), fleet or session.fleet))


def _enter_environment(task: TuneTask) -> None:
    """Make the task's GPU visibility and its ban on downloads hold for this process too."""
    os.environ.update({name: value for name, value in task.env.items() if VISIBILITY.fullmatch(name)})
    os.environ.update({} if task.scope.download else OFFLINE)


@contextmanager
def working_on(target: TuningTarget) -> Iterator[dict[str, str]]:
    """Gives the private paths, and keeps them out of any error."""
    private = private_paths(target.task)
    try:
        _enter_environment(target.task)
        private = private_paths(target.task, target.planner.weights)
        yield private
    except InfersweepError as error:
        scrubbed = InfersweepError(scrub(str(error), private))
        scrubbed.exit_code = error.exit_code
        raise scrubbed from None


def show(data: Json, blocks: Iterable[Block], as_json: bool) -> None:
    sys.stdout.write(json.dumps(data, indent=2) + "\n" if as_json else as_text(blocks))


def run_to_decision(
    target: TuningTarget,
    out: Path,
    *,
    resume: bool = False,
    as_json: bool = False,
    tuner: Callable[[TuningTarget], Tuner] = Tuner,
) -> None:
    """Run a session in `out`, and print how it ended. It is an error if nothing can be recommended."""
    target = TuningTarget(replace(target.planner, folder=out))
    with working_on(target):
        tune(tuner(target), resume=resume)
    folder = TuningFolder(out)
    decision = publish(folder, just_ended=True)
    show(decision, [*summary(decision), f"The full report is {folder.report_file}."], as_json)
    is_answered = decision["stop_reason"] in (StopReason.SHADOW, StopReason.GENERATED) or decision["verdict"]
    if decision["recommendation_status"] == Status.INSUFFICIENT and not is_answered:
        raise InfersweepError(f"nothing can be recommended: {decision['reason']}")


TASK_FILE = Path(__file__).with_name("demo_task.yaml")


def tune_demo(gguf: Path, tokenizer: Path, out: Path) -> None:
    model = {"model": {"path": str(gguf), "tokenizer": str(tokenizer)}}
    # The task's folder has no recipes, so the baseline is llama.cpp's own defaults wherever the command is run.
    target = target_of(TASK_FILE, model, None, Repository(TASK_FILE.parent))
    run_to_decision(target, out)
