"""`infersweep doctor`, with a PATH that holds only this test's own programs."""

import json
import os
import re
import sys

import pytest

from tests.support import infersweep, write_files
from tests.support.gpus import FakeGpus

pytestmark = pytest.mark.slow

FLEETS = {"runners/box.yaml": "kind: docker\nvendor: nvidia\n", "runners/red.yaml": "kind: process\nvendor: amd\n"}


@pytest.fixture
def doctor(tmp_path):
    fake = FakeGpus(tmp_path, 3)
    fake.occupy(1, os.getpid())
    write_files(tmp_path, FLEETS)

    def run(*args, expect=0, gpus=True, **programs):
        for name, script in programs.items():
            write_files(tmp_path, {f"bin/{name}": f"#!/bin/sh\n{script}\n"})
            (tmp_path / "bin" / name).chmod(0o755)
        env = fake.env | {"PATH": str(tmp_path / "bin"), "INFERSWEEP_CACHE": str(tmp_path), "RUNNER_NAME": ""}
        env |= {"CUDA_VISIBLE_DEVICES": "0,1"} if gpus else {"FAKE_GPUS": ""}
        return infersweep("doctor", *args, cwd=tmp_path, env=env, expect=expect)

    return run


def test_it_lists_what_is_there_and_what_is_missing(doctor, tmp_path):
    programs = {"docker": f": > {tmp_path}/asked", "vllm": "echo 0.35.0", "python3": f'exec {sys.executable} "$@"'}
    found = {
        each["name"]: (each["ok"], each["detail"]) for each in json.loads(doctor("--json", **programs).stdout)["checks"]
    }
    assert found["driver"] == (True, "NVIDIA 580.178.04, 2 of 3 GPUs visible")
    assert found["GPU 0"] == (True, "NVIDIA H100 80GB HBM3, 81,559 MiB, 300 W, energy counter, idle")
    assert f"busy: process {os.getpid()}" in found["GPU 1"][1]
    assert (found["box"], found["red"]) == ((True, "docker"), (False, "process; needs an AMD GPU"))
    assert found["slurm"] == (False, "sinfo is not on PATH")
    assert (found["vllm"], found["sglang"]) == ((True, "0.35.0"), (False, "python3 has no package sglang"))
    assert not (tmp_path / "asked").exists()


def test_the_chosen_fleet_s_launcher_must_answer(doctor):
    assert "27.1" in doctor("--fleet", "box", docker="echo 27.1").stdout
    done = doctor("--fleet", "box", docker="echo permission denied >&2; exit 1", expect=1)
    assert "permission denied" in done.stdout
    assert "error: box: docker, which `run` uses; needs docker" in done.stderr


def test_a_slurm_fleet_needs_every_program_and_its_pinned_srt_slurm(doctor, tmp_path):
    fleet = "kind: slurm\nslurm: {gpus-per-node: 4}\nenroot: {images: /images}\n"
    write_files(tmp_path, {"runners/lab.yaml": fleet})
    said = doctor("--fleet", "lab", sinfo="echo 24.05.1", salloc="", enroot="exit 3", expect=1)
    assert "srun is not on PATH" in said.stdout
    assert "`enroot version` exited with code 3" in said.stdout
    assert "needs slurm (srun is not on PATH), enroot (" in said.stderr
    said = doctor("--fleet", "lab", srun="", squeue="", scancel="", enroot="echo 3.5.0").stdout
    assert re.search(r"ok  slurm +24.05.1\n  ok  enroot +3.5.0\n", said)
    srt_slurm = f"srt-slurm: {{POWER_SRT_SLURM_PIN: {'a' * 40}, checkout: {tmp_path}}}\n"
    write_files(tmp_path, {"runners/lab.yaml": fleet + srt_slurm})
    assert ".venv/bin/srtctl is missing" in doctor("--fleet", "lab", expect=1).stderr


def test_no_driver_is_no_fault(doctor):
    assert "runs here measure no power" in doctor(gpus=False).stdout


def test_mistakes_are_named(doctor, tmp_path):
    assert 'did you mean "box"' in doctor("--fleet", "bxo", expect=2).stderr
    write_files(tmp_path, {"runners/red.yaml": "kind: dokcer\n"})
    assert "red.yaml:1" in doctor(expect=1).stderr
