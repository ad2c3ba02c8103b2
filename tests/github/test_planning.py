"""`infersweep ci plan` and `plan-dispatch`, as the workflows call them."""

import json
import shutil
from dataclasses import fields, replace

import pytest
import yaml

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.workloads import Agentic, FixedLength
from infersweep.github.inputs import DispatchInputs
from infersweep.github.manifest import Manifest
from infersweep.github.matrices import matrices_of
from infersweep.results.store import RunFolder
from tests.github.project import CONFIGS, SLOW
from tests.github.standin.server import Reply
from tests.github.standin.state import REPO
from tests.support import ROOT, infersweep, shared
from tests.support.stored_runs import finished_sweep, plan_of
from tests.support.sweeps import dump, toy_config

TOY = "full-sweep --config-files configs/toy-master.yaml"
AGENTIC = {"agentic-coding": [{"search-space": [{"tp": 1, "kv-offloading": "none", "conc-list": [2, 4]}]}]}


def plan_dispatch(project, **inputs):
    run = project.hub.add_run("e2e-tests.yml", "workflow_dispatch", "main")
    text = json.dumps({name.replace("_", "-"): value for name, value in inputs.items()})
    step = project.ci(run, {}, project.hub.sha("main"), "plan-dispatch", text)
    return step, RunFolder(project.work / "plan").plan()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "action", "label", "message", "comment", "sweeps", "cancels"),
    [
        (["sweep-enabled"], "synchronize", None, "Change", "", True, True),
        (["sweep-enabled", "skip_queue"], "labeled", "skip_queue", "Change", "", False, False),
        (["full-sweep-enabled"], "synchronize", None, "Change", "/reuse-sweep-run", False, False),
        (["full-sweep-enabled"], "synchronize", None, "Change\n\n[skip-sweep]", "", False, False),
        ([], "unlabeled", "sweep-enabled", "Change", "", False, True),
        (["sweep-enabled"], "closed", None, "Change", "", False, True),
    ],
)
def test_an_event_sweeps_and_cancels_by_the_policy(
    hub, project, labels, action, label, message, comment, sweeps, cancels
):
    pull = project.open_pull(labels)
    project.commit(pull.branch, message=message)
    hub.add_comment(pull.number, "maintainer", comment)
    older = hub.add_run("run-sweep.yml", "pull_request", pull.branch)
    namesake = hub.add_run("run-sweep.yml", "pull_request", pull.branch, head_repo="stranger/sweeps")
    trigger = project.pull_event(pull, action, label)
    newer = hub.add_run("run-sweep.yml", "pull_request", pull.branch)
    step = project.ci(*trigger, "plan")
    assert ("matrices" in step.outputs) == sweeps == ("No sweep" not in step.summary)
    assert (older.conclusion == "cancelled") == cancels
    assert namesake.conclusion is newer.conclusion is trigger[0].conclusion is None


@pytest.mark.slow
def test_a_swap_of_labels_leaves_a_sweep_whichever_run_comes_last_and_however_stale_the_search(hub, project):
    pull = project.open_pull([])
    other_branch = hub.add_run("run-sweep.yml", "pull_request", "main")
    labeled = hub.add_run("run-sweep.yml", "pull_request", pull.branch)
    hub.unindexed_runs.add(labeled.id)
    unlabeled = project.pull_event(pull, "unlabeled", "sweep-enabled")  # its copy of the labels is empty
    pull.labels.append("full-sweep-enabled")
    assert project.ci(*unlabeled, "plan").job_ids
    assert (labeled.conclusion, other_branch.conclusion) == ("cancelled", None)


@pytest.mark.slow
def test_a_short_event_without_a_token_or_the_base_branch_still_plans(hub, project):
    pull = project.open_pull(["sweep-enabled"])
    run, _, checkout = project.pull_event(pull)
    head = {"ref": pull.branch, "sha": hub.sha(pull.branch), "repo": {"full_name": REPO}}
    short = {"head": head, "base": {"ref": "unfetched", "sha": hub.sha("main")}, "labels": [{"name": "sweep-enabled"}]}
    event = {"action": "synchronize", "number": 1, "pull_request": short}
    step = project.ci(run, event, checkout, "plan", env={"GH_TOKEN": "", "GITHUB_TOKEN": ""})
    assert len(step.job_ids) == 2 and "could not update" in step.log and "waiting" not in step.log


