"""What is projected, and what is said about it."""

import json
import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.projection.test_shapes import TINY
from tests.support.projections import anchor, ladder, query


@pytest.mark.parametrize(
    ("target", "step", "tolerance"),
    [
        ({"conc": 32}, "conc-between", 0.03),
        ({"conc": 128}, "conc-beyond", 0.08),
        ({"tp": 2}, "tp", 0.1),
        ({"tp": 8}, "tp", 0.15),
        ({"isl": 8192}, "lengths", 0.12),
        ({"osl": 8192}, "lengths", 0.1),
        ({"tp": 2, "isl": 4096}, "layout-and-lengths", 0.15),
    ],
    ids=str,
)
def test_an_anchor_is_carried_along_each_axis(ask, target, step, tolerance):
    row, truth = ask(ladder(), query(**target)), anchor(**target)
    assert (row["step"], row["kv_fits"], row["projected"], row["extrapolates"]) == (step, "true", "true", "")
    assert row["mean_tpot_ms"] == pytest.approx(truth["mean_tpot_ms"], rel=tolerance)
    assert row["mean_ttft_ms"] == pytest.approx(truth["mean_ttft_ms"], rel=3 * tolerance)
    for name in ("mean_tpot_ms", "mean_ttft_ms", "tput_per_gpu"):
        assert row[f"{name}_low"] < row[name] < row[f"{name}_high"]


def test_longer_steps_have_wider_intervals(ask):
    rows = ask(ladder(), query(32), query(tp=2), query(tp=1, isl=4096))
    near, middle, far = (row["mean_tpot_ms_high"] / row["mean_tpot_ms_low"] for row in rows)
    assert 1 < near < middle < far


@pytest.mark.parametrize("slowdown", [0.3, 40])
@pytest.mark.parametrize(
    "names", [{}, {"model": "in-house"}, {"hardware": "cpu"}, {"model": "x", "hardware": "y"}], ids=str
)
def test_anchors_set_the_level_whatever_is_known(ask, names, slowdown):
    between, halved = ask(ladder(slowdown=slowdown, **names), query(32, **names), query(tp=2, **names))
    assert between["mean_tpot_ms"] == pytest.approx(anchor(32, slowdown)["mean_tpot_ms"], rel=0.04)
    assert halved["mean_tpot_ms"] == pytest.approx(anchor(16, slowdown, tp=2)["mean_tpot_ms"], rel=0.2)
    assert between["mean_tpot_ms_low"] and ("memory is not checked" in between["notes"]) == bool(names)
    assert (between["kv_fits"] == "") == bool(names)


@pytest.mark.parametrize(
    ("target", "axis"),
    [({"isl": 70_000}, "long context"), ({"tp": 16}, "across nodes"), ({"pp": 2}, ""), ({"conc": 9000}, "")],
    ids=str,
)
def test_a_step_that_no_backtest_covers_has_a_note_and_no_interval(ask, target, axis):
    row = ask(ladder(), query(**target))
    assert row["mean_tpot_ms"] > 0 and row["extrapolates"] == axis and "no backtest covers" in row["notes"]
    assert row["mean_tpot_ms_low"] is row["mean_ttft_ms_high"] is row["tput_per_gpu_low"] is None


def test_sixteen_gpus_of_a_rack_are_one_node(ask):
    assert ask(ladder(hardware="gb200"), query(tp=16, hardware="gb200"))["extrapolates"] == ""


def test_load_beyond_the_kv_cache_queues_and_gains_nothing(ask):
    fits, over, far_over = ask(ladder(), *(query(conc, tp=2, isl=8192) for conc in (32, 512, 1024)))
    assert [row["kv_fits"] for row in (fits, over)] == ["true", "false"] and "over KV capacity" in over["notes"]
    assert far_over["tput_per_gpu"] == pytest.approx(over["tput_per_gpu"], rel=0.1)
    assert over["mean_ttft_ms"] > 50 * fits["mean_ttft_ms"]


def test_a_queue_in_the_anchors_does_not_leak_below_it(ask):
    full = anchor(60, tp=2, isl=8192)
    queued = full | {"conc": 128, "mean_ttft_ms": 68 / 60 * 921 * full["mean_tpot_ms"]}
    below, above = ask([*ladder((4, 16), tp=2, isl=8192), queued], *(query(c, tp=2, isl=8192) for c in (32, 96)))
    assert below["mean_ttft_ms"] == pytest.approx(anchor(32, tp=2, isl=8192)["mean_ttft_ms"], rel=0.2)
    assert above["mean_tpot_ms"] == pytest.approx(full["mean_tpot_ms"], rel=0.1)
    assert (below["kv_fits"], above["kv_fits"]) == ("true", "false")


