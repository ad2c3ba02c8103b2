"""Which recipes apply to a point, and that none is dropped in silence."""

import json

import pytest

from tests.support import infersweep
from tests.support.sweeps import RUN_TOY, run_toy, toy_config, toy_repository

KEY = "toy-fp8-cpu-paced"
SCRIPT = {"runners/launch_site.sh": "touch started"}


def job_of(root):
    (job,) = json.loads(run_toy(root, "--dry-run", "--json").stdout)["jobs"]
    return job


@pytest.mark.slow
def test_a_recipe_applies_in_any_letter_case_and_with_commas(tmp_path):
    matches = [
        {"model-prefix": "toy"},
        {"framework": "PACED", "precision": ["FP8"]},
        {"framework": "vllm, paced"},
        {"kind": "Eval, Throughput", "spec-decoding": "None"},
        {"config-key": KEY.upper()},
    ]
    recipes = [{"match": match, "flags": {f"--n{at}": True}} for at, match in enumerate(matches)]
    recipes.append({"when": "{{ conc > 99 }}\n", "flags": {"--never": True}})
    toy_repository(tmp_path, "toy", {KEY: toy_config(model_prefix="Toy")}, recipes)
    argv = job_of(tmp_path)["launch"]["servers"][0]["argv"]
    assert sorted(word for word in argv if word.startswith("--n")) == ["--n0", "--n1", "--n2", "--n3", "--n4"]


@pytest.mark.slow
def test_the_recipe_for_one_config_wins(tmp_path):
    recipes = [
        {"match": {"config-key": KEY}, "flags": {"--seqs": 2}},
        {"match": {"config-key": [KEY, "other"], "tp": 1}, "flags": {"--seqs": 4, "--block": 4}},
        {"match": {"model-prefix": "toy", "framework": "paced", "tp": 1}, "flags": {"--seqs": 8, "--block": 8}},
    ]
    assert job_of(toy_repository(tmp_path, "toy", recipes=recipes))["launch"]["commands"][0].endswith(
        "--seqs 2 --block 4"
    )


@pytest.mark.slow
def test_check_names_each_recipe_that_changes_nothing(tmp_path):
    recipes = [
        {"match": {"model-prefix": "tyo"}, "flags": {"--a": 1}},
        {"match": {"model-prefix": "toy", "tp": 2}, "flags": {"--a": 1}},
        {"when": "{{ conc > 99 }}", "flags": {"--a": 1}},
        {"match": {"kind": "eval"}, "load": {"request-rate": 2}},
        {"load": {"burstiness": 0.5}},
        {"when": "{{ conc == 2 }}", "flags": {"--used": 1}},
    ]
    configs = {KEY: toy_config(), "other": toy_config(model_prefix="other", entry={"tp": 2})}
    toy_repository(tmp_path, "toy", configs, recipes)
    said = infersweep("check", cwd=tmp_path).stderr
    for words in ('tyo; did you mean "toy"', "all of model-prefix, tp", "never holds", "load.request-rate has no"):
        assert words in said
    assert said.count("warning: benchmarks/toy.yaml:") == 5
    assert "load.burstiness has no effect" in run_toy(tmp_path, "--dry-run").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "flags", "said"),
    [
        ({"load": {"request-rate": "{{ 8 / (2 - conc) }}"}}, ["--endpoint", "http://127.0.0.1:1"], "division by zero"),
        ({"load": {"range-ratio": "{{ conc }}"}}, ["--fleet", "site"], "gave a bad value"),
        ({"flags": {"--a": "{{ isl.size }}"}}, ["--fleet", "site"], "cannot render"),
        ({"flags": {"--a": "{{ model.__class__.__mro__ }}"}}, [], "unsafe"),
        ({"when": "{{ conc }} > 99", "flags": {"--a": 1}}, [], "would always hold"),
        ({"match": {"role": "decode"}, "load": {"seed": 1}}, [], "not of a role"),
    ],
)
def test_a_broken_recipe_is_refused_before_anything_runs(tmp_path, recipe, flags, said):
    toy_repository(tmp_path, "toy", recipes=[recipe], files=SCRIPT)
    for command in ([*RUN_TOY, "--out", "out", *flags], ["check"]):
        message = infersweep(*command, cwd=tmp_path, expect=1).stderr
        assert message.startswith("error: benchmarks/toy.yaml:") and said in message
    assert not (tmp_path / "out").exists() and not (tmp_path / "started").exists()


def test_evals_that_select_nothing_say_why(tmp_path):
    toy_repository(tmp_path, "toy")
    assert "--all-evals" in run_toy(tmp_path, "--evals-only", expect=1).stderr


def test_the_eval_of_a_short_config_has_room_for_its_prompts(tmp_path):
    toy_repository(tmp_path, "toy", recipes=[{"flags": {"--context": "{{ max_model_len }}"}}])
    assert "--context 2048" in run_toy(tmp_path, "--all-evals", "--dry-run").stdout
