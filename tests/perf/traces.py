"""Replaying traces: how closely requests keep their schedule, and what a long trace costs. It wants two idle cores."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from infersweep.formats.request_traces import read_request_trace
from tests.perf.load import report
from tests.support import INFERSWEEP, SHARED_DATA
from tests.support.paced import build_paced_server, paced_server

AZURE, SPEED = SHARED_DATA / "traffic/AzureLLMInferenceTrace_code.csv.gz", 60


def bench(url, path, *flags):
    """Return the raw result, the CPU seconds, and the most megabytes that a process held."""
    argv = [*INFERSWEEP, "bench", "--base-url", url, "--prompt-format", "ids", "--dataset-path", str(path), *flags]
    child = subprocess.Popen([*argv, "--result-filename", "r.json", "--disable-tqdm"], stdout=subprocess.DEVNULL)
    usage = os.wait4(child.pid, 0)[2]
    (path := Path("r.json")).rename(kept := path.with_suffix(".kept"))
    return json.loads(kept.read_text()), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def schedule(url):
    raw, _, _ = bench(url, AZURE, "--time-scale", str(SPEED), "--save-detailed")
    yield report(
        "Azure trace: requests that did not complete", len(list(read_request_trace(AZURE))) - raw["completed"], 0
    )
    lags_ms = 1000 * np.array(raw["infersweep"]["per_request"]["send_lag_s"])
    yield report(f"at {SPEED} times its speed, p99 of the time behind schedule, ms", np.quantile(lags_ms, 0.99), 5)


def long_trace(url):
    """Each is read and checked whole, and its first five seconds are sent."""
    costs, chance = [], random.Random(0)
    for requests in (100_000, 1_000_000):
        with (path := Path(f"{requests}.csv")).open("w") as file:
            print("Timestamp,Request tokens,Response tokens", file=file)
            file.writelines(
                f"{n / 20},{chance.randrange(1, 4000)},{chance.randrange(1, 50)}\n" for n in range(requests)
            )
        costs.append(bench(url, path, "--duration", "5")[1:])
    yield report("a million requests: CPU seconds", costs[1][0])
    yield report("a million requests: MB", costs[1][1], 500)
    yield report("their CPU over that of a tenth", costs[1][0] / costs[0][0], 10)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        paced_server(build_paced_server(folder), ttft_ms=20, tpot_ms=5) as server,
    ):
        os.chdir(folder)
        return all([*schedule(server.url), *long_trace(server.url)])


if __name__ == "__main__":
    sys.exit(not main())