def test_what_cannot_run_or_be_known_gets_no_numbers(ask):
    too_large, unknown = ask(ladder(model="dsr1", tp=8), query(model="dsr1", tp=2), query(model="in-house"))
    assert too_large["kv_fits"] == "false" and "the weights do not fit" in too_large["notes"]
    assert too_large["mean_tpot_ms"] is unknown["tput_per_gpu"] is None and "nothing to project" in unknown["notes"]


def test_a_given_config_replaces_the_stand_ins(ask, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    row = ask([], query(model="org/Mine", tp=3), flags=["--model-config", f"mine={tmp_path}"])
    assert row["kv_fits"] == "true" and row["mean_tpot_ms"] > 0 and "TP 3 does not divide" in row["notes"]


def test_throughput_follows_the_closed_loop_and_any_that_was_measured(ask):
    implied = ask(ladder(), query(32))
    cycle_ms = implied["mean_ttft_ms"] + (0.9 * 1024 - 1) * implied["mean_tpot_ms"]
    assert implied["tput_per_gpu"] == pytest.approx(32 * 0.9 * 2048 / cycle_ms * 1000 / 4, rel=1e-4)
    assert implied["output_tput_per_gpu"] == pytest.approx(implied["tput_per_gpu"] / 2, rel=1e-4)
    own = ask(ladder(), query(4), query(16), query(64))
    shares = (0.8, 0.8, 0.02)
    measured = [row | {"tput_per_gpu": s * o["tput_per_gpu"]} for row, o, s in zip(ladder(), own, shares, strict=True)]
    assert ask(measured, query(32))["tput_per_gpu"] == pytest.approx(0.8 * implied["tput_per_gpu"], rel=1e-3)
    assert "0.02 times what its latencies imply" in ask.warnings


def test_medians_are_carried_as_medians(ask):
    medians = [{name.replace("mean", "median"): value for name, value in row.items()} for row in ladder()]
    row = ask(medians, query(32))
    assert row["statistic"] == "median" and "these are medians" in row["notes"]
    assert row["mean_ttft_ms"] == pytest.approx(anchor(32)["mean_ttft_ms"], rel=0.15)


def test_tpot_alone_is_an_anchor(ask):
    row = ask(ladder(mean_ttft_ms=""), query(32))
    assert row["mean_tpot_ms"] == pytest.approx(anchor(32)["mean_tpot_ms"], rel=0.03)
    assert row["mean_ttft_ms"] > 0 and row["mean_ttft_ms_low"] is None and "no TTFT" in row["notes"]


def test_disaggregated_anchors_serve_only_their_kind(ask):
    roles = {"disagg": "true", "prefill_tp": 4, "prefill_num_workers": 1, "decode_num_workers": 1}
    between, wider, single = ask(
        ladder(**roles), query(32, **roles), query(64, **roles | {"decode_num_workers": 4}), query()
    )
    assert between["mean_tpot_ms"] == pytest.approx(anchor(32)["mean_tpot_ms"], rel=0.04)
    assert wider["mean_tpot_ms"] == pytest.approx(anchor(16)["mean_tpot_ms"], rel=0.1) and not wider["mean_tpot_ms_low"]
    assert "differs in disaggregated" in single["notes"]


def test_a_large_pool_is_searched_around_each_query(ask):
    spots = [{"tp": tp, "isl": isl, "osl": osl} for tp in (2, 4, 8) for isl in (256, 1024, 4096) for osl in (128, 1024)]
    concs = (1, 2, 3, 4, 6, 8, 16, 24, 32)
    rows = ask([row for spot in spots for row in ladder(concs, **spot)], *(query(12, **spot) for spot in spots[::4]))
    for row, spot in zip(rows, spots[::4], strict=True):
        assert row["mean_tpot_ms"] == pytest.approx(anchor(12, **spot)["mean_tpot_ms"], rel=0.02)


SIZES = st.sampled_from([1, 2, 7, 1024, 10**6])
SPOTS = st.fixed_dictionaries({"conc": SIZES, "isl": SIZES, "osl": SIZES, "tp": st.sampled_from([2, 3, 64])})
LATENCIES = st.sampled_from([0.001, 5, 300, 1e7])
FIGURES = st.fixed_dictionaries({"mean_tpot_ms": LATENCIES, "mean_ttft_ms": LATENCIES})


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(SPOTS, FIGURES), min_size=1, max_size=4), SPOTS, st.sampled_from(["llama8b", "gptoss", "x"]))
def test_absurd_anchors_still_give_finite_numbers(ask, measured, spot, model):
    sound = anchor(model="llama70b")  # the others may all be rejected
    rows = [query(model=model, **at) | figures for at, figures in measured]
    row, _ = ask([*rows, sound], query(model=model, **spot), query())
    if row["anchors"]:
        assert all(0 < row[name] < math.inf for name in ("mean_tpot_ms", "mean_ttft_ms", "tput_per_gpu"))
