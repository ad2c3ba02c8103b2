"""A site's own script: what it is given, and how what it leaves is judged."""

import gzip
import json
import os
import signal
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.core.point import Component, KvOffload, MultiNode, Parallelism, Role
from infersweep.core.repository import Repository
from infersweep.core.workloads import Agentic, FixedLength
from infersweep.formats.artifacts import result_filename
from infersweep.formats.script_env import script_variables
from infersweep.launch.fleets import launcher_for
from infersweep.launch.script import started_script
from infersweep.launch.slurm_commands import SlurmSettings
from infersweep.sweep.external import run_external
from tests.support import INFERSWEEP, eventually, write_files
from tests.support.gpus import FakeGpus
from tests.support.launches import job_of, point_of
from tests.support.slurm import write_program
from tests.support.sweeps import RUN_TOY, multi_node_config, results_of, rows_of, run_toy, toy_config, toy_repository
from tests.support.telemetry import PIN, VERDICTS, nvidia_smi_csv, raw_result, write_package

LENGTHS = FixedLength(100, 50)
SINGLE = point_of(Parallelism(tp=2), workload=LENGTHS)
DISAGG = MultiNode(Role(Parallelism(), 1), Role(Parallelism(), 2), True, "nixl")
LADDER = [point_of(DISAGG, conc, workload=LENGTHS) for conc in (4, 8)]
LEAVE_RESULT = 'cp raw.json "$RESULT_FILENAME.json"'


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setattr("infersweep.launch.script._LATE_FILE_S", 0)
    return write_files(tmp_path / "checkout", {"raw.json": json.dumps(raw_result())})


@pytest.fixture
def deliver(checkout, context):
    def run(script, points=(SINGLE,), raw=None):
        write_files(checkout, {"runners/launch_test.sh": script} | ({"raw.json": json.dumps(raw)} if raw else {}))
        job = job_of(points=points)
        delivered = []
        run_external(job, launcher_for(job, Repository(checkout), None, context.runner_name), context, delivered.append)
        return delivered

    return run


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def codes(delivered):
    return [reason.code for reason in delivered.measurement.reasons]


def test_a_single_node_script_gets_exactly_the_documented_variables(checkout, context, monkeypatch):
    monkeypatch.setenv("IS_MULTINODE", "true")
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef123")
    script = write_files(checkout, {"launch.sh": "cat /proc/$$/environ > given"}) / "launch.sh"
    point = point_of(Parallelism(tp=4, pp=2, ep=4, dp_attention=True), model="org/$(touch ran)", spec_decoding="mtp")
    with started_script(
        job_of(points=[replace(point, recipe_fingerprint="f" * 64)]), script, checkout, context, True
    ) as run:
        assert run.wait(60)
    given = dict(each.split("=", 1) for each in (checkout / "given").read_text().split("\0") if each)
    assert (given["HF_TOKEN"], "IS_MULTINODE" in given) == ("hf_abcdef123", False)
    name = "tiny_1k1k_fp8_vllm_tp4-pp2-dcp1-pcp1-ep4-dpatrue_disagg-false_spec-mtp_conc4_test_0_recipe-" + "f" * 16
    pairs = f"""
        EXP_NAME=tiny_1k1k RECIPE_FINGERPRINT={"f" * 64} IMAGE=example/engine:1 MODEL_PREFIX=tiny FRAMEWORK=vllm
        PRECISION=fp8 SPEC_DECODING=mtp DISAGG=false RUNNER_TYPE=h100 RUNNER_NAME=test_0 RESULT_FILENAME={name}
        ISL=1024 OSL=1024 MAX_MODEL_LEN=2304 RANDOM_RANGE_RATIO=0.8 DURATION=3600 REQUIRE_POWER=1
        SCENARIO_TYPE=fixed-seq-len SCENARIO_SUBDIR=fixed_seq_len/ IS_AGENTIC=0 AIPERF_EXPERIMENTAL_FAST=0
        RUN_EVAL=false EVAL_ONLY=false EVAL_LIMIT= SWEBENCH_GEN_MODE= SWEBENCH_USE_MODAL=true
        KV_OFFLOADING= KV_OFFLOAD_BACKEND= KV_OFFLOAD_BACKEND_METADATA= ROUTER_METADATA= KV_P2P_TRANSFER=
        TOTAL_CPU_DRAM_GB=0 PYTHONDONTWRITEBYTECODE=1 PYTHONPYCACHEPREFIX=/tmp/infersweep-pycache
        TP=4 PP_SIZE=2 DCP_SIZE=1 PCP_SIZE=1 EP_SIZE=4 DP_ATTENTION=true CONC=4 GPU_COUNT=8 SALLOC_EXCLUDE=
        HF_HUB_CACHE=/mnt/hf_hub_cache/ RESULT_DIR=/workspace/results AIPERF_FAILED_REQUEST_THRESHOLD=0.10
    """
    wanted = dict(pair.split("=") for pair in pairs.split()) | {"MODEL": point.deployment.model}
    wanted["GITHUB_WORKSPACE"] = str(checkout)
    assert {name: given.get(name) for name in wanted} == wanted
    assert set(given) - set(wanted) - set(os.environ) <= {"INFERSWEEP_STARTED_AS", "SPT_NOENV", "LC_CTYPE"}
    assert not (checkout / "ran").exists()


