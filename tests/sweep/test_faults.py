"""A sweep on a bad day: dying engines, signals, a killed harness, a full disk, two runs on one folder."""

import json
import os
import random
import resource
import signal
import subprocess
import time
import uuid

import psutil
import pytest

from tests.support import INFERSWEEP, eventually, write_files
from tests.support.sweeps import RUN_TOY, dump, paced_engine, results_of, rows_of, run_toy, toy_config, toy_repository

pytestmark = pytest.mark.slow
CONCS = [1, 2, 3, 4]


class Sweep:
    """A run in the background, slow enough to be disturbed. All that it starts inherits a mark."""

    def __init__(self, root, binary):
        slower = {"flags": {"--tpot-ms": 5}}
        self.root = toy_repository(root, binary, {"toy": toy_config(CONCS)}, [slower])
        self.out = root / "out"
        self.mark = {"SWEEP_UNDER_TEST": uuid.uuid4().hex}

    def start(self, *flags, **options):
        command = [*INFERSWEEP, *RUN_TOY, "--out", "out", *flags]
        return subprocess.Popen(
            command,
            cwd=self.root,
            env=os.environ | self.mark,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def processes(self):
        everyone = psutil.process_iter(["environ", "name"])
        return [each for each in everyone if self.mark.items() <= (each.info["environ"] or {}).items()]

    def engines(self):
        return [each for each in self.processes() if each.info["name"] == "paced_server"]

    def wait_for_a_result(self):
        eventually(lambda: list(self.out.glob("results/*.json")))

    def assert_resumes_whole(self):
        kept = [result for result in results_of(self.out) if not result["reasons"]]
        run_toy(self.root, "--resume", env=self.mark)
        assert all(result in results_of(self.out) for result in kept)
        assert [result["planned"]["point"]["conc"] for result in results_of(self.out)] == CONCS
        assert [row["conc"] for row in rows_of(self.out)] == CONCS
        assert len(list(self.out.glob("jobs/*/agg_*.json"))) == len(CONCS)
        for path in self.out.rglob("*.json"):
            json.loads(path.read_text())
        assert not list(self.out.rglob("*.partial"))
        eventually(lambda: not self.processes())


@pytest.fixture
def sweep(tmp_path, paced_binary):
    return Sweep(tmp_path, paced_binary)


def test_an_engine_that_dies_at_boot_fails_only_its_job(tmp_path, paced_binary):
    configs = {"broken": toy_config(framework="broken"), "sound": toy_config([1])}
    engine = dump({"command": ["sh", "-c", "echo out of memory; exit 7"]})
    done = run_toy(toy_repository(tmp_path, paced_binary, configs, files={"engines/broken.yaml": engine}), expect=1)
    assert "code 7" in done.stderr
    assert "out of memory" in done.stderr
    assert [row["framework"] for row in rows_of(tmp_path / "out")] == ["paced"]
    assert len(list(tmp_path.glob("out/jobs/*broken*/**/server.log"))) == 1


def test_an_engine_that_dies_mid_ladder_fails_one_point_and_boots_again(sweep):
    endless = {"when": "{{ conc == 2 }}", "load": {"requests-per-conc": 2000}}
    write_files(sweep.root, {"benchmarks/z.yaml": dump(endless)})
    run = sweep.start()
    next(line for line in run.stderr if line.startswith("[1/4]"))
    eventually(lambda: len(sweep.engines()[0].net_connections()) > 2)  # its port, and the second point's two streams
    sweep.engines()[0].kill()
    run.communicate()
    assert run.returncode == 1
    assert [row["conc"] for row in rows_of(sweep.out)] == [1, 3, 4]
    assert results_of(sweep.out)[1]["reasons"][0]["code"] == "engine_exited"
    assert len(list(sweep.out.glob("jobs/**/server.log"))) == 2


def test_an_engine_that_hangs_is_booted_again_for_the_rest(tmp_path, paced_binary):
    script = 'if mkdir hung-once; then exec "$0" "$@" --ttft-ms 600000; fi; exec "$0" "$@"'
    engine = paced_engine(paced_binary) | {"command": ["sh", "-c", script, str(paced_binary)]}
    impatient = {"when": "{{ conc == 1 }}", "load": {"idle-timeout-s": 0.2, "requests-per-conc": 20}}
    run_toy(toy_repository(tmp_path, paced_binary, None, [impatient], {"engines/paced.yaml": dump(engine)}), expect=1)
    assert [row["conc"] for row in rows_of(tmp_path / "out")] == [2, 4]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_process_and_loses_no_point(sweep, stop):
    run = sweep.start("--repeats", "50")
    sweep.wait_for_a_result()
    run.send_signal(stop)
    run.send_signal(signal.SIGTERM)
    assert "Traceback" not in run.communicate()[1]
    assert run.returncode == 128 + stop
    assert not sweep.engines()
    assert rows_of(sweep.out)[0]["conc"] == 1
    eventually(lambda: not sweep.processes())


@pytest.mark.parametrize("seed", range(3))
def test_kills_at_random_moments_lose_nothing(sweep, seed):
    chance = random.Random(seed)
    for victim in chance.sample(["harness", "engine", "harness"], 3):
        run = sweep.start("--resume")
        eventually(lambda run=run: sweep.engines() or run.poll() is not None)
        time.sleep(chance.uniform(0, 0.7))
        for process in [run] if victim == "harness" else sweep.engines():
            process.kill()
        assert "Traceback" not in run.communicate()[1]
    sweep.assert_resumes_whole()


def test_a_full_disk_stops_the_run_with_a_message(sweep):
    run = sweep.start()
    sweep.wait_for_a_result()
    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (1000, 1000))  # a write now stops short, as on a full disk
    said = run.communicate()[1]
    assert run.returncode == 1
    assert "cannot be written" in said
    assert "--resume measures the rest" in said
    assert "Traceback" not in said
    assert not sweep.engines()
    sweep.assert_resumes_whole()


def test_a_second_run_on_one_folder_is_refused(sweep):
    first = sweep.start()
    eventually(sweep.engines)
    first.send_signal(signal.SIGSTOP)
    try:
        assert "another run is writing" in run_toy(sweep.root, "--resume", expect=1).stderr
        assert sweep.engines()
    finally:
        first.send_signal(signal.SIGCONT)
    first.communicate()
    sweep.assert_resumes_whole()
