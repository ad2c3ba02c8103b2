"""Holding what a point says of itself against what its launcher finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.messages import count
from infersweep.core.names import safe_name
from infersweep.core.point import Point, gpu_type_of, hardware_of

CPU = "cpu"
NO_IMAGE = "none"  # what a row names where the engine was a plain process
_RELABEL = "`infersweep run --relabel` measures what is there, and names that in its rows"


def hardware_label(gpu_name: str) -> str:
    return gpu_type_of(gpu_name) or safe_name(gpu_name.lower().replace(" ", ""))


@dataclass(frozen=True)
class FoundLabels:
    """The GPUs and the models that a job would meet. What is not known is not judged."""

    where: str = "this host"
    gpus: Sequence[str] | None = None  # the names of those that it would take; empty on the CPU
    why_no_gpu: str = ""
    other_models: Sequence[str] = ()  # what a server lists that does not list the job's model

    def other_hardware(self, runner: str) -> list[str]:
        """Return the GPU types found, unless they are the label's, or it names neither a known GPU nor the CPU."""
        named = hardware_of(runner)
        if self.gpus is None or not (named == CPU or gpu_type_of(named)):
            return []
        types = set(map(hardware_label, self.gpus)) or {CPU}
        return [] if types == {named} else sorted(types)


def relabelled(point: Point, found: FoundLabels) -> Point:
    """Give a point the names of what was found, as far as one name is true of all of it."""
    hardware, deployment = found.other_hardware(point.runner), point.deployment
    if len(hardware) == 1 and (found.gpus or deployment.gpus == 1):  # figures are divided by the number of GPUs
        point = replace(point, runner=hardware[0], recipe_fingerprint="")
    if len(found.other_models) == 1:
        prefix = safe_name(PurePosixPath(found.other_models[0]).name.lower().replace("_", "-"))
        renamed = replace(deployment, model=found.other_models[0], model_prefix=prefix)
        exp_name = prefix + point.exp_name.removeprefix(deployment.model_prefix)
        point = replace(point, deployment=renamed, exp_name=exp_name, recipe_fingerprint="")
    return point


def require_labels(job: Job, found: FoundLabels) -> None:
    """Refuse a job whose rows would name other GPUs, or another model, than it would measure."""
    point = job.first
    if found.other_hardware(point.runner):
        names = list(found.gpus or ())
        seen = " and ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names)) or found.why_no_gpu
        fault = f'the config\'s runner is "{point.runner}", but for its {count(job.deployment.gpus, "GPU")} '
        fault += f"{found.where} has {seen}; correct `runner`, or run it elsewhere (--fleet, RUNNER_NAME)"
    elif found.other_models:
        fault = f"the config's model is {job.deployment.model}, but {found.where} serves "
        fault += f"{', '.join(found.other_models[:5])}; correct `model`, or if that is its alias there, give it in a "
        fault += "recipe's --served-model-name or the engine file's `served-model`"
    else:
        return
    raise InfersweepError(fault if relabelled(point, found) == point else f"{fault}. {_RELABEL}")
