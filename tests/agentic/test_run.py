"""Agentic points through `infersweep run`."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from infersweep.core.launch import Launch
from infersweep.core.load import LoadSettings
from infersweep.core.repository import Repository
from infersweep.core.workloads import Agentic
from infersweep.workloads.agentic import AgenticMeasurer
from infersweep.workloads.measurer import ExternalOutput, MeasurerTask, Target
from tests.agentic.left import leave_replay, records_of
from tests.support import INFERSWEEP, infersweep
from tests.support.gpus import FakeGpus
from tests.support.stored_runs import plan_of
from tests.support.sweeps import RUN_TOY, dump, paced_engine, results_of, rows_of, run_toy, toy_config
from tests.support.traces import agentic_config, call, coding_session, jsonl, replay_repository, session

BRIEFLY = ("--duration-override", "1", "--no-evals")
CORE = ("tput_per_gpu", "output_tput_per_gpu", "mean_ttft", "p99_ttft", "mean_tpot", "mean_e2el")


@pytest.fixture
def repository(tmp_path, paced_binary):
    return lambda **options: replay_repository(tmp_path / "repository", paced_binary, **options)


def codes_of(root):
    return [reason["code"] for result in results_of(root / "out") for reason in result["reasons"]]


@pytest.mark.slow
def test_a_short_replay_is_a_valid_row_with_power_that_resumes_and_is_never_reused(repository, tmp_path):
    root = repository(configs={"replay": agentic_config(), "fixed": toy_config((1,), osl=400)})
    env, briefly = FakeGpus(tmp_path, 1).env, ("--duration-override", "2", "--no-evals")
    run_toy(root, *briefly, "--require-power", env=env)
    rows = rows_of(root / "out")
    assert all(row[name] > 0 for row in rows for name in CORE) and len(rows) == 2
    (row,) = (row for row in rows if row.get("scenario_type") == "agentic-coding")
    assert [row["infersweep"][mark] for mark in ("valid", "short", "reusable")] == [True, True, False]
    assert row["dataset"] == {"file": "traces.jsonl"} and row["joules_per_output_token"] > 0
    tokens = row["request_metrics"]["tokens"]
    assert tokens["output_actual"] == tokens["output_expected"] and tokens["output_actual"]["mean"] == 4
    warmup = [each for each in records_of(root, 2) if each["metadata"]["benchmark_phase"] == "warmup"]
    assert {each["metrics"]["output_sequence_length"]["value"] for each in warmup} == {1}
    assert 6 <= len(warmup) == row["num_requests_total"] - row["num_requests_successful"]

    assert run_toy(root, *briefly, "--resume", env=env).stderr.count("already measured") == 2
    log = run_toy(root, *briefly, "--reuse-from", "out", out="again", env=env).stderr
    assert [line for line in log.splitlines() if line.endswith("reused")] == ["[2/2] fixed 32_400 tp1 conc 1: reused"]
    assert "toy agentic" in infersweep("show", root / "out").stdout


@pytest.mark.slow
def test_cache_figures_are_those_of_the_measurement_and_usage_is_its_peak(repository):
    engine = {"command": [sys.executable, str(Path(__file__).with_name("counting_server.py")), "{{ port }}"]}
    root = repository(files={"engines/paced.yaml": dump(engine)})
    run_toy(root, "--duration-override", 2, "--no-evals")
    (row,) = rows_of(root / "out")
    server = row["server_metrics"]
    assert server["cache"]["gpu_cache_hit_rate"] == row["infersweep"]["cached_share"] == 0.5
    assert server["cache"]["prefix_cache_queries"] == server["tokens"]["prompt_total"]
    assert (server["kv_cache"]["gpu_usage_pct"], row["kv_cache_pool_tokens"]) == (0.75, 46592)
    assert "warnings" not in row and row["infersweep"]["warnings"] == []


@pytest.mark.slow
@pytest.mark.parametrize(("every", "code"), [(1, "warmup_failed"), (4, "requests_failed")])
def test_a_failing_replay_gives_no_row(repository, every, code):
    flags = {"--fail-every": every, "--fail-mode": "http500"}
    root = repository(configs={"a": agentic_config((1,))}, flags=flags, agentic={"warmups-per-lane": 0})
    assert "HTTP 500" in run_toy(root, *BRIEFLY, expect=1).stderr
    assert (codes_of(root), rows_of(root / "out")) == ([code], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("traces", "said"),
    [
        (jsonl(coding_session("a"), {"id": "b"}), "traces.jsonl:2: block_size is missing"),
        (jsonl(coding_session("a"), coding_session("b", 90)), 'traces.jsonl:2: session "b" needs 1,572 tokens'),
    ],
    ids=["malformed", "too long"],
)
def test_a_bad_trace_is_reported_by_check_and_before_the_boot(repository, traces, said):
    root = repository(traces=traces, vars={"max_model_len": 1000})
    assert infersweep("check", cwd=root, expect=1).stderr.count(said) == 1
    assert said in run_toy(root, *BRIEFLY, expect=1).stderr
    assert codes_of(root) == ["point_refused"] and not list(root.rglob("server.log"))


def planned(root, *flags):
    return json.loads(infersweep(*RUN_TOY, "--no-evals", "--dry-run", "--json", *flags, cwd=root).stdout)["jobs"]


@pytest.mark.slow
def test_the_flags_and_the_traces_content_each_make_another_point(repository):
    root = repository(files={"other.jsonl": "1"})
    choices = [(), ("--agentx-fast",), ("--duration-override", 1200), ("--traces", "other.jsonl")]
    ids = [planned(root, *flags)[0]["id"] for flags in choices]
    (root / "other.jsonl").write_text("2")
    assert len({*ids, planned(root, *choices[-1])[0]["id"]}) == 5


@pytest.mark.slow
def test_kv_offloading_reaches_each_engine_s_flags(repository):
    """Four GPUs of eight get half of the half of the node's 1,000,000 MiB: 262 GB."""
    wanted = {
        ("vllm", "native"): "--kv-offloading-backend native --kv-offloading-size 244",
        ("vllm", "lmcache"): "needs an LMCache server",
        ("sglang", "hicache"): "--enable-hierarchical-cache --hicache-size 65",
        ("trt", "native"): "host_cache_size: 65500000000",
        ("llamacpp", "native"): "--cache-ram 249862",
        ("atom", "hicache"): "atom cannot express kv-offload-hicache",
    }
    configs = {
        f"{engine}-{backend}": agentic_config(
            entry={"tp": 4, "kv-offloading": "dram", "kv-offload-backend": {"name": backend}}, framework=engine
        )
        for engine, backend in wanted
    }
    for job, words in zip(planned(repository(configs=configs)), wanted.values(), strict=True):
        assert words in json.dumps(job).replace('", "', " ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("errors", "afterwards", "codes"),
    [(0, "", []), (2, "", ["requests_failed"]), (2, "rm -r results", ["requests_failed"])],
)
def test_what_a_site_s_script_leaves_is_judged(repository, errors, afterwards, codes):
    script = f"cp -r left results; RESULT_DIR=results {shlex.join(INFERSWEEP)} process-result; {afterwards}\ntrue\n"
    root = repository(configs={"a": agentic_config(entry={"tp": 2})}, files={"runners/launch_local.sh": script})
    leave_replay(root / "left", errors=["boom"] * errors)
    run_toy(root, "--no-evals", "--fleet", "local", expect=bool(codes))
    assert codes_of(root) == codes
    if not codes:
        (row,) = rows_of(root / "out")
        assert (row["tput_per_gpu"], row["avg_power_w"], row["infersweep"]["reusable"]) == (5.5, 300, True)
        assert ": reused" in run_toy(root, "--no-evals", "--fleet", "local", "--reuse-from", "out", out="2").stderr


