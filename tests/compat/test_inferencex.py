"""A folder laid out like InferenceX's checkout works unchanged."""

import json
import shutil
import subprocess

import pytest

from tests.support import infersweep, shared, write_files

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("inferencex")]
SELECTION = ["full-sweep", "--config-files", "configs/nvidia-master.yaml", "configs/amd-master.yaml"]
THEIR_OTHER_FILES = {
    "runners/launch_h200-cw.sh": "bash benchmarks/single_node/fixed_seq_len/dsr1_fp8_h200.sh",
    "benchmarks/single_node/fixed_seq_len/dsr1_fp8_h200.sh": "true",
    "benchmarks/multi_node/amd_utils/models.yaml": "not: a recipe",
}


def commit(root):
    for command in (["add", "--all"], ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-qm", "t"]):
        subprocess.run(["git", *command], cwd=root, check=True)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root = write_files(tmp_path_factory.mktemp("inferencex"), THEIR_OTHER_FILES)
    shutil.copytree(shared("inferencex/configs"), root / "configs", copy_function=shutil.copyfile)
    shutil.copyfile(shared("inferencex/perf-changelog.yaml"), root / "perf-changelog.yaml")
    subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)
    commit(root)
    return root


def test_check_passes(checkout):
    assert "208 configs" in infersweep("check", cwd=checkout).stderr


def test_a_new_entry_after_the_whole_changelog_plans_every_row(checkout):
    with (checkout / "perf-changelog.yaml").open("a") as changelog:
        changelog.write('\n- config-keys: ["*"]\n  description: [All]\n  pr-link: XXX\n')
    commit(checkout)
    refs = ["--base-ref", "HEAD~", "--head-ref", "HEAD", "--changelog-file", "perf-changelog.yaml"]
    plan = json.loads(infersweep("plan", *refs, cwd=checkout).stdout)
    planned = sum(len(rows) for shape in ("single_node", "multi_node") for rows in plan[shape].values())
    assert planned == len(json.loads(infersweep("matrix", *SELECTION, cwd=checkout).stdout)) == 1820


def test_a_dry_run_lists_every_job_and_says_what_the_unlaunchable_need(checkout):
    jobs = json.loads(infersweep("run", *SELECTION, "--dry-run", "--json", cwd=checkout).stdout)["jobs"]
    shapes = {(job["points"][0]["is_multinode"], job["points"][0]["kind"]) for job in jobs if job["launch"]}
    assert shapes >= {(False, "throughput"), (False, "agentic"), (False, "eval"), (True, "throughput")}
    assert [job["reason"] for job in jobs if not job["launch"] and "script" not in job["reason"]] == []
