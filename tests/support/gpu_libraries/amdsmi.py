"""A stand-in for amdsmi 7.0, with its names, units and errors."""

from enum import IntEnum

from fake_boards import MIB, boards, joules

AmdSmiTemperatureType = IntEnum("AmdSmiTemperatureType", ["EDGE", "HOTSPOT"], start=0)
AmdSmiTemperatureMetric = IntEnum("AmdSmiTemperatureMetric", ["CURRENT"], start=0)
_MICROJOULES_A_TICK = 15.3
_IDLE_MIB = 284
_initialised = False


class AmdSmiException(Exception):
    pass


def _boards():
    if not _initialised:
        raise AmdSmiException("AMDSMI_STATUS_NOT_INIT")
    return boards("amd")


def amdsmi_init():
    global _initialised
    if boards("amd") is None:
        raise AmdSmiException("Error code:\n\t34 | AMDSMI_STATUS_DRIVER_NOT_LOADED - Driver not loaded")
    _initialised = True


def amdsmi_get_processor_handles():
    return list(range(len(_boards())))


def amdsmi_get_gpu_driver_info(handle):
    return {"driver_name": "amdgpu", "driver_version": "6.14.14", "driver_date": "N/A"}


def amdsmi_get_gpu_device_uuid(handle):
    return f"{handle:02x}ff74a1-0000-1000-8000-00000000c0de"


def amdsmi_get_gpu_enumeration_info(handle):
    board = _boards()[handle]
    numbers = {"drm_render": 128 + 8 * handle, "drm_card": 1 + 8 * handle}
    return numbers | {"hsa_id": board["node"], "hip_id": board["node"] - 2, "hip_uuid": board["uuid"]}


def amdsmi_get_gpu_asic_info(handle):
    return {"market_name": _boards()[handle]["name"], "device_id": _boards()[handle].get("device_id", "N/A")}


def amdsmi_get_gpu_vram_usage(handle):
    return {"vram_total": 196592, "vram_used": _IDLE_MIB + _boards()[handle]["used_mib"]}


def amdsmi_get_gpu_process_list(handle):
    """A process on any GPU is listed on all of them, with no memory on the others."""
    held = {pid: 0 for board in _boards() for pid, _ in board["processes"]} | dict(_boards()[handle]["processes"])
    return [{"name": "N/A", "pid": pid, "memory_usage": {"vram_mem": mib * MIB}} for pid, mib in held.items()]


def amdsmi_get_power_info(handle):
    board = _boards()[handle]
    sensors = {"current_socket_power": "instant", "average_socket_power": "average"}
    return {name: board["watts"] if kind in board["sensors"] else "N/A" for name, kind in sensors.items()}


def amdsmi_get_energy_count(handle):
    board = _boards()[handle]
    if board["counter_gain"] is None:
        raise AmdSmiException("AMDSMI_STATUS_NOT_SUPPORTED")
    ticks = int(joules(board) * 1e6 / _MICROJOULES_A_TICK)
    return {"energy_accumulator": ticks, "counter_resolution": _MICROJOULES_A_TICK, "timestamp": 0}


def amdsmi_get_temp_metric(handle, sensor_type, metric):
    if sensor_type == AmdSmiTemperatureType.EDGE:
        raise AmdSmiException("AMDSMI_STATUS_NOT_SUPPORTED")
    return _boards()[handle]["celsius"]


def amdsmi_get_gpu_compute_partition(handle):
    return _boards()[handle].get("partition", "SPX")
