"""`run --frontier-only`, replayed on published sweeps that have several layouts: what it saves, and what it loses.

A point costs twelve waves at its own latencies, and a ladder one boot.
"""

import sys

import numpy as np

from infersweep.core.summary import request_seconds
from infersweep.projection.pruning import best_throughput, figures_on_curve, why_needless
from infersweep.projection.reading import read_anchors
from infersweep.projection.store import ladders_of
from infersweep.results.frontier import pareto
from infersweep.results.points import group
from tests.support import SHARED_DATA
from tests.support.measured_engines import BOOT_S


def sweeps(source):
    anchors = [
        each for each in read_anchors([SHARED_DATA / "measured/serving.csv.gz"]).anchors if each.source == source
    ]
    for members in group(anchors, lambda each: (each.at.regime, each.at.spot[1:3], each.at.build)).values():
        if len(ladders := ladders_of(members)) > 1:
            yield sorted(ladders, key=lambda ladder: ladder[0].at.layout.gpus)


def cost(points, boot_s):
    ladders = {each.at.layout: each.at.layout.gpus for each in points}
    waves = (
        12 * request_seconds(each.at.osl, each.ttft_ms / 1000, each.tpot_ms / 1000) * each.at.layout.gpus
        for each in points
    )
    return sum(waves) + boot_s * sum(ladders.values())


def loss(everything, measured):
    whole, found = (pareto(map(figures_on_curve, points), lambda pair: pair) for points in (everything, measured))
    return max(1 - best_throughput(found, interactivity) / throughput for interactivity, throughput in whole)


def judge(source):
    rows = []
    for ladders in sweeps(source):
        everything, measured = [each for ladder in ladders for each in ladder], []
        for point in everything:
            measured += [] if why_needless(point.at, measured) else [point]
        ideal = pareto(everything, figures_on_curve)
        sides = (everything, measured, ideal)
        rows.append(
            [
                loss(everything, measured),
                *map(len, sides),
                *(cost(side, boot_s) for boot_s in (BOOT_S, 0) for side in sides),
            ]
        )
    losses, totals = np.array(rows)[:, 0], np.array(rows)[:, 1:].sum(axis=0).reshape(3, 3)
    print(f"{source}: {len(rows)} series of {totals[0, 0]:.0f} points")
    for name, (whole, measured, ideal) in zip(("points", "cost", "cost without boots"), totals, strict=True):
        print(f"{name}: {1 - measured / whole:.1%} saved, of {1 - ideal / whole:.1%} that lie behind the frontier")
    kept, saved = (losses <= 0.02).mean(), 1 - totals[2, 1] / totals[2, 0]
    print(f"{kept:.1%} of the series lose at most 2% at any interactivity; the worst loses {losses.max():.1%}")
    met = saved >= 0.2 and kept >= 0.9
    print(f"a fifth of the measuring saved, and nine series of ten kept: {'met' if met else 'MISSED'}")
    return met


if __name__ == "__main__":
    sys.exit(not all([judge("infx-db"), judge("nv-lab")]))
