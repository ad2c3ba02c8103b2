"""The search that projects first, on engines that are only arithmetic."""

from dataclasses import replace
from statistics import fmean

import pytest

from infersweep.core.point import Parallelism
from infersweep.core.result import Reason
from infersweep.tune.search.trials import TrialResult
from tests.support import shared
from tests.support.measured_engines import MeasuredEngine, ending_of, read_series

pytestmark = pytest.mark.slow

ABOUT = {
    "model": "llama70b",
    "hardware": "h200",
    "framework": "vllm",
    "precision": "fp8",
    "spec": "none",
    "isl": 1024,
    "osl": 1024,
}
# Half the GPUs are not twice as slow, so the smaller layout wins wherever it keeps the SLO.
TABLE = {
    (Parallelism(tp), conc): ((8 + conc / 8) * (8 / tp) ** 0.6, 100 + 2 * conc)
    for tp in (8, 4)
    for conc in (4, 8, 16, 32, 64)
}


def test_anchors_take_the_small_layout_and_only_finalists_boot():
    engine = MeasuredEngine((ABOUT, TABLE), 0)
    outcome, trials = engine.tune()
    anchors, finalists = ([each for each in trials if each.stage == stage] for stage in ("anchor", "screen"))
    assert [each.measured.gpus for each in anchors[:3]] == [4, 4, 4]
    assert 1 <= len(finalists) <= 6
    assert list(trials[0].measured.rungs)[:2] == [4, 8]  # the baseline's loads share a boot too
    record = outcome.projection
    assert (record.candidates, record.anchors, record.finalists) == (60, len(anchors), len(finalists))
    assert record.gpu_hours == pytest.approx(
        sum(each.measured.seconds * each.measured.gpus for each in anchors + finalists) / 3600
    )
    assert all(run.stage == "confirm" for contest in outcome.verdict.contests for run in contest.candidate_runs)


def test_the_ab_has_enough_requests_for_a_faster_finalist_to_fill_its_window():
    class Timed(MeasuredEngine):
        def __call__(self, order, *args):
            run = super().__call__(order, *args)
            wave_s = 3 if "--backend" in order.setting else 12
            length = {"duration_s": order.waves * wave_s}
            rungs = {conc: metrics | length for conc, metrics in run.rungs.items()}
            return replace(run, metrics=run.metrics | length, rungs=rungs)

    engine = Timed((ABOUT, TABLE), 0)
    contest = engine.tune()[0].verdict.contests[-1]
    assert "--backend" in contest.candidate
    assert min(run.metrics["duration_s"] for run in contest.candidate_runs) >= engine.task.search.window_s


def test_it_ends_near_the_best():
    assert sum(ending_of(MeasuredEngine((ABOUT, TABLE), seed)).near_best for seed in range(10)) >= 9


@pytest.mark.parametrize("defect", [{"failure": Reason("engine_exited", "code 1")}, {"answers": ("wrong",)}])
def test_a_regime_whose_anchor_is_unsound_is_never_booted(defect):
    class Broken(MeasuredEngine):
        def __call__(self, order, *args):
            run = super().__call__(order, *args)
            return replace(run, **defect) if order.setting.get("--backend") == "a" else run

    engine = Broken((ABOUT, TABLE), 0)
    engine.effects["a"] = (-1, 0)
    assert [each.stage for each in engine.tune()[1] if each.setting.get("--backend") == "a"] == ["anchor"]


def test_on_published_ladders_it_ends_near_the_best_for_far_fewer_gpu_hours():
    endings = [ending_of(MeasuredEngine(each, 0)) for each in read_series(shared("measured/serving.csv.gz"))]
    assert fmean(each.near_best for each in endings) >= 0.9
    assert sum(each.booting_all for each in endings) > 8 * sum(each.search for each in endings)


def test_anchors_that_crash_in_a_row_do_not_end_the_search():
    class Crashing(MeasuredEngine):
        def __call__(self, order, *args):
            if order.setting.get("--backend") in ("x", "y", "z"):
                return TrialResult(failure=Reason("engine_exited", "code 1"), seconds=5)
            return super().__call__(order, *args)

    engine = Crashing((ABOUT, TABLE), 0)
    engine.effects |= {"a": (-0.5, 0)} | dict.fromkeys("xyz", (0, 0))
    engine.launches += [(layout, name, False) for layout in engine.layouts for name in "xyz"]
    assert engine.tune()[0].verdict.setting["--backend"] == "a"
