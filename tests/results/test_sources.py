import json
import warnings

import pytest

from infersweep.core.errors import InputError
from infersweep.formats.results_csv import COLUMNS, flat_csv, flatten
from infersweep.formats.row_files import read_rows
from infersweep.results.loading import load, load_results
from tests.support import ROOT, shared
from tests.support.rows import eval_row, invalid, ladder, row, save

POWER = {"joules_per_output_token": 2.5, "power_metric_schema_version": 2, "power_valid": 1}
DISAGGREGATED = {
    **{"is_multinode": True, "disagg": True, "prefill_tp": 4, "prefill_num_workers": 1, "num_prefill_gpu": 4},
    **{"decode_tp": 4, "decode_ep": 4, "decode_dp_attention": "true", "decode_num_workers": 5, "num_decode_gpu": 20},
    **{"output_tput_per_gpu": 120.0},
}
AGENTIC = {"hw": "cluster:b200-lab", "conc": 3, "model": "toy", "tp": 2, "scenario_type": "agentic-coding"}


def only(rows):
    [record] = read_rows(rows).summaries
    return record


def test_disaggregated_output_is_also_given_over_all_gpus():
    record = only([row(**DISAGGREGATED)])
    assert (record.key.gpus, record.key.layout) == (24, "p1xtp4+d5xtp4-ep4-dpa")
    assert (record.metrics["output_tput_per_gpu"], record.output_throughput) == (120, 100)


def test_expert_parallelism_adds_no_gpus():
    assert only([row(tp=8, ep=8, pp=2, dp_attention="True")]).key.gpus == 16


def test_old_and_new_agentic_rows_agree_and_p90_is_the_slow_tail():
    old = AGENTIC | {"offloading": "lmcache", "tput_per_gpu": 900.0, "p90_tpot": 0.05, "p90_intvty": 100.0}
    nested = {"latency": {"tpot": {"p90": 0.05}}, "throughput": {"per_gpu": {"total_tput_tps": 900.0}}}
    new = AGENTIC | {"kv_offloading": "dram", "kv_offload_backend": {"name": "lmcache"}, "request_metrics": nested}
    assert only([old]).key == only([new]).key
    assert only([old]).metrics == only([new]).metrics == {"tput_per_gpu": 900, "p90_tpot": 0.05, "p90_intvty": 20}


def test_a_short_replay_does_not_pass_for_a_full_one():
    rows = [AGENTIC | {"tput_per_gpu": 9.0, "infersweep": ours} for ours in ({}, {"fast": True}, {"short": True})]
    assert [only([each]).key.workload for each in rows] == ["agentic", "agentic-short", "agentic-short"]


@pytest.mark.parametrize(
    "fields", [{"tput_per_gpu": 0}, {"num_requests_successful": 0}, {"median_ttft": -1.0}], ids=lambda f: next(iter(f))
)
def test_a_foreign_row_that_cannot_be_right_is_invalid(fields):
    assert (only([row()]).verdict, only([row(**fields)]).verdict) == ("unchecked", "invalid")


def test_the_frame_mixes_nothing_in_silently(tmp_path):
    rows = [row(1, **POWER), row(2, joules_per_output_token=9.0), invalid(4), row(8, ours={"projected": True})]
    path = save(tmp_path / "agg_bmk.json", rows)
    with pytest.warns(UserWarning) as caught:
        frame = load_results(str(path))
    assert frame.conc.tolist() == [1, 2]
    assert frame.joules_per_output_token.dropna().tolist() == [2.5]
    said = " ".join(str(warning.message) for warning in caught)
    assert all(words in said for words in ("1 invalid point", "1 projected point", "no schema version"))
    with warnings.catch_warnings(action="ignore"):
        frame = load_results(path, invalid=True, projected=True)
    assert frame.verdict.tolist() == ["unchecked", "unchecked", "invalid", "projected"]


@pytest.mark.parametrize(("name", "write"), [("t.csv", flat_csv), ("t.json", json.dumps)])
def test_a_table_of_ours_reads_back_the_same(tmp_path, name, write):
    rows = [row(1, ours={"command": "=serve", "finished_at": "2026-01-02T03:04:05Z"}, **POWER), invalid(4)]
    rows += [row(8, ours={"projected": True}), row(**DISAGGREGATED), AGENTIC | {"tput_per_gpu": 9.0}]
    rows.append(rows[-1] | {"infersweep": {"fast": True}})
    lines = [flatten(record) | {"origin": ""} for record in read_rows(rows).summaries]
    (tmp_path / name).write_text(write(lines))
    again = [flatten(record) | {"origin": ""} for record in load(tmp_path / name).summaries]
    assert again == [pytest.approx(line) for line in lines]


