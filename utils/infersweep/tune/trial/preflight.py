"""What must hold before a GPU minute is spent. `tune doctor` shows it, and every run and resume repeats it."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from itertools import combinations
from pathlib import Path
from typing import Literal

from infersweep.core.errors import InfersweepError
from infersweep.core.http import KEY_ADVICE, fetch, users_key
from infersweep.core.messages import count, warn
from infersweep.core.point import Parallelism, hardware_of
from infersweep.core.privacy import scrub
from infersweep.engines.templates import render
from infersweep.gpu.idle import occupant
from infersweep.launch.endpoint import EndpointLauncher
from infersweep.launch.process import ProcessLauncher
from infersweep.loadgen.tokenizer import load_tokenizer
from infersweep.projection.gpus import GIB, bits_of, find_gpu
from infersweep.tune.search.goal import ENERGIES
from infersweep.tune.search.space import Family
from infersweep.tune.task import private_paths
from infersweep.tune.trial.discovery import check_names, discover, read_options
from infersweep.tune.trial.observer import read_questions
from infersweep.tune.trial.options import HelpOption
from infersweep.tune.trial.planner import quantize_variables
from infersweep.tune.trial.profiles import has_nsys
from infersweep.tune.trial.quantize import quantize_argv
from infersweep.tune.trial.sizing import sizing_of
from infersweep.tune.trial.target import TuningTarget

_Status = Literal["ok", "warning", "fault"]
_Answer = tuple[_Status, str] | None  # None where the check does not apply


@dataclass(frozen=True)
class PreflightCheck:
    name: str
    status: _Status
    detail: str


class Preflight:
    def __init__(self, target: TuningTarget, *, for_doctor: bool = False, searching: bool = True) -> None:
        check_names(target.planner)
        self._searching = searching
        self._target, self._task, self._for_doctor = target, target.task, for_doctor
        self._on_this_host = isinstance(target.launcher, ProcessLauncher)
        self._on_cpu = hardware_of(target.planner.point.runner) == "cpu"
        self.options: list[HelpOption] = []

    def checks(self) -> Iterator[PreflightCheck]:
        steps: dict[str, Callable[[], _Answer]] = {"model": self._model, "tokenizer": self._tokenizer}
        if self._task.engine.external_url:
            steps |= {"server": self._server}
        else:
            steps |= {
                "GPUs": self._gpus,
                "interconnect": self._interconnect,
                "memory": self._memory,
                "engine": self._engine,
            }
            steps |= {"profiler": self._profiler, "quantiser": self._quantizer, "idle": self._idle}
        steps |= {"quality set": self._quality, "power": self._power, "budget": self._budget}
        for name, step in steps.items():
            try:
                answer = step()
            except InfersweepError as error:
                answer = "fault", str(error)
            if answer:
                yield PreflightCheck(name, *answer)

    def _model(self) -> _Answer:
        weights, shape = self._target.planner.weights, self._target.model.shape
        if self._on_this_host and Path(weights).is_absolute() and not Path(weights).exists():
            return "fault", f"{weights} does not exist; check --model or model.path"
        if not shape and (self._task.engine.external_url or self._on_cpu or self._task.workload.images):
            return None  # there is no KV cache of ours to size
        if not shape:
            return "warning", f"{self._target.model.why_no_shape}, so its memory is not checked"
        experts = f", {shape.experts} experts" if shape.is_moe else ""
        return "ok", f"{shape.params / 1e9:.3g}B parameters, {shape.layers} layers, {shape.kv_heads} KV heads{experts}"

    def _tokenizer(self) -> _Answer:
        load = self._target.planner.job().points[0].load
        if self._task.workload.images or (load.prompt_format == "ids" and not load.chat_template):
            return None
        try:
            load_tokenizer(load.tokenizer or self._task.model.path)
        except InfersweepError as error:
            offline = "" if self._task.scope.download else "downloads are off until scope.download is true: "
            return "fault", f"{offline}{error}"
        return "ok", "it loads"

    def _server(self) -> _Answer:
        url = EndpointLauncher(self._task.engine.external_url or "").url
        answer = fetch(f"{url}/v1/models", api_key=users_key(url))
        if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return "fault", f"{url} gives {answer}; {KEY_ADVICE}"
        return ("ok", f"{url} answers") if answer.status else ("fault", f"{url} gives {answer}; start the server first")

    def _gpus(self) -> _Answer:
        target, asked = self._target, self._target.planner.point.runner
        if self._on_cpu and not self._on_this_host:
            return "warning", "the task is for the CPU, and counts no GPU-hours; if the fleet has GPUs, pass --gpu-type"
        if self._on_cpu:
            advice = "if this host has GPUs, check PATH and the *_VISIBLE_DEVICES variables"
            return ("warning", f"tuning on the CPU; {advice}") if self._for_doctor else None
        if not (gpus := target.gpus):
            if self._on_this_host and find_gpu(asked):
                return "fault", (
                    f"no accelerator was found for {asked}; check PATH, CUDA_VISIBLE_DEVICES and "
                    "ROCR_VISIBLE_DEVICES, choose a --fleet, or pass --gpu-type cpu"
                )
            return None
        if len(gpus.devices) < (needed := target.planner.point.deployment.gpus):
            visible = f"{len(gpus.devices)} of {len(gpus.installed)} are visible"
            return "fault", f"the layout needs {count(needed, 'GPU')}, and {visible}; check *_VISIBLE_DEVICES"
        seen = f"{len(gpus.devices)} x {gpus.devices[0].name}, driver {gpus.driver}"
        if find_gpu(asked) != find_gpu(gpus.devices[0].name):
            return "warning", f"{seen}, where the task says {asked}; results will be labelled {asked}"
        return "ok", seen

    def _interconnect(self) -> _Answer:
        if not self._for_doctor or not (gpus := self._target.gpus) or len(gpus.devices) < 2:
            return None
        links = defaultdict(list)
        for first, second in combinations(gpus.devices, 2):
            links[first.link_to(second) or "a link that the driver does not name"].append(
                f"{first.index}-{second.index}"
            )
        if len(links) == 1:
            return "ok", f"all {len(gpus.devices)} GPUs are joined by {next(iter(links))}"
        return "ok", "; ".join(f"{link} joins {', '.join(pairs)}" for link, pairs in links.items())

    def _idle(self) -> _Answer:
        """A run leaves this to the launcher, which waits for GPUs that are just being freed, before every boot."""
        if not self._for_doctor or not (gpus := self._target.gpus):
            return None
        devices = gpus.devices[: self._target.planner.point.deployment.gpus]
        busy = [f"{device} is busy: {found}" for device in devices if (found := occupant(device))]
        return ("fault", "; ".join(busy)) if busy else ("ok", "nothing else is on the GPUs")

    def _memory(self) -> _Answer:
        target, layout = self._target, self._target.planner.point.deployment.topology
        scheme = wanted.scheme if (wanted := self._task.model.quantize) else None
        if not isinstance(layout, Parallelism) or not (sizing := sizing_of(target, precision=scheme)):
            return None
        conc, choices = target.planner.point.conc, ", ".join(map(str, sizing.workable))
        if layout.tp in sizing.workable:
            room = sizing.fits[layout.tp].max_requests
            return "ok" if room >= conc else "warning", f"tp {layout.tp} holds {room:,} requests, and conc is {conc}"
        if layout.tp not in sizing.fits:
            return "fault", f"tp {layout.tp} is not legal for this model on these GPUs; choose from {choices or 'none'}"
        smaller = "fp8" if bits_of(self._task.model.precision) > 8 else "fp4"
        advice = f"choose tp from {choices}" if choices else f"use more GPUs, or evaluate an {smaller} checkpoint"
        needed = sizing.fits[layout.tp].weight_bytes / GIB
        return "fault", f"at tp {layout.tp}, {needed:.1f} GiB of weights a GPU leave no room for a request; {advice}"

    def _engine(self) -> _Answer:
        target = self._target
        target.planner.servers({})
        if self._task.model.draft_acceptance and "acceptance-length" not in target.planner.engine.settings:
            return (
                "fault",
                f"{self._task.engine.framework} cannot force an acceptance; give workload.dataset_path instead",
            )
        if not self._searching:
            return None
        self.options = read_options(target)
        # Discovery refuses a bad value of the task, which must not wait until the baseline has been paid for.
        tunable = discover(target, self.options, {}, list(Family)).parameters
        version = target.launcher.environment(target.planner.job()).engine_version or "(version unknown)"
        found = f"{count(len(self.options), 'flag')}, {count(len(tunable), 'parameter')} to tune"
        return "ok", f"{self._task.engine.framework} {version}, {found}"

    def _profiler(self) -> _Answer:
        if not (profiler := self._task.scope.profile) or profiler == "none":
            return None
        if self._target.planner.engine.task:
            return (
                "fault",
                f"{self._task.engine.framework} serves nothing, and cannot be profiled; remove scope.profile",
            )
        if profiler == "nsys" and not has_nsys(self._target):
            return "fault", "nsys is not on the engine's PATH; install Nsight Systems there, or remove scope.profile"
        if profiler == "torch" and "torch-profile" not in self._target.planner.tuning:
            return "fault", f"{self._task.engine.framework} cannot write a PyTorch trace; use nsys, or no profile"
        return "ok", profiler

    def _quantizer(self) -> _Answer:
        if not (wanted := self._task.model.quantize):
            return None
        how, framework = self._target.planner.tuning.get("quantize"), self._task.engine.framework
        excludes = how and ("exclude" in how or render(how.get("excludes", False), quantize_variables(wanted)))
        if not how or (wanted.exclude and not excludes) or (wanted.kv_dtype and "kv-flags" not in how):
            return "fault", f"{framework} cannot quantise like this; tune a checkpoint that is quantised already"
        argv = quantize_argv(self._target.planner, wanted, "")
        if argv and not (shutil.which(argv[0]) and Path(self._target.planner.weights).exists()):
            return "fault", f"quantising needs {argv[0]} on PATH, and the weights on this host"
        return "ok", f"{wanted.scheme} by {argv[0] if argv else framework}"

    def _quality(self) -> _Answer:
        quality = self._task.search.quality
        return ("ok", count(len(read_questions(Path(quality.set))), "question")) if quality else None

    def _power(self) -> _Answer:
        """An SLO that is not measured is not met, so the whole budget would buy nothing."""
        asked = [name for name in (self._task.objective.metric, *self._task.slo) if name in ENERGIES]
        if asked and (self._task.engine.external_url or self._on_cpu):
            return "fault", f"{asked[0]} is measured only on the GPUs of an engine that the tuner starts; remove it"
        return None

    def _budget(self) -> _Answer:
        task = self._task
        least_s = task.least_trials * task.search.window_s
        if task.mode == "shadow" or least_s <= task.budget.max_hours * 3600:
            return None
        windows = f"{count(task.least_trials, 'window')} of {task.search.window_s:g} s"
        return "warning", f"{task.budget.max_hours:g} h is less than the {windows} that a gain takes; raise --max-hours"


def require(target: TuningTarget, searching: bool = True) -> list[HelpOption]:
    """The installed engine's flags, once nothing stands in the way."""
    preflight = Preflight(target, searching=searching)
    checks = list(preflight.checks())
    if faults := [f"{check.name}: {check.detail}" for check in checks if check.status == "fault"]:
        raise InfersweepError("\n".join(faults))
    for check in checks:
        if check.status == "warning":
            warn(scrub(f"{check.name}: {check.detail}", private_paths(target.task, target.planner.weights)))
    return preflight.options
