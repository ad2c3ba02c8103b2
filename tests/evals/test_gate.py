"""`infersweep eval check`, and scores collected from artifacts."""

import json
import subprocess
import sys

import pytest

from infersweep.core.point import Deployment, MultiNode, Parallelism, Point, Role
from infersweep.core.repository import Repository
from infersweep.core.workloads import FixedLength
from infersweep.evals.thresholds import idle_thresholds
from infersweep.formats.eval_folder import meta_of
from infersweep.formats.eval_result import ScoreCheck, Thresholds
from infersweep.formats.eval_row import rows_of_folder
from tests.support import ROOT, infersweep, shared, write_files

pytestmark = pytest.mark.slow
META = {"infmax_model_prefix": "dsr1", "conc": 64, "hw": "h200", "framework": "vllm", "isl": "8192", "osl": "1024"}
BATCH = META | {"eval_concs": [16, 64], "completed_eval_concs": [16, 64], "failed_eval_concs": []}


def result(strict=0.95, flexible=0.95):
    scores = {"exact_match,strict-match": strict, "exact_match,flexible-extract": flexible}
    config = {"filter_list": [{"name": "strict-match"}, {"name": "flexible-extract"}]}
    present = {name: score for name, score in scores.items() if score != "absent"}
    return json.dumps({"lm_eval_version": "0.4", "results": {"gsm8k": present}, "configs": {"gsm8k": config}})


def gate(root, files, meta=META, flags=(), **options):
    write_files(root, {"meta_env.json": json.dumps(meta)} | files)
    return infersweep("eval", "check", ".", *flags, cwd=root, **options).stderr


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (result(flexible=0.905), "flexible-extract is 0.9050, under 0.91"),
        (result(strict="absent"), "strict-match is missing"),
        (result(strict=float("nan")), "not a number"),
        (result(strict="0.99"), "not a number"),
        (result(strict=True), "not a number"),
        ('{"results": {}}', "holds no task"),
        ('{"results": ', "results_1.json:1: is not JSON"),
        ("[]", "results_1.json: is not a result"),
    ],
)
def test_one_bad_score_fails_the_gate(tmp_path, content, said):
    assert said in gate(tmp_path, {"results_0.json": result(), "results_1.json": content}, expect=1)


@pytest.mark.parametrize(
    ("thresholds", "said"),
    [
        ("gsm8k: 0.8", ""),
        ("default: {gsm8k: 0.9}\nmodels: {dsr1: {gsm8k: 0.8}}", ""),
        ("default: {gsm8k: 0.5}\nmodels: {DSR1: {GSM8K: 0.95}}", "under 0.95"),
        ("swebench_lite: 0.1", "under 0.85"),
        (
            "gsm8k: 0.5\nmodels: {dsr1: {gsm-8k: 0.95}}",
            't.yaml:2: no task file in evals/ defines "gsm-8k"; did you mean',
        ),
        ("models:\n  dsr1: {gsm8k: 0.5}\n  DSR1: {gsm8k: 0.95}", "t.yaml:3: gsm8k already has the threshold 0.5"),
        ("gsm8k: [", "t.yaml:1"),
    ],
)
def test_thresholds_go_by_model_then_task_in_any_case_and_equal_passes(tmp_path, thresholds, said):
    files = {"results.json": result(0.8, 0.8), "t.yaml": thresholds}
    assert said in gate(tmp_path, files, flags=["--thresholds", "t.yaml"], expect=bool(said))


def test_thresholds_for_a_model_that_no_config_has_are_named(tmp_path):
    write_files(
        tmp_path, {"evals/thresholds.yaml": "models:\n  TOY: {gsm8k: 1}\n  dsr1: {gsm8k: 1}\n  toi: {gsm8k: 1}"}
    )
    (idle,) = idle_thresholds(Repository(tmp_path), {"toy"})
    assert "thresholds.yaml:4" in idle and 'did you mean "toy"' in idle


@pytest.mark.parametrize(
    ("counts", "short_context", "word", "score"),
    [
        ((91, 6, 0, 3), False, "PASS", 91 / 97),
        ((88, 9, 0, 3), False, "VOID", None),
        ((90, 9, 0, 1), False, "VOID", None),
        ((87, 10, 0, 3), False, "FAIL", 87 / 97),
        ((60, 5, 35, 0), True, "VOID", None),
        ((60, 5, 35, 0), False, "FAIL", 0.6),
    ],
)
def test_missing_answers_never_lower_a_score_and_void_it_where_they_could_decide(
    tmp_path, counts, short_context, word, score
):
    answers = {"gsm8k": dict(zip(("correct", "wrong", "truncated", "errored"), counts, strict=True))}
    ours = {"infersweep": {"answers": answers, "short_context": short_context}}
    content = json.dumps(json.loads(result(counts[0] / 100, counts[0] / 100)) | ours)
    write_files(tmp_path / "job", {"meta_env.json": json.dumps(META), "results_1.json": content})
    done = infersweep("eval", "check", "job", cwd=tmp_path, expect=word != "PASS")
    assert {line.split()[0] for line in done.stdout.splitlines()} == {word}
    (row,) = rows_of_folder(tmp_path / "job", Thresholds.of(Repository(tmp_path)))
    assert (row["score"], row["infersweep"]["passed"]) == (pytest.approx(score), word == "PASS")


