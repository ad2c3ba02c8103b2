"""AMD GPUs, through AMD SMI."""

import importlib
import io
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from infersweep.core.point import gpu_type_of
from infersweep.gpu.devices import (
    Device,
    GpuProcess,
    Gpus,
    GpuState,
    GpuUsage,
    NoDriverError,
    PowerReading,
    apply_visibility,
    query,
    query_mib,
    query_number,
    query_text,
)

# MI300 and later answer the first, MI200 only the second. In newer releases the third is whichever of them a board has.
_POWER_SENSORS = ("current_socket_power", "average_socket_power", "socket_power")
_PARTITIONED = ("DPX", "TPX", "QPX", "CPX")  # SPX is a whole board
# By PCI device id, a virtual function's second. With an older libdrm their name is "AMD Radeon Graphics".
_INSTINCTS = {
    "MI300X": (0x74A1, 0x74B5),
    "MI325X": (0x74A5, 0x74B9),
    "MI350X": (0x75A0, 0x75B0),
    "MI355X": (0x75A3, 0x75B3),
}
_MISSING_SHORT = 0xFFFF  # power and temperature are 16 bits wide in some releases


def _module_folder(rocm: Path) -> Path:
    """Find ROCm's copy of `amdsmi`. Newer packages keep each release in a folder of its own, such as core-10.2."""
    releases = sorted(rocm.glob("core-*"), key=lambda path: list(map(int, re.findall(r"\d+", path.name))), reverse=True)
    folders = [root / "share" / "amd_smi" for root in (rocm, rocm / "core", *releases)]
    return next((folder for folder in folders if folder.is_dir()), folders[0])


@cache
def _library() -> Any:
    """Import `amdsmi`. ROCm's own copy wins, since it matches the installed C library."""
    folder = str(_module_folder(Path(os.environ.get("ROCM_PATH") or "/opt/rocm")))
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(io.StringIO()):  # it prints there when the C library is missing
            return importlib.import_module("amdsmi")
    except ImportError:
        raise NoDriverError("not installed") from None
    except (OSError, KeyError, AttributeError):
        raise NoDriverError("libamd_smi.so is missing, or of another ROCm release than amdsmi") from None
    finally:
        sys.path.remove(folder)


def _first_reading(readings: Mapping[str, object], keys: Sequence[str]) -> tuple[str, float] | None:
    """Return the first sensor that answers, with its value. One that a board lacks may also read 0."""
    for key in keys:
        if (value := query_number(partial(readings.get, key))) and value != _MISSING_SHORT:
            return key, value
    return None


def _process(handle: Any, listed: Any) -> GpuProcess:
    """Describe a listed process. In early releases the list holds handles rather than the facts."""
    facts = listed if isinstance(listed, dict) else _library().amdsmi_get_gpu_process_info(handle, listed)
    return GpuProcess(
        facts["pid"], query_mib(lambda: facts["memory_usage"]["vram_mem"]), query_text(lambda: facts["name"])
    )


def _vram_mib(handle: Any, key: str, other_call: str) -> int | None:
    smi = _library()
    if (mib := query_mib(lambda: smi.amdsmi_get_gpu_vram_usage(handle)[key], per=1)) is not None:
        return mib
    return query_mib(lambda: getattr(smi, other_call)(handle, smi.AmdSmiMemoryType.VRAM))


@dataclass(frozen=True)
class _AmdDevice(Device):
    handle: Any = field(default=None, compare=False, repr=False)

    def _processes(self) -> tuple[GpuProcess, ...]:
        listed = (_process(self.handle, each) for each in _library().amdsmi_get_gpu_process_list(self.handle))
        # A process that only opened the driver is listed on every GPU, holding no memory there.
        return tuple(process for process in listed if process.memory_mib != 0)

    def usage(self) -> GpuUsage:
        return GpuUsage(_vram_mib(self.handle, "vram_used", "amdsmi_get_gpu_memory_usage"), query(self._processes))

    def state(self) -> GpuState:
        smi = _library()
        clock = query(lambda: dict(smi.amdsmi_get_clock_info(self.handle, smi.AmdSmiClkType.GFX))) or {}
        throttled = query_number(lambda: smi.amdsmi_get_gpu_metrics_info(self.handle)["throttle_status"])
        return GpuState(
            util=query_number(lambda: smi.amdsmi_get_gpu_activity(self.handle)["gfx_activity"], per=100),
            clock_mhz=query_number(lambda: clock.get("clk", clock.get("cur_clk"))),  # its older name
            max_clock_mhz=query_number(lambda: clock["max_clk"]),
            throttled_by=("power or heat",) if throttled else (),
            memory_mib=_vram_mib(self.handle, "vram_used", "amdsmi_get_gpu_memory_usage"),
        )

    def power(self) -> PowerReading | None:
        found = query(lambda: _first_reading(_library().amdsmi_get_power_info(self.handle), _POWER_SENSORS))
        return PowerReading(sensor=found[0], watts=found[1]) if found else None

    def energy_j(self) -> float | None:
        counter = query(lambda: dict(_library().amdsmi_get_energy_count(self.handle))) or {}
        ticks = query_number(lambda: counter.get("energy_accumulator", counter.get("power")))  # its older name
        joules_a_tick = query_number(lambda: counter["counter_resolution"], per=1e6)
        return ticks * joules_a_tick if ticks and joules_a_tick else None

    def _celsius(self, place: str) -> object:
        smi = _library()
        sensor = getattr(smi.AmdSmiTemperatureType, place)
        return smi.amdsmi_get_temp_metric(self.handle, sensor, smi.AmdSmiTemperatureMetric.CURRENT)

    def temperature_c(self) -> float | None:
        places = ("EDGE", "HOTSPOT")  # MI300 has only the second
        found = _first_reading({place: query(partial(self._celsius, place)) for place in places}, places)
        return found[1] if found else None

    def link_to(self, other: Self) -> str | None:
        """Older releases have another enumeration of the links, so a kind is looked up by its name."""
        smi = _library()
        found = query(lambda: smi.amdsmi_topo_get_link_type(self.handle, other.handle)["type"])
        kinds = query(lambda: list(getattr(smi, "AmdSmiLinkType", None) or smi.AmdSmiIoLinkType)) or ()
        name = next((kind.name for kind in kinds if kind == found), "")
        return "xGMI" if "XGMI" in name else "PCIe" if "PCIE" in name else None


