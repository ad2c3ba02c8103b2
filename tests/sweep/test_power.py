"""The real sampler on fake GPUs, audited as a sweep audits it."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest

from infersweep.core.point import Deployment, MultiNode, Parallelism, Point, Role
from infersweep.core.workloads import FixedLength
from infersweep.formats.power_logs import NodeLog
from infersweep.gpu.sampler import HEADER
from infersweep.gpu.telemetry import is_sampling, read_log
from infersweep.sweep import power
from infersweep.sweep.power import audit_left_files, audit_power
from tests.support import eventually
from tests.support.gpus import FakeGpus
from tests.support.launches import alive
from tests.support.stored_runs import measured
from tests.support.sweeps import rows_of, run_toy, toy_config, toy_repository
from tests.support.telemetry import PIN, START, raw_result, write_package

SAMPLER = [sys.executable, "-m", "infersweep.gpu.sampler"]
DISAGG = MultiNode(Role(Parallelism(), 1), Role(Parallelism(), 2), disagg=True)


def point_of(topology):
    return Point(Deployment("i", "m", "m", "fp8", "vllm", topology), FixedLength(100, 50), 4, "h100", 4, "m")


def just_measured(seconds=1.5):
    start = time.time()
    time.sleep(seconds)
    return measured(raw_result(start, time.time() - start))


@pytest.fixture
def sample():
    def start(fake, path, *args, **env):
        child = stack.enter_context(subprocess.Popen([*SAMPLER, "--out", path, *args], env=os.environ | fake.env | env))
        stack.callback(child.kill)
        eventually(lambda: is_sampling(path))
        return path

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize(("vendor", "variable"), [("nvidia", "CUDA_VISIBLE_DEVICES"), ("amd", "ROCR_VISIBLE_DEVICES")])
@pytest.mark.slow
def test_a_job_s_own_gpus_are_measured_by_their_counters(tmp_path, sample, vendor, variable):
    fake = FakeGpus(tmp_path, 4, vendor)
    fake.change(3, counter_gain=None)
    log = sample(fake, tmp_path / "gpu_metrics.csv", TZ="Asia/Kolkata", **{variable: f"{fake.uuids[1]},3"})
    audit = audit_power(point_of(Parallelism(tp=2)), just_measured(), (NodeLog("a", log),), tmp_path, "r")
    assert audit.reasons == ()
    assert audit.power.metrics["avg_power_w"] == pytest.approx(320, rel=0.1)
    written = json.loads((tmp_path / "power_validation_r.json").read_text())
    assert (written["telemetry_source"], written["observed_gpu_ids"]) == ("gpu_metrics.csv", ["1", "3"])
    assert [gpu["source"] for gpu in written["infersweep"]["per_gpu"].values()] == ["counter", "samples"]


@pytest.mark.slow
def test_every_node_is_sampled_and_energy_is_split_by_role(tmp_path, sample):
    first = FakeGpus(tmp_path, 2, watts=200, counters=False)
    second = FakeGpus(tmp_path, 1, watts=600, host=1, counters=False)
    nodes = (
        NodeLog("a", sample(first, tmp_path / "1.csv", "--gpus", first.uuids[0]), "prefill"),
        NodeLog("a", sample(first, tmp_path / "2.csv", "--gpus", first.uuids[1]), "decode"),
        NodeLog("b", sample(second, tmp_path / "3.csv"), "decode"),
    )
    raw = just_measured()
    audit = audit_power(point_of(DISAGG), raw, nodes, tmp_path, "r")
    assert audit.power.metrics["prefill_avg_power_w"] == pytest.approx(200)
    assert audit.power.metrics["decode_avg_power_w"] == pytest.approx(405)
    assert audit.roles[f"b/{second.uuids[0]}"] == "decode"
    silent = (*nodes[:2], NodeLog("b", tmp_path / "none.csv", "decode"))
    reasons = audit_power(point_of(DISAGG), raw, silent, tmp_path, "r").reasons
    assert reasons == ("telemetry_file_missing", "expected_gpu_count_mismatch")


def own_log(path, seconds, ending=""):
    ticks = (START + tick / 10 for tick in range(seconds.start * 10, seconds.stop * 10))
    path.write_text(
        HEADER + "".join(f"{t:.4f},0,500,{500 * (t - START + 1e4):.3f},GPU-a,instant,1\n" for t in ticks) + ending
    )
    return (NodeLog("a", path),)


@pytest.mark.parametrize(
    ("seconds", "reasons"),
    [(None, ("telemetry_file_missing",)), (range(-5, 5), ("benchmark_window_not_bracketed",)), (range(-5, 11), ())],
    ids=["no driver", "a sampler that died", "samples that are there"],
)
def test_nothing_is_waited_for_in_vain(tmp_path, monkeypatch, seconds, reasons):
    monkeypatch.setattr(power.time, "sleep", lambda _: pytest.fail("it waited"))
    telemetry = own_log(tmp_path / "log.csv", seconds) if seconds else ()
    assert audit_power(point_of(Parallelism()), measured(raw_result()), telemetry, tmp_path, "r").reasons == reasons
    assert json.loads((tmp_path / "power_validation_r.json").read_text())["reasons"] == list(reasons)


def test_only_the_whole_lines_at_the_end_of_a_long_log_are_read(tmp_path):
    telemetry = own_log(tmp_path / "log.csv", range(-3000, 11), ending=f"{START + 11},0,5")
    assert len(read_log(tmp_path / "log.csv", since=START).entries) < 500
    assert (
        audit_power(point_of(Parallelism()), measured(raw_result()), telemetry, tmp_path, "r").power.metrics[
            "avg_power_w"
        ]
        == 500
    )


def test_a_second_boot_carries_on_after_the_last_whole_line(tmp_path, sample):
    own_log(tmp_path / "log.csv", range(1), ending="17800")
    log = read_log(sample(FakeGpus(tmp_path), tmp_path / "log.csv"))
    assert (log.reasons, log.entries[0].time, log.entries[10].watts) == ([], START, 300)


def test_the_sampler_ends_when_its_parent_is_killed(tmp_path):
    log, env = tmp_path / "log.csv", os.environ | FakeGpus(tmp_path).env
    with subprocess.Popen(["sh", "-c", '"$@" & wait', "sh", *SAMPLER, "--out", log], env=env) as parent:
        eventually(lambda: is_sampling(log))
        (sampler,) = psutil.Process(parent.pid).children()
        parent.kill()
    eventually(lambda: not alive(sampler.pid))


@pytest.mark.parametrize(("args", "why"), [(["--gpus", "GPU-other"], "has no GPU GPU-other"), ([], "something other")])
def test_the_sampler_says_why_it_cannot_sample_and_harms_no_file(tmp_path, args, why):
    (tmp_path / "log.csv").write_text("my notes")
    argv = [*SAMPLER, "--out", tmp_path / "log.csv", *args]
    done = subprocess.run(argv, env=os.environ | FakeGpus(tmp_path).env, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("power is not sampled: ")
    assert why in done.stderr
    assert (tmp_path / "log.csv").read_text() == "my notes"


def test_what_a_script_or_srt_slurm_left(tmp_path):
    own_log(tmp_path / "gpu_metrics.csv", range(-5, 11))
    assert (
        audit_left_files(point_of(Parallelism()), measured(raw_result()), tmp_path, "r").power.metrics["avg_power_w"]
        == 500
    )
    raw = write_package(tmp_path / "LOGS")[4]
    audit = audit_left_files(point_of(DISAGG), measured(raw), tmp_path, "r", producer_sha=PIN)
    assert audit.power.metrics["decode_gpu_energy_j"] == 5000


@pytest.mark.slow
def test_a_run_publishes_power_and_can_require_it(tmp_path, paced_binary):
    fake = FakeGpus(tmp_path, 4, counters=False)
    configs = {"toy-fp8-gpu-paced": toy_config(concs=[1, 2], osl=64, entry={"tp": 2})}
    root = toy_repository(tmp_path / "repository", paced_binary, configs, [{"flags": {"--ttft-ms": 400}}])
    run_toy(root, "--require-power", env=fake.env | {"CUDA_VISIBLE_DEVICES": "2,3"})
    assert [row["avg_power_w"] for row in rows_of(root / "out")] == pytest.approx([325, 325])

    brief = toy_repository(tmp_path / "brief", paced_binary, configs, [{"load": {"requests-per-conc": 1}}])
    assert "window_too_short" in run_toy(brief, "--max-conc", 1, env=fake.env).stderr
    assert [(row["power_valid"], row["infersweep"]["valid"]) for row in rows_of(brief / "out")] == [(0, True)]

    fake.change(1, sensors=[])
    done = run_toy(root, out="blind", env=fake.env | {"REQUIRE_POWER": "true"}, expect=1)
    assert "expected_gpu_count_mismatch" in done.stderr
    assert [(row["power_valid"], row["tput_per_gpu"] > 0) for row in rows_of(root / "blind")] == [(0, True)] * 2
