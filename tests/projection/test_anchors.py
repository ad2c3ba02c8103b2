"""Which anchors a query may stand on."""

import json

import pytest

from infersweep.projection.reading import read_anchors
from infersweep.projection.store import ladders_of
from tests.support import shared, write_files
from tests.support.projections import anchor, ladder, query, write_csv

SLOW = 3  # a slowdown that no projection from the right anchors comes near


def tpot(conc=16, **columns):
    return pytest.approx(anchor(conc, **columns)["mean_tpot_ms"], rel=0.04)


def result_row(conc=16, **fields):
    row = {"hw": "h200-nv", "model": "nvidia/Llama-3.3-70B-Instruct-FP8", "framework": "vllm", "precision": "fp8"}
    seconds = {name.removesuffix("_ms"): value / 1000 for name, value in anchor(conc).items() if "_ms" in name}
    return row | {"tp": 4, "isl": 1024, "osl": 1024, "conc": conc} | seconds | fields


@pytest.mark.parametrize(
    ("other", "note"),
    [
        ({"model": "llama8b"}, "no anchor of this model and engine"),
        ({"framework": "sglang"}, "no anchor of this model and engine"),
        ({"hardware": "h100"}, "differs in GPU; measure a new anchor"),
        ({"precision": "bf16"}, "differs in precision"),
        ({"spec": "mtp"}, "differs in speculation"),
        ({"kv_dtype": "bf16"}, "differs in KV dtype"),
        ({"prefix_len": 500}, "differs in prefix len"),
        ({"range_ratio": 1}, "differs in range ratio"),
        ({"case": "theirs"}, "no anchor"),
    ],
)
def test_another_regimes_anchor_is_never_used(ask, other, note):
    ours = {"spec": "none", "kv_dtype": "fp8", "case": "ours", "range_ratio": 0.8}
    foreign = ladder(slowdown=SLOW, **ours | other)
    alone, blind = ask(foreign, query(**ours), expect=1), ask([], query(**ours))
    assert (alone["anchors"], alone["extrapolates"], alone["mean_tpot_ms_low"]) == ("", "no anchor", None)
    assert note in alone["notes"] and "pure analysis" in alone["notes"]
    assert alone["mean_tpot_ms"] == blind["mean_tpot_ms"]
    assert ask(foreign + ladder(**ours), query(32, **ours))["mean_tpot_ms"] == tpot(32)


def test_cases_are_independent_and_all_see_the_anchors_of_no_case(ask):
    anchors = ladder(case="a") + ladder(case="b", slowdown=2) + ladder(model="llama8b")
    a, b, common = ask(anchors, query(8, case="a"), query(8, case="b"), query(8, case="a", model="llama8b"))
    assert a["mean_tpot_ms"] == ask(ladder(), query(8))["mean_tpot_ms"]
    assert b["mean_tpot_ms"] == tpot(8, slowdown=2)
    assert common["anchors"]


def test_a_query_in_the_wrong_case_is_told_so(ask):
    other, none = ask(ladder(case="a"), query(case="b"), query(), expect=1)
    assert 'engine in case "b"' in other["notes"] and "engine outside the cases" in none["notes"]


def test_a_numbered_case_may_be_written_as_a_float(ask):
    assert ask(ladder(case=1.0), query(8, case=1))["anchors"].count(";") == 2


def test_gpus_outside_the_catalogue_are_told_apart(ask):
    assert not ask(ladder(hardware="rtx-4090"), query(hardware="rtx-5090"), expect=1)["anchors"]


@pytest.mark.parametrize(("blank", "axis"), [("framework", "engine"), ("model", "model"), ("precision", "precision")])
def test_an_unknown_axis_is_unverified_and_loses_to_a_known_one(ask, blank, axis):
    vague = ladder(slowdown=SLOW, **{blank: ""})
    alone = ask(vague, query())
    assert alone["mean_tpot_ms"] == tpot(slowdown=SLOW) and f"unverified: {axis}" in alone["notes"]
    assert ask(vague + ladder(), query())["mean_tpot_ms"] == tpot()


def test_a_query_without_an_engine_does_not_mix_two(ask):
    row = ask(ladder((4, 64)) + ladder((8, 32), framework="sglang", slowdown=SLOW), query(framework=""))
    assert row["mean_tpot_ms"] == tpot()


