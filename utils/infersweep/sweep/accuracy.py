"""Measuring an eval point: a score, held to its threshold."""

from collections.abc import Iterator

from infersweep.core.job import SWEBENCH
from infersweep.core.result import Observation, Reason
from infersweep.core.stats import exceeds_share
from infersweep.core.stored import FORMAT_VERSION, to_plain
from infersweep.evals.lm_eval import Graded, LmEval
from infersweep.evals.programs import Sitting
from infersweep.evals.settings import EvalSettings
from infersweep.evals.swebench import SweBench
from infersweep.evals.thresholds import read_thresholds
from infersweep.results.evals.gate import gate_reasons
from infersweep.sweep.measurer import Target, Task


def _errored(graded: Graded, max_failed_share: float) -> Iterator[Reason]:
    """Such a score says more about the server's health than about the model."""
    for task, answers in graded.answers.items():
        if exceeds_share(answers["errored"], total := sum(answers.values()), max_failed_share):
            errors = "".join(f"; {error}" for error in graded.errors)
            yield Reason("answers_errored", f"{answers['errored']} of {total} {task} problems got no answer{errors}")


class AccuracyMeasurer:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._settings = EvalSettings.of(task.planned.load)
        grader = SweBench if self._settings.task == SWEBENCH else LmEval
        self._grader = grader(self._settings, task.repository, task.launch.context_length)
        self._thresholds = read_thresholds(task.repository, more_tasks=[self._grader.task_name])

    def prepare(self) -> None:
        """The harness loads its own data."""

    def measure(self, target: Target) -> Observation:
        def watch(answered: int) -> bool:
            target.progress(answered, self._settings.limit or 0)
            return target.alive()

        task, planned = self._task, self._task.planned
        launch, root = task.launch, task.repository.root.absolute()
        sitting = Sitting(
            target.url,
            launch.served_model,
            planned.point.conc,
            launch.context_length,
            root,
            task.folder,
            watch,
            target.api_key,
        )
        graded = self._grader.grade(sitting)
        errored = tuple(_errored(graded, planned.load.max_failed_share))
        ours = {"format_version": FORMAT_VERSION, "answers": graded.answers, "reasons": to_plain(errored)}
        ours["short_context"] = self._settings.is_cramped_by(launch.context_length)
        raw = graded.result | {"model_name": planned.point.deployment.model, "infersweep": ours}
        return Observation(raw, gate_reasons(raw, self._thresholds, planned.point.deployment.model_prefix))
