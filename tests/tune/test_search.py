"""The search and the confirmation, on engines that are only arithmetic."""

import math
import shutil
from dataclasses import replace

import pytest

from infersweep.core.result import Reason
from infersweep.tune.search.baseline import establish_baseline
from infersweep.tune.search.budget import Spent, Stop, exploring_seconds
from infersweep.tune.search.confirm import search_and_confirm
from infersweep.tune.search.critic import Critic, amdahl_ceiling
from infersweep.tune.search.explore import on_plateau
from infersweep.tune.search.goal import agreement
from infersweep.tune.search.scheduler import TrialScheduler
from infersweep.tune.search.space import Family, Parameter
from infersweep.tune.search.trials import Journal, TrialResult
from tests.support.tuning_simulation import TASK, SimulatedEngine, random_search, score, tune, tuner, with_changes

pytestmark = pytest.mark.slow
CRASH = TrialResult(failure=Reason("engine_exited", "code 1"), seconds=1)
OFFLINE = with_changes(slo={}, search={"deployment_mode": "offline_throughput"})


class Exact:
    """Each switch multiplies the throughput. `twist(order, count, measurement)` may replace a run."""

    def __init__(self, twist=None, **speedups):
        self.speedups, self.twist, self.orders = speedups, twist or (lambda *_: None), []
        self.parameters = {name: Parameter(name, Family.MEMORY, (True,)) for name in speedups}

    def __call__(self, order, name, timeout_s):
        self.orders.append(order)
        tput = 100 * math.prod(self.speedups.get(name, 1) for name in order.setting)
        metrics = {"tput_per_gpu": tput, "output_tput_per_gpu": tput / 2, "duration_s": 12 * order.waves}
        metrics |= {"p99_tpot_ms": 50, "mean_tpot_ms": 40, "mean_ttft_ms": 200}
        measured = TrialResult(metrics, seconds=min(60, timeout_s), gpus=2, answers=("right",))
        return self.twist(order, len(self.orders), measured) or measured


def changed(measured, **metrics):
    return replace(measured, metrics=measured.metrics | metrics)


def confirming(order):
    return order.series.startswith("confirm")


def test_on_simulated_engines_it_ends_near_the_best_and_beats_random_search():
    ours, random = score(tuner, range(24)), score(random_search, range(24))
    assert ours.near_best >= 0.85 > random.near_best + 0.2
    assert ours.most_trials <= 80
    assert ours.recommended_breaches == 0


def test_where_nothing_matters_it_claims_no_gain():
    assert score(tuner, range(20), matter=0).claims_gain <= 0.05


def test_winners_are_combined_and_idle_flags_left_out():
    outcome, trials = tune(Exact(a=1.2, b=1.1, idle=1, slow=0.8))
    assert (outcome.verdict.status, outcome.verdict.setting) == ("confirmed_candidate", {"a": True, "b": True})
    assert outcome.verdict.contests[0].gain.median == pytest.approx(32)
    assert [len(trial.setting) for trial in trials if trial.stage == "screen"] == [1, 1, 1, 1]
    assert next(trial.setting for trial in trials if trial.stage == "combine") == {"a": True, "b": True}


def test_confirmation_alternates_on_fresh_runs():
    engine = Exact(a=1.5)
    tune(engine)
    assert ["B" if order.setting else "A" for order in engine.orders if confirming(order)] == list("ABBAAB")
    assert len({order.key for order in engine.orders}) == len(engine.orders)


def test_a_gain_that_vanishes_on_the_rerun_is_not_claimed():
    engine = Exact(lambda order, _, run: confirming(order) and changed(run, tput_per_gpu=100), a=1.5, b=1.3)
    verdict = tune(engine)[0].verdict
    assert (verdict.status, verdict.setting, len(verdict.contests)) == ("retain_confirmed_baseline", {}, 1)


