"""Task files and flags, and the commands that launch nothing."""

import json
import shlex
import socket

import pytest
import yaml

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.privacy import scrub
from infersweep.core.repository import Repository
from infersweep.tune.commands import target_of
from infersweep.tune.preview import proposal
from infersweep.tune.search.goal import Goal
from infersweep.tune.taskfile import read_task, write_task
from infersweep.tune.trial.preflight import Preflight, require
from tests.support import write_files
from tests.support.gpus import FakeGpus
from tests.support.sweeps import dump, toy_config
from tests.tune.conftest import LLAMA_70B


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def subject(workshop, **overrides):
    return target_of(workshop.root / "task.yaml", overrides, None, Repository(workshop.root))


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"objective": None}, "objective"),
        ({"slo": {"p99_ttft": 1}}, r'task.yaml:\d+: unknown key "p99_ttft"'),
        ({"slo": {"p99_ttft_ms": float("nan")}}, r"task.yaml:\d+: p99_ttft_ms is .*(nan|not a number)"),
        ({"objective": {"direction": "minimize"}}, "finds the worst"),
        ({"objective": {"metric": "goodput_per_gpu"}}, "workload.goodput"),
        ({"model": {"max_model_len": 15}}, r"task.yaml:\d+: max_model_len 15 is below the 16 tokens"),
        ({"model": {"quantize": {"scheme": "fp8"}}}, "needs a quality gate"),
        ({"model": {"path": "--trust-remote-code"}}, "starts with no dash"),
        ({"model": {"tokenizer": "{{ 7 * 7 }}"}}, "template"),
        ({"env": {"LD_PRELOAD": "x.so"}}, "may not set LD_PRELOAD"),
        ({"env": {"VLLM_PLUGINS": "mine"}}, "may not set VLLM_PLUGINS"),
        ({"env": {"VLLM_API_KEY": "abcdefgh"}}, "VLLM_API_KEY would be stored"),
        ({"scope": {"production": True}}, "production is refused"),
        ({"scope": {"only": ["--trubo"]}}, 'did you mean "--turbo"'),
        ({"search": {"values": {"--model": ["other"]}}}, "not on the allowlist"),
        ({"search": {"values": {"--pool": ["1; reboot"]}}}, "a number or one word"),
        ({"search": {"values": {"--graphs": ["ful"]}}}, 'cannot be "ful"'),
        ({"search": {"repetitions": 2}}, "at least 3"),
        ({"budget": {"trials": 8}}, "take 9 trials"),
        ({"hardware": {"compare_against_gpu": "h20"}}, 'no GPU "h20"'),
        ({"engine": {"nodes": 2}}, "multi-node config"),
        ({"engine": {"external_url": "ftp://127.0.0.1"}}, r"task.yaml:\d+: the external URL .* is no HTTP address"),
    ],
)
def test_a_bad_task_is_refused_with_its_cause(workshop, groups, message):
    with pytest.raises(InfersweepError, match=message):
        proposal(subject(workshop.task(**groups)))


def test_a_task_may_name_any_metric_of_the_table(workshop):
    task = subject(workshop.task(objective={"metric": "request_throughput"}, slo={"p99.9_ttft_ms": 500})).task
    assert Goal(task).score({"request_throughput": 2}) > Goal(task).score({"request_throughput": 1})
    assert Goal(task).breaches({"p99_ttft_ms": 1, "p99.9_ttft_ms": 501}) == ["p99.9_ttft_ms 501 is over the SLO of 500"]


def test_flags_override_the_file_and_its_paths_are_its_own(workshop):
    workshop.task(workload={"conc_sweep_concs": [1, 2]}, model={"path": "./weights"}, search={"history": "h.db"})
    task = subject(workshop, workload={"conc": 7}).task
    assert (task.workload.ladder, task.workload.isl) == ([7], 8)
    assert (task.model.path, task.search.history) == (str(workshop.root / "weights"), str(workshop.root / "h.db"))


def test_a_flag_supplies_the_objective_that_a_file_lacks(workshop):
    task = subject(workshop.task(objective=None), objective={"metric": "p99_ttft_ms"}).task
    assert task.objective.metric == "p99_ttft_ms"


def test_a_flags_fault_is_not_blamed_on_the_file(workshop):
    with pytest.raises(UsageError, match=r"^max_model_len 15 is below"):
        subject(workshop, model={"max_model_len": 15})


