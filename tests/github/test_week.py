"""A week of pull requests, through the shipped workflows under act."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from infersweep.core.children import wait_until
from tests.github.project import FAST, SLOW, recipe, toy_project
from tests.github.standin.act import act
from tests.github.standin.state import REPO, git
from tests.support import infersweep
from tests.support.sweeps import dump, paced_engine, toy_config

pytestmark = pytest.mark.slow

CONFIGS = {FAST: toy_config((1,), model_prefix="fast"), SLOW: toy_config((2, 4), isl=48, model_prefix="slow")}
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def booted(ran):
    return sorted(name.removeprefix("server_logs_").partition("_")[0] for name in ran.named("server_logs_"))


def heading(comment):
    return comment.splitlines()[1].removeprefix("### ")


def test_a_week(hub, tmp_path, paced_binary):
    project = toy_project(hub, tmp_path / "project", paced_binary, CONFIGS)
    dying = f"echo '{OUT_OF_MEMORY}'; seq -f 'INFO shutting down %g' 100; exit 1"
    script = f'case "$*" in *--too-large*) {dying};; esac; exec {paced_binary} "$@"'
    engine = paced_engine(paced_binary) | {"command": ["sh", "-c", script, "engine"]}
    project.commit("main", {"engines/paced.yaml": dump(engine)})

    def merge(pull, expect=0):
        """Run the workflow for the commit that `merge` pushes, as GitHub would while it waits."""
        head = hub.sha(pull.branch)
        with hub.serving() as hub.url, ThreadPoolExecutor(1) as pool:
            done = pool.submit(infersweep, "merge", pull.number, cwd=project.root, env=hub.env, expect=expect)
            assert wait_until(lambda: done.done() or hub.sha(pull.branch) != head, 120)
            if not done.done():
                assert not act(hub, *project.pull_event(pull, "synchronize")).benches
            return done.result().stderr

    first = project.open_pull(["non-canary-full-sweep-enabled"], files=recipe("slow", {"--too-large": True}))
    ran = act(hub, *project.pull_event(first))
    comment = project.comment_on(first)
    assert ran.run.conclusion == "failure" and heading(comment) == "Failed: 1 of 3 points valid"
    assert f"Commit {hub.sha(first.branch)[:12]}" in comment and OUT_OF_MEMORY in comment and "on local_0" in comment
    assert f"/runs/{ran.run.id}/job/" in comment and f"/runs/{ran.run.id}/artifacts/" in comment
    git(tmp_path, "clone", "--quiet", hub.origin, "clone")
    commands = re.search(r"```\n(git fetch .*?)\n```", comment, re.DOTALL)[1]
    env = os.environ | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    again = subprocess.run(["bash", "-c", commands], cwd=tmp_path / "clone", env=env, capture_output=True, text=True)
    assert again.returncode == 1 and OUT_OF_MEMORY in again.stderr

    project.commit(first.branch, recipe("slow", {"--tpot-ms": 10}), message="Fix")
    fixed = act(hub, *project.pull_event(first, "synchronize"))
    assert booted(fixed) == ["slow"] and fixed.checks["verdict"] == "success"
    assert "same result" in project.comment_on(first) and "had no result" in project.comment_on(first)

    project.commit(first.branch, {"README.md": "A typo"})
    ran = act(hub, *project.pull_event(first, "synchronize"))
    assert not booted(ran) and ran.rows == fixed.rows and ran.run.conclusion == "success"
    assert "Earlier runs hold 3 of them" in ran.summary

    merge(first)
    monday = act(hub, *project.push_event())
    assert not monday.benches and monday.run.conclusion == "success"

    second = project.open_pull(["non-canary-full-sweep-enabled"], [SLOW], recipe("slow", {"--tpot-ms": 60}))
    slower = act(hub, *project.pull_event(second))
    comment = project.comment_on(second)
    assert slower.checks["verdict"] == "failure" and heading(comment) == "Failed: 2 points worse than main"
    assert "--tpot-ms: 10 → 60" in comment and f"[run {monday.run.id}]" in comment
    head = hub.sha(second.branch)
    assert "not merged: 2 points worse than main" in merge(second, expect=1)
    assert hub.sha(second.branch) == head and not second.merged_as

    second.labels.append("accept-regression")
    ran = act(hub, *project.pull_event(second, label="accept-regression"))
    assert not ran.benches and ran.checks["verdict"] == "success"
    assert heading(project.comment_on(second)).startswith("Passed: 2 points worse than main")
    merge(second)
    friday = act(hub, *project.push_event())
    assert not friday.benches and friday.rows == slower.rows and friday.run.conclusion == "success"
    assert "On main: 2 of 2 points valid" in project.comment_on(second, "main") and not hub.issues

    for run in hub.runs.values():
        run.expired = True
    with hub.serving() as hub.url:
        infersweep("download", "--main", "--out", tmp_path / "main", cwd=project.root, env=hub.env)
    rows = json.loads((tmp_path / "main/agg_bmk.json").read_text())

    def on_main(ran, pull):
        url = f"https://github.com/{REPO}/actions/runs/{ran.run.id}"
        return {"commit": pull.merged_as, "run_id": ran.run.id, "run_url": url, "pull_request": pull.number}

    assert [(row["infersweep"]["config_key"], row["infersweep"]["on_main"]) for row in rows] == [
        (FAST, on_main(monday, first)),
        *[(SLOW, on_main(friday, second))] * 2,
    ]
    assert rows[-1]["infersweep"]["measured_in"]["commit"] == head
    assert [row["tput_per_gpu"] for row in rows[1:]] == [row["tput_per_gpu"] for row in slower.rows]
