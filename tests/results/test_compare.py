import json
import random

import pytest

from infersweep.formats.row_files import read_rows
from infersweep.report.comparison import comparison_blocks
from infersweep.results.compare import compare
from infersweep.results.loading import load
from infersweep.results.points import reconcile
from tests.support import infersweep
from tests.support.rows import invalid, ladder, load_shape, noisy_sweep, row, save


def judge(before, after, history=(), **options):
    return compare(read_rows(before), read_rows(after), read_rows(history).summaries, **options)


def verdicts(*sides, **options):
    return [point.verdict for point in judge(*sides, **options).points]


def daily(speeds, **fields):
    return [row(speed=s, ours={"finished_at": f"2026-01-{day:02}"}, **fields) for day, s in enumerate(speeds, start=1)]


@pytest.mark.parametrize(
    ("speed", "verdict"), [(1, "unchanged"), (1.03, "cannot tell"), (1.2, "better"), (0.9, "worse")]
)
def test_single_runs_are_judged_by_the_noise_floor_whatever_the_image(speed, verdict):
    assert verdicts([row()], [row(speed=speed, image="example/engine:2", hw="cluster:h200-lab")]) == [verdict]


def test_a_stated_noise_floor_replaces_ours():
    assert verdicts([row()], [row(speed=0.9)], noise=0.1) == ["cannot tell"]


def test_history_tells_the_noise_where_there_are_no_repeats():
    steady, jumpy = daily([1, 1.002, 0.999, 1.001] * 3), daily([1, 1.08, 0.95, 1.05] * 3)
    [point] = judge([row()], [row(speed=0.97)], steady).points
    assert (point.verdict, point.lead.basis) == ("worse", "history")
    assert verdicts([row()], [row(speed=0.9)], jumpy) == ["cannot tell"]


def test_repeats_come_before_history():
    repeated = row(ours={"repeats": {"tput_per_gpu": [200, 230, 260]}})
    [point] = judge([repeated], [row(speed=0.9)], daily([1, 1.001] * 4)).points
    assert (point.findings["throughput"].verdict, point.findings["throughput"].basis) == ("cannot tell", "repeats")


def test_a_noisy_sweep_without_repeats_raises_the_floor_and_still_finds_a_collapse():
    generator = random.Random(1)
    before, after = (noisy_sweep(generator, 80, 1, 0.05, speeds) for speeds in ({}, {5: 0.5}))
    comparison = judge(before, after)
    assert (comparison.counts["worse"], comparison.counts["better"]) == (1, 0)
    assert comparison.points[5].lead.basis == "scatter"


@pytest.mark.parametrize(("points", "lost"), [(12, (0, 3, 6)), (16, (1, 4, 7, 10, 13)), (40, range(0, 40, 2))])
def test_losses_scattered_over_a_sweep_of_single_runs_do_not_pass_for_its_noise(points, lost):
    generator = random.Random(2)
    before, after = (noisy_sweep(generator, points, 1, 0.005, speeds) for speeds in ({}, dict.fromkeys(lost, 0.9)))
    assert verdicts(before, after) == ["worse" if place in lost else "unchanged" for place in range(points)]


@pytest.mark.parametrize(("speed", "shifts"), [(0.95, ["worse"]), (1.05, ["better"]), (0.975, []), (0.8, [])])
def test_a_series_that_moved_together_gets_the_verdict_that_no_point_can_prove(speed, shifts):
    concs = range(1, 9)
    comparison = judge(ladder(concs), ladder(concs, speed=speed))
    assert [shift.verdict for shift in comparison.shifts] == shifts
    assert comparison.regressed == (speed in (0.95, 0.8))
    assert ("1 series worse as a whole" in comparison_blocks(comparison)[0]) == (shifts == ["worse"])


def test_repeats_may_be_files_of_any_name_in_a_folder(tmp_path):
    for side, level in (("a", 1), ("b", 0.97)):
        for number, speed in enumerate((0.999, 1, 1.001)):
            save(tmp_path / side / f"run{number}.json", ladder(speed=level * speed))
    points = compare(load(tmp_path / "a"), load(tmp_path / "b")).points
    assert [(point.verdict, point.lead.basis) for point in points] == [("worse", "repeats")] * 3


def test_a_name_matches_in_either_unicode_form():
    before, after = ([row(infmax_model_prefix=name, hw=name)] for name in ("caf\u00e9", "CAFE\u0301"))
    assert verdicts(before, after) == ["unchanged"]


