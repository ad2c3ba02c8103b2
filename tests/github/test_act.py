"""The shipped workflow files, executed by act against the stand-in."""

import json
import os
import socket
import subprocess
import sys

import pytest

from infersweep.core.files import cache_dir
from infersweep.results.consistency import inconsistencies
from tests.github.project import FAST, SLOW, Project, recipe, toy_project
from tests.github.standin.act import act
from tests.github.standin.routes import pull_json
from tests.github.standin.server import StandIn
from tests.github.standin.state import REPO, TOKEN, git
from tests.support import ROOT, infersweep, program, write_files
from tests.support.sweeps import dump, paced_engine, toy_config
from tests.support.traces import agentic_config, replay_files

pytestmark = pytest.mark.slow
shares_the_full_sweep = pytest.mark.xdist_group("act-full-sweep")

ALL_POINTS = [("fast", 1), ("fast", 2), ("slow", 2), ("slow", 4)]
DASHBOARD = {"DASHBOARD_REPOSITORY": "acme/dashboard"}
SECRETS = {name: f"dummy-{name}" for name in ("HF_TOKEN", "FORK_HF_TOKEN", "MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET")}


def points(ran):
    return sorted((row["infmax_model_prefix"], row["conc"]) for row in ran.rows)


def measured_at(ran):
    return {(row["infmax_model_prefix"], row["conc"]): row["infersweep"]["finished_at"] for row in ran.rows}


@pytest.fixture(scope="module")
def full_sweep(tmp_path_factory, paced_binary):
    hub = StandIn(tmp_path_factory.mktemp("hub"))
    project = toy_project(hub, tmp_path_factory.mktemp("act") / "project", paced_binary)
    pull = project.open_pull(["full-sweep-fail-fast"])
    return project, pull, act(hub, *project.pull_event(pull))


@pytest.fixture
def swept(full_sweep):
    """A pull request after its full sweep. What a test then does to the repository is undone."""
    project, pull, _ = full_sweep
    hub = project.hub
    refs = {branch: hub.sha(branch) for branch in ("main", pull.branch)}
    comments, runs = [dict(comment) for comment in hub.comments], dict(hub.runs)
    with hub.serving() as hub.url:
        yield full_sweep
    git(hub.origin, "update-ref", "-d", "refs/heads/infersweep-results")
    for branch, sha in refs.items():
        git(hub.origin, "update-ref", f"refs/heads/{branch}", sha)
    hub.comments, hub.runs, hub.events, pull.state, pull.merged_as = comments, runs, [], "open", None
    assert not hub.violations, "\n".join(hub.violations)


@shares_the_full_sweep
def test_a_full_sweep_measures_every_point_and_leaves_every_artifact(swept):
    project, _, ran = swept
    assert ran.run.conclusion == "success"
    assert points(ran) == ALL_POINTS
    assert list(ran.benches.values()) == ["success"] * 3  # the canary, the rest of its ladder, and the other config
    for prefix in ("bmk_", "power_audit_", "server_logs_", "measured_"):
        assert len(ran.named(prefix)) == 3
    (ladder,) = (ran.run.folder / name for name in ran.named("bmk_slow"))
    assert "_spec-none_conc2x4_local_0_recipe-" in ladder.name
    assert [path.name.split("_")[-4] for path in sorted(ladder.glob("agg_*.json"))] == ["conc2", "conc4"]
    assert ran.read("results_all", "agg_all.json") == ran.rows
    assert ran.read("changelog-metadata", "changelog_metadata.json")["entries"][0]["config-keys"] == [FAST, SLOW]
    assert ran.read("run-stats", "run_stats.json") == {
        "idle": {"n_success": 0, "total": 0, "nodes": {}},
        "local": {"n_success": 3, "total": 3, "nodes": {"local_0": {"success": 3}}},
    }
    assert "slow" in (ran.run.folder / "report/report.html").read_text()
    assert "4 points to measure in 3 jobs" in ran.summary
    (comment,) = project.hub.comments
    assert "4 of 4 points valid" in comment["body"]


