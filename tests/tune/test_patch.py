"""`tune patch` through the real command."""

import json
import shlex
import sys

import pytest
import yaml

from tests.support import infersweep, write_files
from tests.support.docker import IMAGE, SERVER, docker_engine
from tests.support.sweeps import dump
from tests.tune.conftest import OFFLINE

pytestmark = pytest.mark.slow

CHECK = """
import os, sys
slowdown, word = open(os.environ["TOY_KERNEL"]).read().split() if "TOY_KERNEL" in os.environ else (1, "sun")
assert word == "sun"
print(f"the kernel of layer2 took {8 * float(slowdown)} ms", flush=True)
print("a warning, as of release 2.4", file=sys.stderr)
"""


def judge(workshop, kernel, *flags, recipe=None, **options):
    overlay = {"files": {"kernel.txt": {"from": "kernel.txt"}}, "env": {"TOY_KERNEL": "{{ dir }}/kernel.txt"}}
    write_files(workshop.root, {"kernel.txt": kernel, "patch.yaml": dump(overlay | (recipe or {})), "check.py": CHECK})
    return workshop.run("--recipe", "patch.yaml", *flags, command="patch", **options)


def with_check(workshop, name=None, **groups):
    kernel = {"command": [sys.executable, "check.py"], "files": ["check.py"]} | ({"name": name} if name else {})
    return workshop.task(**OFFLINE, kernel=kernel, **groups)


def test_a_faster_patch_is_kept_and_comes_out_as_a_recipe(workshop):
    decision = judge(with_check(workshop), "0.25 sun")
    assert (decision["verdict"], decision["correctness_passed"], decision["micro_speedup"]) == ("keep", True, 4)
    assert decision["end_to_end_gain"] > 30
    winner = workshop.root / "out/winner"
    assert (winner / "launch/toy/kernel.txt").read_text() == "0.25 sun"
    write_files(winner, {"engines/tunable.yaml": (workshop.root / "engines/tunable.yaml").read_text()})
    infersweep("check", cwd=winner)
    assert json.loads(workshop.tune("report", "out", "--json").stdout) == decision
    assert "`tune patch`" in workshop.tune("run", "task.yaml", "--out", "out", "--resume", "--yes", expect=1).stderr


@pytest.mark.parametrize(("kernel", "correct"), [("2 sun", True), ("1 sun", True), ("0.1 moon", False)])
def test_a_slower_an_idle_and_a_wrong_patch_are_reverted(workshop, kernel, correct):
    decision = judge(workshop.task(**OFFLINE, budget={"trials": 3}), kernel)
    assert (decision["verdict"], decision["correctness_passed"]) == ("revert", correct)
    assert (decision["end_to_end_gain"] is not None) == correct
    assert not (workshop.root / "out/winner").exists()


def test_the_tasks_own_check_spares_a_wrong_patch_every_boot(workshop):
    decision = judge(with_check(workshop), "0.1 moon")
    assert (decision["verdict"], decision["correctness_passed"], workshop.boots) == ("revert", False, [])


def test_a_faulty_patch_is_refused_before_the_plan_is_approved(workshop):
    write_files(workshop.task(**OFFLINE).root, {"patch.yaml": "files: {kernel.txt: {from: missing.txt}}"})
    done = workshop.tune("patch", "task.yaml", "--recipe", "patch.yaml", expect=1)
    assert "missing.txt" in done.stderr and "--yes" not in done.stderr


def test_a_patch_for_another_model_costs_no_boot(workshop):
    decision = judge(workshop, "0.1 sun", recipe={"match": {"model-prefix": "other"}})
    assert (decision["verdict"], workshop.boots) == ("revert", [])
    assert "changes nothing" in decision["reason"]


@pytest.mark.parametrize(
    ("name", "kernel", "reason"), [("attention", "0.1 sun", "0.2% of GPU"), ("gemm", "0.9 sun", "at 1.11 times")]
)
def test_the_amdahl_gate_spares_the_ab(workshop, name, kernel, reason):
    decision = judge(with_check(workshop, name, scope={"profile": "torch"}), kernel)
    assert (decision["verdict"], len(workshop.boots)) == ("revert", 2)
    assert reason in decision["reason"]
    assert decision["hot_kernel"]["shapes"]["decode_batch"] == 2


def test_one_slow_boot_of_the_baseline_does_not_make_a_slower_patch_a_gain(workshop):
    workshop.task(slo={"mean_tpot_ms": 250}, budget={"trials": 9})
    assert judge(workshop, "2 sun", env={"TPOT_MS_BY_BOOT": "400" + " 20" * 7})["verdict"] == "revert"


