"""The check that a job's GPUs are free before it boots."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from infersweep.core.errors import InfersweepError
from infersweep.gpu.devices import Device, GpuProcess, NoDriverError

IDLE_MEMORY_MIB = 500
# A stopped engine with a large model takes several seconds to hand its memory back.
_WAIT_S = 20.0
_WAIT_VARIABLE = "INFERSWEEP_GPU_WAIT_S"
_DEVICE_FILES = {"nvidia": Path("/dev/nvidiactl"), "amd": Path("/dev/kfd")}


class BusyGpuError(InfersweepError):
    """Somebody else is using a GPU that the job needs."""


def _describe(process: GpuProcess) -> str:
    """Name a process and its owner. Its arguments are left out, as they may hold a key."""
    try:
        found = psutil.Process(process.pid)
        facts = [found.name(), f"user {found.username()}"]
    except (psutil.Error, ValueError):
        facts = [*([process.name] if process.name else []), "not visible from here"]
    if process.memory_mib is not None:
        facts.append(f"{process.memory_mib:,} MiB")
    return f"process {process.pid} ({', '.join(facts)})"


def occupant(device: Device) -> str | None:
    """Say what keeps a GPU from being free; None when it is."""
    usage = device.usage()
    if usage.processes:
        return ", ".join(map(_describe, usage.processes))
    if usage.processes is None and usage.memory_mib is None:
        return "its driver tells neither its processes nor its memory, so it counts as taken (check the driver)"
    # Where the kernel keeps pages in a GPU's memory, that counts only for want of a list of processes.
    if (usage.memory_mib or 0) > IDLE_MEMORY_MIB and not (device.shares_memory and usage.processes is not None):
        return f"{usage.memory_mib:,} MiB in use (the limit is {IDLE_MEMORY_MIB}), perhaps by another container"
    return None


def _configured_wait_s() -> float:
    text = os.environ.get(_WAIT_VARIABLE)
    if text and not text.replace(".", "", 1).isdecimal():
        raise InfersweepError(f'{_WAIT_VARIABLE} is "{text}"; set it to a number of seconds')
    return float(text or _WAIT_S)


def _require_whole(devices: Sequence[Device]) -> None:
    """Refuse a partitioned GPU. Figures are per GPU, so eight partitions of one board must not count as eight."""
    if split := next((device for device in devices if device.partition_mode), None):
        cure = "nvidia-smi -mig 0" if split.partition_mode == "MIG" else "amd-smi set --compute-partition SPX"
        raise InfersweepError(
            f"{split} is partitioned ({split.partition_mode}), and a result would count a part of a board as a whole "
            f"GPU; undo that with `{cure}`, or choose other GPUs"
        )


def require_no_unwatched_gpu(vendor: str | None, silence: NoDriverError) -> None:
    """Refuse a host where an engine would find this vendor's GPUs, although its library shows us none."""
    if vendor in _DEVICE_FILES and _DEVICE_FILES[vendor].exists():
        advice = "install the driver's library (for AMD, ROCm's amd-smi-lib), or say `vendor: none` in the fleet"
        raise BusyGpuError(
            f"{_DEVICE_FILES[vendor]} exists, but nothing tells whether its GPUs are free: {silence}; {advice}"
        )


def require_idle(devices: Sequence[Device], wait_s: float | None = None) -> None:
    """Return once every GPU is whole and free, or raise, naming what is on them. It ends no process."""
    _require_whole(devices)
    deadline = time.monotonic() + (_configured_wait_s() if wait_s is None else wait_s)
    while busy := [f"{device} is busy: {found}" for device in devices if (found := occupant(device))]:
        if time.monotonic() >= deadline:
            raise BusyGpuError(f"{'; '.join(busy)}. Stop that work, or choose other GPUs, and run again")
        time.sleep(0.2)
