import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from infersweep.results.frontier import pareto, throughput_at
from infersweep.results.significance import (
    Noise,
    change_of,
    history_noise,
    holm,
    log_ratio,
    repeat_noise,
    scatter_noise,
)
from tests.perf.compare_rates import false_alarms, losses_found

BEFORE, AFTER = [100, 103, 98], [106, 110, 105]


def estimate_change(before, after, noise=None):
    return change_of(log_ratio(before, after), noise or repeat_noise(before, after), 1 / len(before) + 1 / len(after))


def test_the_interval_is_students_on_logarithms():
    expected = stats.ttest_ind([*map(math.log, AFTER)], [*map(math.log, BEFORE)])
    change = estimate_change(BEFORE, AFTER)
    assert (change.low, change.high) == pytest.approx([math.expm1(end) for end in expected.confidence_interval()])
    assert change.p_value == pytest.approx(expected.pvalue)


def test_a_verdict_follows_the_metric_s_direction():
    doubled = estimate_change([100], [200], Noise(0.02**2))
    assert (doubled.verdict(0.02), doubled.verdict(0.02, higher_is_better=False)) == ("better", "worse")


def test_equal_means_are_unchanged_only_if_the_repeats_agree():
    assert estimate_change([100, 100, 100], [100, 100, 100]).verdict(0.02) == "unchanged"
    assert estimate_change([80, 100, 120], [120, 100, 80]).verdict(0.02) == "cannot tell"


def test_steps_in_a_history_are_not_noise():
    generator = random.Random(0)
    values = [level * generator.lognormvariate(0, 0.01) for level in [100] * 100 + [110] * 100 + [300] * 100]
    assert history_noise(values).share == pytest.approx(0.01, rel=0.15)
    assert history_noise([100, 40, 110, 111]) is None


def test_a_change_that_grows_along_a_ladder_is_not_scatter():
    generator = random.Random(0)
    ratios = [0.05 * place + generator.gauss(0, 0.01 * math.sqrt(2)) for place in range(500)]
    assert scatter_noise(ratios).share == pytest.approx(0.01, rel=0.15)


def test_holm_stops_at_the_first_test_that_fails():
    assert holm([0.04, 0.01, 0.03, 0.015], 0.05) == [False, True, False, True]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))))
def test_the_frontier_is_what_nothing_beats(points):
    unbeaten = {p for p in points if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points)}
    assert pareto(points, key=lambda point: point) == sorted(unbeaten)


def test_a_frontier_is_interpolated_and_never_extended():
    curve = [(10, 400), (40, 100)]
    assert [throughput_at(curve, x) for x in (9, 10, 20, 40, 41)] == [None, 400, pytest.approx(200), 100, None]


@pytest.mark.slow
def test_unchanged_sweeps_of_200_points_are_rarely_flagged():
    assert false_alarms(100) < 0.05


@pytest.mark.slow
def test_one_loss_of_5_percent_among_200_points_is_found():
    assert losses_found(60) >= 0.95