def test_init_writes_no_password_no_detected_gpu_and_no_unused_conc(tmp_path):
    path, flags = tmp_path / "task.yaml", {"model": {"path": "a/b"}, "workload": {"conc_sweep_concs": [1, 2]}}
    with pytest.raises(UsageError, match="password or token here would be stored") as refused:
        write_task(path, flags | {"engine": {"external_url": "http://me:hunter2@127.0.0.1"}}, Repository(tmp_path))
    assert "hunter2" not in str(refused.value)
    write_task(path, flags, Repository(tmp_path))
    written = yaml.safe_load(path.read_text())
    assert written["hardware"] == {"tp": 1}
    assert written["workload"] == {"isl": 1024, "osl": 1024, "conc_sweep_concs": [1, 2]}


def test_a_config_key_gives_the_deployment_and_with_slos_its_ladder(workshop):
    found = target_of(None, {"config_key": "toy-key", "slo": {"mean_tpot_ms": 50}}, None, Repository(workshop.root))
    assert (str(found.planner.point), found.task.workload.ladder) == ("toy-key 8_8 tp1 conc 2", [1, 2])


def test_the_workload_reaches_the_load_generator(workshop):
    workload = {"request_rate": 5, "prefix_len": 100, "goodput": {"ttft_ms": 300}}
    job = subject(workshop.task(workload=workload)).planner.job()
    load = job.points[0].load
    assert (load.request_rate, load.prefix_len, load.goodput) == (5, 100, {"ttft": 300})
    assert (job.launch.prefix_cache, job.launch.context_length) == (True, 8 + 8 + 256 + 100)


@pytest.mark.parametrize("framework", ["sglang", "vllm", "atom"])
@pytest.mark.parametrize("gpu", ["h200", "mi355x"])
def test_every_candidate_of_the_gpu_engines_renders(tmp_path, framework, gpu):
    flags = {"model": {"path": "deepseek-ai/DeepSeek-R1", "precision": "fp8"}, "hardware": {"gpu_type": gpu, "tp": 8}}
    plan = proposal(target_of(None, flags | {"engine": {"framework": framework}}, None, Repository(tmp_path)))
    assert {"ep": "8"} in [candidate["setting"] for candidate in plan["candidates"]]
    assert len(plan["candidates"]) > 6
    for candidate in plan["candidates"]:
        assert candidate["argv"], candidate
        assert candidate["command"] != plan["baseline"]["command"], candidate


