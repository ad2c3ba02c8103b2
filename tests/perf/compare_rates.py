"""How often `compare` cries wolf, and how often it finds one point's 5% loss, in seeded 200-point sweeps."""

import random
import sys

from infersweep.formats.row_files import read_rows
from infersweep.results.compare import compare
from tests.support.rows import noisy_sweep


def _simulate(seed, speeds=None, **sweep):
    generator, sweep = random.Random(seed), sweep | {"tails": True}
    return compare(
        read_rows(noisy_sweep(generator, **sweep)), read_rows(noisy_sweep(generator, speeds=speeds, **sweep))
    )


def false_alarms(sweeps, **sweep):
    """The share of unchanged sweeps in which any point or series is called better or worse."""
    found = (_simulate(seed, **sweep) for seed in range(sweeps))
    return sum(bool(each.counts["worse"] or each.counts["better"] or each.shifts) for each in found) / sweeps


def losses_found(sweeps, **sweep):
    """The share of sweeps in which the one point that lost 5% is called worse on throughput itself."""
    firsts = (_simulate(-1 - seed, speeds={0: 0.95}, **sweep).points[0] for seed in range(sweeps))
    return sum(point.findings["throughput"].verdict == "worse" for point in firsts) / sweeps


def main(sweeps=400):
    uneven = [0.01 * random.Random(place).lognormvariate(0, 0.7) for place in range(200)]
    alarms = {
        "1% noise, three repeats": false_alarms(sweeps),
        "noise from 0.1% to 5% by point, three repeats": false_alarms(sweeps, noise=uneven),
        "4% noise, no repeats": false_alarms(sweeps, noise=0.04, repeats=1),
    }
    for name, share in alarms.items():
        print(f"unchanged sweeps flagged, {name}: {share:.1%} (target: under 5%)")
    small = {
        "8 points of uneven noise, three repeats": false_alarms(sweeps, points=8, noise=uneven),
        "6 points, 1.5% noise, no repeats": false_alarms(sweeps, points=6, noise=0.015, repeats=1),
        "12 points, 4% noise, no repeats": false_alarms(sweeps, points=12, noise=0.04, repeats=1),
    }
    for name, share in small.items():
        print(f"unchanged small sweeps flagged, {name}: {share:.1%} (no target)")
    found = losses_found(sweeps)
    print(f"one point's 5% loss found, 1% noise, three repeats: {found:.1%} (target: 95% or more)")
    return int(max(alarms.values()) >= 0.05 or found < 0.95)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
