"""NVIDIA GPUs, through NVML."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pynvml

from infersweep.core.limits import MIB
from infersweep.gpu.base import Device, Gpus, NoDriverError, Power, Process, Usage, select


def _ask(query: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The answer, or None where this board or driver has none."""
    try:
        return query(*arguments, **options)
    except pynvml.NVMLError:
        return None


def _mib(size: int | None) -> int | None:
    return None if size is None else size // MIB


def _memory(handle: Any) -> Any:
    # The first version counts the driver's reserve as used: 480 MiB on an idle H100.
    second = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle, version=pynvml.nvmlMemory_v2)
    return second or _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)


@dataclass(frozen=True)
class _NvidiaDevice(Device):
    handle: Any = field(default=None, compare=False, repr=False)

    def usage(self) -> Usage:
        memory = _memory(self.handle)
        running = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self.handle) or ()
        processes = tuple(Process(each.pid, _mib(each.usedGpuMemory)) for each in running)
        return Usage(_mib(memory.used) if memory else None, processes)

    def power(self) -> Power | None:
        fields = _ask(pynvml.nvmlDeviceGetFieldValues, self.handle, [pynvml.NVML_FI_DEV_POWER_INSTANT])
        if fields and fields[0].nvmlReturn == pynvml.NVML_SUCCESS:
            return Power(fields[0].value.uiVal / 1000, "instant")
        # On newer boards this is a one-second average, which trails the load.
        milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, self.handle)
        return None if milliwatts is None else Power(milliwatts / 1000, "usage")

    def energy_j(self) -> float | None:
        millijoules = _ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, self.handle)
        return None if millijoules is None else millijoules / 1000

    def temperature_c(self) -> float | None:
        degrees: int | None = _ask(pynvml.nvmlDeviceGetTemperature, self.handle, pynvml.NVML_TEMPERATURE_GPU)
        return degrees


class _NvidiaGpus(Gpus):
    vendor = "nvidia"

    @property
    def devices(self) -> tuple[Device, ...]:
        return select(self.installed, self.environ.get("CUDA_VISIBLE_DEVICES"))

    def visibility(self, devices: Sequence[Device]) -> dict[str, str]:
        # Some engines take only numbers here. In bus order CUDA's numbers are NVML's.
        numbers = ",".join(str(device.index) for device in devices)
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": numbers}


def _device(index: int) -> Device:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory = _memory(handle)
    name = _ask(pynvml.nvmlDeviceGetName, handle) or "NVIDIA GPU"
    return _NvidiaDevice(pynvml.nvmlDeviceGetUUID(handle), index, name, memory and _mib(memory.total), handle=handle)


def open_gpus(environ: Mapping[str, str]) -> Gpus:
    try:
        pynvml.nvmlInit()
        installed = tuple(map(_device, range(pynvml.nvmlDeviceGetCount())))
    except pynvml.NVMLError as error:
        raise NoDriverError(f"NVML: {error}") from None
    return _NvidiaGpus(_ask(pynvml.nvmlSystemGetDriverVersion), installed, environ)