def test_a_crash_of_the_baseline_gives_no_verdict_and_a_resume_makes_it_good(workshop):
    workshop.task(**OFFLINE).env["TPOT_MS_BY_BOOT"] = "50 crash" + " 50" * 6
    assert judge(workshop, "0.25 sun", expect=1)["verdict"] is None
    assert judge(workshop, "0.25 sun", "--resume")["verdict"] == "keep"


def test_a_session_that_ran_out_of_time_says_to_name_the_patch_again(workshop):
    workshop.task(**OFFLINE, budget={"max_hours": 0.0001})
    assert judge(workshop, "0.25 sun", expect=1)["stop_reason"] == "time_exhausted"
    assert "--yes, with the same --recipe" in (workshop.root / "out/report.md").read_text()


def test_a_patch_cannot_lighten_its_own_load(workshop):
    decision = judge(workshop.task(**OFFLINE, budget={"trials": 3}), "1 sun", recipe={"load": {"range-ratio": 0.2}})
    assert "`load` is left out" in workshop.done.stderr
    plans = [path.read_text() for path in workshop.root.glob("out/trials/*/plan.json")]
    assert (decision["verdict"], len(plans), any('"range_ratio": 0.2' in plan for plan in plans)) == (
        "revert",
        3,
        False,
    )


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--recipe", "patch.yaml"], 1, "setup would outlast"),
        (["--proposer", "true"], 2, "only in a container"),
        ([], 2, "--recipe"),
    ],
)
def test_nothing_runs_that_could_change_this_host(workshop, flags, code, message):
    write_files(workshop.root, {"patch.yaml": dump({"setup": "touch changed"})})
    assert message in workshop.tune("patch", "task.yaml", "--out", "out", "--yes", *flags, expect=code).stderr
    assert not any((workshop.root / name).exists() for name in ("changed", "out"))


PROPOSER = """
import json, sys
proposals, request = json.load(open("proposals.json")), json.load(sys.stdin)
print(*map(json.dumps, proposals[len(request["verdicts"]) :][:1]))
"""
# What a patch can see of the host goes to the server's log.
LOOK_AROUND = "env; ls /private || true; cat /proc/mounts /proc/net/route"


def test_proposed_patches_run_in_isolation_and_come_out_for_review(workshop):
    proposals = [
        {"load": {"seed": 1}},
        {"files": {"key": {"from": "task.yaml"}}},
        {"files": {"kernel.cu": "int a[1][1] = {{0}};"}, "env": {"TPOT": 10}, "setup": LOOK_AROUND},
    ]
    fleet = {
        "kind": "docker",
        "vendor": "none",
        "min-free-gb": 0,
        "hf-cache": str(workshop.root.parent / "hub"),
        "mounts": [f"{workshop.root}:/private:ro"],
    }
    engine = {
        "command": [
            "sh",
            "-c",
            f'exec {SERVER} --host "$0" --port "$1" --tpot-ms "$TPOT"',
            "{{ host }}",
            "{{ port }}",
            "{{ weights }}",
        ],
        "served-model": "paced",
        "env": {"TPOT": 50},
    }
    files = {
        "proposals.json": json.dumps(proposals),
        "proposer.py": PROPOSER,
        "runners/box.yaml": dump(fleet),
        "engines/boxed.yaml": dump(engine),
    }
    write_files(workshop.root, files)
    write_files(
        workshop.root.parent / "hub", {"models--example--Toy/config.json": "", "models--other--Secret/config.json": ""}
    )
    search = OFFLINE["search"] | {"saturate": False}
    workshop.task(slo=None, search=search, scope=None, engine={"framework": "boxed", "image": IMAGE})
    with docker_engine() as docker:
        flags = "--fleet", "box", "--proposer", shlex.join([sys.executable, "proposer.py"])
        decision = workshop.run(
            *flags, command="patch", env=docker.env | {"HF_TOKEN": "hf_abcdefgh"}, launched_by=docker.infersweep
        )
        assert (docker.containers(), docker("network", "ls", "--quiet", "--filter", "type=custom")) == ([], "")
    assert [each["verdict"] for each in decision["patches"]] == ["revert", "revert", "keep"]
    assert "not `load`" in decision["patches"][0]["reason"]
    name = decision["patches"][2]["name"]
    assert (workshop.root / "out/patches" / name / "kernel.cu").read_text() == proposals[2]["files"]["kernel.cu"]
    assert yaml.safe_load((workshop.root / f"out/patches/{name}.yaml").read_text())["setup"] == LOOK_AROUND
    assert "nobody has reviewed" in workshop.done.stdout
    logs = (path.read_text() for path in workshop.root.glob("out/trials/*/jobs/**/server.log"))
    seen = next(text for text in logs if "TPOT=10" in text)
    assert not any(word in seen for word in ("HF_TOKEN", "task.yaml", "/hub ", "Secret"))
    assert "models--example--Toy" in seen
    assert "eth0" in seen  # a network of its own: the daemon's has loopback alone
