"""Measuring an eval point: a score, held to its threshold."""

import os
from collections.abc import Iterator, Sequence
from typing import ClassVar

from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.core.job import SWEBENCH, Job, PlannedPoint
from infersweep.core.point import Point
from infersweep.core.repository import Repository
from infersweep.core.result import Measurement, Reason
from infersweep.core.stats import exceeds_share
from infersweep.engines.catalog import Catalog
from infersweep.evals.lm_eval import Graded, LmEval
from infersweep.evals.programs import EvalRun
from infersweep.evals.settings import EvalSettings
from infersweep.evals.swebench import SweBench
from infersweep.evals.tasks import EvalTask
from infersweep.evals.thresholds import read_thresholds
from infersweep.formats.eval_folder import EvalFolder, read_eval_result
from infersweep.formats.eval_result import Thresholds, annotated, gate_reasons
from infersweep.formats.external_result import RESULT_MISSING
from infersweep.formats.script_env import needs_modal
from infersweep.workloads.measurer import ExternalOutput, Measurer, MeasurerTask, Target


def _errored(graded: Graded, max_failed_share: float) -> Iterator[Reason]:
    """Void a score with too many unanswered problems, which says more about the server than about the model."""
    for task, answers in graded.answers.items():
        if exceeds_share(answers["errored"], total := sum(answers.values()), max_failed_share):
            errors = "".join(f"; {error}" for error in graded.errors)
            yield Reason("answers_errored", f"{answers['errored']} of {total} {task} problems got no answer{errors}")


class AccuracyMeasurer(Measurer):
    needs: ClassVar = {"lm-eval": "install infersweep[evals] to measure accuracy"}

    def __init__(self, task: MeasurerTask) -> None:
        super().__init__(task)
        self._settings = EvalSettings.of(task.planned.load)
        grader = SweBench if self._settings.task == SWEBENCH else LmEval
        self._grader = grader(self._settings, task.repository, task.launch.context_length)
        self._thresholds = read_thresholds(task.repository, more_tasks=[self._grader.task_name])

    def measure(self, target: Target) -> Measurement:
        task, launch, point = self.task, self.task.launch, self.task.planned.point
        run = EvalRun(
            target.url,
            launch.served_model,
            point.conc,
            launch.context_length,
            task.repository.root.absolute(),
            task.folder,
            lambda answered: target.watch(answered, self._settings.limit or 0),
            target.api_key,
        )
        graded = self._grader.grade(run)
        errored = _errored(graded, task.planned.load.max_failed_share)
        cramped = self._settings.is_cramped_by(launch.context_length)
        raw = annotated(graded.result, point.deployment.model, graded.answers, errored, cramped)
        return Measurement(gate_reasons(raw, self._thresholds, point.deployment.model_prefix), raw=raw)

    @classmethod
    def faults(cls, catalog: Catalog, repository: Repository, points: Sequence[Point]) -> Iterator[Fault]:
        """Check the tasks and the local problems that recipes name."""
        if not (choosers := [recipe for recipe in catalog.recipes if "evals" in recipe.sections]):
            return
        for settings, point in {EvalSettings.of(catalog.render(point).load): point for point in points[::-1]}.items():
            try:
                EvalTask.find(settings, repository)
            except InputError as error:
                yield from error.faults
            except InfersweepError as error:
                matching = [recipe for recipe in catalog.recipes_of(point) if recipe in choosers]
                yield Fault(matching[-1].source, None, str(error))

    @classmethod
    def unheeded_settings(cls, job: Job, by_script: bool) -> tuple[list[str], list[str]]:
        evals, scripts_task = job.points[0].load.evals, os.environ.get("EVAL_TASKS_DIR") or "gsm8k"
        defining = ["evals.data"] if "data" in evals else []
        if evals.get("task", scripts_task) != scripts_task and not needs_modal(job):
            defining.append("evals.task")
        return defining, [f"evals.{key}" for key in evals if key not in ("task", "data", "limit", "swebench-gen-mode")]

    @classmethod
    def read_external(cls, planned: PlannedPoint, output: ExternalOutput) -> Measurement:
        point = planned.point
        if not (path := EvalFolder.read(output.folder).newest().get(point.conc)):
            return Measurement((Reason(RESULT_MISSING, f"no score was left for concurrency {point.conc}"),))
        raw = read_eval_result(path)
        return Measurement(gate_reasons(raw, Thresholds.of(output.repository), point.deployment.model_prefix), raw=raw)


MEASURER = AccuracyMeasurer
