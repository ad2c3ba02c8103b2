"""A row names the GPUs, the image and the model that were really measured."""

import json
import os
import signal

import pytest

from infersweep.launch.endpoint import ServedModel, match_model
from tests.loadgen.scripted import answer, scripted_server
from tests.support import eventually
from tests.support.gpus import FakeGpus
from tests.support.launches import alive, job_of, point_of
from tests.support.sweeps import dump, results_of, rows_of, run_toy, toy_config, toy_repository

pytestmark = pytest.mark.slow


def labelled(root, binary, runner, tp=1, files=None):
    files = {"configs/runners.yaml": dump({"labels": {runner: [f"{runner}_0"]}})} | (files or {})
    return toy_repository(root, binary, {"toy": toy_config([1], runner=runner, entry={"tp": tp})}, files=files)


def without_gpus(folder):
    """The fake drivers hide the host's own."""
    return FakeGpus(folder).env | {"FAKE_GPUS": ""}


def was_booted(root):
    return bool(list(root.glob("out/jobs/*/server.log")))


@pytest.mark.parametrize(
    ("runner", "tp", "gpus", "seen"),
    [
        ("h200", 8, None, "this host has none"),
        ("h100", 1, {"name": "NVIDIA H200"}, "1 x NVIDIA H200"),
        ("h100", 1, {"vendor": "amd"}, "1 x AMD Instinct MI300X"),
        ("h100", 4, {"count": 2}, "needs 4 GPUs"),
    ],
)
def test_other_gpus_than_the_label_s_are_refused_before_the_boot(tmp_path, paced_binary, runner, tp, gpus, seen):
    env = FakeGpus(tmp_path, **gpus).env if gpus else without_gpus(tmp_path)
    assert seen in run_toy(labelled(tmp_path, paced_binary, runner, tp), env=env, expect=1).stderr
    assert rows_of(tmp_path / "out") == [] and not was_booted(tmp_path)


@pytest.mark.parametrize(
    ("runner", "flags", "named"), [("h100", ["--relabel"], "h200"), ("h200", [], "h200"), ("lab", [], "lab")]
)
def test_rows_name_what_was_found_and_no_image_that_did_not_run(tmp_path, paced_binary, runner, flags, named):
    run_toy(labelled(tmp_path, paced_binary, runner), *flags, env=FakeGpus(tmp_path, name="NVIDIA H200").env)
    (row,) = rows_of(tmp_path / "out")
    assert (row["hw"], row["image"]) == (named, "none")


def test_no_flag_publishes_a_cpu_as_eight_gpus(tmp_path, paced_binary):
    env = without_gpus(tmp_path)
    said = run_toy(labelled(tmp_path, paced_binary, "h200", 8), "--relabel", env=env, expect=1).stderr
    assert "this host has none" in said and not was_booted(tmp_path)


@pytest.mark.parametrize("env", [{}, {"RUNNER_NAME": "bxo_0"}])
def test_this_host_is_no_stand_in_for_the_label_s_fleet(tmp_path, paced_binary, env):
    root = labelled(tmp_path, paced_binary, "box", files={"runners/box.yaml": "kind: docker"})
    assert "pass --fleet box" in run_toy(root, env=env, expect=1).stderr and not was_booted(root)
    run_toy(root, "--fleet", "local", "--resume", env=env)


def listing(*names):
    return lambda path: json.dumps({"data": [{"id": names[-1]}]}) if path == "/v1/models" else None


def slowly(body):
    return [0.02, *answer(body)]


def test_an_endpoint_s_model_is_held_against_the_config_s(tmp_path):
    root = toy_repository(tmp_path, "unused", {"toy": toy_config([1], osl=2)})
    with scripted_server(slowly, listing("other/Tiny-0.1B")) as server:
        assert "serves other/Tiny-0.1B" in run_toy(root, "--endpoint", server.url, expect=1).stderr
        assert not server.bodies
        run_toy(root, "--endpoint", server.url, "--relabel", out="found")
    (row,) = rows_of(root / "found")
    assert row["model"] == row["infersweep"]["environment"]["served_model"] == "other/Tiny-0.1B"
    assert {body["model"] for body in server.bodies} == {"other/Tiny-0.1B"}


def test_an_endpoint_that_serves_another_model_after_the_point_voids_it(tmp_path):
    served = ["example/Toy"]

    def swapping(body):
        served.append("other/Tiny")
        return slowly(body)

    root = toy_repository(tmp_path, "unused", {"toy": toy_config([1], osl=2)})
    with scripted_server(swapping, lambda path: listing(*served)(path)) as server:
        run_toy(root, "--endpoint", server.url, expect=1)
    assert results_of(root / "out")[0]["reasons"][0]["code"] == "server_changed"


def test_another_server_on_the_endpoint_s_port_is_measured_again(tmp_path, paced_binary, paced):
    root, first = toy_repository(tmp_path, paced_binary, {"toy": toy_config([1])}), paced(ttft_ms=5, tpot_ms=1)
    run_toy(root, "--endpoint", first.url)
    assert "reused" in run_toy(root, "--endpoint", first.url, "--reuse-from", "out", out="same").stderr
    os.kill(first.pid, signal.SIGKILL)
    eventually(lambda: not alive(first.pid))
    paced(ttft_ms=5, tpot_ms=10, port=first.port)
    run_toy(root, "--endpoint", first.url, "--reuse-from", "out", out="slower")
    assert rows_of(root / "slower")[0]["mean_tpot"] > 0.008


@pytest.mark.parametrize(
    ("listed", "is_ours"),
    [
        (ServedModel("org/Tiny-1B", None), True),
        (ServedModel("alias", "org/Tiny-1B"), True),
        (ServedModel("/models/tiny-1b/", None), True),
        (ServedModel("Tiny-1B-Q8_0.gguf", None), True),
        (ServedModel("/hub/models--org--Tiny-1B/snapshots/abc", None), True),
        (ServedModel("org/Tiny-10B", None), False),
        (ServedModel("org/Tiny-1B", "other/Huge-70B"), False),
    ],
)
def test_a_model_is_known_under_its_usual_spellings(listed, is_ours):
    assert (match_model(job_of(points=[point_of(model="org/Tiny-1B")]), [listed]) == listed) is is_ours
