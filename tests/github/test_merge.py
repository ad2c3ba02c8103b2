import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.github.merge import merge
from tests.github.project import FAST, at_speed, recipe
from tests.github.standin.server import Reply
from tests.github.standin.state import GIT_ENV, REPO, git
from tests.support import ROOT, infersweep

pytestmark = pytest.mark.slow
GATE = {"name": "check-changelog", "status": "completed", "conclusion": "success"}


@pytest.fixture
def pull(hub, project, monkeypatch):
    for name, value in GIT_ENV.items():
        monkeypatch.setenv(name, value)
    pull = project.open_pull(["full-sweep-enabled"], files={"notes.txt": "the branch's"})
    monkeypatch.chdir(project.root)
    project.swept(project.pull_event(pull))
    hub.comments.clear()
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
    (pinned,) = hub.runs.values()
    pinned.conclusion = "failure"
    hub.add_comment(pull.number, "maintainer", f"/reuse-sweep-run {pinned.id}")
    project.commit("main", {"other.txt": "main's"})
    merge(github, project.root, pull.number, 0)
    assert pull.merged_as and len(hub.comments) == 1 and "/pull/1" in on_main(hub, "perf-changelog.yaml")


def test_after_a_light_sweep_main_measures_in_full_and_the_entry_has_its_link(hub, github, project, pull):
    pull.labels = ["sweep-enabled"]
    project.swept(project.pull_event(pull))
    merge(github, project.root, pull.number, 0)
    assert "/pull/1" in on_main(hub, "perf-changelog.yaml")
    assert "4 points to measure" in project.ci(*project.push_event(), "plan").summary


def test_a_second_try_after_a_refusal_pushes_nothing_and_so_dismisses_no_review(hub, github, project, pull):
    hub.faults["pulls/merge"] = [Reply(405, {"message": "Review it"})]
    with pytest.raises(InfersweepError, match="Review it"):
        merge(github, project.root, pull.number, 0)
    head = hub.sha(pull.branch)
    merge(github, project.root, pull.number, 0)
    assert pull.merged_as and hub.sha(pull.branch) == head


def test_only_the_newest_check_of_a_name_counts(hub, github, project, pull):
    verdict = GATE | {"name": "verdict"}
    outdated = GATE | {"name": "sweep / bench x", "conclusion": "cancelled"}
    hub.checks = lambda sha: [GATE, outdated, verdict | {"id": 2}, verdict | {"id": 1, "conclusion": "failure"}]
    assert merge(github, project.root, pull.number, 0) == pull.merged_as


def test_a_conflicting_pull_request_is_told_and_can_be_cancelled_and_updated(hub, project, pull):
    running = hub.add_run("run-sweep.yml", "pull_request", pull.branch)
    project.on_main(keys=[FAST])
    assert "infersweep merge 1 --update-only" in project.comment_on(pull, "conflict")
    assert infersweep("cancel", pull.number, env=hub.env).stdout == f"{running.id}\n"
    infersweep("merge", pull.number, "--update-only", cwd=project.root, env=hub.env)
    assert running.conclusion == "cancelled" and not hub.conflicts(pull) and not pull.merged_as
    assert project.ci(*project.pull_event(pull, "synchronize"), "plan").job_ids


def sweeps_again(hub, project, pull, labels=None, results=None):
    kept, pull.labels = pull.labels, labels or pull.labels
    project.swept(project.pull_event(pull), results)
    pull.labels = kept
    hub.comments.clear()


def a_push_during_the_checks(hub, project, pull):
    hub.checks = lambda sha: project.commit(pull.branch) or [GATE]


@pytest.mark.parametrize(
    ("arrange", "message", "pushes"),
    [
        (lambda hub, project, pull: (project.root / "notes.txt").write_text("edited"), "uncommitted", False),
        (lambda hub, project, pull: setattr(pull, "head_repo", "stranger/sweeps"), "of this repository", False),
        (lambda hub, project, pull: pull.labels.append("evals-only"), "needs one sweep label", False),
        (lambda hub, project, pull: pull.labels.append("sweep-enabled"), "exactly one", False),
        (partial(sweeps_again, labels=["sweep-enabled"]), "2 points changed or not swept", False),
        (partial(sweeps_again, results=at_speed(1, failing=[FAST])), "2 of 4 points valid", False),
        (lambda hub, project, pull: project.commit(pull.branch, recipe("fast", {"--x": 1})), "not for this", False),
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
