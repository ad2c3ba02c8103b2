"""`infersweep ci verdict`, the gate before it, and what a pull request remembers."""

import json
import shutil
from dataclasses import replace

import pytest

from infersweep.core.job import Plan
from infersweep.core.result import Reason
from infersweep.github.manifest import Manifest
from infersweep.plan.labels import Mode
from infersweep.results.store import RunFolder
from tests.github.project import CONFIGS, FAST, SLOW, at_speed, recipe
from tests.github.standin.server import Reply
from tests.github.standin.state import git
from tests.support import infersweep
from tests.support.stored_runs import finished_sweep
from tests.support.sweeps import dump

pytestmark = pytest.mark.slow
FULL = "non-canary-full-sweep-enabled"


def verdict(project, pull, passes, action="synchronize", label=None):
    """The verdict of a run that measured nothing."""
    trigger = project.pull_event(pull, action, label)
    step = project.ci(*trigger, "verdict", expect=0 if passes else 1)
    trigger[0].conclusion = "success" if passes else "failure"
    return step


def test_a_pull_request_that_needs_no_sweep_passes_without_a_comment(hub, project):
    for head_repo in ("acme/sweeps", "stranger/sweeps"):
        pull = project.open_pull([], [], {"README.md": "Words"}, head_repo=head_repo)
        assert "Passed: no sweep is needed" in verdict(project, pull, True, "opened").summary
    assert not hub.comments


def test_an_entry_without_a_sweep_fails_and_states_the_cost_before_any_label(project):
    project.on_main(keys=[FAST])  # each point took half an hour
    pull = project.open_pull([], [FAST])
    verdict(project, pull, False, "opened")
    assert "have not been swept" in project.comment_on(pull)
    assert "about 1.00 GPU-hours, by main's timings" in project.comment_on(pull)
    pull.labels += [FULL, "evals-only"]  # which selects no point of these configs
    verdict(project, pull, False)


def test_a_changed_launch_that_no_entry_selects_is_noticed_and_stays_noticed(project):
    pull = project.open_pull([], [], recipe("fast", {"--ttft-ms": 9}))
    assert "::warning::" in project.ci(*project.pull_event(pull, "opened"), "plan").log
    verdict(project, pull, True, "opened")
    assert "no new entry selects it" in project.comment_on(pull)
    project.commit(pull.branch, keys=[SLOW])
    pull.labels.append(FULL)
    project.swept(trigger := project.pull_event(pull))
    project.ci(*trigger, "verdict", keep=True)
    assert "2 of 2 points valid" in project.comment_on(pull) and "no new entry selects it" in project.comment_on(pull)
    project.hub.squash(pull)
    assert "no new entry selects it" in project.ci(*project.push_event(), "plan").summary


def test_the_gate_says_what_check_says_and_blames_no_pull_request_for_mains_faults(project):
    bad = {"evals/thresholds.yaml": "default:\n  gsm8k: ninety\n"}
    pull = project.open_pull([FULL], files=bad)
    step = project.ci(*project.pull_event(pull), "plan", expect=1)
    assert "::error file=evals/thresholds.yaml,line=2::" in step.log and "ninety" in step.summary
    verdict(project, pull, False, "labeled", "bug")
    assert "ninety" in project.comment_on(pull)

    configs = CONFIGS | {FAST: CONFIGS[FAST] | {"runner": "locl"}}
    pull = project.open_pull([FULL], files={"configs/toy-master.yaml": dump(configs)})
    assert 'did you mean "local"?' in project.ci(*project.pull_event(pull), "plan").summary

    project.commit("main", bad)
    pull = project.open_pull([], [], {"README.md": "Words"})
    assert "main has this fault too" in verdict(project, pull, True).summary


def test_an_untested_push_never_looks_tested(hub, project):
    pull = project.open_pull([FULL])
    project.swept(project.pull_event(pull))
    hub.add_comment(pull.number, "maintainer", "/reuse-sweep-run")
    project.commit(pull.branch, {"README.md": "Words"})
    verdict(project, pull, True)
    project.commit(pull.branch, recipe("slow", {"--cannot-boot": True}))
    verdict(project, pull, False)
    assert "Failed: the results are not for this commit: 2 points" in project.comment_on(pull)


def test_a_label_during_a_sweep_waits_and_is_asked_again_when_the_sweep_ends(hub, project, tmp_path):
    pull = project.open_pull([FULL])
    project.swept(trigger := project.pull_event(pull))
    sweep, plan = trigger[0], project.comment_on(pull)
    collected = shutil.move(sweep.folder / "sweep-run", tmp_path / "later")
    sweep.conclusion = None
    assert "Waiting" in verdict(project, pull, False, "labeled", "bug").summary and project.comment_on(pull) == plan
    waiting = hub.add_job(hub.runs[max(hub.runs)], "verdict", "failure")

    shutil.copytree(collected, project.work / "run")
    project.ci(*trigger, "verdict", keep=True)
    assert hub.rerun_jobs == [waiting] and "Passed: 4 of 4" in project.comment_on(pull)