def test_a_query_silent_on_speculation_prefers_none(ask):
    assert ask(ladder(spec="mtp", slowdown=SLOW) + ladder(spec="none"), query())["mean_tpot_ms"] == tpot()


def test_an_unlabelled_anchor_gives_speculation_no_interval(ask):
    speculating, plain = ask(ladder(), query(32, spec="mtp"), query(32, spec="none"))
    assert "unverified: speculation" in speculating["notes"] and speculating["mean_tpot_ms_low"] is None
    assert plain["mean_tpot_ms_low"]


def test_real_weights_outrank_served_which_outranks_the_nearest_layout(ask):
    dummy, offline, far = ladder(weights="dummy"), ladder(mode="offline"), ladder(tp=2)
    assert "dummy weights" in ask(dummy, query())["notes"]
    assert "offline" in ask(dummy + offline, query())["notes"]
    assert ask(dummy + offline + far, query())["step"] == "tp"
    names = ask(ladder(tp=1) + ladder(tp=4), query(tp=8))["anchors"].split("; ")
    assert [name.rpartition(":")[2] for name in names] == ["6", "5", "7"]


def test_a_falling_curve_is_rejected_whole_with_its_reason(ask):
    falling = [anchor(4), anchor(16, mean_tpot_ms=20), anchor(64, mean_tpot_ms=16.9)]
    row = ask(falling + ladder(model="llama8b"), query(), expect=1)
    assert row["extrapolates"] == "no anchor"
    assert "TPOT falls from 20 ms at conc 16 to 16.9 ms at 64" in row["notes"] and "TPOT falls" in ask.warnings
    assert ask(falling + ladder(tp=2), query())["step"] == "tp"
    assert ask([*falling[:2], anchor(64, mean_tpot_ms=17.1)], query())["step"] == "repeat"


@pytest.mark.parametrize(
    "damage",
    [
        {"mean_tpot_ms": 0},
        {"mean_tpot_ms": -4},
        {"mean_tpot_ms": ""},
        {"mean_tpot_ms": "fast"},
        {"mean_tpot_ms": "1e300"},
        {"mean_tpot_ms": 0.0107, "mean_ttft_ms": 0.11},
        {"mean_tpot_ms": 0.0107, "model": "in-house", "hardware": "xpu"},
        {"mean_ttft_ms": 0.11},
        {"mean_tpot_ms": 1.5},
        {"mean_tpot_ms": 2.5, "spec": "none"},
        {"mean_tpot_ms": 10_700},
        {"mean_tpot_ms": 10_700, "model": "in-house"},
        {"mean_ttft_ms": 11e6},
        {"request_rate": 5},
        {"method_version": 2},
        {"valid": "false"},
        {"projected": "true"},
    ],
    ids=str,
)
def test_a_bad_row_costs_only_itself(ask, damage):
    row = ask([*ladder(), anchor(32, slowdown=SLOW, **damage)], query(32))
    assert row["mean_tpot_ms"] == tpot(32) and row["step"] == "conc-between"
    assert "rejected anchor" in ask.warnings and "anchors.csv:5" in ask.warnings


def test_repeats_give_their_median_and_the_newest_build_stands(ask):
    repeats = [anchor(slowdown=slowdown, date="2026-02-01", version="2") for slowdown in (1, 0.9, 9)]
    anchors = [anchor(slowdown=2, date="2026-01-01", version="1"), *repeats]
    newest, old, future = ask(anchors, query(), query(version="1"), query(version="3"))
    assert [row["mean_tpot_ms"] for row in (newest, old, future)] == [tpot(), tpot(slowdown=2), tpot()]
    assert (newest["step"], future["step"]) == ("repeat", "rerun")
    assert future["mean_tpot_ms_high"] > newest["mean_tpot_ms_high"]


def test_repeats_that_disagree_widen_the_interval_or_are_rejected(ask):
    low, high = anchor(), anchor(slowdown=1.5)
    at, beside = ask([anchor(4), low, high, anchor(64)], query(), query(20))
    for figure in ("mean_tpot_ms", "mean_ttft_ms"):
        assert at[f"{figure}_low"] <= low[figure] and high[figure] <= at[f"{figure}_high"]
    assert beside["mean_tpot_ms_high"] > 1.2 * beside["mean_tpot_ms"]
    row = ask([anchor(4), low, anchor(slowdown=3), anchor(64)], query())
    assert (row["step"], ask.warnings.count("repeats of its point disagree")) == ("conc-between", 2)