def test_a_ladder_on_several_nodes_keeps_each_concurrency_s_own_replay(tmp_path):
    for conc, errors in ((4, 0), (48, 2)):
        leave_replay(tmp_path / f"LOGS/agentic/conc_{conc}", errors=["boom"] * errors, each_s=1)
        (tmp_path / f"r_conc{conc}.json").write_text(json.dumps({"conc": conc, "kv_cache_pool_tokens": conc}))
    left = ExternalOutput(tmp_path, tuple(tmp_path.glob("r_*.json")), Repository(tmp_path))
    (job,) = plan_of(4, 8, 48, workload=Agentic(3600)).jobs
    seen = [AgenticMeasurer.read_external(planned, left) for planned in job.points]
    assert [[reason.code for reason in each.reasons] for each in seen] == [[], ["result_missing"], ["requests_failed"]]
    assert seen[0].raw["kv_cache_pool_tokens"] == 4


def measure(root, url, workload, alive=lambda: True, **point):
    (job,) = plan_of(3, workload=workload, **point).jobs
    load = LoadSettings(tokenizer=str(root.parent / "tokenizer"), agentic={"traces": "traces.jsonl"})
    task = MeasurerTask(
        replace(job.points[0], load=load), 0, Launch("paced", "", "toy", ()), Repository(root), root, "r"
    )
    return AgenticMeasurer(task).measure(Target(url, lambda *_: alive()))