def test_a_multi_node_agentic_eval_gets_its_own_variables(checkout):
    prefill = Role(Parallelism(tp=4, dcp=2), 3, "gb200", ("NODES=1", "A=b=c"))
    topology = MultiNode(
        prefill, Role(Parallelism(tp=8, ep=8, dp_attention=True), 1, "gb200", ("NODES=2",)), True, "nixl"
    )
    more = {"router": Component("dynamo-router", "1.2"), "kv_offload": KvOffload(Component("hicache"), 900)}
    points = [point_of(topology, conc, is_eval=True, workload=Agentic(1200, fast=True), **more) for conc in (8, 16)]
    given = script_variables(job_of(points=points), checkout, "test_0", True)
    pairs = """
        IS_MULTINODE=true DISAGG=true CONC=8 ISL=0 OSL=0 MAX_MODEL_LEN=0 DURATION=1200 IS_AGENTIC=1 REQUIRE_POWER=0
        SCENARIO_TYPE=agentic-coding SCENARIO_SUBDIR=agentic/ AIPERF_EXPERIMENTAL_FAST=1 RUN_EVAL=true EVAL_ONLY=true
        KV_OFFLOADING=dram KV_OFFLOAD_BACKEND=hicache TOTAL_CPU_DRAM_GB=900 KV_P2P_TRANSFER=nixl NODES=2 A=b=c
        PREFILL_NUM_WORKERS=3 PREFILL_TP=4 PREFILL_DCP_SIZE=2 PREFILL_EP=1 PREFILL_DP_ATTN=false PREFILL_HARDWARE=gb200
        DECODE_NUM_WORKERS=1 DECODE_TP=8 DECODE_PP_SIZE=1 DECODE_PCP_SIZE=1 DECODE_EP=8 DECODE_DP_ATTN=true
    """
    wanted = dict(pair.split("=", 1) for pair in pairs.split()) | {"CONC_LIST": "8 16", "EVAL_CONC": "8 16"}
    assert {name: given.get(name) for name in wanted} == wanted
    assert json.loads(given["ROUTER_METADATA"]) == {"name": "dynamo-router", "version": "1.2"}
    assert json.loads(given["KV_OFFLOAD_BACKEND_METADATA"]) == {"name": "hicache"}
    assert not {"TP", "GPU_COUNT", "HF_HUB_CACHE"} & set(given)


@pytest.mark.parametrize("setting", ["BASH_ENV=x", "PATH=.", "RESULT_FILENAME=../x", "A B=1"])
def test_a_config_cannot_steer_the_shell(deliver, setting):
    topology = replace(DISAGG, decode=replace(DISAGG.decode, settings=(setting,)))
    with pytest.raises(InfersweepError, match="may not set"):
        deliver("true", [point_of(topology)])