def test_main_that_cannot_be_read_is_no_pass(project):
    pull = project.open_pull([FULL])
    project.swept(trigger := project.pull_event(pull))
    step = project.ci(*trigger, "verdict", keep=True, env={"GIT_ALLOW_PROTOCOL": "none"}, expect=1)
    assert "transport 'file' not allowed" in step.log


def test_the_noise_comes_from_mains_history(project):
    for day, speed in enumerate((1, 1.14, 0.9, 1.1, 0.88, 1.12), start=1):
        project.on_main(at_speed(speed, f"2026-01-0{day}T00:00:00+00:00"), [FAST])
    project.on_main(keys=[SLOW])
    for key, passes in ((FAST, True), (SLOW, False)):
        pull = project.open_pull([FULL], [key])
        project.swept(project.pull_event(pull), at_speed(0.97 if passes else 0.86, "2026-02-01T00:00:00+00:00"))
        assert ("earlier runs" in verdict(project, pull, passes).summary) == passes


def test_a_logs_text_stays_text(project):
    hostile = "```\n@octocat <img src=x>\n::error::forged"

    def results(planned):
        (result,) = at_speed(1)(planned)
        return [replace(result, measurement=replace(result.measurement, reasons=(Reason("engine_exited", hostile),)))]

    pull = project.open_pull([FULL], [FAST])
    project.swept(project.pull_event(pull), results)
    assert "\n::error::forged" not in verdict(project, pull, False).log
    assert "````\nengine_exited: ```\n@octocat <img src=x>\n" in project.comment_on(pull)


def test_a_job_remembers_only_full_strength_runs_of_its_own_pull_request(hub, project):
    pull = project.open_pull([FULL])

    def remembered():
        project.ci(*project.pull_event(pull), "plan")
        return {each.run_id for jobs in Manifest.load(project.work / "plan").earlier.values() for each in jobs}

    assert not remembered()
    plan = RunFolder(project.work / "plan").plan()
    trimmed = finished_sweep(hub, pull, Plan(plan.jobs[:1]), mode=Mode(trim=True), conclusion="cancelled")
    for unfit in (
        {"mode": Mode(evals_only=True)},
        {"mode": Mode(agentx_fast=True)},
        {"pull_number": 9},
        {"head_repo": "stranger/sweeps"},
        {"workflow": "e2e-tests.yml"},
        {"expired": True},
    ):
        finished_sweep(hub, pull, plan, **unfit)
    assert remembered() == {trimmed.id}
    fresh = finished_sweep(hub, pull, plan, mode=Mode(fresh=True))
    assert remembered() == {fresh.id}
    hub.faults["actions/list-workflow-run-artifacts"] = [Reply(403)]
    assert not remembered()
    pull.labels.append("sweep-fresh")
    assert not remembered()


def test_a_full_label_with_repeats_measures_only_what_the_light_sweep_did_not(project):
    def measure(pull, **env):
        trigger = project.pull_event(pull)
        (job,) = project.ci(*trigger, "plan").job_ids
        shutil.copytree(project.work / "plan", trigger[0].folder / "sweep-plan")
        project.ci(*trigger, "recall", job, keep=True)
        log = project.ci(*trigger, "run", job, keep=True, env=env).log
        name = project.ci(*trigger, "stage", job, keep=True).outputs["measured"]
        shutil.move(project.work / "upload/measured", trigger[0].folder / name)
        return log

    pull = project.open_pull(["sweep-enabled"], [SLOW])
    measure(pull)
    pull.labels = [FULL, "repeats-2"]
    log = measure(pull)
    assert log.count(": reused") == 1 and "for 3 measurements" in log
    assert "for 4 measurements" in measure(pull, VLLM_USE_V1="0")  # another environment


def test_a_forks_reviewed_commit_is_swept_without_an_event_even_in_a_conflict(hub, project):
    pull = project.open_pull(["sweep-enabled"], head_repo="stranger/sweeps")
    reviewed = hub.sha(pull.branch)
    arguments = ("dispatch", "--pull-request", pull.number, "--commit")
    assert "all 40" in infersweep(*arguments, reviewed[:12], env=hub.env, expect=2).stderr
    run = hub.runs[int(infersweep(*arguments, reviewed, env=hub.env).stdout)]
    assert (run.branch, run.inputs["ref"], run.inputs["trim-conc"]) == ("main", reviewed, "true")

    project.ci(run, {}, reviewed, "plan-dispatch", json.dumps(run.inputs))
    for name in ("sweep-plan", "sweep-run"):
        shutil.copytree(project.work / "plan", run.folder / name)
    verdict(project, pull, False)
    for planned in RunFolder(run.folder / "sweep-plan").plan().points:
        RunFolder(run.folder / "sweep-run").add(*at_speed(1)(planned))
    verdict(project, pull, True)

    project.commit(pull.branch)
    assert "any more" in infersweep(*arguments, reviewed, env=hub.env, expect=1).stderr


def test_a_revert_of_a_merge_is_refused_in_the_summary_with_the_way_to_undo_it(project):
    project.commit("main", keys=[FAST])
    git(project.root, "revert", "--no-commit", "HEAD")
    project._push("main", "Revert")
    step = project.ci(*project.push_event(), "plan", expect=1)
    assert "To undo a change" in step.summary and "::error file=perf-changelog.yaml" in step.log
