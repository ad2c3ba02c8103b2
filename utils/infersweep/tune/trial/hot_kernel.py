"""The kernel that a profile shows to matter, with what somebody needs in order to work on it."""

import re
from dataclasses import dataclass, replace

from infersweep.formats.fields import Json
from infersweep.formats.kernel_trace import Profile, class_of
from infersweep.projection.shapes import decoder_config
from infersweep.tune.search.space import Setting
from infersweep.tune.trial.target import TuningTarget

# The keys of a model's config that size each class of kernels. A trace of CUDA graphs holds no shapes of its own.
_SIZED_BY = {
    "experts": r"hidden_size|.*intermediate_size|(n|num)_.*experts.*",
    "attention": r".*head_dim|num_.*_heads|.*_lora_rank|sliding_window|index_topk",
    "sampling": r"vocab_size",
}
_OTHERS_SIZED_BY = r"hidden_size|intermediate_size|vocab_size|head_dim|num_.*_heads"
_WARM_LAUNCHES = 1000


@dataclass(frozen=True)
class HotKernel:
    name: str
    kind: str
    share: float  # of GPU time
    shapes: Json  # the whole model's sizes, how they are split, and the batch
    command: str  # profiles that kernel alone


def share_of(profile: Profile, name: str) -> float | None:
    """The GPU time of a class of kernels, or of the listed ones with this in their names."""
    if name in profile.shares:
        return profile.shares[name]
    return sum(share for kernel, share in profile.kernels.items() if name in kernel) or None


def _function_of(kernel: str) -> str:
    """A trace gives a C++ kernel with its namespaces, template arguments and signature."""
    head = re.split(r"[<(]", kernel.replace("(anonymous namespace)", ""))[0]
    return next(reversed(re.findall(r"\w+", head)), kernel)


def _shapes(target: TuningTarget, setting: Setting, kind: str) -> Json:
    sizes = decoder_config(target.model.config)
    point, workload = target.planner.point_for(setting), target.task.workload
    pattern, layout = _SIZED_BY.get(kind, _OTHERS_SIZED_BY), point.deployment.topology.roles[-1].parallelism
    return {key: value for key, value in sizes.items() if type(value) is int and re.fullmatch(pattern, key)} | {
        "precision": point.deployment.precision,
        "layout": str(layout),
        "decode_batch": point.conc,
        "prompt_tokens": workload.isl,
        "context_tokens": workload.isl + workload.osl,
    }


def hot_kernel(target: TuningTarget, setting: Setting, profile: Profile) -> HotKernel:
    """The hottest of those that the task's `kernel.name` names, else of all."""
    wanted = target.task.kernel.name or ""
    name = next((each for each in profile.kernels if wanted in each or wanted == class_of(each)), profile.hottest)
    server, function = next(each for each in target.planner.servers(setting) if each.gpus), _function_of(name)
    if target.variables(setting)["vendor"] == "amd":
        profiler = ["rocprof-compute", "profile", "--name", "kernel", "--kernel", function, "--"]
    else:
        profiler = [
            "ncu",
            "--target-processes",
            "all",
            "--kernel-name",
            function,
            "--set",
            "full",
            "--export",
            "kernel",
        ]
        profiler += ["--launch-skip", str(_WARM_LAUNCHES), "--launch-count", "10"]
    command = replace(server, argv=(*profiler, *server.argv)).command
    share = profile.kernels.get(name, profile.hottest_share)
    return HotKernel(name, class_of(name), share, _shapes(target, setting, class_of(name)), command)
