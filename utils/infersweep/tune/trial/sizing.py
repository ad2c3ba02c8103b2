"""Whether the model fits, at each TP size that the GPUs allow."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core.point import Parallelism, hardware_of
from infersweep.projection.gpus import bits_of, find_gpu
from infersweep.projection.memory import MemoryFit, legal_tp_sizes, memory_fit
from infersweep.projection.regime import settings_of_launch, with_launch
from infersweep.projection.types import Regime
from infersweep.tune.search.space import LAYOUT_PARAMETERS, QUANTIZE, Setting
from infersweep.tune.trial.target import TuningTarget

_WEIGHT_FILES = ("*.safetensors", "*.bin")


@dataclass(frozen=True)
class Sizing:
    gpu: str
    memory_bytes: float
    detected: bool  # rather than taken from the catalogue
    measured_weights: bool  # from the checkpoint's files, rather than from its config
    fits: dict[int, MemoryFit]  # by legal TP size

    @property
    def workable(self) -> list[int]:
        return [tp for tp, fit in self.fits.items() if fit.max_requests]


def _checkpoint_bytes(weights: str) -> int | None:
    path = Path(weights)
    if not path.is_absolute():
        return None
    if path.is_file():
        return path.stat().st_size
    sizes = (sum(file.stat().st_size for file in path.glob(pattern)) for pattern in _WEIGHT_FILES)
    return next(filter(None, sizes), None)


def sizing_of(
    target: TuningTarget, other_gpu: str | None = None, precision: str | None = None, setting: Setting | None = None
) -> Sizing | None:
    """None on a CPU, on several nodes, or where the model's config or the GPU's memory is unknown."""
    shape, what, task = target.model.shape, target.planner.point_for(setting or {}).deployment, target.task
    devices = target.gpus.devices if target.gpus and not other_gpu else ()
    known = find_gpu(other_gpu or target.planner.point.runner)
    if devices and (memory_mib := devices[0].memory_mib):
        name, memory_bytes, count = devices[0].name, float(memory_mib << 20), len(devices)
    elif known and (other_gpu or hardware_of(target.planner.point.runner) != "cpu"):
        name, memory_bytes, count = known.name, known.memory_bytes, min(known.node_gpus, 8)
    else:
        return None
    if not shape or not isinstance(layout := what.topology, Parallelism):
        return None
    weights = None if precision else _checkpoint_bytes(target.planner.weights)
    tokens = task.workload.isl + task.workload.osl
    precision = precision or what.precision
    if shape.stored_bits and shape.stored_bits < bits_of(precision):  # a task's default, for a quantised checkpoint
        precision = f"int{shape.stored_bits}"
    kv_dtype = with_launch(Regime(), settings_of_launch(target.planner.rendered({}).launch)).kv_dtype
    fits = {
        tp: memory_fit(
            shape, memory_bytes, replace(layout, tp=tp), precision, tokens, kv_dtype=kv_dtype, weights=weights
        )
        for tp in legal_tp_sizes(shape, math.floor(count / (layout.gpus / layout.tp)))
    }
    return Sizing(name, memory_bytes, bool(devices), weights is not None, fits)


def why_infeasible(target: TuningTarget, setting: Setting) -> str | None:
    """Say why a whole setting is not worth a boot: the engine cannot express it, or it does not fit."""
    if target.task.engine.external_url:
        return None
    if reason := target.planner.rendered(setting).reason:
        return reason
    if not isinstance(layout := target.planner.point_for(setting).deployment.topology, Parallelism):
        return None
    if "ep" in setting and layout.tp * layout.pcp % layout.ep:
        return f"ep {layout.ep} does not divide its {layout.tp * layout.pcp} GPUs"
    if layout.dp_attention and layout.tp == 1:
        return "DP attention needs more than one GPU"
    changed = not setting.keys().isdisjoint(LAYOUT_PARAMETERS)
    sizing = sizing_of(target, precision=str(setting.get(QUANTIZE, "")), setting=setting) if changed else None
    return f"{layout} leaves no memory for a request" if sizing and layout.tp not in sizing.workable else None