def test_a_rows_own_repeats_widen_the_interval(ask, tmp_path):
    row = result_row()
    row["infersweep"] = {"repeats": {"n": 3, "mean_tpot": [row["mean_tpot"] * each for each in (1, 0.99, 1.4)]}}
    answer = ask(write_files(tmp_path, {"agg_bmk.json": json.dumps([row])}) / "agg_bmk.json", query())
    assert answer["mean_tpot_ms_high"] >= 1.4 * answer["mean_tpot_ms"]


def test_speculation_may_beat_one_read_of_the_weights_a_token(ask):
    assert ask(ladder(spec="mtp", slowdown=0.15), query(spec="mtp"))["step"] == "repeat"


def test_a_whole_servers_throughput_is_not_taken_for_a_gpus(ask):
    true = ask(ladder(), query())["tput_per_gpu"]
    assert ask([anchor(tput_per_gpu=4 * true)], query())["tput_per_gpu"] == true
    assert "4 times what its latencies imply" in ask.warnings


def test_every_published_point_is_accepted():
    offered = read_anchors([shared("measured/serving.csv.gz")])
    rejections = []
    assert sum(map(len, ladders_of(offered.anchors, rejections))) == 2633
    assert offered.rejections == rejections == []


def test_a_query_silent_on_the_range_ratio_prefers_the_usual_one_and_is_told_of_another(ask):
    fixed = ladder(slowdown=SLOW, range_ratio=1)
    assert "range ratio" in ask(fixed, query())["notes"]
    assert ask(fixed + ladder(range_ratio=0.8), query())["mean_tpot_ms"] == tpot()


def test_an_open_loop_is_not_projected(ask):
    assert ask(ladder(), query(request_rate=5), expect=1) is None
    assert "queries.csv:2: request_rate is 5" in ask.warnings


def test_a_versions_own_ladder_outranks_another_versions_point(ask):
    new = ladder((4, 64), version="2", date="2026-02-01")
    old = ladder((16, 128), slowdown=2, version="1", date="2026-01-01")
    newest, named, beyond = ask(new + old, query(), query(version="1"), query(128, version="2"))
    assert (newest["mean_tpot_ms"], newest["step"]) == (tpot(), "conc-between")
    assert (named["mean_tpot_ms"], named["step"]) == (tpot(slowdown=2), "repeat")
    assert beyond["step"] == "rerun"


def test_a_unit_may_follow_a_latency_on_any_line(ask):
    with_units = [row | {"mean_tpot_ms": f"{row['mean_tpot_ms']} ms"} for row in ladder()]
    assert ask(with_units, query(32)) == ask(ladder(), query(32))


@pytest.mark.parametrize("text", ["", '{"hw"', "[1]"])
def test_nothing_is_projected_from_a_corrupt_file(ask, tmp_path, text):
    assert ask(write_files(tmp_path, {"pinned.json": text}) / "pinned.json", query(), expect=1) is None
    assert "rejected anchor" in ask.warnings and "pinned.json" in ask.warnings
    assert "none of the anchors can be used" in ask.warnings


def test_a_folder_may_hold_anything(ask, tmp_path):
    rows = [result_row(4), 7, result_row(64), result_row(8, tp="many")]
    strays = {"notes.txt": "hello", "list.json": "[1]", "cut.json": '{"hw"', "null.json": "null", "t.csv": "a,b\n1,2\n"}
    folder = write_files(tmp_path / "store", strays | {"deep/agg_bmk.json": json.dumps(rows), "empty.json": ""})
    (folder / "image.png").write_bytes(bytes(range(256)))
    (folder / "loop").symlink_to(folder)
    write_csv(folder / "more.csv", [anchor(16)])
    row = ask(folder, query(32))
    assert row["mean_tpot_ms"] == tpot(32) and row["anchors"].count(";") == 2
    assert all(name in ask.warnings for name in [*strays, "empty.json", "image.png", "row 2", "row 4"])


def test_a_launch_command_outranks_a_missing_label(ask, tmp_path):
    command = 'vllm serve m --speculative-config \'{"method": "mtp"}\''
    path = tmp_path / "agg_bmk.json"
    path.write_text(json.dumps([result_row(spec_decoding="none", infersweep={"command": command})]))
    plain, speculating = ask(path, query(spec="none"), query(spec="mtp"))
    assert not plain["anchors"] and speculating["mean_tpot_ms"] == tpot()
