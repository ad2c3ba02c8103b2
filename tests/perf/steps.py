"""Steps in a history: how often one is seen where nothing changed, and how many published ones are found."""

import math

from infersweep.results.loading import load
from infersweep.results.trends import THROUGHPUT, trends
from tests.results.test_steps import false_step_share
from tests.support import SHARED_DATA

if __name__ == "__main__":
    for noise in (0.003, 0.01, 0.02, 0.03, 0.05):
        print(f"noise {noise:.1%}: a false step in {false_step_share(noise, 500):.1%} of the histories")
    found = trends(load(SHARED_DATA / "measured/serving.csv.gz").summaries)
    moves = [[run.moves[THROUGHPUT] for run in trend.samples[1:]] for trend in found]
    moved = [each for each in moves if any(abs(math.log1p(move.change)) >= math.log(1.1) for move in each)]
    stepped = sum(any(move.is_step for move in each) for each in moved)
    print(f"{stepped} of {len(moved)} trends with a move of 10% show a step")