def test_private_paths_become_variables_that_a_shell_expands(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefgh")
    text = shlex.join(["serve", "/m/my model", "/home/me/x", "/home/meg", "hf_abcdefgh"])
    assert scrub([text], {"/m/my model": "$MODEL", "/home/me": "$HOME"}) == [
        'serve "$MODEL" $HOME/x /home/meg [secret]'
    ]


def faults(found):
    return {check.name: check.detail for check in Preflight(found, for_doctor=True).checks() if check.status == "fault"}


def test_preflight_names_what_is_missing(workshop, monkeypatch):
    monkeypatch.setenv("PATH", str(workshop.root))
    write_files(workshop.root, {"q.jsonl": '{"prompt": "my secret prompt"}\n'})
    groups = {"scope": {"profile": "nsys"}, "search": {"quality": {"set": "q.jsonl"}}, "model": {"path": "./gone"}}
    found = faults(subject(workshop.task(**groups), hardware={"gpu_type": "h100"}))
    assert list(found) == ["model", "GPUs", "profiler", "quality set"]
    assert "PATH, CUDA_VISIBLE_DEVICES" in found["GPUs"]
    assert "q.jsonl:1" in found["quality set"]
    assert "secret" not in found["quality set"]


def test_preflight_refuses_a_silent_external_server_and_power_that_nobody_measures(workshop):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        engine = {"external_url": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        found = faults(subject(workshop.task(engine=engine, scope=None, slo={"avg_power_w": 300})))
    assert list(found) == ["server", "power"]
    assert "start the server first" in found["server"]


def test_a_value_that_the_engine_lacks_is_refused_before_the_baseline(workshop):
    with pytest.raises(InfersweepError, match='--graphs cannot be "ful"'):
        require(subject(workshop.task(search={"values": {"--graphs": ["ful"]}})))


def test_a_run_warns_of_a_budget_too_short_for_any_gain(workshop, capsys):
    require(subject(workshop.task(search={"window_s": 30}, budget={"max_hours": 0.07})))
    assert "0.07 h is less than the 9 windows of 30 s" in capsys.readouterr().err
    require(subject(workshop, budget={"max_hours": 0.08}))
    assert capsys.readouterr().err == ""


@pytest.mark.slow
def test_doctor_shows_the_arithmetic_and_refuses_what_cannot_fit_or_is_busy(workshop):
    write_files(workshop.root, {"private/config.json": json.dumps(LLAMA_70B)})
    gpus = FakeGpus(workshop.root, 4)
    gpus.occupy(0, 4242)
    workshop.task(hardware=None, model={"path": "private", "precision": "bf16"})
    done = workshop.tune("doctor", "task.yaml", "--compare-against-gpu", "mi300x", "--json", env=gpus.env, expect=1)
    data = json.loads(done.stdout)
    found = {check["name"]: check["detail"] for check in data["checks"] if check["status"] == "fault"}
    assert "131.4 GiB of weights a GPU leave no room for a request; choose tp from 2, 4" in found["memory"]
    assert "process 4242" in found["idle"]
    assert [(each["detected"], each["legal_tp_sizes"]) for each in data["memory"]] == [
        (True, [1, 2, 4]),
        (False, [1, 2, 4, 8]),
    ]
    assert data["memory"][0]["layouts"][1]["kv_bytes_per_request"] == 16 * 80 * 2 * 8 * 128 * 2 / 2


@pytest.mark.slow
def test_init_writes_a_task_that_run_only_plans_without_yes(workshop):
    flags = ["--config-key", "toy-key", "--slo", "p99_ttft_ms=900", "--conc-sweep-concs", "2,4", "--max-hours", "1"]
    workshop.tune("init", "new.yaml", *flags)
    written = yaml.safe_load((workshop.root / "new.yaml").read_text())
    assert (written["slo"], written["budget"]["max_hours"]) == ({"p99_ttft_ms": 900}, 1)
    done = workshop.tune("run", "new.yaml", "--out", "out", expect=2)
    assert "--graphs full" in done.stdout
    assert "pass --yes" in done.stderr
    assert not workshop.boots
    assert not (workshop.root / "out").exists()


@pytest.mark.slow
def test_atom_on_two_nodes_is_bad_usage(workshop):
    assert (
        "one node"
        in workshop.tune("run", "--model", "m", "--framework", "atom", "--nodes", "2", "--yes", expect=2).stderr
    )


def test_on_several_nodes_a_flag_reaches_the_workers_and_not_the_router(tmp_path):
    role = {"num-worker": 1, "tp": 8, "ep": 1, "dp-attn": False}
    config = toy_config(framework="sglang-disagg", runner="h200", multinode=True, disagg=True, kv_p2p_transfer="nixl")
    config["scenarios"]["fixed-seq-len"][0]["search-space"] = [{"conc-list": [8], "prefill": role, "decode": role}]
    files = {"configs/a-master.yaml": {"two": config}, "configs/runners.yaml": {"labels": {"h200": ["h200_0"]}}}
    write_files(tmp_path, {name: dump(data) for name, data in files.items()})
    found = target_of(None, {"config_key": "two"}, None, Repository(tmp_path))
    reached = {server.role: "--page-size" in server.argv for server in found.planner.servers({"--page-size": "64"})}
    assert (found.task.engine.nodes, reached) == (2, {"prefill": True, "decode": True, "router": False})
    assert proposal(found)["candidates"]


@pytest.mark.parametrize(
    ("model", "precision"),
    [
        ({"path": "org/Toy-8B-FP8"}, "fp8"),
        ({"path": "toy-Q4_K_M.gguf"}, "int4"),
        ({"path": "org/Toy-8B"}, "bf16"),
        ({"path": "org/Toy-8B-FP8", "precision": "bf16"}, "bf16"),
    ],
)
def test_the_precision_is_the_tasks_or_else_that_of_the_models_name(tmp_path, model, precision):
    _, point = read_task(None, {"model": model, "hardware": {"gpu_type": "h200"}}, Repository(tmp_path))
    assert point.deployment.precision == precision
