"""Finding GPUs, and refusing busy ones."""

import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest

from infersweep.core.errors import InfersweepError
from infersweep.gpu import amd, nvidia
from infersweep.gpu.devices import GpuProcess, GpuUsage, PowerReading, detect, require_gpus
from infersweep.gpu.idle import BusyGpuError, occupant, require_idle
from tests.support import write_files
from tests.support.gpus import FakeGpus


@pytest.fixture(params=["nvidia", "amd"])
def fake(request, tmp_path, monkeypatch):
    return FakeGpus(tmp_path, 4, request.param).install(monkeypatch)


def visible(**environ):
    return [device.index for device in detect(environ).devices]


def test_both_vendors_answer_in_the_same_units(fake):
    gpus = detect()
    assert (gpus.vendor, [device.uuid for device in gpus.devices]) == (fake.vendor, fake.uuids)
    fake.change(1, counter_gain=0, joules=1234.5, celsius=71)
    assert (gpus.devices[1].power().watts, gpus.devices[1].temperature_c()) == (310, 71)
    assert gpus.devices[1].energy_j() == pytest.approx(1234.5, abs=0.01)


def test_what_a_board_lacks_is_missing_rather_than_zero(fake):
    device = detect().devices[0]
    fake.change(0, sensors=["average"], counter_gain=None)
    assert device.power() == PowerReading(300, {"nvidia": "usage", "amd": "average_socket_power"}[fake.vendor])
    assert device.energy_j() is None
    fake.change(0, sensors=[])
    assert device.power() is None


def test_no_driver_is_no_gpus_with_each_library_s_answer(fake, monkeypatch):
    monkeypatch.delenv("FAKE_GPUS")
    assert detect() is None
    with pytest.raises(InfersweepError, match=r"NVML: .*Not Found; AMD SMI: .*Driver not loaded"):
        require_gpus()


@pytest.mark.parametrize(
    ("value", "indexes"),
    [("3, 1", [3, 1]), ("GPU-a2,GPU-A0", [2, 0]), ("0,9,1", [0]), ("0,-1,1", [0]), ("GPU-a", []), ("", [])],
)
def test_visibility_is_read_as_the_runtime_reads_it(fake, value, indexes):
    variable = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "ROCR_VISIBLE_DEVICES"}[fake.vendor]
    assert visible(**{variable: value}) == indexes


def test_a_child_given_some_gpus_sees_exactly_those(fake):
    gpus = detect()
    assert visible(**gpus.visibility(gpus.by_uuid(fake.uuids[2:]))) == [2, 3]


def test_amd_gpus_are_numbered_as_the_runtime_numbers_them(tmp_path, monkeypatch):
    fake = FakeGpus(tmp_path, 3, "amd").install(monkeypatch)
    fake.change(0, node=9)
    (device,) = detect({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}).devices
    assert (device.uuid, device.render_node) == (fake.uuids[0], "/dev/dri/renderD128")


def test_a_foreign_process_is_named_and_a_neighbour_s_gpu_is_not_held_against_us(fake):
    fake.occupy(2, os.getpid(), memory_mib=100)
    devices = detect().devices
    require_idle(devices[:2], wait_s=0)
    with pytest.raises(BusyGpuError) as refusal:
        require_idle(devices, wait_s=0)
    assert f"GPU 2 ({devices[2].name}) is busy: process {os.getpid()} ({psutil.Process().name()}" in str(refusal.value)


def test_the_memory_limit_leaves_out_the_driver_s_reserve(tmp_path, monkeypatch):
    fake = FakeGpus(tmp_path).install(monkeypatch)
    fake.occupy(0, memory_mib=500)
    require_idle(detect().devices, wait_s=0)
    fake.occupy(0, memory_mib=501)
    with pytest.raises(BusyGpuError, match="501 MiB in use"):
        require_idle(detect().devices, wait_s=0)


def test_a_gpu_that_is_being_freed_is_waited_for(tmp_path, monkeypatch):
    fake = FakeGpus(tmp_path).install(monkeypatch)
    fake.occupy(0, os.getpid())
    threading.Timer(0.1, fake.free, [0]).start()
    require_idle(detect().devices, wait_s=60)
    assert not fake.boards[0]["processes"]


