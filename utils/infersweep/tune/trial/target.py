"""What is being tuned: the planner of its trials, and what is known of its model and of where they run."""

import os
from dataclasses import dataclass
from functools import cached_property

import psutil

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.point import hardware_of
from infersweep.formats.fields import Json
from infersweep.gpu.devices import Gpus, detect
from infersweep.launch.base import Launcher
from infersweep.projection.gpus import bits_of, find_gpu
from infersweep.projection.models import find_config, shape_or_reason
from infersweep.projection.shapes import ModelShape, experts_in
from infersweep.sweep.job_executor import launcher_of
from infersweep.sweep.options import RunOptions
from infersweep.tune.search.space import Setting
from infersweep.tune.task import Model, TuneTask
from infersweep.tune.trial.planner import TrialPlanner


@dataclass(frozen=True)
class ModelFacts:
    shape: ModelShape | None
    why_no_shape: str
    is_moe: bool | None  # None where the model's config does not tell
    config: Json

    @classmethod
    def of(cls, model: Model, weights: str) -> "ModelFacts":
        names = weights, model.path, model.tokenizer or "", model.model_class or ""
        has_experts = bool(experts_in(config := find_config(*names)))
        if isinstance(shape := shape_or_reason(*names), str):
            return cls(None, shape, has_experts or None, config)
        return cls(shape, "", has_experts, config)


@dataclass(frozen=True)
class TuningTarget:
    planner: TrialPlanner

    @property
    def task(self) -> TuneTask:
        return self.planner.task

    @cached_property
    def model(self) -> ModelFacts:
        return ModelFacts.of(self.task.model, self.planner.weights)

    @property
    def options(self) -> RunOptions:
        repository, fleet, endpoint = self.planner.repository, self.planner.fleet, self.task.engine.external_url
        return RunOptions(
            repository, fleet, endpoint, quiet=True, report=False, runner_name=None, isolated=self.planner.isolated
        )

    @cached_property
    def launcher(self) -> Launcher:
        launcher = launcher_of(self.planner.job(), self.options)
        if not isinstance(launcher, Launcher):
            raise InfersweepError(f"the fleet {self.planner.fleet} runs a command of its own, which cannot be tuned")
        return launcher

    @cached_property
    def gpus(self) -> Gpus | None:
        """This host's, where the trials will use them."""
        return detect() if self.launcher.local_gpus(self.planner.job()) else None

    def paid_gpus(self, job: Job) -> int:
        return job.deployment.gpus if self.variables({})["vendor"] else 0

    def variables(self, setting: Setting) -> Json:
        """Make the variables for the templates of an engine's `tuning` section."""
        point, workload = self.planner.point_for(setting), self.task.workload
        gpu = None if hardware_of(point.runner) == "cpu" else self.gpus or find_gpu(point.runner)
        known = find_gpu(self.gpus.devices[0].name if self.gpus and self.gpus.devices else point.runner)
        return self.planner.recipe_variables(setting) | {
            "cores": min(len(os.sched_getaffinity(0)), psutil.cpu_count(logical=False) or 1),
            "vendor": gpu and gpu.vendor,
            "architecture": gpu and known and known.architecture,
            "moe": self.model.is_moe,
            "mla": bool(self.model.shape and self.model.shape.mla),
            "fp8": "fp8" in point.deployment.precision,
            "moe_dtype": "fp8_w8a8" if bits_of(point.deployment.precision) == 8 else "auto",
            "isl": workload.isl,
            "osl": workload.osl,
            "prefix_len": workload.prefix_len or int(point.workload.has_sessions),
        }