def test_one_repeat_outside_the_slo_bars_a_finalist_and_the_next_gets_its_turn():
    def late(order, _, run):
        return confirming(order) and order.repeat == 2 and "a" in order.setting and changed(run, p99_tpot_ms=101)

    engine = Exact(late, a=1.5, b=1.3)
    engine.parameters["a"] = replace(engine.parameters["a"], conflicts=("b",))
    verdict = tune(engine)[0].verdict
    assert verdict.setting == {"b": True}
    assert "p99_tpot_ms 101 is over the SLO of 100" in verdict.contests[0].barred


def test_noisy_repeats_recommend_nothing():
    def shaky(order, count, run):
        return confirming(order) and changed(run, tput_per_gpu=run.metrics["tput_per_gpu"] * (1 + 0.2 * order.repeat))

    verdict = tune(Exact(shaky, a=3))[0].verdict
    assert (verdict.status, verdict.setting) == ("insufficient_optimization_evidence", None)


@pytest.mark.parametrize(("cures", "setting"), [("cure", {"cure": True}), ("nothing", None)])
def test_a_baseline_outside_its_slo_is_never_retained(cures, setting):
    engine = Exact(lambda order, _, run: cures not in order.setting and changed(run, p99_tpot_ms=150), cure=0.9, a=1)
    assert tune(engine)[0].verdict.setting == setting


def test_an_slo_whose_metric_was_not_measured_is_not_met():
    verdict = tune(Exact(a=2), with_changes(slo={"avg_power_w": 500}))[0].verdict
    assert verdict.setting is None
    assert "avg_power_w was not measured" in verdict.reason


def test_without_slos_only_the_online_mode_guards_latency():
    def engine():
        return Exact(lambda order, _, run: "a" in order.setting and changed(run, mean_ttft_ms=240), a=2)

    assert tune(engine(), with_changes(slo={}))[0].verdict.setting == {}
    assert tune(engine(), OFFLINE)[0].verdict.setting == {"a": True}


def test_a_latency_objective_may_not_give_up_throughput():
    def quicker(order, _, run):
        return order.setting and changed(run, p99_tpot_ms=50 / 1.5 ** len(order.setting))

    verdict = tune(Exact(quicker, free=1, costly=0.7), with_changes(objective={"metric": "p99_tpot_ms"}))[0].verdict
    assert verdict.setting == {"free": True}
    assert verdict.contests[0].gain.median == pytest.approx(50)


@pytest.mark.parametrize(("speedup", "once"), [(1.5, True), (1.06, False)])
def test_offline_without_slos_one_rerun_confirms_only_a_large_gain(speedup, once):
    engine = Exact(a=speedup)
    assert tune(engine, OFFLINE)[0].verdict.setting == {"a": True}
    assert (sum(map(confirming, engine.orders)) == 2) == once
    assert sum(not order.setting and not confirming(order) for order in engine.orders) == 1


def speeding_up(*factors):
    """The machine's own speed in each trial; the last lasts."""
    return lambda _, count, run: changed(
        run, tput_per_gpu=run.metrics["tput_per_gpu"] * factors[min(count, len(factors)) - 1]
    )


LOOSE = with_changes(OFFLINE, search={"max_cv_pct": 50}, budget={"trials": 4})


@pytest.mark.parametrize("factors", [(1, 3.5, 2.5, 10.5), (1, 2, 1, 3), (1, 2, 1.3, 2), (1, 2, 0.5, 1)])
def test_after_drift_one_run_a_side_confirms_nothing(factors):
    outcome, trials = tune(Exact(speeding_up(*factors), a=1), LOOSE)
    assert (outcome.verdict.status, len(trials)) == ("insufficient_optimization_evidence", 4)
    assert "4 more trials" in outcome.verdict.reason
    assert "the machine drifted" in outcome.verdict.contests[0].drift


