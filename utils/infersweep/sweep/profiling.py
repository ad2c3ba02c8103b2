"""`--profile`: a short trace of each point, taken when its boot has nothing left to measure."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from infersweep.core import stored
from infersweep.core.children import wait_until
from infersweep.core.errors import InfersweepError
from infersweep.core.launch import TRACE_FOLDER
from infersweep.formats.artifacts import PROFILE_PREFIX
from infersweep.formats.kernel_trace import Profile, read_profile
from infersweep.launch.base import Running
from infersweep.workloads.capture import measure_with_capture, switch_torch
from infersweep.workloads.measurer import MeasurerTask, Target, measurer_of

_LONGEST_LOAD_S = 600
_APPEAR_S = 30  # some engines answer before their workers have written
_NAME_WIDTH = 100


def _under_load(task: MeasurerTask, running: Running, target: Target) -> None:
    load = replace(task.planned.load, duration_s=_LONGEST_LOAD_S, num_prompts=None, max_error_pct=0)
    load = load if load.time_scale else replace(load, method="steady")
    with TemporaryDirectory() as folder:  # a measurer's files would replace those of the measurement
        again = replace(
            task, planned=replace(task.planned, load=load), folder=Path(folder), nonce=f"{task.nonce}/profile"
        )
        switch = partial(switch_torch, list(running.metrics_urls))
        measure_with_capture(measurer_of(task.planned.point)(again), target, switch, then_stop=True)


def _keep_traces(boot_folder: Path, kept: Path) -> None:
    def written() -> dict[Path, int]:
        return {path: path.stat().st_size for path in boot_folder.glob(f"launch/*/{TRACE_FOLDER}/*") if path.is_file()}

    sizes: list[dict[Path, int]] = [{}]

    def is_complete() -> bool:
        sizes.append(written())
        return bool(sizes[-1]) and sizes[-3:].count(sizes[-1]) == 3

    if not wait_until(is_complete, _APPEAR_S):
        raise InfersweepError("the engine wrote no trace")
    kept.mkdir(exist_ok=True)
    for path in written():
        if not path.is_symlink():  # a container chooses where that leads on the host
            shutil.copyfile(path, kept / f"{path.parents[1].name}-{path.name}")  # a copy is ours, and not root's
        path.unlink()


def _lines(profile: Profile) -> Iterator[str]:
    classes = sorted(profile.shares.items(), key=lambda pair: -pair[1])
    by_class = ", ".join(f"{name} {share:.0%}" for name, share in classes)
    yield f"  {by_class}; no kernel ran {profile.idle_share:.0%} of the time"
    yield from (f"  {share:6.1%}  {name[:_NAME_WIDTH]}" for name, share in profile.kernels.items())


def take_profile(task: MeasurerTask, running: Running, target: Target, boot_folder: Path) -> str:
    """Return what to tell of it. A profile that fails costs no result."""
    point, kept = task.planned.point, task.folder / f"{PROFILE_PREFIX}{task.name}"
    try:
        _under_load(task, running, target)
        if not task.launch.servers:
            return f"{point} was profiled; the trace is where the server writes it"
        _keep_traces(boot_folder, kept)
        if not (profile := read_profile(kept)):
            raise InfersweepError(f"the trace in {kept} holds no GPU kernel")
    except (InfersweepError, OSError) as error:
        return f"warning: {point} has no profile: {error}"
    stored.save(kept / "kernels.json", "profile", profile)
    return "\n".join([f"Profile of {point}, in {kept}:", *_lines(profile)])
