"""Where GPU time goes, from the trace of PyTorch's profiler or of Nsight Systems."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import read_json

_TOP_KERNELS, _NAME_LENGTH = 10, 120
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
    kernels: dict[str, float] = field(default_factory=dict)  # the shares of the top ones, by name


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


def class_of(kernel: str) -> str:
    return next((kind for kind, pattern in _CLASSES.items() if re.search(pattern, kernel, re.IGNORECASE)), "other")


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
        shares[class_of(name)] += time / total
    top = sorted(by_name, key=by_name.__getitem__, reverse=True)[:_TOP_KERNELS]
    listed = {name: by_name[name] / total for name in top}
    return Profile(dict(shares), _idle_share(kernels), top[0][:_NAME_LENGTH], listed[top[0]], listed)
