import numpy as np
import pytest

from infersweep.projection.backtest import HEADLINE_TASKS, NEXT_TP, backtest_scores, cases_of, hidden_points, posed
from infersweep.projection.constants import load_constants, save_constants
from infersweep.projection.projector import project
from infersweep.projection.reading import read_anchors
from tests.support import shared
from tests.support.projections import ladder, write_csv

pytestmark = pytest.mark.slow


def test_fitting_leaves_a_pair_out_and_its_constants_survive_a_file(tmp_path):
    from infersweep.projection.fitting.__main__ import describe, fit_and_validate
    from infersweep.projection.fitting.validation import fit

    def anchors(slowdown):
        pairs = [{"hardware": "h200"}, {"hardware": "mi300x", "slowdown": slowdown}]
        rows = [row for pair in pairs for tp in (2, 4) for row in ladder((4, 8, 16, 32), tp=tp, **pair)]
        return read_anchors([write_csv(tmp_path / "made-up.csv", rows)]).anchors

    usual, slow = (fit(each, cases_of(each), without="llama70b on mi300x") for each in (anchors(1), anchors(2)))
    assert np.array_equal(usual.shifts["all"], slow.shifts["all"])
    assert np.array_equal(usual.forests["tp"].value, slow.forests["tp"].value)

    validated = fit_and_validate(anchors(1.2), progress=lambda line: None)
    assert backtest_scores(validated.of_full_ladders())[NEXT_TP, "TPOT"].median < 7
    assert "Replayed sweeps" in describe(validated)
    save_constants(validated.constants, tmp_path / "constants.json")
    both = validated.constants, load_constants(tmp_path / "constants.json")
    fitted, stored = ([each.tpot_ms.value for each in project(*posed(cases_of(anchors(1))), constants=c)] for c in both)
    assert stored == pytest.approx(fitted, rel=0.005)


def test_the_shipped_constants_still_suit_the_model():
    """They were fitted on these very ladders, so this guards against drift; the benchmark cross-validates."""
    anchors = [
        a for a in read_anchors([shared("measured/serving.csv.gz")]).anchors if a.source in ("infx-db", "nv-lab")
    ]
    trials = [trial for trial in cases_of(anchors) if trial.task in HEADLINE_TASKS]
    scores = backtest_scores(hidden_points(trials, project(*posed(trials))))
    for task, tpot, ttft in zip(HEADLINE_TASKS, (1.5, 2.5, 4.5), (6, 10, 20), strict=True):
        assert scores[task, "TPOT"].median < tpot and scores[task, "TTFT"].median < ttft
        assert scores[task, "TPOT"].coverage > 75
