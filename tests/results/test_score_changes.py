import random

import pytest

from infersweep.core.summary import ResultSet
from infersweep.formats.row_files import read_rows
from infersweep.report.comparison import comparison_blocks
from infersweep.report.document import as_text
from infersweep.results.compare import compare


def scored(*scores, samples=1319, conc=64):
    row = {"model_prefix": "toy", "hw": "h100", "framework": "vllm", "precision": "fp8", "conc": conc, "n_eff": samples}
    return read_rows([row | {"tp": tp, "task": "gsm8k", "score": each} for tp, each in enumerate(scores, start=1)])


@pytest.mark.parametrize(
    ("before", "after", "samples", "verdict"),
    [
        (1.0, 0.9, 1319, "worse"),
        (1.0, 0.9, 100, "worse"),
        (1.0, 0.9, 10, "cannot tell"),
        (0.95, 0.945, 1319, "unchanged"),
        (1.0, 1.0, 10, "unchanged"),
        (0.8, 0.9, 1319, "better"),
    ],
)
def test_a_score_is_held_against_the_luck_of_its_sample(before, after, samples, verdict):
    comparison = compare(scored(before, samples=samples), scored(after, samples=samples, conc=128))
    assert [change.verdict for change in comparison.scores] == [verdict]
    assert comparison.regressed == (verdict == "worse") and verdict in as_text(comparison_blocks(comparison))


def test_luck_alone_seldom_fails_a_sweep_of_many_evals():
    rng = random.Random(1)

    def sweep():
        return scored(*(sum(rng.random() < 0.9 for _ in range(200)) / 200 for _ in range(10)), samples=200)

    assert sum(compare(sweep(), sweep()).regressed for _ in range(200)) <= 10
    assert not compare(ResultSet(), sweep()).scores