@pytest.mark.slow
def test_the_check_fails_on_two_sweep_labels_or_a_bad_entry(project):
    pull = project.open_pull(["sweep-enabled", "full-sweep-enabled"])
    assert "exactly one" in project.ci(*project.pull_event(pull), "plan", expect=1).log
    pull = project.open_pull([], ["no-such-key"])
    assert "perf-changelog.yaml:" in project.ci(*project.pull_event(pull, "synchronize"), "plan", expect=1).log


@pytest.mark.slow
def test_a_push_without_an_entry_is_an_empty_plan_and_skip_sweep_never_skips_main(project):
    project.commit("main")
    assert not project.ci(*project.push_event(), "plan").outputs
    assert json.loads((project.work / "plan/changelog_metadata.json").read_text())["entries"] == []
    project.commit("main", keys=[SLOW], message="[skip-sweep]")
    assert len(project.ci(*project.push_event(), "plan").job_ids) == 1


@pytest.mark.slow
def test_the_comment_is_one_is_never_taken_back_by_an_older_run_and_may_fail(hub, project):
    pull = project.open_pull(["full-sweep-fail-fast"])
    hub.add_comment(pull.number, "stranger", "<!-- infersweep run 1 --> not the workflow's")
    older, newer = project.pull_event(pull), project.pull_event(pull)
    hub.faults["issues/create-comment"] = [Reply(403)]
    step = project.ci(*older, "plan")
    assert "could not update" in step.log and step.matrices["fail_fast"] and step.matrices["canary"][0]["id"]
    project.ci(*newer, "plan")
    project.ci(*older, "plan")
    stranger, ours = hub.comments
    assert "not the workflow's" in stranger["body"]
    assert f"runs/{newer[0].id})" in ours["body"] and "4 points to measure in 3 jobs" in ours["body"]


@pytest.mark.slow
def test_a_merge_sets_every_output_that_the_workflow_declares(hub, project):
    pull = project.open_pull(["full-sweep-enabled"])
    project.ci(*project.pull_event(pull), "plan")
    source = finished_sweep(hub, pull, RunFolder(project.work / "plan").plan())
    hub.add_comment(pull.number, "maintainer", "/reuse-sweep-run")
    hub.squash(pull)
    step = project.ci(*project.push_event(), "plan")
    declared = yaml.safe_load((ROOT / ".github/workflows/run-sweep.yml").read_text())["jobs"]["check-changelog"]
    assert step.outputs.keys() == declared["outputs"].keys() and not step.job_ids
    assert (step.outputs["reuse-enabled"], step.outputs["reuse-source-run-id"]) == ("true", str(source.id))
    assert "saved 2.00 GPU-hours" in step.summary


def test_the_workflow_and_the_code_know_the_same_inputs():
    triggers = yaml.safe_load((ROOT / ".github/workflows/e2e-tests.yml").read_text())[True]
    declared = triggers["workflow_dispatch"]["inputs"]
    assert declared == triggers["workflow_call"]["inputs"] and len(declared) <= 25  # GitHub takes no more
    assert {name: spec.get("default", "") for name, spec in declared.items()} == {
        field.name.replace("_", "-"): field.default for field in fields(DispatchInputs)
    }