@shares_the_full_sweep
def test_a_merge_reuses_everything_boots_nothing_and_publishes(swept):
    project, pull, source = swept
    hub = project.hub
    hub.checks = lambda sha: [{"name": "check-changelog", "status": "completed", "conclusion": "success"}]
    infersweep("merge", pull.number, cwd=project.root, env=hub.env)
    ran = act(hub, *project.push_event(), variables=DASHBOARD)
    assert ran.run.conclusion == "success"
    assert not ran.benches and not ran.named("server_logs_")
    assert ran.rows == source.rows and "On main: 4 of 4 points valid" in project.comment_on(pull, "main")
    assert f"Reused 4 points of [run {source.run.id}]" in ran.summary and "GPU-hours" in ran.summary
    link = ran.read("changelog-metadata", "changelog_metadata.json")["entries"][0]["pr-link"]
    assert link == f"https://github.com/{REPO}/pull/{pull.number}"

    ids = {"source-run-id": str(source.run.id), "merge-run-id": str(ran.run.id)}
    again = hub.add_run("recover-reused-ingest.yml", "workflow_dispatch", "main")
    act(hub, again, {"inputs": ids}, hub.sha("main"), variables=DASHBOARD)
    event = {"repo": "acme/dashboard", "by": "publisher", "event_type": "ingest-results", "client_payload": ids}
    assert hub.events == [event, event]


@shares_the_full_sweep
def test_a_merge_after_a_recipe_change_measures_only_the_changed_points(swept):
    project, pull, source = swept
    project.commit("main", recipe("slow", {"--ttft-ms": 6}))
    project.hub.add_comment(pull.number, "maintainer", "/reuse-sweep-run")
    project.hub.squash(pull)
    ran = act(project.hub, *project.push_event(), variables=DASHBOARD)
    assert ran.run.conclusion == "success"
    assert [job.partition("_")[0] for job in ran.benches] == ["slow"]
    assert points(ran) == ALL_POINTS
    assert sorted(point for point, at in measured_at(ran).items() if at == measured_at(source)[point]) == ALL_POINTS[:2]
    assert "2 points: the source run has no result with the same fingerprint" in ran.summary
    assert project.hub.events[0]["client_payload"]["source-run-id"] == str(ran.run.id)


@shares_the_full_sweep
def test_a_merge_without_approval_runs_the_full_sweep(swept):
    project, pull, source = swept
    project.hub.add_comment(pull.number, "triager", "/reuse-sweep-run")
    project.hub.squash(pull)
    ran = act(project.hub, *project.push_event())
    assert ran.run.conclusion == "success"
    assert len(ran.benches) == 2 and points(ran) == ALL_POINTS
    assert all(at != measured_at(source)[point] for point, at in measured_at(ran).items())
    assert "nobody with write access commented" in ran.summary
    assert not project.hub.events


def test_a_failing_canary_starts_nothing_else(hub, project):
    pull = project.open_pull(["full-sweep-enabled"], files=recipe("fast", {"--no-such-flag": 1}))
    ran = act(hub, *project.pull_event(pull))
    assert ran.run.conclusion == "failure"
    assert list(ran.benches.values()) == ["failure"]
    assert "results_bmk" not in ran.run.artifacts and not ran.named("bmk_")
    assert len(ran.named("server_logs_fast")) == 1 and "report" in ran.run.artifacts
    (audit,) = (ran.run.folder / ran.named("power_audit_")[0]).glob("power_validation_*.json")
    assert not ran.read(audit.parent.name, audit.name)["power_valid"]
    assert "0 of 4 points valid" in hub.comments[0]["body"]
    assert f"{FAST} 32_16 tp1 conc 1: engine_exited" in ran.log and f"{SLOW} 48_16 tp1 conc 4: missing" in ran.log


