"""NVIDIA GPUs, through NVML."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pynvml

from infersweep.gpu.base import Device, Gpus, Power, Process, Usage, ask, ask_mib, ask_number, ask_text, select

_GRACE_SUPERCHIP = re.compile(r"\bG[HB]\d00\b")


def _memory(handle: Any) -> Any:
    # The first version counts the driver's reserve as used: 480 MiB on an idle H100.
    second = ask(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2))
    return second or ask(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle))


def _process(listed: Any) -> Process:
    name = ask_text(lambda: pynvml.nvmlSystemGetProcessName(listed.pid))
    return Process(listed.pid, ask_mib(lambda: listed.usedGpuMemory), name)


@dataclass(frozen=True)
class _NvidiaDevice(Device):
    handle: Any = field(default=None, compare=False, repr=False)

    def usage(self) -> Usage:
        processes = ask(lambda: tuple(map(_process, pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle))))
        return Usage(ask_mib(lambda: _memory(self.handle).used), processes)

    def _instant_milliwatts(self) -> object:
        reading = pynvml.nvmlDeviceGetFieldValues(self.handle, [pynvml.NVML_FI_DEV_POWER_INSTANT])[0]
        return reading.value.uiVal if reading.nvmlReturn == pynvml.NVML_SUCCESS else None

    def power(self) -> Power | None:
        if (watts := ask_number(self._instant_milliwatts, per=1000)) is not None:
            return Power(watts, "instant")
        # On newer boards this is a one-second average, which trails the load.
        watts = ask_number(lambda: pynvml.nvmlDeviceGetPowerUsage(self.handle), per=1000)
        return None if watts is None else Power(watts, "usage")

    def energy_j(self) -> float | None:
        return ask_number(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(self.handle), per=1000)

    def temperature_c(self) -> float | None:
        return ask_number(lambda: pynvml.nvmlDeviceGetTemperature(self.handle, pynvml.NVML_TEMPERATURE_GPU))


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
    # A board that has fallen off the bus has no handle. It keeps its place, and hides none of the others.
    handle = ask(lambda: pynvml.nvmlDeviceGetHandleByIndex(index))
    name = ask_text(lambda: pynvml.nvmlDeviceGetName(handle)) or "NVIDIA GPU"
    numa_node = ask_number(lambda: pynvml.nvmlDeviceGetNumaNodeId(handle))  # only such GPUs answer, on newer drivers
    return _NvidiaDevice(
        uuid=ask_text(lambda: pynvml.nvmlDeviceGetUUID(handle)) or str(index),
        index=index,
        name=name,
        memory_mib=ask_mib(lambda: _memory(handle).total),
        partition_mode="MIG" if ask(lambda: pynvml.nvmlDeviceGetMigMode(handle)[0]) else None,
        shares_memory=numa_node is not None or bool(_GRACE_SUPERCHIP.search(name)),
        handle=handle,
    )


def open_gpus(environ: Mapping[str, str]) -> Gpus:
    pynvml.nvmlInit()
    installed = tuple(map(_device, range(pynvml.nvmlDeviceGetCount())))
    return _NvidiaGpus(ask_text(lambda: pynvml.nvmlSystemGetDriverVersion()), installed, environ)