@pytest.mark.slow
def test_a_dispatchs_inputs_reach_its_jobs(project):
    configs = {
        "long": toy_config((64,), isl=8192, osl=1024),
        "agent": toy_config(runner="cluster:local", scenarios=AGENTIC, model_prefix="agent"),
    }
    project.commit("main", {"configs/toy-master.yaml": dump(configs)})
    evals = {"eval_limit": "7", "swebench_gen_mode": "single-shot"}
    power = {"require_power": True, "power_producer_sha": "a" * 40}
    step, plan = plan_dispatch(
        project, generate_cli_command=TOY, duration_override="90", fail_fast=True, **evals, **power
    )
    workloads = {(each.point.kind, each.point.workload) for each in plan.points}
    assert {("agentic", Agentic(90)), ("eval", FixedLength(8192, 1024))} <= workloads
    for planned in (each for each in plan.points if each.point.kind == "eval"):
        assert (planned.load.evals["limit"], planned.load.evals["swebench-gen-mode"]) == (7, "single-shot")
    manifest = Manifest.load(project.work / "plan")
    assert (manifest.require_power, manifest.power_producer_sha) == (True, "a" * 40)
    assert step.matrices["fail_fast"] and sorted(step.job_ids) == sorted(job.id for job in plan.jobs)

    _, plan = plan_dispatch(project, generate_cli_command=TOY, duration_override="90", agentx_fast=True)
    assert {each.point.workload for each in plan.points if each.point.kind == "agentic"} == {Agentic(1200, True)}


@pytest.mark.slow
def test_changelog_mode_wins_over_the_command_and_labels_order_the_jobs(project):
    policy = {
        "version": 1,
        "base-score": 1,
        "adjustments": {"model-prefix": {"slow": 5}},
        "labels": {"patchwork": {"names": ["ci-patchwork"], "score": 0}},
    }
    project.commit("main", {"configs/ci-priority.yaml": dump(policy)})
    project.commit("before")
    project.commit("main", keys=list(CONFIGS))
    refs = {"changelog_base_ref": "origin/main~1", "changelog_head_ref": "main", "generate_cli_command": "nonsense"}

    step, plan = plan_dispatch(project, **refs, trim_conc=True)
    assert [each.point.conc for each in plan.points] == [2, 1]
    assert [job[:4] for job in step.job_ids] == ["slow", "fast"]
    step, plan = plan_dispatch(project, **refs, pr_labels_json='["ci-patchwork"]')
    assert [job[:4] for job in step.job_ids] == ["fast", "slow"] and len(plan.points) == 4
    _, plan = plan_dispatch(project, **refs, all_evals=True, evals_only=True)
    assert {(job.first.kind, job.deployment.model_prefix) for job in plan.jobs} == {("eval", "fast"), ("eval", "slow")}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"generate-cli-command": " "}, "nothing to run"),
        ({"changelog-base-ref": "main"}, "both"),
        ({"duration-override": "1h"}, "whole number of seconds"),
        ({"eval-limit": "0"}, "number of instances"),
        ({"swebench-gen-mode": "fast"}, "single-shot or agentic"),
        ({"power-producer-sha": "main"}, "40 hex"),
        ({"pr-labels-json": "skip_queue"}, "JSON list"),
        ({"repeats": "0"}, "from 1 to 20"),
        ({"conc": "8;9"}, "whole numbers"),
        ({"image": "--privileged"}, "an image's name"),
        ({"server-flags": "64 --x"}, "start with a flag"),
        ({"server-flags": "--api-key sk-abcdefghijklmnopqrstuvwx"}, "server flags"),
        ({"eval_limit": "1"}, 'did you mean "eval-limit"'),
    ],
)
def test_a_bad_input_is_named(inputs, message):
    with pytest.raises(UsageError, match=message):
        DispatchInputs.received({"generate-cli-command": TOY} | inputs)


def test_a_command_is_not_trimmed_by_the_input_of_changelog_mode():
    inputs = DispatchInputs.received({"generate-cli-command": TOY, "trim-conc": "true", "fail-fast": "false"})
    assert inputs.unread == ["trim-conc"] and not (inputs.mode.trim or inputs.mode.fail_fast)


def jobs_of(number, **point):
    (job,) = plan_of(4, **point).jobs
    return [replace(job, id=f"{job.first.workload}_{job.first.kind}_{index}") for index in range(number)]


def sizes(matrices):
    return [len(legs) for name, legs in json.loads(matrices).items() if name.startswith("m") and legs]


