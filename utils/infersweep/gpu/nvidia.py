"""NVIDIA GPUs, through NVML."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pynvml

from infersweep.gpu.devices import (
    Device,
    GpuProcess,
    Gpus,
    GpuState,
    GpuUsage,
    PowerReading,
    apply_visibility,
    query,
    query_mib,
    query_number,
    query_text,
)

_GRACE_SUPERCHIP = re.compile(r"\bG[HB]\d00\b")
# Bits of nvmlClocksEventReasons. The others, such as idling, slow no work down.
_THROTTLES = {0x04: "its power limit", 0x08: "a hardware slowdown", 0x60: "heat", 0x80: "the power supply's brake"}
_P2P_NVLINK, _P2P_OK = 2, 0
# By nvmlGpuTopologyLevel_t.
_PCIE_PATHS = {
    0: "one board",
    10: "one PCIe switch",
    20: "several PCIe switches",
    30: "PCIe through the host bridge",
    40: "PCIe within a NUMA node",
    50: "PCIe across NUMA nodes",
}


def _memory(handle: Any) -> Any:
    # The first version counts the driver's reserve as used: 480 MiB on an idle H100.
    second = query(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2))
    return second or query(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle))


def _process(listed: Any) -> GpuProcess:
    name = query_text(lambda: pynvml.nvmlSystemGetProcessName(listed.pid))
    return GpuProcess(listed.pid, query_mib(lambda: listed.usedGpuMemory), name)


@dataclass(frozen=True)
class _NvidiaDevice(Device):
    handle: Any = field(default=None, compare=False, repr=False)

    def usage(self) -> GpuUsage:
        processes = query(lambda: tuple(map(_process, pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle))))
        return GpuUsage(query_mib(lambda: _memory(self.handle).used), processes)

    def state(self) -> GpuState:
        reasons = int(query_number(lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self.handle)) or 0)
        return GpuState(
            util=query_number(lambda: pynvml.nvmlDeviceGetUtilizationRates(self.handle).gpu, per=100),
            clock_mhz=query_number(lambda: pynvml.nvmlDeviceGetClockInfo(self.handle, pynvml.NVML_CLOCK_SM)),
            max_clock_mhz=query_number(lambda: pynvml.nvmlDeviceGetMaxClockInfo(self.handle, pynvml.NVML_CLOCK_SM)),
            throttled_by=tuple(name for bits, name in _THROTTLES.items() if reasons & bits),
            memory_mib=query_mib(lambda: _memory(self.handle).used),
        )

    def _instant_milliwatts(self) -> object:
        reading = pynvml.nvmlDeviceGetFieldValues(self.handle, [pynvml.NVML_FI_DEV_POWER_INSTANT])[0]
        return reading.value.uiVal if reading.nvmlReturn == pynvml.NVML_SUCCESS else None

    def power(self) -> PowerReading | None:
        if (watts := query_number(self._instant_milliwatts, per=1000)) is not None:
            return PowerReading(watts, "instant")
        # On newer boards this is a one-second average, which trails the load.
        watts = query_number(lambda: pynvml.nvmlDeviceGetPowerUsage(self.handle), per=1000)
        return None if watts is None else PowerReading(watts, "usage")

    def energy_j(self) -> float | None:
        return query_number(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(self.handle), per=1000)

    def temperature_c(self) -> float | None:
        return query_number(lambda: pynvml.nvmlDeviceGetTemperature(self.handle, pynvml.NVML_TEMPERATURE_GPU))

    def link_to(self, other: Self) -> str | None:
        pair = self.handle, other.handle
        if query(lambda: pynvml.nvmlDeviceGetP2PStatus(*pair, _P2P_NVLINK)) == _P2P_OK:
            return "NVLink"
        return query(lambda: _PCIE_PATHS[pynvml.nvmlDeviceGetTopologyCommonAncestor(*pair)])


class _NvidiaGpus(Gpus):
    vendor = "nvidia"

    @property
    def devices(self) -> tuple[Device, ...]:
        return apply_visibility(self.installed, self.environ.get("CUDA_VISIBLE_DEVICES"))

    def visibility(self, devices: Sequence[Device]) -> dict[str, str]:
        # Some engines take only numbers here. In bus order CUDA's numbers are NVML's.
        numbers = ",".join(str(device.index) for device in devices)
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": numbers}


def _device(index: int) -> Device:
    # A board that has fallen off the bus has no handle. It keeps its place, and hides none of the others.
    handle = query(lambda: pynvml.nvmlDeviceGetHandleByIndex(index))
    name = query_text(lambda: pynvml.nvmlDeviceGetName(handle)) or "NVIDIA GPU"
    numa_node = query_number(lambda: pynvml.nvmlDeviceGetNumaNodeId(handle))  # only such GPUs answer, on newer drivers
    return _NvidiaDevice(
        uuid=query_text(lambda: pynvml.nvmlDeviceGetUUID(handle)) or str(index),
        index=index,
        name=name,
        memory_mib=query_mib(lambda: _memory(handle).total),
        partition_mode="MIG" if query(lambda: pynvml.nvmlDeviceGetMigMode(handle)[0]) else None,
        shares_memory=numa_node is not None or bool(_GRACE_SUPERCHIP.search(name)),
        handle=handle,
    )


def open_gpus(environ: Mapping[str, str]) -> Gpus:
    pynvml.nvmlInit()
    installed = tuple(map(_device, range(pynvml.nvmlDeviceGetCount())))
    return _NvidiaGpus(query_text(lambda: pynvml.nvmlSystemGetDriverVersion()), installed, environ)
