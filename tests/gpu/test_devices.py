"""Finding GPUs, and refusing busy ones."""

import os
import subprocess
import sys
import threading

import psutil
import pytest

from infersweep.core.errors import InfersweepError
from infersweep.gpu.base import Power
from infersweep.gpu.devices import detect, require_gpus
from infersweep.gpu.idle import BusyGpuError, require_idle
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
    assert device.power() == Power(300, {"nvidia": "usage", "amd": "average_socket_power"}[fake.vendor])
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


def test_another_node_is_checked_by_a_command(tmp_path):
    fake = FakeGpus(tmp_path, 2)
    fake.occupy(1, 2**22 + 1)
    for seen, exit_code in (("0", 0), ("1", 1)):
        env = os.environ | fake.env | {"CUDA_VISIBLE_DEVICES": seen}
        done = subprocess.run([sys.executable, "-m", "infersweep.gpu.idle"], env=env, capture_output=True, text=True)
        assert done.returncode == exit_code
    assert "process 4194305 (not visible from here, 9,000 MiB)" in done.stderr
