"""`capacity` on simulated queues whose capacity follows from Erlang's formulas, over 20 seeds each.

Run it as `python -m tests.perf.capacity [FIRST_SEED]`.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from tests.support.queues import Queue

SEEDS = 20
QUEUES = {
    "1 server, constant service": Queue(1, 0.05, False, 0.25),
    "the same, a tight limit": Queue(1, 0.05, False, 0.06),
    "the same, no limit but stability": Queue(1, 0.05, False, 600),
    "1 server, random service": Queue(1, 0.02, True, 0.25),
    "8 servers, random service": Queue(8, 0.2, True, 0.25),
    "64 servers, 5 s a request": Queue(64, 5, True, 1.5),
}


def main(first=0):
    print(f"{'':34}{'within 5%':>10}{'over 5%':>9}{'median':>8}{'worst':>8}{'highest':>9}{'held':>6}{'minutes':>9}")
    met = True
    with ProcessPoolExecutor() as pool:
        for name, queue in QUEUES.items():
            found, seconds = zip(*pool.map(queue.search, range(first, first + SEEDS)), strict=True)
            errors = np.array([(each.rate or 0) / queue.capacity - 1 for each in found])
            within, over = (np.abs(errors) <= 0.05).sum(), (errors > 0.05).sum()
            held = sum(each.interval.holds(queue.capacity) for each in found)
            spread = f"{np.median(errors):+8.1%}{errors.min():+8.1%}{errors.max():+9.1%}"
            print(f"{name:34}{within:10}{over:9}{spread}{held:6}{np.median(seconds) / 60:9.1f}")
            met &= within >= 0.9 * SEEDS and not over
    print(f"within 5% in nine runs of ten, and over 5% above in none: {'met' if met else 'MISSED'}")
    return met


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
