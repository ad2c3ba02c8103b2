"""The tuner beside random search, on simulated engines drawn afresh for each seed."""

import argparse
import sys

from tests.support.tuning_simulation import random_search, score, tuner


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=200)
    flags = parser.parse_args()
    seeds = range(flags.first, flags.first + flags.seeds)
    (ours, ours_idle), (random, random_idle) = (
        (score(method, seeds), score(method, seeds, matter=0)) for method in (tuner, random_search)
    )
    breaches = ours.recommended_breaches + ours_idle.recommended_breaches
    rows = [
        ("within 3% of the best that reliably meets the SLO", ours.near_best, random.near_best, ".1%", "90% or more"),
        (
            "within 3% of the best, however near the SLO",
            ours.near_best_at_the_edge,
            random.near_best_at_the_edge,
            ".1%",
            "",
        ),
        ("claims a gain where nothing matters", ours_idle.claims_gain, random_idle.claims_gain, ".1%", "5% or less"),
        ("recommends what failed the SLO in a run", breaches, random.recommended_breaches, "d", "0"),
        ("most trials", max(ours.most_trials, ours_idle.most_trials), random.most_trials, "d", "80 or less"),
        ("mean trials", ours.mean_trials, random.mean_trials, ".1f", ""),
        ("mean trials where nothing matters", ours_idle.mean_trials, random_idle.mean_trials, ".1f", ""),
    ]
    print(f"{f'{len(seeds)} seeds':<52}{'tuner':>8}{'random':>8}  target")
    for name, first, second, form, target in rows:
        print(f"{name:<52}{first:>8{form}}{second:>8{form}}  {target}")
    most_trials = max(ours.most_trials, ours_idle.most_trials)
    return ours.near_best < 0.9 or ours_idle.claims_gain > 0.05 or breaches > 0 or most_trials > 80


if __name__ == "__main__":
    sys.exit(main())