def test_each_kind_of_job_has_its_own_matrices_until_they_run_out():
    others = jobs_of(2, workload=FixedLength(100, 10)) + jobs_of(1, workload=FixedLength(7, 7))
    assert sizes(matrices_of(jobs_of(300) + others + jobs_of(5, is_eval=True))) == [256, 44, 3, 5]
    assert sizes(matrices_of(jobs_of(4000) + others)) == [256] * 15 + [163]
    with pytest.raises(InfersweepError, match="split the sweep"):
        matrices_of(jobs_of(4097))


@pytest.mark.slow
def test_the_golden_sweep_fits_githubs_limits_even_with_a_job_a_point(project):
    for folder in ("configs", "benchmarks"):
        shutil.rmtree(project.root / folder)
    shutil.copytree(shared("inferencex/configs"), project.root / "configs", copy_function=shutil.copyfile)
    nodes = yaml.safe_load((project.root / "configs/runners.yaml").read_text())["labels"].values()
    project.commit("main", {f"runners/launch_{node.partition('_')[0]}.sh": "" for names in nodes for node in names})
    files = "configs/amd-master.yaml configs/nvidia-master.yaml"
    step, plan = plan_dispatch(project, generate_cli_command=f"full-sweep --config-files {files}")
    assert len(plan.jobs) > 1500 and sorted(step.job_ids) == sorted({job.id for job in plan.jobs})
    assert max(sizes(step.outputs["matrices"])) == 256 and "share a matrix" not in step.log
    assert len("".join(step.outputs.values()).encode("utf-16")) < 1_000_000
    assert len(step.summary) < 65_536


@pytest.mark.slow
def test_a_one_off_takes_any_concurrency_and_its_flags_stay_text(project):
    command = f"test-config --config-files configs/toy-master.yaml --config-keys {SLOW}"
    step, plan = plan_dispatch(project, generate_cli_command=f"{command} --conc 4 48 --repeats 3 --image=new:2")
    assert [(each.point.conc, each.point.max_conc) for each in plan.points] == [(4, 48), (48, 48)] and plan.repeats == 3
    assert Manifest.load(project.work / "plan").one_off == "image new:2; conc 48" and "A one-off" in step.summary
    text = "{{ 7 * 7 }} {% x %} {# y #} $(id)"
    _, plan = plan_dispatch(project, generate_cli_command=TOY, conc="3", server_flags=f"--note '{text}' --on -n -1")
    assert {each.point.conc for each in plan.points} == {3}
    assert plan.jobs[0].launch.servers[0].argv[-5:] == ("--note", text, "--on", "-n", "-1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "inputs", "message"),
    [
        ({}, {"generate-cli-command": TOY, "server-flags": "--port 1"}, "follows from the config"),
        ({"runners/launch_local.sh": ""}, {"generate-cli-command": TOY, "server-flags": "--x"}, "site's script"),
        ({}, {"changelog-base-ref": "main", "changelog-head-ref": "candidate"}, "is not checked out"),
    ],
)
def test_a_dispatch_that_would_measure_something_else_is_refused_in_the_summary(project, files, inputs, message):
    project.commit("main", files)
    project.commit("candidate", keys=[SLOW])
    run = project.hub.add_run("e2e-tests.yml", "workflow_dispatch", "main")
    step = project.ci(run, {}, project.hub.sha("main"), "plan-dispatch", json.dumps(inputs), expect=1)
    assert message in step.summary and "::error" in step.log


@pytest.mark.slow
@pytest.mark.parametrize("configs", ["ours", "inferencex"])
def test_each_job_has_a_name_of_its_own_without_a_hash(configs):
    root = ROOT if configs == "ours" else shared("inferencex")
    files = ("--config-files", "configs/nvidia-master.yaml", "configs/amd-master.yaml")
    jobs = json.loads(infersweep("run", "full-sweep", *files, "--dry-run", "--json", cwd=root).stdout)["jobs"]
    assert len({job["name"] for job in jobs}) == len(jobs)
    assert not any(job["id"][-10:] in job["name"] or job["points"][0]["runner"] not in job["name"] for job in jobs)