def test_the_interval_of_a_frontier_holds_the_truth_without_being_idly_wide():
    def sweep(generator):
        return [row(2**power, generator.lognormvariate(0, 0.015)) for power in range(8)]

    generator = random.Random(0)
    changes = [judge(sweep(generator), sweep(generator)).frontiers[0].change for _ in range(150)]
    assert 0.92 <= sum(change.low < 0 < change.high for change in changes) / 150 < 1


def test_the_baseline_is_each_points_newest_valid_row():
    past = [*daily([0.5, 1]), invalid(4) | {"date": "2026-02-01"}]
    assert verdicts(past[::-1], [row()]) == ["unchanged"]


def test_two_configs_of_one_identity_are_kept_apart():
    def pair(first, second):
        return [row(speed=first, ours={"config_key": "plain"}), row(speed=second, ours={"config_key": "tuned"})]

    assert verdicts(pair(1, 2), pair(1, 1.5)[::-1]) == ["unchanged", "worse"]
    assert verdicts(pair(1, 2), pair(1, 2)[:1]) == ["unchanged"]
    dated = [each | {"date": f"2026-01-0{day}"} for day, each in enumerate(pair(1, 2), start=1)]
    assert verdicts(dated, [row(ours={"config_key": "third"})]) == []


@pytest.mark.parametrize(
    "slower", [{"median_ttft": 0.3}, {"p99_ttft": 1.5}, {"p99_tpot": 0.05}, {"median_e2el": 14}], ids=str
)
def test_no_gain_in_throughput_makes_up_for_a_slower_latency(slower):
    assert verdicts([row()], [row(speed=1.08, **slower)]) == ["worse"]


def test_one_short_stall_in_a_tail_is_no_regression():
    assert verdicts([row(p99_ttft=0.006)], [row(p99_ttft=0.06)]) == ["unchanged"]


@pytest.mark.parametrize(
    ("figure", "factor", "title"), [("median_tpot", 1.06, "tok/s/user"), ("median_ttft", 1.3, "TTFT")]
)
def test_a_latency_that_is_a_little_worse_on_every_point_fails_the_gate(tmp_path, figure, factor, title):
    rows = ladder(range(1, 7))
    before = save(tmp_path / "a.json", rows)
    after = save(tmp_path / "b.json", [each | {figure: each[figure] * factor} for each in rows])
    text = " ".join(infersweep("compare", before, after, "--fail-on-regression", expect=1).stdout.split())
    assert "1 series worse as a whole" in text
    assert f"vllm fp8 6 {title} " in text


def test_a_throughput_that_vanished_is_not_unchanged():
    assert verdicts([row()], [row(tput_per_gpu=None)]) == ["cannot tell"]


def test_a_mean_is_never_compared_with_a_median():
    before = row(median_tpot=None, mean_tpot=0.02)
    [point] = judge([before], [row(mean_tpot=0.02)]).points
    assert (point.findings["interactivity"].metric, point.verdict) == ("mean_intvty", "unchanged")


def test_a_point_that_turned_invalid_is_a_regression_and_a_projection_is_nothing():
    comparison = judge(ladder((4, 8)), [invalid(4), row(8, speed=0.1, ours={"projected": True})])
    assert comparison.regressed
    assert [each.key.conc for each in comparison.broken + comparison.only_before] == [4, 8]


def measured(**changes):
    ours = {"load": load_shape(), "environment": {"hardware": "NVIDIA H200"}, "method_version": 1}
    return ladder(ours=ours | changes)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"load": load_shape(request_rate=5)}, "request rate (closed loop before, 5 now)"),
        ({"load": load_shape(prefix_len=200)}, "prefix len (0 before, 200 now)"),
        ({"load": load_shape(range_ratio=1)}, "range ratio (0.8 before, 1 now)"),
        ({"load": {}, "prompts": {"input_bounds": [512, 1024], "prefix_len": 0}}, "range ratio (0.8 before, 0.5 now)"),
        ({"environment": {"hardware": "NVIDIA H200 NVL"}}, "device (h200 before, h200 nvl now)"),
        ({"environment": {"hardware": "NVIDIA H100 80GB HBM3"}}, "hardware (h200 before, h100 now)"),
        ({"method_version": 2}, "method version (1 before, 2 now)"),
    ],
)
def test_another_load_gpu_or_method_is_not_compared_and_the_field_is_named(changes, named):
    comparison = judge(measured(), measured(**changes))
    assert not (comparison.checked or comparison.frontiers)
    assert named in comparison.caveats[0]


