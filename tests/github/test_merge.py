import os
import subprocess
import sys
from pathlib import Path

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.github.merge import merge
from infersweep.plan.labels import Mode
from tests.github.project import FAST
from tests.github.standin.server import Reply
from tests.github.standin.state import GIT_ENV, REPO, git
from tests.support import ROOT
from tests.support.stored_runs import finished_sweep, plan_of

pytestmark = pytest.mark.slow
GATE = {"name": "check-changelog", "status": "completed", "conclusion": "success"}


@pytest.fixture
def pull(hub, project, monkeypatch):
    for name, value in GIT_ENV.items():
        monkeypatch.setenv(name, value)
    pull = project.open_pull(["full-sweep-enabled"], files={"notes.txt": "the branch's"})
    finished_sweep(hub, pull, plan_of(4))
    hub.checks = lambda sha: [GATE]
    return pull


def on_main(hub, name):
    return subprocess.check_output(["git", "show", f"main:{name}"], cwd=hub.origin, text=True)


def test_the_script_resolves_the_changelog_waits_approves_and_squashes(hub, project, pull):
    project.commit("main", keys=[FAST])
    history, (run,), head = (
        on_main(hub, "perf-changelog.yaml"),
        hub.runs.values(),
        git(project.root, "rev-parse", "HEAD"),
    )
    answers = [[], [GATE, {"name": "test", "status": "in_progress"}], [GATE]]
    hub.checks = lambda sha: answers.pop(0)
    env = os.environ | hub.env | {"GH_REPO": "wrong/one", "REPO": REPO}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    script = ROOT / "utils/merge_with_reuse.sh"
    printed = subprocess.check_output([script, str(pull.number)], cwd=project.root, env=env, text=True)
    assert printed.strip() == pull.merged_as and not answers
    merged = on_main(hub, "perf-changelog.yaml")
    assert merged.startswith(history) and merged.endswith(f"pr-link: https://github.com/{REPO}/pull/1\n")
    assert [comment["body"] for comment in hub.comments] == [f"/reuse-sweep-run {run.id}"]
    assert "[skip-sweep]" in git(hub.origin, "log", "-1", "--format=%B", pull.branch)
    assert (
        git(project.root, "rev-parse", "HEAD") == head and len(git(project.root, "worktree", "list").split("\n")) == 1
    )
    assert subprocess.run([script], env=env, capture_output=True).returncode == 2


def test_an_earlier_pin_stands(hub, github, project, pull):
    pinned = finished_sweep(hub, pull, plan_of(4), conclusion="failure")
    hub.add_comment(pull.number, "maintainer", f"/reuse-sweep-run {pinned.id}")
    project.commit("main", {"other.txt": "main's"})
    merge(github, project.root, pull.number, 0)
    assert pull.merged_as and len(hub.comments) == 1 and "/pull/1" in on_main(hub, "perf-changelog.yaml")


def only_a_trimmed_run(hub, project, pull):
    hub.runs.clear()
    finished_sweep(hub, pull, plan_of(4), mode=Mode(trim=True))


def a_push_during_the_checks(hub, project, pull):
    hub.checks = lambda sha: project.commit(pull.branch) or [GATE]


@pytest.mark.parametrize(
    ("arrange", "message", "pushes"),
    [
        (lambda hub, project, pull: (project.root / "notes.txt").write_text("edited"), "uncommitted", False),
        (lambda hub, project, pull: setattr(pull, "head_repo", "stranger/sweeps"), "of this repository", False),
        (lambda hub, project, pull: pull.labels.append("evals-only"), "needs one full-sweep label", False),
        (lambda hub, project, pull: pull.labels.append("sweep-enabled"), "exactly one", False),
        (only_a_trimmed_run, "was trimmed", False),
        (lambda hub, project, pull: project.commit("main", {"notes.txt": "main's"}), "conflicts in notes.txt", False),
        (lambda hub, *_: setattr(hub, "checks", lambda sha: [GATE | {"conclusion": "failure"}]), "failed", True),
        (lambda hub, *_: setattr(hub, "checks", lambda sha: []), "still waiting for check-changelog", True),
        (a_push_during_the_checks, "has moved", True),
        (lambda hub, *_: hub.faults.update({"pulls/merge": [Reply(405, {"message": "Review it"})]}), "Review it", True),
    ],
)
def test_a_refused_merge_leaves_no_approval_and_no_work_tree(hub, github, project, pull, arrange, message, pushes):
    arrange(hub, project, pull)
    head = hub.sha(pull.branch)
    with pytest.raises(InfersweepError, match=message):
        merge(github, project.root, pull.number, 0)
    assert not pull.merged_as and not hub.comments
    assert (hub.sha(pull.branch) != head) == pushes
    assert len(git(project.root, "worktree", "list").split("\n")) == 1
