"""From metrics, logs and profiles to a bottleneck and its families."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from infersweep.core.errors import InputError
from infersweep.core.timeline import Finding
from infersweep.formats.kernel_trace import Profile, read_profile
from infersweep.tune.moe.configs import missing_moe_configs
from infersweep.tune.trial.diagnosis import bottlenecks, family_order
from tests.support import write_files

DECODING = {"mean_ttft_ms": 100, "mean_e2el_ms": 2000, "mean_tpot_ms": 20}
KERNELS = [
    ("nvjet_tst_128x64", 0, 40),
    ("flashinfer::BatchDecodeWithPagedKVCacheKernel", 40, 50),
    ("ncclDevKernel_AllReduce_Sum", 30, 50),  # on a stream of its own
    ("fused_moe_kernel", 70, 95),
    ("flashinfer::RMSNormKernel", 95, 100),
]


@pytest.mark.parametrize(
    ("evidence", "bottleneck", "first_family"),
    [
        ({}, "decode_bandwidth", "memory"),
        ({"metrics": DECODING | {"mean_ttft_ms": 1200}}, "prefill_compute", "scheduling"),
        ({"diagnosis": [Finding("queueing", "")]}, "admission", "scheduling"),
        ({"diagnosis": [Finding("kv_pressure", "")]}, "kv_capacity", "memory"),
        ({"diagnosis": [Finding("frontend_bound", "")]}, "cpu_scheduler", "scheduling"),
        ({"diagnosis": [Finding("low_acceptance", "")]}, "speculative_waste", "speculation"),
        ({"expected_tpot_ms": 2}, "cpu_scheduler", "scheduling"),
        ({"profile": Profile({}, 0.6, "k", 0.1)}, "cpu_scheduler", "scheduling"),
        ({"profile": Profile({"collectives": 0.35}, 0, "k", 0.1)}, "collectives", "layout"),
        ({"profile": Profile({"all-to-all": 0.35}, 0, "k", 0.1)}, "moe_all_to_all", "layout"),
    ],
)
def test_evidence_names_the_bottleneck_and_routes_it(evidence, bottleneck, first_family):
    findings = bottlenecks(**{"metrics": DECODING, "diagnosis": []} | evidence)
    assert (findings[0].bottleneck, family_order(findings, thorough=True)[0]) == (bottleneck, first_family)


def test_a_guided_search_keeps_to_the_evidence_and_kernels_come_last():
    findings = bottlenecks([], DECODING, Profile({}, 0, "hot", 0.7))
    assert family_order(findings, thorough=False) == ["memory", "backend", "speculation", "kernels"]
    assert family_order(findings, thorough=True)[3:] == ["layout", "scheduling", "cache", "kernels"]


def write_torch_trace(folder):
    events = [
        {"cat": "kernel", "name": name, "ts": start, "dur": end - start, "pid": 0} for name, start, end in KERNELS
    ]
    trace = {"traceEvents": [*events, {"cat": "cpu_op", "name": "aten::mm", "ts": 0, "dur": 900}, {"ph": "M"}]}
    (folder / "rank0.pt.trace.json.gz").write_bytes(gzip.compress(json.dumps(trace).encode()))


def write_nsys_export(folder):
    with closing(sqlite3.connect(folder / "capture.sqlite")) as database, database:
        database.execute("CREATE TABLE StringIds (id, value)")
        database.execute("CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, demangledName)")
        for number, (name, start, end) in enumerate(KERNELS):
            database.execute("INSERT INTO StringIds VALUES (?, ?)", (number, name))
            database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, 0, ?)", (start, end, number))


@pytest.mark.parametrize("write", [write_torch_trace, write_nsys_export])
def test_both_profilers_give_shares_and_idle_time(tmp_path, write):
    write(tmp_path)
    profile = read_profile(tmp_path)
    assert profile.shares == {"matmul": 0.4, "attention": 0.1, "collectives": 0.2, "experts": 0.25, "other": 0.05}
    assert (profile.idle_share, profile.hottest) == (0.2, "nvjet_tst_128x64")


@pytest.mark.parametrize("name", ["a.trace.json", "a.sqlite"])
def test_a_file_that_is_no_profile_is_named(tmp_path, name):
    assert read_profile(tmp_path) is None
    with pytest.raises(InputError, match=name):
        read_profile(write_files(tmp_path, {name: '{"something": "else"}'}))


UP = "E=257,N=256,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128, 128].json"
DOWN = UP.replace(".json", "_down.json")


@pytest.mark.parametrize(
    ("line", "files", "command"),
    [
        (f"Using default MoE config. Config file not found at /mine/{UP}, /vllm/configs/{UP}", (UP,), "up 8"),
        (f"Down MoE config file not found at /c/triton_3_5_1/{DOWN}; reusing the tuned up", (UP, DOWN), "both"),
        (f"Config file not found at /c/triton_3_6_0/{UP}. Fallback to triton version 3.5.1", (UP,), "up 8"),
    ],
)
def test_missing_moe_configs_come_with_the_right_tuner(tmp_path, line, files, command):
    write_files(
        tmp_path, {"jobs/j/server.log": f"Using MoE kernel config from /c/E=1,N=1,found.json\n{line}\n{line}\n"}
    )
    found = missing_moe_configs(
        tmp_path, {"moe-tuner": {"command": ["up", "{{ tp }}", "{{ tp > 8 }}"], "down-command": ["both"]}}, {"tp": 8}
    )
    assert (found.files, found.command) == (files, command)


@pytest.mark.parametrize(
    ("line", "name", "tiles"),
    [
        (f"Using default MoE config. Config file not found at /c/{UP}", UP, "default tiles"),
        (f"Config file not found at /c/{UP}. Fallback to triton version 3.5.1", UP, "another Triton version's tiles"),
        (f"Down MoE config file not found at /c/{DOWN}; reusing the tuned up", DOWN, "the up projection's tiles"),
        (f"MoE kernel config with down_moe=False. Config file not found at /{DOWN}", DOWN, "the up projection's tiles"),
    ],
)
def test_a_missing_moe_config_says_which_tiles_ran(tmp_path, line, name, tiles):
    write_files(tmp_path, {"jobs/j/server.log": line})
    assert missing_moe_configs(tmp_path, {}, {}).runs_on == {name: tiles}
