from dataclasses import replace

import pytest

from infersweep.core.job import Plan
from infersweep.github.approval import Approval, find_approval
from infersweep.github.reuse import reuse_on_merge
from infersweep.plan.labels import Mode
from tests.github.standin.server import Reply
from tests.support.stored_runs import INVALID, finished_sweep, plan_of, result_of

PLAN = plan_of(4, 8, 16)


@pytest.fixture
def pull(hub, project):
    pull = project.open_pull(["full-sweep-enabled"])
    hub.add_comment(pull.number, "maintainer", "/reuse-sweep-run")
    hub.squash(pull)
    return pull


@pytest.mark.parametrize(
    ("comments", "expected"),
    [
        ([("maintainer", "Looks good.\r\n  /reuse-sweep-run \r\nThanks")], Approval("maintainer", None)),
        ([("maintainer", "/reuse-sweep-run 1\n/reuse-sweep-run 2")], Approval("maintainer", 2)),
        ([("maintainer", "/reuse-sweep-run 1"), ("maintainer", "/reuse-sweep-run")], Approval("maintainer", None)),
        ([("maintainer", "/reuse-sweep-run 1"), ("triager", "/reuse-sweep-run 2")], Approval("maintainer", 1)),
        ([("stranger", "/reuse-sweep-run"), ("github-actions[bot]", "/reuse-sweep-run")], None),
        ([("maintainer", text) for text in ("try /reuse-sweep-run", "> /reuse-sweep-run", "/reuse-sweep-run x")], None),
    ],
)
def test_the_newest_command_from_a_writer_is_the_approval(hub, github, comments, expected):
    for login, body in comments:
        hub.add_comment(1, login, body)
    assert find_approval(github, 1) == expected


def test_each_valid_result_with_an_equal_fingerprint_is_taken(hub, github, pull):
    four, eight, sixteen = PLAN.points
    source = finished_sweep(hub, pull, PLAN, [result_of(four), result_of(eight, **INVALID), result_of(sixteen)])
    renamed = replace(four, point=replace(four.point, config_key="renamed"))
    points = (renamed, eight, replace(sixteen, reusable=False), *plan_of(32).points)
    reuse, taken = reuse_on_merge(github, pull.merged_as, Plan((replace(PLAN.jobs[0], points=points),)))
    assert [result.planned for result in taken] == [renamed]
    assert (reuse.source.run_id, reuse.gpu_hours, reuse.whole) == (source.id, 0.5, False)
    assert reuse.environments == ("h100-lab, NVIDIA H100",)
    for note, words in zip(reuse.notes, ("invalid", "cannot cover", "no result with the same"), strict=True):
        assert words in note


def test_a_short_replay_is_measured_again(hub, github, pull):
    raw = {"total_token_throughput": 1, "infersweep": {"short": True}}
    finished_sweep(hub, pull, PLAN, [result_of(each, raw=raw) for each in PLAN.points])
    reuse, taken = reuse_on_merge(github, pull.merged_as, PLAN)
    assert not taken and "fast or short" in reuse.notes[0]


def test_the_newest_fit_run_is_the_source_whatever_the_labels_are_now(hub, github, pull):
    finished_sweep(hub, pull, PLAN)
    wanted = finished_sweep(hub, pull, PLAN, mode=Mode(all_evals=True))
    finished_sweep(hub, pull, PLAN, mode=Mode(trim=True))
    finished_sweep(hub, pull, PLAN, conclusion="failure")
    finished_sweep(hub, pull, PLAN, head_repo="stranger/sweeps")
    hub.add_run("run-sweep.yml", "pull_request", pull.branch, conclusion="success")
    pull.labels = ["sweep-enabled"]
    reuse, taken = reuse_on_merge(github, pull.merged_as, PLAN)
    assert (reuse.source.run_id, reuse.whole, len(taken)) == (wanted.id, True, 3)


def test_a_failed_run_is_reused_only_when_pinned(hub, github, pull):
    run = finished_sweep(hub, pull, PLAN, [result_of(PLAN.points[0])], conclusion="failure")
    reuse, taken = reuse_on_merge(github, pull.merged_as, PLAN)
    assert not taken and f"/reuse-sweep-run {run.id}" in reuse.notes[0]
    hub.add_comment(pull.number, "maintainer", f"/reuse-sweep-run {run.id}")
    assert len(reuse_on_merge(github, pull.merged_as, PLAN)[1]) == 1


def test_an_unfit_run_is_not_reused_even_when_pinned(hub, github, pull):
    for reason, fields in [
        ("was trimmed", {"mode": Mode(trim=True)}),
        ("was evals-only", {"mode": Mode(evals_only=True)}),
        ("was agentx-fast", {"mode": Mode(agentx_fast=True)}),
        ("another pull request", {"pull_number": 9}),
        ("expired", {"expired": True}),
        ("has not finished", {"conclusion": None}),
        ("is not a run-sweep.yml run", {"head_repo": "stranger/sweeps"}),
        ("is not a run-sweep.yml run", {"branch": "another"}),
        ("is not a run-sweep.yml run", {"workflow": "e2e-tests.yml"}),
    ]:
        run = finished_sweep(hub, pull, PLAN, **fields)
        hub.add_comment(pull.number, "maintainer", f"/reuse-sweep-run {run.id}")
        reuse, taken = reuse_on_merge(github, pull.merged_as, PLAN)
        assert not taken and reason in reuse.notes[0]


def test_whatever_is_doubtful_or_unreachable_means_measuring(hub, github, pull):
    def why(sha=pull.merged_as):
        reuse, taken = reuse_on_merge(github, sha, PLAN)
        assert len(taken) < 3
        return reuse.notes[0]

    assert "no run of it holds results" in why()
    run = finished_sweep(hub, pull, PLAN)
    assert "0 merged pull requests" in why(hub.sha("main^"))
    hub.faults["storage"] = [Reply(500)] * 5
    assert "500" in why()
    hub.faults["repos/get-collaborator-permission-level"] = [Reply(403)]
    assert "403" in why()
    next((run.folder / "sweep-run/results").iterdir()).write_text("{")
    assert why().startswith("1 point: the source run has no result")
    pull.head_repo = "stranger/sweeps"
    assert "came from a fork" in why()
