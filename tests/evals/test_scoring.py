"""The real lm-eval, through `infersweep run`."""

import gzip
import json
import shutil
import sys

import pytest

from infersweep.workspace.demo import REPOSITORY
from tests.support import ENDLESS_GRAMMAR, ROOT, SHARED_DATA, infersweep, write_files
from tests.support.sweeps import dump, run_toy, toy_config

pytestmark = pytest.mark.slow
GSM8K = {"evals": {"data": "problems.jsonl"}}


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def problems(*hows):
    return jsonl({"question": f"{how} {n}", "answer": f"Because.\n#### {n}"} for n, how in enumerate(hows, start=10))


def scripted(root, recipe, files, concs=(16,)):
    engine = {
        "command": [sys.executable, str(ROOT / "tests/support/chat_server.py"), "{{ port }}"],
        "settings": {"ep": {}},
    }
    config = toy_config(concs, isl=8192, osl=1024, framework="scripted", model="a,b=c", entry={"ep": 8})
    repository = {
        "configs/toy-master.yaml": dump({"toy": config}),
        "configs/runners.yaml": "labels: {local: [local_0]}",
        "engines/scripted.yaml": dump(engine),
        "benchmarks/toy.yaml": dump(recipe),
    }
    return write_files(root, repository | files)


def scores(root):
    return json.loads((root / "out/agg_eval_all.json").read_text())


def job_folder(root):
    (folder,) = (root / "out/jobs").iterdir()
    return folder


def test_answers_are_told_apart_and_one_failed_concurrency_leaves_the_other(tmp_path):
    recipes = [GSM8K, {"when": "{{ conc == 32 }}", "evals": {"limit": 4}}]
    data = problems("right", "thinks", "ponders", "stumbles", "wrong", "rambles", "fails", "crowds")
    scripted(tmp_path, recipes, {}, concs=(16, 32))
    (tmp_path / "problems.jsonl").write_text(data.replace("\n{", "\r\n\r\n{"), encoding="utf-16")
    done = run_toy(tmp_path, "--all-evals", expect=1)
    mixed, clean = scores(tmp_path)
    counts = [mixed["infersweep"][name] for name in ("correct", "wrong", "truncated", "errored", "passed")]
    assert (counts, mixed["score"], mixed["n_eff"]) == ([5, 1, 1, 1, False], None, 7)
    assert "the prompt is too long" in done.stderr
    assert (clean["conc"], clean["score"], clean["infersweep"]["passed"]) == (32, 1, True)
    assert (clean["ep"], clean["model"]) == (8, "a,b=c")
    assert "62.5%" not in done.stdout and "score_below_threshold" not in done.stderr
    job = job_folder(tmp_path)
    assert len(list(job.glob("**/server.log"))) == 1
    assert json.loads((job / "meta_env.json").read_text())["completed_eval_concs"] == [16, 32]
    lenient = write_files(tmp_path, {"lenient.yaml": "gsm8k: 0.1"}) / "lenient.yaml"
    assert (
        "1 of 8 gsm8k problems got no answer"
        in infersweep("eval", "check", job, "--thresholds", lenient, expect=1).stderr
    )
    infersweep("collect", tmp_path / "out", "--out", tmp_path / "collected", expect=1)
    assert json.loads((tmp_path / "collected/agg_eval_all.json").read_text()) == [mixed, clean]


def test_gpqa_asks_each_question_twice_and_has_a_score(tmp_path):
    options = {"Correct Answer": "yes", **{f"Incorrect Answer {n}": f"no {n}" for n in (1, 2, 3)}}
    data = jsonl({"Question": f"chooses {n}", **options} for n in range(4))
    run_toy(scripted(tmp_path, GSM8K, {"problems.jsonl": data}), "--evals-only", "--eval-task", "gpqa_diamond")
    (row,) = scores(tmp_path)
    assert (row["task"], row["n_eff"], row["score"], row["score_name"]) == (
        "gpqa_diamond_cot_n_shot",
        8,
        1,
        "em_flexible",
    )
    samples = next(job_folder(tmp_path).glob("samples_*")).read_text().splitlines()
    assert len({json.loads(line)["target"] for line in samples}) > 1


