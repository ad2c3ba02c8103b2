"""The real routers of SGLang and vLLM, in front of a single node's DP ranks."""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support.launches import BEYOND_LOOPBACK
from tests.support.sweeps import dump, rows_of, run_toy
from tests.support.traces import agentic_config, call, jsonl, replay_repository, session

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="the routers are built for Linux")]


def replay(tmp_path, engine, ranks="{{ tp }}", **options):
    worker = [sys.executable, str(Path(__file__).with_name("ranked_server.py")), "{{ port }}", ranks]
    files = {f"engines/{engine}.yaml": dump({"extends": engine, "command": worker, "version-command": ["true"]})}
    entry = {"tp": 4, "dp-attn": True, "router": {"name": f"{engine}-router", "version": "1"}}
    traces = jsonl(session("a", *(call(turn / 100, list(range(2 + turn))) for turn in range(8))))
    configs = {"toy": agentic_config((12,), entry, framework=engine)}
    root = replay_repository(tmp_path / "repo", "unused", configs, traces, files)
    env = {"PATH": f"{sys.prefix}/bin{os.pathsep}{os.environ['PATH']}"}
    return root, run_toy(root, "--duration-override", 2, "--no-evals", env=env, **options).stderr


def test_a_router_that_does_not_see_the_ranks_is_not_measured(tmp_path):
    assert "the router knows 1 of 4 DP ranks" in replay(tmp_path, "sglang", ranks="1", expect=1)[1]


@pytest.mark.parametrize("engine", ["sglang", "vllm"])
def test_a_row_s_router_is_started_and_keeps_each_session_on_one_rank(tmp_path, engine):
    root, _ = replay(tmp_path, engine)
    ranks = defaultdict(list)
    for line in next(root.glob("out/jobs/*/server.log")).read_text().splitlines():
        if line.startswith("routed "):
            play, rank = json.loads(line.removeprefix("routed "))
            ranks[play].append(int(rank))
    assert max(map(len, ranks.values())) > 1 and all(len(set(each)) == 1 for each in ranks.values())
    assert len({each[0] for each in ranks.values()}) > 1
    (row,) = rows_of(root / "out")
    assert row["router"]["name"] == f"{engine}-router"
    assert row["server_metrics"]["cache"]["prefix_cache_queries"] > 0  # the engine's, which the router does not pass on


@pytest.mark.parametrize("engine", ["sglang", "vllm"])
def test_the_job_s_key_passes_through_the_router(tmp_path, engine):
    root, _ = replay(tmp_path, engine, command=BEYOND_LOOPBACK)
    assert "[secret]" in next(root.glob("out/jobs/*/server.log")).read_text()
    assert rows_of(root / "out")[0]["num_requests_successful"] > 12
