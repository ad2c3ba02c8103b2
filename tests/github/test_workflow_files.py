"""What act does not exercise, read from the files; and the linters."""

import os
import re
import subprocess

import pytest
import yaml

from infersweep.github.matrices import MATRICES
from tests.support import ROOT, program

GITHUB = ROOT / ".github"
FILES = sorted(path for path in GITHUB.rglob("*") if path.suffix in (".yml", ".sh"))


def workflow(name):
    return yaml.safe_load((GITHUB / "workflows" / name).read_text())


def all_steps():
    for content in (yaml.safe_load(path.read_text()) for path in FILES if path.suffix == ".yml"):
        for holder in [content["runs"]] if "runs" in content else content["jobs"].values():
            yield from holder.get("steps", ())


@pytest.mark.parametrize("linter", ["actionlint", "shellcheck", "zizmor"])
def test_the_linter_passes(linter):
    arguments = {
        "actionlint": ["-shellcheck", program("shellcheck"), *(GITHUB / "workflows").glob("*.yml")],
        "shellcheck": [*GITHUB.rglob("*.sh"), ROOT / "utils/merge_with_reuse.sh"],
        "zizmor": ["--offline", "--strict-collection", *GITHUB.rglob("*.yml")],
    }
    done = subprocess.run([program(linter), *arguments[linter]], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_files_stay_short():
    assert sum(len(path.read_text().splitlines()) for path in FILES) <= 700


def test_no_script_holds_an_expression_and_every_action_is_pinned():
    for step in all_steps():
        assert "${{" not in step.get("run", "")
        assert re.fullmatch(r"\./\S+|actions/[\w-]+@[0-9a-f]{40}", step.get("uses", "./own"))


def test_the_sweep_runs_on_pushes_on_every_pull_request_and_by_schedule():
    triggers = workflow("run-sweep.yml")[True]  # YAML reads `on` as true
    assert triggers["push"] == {"branches": ["main"]} and triggers.keys() == {"push", "pull_request", "schedule"}
    assert "paths" not in triggers["pull_request"] and "opened" in triggers["pull_request"]["types"]
    assert {"ready_for_review", "synchronize", "labeled", "unlabeled", "closed"} <= {*triggers["pull_request"]["types"]}


def test_every_matrix_waits_for_the_canary_fails_fast_on_request_and_is_collected():
    jobs = workflow("sweep.yml")["jobs"]
    names = [f"m{number}" for number in range(1, MATRICES + 1)]
    assert list(jobs) == ["canary", *names, "collect", "publish"] and jobs["collect"]["needs"] == ["canary", *names]
    for name in names:
        own = f"fromJSON(inputs.matrices).{name}"
        strategy = {"fail-fast": "${{ fromJSON(inputs.matrices).fail_fast }}", "matrix": {"job": f"${{{{ {own} }}}}"}}
        assert jobs[name] == jobs["canary"] | {"needs": "canary", "if": f"{own}[0]", "strategy": strategy}


def test_gpu_machines_can_only_read_and_never_see_the_dashboards_token():
    jobs = workflow("sweep.yml")["jobs"]
    assert set(jobs["canary"]["permissions"].values()) == {"read"}
    assert set(workflow("e2e-tests.yml")["jobs"]["sweep"]["permissions"].values()) == {"read"}  # it may be a fork's
    assert [name for name, job in jobs.items() if "DASHBOARD_TOKEN" in str(job)] == ["publish"]
    assert jobs["publish"]["if"].startswith("${{ !cancelled() &&")


def test_a_runners_own_secrets_are_emptied_before_a_forks_code_arrives(tmp_path):
    step = workflow("sweep.yml")["jobs"]["canary"]["steps"][0]
    secrets = ["AWS_SECRET_ACCESS_KEY", "HF_TOKEN", "MODAL_TOKEN_ID"]
    env = dict.fromkeys([*secrets, "ACTIONS_RUNTIME_TOKEN", "TOKENIZERS_PARALLELISM"], "dummy")
    env |= {"PATH": os.environ["PATH"], "GITHUB_ENV": str(tmp_path / "env")}
    subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=env, check=True)
    assert "inputs.fork" in step["if"]
    assert sorted((tmp_path / "env").read_text().split()) == [f"{name}=" for name in secrets]