def test_neither_a_task_s_own_code_nor_our_engine_gets_a_secret(tmp_path):
    task = (ROOT / "evals/gsm8k.yaml").read_text() + "process_docs: !function spy.look"
    spy = "import os\ndef look(docs):\n    open('seen', 'w').write(str(dict(os.environ)))\n    return docs"
    scripted(tmp_path, GSM8K, {"problems.jsonl": problems("guards"), "evals/gsm8k.yaml": task, "evals/spy.py": spy})
    env = {"GH_TOKEN": "hidden-value", "HF_TOKEN": "hidden-value", "OPENAI_API_KEY": "hidden-value", "PLAIN": "shown"}
    run_toy(tmp_path, "--evals-only", env=env)
    assert "shown" in (seen := (tmp_path / "seen").read_text()) and "hidden" not in seen
    assert scores(tmp_path)[0]["score"] == 1


def gsm8k_files():
    """The first real problems where the data set is at hand, else two of our own."""
    if (folder := SHARED_DATA / "gsm8k").exists():
        with gzip.open(folder / "test.jsonl.gz", "rt") as file:
            return {
                "problems.jsonl": next(file) + next(file),
                "examples.jsonl": (folder / "train_first20.jsonl").read_text(),
            }
    sums = [{"question": f"What is {n} + {n}?", "answer": f"#### {2 * n}"} for n in (2, 3, 4)]
    return {"problems.jsonl": jsonl(sums[:2]), "examples.jsonl": jsonl(sums[2:])}


@pytest.mark.usefixtures("llama")
def test_the_real_engine_is_scored_and_the_gate_follows_its_threshold(tmp_path):
    shutil.copytree(REPOSITORY.root, tmp_path, dirs_exist_ok=True)
    fields = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "framework": "llamacpp", "runner": "cpu"}
    evals = {"data": "problems.jsonl", "fewshot-data": "examples.jsonl", "fewshot": 1, "max-tokens": 8}
    flags = {"--parallel": 1, "--grammar": ENDLESS_GRAMMAR}
    recipe = {"match": {"kind": "eval", "isl": 8192, "osl": 1024}, "flags": flags, "evals": evals}
    files = {
        "configs/toy-master.yaml": dump({"toy": toy_config([16], isl=8192, osl=1024, **fields)}),
        "benchmarks/evals.yaml": dump(recipe),
        "evals/thresholds.yaml": "models: {toy: {gsm8k: 0}}",
    }
    run_toy(write_files(tmp_path, files | gsm8k_files()), "--evals-only")
    (row,) = scores(tmp_path)
    ours = row["infersweep"]
    assert (row["n_eff"], ours["passed"], ours["errored"]) == (2, True, 0)
    assert (ours["correct"], ours["wrong"], ours["truncated"]) == (0, 0, 2)
    infersweep("eval", "check", job_folder(tmp_path), cwd=tmp_path)
    write_files(tmp_path, {"evals/thresholds.yaml": "models: {toy: {gsm8k: 0.9}}"})
    assert "under 0.9" in infersweep("eval", "check", job_folder(tmp_path), cwd=tmp_path, expect=1).stderr


