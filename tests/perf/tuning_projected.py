"""The search that projects first, beside booting every candidate, on engines simulated from published ladders."""

import argparse
import sys
from pathlib import Path
from statistics import fmean, median

from tests.support import SHARED_DATA
from tests.support.measured_engines import CANDIDATES, MeasuredEngine, ending_of, read_series


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SHARED_DATA / "measured/serving.csv.gz")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=5, help="for each series")
    flags = parser.parse_args()
    series = read_series(flags.data)
    engines = [MeasuredEngine(each, seed) for each in series for seed in range(flags.first, flags.first + flags.seeds)]
    endings = list(map(ending_of, engines))
    near = fmean(each.near_best for each in endings)
    everything, search, baseline, confirmation = (
        fmean(getattr(each, name) for each in endings) for name in ("booting_all", "search", "baseline", "confirmation")
    )
    print(f"{len(engines)} engines from {len(series)} series, each with {CANDIDATES} candidates")
    print(f"within 3% of the best: {near:.1%} (target: 90%)")
    print(f"GPU-hours booting all: {everything:.1f}")
    print(f"anchors and finalists: {search:.2f}, {everything / search:.1f} times fewer (target: 8; aim: 12.5)")
    whole = search + baseline + confirmation
    print(f"the baseline: {baseline:.2f}; the A/B: {confirmation:.2f}; in all {everything / whole:.1f} times fewer")
    print(f"median error on the finalists: {median(error for each in endings for error in each.errors):.1%}")
    return near < 0.9 or everything / search < 8


if __name__ == "__main__":
    sys.exit(main())