def test_burstiness_counts_only_in_an_open_loop():
    assert len(verdicts(measured(), measured(load=load_shape(burstiness=2)))) == 3
    assert not verdicts(*(measured(load=load_shape(request_rate=5, burstiness=b)) for b in (1, 2)))


def test_each_load_and_method_finds_its_own_baseline():
    open_loop = {"load": load_shape(request_rate=5), "method_version": 1}
    before = [*measured(), *ladder(speed=0.1, ours=open_loop), *ladder(speed=2, ours={"method_version": 2})]
    sides = [read_rows(rows) for rows in (before, [*measured(), *ladder(speed=0.1, ours=open_loop)])]
    reconcile(sides[0].summaries)
    assert compare(*sides).counts == {"unchanged": 6}


def test_an_unknown_load_is_matched_with_a_caveat_and_never_with_two_loads():
    for known in (measured(), measured(load=load_shape(request_rate=5))):
        [caveat] = judge(ladder(), known).caveats
        assert caveat.startswith("3 points whose load is unknown")
    assert not verdicts(ladder(), [each for rate in (1, 5) for each in measured(load=load_shape(request_rate=rate))])
    assert not judge(ladder(), ladder()).caveats


@pytest.mark.parametrize(
    ("field", "values"),
    [("mtp", ("off", "on")), ("kv_dtype", ("bf16", "fp8")), ("max_num_seqs", (64, 128)), ("eager", (None, True))],
)
def test_any_field_that_tells_two_rows_apart_keeps_them_apart(field, values):
    def pair(*speeds):
        return [row(speed=speed, **{field: value}) for speed, value in zip(speeds, values, strict=True)]

    assert sorted(verdicts(pair(1, 2), pair(1, 1.4)[::-1])) == ["unchanged", "worse"]
    assert verdicts(pair(1, 2), pair(1, 2)[1:]) == ["unchanged"]


def test_fields_that_count_or_keep_track_leave_repeats_together():
    def repeats(first, level):
        return [row(speed=level + n / 1000, run_id=first + n, qps=1.234 + n, total_tokens=n) for n in range(3)]

    [point] = judge(repeats(10, 1), repeats(20, 0.97)).points
    assert (point.verdict, point.lead.basis) == ("worse", "repeats")


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        (ladder(hw="rtx-4090"), ladder(hw="rtx-5090"), "hardware (rtx4090 before, rtx5090 now)"),
        (measured(), measured(load=load_shape(request_rate=5)), "request rate"),
        ([row()], [{k: None if type(v) is float else v for k, v in row().items()} | {"mean_itl": 1}], "no figure"),
    ],
)
def test_a_gate_that_compared_nothing_fails_and_says_why(tmp_path, before, after, named):
    sides = save(tmp_path / "a.json", before), save(tmp_path / "b.json", after)
    assert named in infersweep("compare", *sides, "--fail-on-regression", expect=1).stderr


def test_frontiers_are_compared_at_equal_interactivity_with_no_point_in_common():
    def curve(scale, concs, **fields):
        return [row(c, median_tpot=c / 1000, tput_per_gpu=scale * c, **fields) for c in concs]

    comparison = judge(curve(10, concs=(4, 16, 64)), curve(12, concs=(8, 32, 128), tp=8))
    [frontier] = comparison.frontiers
    assert not comparison.points
    assert frontier.changes == pytest.approx([0.2] * 9)
    assert (frontier.steps[0][0], frontier.steps[-1][0]) == pytest.approx((1000 / 64, 1000 / 8))


@pytest.mark.slow
def test_the_command_reports_and_gates(tmp_path):
    before = save(tmp_path / "a.json", ladder((2, 4, 8)))
    after = save(tmp_path / "b.json", [row(4), row(8, speed=0.8), row(16)])
    text = infersweep("compare", before, after).stdout
    assert "2 points compared: 1 worse, 0 better, 0 cannot tell, 1 unchanged" in text
    assert "assumed noise of 1.5%" in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 80
    found = json.loads(infersweep("compare", before, after, "--json", "--fail-on-regression", expect=1).stdout)
    assert [[point["conc"] for point in found[side]] for side in ("only_before", "only_after")] == [[2], [16]]
    low, high = found["points"][1]["throughput"]["interval"]
    assert low < -0.2 < high < 0
    infersweep("compare", before, after, "--conc", 4, "--fail-on-regression")
    assert (
        "nothing was checked"
        in infersweep("compare", before, after, "--conc=16", "--fail-on-regression", expect=1).stderr
    )
