"""Counter and samples, on invented traces and on `h100/`: a recording of one H100 80GB HBM3 with driver 580.178.04."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

from infersweep.gpu.energy import Sample, Trace
from infersweep.gpu.telemetry import read_log

RECORDING = Path(__file__).with_name("h100")
WINDOWS = {each["name"]: (each["start"], each["end"]) for each in json.loads((RECORDING / "windows.json").read_text())}
SERVING = [name for name in WINDOWS if name.startswith("serve")]


@pytest.fixture(scope="module")
def nvml():
    """Columns: seconds, averaged watts, instant watts, counter joules; about 40 rows a second."""
    return np.loadtxt(RECORDING / "nvml.csv.gz", delimiter=",", skiprows=1) / [1, 1000, 1000, 1000]


def true_joules(nvml, name):
    changes = nvml[np.flatnonzero(np.diff(nvml[:, 3])) + 1]
    return np.diff(np.interp(WINDOWS[name], changes[:, 0], changes[:, 3])).item()


def as_our_sampler_sees_it(nvml, sensor, phase):
    seen = nvml[np.searchsorted(nvml[:, 0], np.arange(nvml[0, 0] + phase, nvml[-1, 0], 0.1))]
    return Trace(Sample(row[0], row[sensor], row[3]) for row in seen.tolist())


@pytest.mark.parametrize("phase", [0, 0.033, 0.066])
@pytest.mark.parametrize("sensor", [1, 2], ids=["averaged", "instant"])
def test_the_h100_s_counter_passes_the_cross_check_and_is_read_closely(nvml, sensor, phase):
    trace = as_our_sampler_sees_it(nvml, sensor, phase)
    for name, (start, end) in WINDOWS.items():
        energy = trace.energy(start, end)
        assert (energy.reason, energy.source) == (None, "counter"), name
        # Ten readings a second place each edge within a tick of the counter, which shows in a short hard load.
        close = 0.01 if name in SERVING or end - start > 10 else 0.1 / (end - start)
        assert energy.joules == pytest.approx(true_joules(nvml, name), rel=close), name


def test_nvidia_smi_trails_the_h100_s_counter_in_short_windows(nvml, monkeypatch):
    with monkeypatch.context() as zone:
        zone.setenv("TZ", "UTC")
        time.tzset()
        trace = read_log(RECORDING / "nvidia_smi.csv").traces()["0"]
    time.tzset()
    error = {name: trace.energy(*window).joules / true_joules(nvml, name) - 1 for name, window in WINDOWS.items()}
    assert error["matmul-2s"] == pytest.approx(-0.258, abs=0.002)
    assert error["serve-conc64"] == pytest.approx(-0.007, abs=0.002)
    void = {name for name, window in WINDOWS.items() if trace.energy(*window).reason}
    assert void == {"matmul-2s", "matmul-5s", "serve-conc1"}
    assert all(abs(error[name]) < 0.05 for name in WINDOWS.keys() - void)


@pytest.mark.parametrize(
    ("rate", "counted", "seconds", "void"),
    [(1, False, 0.21, True), (1, False, 3, True), (1, False, 6, False), (1, True, 3, True), (10, True, 1.5, False),
     (50, False, 0.5, True), (50, True, 0.5, True)],
)  # fmt: skip
def test_a_window_needs_a_second_and_five_readings(rate, counted, seconds, void):
    trace = Trace(Sample(tick / rate, 500, 500 * tick / rate if counted else None) for tick in range(20 * rate))
    reason = trace.energy(5.3, 5.3 + seconds).reason
    assert (reason and reason.code) == ("window_too_short" if void else None)


def steady(counter):
    return Trace(Sample(tick / 10, 500, counter(tick / 10)) for tick in range(300)).energy(5, 25)


def test_the_counter_gives_the_figure_where_the_two_agree():
    energy = steady(lambda second: 515 * second)
    assert (energy.reason, energy.joules, energy.samples_j) == (None, pytest.approx(10_300), pytest.approx(10_000))


def test_a_counter_that_advances_once_a_second_is_read_between_its_steps():
    trace = Trace(Sample(tick / 10, 500, 500 * (tick // 10)) for tick in range(300))
    assert trace.energy(5.9, 25.05).joules == pytest.approx(500 * 19.15)


@pytest.mark.parametrize(
    ("counter", "fault"),
    [(lambda second: None, "absent"), (lambda second: 7, "stalled"), (lambda second: 500 * (second % 12), "reset")],
)
def test_samples_stand_in_for_a_counter_that_is_plainly_unusable(counter, fault):
    energy = steady(counter)
    assert (energy.reason, energy.source, energy.counter_fault) == (None, "samples", fault)
    assert energy.joules == pytest.approx(10_000)


@pytest.mark.parametrize("watts", [286, 460, 545])
def test_a_counter_and_samples_that_disagree_void_the_figure(watts):
    assert steady(lambda second: watts * second).reason.code == "energy_cross_check_failed"
