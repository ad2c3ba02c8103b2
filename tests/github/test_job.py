"""One job's steps: measure, retry, and sort the files into artifacts."""

import json
import shutil
from dataclasses import replace

import pytest
import yaml

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Plan
from infersweep.core.point import MultiNode, Parallelism, Role
from infersweep.core.workloads import Agentic
from infersweep.formats.run_stats import run_stats
from infersweep.github.api import RunJob
from infersweep.github.collecting import job_records
from infersweep.github.job import run_job, stage
from infersweep.github.manifest import Manifest
from infersweep.plan.labels import Mode
from tests.github.project import SLOW
from tests.support import ROOT, write_files
from tests.support.stored_runs import plan_of, store
from tests.support.sweeps import dump, toy_config

NAME = "tiny_1k1k_fp8_vllm_tp1-pp1-dcp1-pcp1-ep1-dpafalse_disagg-false_spec-none_conc4x8_h100-lab_0"
ROLE = Role(Parallelism(), 1)


def dispatched(project, **inputs):
    run = project.hub.add_run("e2e-tests.yml", "workflow_dispatch", "main")
    trigger = run, {}, project.hub.sha("main")
    command = f"test-config --config-files configs/toy-master.yaml --config-keys {SLOW}"
    (job,) = project.ci(*trigger, "plan-dispatch", json.dumps({"generate-cli-command": command} | inputs)).job_ids
    return trigger, job


@pytest.mark.slow
@pytest.mark.parametrize(("secret", "seen"), [("", "of-the-runner"), ("of-the-repository", "of-the-repository")])
def test_a_secret_that_is_not_set_leaves_the_runner_s_own(project, tmp_path, secret, seen):
    engine = {"command": ["sh", "-c", f'printf %s "$HF_TOKEN" > {tmp_path}/seen']}
    project.commit("main", {"engines/paced.yaml": dump(engine)})
    trigger, job = dispatched(project)
    steps = yaml.safe_load((ROOT / ".github/workflows/sweep.yml").read_text())["jobs"]["canary"]["steps"]
    passed = {name: secret * ("HF_TOKEN" in value) for name, value in steps[-1]["env"].items()}
    project.ci(*trigger, "run", job, keep=True, env={"HF_TOKEN": "of-the-runner"} | passed, expect=1)
    assert (tmp_path / "seen").read_text() == seen


@pytest.mark.slow
def test_a_retry_measures_only_the_point_that_its_job_lacks(project):
    trigger, job = dispatched(project)
    project.ci(*trigger, "run", job, keep=True)
    uploaded = trigger[0].folder / project.ci(*trigger, "stage", job, keep=True).outputs["measured"]
    shutil.move(project.work / "upload/measured", uploaded)
    next(uploaded.glob("*/results/*.json")).unlink()
    shutil.rmtree(project.work / "run")

    trigger[0].attempt = 2
    project.ci(*trigger, "recall", job, keep=True)
    log = project.ci(*trigger, "run", job, keep=True).log
    assert log.count("reused") == 1 and "for 1 measurement" in log


@pytest.mark.slow
def test_required_power_turns_the_job_and_the_collector_red_and_keeps_the_rows(project):
    trigger, job = dispatched(project, **{"require-power": True})
    assert "power_invalid" in project.ci(*trigger, "run", job, keep=True, expect=1).log
    project.ci(*trigger, "stage", job, keep=True)
    shutil.move(project.work / "upload/measured", project.work / "measured")
    shutil.rmtree(project.work / "run")
    step = project.ci(*trigger, "collect", keep=True, expect=1)
    assert (
        step.log.count("power_invalid") == step.summary.count("power_invalid") == 2
        and "0 of 2 points valid" in step.summary
    )
    assert len(json.loads((project.work / "run/agg_bmk.json").read_text())) == 2


@pytest.mark.slow
def test_a_sites_script_gets_the_dispatchs_power_settings(project):
    role = {"num-worker": 1, "tp": 1, "ep": 1, "dp-attn": False}
    config = toy_config((2,), entry={"prefill": role, "decode": role}, multinode=True, disagg=True)
    del config["scenarios"]["fixed-seq-len"][0]["search-space"][0]["tp"]
    script = f'echo "$POWER_PRODUCER_SHA $REQUIRE_POWER" >{project.root.parent}/seen; exit 1\n'
    files = {"configs/toy-master.yaml": dump({SLOW: config | {"kv-p2p-transfer": "nixl"}})}
    project.commit("main", files | {"runners/launch_local.sh": script})
    trigger, job = dispatched(project, **{"power-producer-sha": "a" * 40, "require-power": True})
    project.ci(*trigger, "run", job, keep=True, expect=1)  # it leaves no result
    assert (project.root.parent / "seen").read_text() == f"{'a' * 40} 1\n"


