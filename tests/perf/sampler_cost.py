"""What power sampling costs on a real NVIDIA GPU: the engine's speed, and the wait after each point.

    python -m tests.perf.sampler_cost

It needs torch. The load is many tiny kernels a step, which is the kind that a busy driver would slow most.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from infersweep.core.point import Deployment, Parallelism, Point
from infersweep.core.workloads import FixedLength
from infersweep.formats.power_logs import NodeLog
from infersweep.gpu.devices import require_gpus
from infersweep.gpu.sampler import sampler_argv
from infersweep.sweep.power import audit_power
from tests.support.stored_runs import measured
from tests.support.telemetry import raw_result

MOST_SLOWDOWN = 0.01
MAX_WAIT_S = 0.3
PAIRS = 30
POINT = Point(Deployment("", "", "", "", "", Parallelism()), FixedLength(1, 1), 1, "", 1, "")


def step_times(seconds):
    vector, stamps = torch.zeros(1024, device="cuda"), [time.perf_counter()]
    while stamps[-1] - stamps[0] < seconds:
        for _ in range(200):
            vector.add_(1)
        torch.cuda.synchronize()
        stamps.append(time.perf_counter())
    return np.diff(stamps)


def slowdown(sampler):
    """Mean step time with the sampler running over that with it suspended, less 1, and the standard error of that."""
    ratios = []
    for _ in range(PAIRS):
        sampler.suspend()
        without = step_times(0.5).mean()
        sampler.resume()
        ratios.append(step_times(0.5).mean() / without - 1)
    return np.mean(ratios), np.std(ratios, ddof=1) / np.sqrt(PAIRS)


def audit_wait_s(log, seconds):
    start = time.time()
    step_times(seconds)
    end = time.time()
    telemetry = (NodeLog("", log),)
    if not (
        audit := audit_power(POINT, measured(raw_result(start, end - start)), telemetry, log.parent, "point")
    ).valid:
        sys.exit(audit.explanation)
    return time.time() - end


def main():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "gpu_metrics.csv")
        with psutil.Popen(sampler_argv(log, require_gpus().devices[:1])) as sampler:
            try:
                step_times(3)
                sampler.cpu_percent()
                waits = [audit_wait_s(log, 0.5 + 0.013 * turn) for turn in range(12)]
                cpu_percent = sampler.cpu_percent()
                slower, error = slowdown(sampler)
            finally:
                sampler.kill()
    print(f"steps slower by {slower:+.2%}, standard error {error:.2%} (target: at most {MOST_SLOWDOWN:.0%})")
    print(f"audit of a point: mean {np.mean(waits):.2f} s, longest {max(waits):.2f} s (target: {MAX_WAIT_S} s)")
    print(f"sampler: {cpu_percent:.1f}% of a core")
    sys.exit(int(slower > MOST_SLOWDOWN or max(waits) > MAX_WAIT_S))


if __name__ == "__main__":
    main()
