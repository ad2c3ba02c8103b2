import json
import shutil
from dataclasses import replace

import pytest

from infersweep.formats.agg_row import result_row
from infersweep.results.collect import collect
from infersweep.results.discover import find_artifacts
from tests.support import infersweep, shared, write_files
from tests.support.stored_runs import INVALID, RAW, plan_of, result_of, store

PLAN = plan_of(4, 8, 16)
FOUR, EIGHT, SIXTEEN = PLAN.points
LATER = "2026-01-02T00:00:00+00:00"


def name(conc, node="h100-cw_00"):
    return f"tiny_1k1k_fp8_vllm_tp1-pp1-dcp1-pcp1-ep1-dpafalse_disagg-false_spec-none_conc{conc}_{node}"


def their_row(planned, **fields):
    return {key: value for key, value in result_row(result_of(planned)).items() if key != "infersweep"} | fields


def their_job(planned, node="h100-cw_00", **fields):
    own = name(planned.point.conc, node)
    return {f"bmk_{own}/agg_{own}.json": json.dumps(their_row(planned, **fields)), f"server_logs_{own}/server.log": ""}


def read(path):
    return json.loads(path.read_text())


def test_results_are_held_against_the_plan_and_a_retry_never_duplicates_a_row(tmp_path):
    faster = RAW | {"total_token_throughput": 3000.0, "max_concurrency": 4, "model_id": "org/tiny"}
    store(tmp_path / "in/sweep-plan", PLAN)
    store(tmp_path / "in/measured_a_1", None, [result_of(FOUR), result_of(EIGHT, **INVALID)])
    store(tmp_path / "in/measured_a_2", None, [result_of(FOUR, finished_at=LATER, raw=faster)])
    store(tmp_path / "in/measured_a_3", None, [result_of(FOUR, finished_at="2027", **INVALID)])
    store(tmp_path / "in/measured_unplanned", None, map(result_of, plan_of(99).points))
    write_files(tmp_path / "in", their_job(FOUR) | {f"measured_a_4/results/{SIXTEEN.fingerprint[:16]}-r0.json": "{"})
    errors = infersweep("collect", "in", "--out", "out", cwd=tmp_path, expect=1).stderr
    assert [(row["conc"], row["tput_per_gpu"]) for row in read(tmp_path / "out/agg_bmk.json")] == [(4, 3000)]
    assert "conc 8: requests_failed" in errors and "conc 16: missing" in errors and "is not JSON" in errors


def test_without_a_plan_results_and_their_own_rows_count_once(tmp_path):
    store(tmp_path / "measured_a_1", None, [result_of(FOUR), result_of(EIGHT, **INVALID)])
    write_files(tmp_path, {f"bmk_{name(4)}/agg.json": json.dumps(result_row(result_of(FOUR)))} | their_job(SIXTEEN))
    collected = collect(find_artifacts(tmp_path))
    assert [row["conc"] for row in collected.rows] == [4, 16]
    assert [each.planned for each in collected.shortfalls] == [EIGHT]


def test_inferencexs_artifacts_give_one_row_a_point_and_run_stats_by_node(tmp_path):
    agentic = their_row(FOUR, scenario_type="agentic-coding", num_requests_successful=9)
    files = their_job(FOUR) | their_job(FOUR, "h100-cw_01", tput_per_gpu=7) | their_job(EIGHT, image="another")
    files |= {
        f"bmk_agentic_{name(4, 'b200_0')}/{name(4)}.json": json.dumps(agentic),
        f"server_logs_{name(16)}_recipe-{'a' * 16}/server.log": "",
        f"power_audit_{name(16)}/agg_{name(16)}.json": json.dumps(their_row(SIXTEEN)),
        "results_bmk/agg_bmk.json": json.dumps([their_row(EIGHT, image="another")]),
    }
    write_files(tmp_path / "in", files)
    write_files(tmp_path, {"configs/runners.yaml": "labels:\n  cluster:cw: [h100-cw_00, h100-cw_01]\n"})
    log = infersweep("collect", "in", cwd=tmp_path).stderr
    assert "left out 1 row" in log and "1 job failed" in log
    rows = read(tmp_path / "agg_bmk.json")
    assert sorted(row["conc"] for row in rows) == [4, 4, 8] and agentic in rows
    assert read(tmp_path / "run_stats.json") == {
        "b200": {"n_success": 1, "total": 1, "nodes": {"b200_0": {"success": 1}}},
        "cw": {
            "n_success": 3,
            "total": 4,
            "nodes": {"h100-cw_00": {"success": 2, "failure": 1}, "h100-cw_01": {"success": 1}},
        },
    }


