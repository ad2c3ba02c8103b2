"""The harness's own time a point: a whole `infersweep run`, less engine boot, warm-up and measuring.

Run as `python -m tests.perf.overhead`. Engine shutdown is left in, so the figure is an upper bound.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.paced import build_paced_server
from tests.support.sweeps import results_of, run_toy, toy_config, toy_repository

TARGET_S = 1.0
CONCS = [4, 8, 16, 32]
LOAD = {"load": {"requests-per-conc": 10, "warmups-per-conc": 0}}


def own_seconds_a_point(root, out):
    started = time.perf_counter()
    run_toy(root, out=out)
    wall = time.perf_counter() - started
    engine = sum(result["seconds"]["boot"] + result["raw"]["duration"] for result in results_of(root / out))
    return (wall - engine) / len(CONCS)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        configs = {"toy": toy_config(CONCS, isl=1024, osl=64)}
        root = toy_repository(Path(scratch), build_paced_server(scratch), configs, [LOAD])
        own = statistics.median(own_seconds_a_point(root, f"out{run}") for run in range(5))
    print(f"{own:.2f} s a point over a {len(CONCS)}-point run, start-up and report included (target: under {TARGET_S})")
    return own >= TARGET_S


if __name__ == "__main__":
    sys.exit(main())