def library_of(fake):
    return nvidia.pynvml if fake.vendor == "nvidia" else amd._library()


def test_no_name_that_a_library_lacks_hides_its_gpus_or_a_busy_one(fake, monkeypatch):
    needed = {"nvmlInit", "nvmlDeviceGetCount", "nvmlDeviceGetHandleByIndex"}
    needed |= {"amdsmi_init", "amdsmi_get_processor_handles"}
    library = library_of(fake)
    fake.occupy(1, os.getpid())
    for name in sorted({name for name in vars(library) if name.lower().startswith(("nvml", "amdsmi"))} - needed):
        with monkeypatch.context() as older:
            older.delattr(library, name)
            devices = detect().devices
            assert [bool(occupant(device)) for device in devices] == [False, True, False, False], name
            assert len({device.uuid for device in devices}) == 4, name
            power, joules, celsius = devices[2].power(), devices[2].energy_j(), devices[2].temperature_c()
            assert (power and power.watts) == (None if name == "amdsmi_get_power_info" else 320), name
            assert (joules is None or joules >= 1e6) and celsius in (None, 45), name


def test_old_nvml_bindings_give_bytes_and_know_one_version_of_memory(tmp_path, monkeypatch):
    library = library_of(FakeGpus(tmp_path).install(monkeypatch))
    answers = {
        "nvmlDeviceGetUUID": b"GPU-1",
        "nvmlDeviceGetName": b"A100",
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(used=2**30, total=2**33),
        "nvmlDeviceGetComputeRunningProcesses": [SimpleNamespace(pid=2**22 + 1, usedGpuMemory=None)],
        "nvmlSystemGetProcessName": b"train",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(library, name, lambda _, answer=answer: answer, raising=False)
    (device,) = detect({"CUDA_VISIBLE_DEVICES": "GPU-1"}).devices
    assert (device.name, device.memory_mib, device.usage().memory_mib) == ("A100", 8192, 1024)
    assert occupant(device) == "process 4194305 (train, not visible from here)"


@pytest.mark.parametrize(
    ("readings", "watts"),
    [
        ({"current_socket_power": 412.5}, 412.5),
        ({"current_socket_power": 0xFFFF, "average_socket_power": 0, "socket_power": 140}, 140),
        ({"current_socket_power": float("nan"), "average_socket_power": 0xFFFFFFFF}, None),
        (None, None),
    ],
)
def test_amd_s_ways_to_give_power_or_none(tmp_path, monkeypatch, readings, watts):
    library = library_of(FakeGpus(tmp_path, vendor="amd").install(monkeypatch))
    monkeypatch.setattr(library, "amdsmi_get_power_info", lambda _: readings)
    power = detect().devices[0].power()
    assert (power and power.watts) == watts


def test_an_older_amd_smi_has_other_calls_and_keys(tmp_path, monkeypatch):
    library = library_of(FakeGpus(tmp_path, vendor="amd").install(monkeypatch))
    older = {
        "amdsmi_get_gpu_vram_usage": None,
        "AmdSmiMemoryType": SimpleNamespace(VRAM=0),
        "amdsmi_get_gpu_memory_usage": lambda *_: 2**30,
        "amdsmi_get_energy_count": lambda _: {"power": 4e6, "counter_resolution": 15.25},
        "amdsmi_get_gpu_process_list": lambda _: [7],
        "amdsmi_get_gpu_process_info": lambda _, listed: {"pid": listed, "name": "train"},
    }
    for name, value in older.items():
        monkeypatch.setattr(library, name, value, raising=False)
    (device,) = detect().devices
    assert (device.energy_j(), device.usage()) == (pytest.approx(61), GpuUsage(1024, (GpuProcess(7, None, "train"),)))


def test_a_lost_board_hides_no_other_and_is_refused(tmp_path, monkeypatch):
    library = library_of(fake := FakeGpus(tmp_path, 2).install(monkeypatch))
    monkeypatch.setattr(library, "nvmlDeviceGetHandleByIndex", lambda index: {1: 1}[index])
    lost, sound = detect().devices
    assert (lost.power(), sound.index, sound.uuid) == (None, 1, fake.uuids[1])
    require_idle([sound], wait_s=0)
    with pytest.raises(BusyGpuError, match="neither its processes nor its memory"):
        require_idle([lost, sound], wait_s=0)


@pytest.mark.parametrize("name", ["NVIDIA H200", "NVIDIA GB200"])
def test_where_no_process_can_be_listed_the_memory_decides(tmp_path, monkeypatch, name):
    fake = FakeGpus(tmp_path, name=name).install(monkeypatch)
    monkeypatch.delattr(library_of(fake), "nvmlDeviceGetComputeRunningProcesses")
    require_idle(detect().devices, wait_s=0)
    fake.occupy(0, memory_mib=30_000)
    with pytest.raises(BusyGpuError, match="30,000 MiB in use"):
        require_idle(detect().devices, wait_s=0)


@pytest.mark.parametrize(("chip", "name"), [("0x75a3", "AMD Instinct MI355X"), (0x74B5, "AMD Instinct MI300X")])
def test_an_amd_board_without_a_name_of_its_own_is_known_by_its_chip(tmp_path, monkeypatch, chip, name):
    FakeGpus(tmp_path, 2, "amd", name="AMD Radeon Graphics").install(monkeypatch).change(0, device_id=chip)
    assert [device.name for device in detect().devices] == [name, "AMD Radeon Graphics"]


def test_a_library_that_fails_on_import_is_no_driver(tmp_path):
    write_files(tmp_path, dict.fromkeys(("pynvml.py", "amdsmi.py"), "raise RuntimeError('broken')"))
    argv = [sys.executable, "-m", "infersweep.gpu.sampler", "--out", "log.csv"]
    done = subprocess.run(argv, cwd=tmp_path, env=os.environ | {"ROCM_PATH": "."}, capture_output=True, text=True)
    assert done.stderr == "power is not sampled: no GPU was found (NVML: broken; AMD SMI: broken)\n"


@pytest.mark.parametrize(("vendor", "mode"), [("amd", "CPX"), ("nvidia", "MIG")])
def test_a_part_of_a_board_is_not_taken_for_a_gpu(tmp_path, monkeypatch, vendor, mode):
    fake = FakeGpus(tmp_path, 2, vendor).install(monkeypatch)
    require_idle(detect().devices)
    fake.change(0, partition=mode)
    with pytest.raises(InfersweepError, match=f"GPU 0 .* is partitioned \\({mode}\\)"):
        require_idle(detect().devices)


def test_an_amd_partition_that_does_not_tell_its_mode_has_its_board_s(tmp_path, monkeypatch):
    fake = FakeGpus(tmp_path, 4, "amd").install(monkeypatch)
    for index, mode in enumerate(["DPX", "N/A", "SPX", "N/A"]):
        fake.change(index, partition=mode)
    assert [device.partition_mode for device in detect().devices] == ["DPX", "DPX", None, None]


def test_pages_that_the_kernel_keeps_on_a_grace_superchip_do_not_make_it_busy(tmp_path, monkeypatch):
    fake = FakeGpus(tmp_path).install(monkeypatch)
    fake.change(0, name="NVIDIA GB200", used_mib=30_000)
    require_idle(detect().devices)
    fake.occupy(0, pid=os.getpid())
    with pytest.raises(InfersweepError, match="is busy"):
        require_idle(detect().devices)


def test_amd_smi_is_found_in_the_newest_release_s_own_folder(tmp_path):
    modules = {f"core-{name}/share/amd_smi/amdsmi.py": f"RELEASE = '{name}'" for name in ("7.14", "10.2")}
    asked = [sys.executable, "-c", "from infersweep.gpu.amd import _library; print(_library().RELEASE)"]
    env = os.environ | {"ROCM_PATH": str(write_files(tmp_path, modules))}
    assert subprocess.check_output(asked, env=env, text=True) == "10.2\n"