@pytest.mark.parametrize(
    ("evals", "files", "said"),
    [
        ({"task": "swebench_lite"}, {}, "pip install swebench"),
        ({"task": "gsm8"}, {}, 'did you mean "gsm8k"'),
        ({"data": "p.jsonl"}, {"p.jsonl": problems("right") + '{"question": "q"}'}, 'p.jsonl:2: has no text "answer"'),
        ({"data": "p.jsonl", "fewshot": 2}, {"p.jsonl": problems("right")}, "leak"),
        ({}, {"evals/gsm8k.yaml": "task: gsm8k"}, 'gsm8k.yaml:1: the task lacks "doc_to_text"'),
        ({}, {"evals/thresholds.yaml": "default: {gsm8k: 90}"}, "thresholds.yaml:1"),
        ({}, {"evals/thresholds.yaml": "default: {gms8k: 0.9}"}, 'defines "gms8k"'),
        ({}, {"benchmarks/z.yaml": "vars: {max_model_len: 416}"}, "context holds 416; raise `vars: {max_model_len}`"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_boot(tmp_path, evals, files, said):
    assert said in run_toy(scripted(tmp_path, {"evals": evals}, files), "--evals-only", expect=1).stderr
    assert not list(tmp_path.glob("out/**/server.log"))


# Stand-ins that keep to the flags and files of swebench 4.1.0 and mini-swe-agent 2.4.5.
HARNESS = """
import json, os, pathlib, sys
assert [name for name, value in os.environ.items() if value.startswith("hidden")] == []
assert os.environ["MODAL_TOKEN_SECRET"]
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
assert pathlib.Path.home().joinpath(".modal.toml").read_text() == "" and pathlib.Path.home().joinpath(".cache").is_dir()
patches = [json.loads(line) for line in open(flags["--predictions_path"])]
resolved = sum(each["model_patch"] == "+fix 1\\n" for each in patches)
empty = sum(not each["model_patch"] for each in patches)
report = {"resolved_instances": resolved, "unresolved_instances": 0, "empty_patch_instances": empty}
report["error_instances"] = len(patches) - resolved - empty
(logs := pathlib.Path("logs/run_evaluation", flags["--run_id"], "engine/i2")).mkdir(parents=True)
(logs / "run_instance.log").write_text("INFO - >>>>> Patch Apply Failed:")
json.dump(report, open(f"{patches[0]['model_name_or_path']}.{flags['--run_id']}.json", "w"))
"""
AGENT = """
import json, os, pathlib, sys, urllib.request
assert [name for name, value in os.environ.items() if value.startswith("hidden")] == []
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
config = json.load(open(next(each for each in sys.argv if each.endswith("engine.yaml"))))
urllib.request.urlopen(config["model"]["model_kwargs"]["api_base"] + "/models")
out = pathlib.Path(flags["--output"])
(out / "i3").mkdir(parents=True)
(out / "i3/i3.traj.json").write_text('{"info": {"exit_status": "APIConnectionError"}}')
(out / "preds.json").write_text(json.dumps({f"i{n}": {"model_patch": f"+fix {n}\\n" * (n < 3)} for n in (1, 2, 3)}))
"""


@pytest.mark.parametrize("mode", ["agentic", "single-shot"])
def test_swebench_goes_to_its_harness_and_counts_what_was_not_submitted(tmp_path, mode):
    instances = (
        {"instance_id": f"i{n}", "repo": "r", "base_commit": "c", "patch": "p", "problem_statement": f"{how} {n}"}
        for n, how in enumerate(("patches", "patches", "fails"), start=1)
    )
    files = {
        "site/swebench/harness/run_evaluation.py": HARNESS,
        "site/swebench-4.1.0.dist-info/METADATA": "Name: swebench\nVersion: 4.1.0",
        "site/minisweagent/run/benchmarks/swebench.py": AGENT,
        "home/.cache/kept": "",
        "problems.jsonl": jsonl(instances),
    }
    evals = {"task": "swebench_lite", "swebench-gen-mode": mode, "limit": 4, "data": "problems.jsonl"}
    env = {"PYTHONPATH": str(tmp_path / "site"), "HOME": str(tmp_path / "home"), "MODAL_TOKEN_ID": "stand-in"}
    env |= dict.fromkeys(("GH_TOKEN", "HF_TOKEN", "OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY"), "hidden-value")
    scripted(tmp_path, {"evals": evals}, files)
    assert "without MODAL_TOKEN_SECRET" in run_toy(tmp_path, "--evals-only", env=env, expect=1).stderr
    env["MODAL_TOKEN_SECRET"] = "stand-in"
    if mode == "agentic":
        assert "swe-rex[modal]" in run_toy(tmp_path, "--evals-only", "--resume", env=env, expect=1).stderr
    assert not list(tmp_path.glob("out/**/server.log"))
    write_files(tmp_path, {"site/swerex.py": ""})
    run_toy(tmp_path, "--evals-only", "--resume", env=env, expect=1)
    assert not (tmp_path / "home/.modal.toml").exists() and (tmp_path / "home/.cache/kept").exists()
    (row,) = scores(tmp_path)
    counts = [row["infersweep"][name] for name in ("correct", "wrong", "errored", "void")]
    assert (row["task"], row["score"], counts) == ("swebench_lite", None, [1, 1, 2, True])
    assert (job_folder(tmp_path) / "predictions.jsonl").exists()