def test_what_is_left_moves_into_the_job_and_the_rest_of_the_checkout_stays(deliver, checkout, context, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef123")
    write_files(checkout, {"smi.csv": nvidia_smi_csv(), "results/mine.txt": "", "private.txt": ""})
    link = "ln -s ../private.txt results/link.log"
    (delivered,) = deliver(f"{LEAVE_RESULT}; cp -p smi.csv gpu_metrics.csv; echo $HF_TOKEN > server.log; {link}")
    assert (codes(delivered), delivered.power.power.metrics["avg_power_w"]) == ([], 350.25)
    assert (context.folder / "server.log").read_text() == "[secret]\n"
    assert (context.folder / "gpu_metrics.csv").stat().st_mtime == pytest.approx(
        (checkout / "smi.csv").stat().st_mtime, abs=1e-4
    )
    assert not (context.folder / "results").exists()
    assert {path.name for path in checkout.iterdir()} == {"private.txt", "raw.json", "results", "runners", "smi.csv"}


def test_only_the_scripts_own_files_leave_the_checkout(deliver, checkout, context):
    write_files(checkout, {"gpu_metrics_notes.txt": "mine"})
    meanwhile = "mkdir results; touch results/{history.db,monday.json,my-run.log}; echo more >> gpu_metrics_notes.txt"
    deliver(f"{LEAVE_RESULT}; {meanwhile}; touch results/server.log")
    assert names_in(checkout / "results") == ["history.db", "monday.json", "my-run.log"]
    assert names_in(context.folder / "results") == ["my-run.log", "server.log"]
    assert (checkout / "gpu_metrics_notes.txt").read_text() == "minemore\n"


@pytest.mark.slow
def test_archives_are_repacked_without_secrets_or_left_where_they_are(deliver, checkout, context, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", "dummy-hf-123456")
    script = f"""
        set -x; export SITE_TOKEN=Zx81kQp0Lm42vB; mkdir LOGS in; cd in
        echo "up with $HF_TOKEN" > a.log; gzip -k a.log; {sys.executable} -m zipfile -c b.zip a.log.gz
        printf '\\x28\\xb5\\x2f\\xfd%s' $HF_TOKEN > c.zst; ln -s a.log link
        tar czf ../multinode_server_logs.tar.gz a.log b.zip c.zst link
        {sys.executable} -m tarfile -c ../LOGS/d.tar.xz a.log; {sys.executable} -m tarfile -c ../LOGS/e.tar.bz2 a.log
        cp a.log.gz ../LOGS/unnamed; cp c.zst ../LOGS; head -c 30 a.log.gz > ../LOGS/cut.gz
    """
    deliver(script)
    blanked = b"up with [secret]\n"
    with tarfile.open(context.folder / "multinode_server_logs.tar.gz") as archive:
        assert archive.getnames() == ["a.log", "b.zip", "link"] and archive.extractfile("a.log").read() == blanked
        assert gzip.decompress(zipfile.ZipFile(archive.extractfile("b.zip")).read("a.log.gz")) == blanked
    for name in ("d.tar.xz", "e.tar.bz2"):
        with tarfile.open(context.folder / "LOGS" / name) as archive:
            assert archive.extractfile("a.log").read() == blanked
    assert gzip.decompress((context.folder / "LOGS/unnamed").read_bytes()) == blanked
    assert names_in(context.folder / "LOGS") == ["d.tar.xz", "e.tar.bz2", "unnamed"]
    assert names_in(checkout / "LOGS") == ["c.zst", "cut.gz"]
    assert "cut.gz is left out" in capsys.readouterr().err
    assert "SITE_TOKEN=[secret]" in (context.folder / "script.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("evals", "modal"), [("{}", []), ("{task: swebench_lite}", ["MODAL_TOKEN_SECRET"])])
def test_a_script_gets_the_secrets_of_the_contract_and_those_that_it_lists(tmp_path, evals, modal):
    secrets = ["GH_TOKEN", "HF_TOKEN", "MODAL_TOKEN_SECRET", "NGC_API_KEY"]
    script = "# pass-env: NGC_API_KEY\necho $GH_TOKEN; env | grep =dummy- | cut -d= -f1 | sort > given"
    toy_repository(
        tmp_path, "unused", files={"runners/launch_old.sh": f"{script}; exit 1", "benchmarks/e.yaml": f"evals: {evals}"}
    )
    env = {name: f"dummy-{len(name)}" for name in secrets}
    said = run_toy(tmp_path, "--fleet", "old", "--all-evals", env=env, expect=1).stderr
    assert (tmp_path / "given").read_text().split() == ["HF_TOKEN", *modal, "NGC_API_KEY"]
    assert "# pass-env: GH_TOKEN" in said


@pytest.mark.slow
def test_a_load_that_a_script_cannot_be_given_is_refused_and_its_own_is_on_the_row(tmp_path):
    raw = raw_result(request_rate=300, output_lens=[50] * 40)
    files = {"runners/launch_old.sh": f"touch ran; {LEAVE_RESULT}", "raw.json": json.dumps(raw)}
    toy_repository(tmp_path, "unused", {"toy": toy_config([4], isl=100, osl=50)}, files=files)
    write_files(tmp_path, {"benchmarks/rate.yaml": "load: {request-rate: 2}"})
    assert "cannot be given load.request-rate" in run_toy(tmp_path, "--fleet", "old", out="rate", expect=1).stderr
    assert not (tmp_path / "ran").exists()
    (tmp_path / "benchmarks/rate.yaml").unlink()
    assert "load.requests-per-conc, load.warmups-per-conc has no effect" in run_toy(tmp_path, "--fleet", "old").stderr
    (row,) = rows_of(tmp_path / "out")
    assert (row["infersweep"]["load"]["request_rate"], row["infersweep"]["load"]["range_ratio"]) == (300, 1)


@pytest.mark.parametrize(
    ("measured", "wanted"),
    [
        ("Qwen/Qwen3.5-397B-A17B-FP8", []),
        ("/models/q35-fp4", []),
        ("qwen-alias", []),
        ("Qwen/Qwen3.5-35B-A3B", ["label_mismatch"]),
        ("Qwen/Qwen3-397B-A17B", ["label_mismatch"]),
        ("deepseek-ai/DeepSeek-R1", ["label_mismatch"]),
    ],
)
def test_a_result_of_plainly_another_model_is_invalid(deliver, measured, wanted):
    point = point_of(workload=LENGTHS, model="nvidia/Qwen3.5-397B-A17B-NVFP4")
    assert codes(deliver(LEAVE_RESULT, [point], raw_result(model_id=measured))[0]) == wanted


def test_an_earlier_runs_result_is_not_taken_for_this_ones(deliver, checkout, context):
    stale = f"{result_filename(job_of(points=[SINGLE]), context.runner_name)}.json"
    write_files(checkout, {stale: json.dumps(raw_result())})
    (delivered,) = deliver("echo no nodes; exit 7")
    assert codes(delivered) == ["result_missing", "delegate_failed"]
    assert "exited with code 7" in delivered.measurement.reasons[1].detail
    assert delivered.measurement.reasons[1].detail.endswith("no nodes")
    assert (checkout / stale).exists()


@pytest.mark.parametrize(
    ("changes", "wanted"),
    [
        *VERDICTS,
        ({"total_input_tokens": 40 * 130}, []),
        ({"total_input_tokens": 40 * 1000}, ["label_mismatch"]),
        ({"total_input_tokens": 40 * 2}, ["label_mismatch"]),
        ({"total_output_tokens": 40 * 500}, ["label_mismatch"]),
        ({"max_concurrency": 512}, ["result_missing"]),
        ({"output_throughput": float("nan")}, ["result_malformed"]),
        ({"infersweep": {"format_version": 99}}, ["result_malformed"]),
    ],
)
def test_a_result_is_held_to_our_own_rules(deliver, changes, wanted):
    assert codes(deliver(LEAVE_RESULT, raw=raw_result(**changes))[0]) == wanted


def test_a_failing_script_or_a_torn_file_voids_the_point(deliver):
    assert codes(deliver(f"{LEAVE_RESULT}; exit 1")[0]) == ["delegate_failed"]
    assert "is not JSON" in deliver('head -c 50 raw.json > "$RESULT_FILENAME.json"')[0].measurement.reasons[0].detail


@pytest.mark.parametrize(
    ("suffix", "wanted"),
    [("_gpus_3_ctx_1_gen_2", []), ("_gpus_8_ctx_4_gen_4", ["topology_mismatch"]), ("", ["topology_mismatch"])],
)
def test_a_ladder_is_judged_point_by_point(deliver, checkout, suffix, wanted):
    write_package(checkout / "package")
    leave = f'cp -r package LOGS; cp LOGS/bench/results_8.json "${{RESULT_FILENAME}}_c8{suffix}.json"'
    missing, found = deliver(f"{leave}; echo {PIN} > power-producer-sha.txt; exit 1", LADDER)
    assert (codes(missing), codes(found)) == (["result_missing", "delegate_failed"], wanted)
    assert found.power.power.metrics["decode_avg_power_w"] == 250


@pytest.mark.parametrize(("score", "passes"), [(0.96, True), (0.2, False)])
def test_an_evals_files_are_taken_in_and_gated(deliver, checkout, context, score, passes):
    raw = {
        "lm_eval_version": "0.4.9",
        "results": {"gsm8k": {"exact_match,strict-match": score, "exact_match_stderr,strict-match": 0.01}},
        "configs": {"gsm8k": {"metric_list": [{"metric": "exact_match"}], "filter_list": [{"name": "strict-match"}]}},
        "n-samples": {"gsm8k": {"effective": 1319}},
    }
    script = """cp raw.json results_1.json; touch samples_1.jsonl; echo "{\\"conc\\": $CONC}" > meta_env.json"""
    (delivered,) = deliver(script, [replace(SINGLE, is_eval=True)], raw)
    assert (delivered.measurement.raw["results"], not codes(delivered)) == (raw["results"], passes)
    assert {"results_1.json", "samples_1.jsonl", "meta_env.json"} <= {path.name for path in context.folder.iterdir()}
    assert not (checkout / "meta_env.json").exists()


def test_a_busy_gpu_keeps_the_script_from_starting(deliver, checkout, tmp_path, monkeypatch):
    FakeGpus(tmp_path, count=2).install(monkeypatch).occupy(1, pid=os.getpid())
    with pytest.raises(InfersweepError, match="is busy"):
        deliver("  # unlike the cluster's script, this needs no srun\ntouch ran")
    assert not (checkout / "ran").exists()
    assert codes(deliver(LEAVE_RESULT, [replace(SINGLE, runner="cpu")])[0]) == []


def test_a_script_still_runs_where_squeue_fails(deliver, tmp_path, monkeypatch, capsys):
    squeue = write_program(tmp_path / "bin/squeue", "#!/bin/sh\necho no controller >&2; exit 1")
    monkeypatch.setenv("PATH", str(squeue.parent), prepend=os.pathsep)
    assert codes(deliver(f"squeue || {LEAVE_RESULT}")[0]) == []
    assert "will not be cancelled" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
def test_slurm_jobs_that_the_script_forgot_are_cancelled(deliver, cluster):
    earlier = cluster.run("sbatch", "--parsable", "-o/dev/null", "-Jtest_0", "--wrap=sleep 200").strip()
    assert codes(deliver(f'sbatch -o/dev/null -J "$RUNNER_NAME" --wrap="sleep 200" && {LEAVE_RESULT}')[0]) == []
    assert cluster.queue("%i") == [earlier]
    cluster.run("scancel", earlier)
    eventually(lambda: not cluster.queue())


@pytest.mark.slow
def test_a_sweep_through_a_script_that_serves_and_measures(tmp_path, paced_binary):
    script = f"""
        coproc {paced_binary} --port 0 --ttft-ms 2 --tpot-ms 1
        read -r port <&"${{COPROC[0]}}"
        {sys.executable} -m infersweep bench --model "$MODEL" --port "$port" --prompt-format ids --ignore-eos \\
            --random-input-len "$ISL" --random-output-len "$OSL" --max-concurrency "$CONC" --num-prompts 8 \\
            --save-result --result-filename "$RESULT_FILENAME.json"
    """
    configs = {"toy": toy_config([1, 2], framework="sites-own")}
    root = toy_repository(tmp_path / "repo", paced_binary, configs, files={"runners/launch_old.sh": script})
    run_toy(root, env={"RUNNER_NAME": "old_2"})
    assert sorted((row["conc"], row["framework"]) for row in rows_of(root / "out")) == [
        (1, "sites-own"),
        (2, "sites-own"),
    ]
    assert not list(root.glob("*.json"))


def test_a_failed_script_s_cause_is_found_in_the_server_s_log(deliver):
    (delivered,) = deliver("echo 'torch.OutOfMemoryError: CUDA out of memory.' > server.log; seq 100; exit 1")
    assert delivered.measurement.reasons[-1].cause == "gpu_out_of_memory"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "script"),
    [
        (multi_node_config((4, 8), isl=100, osl=50), 'cp raw.json "${RESULT_FILENAME}_c4_gpus_5_ctx_1_gen_4.json"'),
        (toy_config((4, 8), isl=100, osl=50), f"[ $CONC = 4 ] && {LEAVE_RESULT} && exit"),
    ],
    ids=["multi-node", "single-node"],
)
def test_a_cancelled_ladder_stores_its_finished_points_before_the_script_has_stopped(tmp_path, config, script):
    """A runner kills a cancelled step soon, so what is stored only after the clean-up would be lost."""
    stubborn = f"{script}\ntrap 'ls out/results > stored-at-sigterm; exit' TERM; touch waiting; sleep 200 & wait"
    files = {"runners/launch_old.sh": stubborn, "raw.json": json.dumps(raw_result())}
    root = toy_repository(tmp_path / "repo", "unused", {"toy": config}, files=files)
    with subprocess.Popen([*INFERSWEEP, *RUN_TOY, "--out", "out", "--fleet", "old"], cwd=root) as run:
        eventually((root / "waiting").exists, 90)
        run.send_signal(signal.SIGINT)
    assert [(each["planned"]["point"]["conc"], each["reasons"]) for each in results_of(root / "out")] == [(4, [])]
    assert [row["conc"] for row in rows_of(root / "out")] == [4]
    assert (root / "stored-at-sigterm").read_text().count(".json") == 1


@pytest.mark.parametrize("point", [SINGLE, LADDER[0], replace(LADDER[0], workload=Agentic(3600))])
def test_a_script_and_an_allocation_end_before_the_workflow_gives_up(point):
    job = job_of(points=[point])
    assert max(job.script_limit_min, SlurmSettings(8).time_limit_min) <= job.time_limit_min - 15