@pytest.mark.parametrize(("speedup", "setting"), [(1, {}), (1.2, {"a": True})])
def test_after_drift_three_runs_a_side_tell_a_true_gain(speedup, setting):
    journal, switches = Journal(), {"a": speedup} | dict.fromkeys("bcdef", 0.1)
    engine = Exact(speeding_up(1, 2), **switches)
    assert tune(engine, LOOSE, journal)[0].verdict.setting is None
    verdict = tune(engine, with_changes(LOOSE, budget={"trials": 8}), journal)[0].verdict
    assert (verdict.setting, len(verdict.contests[0].candidate_runs)) == (setting, 3)


def test_a_large_budget_keeps_room_for_drift():
    engine = SimulatedEngine(3)

    def slower_at_the_end(order, *_):
        run = engine(order)
        return changed(run, tput_per_gpu=run.metrics["tput_per_gpu"] / 2) if confirming(order) else run

    slower_at_the_end.parameters = engine.parameters
    verdict = tune(slower_at_the_end, OFFLINE)[0].verdict
    assert (verdict.status, len(verdict.contests[0].candidate_runs) >= 3) == ("confirmed_candidate", True)


def test_the_sessions_repeats_bound_the_interval():
    calm, shaky = (tune(Exact(speeding_up(1, 1, late), a=2), LOOSE)[0].verdict.contests[0].gain for late in (1, 1.08))
    assert calm.low > 85 and shaky.low < 80
    # Three runs a side that agree by luck, after two of the baseline that did not.
    assert tune(Exact(speeding_up(0.7, 1), a=1.1), with_changes(budget={"trials": 9}))[0].verdict.setting == {}


@pytest.mark.parametrize("lose", [lambda path: path.write_text("{"), lambda path: shutil.rmtree(path.parent)])
def test_a_lost_trial_is_done_again_in_its_place_even_with_the_budget_spent(tmp_path, lose):
    task = with_changes(budget={"trials": 12})
    whole, trials = tune(Exact(a=1.2, b=1.1, c=1, d=1.05), task, Journal(tmp_path))
    for trial in trials:
        lose(tmp_path / trial.name / "trial.json")
        again, after = tune(engine := Exact(a=1.2, b=1.1, c=1, d=1.05), task, Journal(tmp_path))
        assert (engine.orders, after, again.verdict) == ([trial.order], trials, whole.verdict)


def test_a_short_window_is_kept_and_run_again_with_more_requests():
    _, trials = tune(Exact(a=2), with_changes(search={"window_s": 90}))
    assert [trial.metrics["duration_s"] >= 90 for trial in trials] == [False] + [True] * (len(trials) - 1)


@pytest.mark.parametrize(("max_hours", "waves"), [(3, 20), (0.25, 12)])
def test_a_fast_finalist_gets_a_whole_window_as_far_as_the_time_allows(max_hours, waves):
    def timed(order, _, run):
        duration_s = 12 * order.waves / (3.3 if order.setting else 1)
        return replace(changed(run, duration_s=duration_s), seconds=duration_s + 10)

    outcome, trials = tune(
        Exact(timed, a=3.3), with_changes(search={"window_s": 60}, budget={"max_hours": max_hours, "trials": 9})
    )
    assert outcome.verdict.status == "confirmed_candidate"
    assert {trial.order.waves for trial in trials if trial.stage == "confirm"} == {waves}


def test_the_baseline_gets_the_best_rung_inside_the_slo():
    def loaded(order, _, run):
        conc = int(order.setting["conc"])
        return changed(run, tput_per_gpu=10.0 * conc, p99_tpot_ms=5.0 * conc)

    outcome, trials = tune(Exact(loaded), with_changes(workload={"conc_sweep_concs": (4, 16, 32, 64)}))
    assert outcome.verdict.setting == {"conc": "16"}
    assert [trial.setting["conc"] for trial in trials if trial.stage == "capacity"] == ["4", "16", "32"]