def test_points_that_differ_only_in_their_recipe_fingerprint_both_stay(tmp_path):
    write_files(tmp_path, their_job(FOUR, recipe_fingerprint="a") | their_job(FOUR, "other_0", recipe_fingerprint="b"))
    assert len(collect(find_artifacts(tmp_path)).rows) == 2


def test_a_single_artifact_may_be_unpacked_flat(tmp_path):
    (tmp_path / f"agg_{name(4)}.json").write_text(json.dumps(their_row(FOUR)), encoding="utf-16")
    assert collect(find_artifacts(tmp_path)).rows == [their_row(FOUR)]


BAD_ROWS = [
    [3],
    {"hw": "h100"},
    their_row(EIGHT, num_requests_successful=0),
    their_row(EIGHT, tput_per_gpu=float("nan")),
]


@pytest.mark.parametrize("content", ["", *map(json.dumps, BAD_ROWS)], ids=range(5))
def test_a_bad_row_is_named_and_the_others_are_kept(tmp_path, content):
    write_files(tmp_path, their_job(FOUR) | {"bmk_bad/row.json": content})
    collected = collect(find_artifacts(tmp_path))
    assert len(collected.rows) == 1 and ["bmk_bad/row.json" in problem for problem in collected.problems] == [True]


def test_an_empty_folder_is_no_success(tmp_path):
    assert "holds no results" in infersweep("collect", ".", cwd=tmp_path, expect=1).stderr
    assert not list(tmp_path.iterdir())


def test_repeats_of_a_local_run_become_one_row(tmp_path):
    plan = replace(plan_of(4), repeats=3)
    store(tmp_path, plan, [result_of(plan.points[0], repeat=repeat) for repeat in (0, 1)])
    collected = collect(find_artifacts(tmp_path))
    assert [row["infersweep"]["repeats"]["n"] for row in collected.rows] == [2]
    assert [each.repeat for each in collected.shortfalls] == [2]


def test_inferencexs_golden_rows_pass_through_unchanged(tmp_path):
    for case in ("single_nvidia_valid", "single_amd_valid", "multi_disagg_dcgm_valid"):
        for row in shared(f"inferencex/results/{case}/expected").glob("agg_*.json"):
            (tmp_path / f"bmk_{case}").mkdir(exist_ok=True)
            shutil.copyfile(row, tmp_path / f"bmk_{case}" / row.name)
    collected = collect(find_artifacts(tmp_path))
    assert collected.rows == [read(path) for path in sorted(tmp_path.glob("*/*.json"))]
    assert len(collected.rows) >= 3 and not collected.problems


def test_rows_settle_a_plan_whose_stored_results_were_not_downloaded(tmp_path):
    store(tmp_path / "sweep-plan", PLAN)
    write_files(tmp_path, {f"bmk_{name(4)}/agg.json": json.dumps(result_row(result_of(FOUR)))})
    assert [each.planned for each in collect(find_artifacts(tmp_path)).shortfalls] == [EIGHT, SIXTEEN]


def test_inferencexs_evals_are_collected_and_the_newest_retry_counts(tmp_path):
    def eval_job(conc, node, day, score):
        meta = {"hw": "h100", "infmax_model_prefix": "tiny", "conc": conc, "isl": "1024", "osl": "1024"}
        result = {"lm_eval_version": "0.4", "results": {"gsm8k": {"exact_match,strict-match": score}}}
        folder = f"in/eval_tiny_1k1k_{name(conc, node)}"
        return {f"{folder}/meta_env.json": json.dumps(meta), f"{folder}/results_2026-01-{day}.json": json.dumps(result)}

    files = eval_job(4, "a_0", 12, 0.95) | eval_job(4, "b_0", 11, 0.5) | eval_job(8, "a_0", 11, 0.93)
    write_files(tmp_path, files | {f"in/eval_server_logs_{name(4, 'a_0')}/server.log": ""})
    infersweep("collect", "in", cwd=tmp_path)
    rows = read(tmp_path / "agg_eval_all.json")
    assert [(row["conc"], row["score"]) for row in rows] == [(4, 0.95), (8, 0.93)]
    assert read(tmp_path / "agg_all.json") == [{"eval": row} for row in rows]
    assert read(tmp_path / "run_stats.json")["a"]["nodes"] == {"a_0": {"success": 2}}
