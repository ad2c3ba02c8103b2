"""AMD GPUs, through AMD SMI."""

import importlib
import io
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from infersweep.core.limits import MIB
from infersweep.gpu.base import Device, Gpus, NoDriverError, Power, Process, Usage, select

# MI300 and later answer the first, MI200 only the second.
_POWER_SENSORS = ("current_socket_power", "average_socket_power")
# AMD SMI marks a missing value with "N/A", or in some releases with an integer's largest value.
_MISSING = (0xFFFF, 0xFFFFFFFF, 0xFFFFFFFFFFFFFFFF)


@cache
def _library() -> Any:
    """The `amdsmi` module. ROCm's own copy wins, since it matches the installed C library."""
    folder = str(Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / "share" / "amd_smi")
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(io.StringIO()):  # it prints there when the C library is missing
            return importlib.import_module("amdsmi")
    except ImportError:
        raise NoDriverError("AMD SMI: not installed") from None
    except (OSError, KeyError, AttributeError):
        raise NoDriverError("AMD SMI: libamd_smi.so is missing, or of another ROCm release than amdsmi") from None
    finally:
        sys.path.remove(folder)


def _ask(query: str, *arguments: Any) -> Any:
    """The answer, or an empty one where this board or release has none."""
    library = _library()
    try:
        return getattr(library, query)(*arguments) if hasattr(library, query) else {}
    except library.AmdSmiException:
        return {}


def _known(value: object) -> int | None:
    return value if isinstance(value, int) and value not in _MISSING else None


@dataclass(frozen=True)
class _AmdDevice(Device):
    handle: Any = field(default=None, compare=False, repr=False)

    def usage(self) -> Usage:
        held = {
            each["pid"]: (_known(each["memory_usage"]["vram_mem"]) or 0) // MIB
            for each in _ask("amdsmi_get_gpu_process_list", self.handle)
        }
        # A process that only opened the driver is listed on every GPU, holding no memory there.
        processes = tuple(Process(pid, memory_mib) for pid, memory_mib in held.items() if memory_mib)
        return Usage(_known(_ask("amdsmi_get_gpu_vram_usage", self.handle).get("vram_used")), processes)

    def power(self) -> Power | None:
        readings = _ask("amdsmi_get_power_info", self.handle)
        found = (Power(watts, sensor) for sensor in _POWER_SENSORS if (watts := _known(readings.get(sensor))))
        return next(found, None)

    def energy_j(self) -> float | None:
        counter = _ask("amdsmi_get_energy_count", self.handle)
        ticks = _known(counter.get("energy_accumulator"))
        return ticks * counter["counter_resolution"] / 1e6 if ticks else None  # the resolution is in microjoules

    def temperature_c(self) -> float | None:
        places, now = _library().AmdSmiTemperatureType, _library().AmdSmiTemperatureMetric.CURRENT
        sensors = (places.EDGE, places.HOTSPOT)  # MI300 has only the second
        return next(
            filter(None, (_known(_ask("amdsmi_get_temp_metric", self.handle, at, now)) for at in sensors)), None
        )


class _AmdGpus(Gpus):
    vendor = "amd"

    @property
    def devices(self) -> tuple[Device, ...]:
        # HIP numbers only what the ROCr runtime below it leaves.
        left = select(self.installed, self.environ.get("ROCR_VISIBLE_DEVICES"))
        return select(left, self.environ.get("HIP_VISIBLE_DEVICES") or self.environ.get("CUDA_VISIBLE_DEVICES"))

    def visibility(self, devices: Sequence[Device]) -> dict[str, str]:
        all_left = ",".join(map(str, range(len(devices))))
        return {
            "ROCR_VISIBLE_DEVICES": ",".join(str(device.index) for device in devices),
            "HIP_VISIBLE_DEVICES": all_left,
            "CUDA_VISIBLE_DEVICES": all_left,
        }


def _device(index: int, handle: Any) -> Device:
    numbers = _ask("amdsmi_get_gpu_enumeration_info", handle)
    render = _known(numbers.get("drm_render"))
    return _AmdDevice(
        # The visibility variables take HIP's UUID, which is not the one that amd-smi shows.
        uuid=numbers.get("hip_uuid") or _library().amdsmi_get_gpu_device_uuid(handle),
        index=index,
        name=_ask("amdsmi_get_gpu_asic_info", handle).get("market_name") or "AMD GPU",
        memory_mib=_known(_ask("amdsmi_get_gpu_vram_usage", handle).get("vram_total")),
        render_node=None if render is None else f"/dev/dri/renderD{render}",
        handle=handle,
    )


def _runtime_place(handle: Any) -> int:
    """AMD SMI lists GPUs by bus address, and the runtime by the kernel's node number."""
    return _known(_ask("amdsmi_get_gpu_enumeration_info", handle).get("hsa_id")) or 0


def open_gpus(environ: Mapping[str, str]) -> Gpus:
    library = _library()
    try:
        library.amdsmi_init()
        handles = sorted(library.amdsmi_get_processor_handles(), key=_runtime_place)
        installed = tuple(_device(index, handle) for index, handle in enumerate(handles))
    except library.AmdSmiException as error:
        raise NoDriverError(f"AMD SMI: {' '.join(str(error).split())}") from None
    driver = _ask("amdsmi_get_gpu_driver_info", handles[0]).get("driver_version") if handles else None
    return _AmdGpus(driver, installed, environ)