@pytest.mark.parametrize(
    ("budget", "reason"),
    [
        ({"trials": 20}, "trials_exhausted"),
        ({"max_hours": 0.4}, "time_exhausted"),
        ({"gpu_hours": 0.4}, "gpu_hours_exhausted"),
    ],
)
def test_a_budget_is_hard_and_still_leaves_room_to_confirm(budget, reason):
    task = with_changes(budget=budget)
    outcome, trials = tune(SimulatedEngine(3), task)
    spent = Spent.on(trials)
    assert outcome.stop.reason == reason
    assert outcome.verdict.setting is not None
    assert spent.trials <= task.budget.trials
    assert spent.seconds <= 3600 * task.budget.max_hours
    assert spent.gpu_hours <= (task.budget.gpu_hours or math.inf)


def test_a_longer_budget_never_explores_for_less_time():
    hours = [exploring_seconds(with_changes(budget={"max_hours": h})) / 3600 for h in (2, 3, 3.5, 8, 40)]
    assert hours == pytest.approx([1.6, 2.4, 2.4, 5, 32])


def test_a_trial_that_the_budget_ends_is_run_again_after_a_resume():
    def slow(order, _, run):
        return run.seconds < 60 and TrialResult(failure=Reason("timed_out", ""), seconds=run.seconds)

    journal = Journal()
    with pytest.raises(Stop) as stopped:
        tune(Exact(slow, a=2), with_changes(budget={"max_hours": 0.01}), journal)
    assert stopped.value.reason == "time_exhausted"
    assert tune(Exact(slow, a=2), TASK, journal)[0].verdict.setting == {"a": True}


def test_a_search_cut_after_any_trial_resumes_along_the_same_path(tmp_path):
    task = with_changes(budget={"trials": 24})
    whole, trials = tune(SimulatedEngine(5), task)
    recorded = {trial.order.key: trial.measured for trial in trials}
    for cut in range(0, len(trials) + 1, 3):
        written, engine = Journal(tmp_path / str(cut)), Exact(lambda order, *_: recorded[order.key])
        engine.parameters = SimulatedEngine(5).parameters
        for trial in trials[:cut]:
            written.append(trial)
        resumed, _ = tune(engine, task, Journal(tmp_path / str(cut)))
        assert engine.orders == [trial.order for trial in trials[cut:]]
        assert resumed.verdict == whole.verdict


def test_a_failed_baseline_stops_the_session_and_is_tried_again_on_resume():
    journal = Journal()
    with pytest.raises(Stop, match="engine_exited") as stopped:
        tune(Exact(lambda *_: CRASH, a=2), TASK, journal)
    assert (stopped.value.reason, len(journal.trials)) == ("baseline_failed", 1)
    assert tune(Exact(a=1), TASK, journal)[0].verdict.status == "retain_confirmed_baseline"


def test_bad_values_in_a_row_are_told_from_a_sick_machine():
    switches = {**dict.fromkeys("abcd", 1), "good": 2}
    bad_values = Exact(lambda order, *_: set(order.setting) & set("abcd") and CRASH, **switches)
    assert tune(bad_values)[0].verdict.setting == {"good": True}
    outcome, trials = tune(Exact(lambda _, count, run: count > 2 and CRASH, **switches))
    assert (outcome.stop.reason, outcome.verdict.setting) == ("failures_exhausted", None)
    assert len(trials) <= 6


@pytest.mark.parametrize(
    ("twist", "reason"),
    [
        (lambda order, _, run: order.setting and TrialResult(failure=Reason("out_of_memory", "")), "repeated_oom"),
        (lambda order, _, run: order.setting and replace(run, signals={"temperature_c": 93}), "hardware_anomaly"),
        (lambda order, count, run: changed(run, avg_power_w=700 if count == 1 else 300), "hardware_anomaly"),
    ],
)
def test_the_watcher_stops_at_once(twist, reason):
    outcome, trials = tune(Exact(twist, **dict.fromkeys("abcdef", 1)))
    assert (outcome.stop.reason, outcome.verdict.setting) == (reason, None)
    assert not any(trial.stage == "confirm" for trial in trials)


