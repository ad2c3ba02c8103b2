"""From a replay's files to its row: `process-result`, and the engines' metrics."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from infersweep.formats.aiperf import AiperfExport, AiperfRecord, MetricSeries
from infersweep.formats.server_metrics import server_metrics
from tests.agentic.left import START, leave_replay
from tests.support import infersweep, shared

POINT = """RESULT_FILENAME=r RUNNER_TYPE=h100 CONC=2 IMAGE=i MODEL=m MODEL_PREFIX=p FRAMEWORK=vllm PRECISION=fp8
    SPEC_DECODING=none DISAGG=false TP=2 EP_SIZE=1 DP_ATTENTION=false KV_OFFLOADING=none SCENARIO_TYPE=agentic-coding"""


def process(folder, variables="", expect=0):
    env = dict(pair.split("=", 1) for pair in f"{POINT} {variables}".split())
    done = infersweep("process-result", cwd=folder, env=env, expect=expect)
    return json.loads(done.stdout) if done.stdout else done.stderr


def close(value):
    if isinstance(value, dict):
        return {key: close(each) for key, each in value.items()}
    return pytest.approx(value, rel=1e-7) if isinstance(value, float) else value


def test_row_window_and_audit_are_inferencex_s(tmp_path):
    case = shared("inferencex/results/agentic_single")
    shutil.copytree(case / "input", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for folder in (tmp_path, tmp_path / "results"):
        folder.chmod(0o700)
    infersweep("process-result", cwd=tmp_path, env=json.loads((case / "env.json").read_text()))
    expected = sorted((case / "expected").rglob("*.json"))
    assert len(expected) == 3
    for path in expected:
        theirs, ours = (json.loads(at.read_text()) for at in (path, tmp_path / path.relative_to(case / "expected")))
        assert {key: ours[key] for key in theirs} == close(theirs)


@pytest.mark.slow
def test_a_full_run_has_the_core_metrics_and_power_in_the_zone_that_was_saved(tmp_path):
    leave_replay(tmp_path / "results", zone=timedelta(hours=-7))
    row = process(tmp_path, "TZ=Asia/Tokyo")
    assert row == json.loads((tmp_path / "r.json").read_text()) and "isl" not in row
    core = {"tput_per_gpu": 10 * 1100 / 1000 / 2, "output_tput_per_gpu": 0.5, "mean_ttft": 0.55, "p99_ttft": 0.991}
    core |= {"mean_tpot": 0.02, "mean_e2el": 100, "avg_power_w": 300, "total_gpu_energy_j": 600_000}
    assert {name: row[name] for name in core} == pytest.approx(core)
    assert [row["infersweep"][mark] for mark in ("valid", "fast", "short", "reusable")] == [True, False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left", "variables", "marks", "codes"),
    [
        ({}, "AIPERF_EXPERIMENTAL_FAST=1", (True, False), []),
        ({"each_s": 5}, "", (False, True), []),
        ({"errors": ["boom"] * 2}, "", (False, False), ["requests_failed"]),
        ({"errors": ["maximum context length is 8"]}, "", (False, False), ["context_overflow"]),
        ({"summary": {"was_cancelled": True}}, "", (False, False), ["replay_cancelled"]),
    ],
)
def test_a_fast_short_or_failing_run_says_so(tmp_path, left, variables, marks, codes):
    leave_replay(tmp_path / "results", **left)
    ours = process(tmp_path, variables, expect=bool(codes))["infersweep"]
    assert ((ours["fast"], ours["short"]), [reason["code"] for reason in ours["reasons"]]) == (marks, codes)
    assert not ours["reusable"]


@pytest.mark.slow
def test_a_multi_node_row_divides_by_all_gpus(tmp_path):
    leave_replay(tmp_path / "results")
    row = process(
        tmp_path,
        """IS_MULTINODE=true DISAGG=true PREFILL_TP=2 PREFILL_EP=1 PREFILL_DP_ATTN=false PREFILL_NUM_WORKERS=3
        DECODE_TP=4 DECODE_EP=4 DECODE_DP_ATTN=true DECODE_NUM_WORKERS=1 KV_OFFLOADING=dram TOTAL_CPU_DRAM_GB=600
        KV_OFFLOAD_BACKEND=hicache KV_OFFLOAD_BACKEND_METADATA={"name":"hicache"}""",
    )
    wanted = {"tp": 6, "ep": 4, "dp_attention": "true", "num_prefill_gpu": 6, "output_tput_per_gpu": 0.1}
    wanted |= {"kv_offload_backend": {"name": "hicache"}, "allocated_cpu_dram_gb": 600, "power_valid": 0}
    assert {name: row[name] for name in wanted} == wanted


@pytest.mark.slow
def test_what_is_missing_or_contradictory_is_named(tmp_path):
    assert "profile_export.jsonl: no such file" in process(tmp_path, expect=1)
    assert "give none and no backend, or dram and one" in process(tmp_path, "KV_OFFLOADING=dram", expect=1)


def figures(*series, tmp_path):
    """Through the file, as AIPerf's would come."""
    record = AiperfRecord("profiling", "a", 0, START, START + 1, input_tokens=1000, output_tokens=1)
    AiperfExport([record], {"start_time": datetime.now(UTC).isoformat()}, list(series)).write(tmp_path)
    return server_metrics(AiperfExport.read(tmp_path))


def test_vllm_s_hits_are_told_apart_by_source(tmp_path):
    sources = {"local_compute": 100, "local_cache_hit": 600, "external_kv_transfer": 300}
    found = figures(
        *(MetricSeries("vllm:prompt_tokens_by_source", {"source": name}, tokens) for name, tokens in sources.items()),
        MetricSeries("vllm:prompt_tokens_cached_by_source", {"source": "host"}, 250),
        *(
            MetricSeries("vllm:cache_config_info", {"engine": n, "num_gpu_blocks": "9", "block_size": "16"})
            for n in "01"
        ),
        MetricSeries("vllm:kv_offload_total_bytes", {"transfer_type": "GPU_to_CPU"}, 8e9),
        MetricSeries("vllm:kv_offload_total_time", {"transfer_type": "GPU_to_CPU"}, 2),
        tmp_path=tmp_path,
    )
    rates = [found["cache"][f"{tier}_cache_hit_rate"] for tier in ("gpu", "cpu", "external", "overall")]
    assert rates == [0.6, 0.25, 0.05, 0.9] and found["tokens"]["prompt_by_source"]["computed"] == 100
    assert found["kv_cache"]["gpu_total_tokens"] == 288
    assert found["kv_offload"]["bandwidth_gpu_to_cpu_bytes_per_second"] == 4e9


def test_sglang_s_pool_counts_once_for_each_data_parallel_rank(tmp_path):
    found = figures(
        MetricSeries("sglang:prompt_tokens", {}, 1000),
        *(
            MetricSeries("sglang:cached_tokens", {"cache_source": name}, n)
            for name, n in (("device", 700), ("host", 200))
        ),
        *(
            MetricSeries("sglang:max_total_num_tokens", {"dp_rank": dp, "tp_rank": tp}, peak=50)
            for dp in "01"
            for tp in "01"
        ),
        MetricSeries("sglang:hicache_host_used_tokens", {}, peak=30),
        MetricSeries("sglang:hicache_host_total_tokens", {}, peak=120),
        tmp_path=tmp_path,
    )
    assert [found["cache"][f"{tier}_cache_hit_rate"] for tier in ("gpu", "cpu", "external")] == [0.7, 0.2, None]
    assert (found["kv_cache"]["gpu_total_tokens"], found["kv_cache"]["cpu_usage_pct"]) == (100, 0.25)
