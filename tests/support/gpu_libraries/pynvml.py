"""A stand-in for nvidia-ml-py, with its names, units and errors."""

from types import SimpleNamespace

from fake_boards import MIB, boards, joules

NVML_SUCCESS = 0
NVML_ERROR_NOT_SUPPORTED = 3
NVML_FI_DEV_POWER_INSTANT = 186
NVML_TEMPERATURE_GPU = 0
nvmlMemory_v2 = 0x02000028
_RESERVED_MIB = 480
_initialised = False


class NVMLError(Exception):
    pass


def _boards():
    if not _initialised:
        raise NVMLError("Uninitialized")
    return boards("nvidia")


def nvmlInit():
    global _initialised
    if boards("nvidia") is None:
        raise NVMLError("NVML Shared Library Not Found")
    _initialised = True


def nvmlSystemGetDriverVersion():
    return "580.178.04"


def nvmlDeviceGetCount():
    return len(_boards())


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetUUID(handle):
    return _boards()[handle]["uuid"]


def nvmlDeviceGetName(handle):
    return _boards()[handle]["name"]


def nvmlDeviceGetMemoryInfo(handle, version=None):
    used_mib = _boards()[handle]["used_mib"] + (0 if version == nvmlMemory_v2 else _RESERVED_MIB)
    return SimpleNamespace(total=81559 * MIB, used=used_mib * MIB)


def nvmlDeviceGetComputeRunningProcesses(handle):
    return [SimpleNamespace(pid=pid, usedGpuMemory=mib * MIB) for pid, mib in _boards()[handle]["processes"]]


def nvmlDeviceGetFieldValues(handle, fields):
    assert fields == [NVML_FI_DEV_POWER_INSTANT]
    board = _boards()[handle]
    if "instant" not in board["sensors"]:  # the call succeeds, and the field carries the error
        return [SimpleNamespace(nvmlReturn=NVML_ERROR_NOT_SUPPORTED, value=SimpleNamespace(uiVal=0))]
    return [SimpleNamespace(nvmlReturn=NVML_SUCCESS, value=SimpleNamespace(uiVal=board["watts"] * 1000))]


def nvmlDeviceGetPowerUsage(handle):
    board = _boards()[handle]
    if "average" not in board["sensors"]:
        raise NVMLError("Not Supported")
    return board["watts"] * 1000


def nvmlDeviceGetTotalEnergyConsumption(handle):
    board = _boards()[handle]
    if board["counter_gain"] is None:
        raise NVMLError("Not Supported")
    return int(joules(board) * 1000)


def nvmlDeviceGetTemperature(handle, sensor):
    return _boards()[handle]["celsius"]


def nvmlDeviceGetMigMode(handle):
    return [int(_boards()[handle].get("partition") == "MIG")] * 2  # now, and after the next reset


NVML_CLOCK_SM = 1


def nvmlDeviceGetUtilizationRates(handle):
    return SimpleNamespace(gpu=_boards()[handle].get("util", 0))


def nvmlDeviceGetClockInfo(handle, clock):
    return _boards()[handle].get("clock_mhz", 1980)


def nvmlDeviceGetMaxClockInfo(handle, clock):
    return 1980


def nvmlDeviceGetCurrentClocksThrottleReasons(handle):
    return _boards()[handle].get("throttle_bits", 0)


def nvmlDeviceGetP2PStatus(first, second, capability):
    """Boards are bridged in pairs."""
    return 0 if capability == 2 and first // 2 == second // 2 else 5


def nvmlDeviceGetTopologyCommonAncestor(first, second):
    return 50