def test_on_several_nodes_the_watcher_ignores_this_hosts_sensors():
    hot = Exact(lambda order, _, run: replace(run, signals={"temperature_c": 93}), a=2)
    assert tune(hot, with_changes(engine={"nodes": 2}))[0].verdict.setting == {"a": True}


@pytest.mark.parametrize(
    ("twist", "reason"),
    [
        (lambda _, count, run: replace(run, answers=(str(count),)), "wrong_output"),
        (lambda _, count, run: changed(run, error_rate=0.03), "error_rate"),
    ],
)
def test_an_unsound_baseline_ends_the_session(twist, reason):
    with pytest.raises(Stop) as stopped:
        tune(Exact(twist, a=2), with_changes(slo={"error_rate": 0.01}))
    assert stopped.value.reason == reason


def test_agreement_forgives_a_late_flip_but_not_other_text():
    assert agreement(["abcd", "", "wxyz"], ["abcd", "", "wxy!"]) == pytest.approx((1 + 1 + 0.75) / 3)
    assert agreement(["!!!!", ""], ["abcd", "wxyz"]) == 0


def test_the_plateau_needs_both_no_keep_and_no_gain_for_five_rounds():
    assert on_plateau([9, 0, 0.4, 0, 0, 0], keep_pct=1)
    assert not on_plateau([0] * 4, keep_pct=1)
    assert not on_plateau([0.2] * 5, keep_pct=1)
    assert not on_plateau([0, 1.5, -1.5, 0, 0], keep_pct=1)


def test_the_plateau_ends_a_search_unless_it_is_switched_off():
    roomy = with_changes(budget={"trials": 90})
    (on, few), (off, more) = (
        tune(SimulatedEngine(0, matter=0), with_changes(roomy, search={"plateau": each})) for each in (True, False)
    )
    assert (on.stop.reason == "plateau", off.stop.reason == "plateau") == (True, False)
    assert len(few) < len(more)


def test_the_critic_gives_each_of_its_verdicts():
    parameters = [
        Parameter("v", Family.MEMORY, ("q8",), needs={"fa": "on"}),
        Parameter("fa", Family.BACKEND, ("on", "off"), kernel="attention", speedup=2),
        Parameter("mixed", Family.SCHEDULING, (True,), conflicts=("v",)),
    ]
    critic = Critic(TASK, {each.name: each for each in parameters}, pitfalls=[{"mixed": True}], broken=[{"x": "1"}])
    assert (critic.review({"v": "q8"}).verdict, critic.review({"v": "q8"}).setting) == (
        "redirect",
        {"v": "q8", "fa": "on"},
    )
    assert critic.review({"mixed": True}).verdict == "advise"
    for doomed in ({"v": "q8", "fa": "off"}, {"v": "q8", "mixed": True}, {"x": "1", "fa": "on"}):
        assert critic.review(doomed).verdict == "reject"
    small = replace(critic, kernel_shares={"attention": 0.01})
    assert "gains at most 0.76%" in small.review({"fa": "on"}).reason
    runs = [
        critic,
        replace(critic, kernel_shares={"attention": 0.02}),
        replace(small, task=with_changes(search={"amdahl": False})),
    ]
    assert [each.review({"fa": "on"}).verdict for each in runs] == ["approve"] * 3
    assert amdahl_ceiling(0.9, 4) == 4


def test_a_critic_that_rejects_everything_is_a_policy_loop():
    lab = TrialScheduler(TASK, engine := Exact(a=2, b=2), Journal())
    outcome = search_and_confirm(lab, establish_baseline(lab, {}), Critic(TASK, engine.parameters, lambda _: "no room"))
    assert (outcome.stop.reason, [review.reason for review in outcome.reviews]) == ("policy_loop", ["no room"] * 2)