def test_one_job_fails_the_rest_is_collected_and_a_retry_measures_only_what_is_missing(hub, project, paced_binary):
    broken = project.root.parent / "broken"
    broken.touch()
    # By its plain name the marker would be an input of every job, and all would be measured again once it is gone.
    script = f'[ ! -e {broken}* ] || case "$*" in *"ttft-ms 7"*) exit 3;; esac; exec {paced_binary} "$@"'
    engine = {"engines/paced.yaml": dump(paced_engine(paced_binary) | {"command": ["sh", "-c", script, "engine"]})}
    pull = project.open_pull(["non-canary-full-sweep-enabled"], files=engine | recipe("slow", {"--ttft-ms": 7}))
    run, *trigger = project.pull_event(pull)
    first = act(hub, run, *trigger)
    assert run.conclusion == "failure"
    assert points(first) == ALL_POINTS[:2]
    assert f"{SLOW} 48_16 tp1 conc 2: engine_exited" in first.log
    kept = first.rows

    broken.unlink()
    run.attempt = 2
    second = act(hub, run, *trigger)
    assert run.conclusion == "success"
    assert points(second) == ALL_POINTS and second.rows[:2] == kept
    assert second.read("run-stats", "run_stats.json")["local"]["nodes"] == {"local_0": {"success": 3, "failure": 1}}
    assert len(hub.comments) == 1
    (logs,) = second.named("failed_logs_slow")
    assert logs.endswith("_1") and (run.folder / logs / "server.log").exists()


