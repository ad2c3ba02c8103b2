import json

import pytest

from infersweep.results.consistency import inconsistencies
from tests.support import infersweep, shared, write_files
from tests.support.rows import eval_row, row
from tests.support.stored_runs import plan_of, result_of, store

REPLAY = row(2, scenario_type="agentic-coding")
META = {"hw": "h200", "infmax_model_prefix": "toy", "framework": "vllm", "precision": "fp8", "tp": 4, "conc": 64}
META |= {"isl": "1024", "osl": "1024"}
SCORED = {"lm_eval_version": "0.4", "results": {"gsm8k": {"exact_match,strict-match": 0.95}}}
ROWS, SCORES = "results_bmk/agg_bmk.json", "eval_results_all/agg_eval_all.json"
WHOLE = {
    ROWS: [row(4), row(8), REPLAY],
    "run-stats/run_stats.json": {},
    "bmk_agentic_x/x.json": REPLAY,
    "agentic_x/aiperf_artifacts/profile.json": {},
    SCORES: [eval_row()],
    "eval_y/meta_env.json": META,
    "eval_y/results_2026-01-01.json": SCORED,
    **{f"eval_{kind}_y/file": "" for kind in ("server_logs", "multinode_server_logs", "gpu_metrics")},
}


def download(folder, changes=None):
    """A change of None leaves the file out."""
    files = WHOLE | (changes or {})
    return write_files(folder, {name: json.dumps(content) for name, content in files.items() if content is not None})


def test_the_command_passes_a_whole_download_and_lists_all_faults_of_another(tmp_path):
    infersweep("check", "--artifacts-dir", download(tmp_path / "whole"))
    broken = download(tmp_path / "broken", {"run-stats/run_stats.json": None, ROWS: [row(4), row(4), REPLAY]})
    said = infersweep("check", "--artifacts-dir", broken, expect=1).stderr
    assert "run_stats.json: is missing" in said and "has toy 1k1k h200 vllm fp8 tp4 conc 4 twice" in said
    assert "not both" in infersweep("check", tmp_path, "--artifacts-dir", broken, expect=2).stderr


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (dict.fromkeys(WHOLE) | {ROWS: []}, "holds no row"),
        ({ROWS: [row(4), row(4, image="another"), REPLAY]}, "conc 4 twice"),
        ({ROWS: [row(4), 3, REPLAY]}, "where a result row should be"),
        ({"bmk_agentic_x/y.json": REPLAY}, "x.json does"),
        ({"agentic_x/aiperf_artifacts/profile.json": None}, "has no agentic_x beside it"),
        ({"agentic_z/server.log": ""}, "has no bmk_agentic_z beside it"),
        ({ROWS: [row(4)]}, "lacks toy agentic h200 vllm fp8 tp4 conc 2"),
        ({ROWS: [REPLAY, REPLAY | {"offloading": "lmcache"}]}, "has toy agentic h200 vllm fp8 tp4 offload lmcache"),
        ({SCORES: None}, "lacks gsm8k of toy"),
        ({SCORES: [eval_row(), eval_row(conc=8)]}, "tp4 conc 8, which no job's artifact has"),
        ({"eval_z/results_2026.json": SCORED}, "eval_z: has no meta_env.json"),
        ({"eval_z/meta_env.json": [1], "eval_z/results_2026.json": SCORED}, "is not a JSON object"),
        ({"eval_z/meta_env.json": META}, "its eval did not finish"),
    ],
)
def test_each_disagreement_is_one_fault(tmp_path, changes, said):
    (fault,) = inconsistencies(download(tmp_path, changes))
    assert said in str(fault)


@pytest.mark.parametrize(
    "changes",
    [
        {ROWS: None, "run-stats/run_stats.json": None},
        {ROWS: [row(4), row(4, pp=2), row(4, hw="h200-cw"), REPLAY]},
        {"eval_z/meta_env.json": META, "eval_z/results_2026-01-02.json": SCORED, SCORES: [eval_row(), eval_row(0.9)]},
    ],
    ids=["no fixed-sequence rows", "points that differ", "an eval run again"],
)
def test_what_is_no_fault(tmp_path, changes):
    assert inconsistencies(download(tmp_path, changes)) == []


def test_a_stored_result_vouches_for_a_reused_point(tmp_path):
    plan = plan_of(3)
    reused = row(3, ours={"fingerprint": plan.points[0].fingerprint}, scenario_type="agentic-coding")
    assert len(inconsistencies(download(tmp_path, {ROWS: [REPLAY, reused]}))) == 1
    store(tmp_path / "sweep-run", plan, map(result_of, plan.points))
    assert inconsistencies(tmp_path) == []


def test_inferencexs_golden_evals_agree_with_their_aggregate(tmp_path):
    case = shared("inferencex/results/evals_mixed")
    for artifact in (case / "input/eval_results").iterdir():
        (tmp_path / artifact.name).symlink_to(artifact)
    (tmp_path / "eval_results_all").symlink_to(case / "expected")
    assert inconsistencies(tmp_path) == []
    (tmp_path / "eval_dsr1_8k1k_gpqa").unlink()
    assert ["has gpqa" in fault.message for fault in inconsistencies(tmp_path)] == [True]
