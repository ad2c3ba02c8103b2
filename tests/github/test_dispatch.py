"""`infersweep dispatch` and `infersweep download`."""

import json
import shlex

import pytest

from infersweep.core.errors import UsageError
from infersweep.github.connect import connect
from infersweep.github.dispatch import start, watch
from infersweep.github.download import parse_run
from infersweep.github.inputs import DispatchInputs
from tests.github.standin.state import git
from tests.support import infersweep
from tests.support.stored_runs import plan_of, result_of, store

SELECTION = ["test-config", "--config-files", "configs/toy-master.yaml", "--config-keys", "*-cpu-*"]


def finish(run, conclusion):
    plan = plan_of(4, 8)
    store(run.folder / "sweep-run", plan, [result_of(plan.points[0])])
    run.conclusion = conclusion


@pytest.mark.slow
def test_dispatch_validates_starts_watches_and_fetches_what_a_failed_run_finished(hub, project):
    hub.on_dispatch = lambda run: finish(run, "failure")
    options = ["--eval-limit", "5", "--require-power", "--label", "skip_queue", "--out", "got"]
    done = infersweep("dispatch", *options, "--", *SELECTION, cwd=project.root, env=hub.env, expect=1)
    (run,) = hub.runs.values()
    assert done.stdout == f"{run.id}\n" and "4 points in 2 jobs" in done.stderr and "ended as failure" in done.stderr
    assert shlex.split(run.inputs.pop("generate-cli-command")) == SELECTION and run.inputs.pop("test-name")
    assert run.inputs == {"eval-limit": "5", "require-power": "true", "pr-labels-json": '["skip_queue"]'}
    assert "missing" in infersweep("show", "got", cwd=project.root, expect=None).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([*SELECTION[:-1], "fats-fp8-cpu-paced"], "fast-fp8-cpu-paced"),
        (["full-sweep", *SELECTION[1:3], "--precision", "fp4"], "select no rows"),
        (["--trim-conc", *SELECTION], "inside it"),
    ],
)
def test_a_mistake_costs_no_run(hub, project, args, message):
    done = infersweep("dispatch", *args, cwd=project.root, env=hub.env, expect=None)
    assert done.returncode and message in done.stderr and not hub.calls


@pytest.mark.slow
def test_no_plan_dispatches_from_anywhere(hub, project, tmp_path):
    infersweep("dispatch", "--no-plan", "--branch", "main", "--ref", "topic", *SELECTION, cwd=tmp_path, env=hub.env)
    assert [run.inputs["ref"] for run in hub.runs.values()] == ["topic"]


def test_without_run_details_the_own_run_is_found_among_newer_ones(hub, github, project):
    hub.returns_run_details = False
    hub.on_dispatch = lambda run: hub.add_run(run.workflow, run.event, run.branch, title="e2e Test - full-sweep")
    started = start(github, "main", DispatchInputs("full-sweep"))
    assert started.workflow_run_id == min(hub.runs) != max(hub.runs)


def test_watching_reports_changes_until_the_run_ends(hub, github, monkeypatch, capsys):
    run = hub.add_run("e2e-tests.yml", "workflow_dispatch", "main")
    run.jobs = [{"name": "bench a", "status": "queued", "run_attempt": 1}]

    def time_passes(_):
        run.conclusion = "success"
        run.jobs[0] |= {"status": "completed", "conclusion": "success"}

    monkeypatch.setattr("infersweep.github.dispatch.time.sleep", time_passes)
    assert watch(github, run.id).conclusion == "success"
    assert capsys.readouterr().err.splitlines() == ["jobs: 1 queued", "jobs: 1 success"]


@pytest.mark.slow
def test_download_takes_inferencexs_aggregates_or_named_artifacts(hub, tmp_path):
    def download(*args, expect=0):
        return infersweep("download", *args, cwd=tmp_path, env=hub.env, expect=expect).stderr

    run = hub.add_run("e2e-tests.yml", "workflow_dispatch", "main")
    assert "has not finished" in download(run.id, expect=1)
    run.upload("results_bmk", {"agg_bmk.json": "[1]"})
    run.upload("run-stats", {"run_stats.json": "{}"})
    run.upload("server_logs_a", {"server.log": "log"})
    download(f"https://github.com/acme/sweeps/actions/runs/{run.id}/attempts/2")
    folder = tmp_path / f"results/run-{run.id}"
    assert json.loads((folder / "agg_bmk.json").read_text()) == [1] and (folder / "run_stats.json").exists()
    assert "already holds results" in download(run.id, expect=2)
    download(run.id, "--name", "server_logs_*")
    assert (folder / "server_logs_a/server.log").read_text() == "log"
    download(run.id, "--name", "server_logs_*")
    (tmp_path / "run_stats.json").write_text("mine")
    assert "would be lost" in download(run.id, "--out", ".", expect=2)
    assert (tmp_path / "run_stats.json").read_text() == "mine"
    assert '"run-stats"' in download(run.id, "-n", "run_stats", expect=1)
    run.expired = True
    assert "has expired" in download(run.id, "--out", "later", expect=1)


@pytest.mark.parametrize(
    "remote",
    [
        "https://github.com/acme/my.sweeps.git",
        "git@github.com:acme/my.sweeps",
        "ssh://git@ghe.example:22/acme/my.sweeps/",
    ],
)
def test_the_repository_is_read_from_origin(tmp_path, monkeypatch, remote):
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "remote", "add", "origin", remote)
    monkeypatch.chdir(tmp_path)
    for name in ("GH_REPO", "GITHUB_REPOSITORY"):
        monkeypatch.delenv(name, raising=False)
    assert connect(token="unused").repo == "acme/my.sweeps"


def test_what_is_no_repository_or_run_is_refused():
    for repo in ("sweeps", "../sweeps", "acme/..", "acme/sweeps?x"):
        with pytest.raises(UsageError, match="owner/name"):
            connect(repo, token="unused")
    with pytest.raises(UsageError, match="not a run"):
        parse_run("latest")