@pytest.mark.parametrize(
    ("meta", "concs", "env", "code"),
    [
        (BATCH, [16, 64], {}, 0),
        (BATCH, [16], {}, 1),
        (BATCH, [16, 64, "64_2"], {}, 1),
        (BATCH | {"failed_eval_concs": [8]}, [16, 64], {}, 1),
        (BATCH, [16, 64], {"EVAL_CONC": "16 64 256"}, 1),
        (META, [64], {"CONC_LIST": "16 64"}, 0),
        (META, [64], {"CONC_LIST": "64 256"}, 1),
        (META, [], {}, 1),
    ],
)
def test_every_expected_concurrency_needs_one_result(tmp_path, meta, concs, env, code):
    said = gate(tmp_path, {f"results_1_conc{conc}.json": result() for conc in concs}, meta, env=env, expect=code)
    assert ("gate failed" in said) == bool(code)


def collect_scores(folder, cwd):
    done = subprocess.run(
        [sys.executable, ROOT / "utils/collect_eval_results.py", folder, "all"], cwd=cwd, capture_output=True, text=True
    )
    return done, json.loads((cwd / "agg_eval_all.json").read_text())


def test_an_unreadable_result_is_named_and_costs_no_other_its_row(tmp_path):
    files = {"a/results_1.json": result(0.99), "a/results_2.json": result(0.5), "b/results_1.json": "{"}
    write_files(tmp_path / "in", files | {f"{job}/meta_env.json": json.dumps(META) for job in "ab"})
    done, rows = collect_scores("in", tmp_path)
    assert (done.returncode, "b/results_1.json" in done.stderr) == (1, True)
    assert [(row["score"], row["infersweep"]["passed"]) for row in rows] == [(0.5, False)]
    assert "50.0%" in done.stdout


def test_collected_scores_replace_only_those_of_the_same_evals(tmp_path):
    for job, conc in (("both/a", 16), ("both/b", 64), ("one/a", 16)):
        write_files(tmp_path / job, {"meta_env.json": json.dumps(META | {"conc": conc}), "results_1.json": result()})
    for folder, code, kept in (("one", 0, 1), ("both", 0, 2), ("one", 2, 2)):
        done, rows = collect_scores(folder, tmp_path)
        assert (done.returncode, len(rows)) == (code, kept)
    (tmp_path / "agg_eval_all.json").write_text('{"my": "notes"}')
    done, rows = collect_scores("both", tmp_path)
    assert "would be lost" in done.stderr and rows == {"my": "notes"}


def test_the_golden_artifacts_give_the_golden_rows(tmp_path):
    case = shared("inferencex/results/evals_mixed")
    done, rows = collect_scores(case / "input/eval_results", tmp_path)
    expected = {row["source"]: row for row in json.loads((case / "expected/agg_eval_all.json").read_text())}
    gpqa = next(row for row in expected.values() if row["score"] is None)  # InferenceX leaves it without a score
    gpqa |= {"score": gpqa["em_flexible"], "score_se": gpqa["em_flexible_se"], "score_name": "em_flexible"}
    assert done.returncode == 0
    assert [row["model_prefix"] for row in rows if not row.pop("infersweep")["passed"]] == ["qwen3.5"]
    assert {row["source"]: row for row in rows} == expected


def test_meta_env_equals_the_golden_multi_node_one():
    path = shared("inferencex/results/evals_mixed/input/eval_results/eval_dsr1_8k1k_batched/meta_env.json")
    topology = MultiNode(Role(Parallelism(4), 1), Role(Parallelism(8, ep=8, dp_attention=True), 2))
    deployment = Deployment("", "deepseek-ai/DeepSeek-R1-0528", "dsr1", "fp8", "dynamo-sglang", topology)
    point = Point(deployment, FixedLength(8192, 1024), 16, "gb200", 256, "dsr1_8k1k", is_eval=True)
    assert meta_of(point) == {
        key: value for key, value in json.loads(path.read_text()).items() if "eval_concs" not in key
    }


def test_a_score_just_under_its_threshold_is_not_shown_as_equal():
    assert str(ScoreCheck("gsm8k", "exact_match", 0.90999, 0.91)).endswith("is 0.90999, under 0.91")