def test_a_runner_that_measures_by_another_method_than_the_planner_refuses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store(tmp_path / "sweep-work/plan", plan_of(4), (), Manifest("0" * 40, "dispatch", Mode(), method_version=99))
    with pytest.raises(InfersweepError, match="the plan is for method version 99"):
        run_job("job")


@pytest.fixture
def staged(tmp_path, monkeypatch):
    """Stage the first job of a plan, which left these files. Gives each artifact's files by its name."""

    def run(plan, files):
        monkeypatch.chdir(tmp_path)
        for name, value in {"RUNNER_NAME": "h100-lab_0", "GITHUB_RUN_ATTEMPT": "1", "GITHUB_OUTPUT": "output"}.items():
            monkeypatch.setenv(name, value)
        store(tmp_path / "sweep-work/plan", plan, (), Manifest("0" * 40, "dispatch", Mode()))
        folder = write_files(tmp_path / "sweep-work/run/jobs/job", dict.fromkeys(files, "text"))
        (folder / "link.log").symlink_to(tmp_path / "output")
        stage("job")
        outputs = dict(line.split("=") for line in (tmp_path / "output").read_text().splitlines())
        folders = {
            name: tmp_path / "sweep-work/upload" / step.removeprefix("failed-") for step, name in outputs.items()
        }
        return {name: {str(p.relative_to(top)) for p in top.rglob("*") if p.is_file()} for name, top in folders.items()}

    return run


def test_a_throughput_job_that_was_killed_still_leaves_its_logs_and_audits(staged):
    assert staged(plan_of(4, 8), ["server.log", "boot-2/server.log", "gpu_metrics.csv"]) == {
        "measured_job_1": {"measured_job_1/job.json"},
        f"server_logs_{NAME}": {"server.log", "boot-2/server.log"},
        "failed_logs_job_1": {"server.log", "boot-2/server.log"},
        f"gpu_metrics_{NAME}": {"gpu_metrics.csv"},
        f"power_audit_{NAME}": {
            "gpu_metrics.csv",
            *(f"power_validation_{NAME.replace('4x8', conc)}.json" for conc in "48"),
        },
    }


def test_an_eval_job_has_inferencexs_artifacts(staged):
    scores = {"meta_env.json", "results_1.json", "samples_gsm8k.jsonl"}
    artifacts = staged(plan_of(4, 8, is_eval=True), ["server.log", *scores])
    assert artifacts[f"eval_tiny_1k1k_{NAME}"] == scores and artifacts[f"eval_server_logs_{NAME}"] == {"server.log"}


def test_a_multi_node_agentic_job_leaves_out_the_prompts(staged):
    plan = plan_of(4, workload=Agentic(60), topology=MultiNode(ROLE, ROLE, True))
    artifacts = staged(plan, ["multinode_server_logs.tar.gz", "replay/inputs.json", "replay/requests.jsonl"])
    assert {name.partition("_tiny")[0]: files for name, files in artifacts.items() if "_tiny" in name} == {
        "multinode_server_logs": {"multinode_server_logs.tar.gz"},
        "agentic": {"replay/requests.jsonl"},
    }


def test_jobs_that_would_share_a_name_do_not(staged):
    (job,), (twin,) = plan_of(4, 8).jobs, plan_of(4, 8, image="example/engine:2").jobs
    assert f"server_logs_{NAME}_job" in staged(Plan((job, replace(twin, id="twin"))), ["server.log"])


def test_run_stats_count_each_attempt_once_under_the_runner_that_took_it():
    def job(name, label, conclusion, runner=None, started="1"):
        return RunJob(f"sweep / {name}", (label,), "completed" if conclusion else "queued", conclusion, runner, started)

    jobs = [
        job("bench a", "h200", "success", "h200-cw_00"),
        job("bench a", "h200", "success", "h200-cw_00"),  # listed again by the second attempt
        job("bench b", "h200", "failure", "h200-cw_01"),
        job("bench b", "h200", "success", "h200-new_0", started="2"),
        job("bench c", "cluster:h200-cw", "cancelled"),
        job("bench d", "h200", "skipped"),
        job("collect", "ubuntu-latest", "success", "GitHub Actions 7"),
    ]
    assert run_stats(job_records(jobs), {"h200-cw": ["h200-cw_00", "h200-cw_01"], "b200": ["b200_0"]}) == {
        "b200": {"n_success": 0, "total": 0, "nodes": {}},
        "h200-cw": {"n_success": 1, "total": 3, "nodes": {"h200-cw_00": {"success": 1}, "h200-cw_01": {"failure": 1}}},
        "h200-new": {"n_success": 1, "total": 1, "nodes": {"h200-new_0": {"success": 1}}},
    }
