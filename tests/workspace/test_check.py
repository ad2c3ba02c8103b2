import shutil

import pytest

from tests.plan.support import config, fixed, four_kinds, write_configs
from tests.support import ROOT, infersweep, shared, write_files

pytestmark = pytest.mark.slow


def test_this_repository_is_clean():
    assert infersweep("check", cwd=ROOT).stderr.startswith("no faults")


def test_an_inferencex_checkout_passes(tmp_path):
    shutil.copytree(shared("inferencex/configs"), tmp_path / "configs")
    shutil.copy(shared("inferencex/perf-changelog.yaml"), tmp_path)
    assert "no faults: 208 configs" in infersweep("check", tmp_path).stderr


def test_the_faults_of_every_kind_of_file_come_together(tmp_path):
    broken = {
        "benchmarks/toy.yaml": "flags: {}\nmach: {}\n",
        "configs/ci-priority.yaml": "base-score: 1\nversion: 2\n",
        "configs/other-master.yaml": "# Nothing yet\n- a\n",
        "engines/toy.yaml": "command: [toy]\ncommand: [toy]\n",
        "evals/mine.yaml": "task: mine\ndoc_to_text: !function gone.text\ndoc_to_target: a\n",
        "evals/thresholds.yaml": "default:\n  gms8k: 0.9\n",
        "perf-changelog.yaml": "- config-keys: [a]\n  description: d\n  pr-link: XXX\n",
        "runners/h100-a.yaml": "a: b\n\tc: d\n",
    }
    write_files(write_configs(tmp_path, four_kinds()), broken)
    lines = infersweep("check", cwd=tmp_path, expect=1).stderr.removeprefix("error: ").splitlines()
    assert [line.partition(": ")[0] for line in lines] == [f"{name}:2" for name in broken]


@pytest.mark.parametrize(
    ("evals", "said"),
    [
        ("{task: gsm8}", 'benchmarks/e.yaml: no eval task "gsm8"'),
        ("{data: p.jsonl}", 'p.jsonl:1: has no text "answer"'),
    ],
)
def test_the_task_and_the_problems_that_a_recipe_names_are_checked(tmp_path, evals, said):
    files = {"benchmarks/e.yaml": f"evals: {evals}", "p.jsonl": '{"question": "q"}'}
    write_files(write_configs(tmp_path, four_kinds()), files)
    assert said in infersweep("check", cwd=tmp_path, expect=1).stderr


def test_what_would_not_run_is_warned_of(tmp_path):
    write_configs(tmp_path, {"toy": config(fixed({"tp": 1, "conc-list": [1]}), runner="h10", framework="vlm")})
    write_files(tmp_path, {"evals/thresholds.yaml": "models: {toi: {gsm8k: 0.95}}"})
    message = infersweep("check", cwd=tmp_path).stderr
    assert 'the thresholds of "toi" match no config' in message
    assert 'did you mean "h100"' in message
    assert '"toy" cannot be launched: no engine "vlm"' in message


def test_a_folder_that_is_no_repository(tmp_path):
    assert "infersweep init" in infersweep("check", cwd=tmp_path, expect=1).stderr