@pytest.mark.slow
def test_a_fast_replay_warms_up_with_one_request_a_lane(repository, paced):
    root = repository(traces=jsonl(session("one", call(0, [0]))))
    url = paced(ttft_ms=20, tpot_ms=1, prompt_tokens=16).url
    raw = measure(root, url, Agentic(1, fast=True)).raw
    ours = raw["infersweep"]
    assert (raw["request_accounting"]["records_warmup_dropped"], ours["valid"], ours["fast"]) == (3, True, True)


@pytest.mark.slow
def test_a_speculative_replay_needs_its_acceptance_length_before_the_boot(repository, paced_binary):
    engine = paced_engine(paced_binary)
    engine["settings"] |= {"mtp": {}, "acceptance-length": {}}
    configs = {"a": agentic_config((1,), entry={"spec-decoding": "mtp"})}
    root = repository(configs=configs, files={"engines/paced.yaml": dump(engine)})
    assert "set `vars: {acceptance_length: N}`" in run_toy(root, *BRIEFLY, expect=1).stderr
    assert codes_of(root) == ["point_refused"] and not list(root.rglob("server.log"))
    (root / "benchmarks/forced.yaml").write_text("vars: {acceptance_length: 2.5}")
    run_toy(root, *BRIEFLY, out="forced")


@pytest.mark.slow
def test_a_replay_ends_with_its_server(repository, paced):
    root, server = repository(), paced(ttft_ms=1, tpot_ms=1)
    seen = measure(root, server.url, Agentic(3600), alive=lambda: server.truth()["completed"] < 100)
    assert seen.reasons[0].code == "server_died"


@pytest.mark.slow
def test_llama_cpp_s_cached_tokens_follow_the_traces_hit_rate(repository, llama):
    traces = jsonl(*(coding_session(name, 2, block_size=32, out=2) for name in "ab"))
    config = agentic_config((1,), model=llama.model, framework="llamacpp")
    recipe = {"vars": {"weights": str(llama.gguf), "max_model_len": 512}, "load": {"tokenizer": str(llama.tokenizer)}}
    root = repository(configs={"a": config}, traces=traces, flags={"--threads": 1}, **recipe)
    run_toy(root, "--duration-override", 8, "--no-evals")
    (row,) = rows_of(root / "out")
    theoretical = row["request_metrics"]["cache"]["theoretical_cache_hit_rate"]
    assert row["infersweep"]["cached_share"] == pytest.approx(theoretical, abs=0.1) and theoretical > 0.3
    assert row["infersweep"]["warnings"] == [] and row["infersweep"]["requests"]["failed"] == 0
