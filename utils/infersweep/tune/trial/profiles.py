"""A short profile from the middle of a warm window, by PyTorch or Nsight Systems, and where its GPU time goes."""

import re
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from infersweep.core import children
from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.core.files import read_json
from infersweep.core.job import Job
from infersweep.core.stored import digest
from infersweep.engines.templates import literal, render
from infersweep.launch.base import launch_of
from infersweep.loadgen.endpoint import Endpoint
from infersweep.tune.search.trials import TrialSpec
from infersweep.tune.trial.planner import TrialPlanner
from infersweep.workloads.measurer import Target

_CAPTURE_S = 2
_WRITING_S = 1800  # stopping a profiler writes out its trace


def trace_folder(trial_folder: Path) -> Path:
    return trial_folder.absolute() / "profile"


class Capture:
    def __init__(self, planner: TrialPlanner, trial_folder: Path) -> None:
        self._planner, self._folder = planner, trace_folder(trial_folder)
        self._nsys = planner.task.scope.profile == "nsys"
        self._session = f"infersweep-{digest(str(self._folder))[:12]}"

    def job(self, order: TrialSpec) -> Job:
        """The trial's job, with the engine ready to be profiled."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if not self._nsys:
            recipe = render(self._planner.tuning["torch-profile"], {"trace_dir": literal(str(self._folder))})
            return self._planner.job(order, recipe)
        launch = launch_of(job := self._planner.job(order))
        nsys = ("nsys", "launch", f"--session-new={self._session}", "--trace=cuda", "--cuda-graph-trace=node")
        servers = tuple(replace(server, argv=(*nsys, *server.argv)) for server in launch.servers)
        return replace(job, launch=replace(launch, servers=servers))

    def record(self, target: Target, ended: threading.Event) -> None:
        """For two seconds, or until the window has `ended`."""
        self._switch(target, "start")
        ended.wait(_CAPTURE_S)
        self._switch(target, "stop")

    def _switch(self, target: Target, verb: str) -> None:
        if self._nsys:
            output = [f"--output={self._folder / 'capture'}", "--force-overwrite=true", "--export=sqlite"]
            argv = ["nsys", verb, f"--session={self._session}", *(output if verb == "start" else [])]
            children.run(argv, timeout_s=_WRITING_S)
            return
        endpoint = Endpoint.parse(target.url, "/", api_key=target.api_key)
        if endpoint.fetch("POST", f"/{verb}_profile", _WRITING_S).status != HTTPStatus.OK:
            raise InfersweepError(f"POST /{verb}_profile failed")


# The first match wins: expert kernels are matrix products too, and some collectives are fused with a norm.
_CLASSES = {
    "all-to-all": r"all_?to_?all|deep_?ep|sendrecv|internode|intranode",
    "collectives": r"[nr]ccl|all_?reduce|all_?gather|reduce_?scatter|cross_device_reduce",
    "experts": r"moe|expert|grouped_?gemm",
    "attention": r"att(entio)?n|flash(?!infer)|fmha|\bmla|_mla|paged|batch(prefill|decode)",
    "matmul": r"gemm|gemv|matmul|mul_mat|cutlass|nvjet|xmma|cijk_",
    "sampling": r"sampl|top_?[kp]|argmax",
}
_NSYS_KERNELS = """
    SELECT value, start, end, deviceId FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON demangledName = StringIds.id
"""


class _Kernel(NamedTuple):
    name: str
    start: float
    end: float
    device: object


@dataclass(frozen=True)
class Profile:
    shares: dict[str, float]  # of kernel time, by class
    idle_share: float  # of the capture, in which a GPU ran no kernel
    hottest: str
    hottest_share: float


def _torch_kernels(path: Path) -> Iterator[_Kernel]:
    trace = read_json(path)
    try:
        for event in trace["traceEvents"] if isinstance(trace, dict) else trace:
            if str(event.get("cat")).lower() == "kernel":
                start = float(event["ts"])
                yield _Kernel(str(event["name"]), start, start + float(event["dur"]), (path, event.get("pid")))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(Fault(path, None, "is not a PyTorch profiler trace")) from None


def _nsys_kernels(path: Path) -> Iterator[_Kernel]:
    try:
        with closing(sqlite3.connect(path)) as database:
            yield from map(_Kernel._make, database.execute(_NSYS_KERNELS))
    except sqlite3.Error as error:
        raise InputError(Fault(path, None, f"holds no CUDA kernels ({error})")) from None


def _idle_share(kernels: Sequence[_Kernel]) -> float:
    """Streams overlap, so busy time is the union of each device's kernels."""
    reached: dict[object, float] = {}
    began: dict[object, float] = {}
    idle = 0.0
    for kernel in sorted(kernels, key=lambda kernel: kernel.start):
        began.setdefault(kernel.device, kernel.start)
        idle += max(0, kernel.start - reached.get(kernel.device, kernel.start))
        reached[kernel.device] = max(kernel.end, reached.get(kernel.device, kernel.end))
    return idle / sum(reached[device] - began[device] for device in began)


def read_profile(folder: Path) -> Profile | None:
    """From every trace in a folder; None where they hold no GPU kernel."""
    kernels = [kernel for path in sorted(folder.rglob("*.sqlite")) for kernel in _nsys_kernels(path)]
    kernels += [kernel for path in sorted(folder.rglob("*.trace.json*")) for kernel in _torch_kernels(path)]
    by_name: dict[str, float] = defaultdict(float)
    for kernel in kernels:
        by_name[kernel.name] += kernel.end - kernel.start
    if (total := sum(by_name.values())) <= 0:
        return None
    shares: dict[str, float] = defaultdict(float)
    for name, time in by_name.items():
        found = (kind for kind, pattern in _CLASSES.items() if re.search(pattern, name, re.IGNORECASE))
        shares[next(found, "other")] += time / total
    hottest = max(by_name, key=by_name.__getitem__)
    return Profile(dict(shares), _idle_share(kernels), hottest[:120], by_name[hottest] / total)