@pytest.mark.parametrize(
    ("change", "said"), [({"conc": "many"}, 't.json row 2: conc is "many"'), ({"tp": ...}, "t.json row 2: names no tp")]
)
def test_a_bad_row_of_a_table_in_json_is_named(tmp_path, change, said):
    good = {"model": "toy", "hardware": "h200", "tp": 2, "conc": 8, "mean_tpot_ms": 10}
    bad = {name: value for name, value in (good | change).items() if value is not ...}
    with pytest.raises(InputError, match=said):
        load(save(tmp_path / "t.json", [good, bad]))


def test_a_csv_keeps_its_own_columns_and_estimates_only_what_it_lacks(tmp_path):
    header = "Case;Model;Hardware;TP;ISL;OSL;Conc;Mean TTFT ms;Mean TPOT ms"
    (tmp_path / "t.csv").write_text(f"Week 3\n{header}\n007;toy;H200;2;1000;1000;8;10,0;10\n")
    [line] = load_results(tmp_path / "t.csv").to_dict("records")
    assert (line["case"], line["hardware"], line["gpus"], line["mean_intvty"]) == ("007", "h200", 2, 100)
    assert line["estimated_tput_per_gpu"] == pytest.approx(800)
    assert line["tput_per_gpu"] != line["tput_per_gpu"]


def test_downloaded_artifacts_bring_their_scores_and_changelog(tmp_path):
    entry = {"config-keys": ["toy-fp8-h200-*"], "description": ["New kernels"], "pr-link": "https://example.com/1"}
    save(tmp_path / "results_bmk/agg_bmk.json", [row(), row(hw="b200")])
    save(tmp_path / "bmk_toy/agg_toy.json", row())
    save(tmp_path / "eval_results_all/agg_eval_all.json", [eval_row(passed=True, infersweep={"truncated": 3})])
    save(tmp_path / "changelog-metadata/changelog_metadata.json", {"entries": [entry]})
    loaded = load(tmp_path)
    assert [[e.description for e in record.provenance.changelog] for record in loaded.summaries] == [
        ["New kernels"],
        [],
    ]
    [score] = loaded.scores
    assert (score.key.series, score.answers) == (loaded.summaries[0].key.series, {"truncated": 3})


def test_a_row_given_twice_is_one_measurement(tmp_path):
    rows = ladder()
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))
    assert len(load(tmp_path / "rows.jsonl", save(tmp_path / "one.json", rows[0])).summaries) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"total_token_throughput": 1}', "is a benchmark's result without"),
        ('[{"model-prefix": "toy", "conc": 4}]', "is a matrix"),
        ('{"name": "x"}', "its keys: name"),
        ("[1, 2]", "row 1: is '1', not a result row"),
        ('[{"hw": "h200", "model": "m", "conc": "many"}]', "conc is 'many'"),
        ('[{"hw": "h200", "conc": 4}]', "names no model"),
        ('[{"hw": "h200", "conc"', "cut short"),
        (json.dumps(row(ours={"format_version": 99})), "upgrade infersweep"),
        ("model,hardware,conc,tput_per_gpu\nm,h200,4,10\n", "names no tp"),
        ("name,age\nann,3\n", "is not a results table"),
        ("model,hardware,conc,tp,tput_per_gpu,date\nm,h200,4,1,10,01/02/2026\n", ':2: date is "01/02/2026", which'),
        ("PK\x03\x04", "save the table as CSV"),
        ("", "is empty"),
    ],
)
def test_a_file_that_is_not_results_has_its_cause_named(tmp_path, content, cause):
    (tmp_path / "file").write_text(content)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "file")


def test_a_folder_without_results_says_so(tmp_path):
    with pytest.raises(InputError, match=r"holds no plan\.json"):
        load(tmp_path)


def test_real_rows_of_every_shape_load():
    table = load(shared("measured/serving.csv.gz")).summaries
    assert (len(table), sum(record.valid and bool(record.throughput) for record in table)) == (2633, 2633)
    golden = sorted(shared("inferencex/results").glob("*/expected/*conc*.json"))
    rows = load(*shared("measured").glob("agg_*.json"), *(p for p in golden if "validation" not in p.name)).summaries
    assert len(rows) == 32  # two of the 33 are one row
    assert all(record.valid and record.throughput and record.statistic("intvty") for record in rows)


def test_the_manual_names_every_plain_column():
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("formats.md", "reference/metrics.md"))
    patterned = ("mean_", "median_", "p7", "p9", "prefill_", "decode_")
    assert [name for name in COLUMNS if f"`{name}`" not in manual and not name.startswith(patterned)] == []