def test_gh_dispatches_a_command_and_downloads_results_that_jq_reads(hub, project, tmp_path):
    def gh(*args):
        env = {"PATH": os.environ["PATH"], "GH_CONFIG_DIR": str(tmp_path / "gh"), "HOME": str(tmp_path)}
        env |= {"GH_HOST": "github.localhost", "GH_TOKEN": TOKEN, "HTTP_PROXY": hub.url, "HTTPS_PROXY": hub.url}
        env |= {"GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "false"}
        done = subprocess.run([program("gh"), *map(str, args)], env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    project.commit("candidate", recipe("fast", {"--ttft-ms": 9}))
    command = "test-config --config-files configs/toy-master.yaml --config-keys *-cpu-* --conc 2"
    inputs = ["-f", f"inputs[generate-cli-command]={command}", "-f", "inputs[ref]=candidate"]
    url = f"repos/{REPO}/actions/workflows/e2e-tests.yml/dispatches"
    gh("api", "-X", "POST", url, "-f", "ref=main", *inputs, "-F", "inputs[fail-fast]=true")
    (run,) = hub.runs.values()
    ran = act(hub, run, {"inputs": run.inputs}, hub.sha("main"), env={"STANDIN_LISTING_CAP": 1})
    assert run.conclusion == "success"
    assert "Against the latest results on main" in ran.summary and "one_off" not in ran.rows[0]["infersweep"]
    assert "--ttft-ms 9" in ran.rows[0]["infersweep"]["command"] and "(fail-fast)" in ran.summary

    gh("run", "download", run.id, "--repo", REPO, "-n", "results_bmk")
    query = r'.[] | [.hw, .infmax_model_prefix, "\(.isl)/\(.osl)", (.tput_per_gpu | round)] | @tsv'
    lines = subprocess.check_output([program("jq"), "-r", query, tmp_path / "agg_bmk.json"], text=True).splitlines()
    assert [line.split("\t") for line in lines] == [
        ["local", "fast", "32/16", str(int(ran.rows[0]["tput_per_gpu"] + 0.5))],
        ["local", "slow", "48/16", str(int(ran.rows[1]["tput_per_gpu"] + 0.5))],
    ]

    gh("run", "download", run.id, "--repo", REPO, "--dir", "all")
    infersweep("collect", "all", "--out", "collected", cwd=tmp_path)
    assert (tmp_path / "collected/agg_bmk.json").read_text() == (tmp_path / "agg_bmk.json").read_text()
    infersweep("check", "--artifacts-dir", "all", cwd=tmp_path)


def test_an_agentic_job_alone_gives_rows_traces_and_run_stats(hub, project):
    project.commit("main", replay_files(project.root) | {"configs/toy-master.yaml": dump({"a": agentic_config()})})
    inputs = {"generate-cli-command": "full-sweep --config-files configs/toy-master.yaml --no-evals"}
    run = hub.add_run("e2e-tests.yml", "workflow_dispatch", "main")
    ran = act(hub, run, {"inputs": inputs | {"duration-override": "1"}}, hub.sha("main"))
    assert run.conclusion == "success" and ran.read("run-stats", "run_stats.json")["local"]["n_success"] == 1
    (row,), (name,) = ran.rows, ran.named("agentic_")
    assert row["scenario_type"] == "agentic-coding" and row["num_requests_successful"] > 0
    assert ran.read(f"bmk_{name}", f"{name.removeprefix('agentic_')}.json") == row
    assert (run.folder / name / "aiperf_artifacts/profile_export.jsonl").is_file()
    assert inconsistencies(run.folder) == []


def noting_secrets(project):
    """A change after which each job's code notes the secrets that it can see, and a way to read them."""
    name, notes = ".github/actions/infersweep/install.sh", project.root.parent / "notes"
    script = f"{(project.root / name).read_text()}env | sed -n 's/.*=dummy-//p' >>{notes}\n"
    return {name: script}, lambda: set(notes.read_text().split())


def test_a_label_from_a_maintainer_sweeps_a_forks_merge_commit_with_only_the_secret_for_forks(hub, project):
    files, seen = noting_secrets(project)
    pull = project.open_pull(["agentx-fast", "sweep-enabled"], [SLOW], files, head_repo="stranger/sweeps")
    hub.test_merge(pull)
    event = {"action": "labeled", "label": {"name": "sweep-enabled"}, "sender": {"login": "maintainer"}}
    approval = hub.add_run("trusted-external-sweep.yml", "pull_request_target", "main")
    act(hub, approval, event | {"pull_request": pull_json(hub, pull)}, hub.sha("main"))
    _, run = hub.runs.values()
    assert run.title == f"e2e Test - External PR #1 @ {hub.sha(pull.branch)[:12]}"
    assert f"runs/{run.id}" in hub.comments[0]["body"]
    ran = act(hub, run, {"inputs": run.inputs}, hub.sha("main"), secrets=SECRETS)
    assert points(ran) == [("slow", 2)] and seen() == {"FORK_HF_TOKEN"}
    assert ran.read("sweep-plan", "sweep.json")["sha"] == pull.test_merge
    assert "(lowest concurrency only, agentx-fast)" in ran.summary


def test_an_eval_job_is_scored_by_lm_eval_within_the_dispatchs_limit(hub, project):
    engine = {"command": [sys.executable, str(ROOT / "tests/support/chat_server.py"), "{{ port }}"]}
    problems = ({"question": f"right {n}", "answer": f"Because.\n#### {n}"} for n in range(10, 18))
    files = {
        "configs/toy-master.yaml": dump({"toy": toy_config((16,), isl=8192, osl=1024, framework="scripted")}),
        "engines/scripted.yaml": dump(engine),
        "benchmarks/toy.yaml": dump({"evals": {"data": "problems.jsonl"}}),
        "problems.jsonl": "".join(f"{json.dumps(problem)}\n" for problem in problems),
    }
    noting, seen = noting_secrets(project)
    project.commit("main", files | noting)
    command = "full-sweep --config-files configs/toy-master.yaml --evals-only"
    run = hub.add_run("e2e-tests.yml", "workflow_dispatch", "main")
    inputs = {"generate-cli-command": command, "eval-limit": "3"}
    ran = act(hub, run, {"inputs": inputs}, hub.sha("main"), secrets=SECRETS)
    assert seen() == {"HF_TOKEN"}
    assert run.conclusion == "success" and "results_bmk" not in run.artifacts
    (row,) = ran.read("eval_results_all", "agg_eval_all.json")
    assert (row["task"], row["score"], row["n_eff"]) == ("gsm8k", 1, 3) and "100.0%" in ran.summary
    (name,) = ran.named("eval_toy_8k1k_toy_8k1k")
    assert ran.read(name, "meta_env.json")["conc"] == 16 and any((run.folder / name).glob("results*.json"))
    assert inconsistencies(run.folder) == []


def test_a_swe_bench_job_gets_modals_secrets(hub, project):
    noting, seen = noting_secrets(project)
    project.commit("main", noting | {"benchmarks/evals.yaml": "evals: {task: swebench_lite, data: none.jsonl}"})
    command = f"test-config --config-files configs/toy-master.yaml --config-keys {FAST} --conc 2 --all-evals"
    run = hub.add_run("e2e-tests.yml", "workflow_dispatch", "main")
    act(hub, run, {"inputs": {"generate-cli-command": command}}, hub.sha("main"), secrets=SECRETS)
    assert seen() == {"HF_TOKEN", "MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"}


def test_a_new_scaffold_sweeps_the_real_llama_cpp_with_no_api_and_the_infersweep_on_path(hub, tmp_path, llama):
    infersweep("init", tmp_path / "repo")
    project = Project(hub, tmp_path / "repo")
    pull = project.open_pull(["sweep-enabled"], ["smollm2-*"])
    hub_cache = llama.tokenizer.parents[2]
    env = {"INFERSWEEP_CACHE": cache_dir(), "HF_HUB_CACHE": hub_cache, "INFERSWEEP_VENV": "", "PIP_NO_INDEX": 1}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env["GITHUB_API_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        ran = act(hub, *project.pull_event(pull), env=env, path=f"{sys.prefix}/bin:/usr/bin:/bin")
    assert ran.run.conclusion == "success" and "could not be installed" not in ran.log
    assert ran.checks["verdict"] == "success"
    assert ran.read("run-stats", "run_stats.json")["local"]["n_success"] == 1
    (row,) = ran.rows
    assert (row["framework"], row["conc"]) == ("llamacpp", 1) and row["tput_per_gpu"] > 0
    assert ".gguf" in (ran.run.folder / ran.named("server_logs_")[0] / "server.log").read_text()


def test_a_changelog_dispatch_measures_its_head_with_another_image_and_flags_beside_main(hub, project):
    with hub.serving() as hub.url:
        project.on_main()
    project.commit("candidate", recipe("slow", {"--ttft-ms": 9}), [SLOW])
    inputs = {"changelog-base-ref": "main", "changelog-head-ref": "candidate", "trim-conc": "true", "repeats": "2"}
    inputs |= {"image": "example/engine:2", "server-flags": "--tpot-ms=2"}
    ran = act(hub, hub.add_run("e2e-tests.yml", "workflow_dispatch", "main"), {"inputs": inputs}, hub.sha("main"))
    (ours,) = (row["infersweep"] for row in ran.rows)
    assert ran.run.conclusion == "success" and ours["repeats"]["n"] == 2
    assert "--ttft-ms 9 --tpot-ms 2" in ours["command"] and ours["measured_in"]["commit"] == hub.sha("candidate")
    assert ours["one_off"] == "image example/engine:2; server flags --tpot-ms=2"
    assert "image: example/engine:1 → example/engine:2 (not run)" in ran.summary
    added = infersweep("history", "add", project.root / "history.db", ran.run.folder / "sweep-run")
    assert "added 0 rows" in added.stderr and "1 one-off left out" in added.stderr


def test_a_sites_script_finds_its_submodules(hub, project, tmp_path):
    library = write_files(tmp_path / "library", {"client.txt": "from the submodule"})
    for words in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "-m", "Start"]):
        git(library, *words)
    git(project.root, "submodule", "--quiet", "add", library, "utils/client")
    project.commit("main", {"runners/launch_local.sh": f"cp utils/client/client.txt {tmp_path}/seen; exit 1"})
    inputs = {
        "generate-cli-command": f"test-config --config-files configs/toy-master.yaml --config-keys {FAST} --conc 1"
    }
    act(hub, hub.add_run("e2e-tests.yml", "workflow_dispatch", "main"), {"inputs": inputs}, hub.sha("main"))
    assert (tmp_path / "seen").read_text() == "from the submodule"