class _AmdGpus(Gpus):
    vendor = "amd"

    @property
    def devices(self) -> tuple[Device, ...]:
        # HIP numbers only what the ROCr runtime below it leaves.
        left = apply_visibility(self.installed, self.environ.get("ROCR_VISIBLE_DEVICES"))
        return apply_visibility(
            left, self.environ.get("HIP_VISIBLE_DEVICES") or self.environ.get("CUDA_VISIBLE_DEVICES")
        )

    def visibility(self, devices: Sequence[Device]) -> dict[str, str]:
        all_left = ",".join(map(str, range(len(devices))))
        return {
            "ROCR_VISIBLE_DEVICES": ",".join(str(device.index) for device in devices),
            "HIP_VISIBLE_DEVICES": all_left,
            "CUDA_VISIBLE_DEVICES": all_left,
        }


def _enumerated(handle: Any, key: str) -> object:
    return _library().amdsmi_get_gpu_enumeration_info(handle)[key]


def _name(handle: Any) -> str:
    asic = query(lambda: dict(_library().amdsmi_get_gpu_asic_info(handle))) or {}
    name, chip = query_text(lambda: asic["market_name"]) or "AMD GPU", query(lambda: int(str(asic["device_id"]), 0))
    by_chip = (f"AMD Instinct {model}" for model, chips in _INSTINCTS.items() if chip in chips)
    return name if gpu_type_of(name) else next(by_chip, name)


def _device(index: int, handle: Any, partition_mode: str | None) -> Device:
    smi, render = _library(), query_number(lambda: _enumerated(handle, "drm_render"))
    # The visibility variables take HIP's UUID, which is not the one that amd-smi shows.
    uuid = query_text(lambda: _enumerated(handle, "hip_uuid")) or query_text(
        lambda: smi.amdsmi_get_gpu_device_uuid(handle)
    )
    return _AmdDevice(
        uuid=uuid or str(index),
        index=index,
        name=_name(handle),
        memory_mib=_vram_mib(handle, "vram_total", "amdsmi_get_gpu_memory_total"),
        render_node=None if render is None else f"/dev/dri/renderD{render:.0f}",
        partition_mode=partition_mode,
        handle=handle,
    )


def _runtime_place(handle: Any) -> float:
    """Return the kernel's node number, by which the runtime orders GPUs. AMD SMI lists them by bus address."""
    return query_number(lambda: _enumerated(handle, "hsa_id")) or 0


def _own_partition_mode(handle: Any) -> str | None:
    return query_text(lambda: _library().amdsmi_get_gpu_compute_partition(handle))


def _partition_modes(handles: Sequence[Any]) -> list[str | None]:
    """Return each GPU's partition mode. Only a board's first partition may answer; the others follow it."""
    modes: list[str | None] = []
    mode = None
    for handle in handles:
        mode = _own_partition_mode(handle) or mode
        modes.append(mode if mode in _PARTITIONED else None)
    return modes


def open_gpus(environ: Mapping[str, str]) -> Gpus:
    smi = _library()
    smi.amdsmi_init()
    handles = sorted(smi.amdsmi_get_processor_handles(), key=_runtime_place)
    modes = _partition_modes(handles)
    installed = tuple(_device(index, handle, modes[index]) for index, handle in enumerate(handles))
    return _AmdGpus(
        query_text(lambda: smi.amdsmi_get_gpu_driver_info(handles[0])["driver_version"]), installed, environ
    )
