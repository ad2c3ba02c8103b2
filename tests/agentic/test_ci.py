"""An agentic job under the steps that workflows call."""

import json
import shutil

import pytest

from tests.github.project import toy_project
from tests.support.traces import agentic_config, replay_files


@pytest.mark.slow
def test_a_dispatched_replay_leaves_inferencex_s_two_artifacts(hub, tmp_path, paced_binary):
    root = tmp_path / "project"
    project = toy_project(hub, root, paced_binary, {"replay": agentic_config()})
    project.commit("main", replay_files(root))
    trigger = hub.add_run("e2e-tests.yml", "workflow_dispatch", "main"), {}, hub.sha("main")
    command = "test-config --config-files configs/toy-master.yaml --config-keys replay --no-evals"
    inputs = {"generate-cli-command": command, "duration-override": "1", "agentx-fast": False}
    (job,) = project.ci(*trigger, "plan-dispatch", json.dumps(inputs)).job_ids
    project.ci(*trigger, "run", job, keep=True)
    names = project.ci(*trigger, "stage", job, keep=True).outputs
    (row_file,) = (project.work / "upload/rows").iterdir()
    assert (names["rows"], names["audit"]) == (f"bmk_agentic_{row_file.stem}", f"agentic_{row_file.stem}")
    assert (project.work / "upload/audit/aiperf_artifacts/profile_export.jsonl").is_file()

    shutil.move(project.work / "upload/measured", project.work / "measured")
    shutil.rmtree(project.work / "run")
    assert "1 of 1 point" in project.ci(*trigger, "collect", keep=True).summary
    (row,) = json.loads((project.work / "run/agg_bmk.json").read_text())
    assert row["infersweep"]["short"] and row["tput_per_gpu"] == json.loads(row_file.read_text())["tput_per_gpu"]
