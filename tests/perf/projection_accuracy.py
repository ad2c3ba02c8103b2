"""The projector's cross-validated errors against their targets and simple baselines. It takes a few minutes."""

import sys

import numpy as np
from scipy.optimize import nnls

from infersweep.projection.backtest import (
    HEADLINE_TASKS,
    INTERIOR,
    NEXT_TP,
    SCORED_FIGURES,
    HiddenPoint,
    backtest_scores,
    cases_of,
    score_table,
)
from infersweep.projection.constants import load_constants
from infersweep.projection.fitting.__main__ import FULL_LADDER_SOURCES, describe, fit_and_validate
from infersweep.projection.gpus import find_gpu
from infersweep.projection.models import shape_or_reason
from infersweep.projection.reading import read_anchors
from infersweep.projection.store import implied_tput_per_gpu
from infersweep.projection.types import Estimate, Projection
from tests.support import SHARED_DATA

TARGETS = dict(zip(HEADLINE_TASKS, [(1.8, 7), (4.5, 12), (5.5, 25)], strict=True))  # median TPOT and TTFT, percent


def curve_fit(shown, conc, latency, powers):
    concs, values = np.array([a.at.conc for a in shown]), np.array([getattr(a, latency) for a in shown])
    weights, _ = nnls(concs[:, None] ** np.array(powers) / values[:, None], np.ones(len(shown)))
    return weights @ conc ** np.array(powers)


def baseline(trial, at):
    """TPOT and TTFT by the simple method for each task."""
    if trial.task == INTERIOR:
        return curve_fit(trial.shown, at.conc, "tpot_ms", (0, 0.5, 1)), curve_fit(
            trial.shown, at.conc, "ttft_ms", (0, 1, 2)
        )
    anchor = next(each for each in trial.shown if each.at.conc == at.conc)
    if trial.task == NEXT_TP:
        factor = (anchor.at.layout.gpus / at.layout.gpus) ** 0.5
        return anchor.tpot_ms * factor, anchor.ttft_ms * factor
    flops = 0.2 * find_gpu(at.regime.gpu).flops(at.regime.precision) * at.layout.gpus
    extra_ms = 2e3 * shape_or_reason(*at.regime.models).active_params * (at.isl - anchor.at.isl) / flops
    return anchor.tpot_ms + (at.conc - 1) * extra_ms / at.osl, anchor.ttft_ms + 0.9 * extra_ms


def baseline_checks(anchors):
    for trial in cases_of(anchor for anchor in anchors if anchor.source in FULL_LADDER_SOURCES):
        for truth in trial.hidden if trial.task in HEADLINE_TASKS else ():
            tpot, ttft = baseline(trial, truth.at)
            figures = tpot, ttft, implied_tput_per_gpu(truth.at, ttft, tpot)
            yield HiddenPoint(trial.task, truth, Projection(*map(Estimate, figures)))


def verdicts(validated):
    scores, replayed = backtest_scores(validated.of_full_ladders()), validated.replayed
    for task, targets in TARGETS.items():
        tpot, ttft, throughput = each = [scores[task, metric] for metric in SCORED_FIGURES]
        yield f"{task}: TPOT {tpot.median:.2f}%, target {targets[0]}%", tpot.median <= targets[0]
        yield f"{task}: TTFT {ttft.median:.1f}%, target {targets[1]}%", ttft.median <= targets[1]
        yield f"{task}: throughput {throughput.median:.2f}%, target TPOT + 1", throughput.median <= tpot.median + 1
        held = [round(score.coverage, 1) for score in each]
        yield f"{task}: intervals hold {held}%, target 75% to 88%", all(75 <= share <= 88 for share in held)
    yield f"replays: {replayed.found / replayed.cases:.0%} found, target 90%", replayed.found >= 0.9 * replayed.cases
    shipped, fitted = load_constants(), validated.constants
    gap = max(np.abs(shipped.shifts[trait] - shift).max() for trait, shift in fitted.shifts.items())
    yield f"shipped factors: within {gap:.4f} of those just fitted, target 0.001", gap < 0.001


def main():
    anchors = read_anchors([SHARED_DATA / "measured" / "serving.csv.gz"]).anchors
    validated = fit_and_validate(anchors)
    print(f"{describe(validated)}\n\nBaselines\n{score_table(backtest_scores(baseline_checks(anchors)))}\n")
    judged = list(verdicts(validated))
    print("\n".join(f"{'ok  ' if met else 'MISS'} {line}" for line, met in judged))
    return not all(met for _, met in judged)


if __name__ == "__main__":
    sys.exit(main())
