"""`infersweep collect` on 20,000 results: ours, held against their plan, and InferenceX's rows."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import orjson

from infersweep.core import stored
from infersweep.core.job import Plan
from infersweep.core.launch import Server
from infersweep.formats.agg_row import result_row
from infersweep.formats.result_file import result_json
from tests.support import INFERSWEEP
from tests.support.launches import job_of, point_of
from tests.support.stored_runs import RAW, result_of, store

JOBS, LADDER = 4000, (4, 8, 16, 32, 64)
SECONDS, MIB = 10, 1024
STATISTICS = ("mean", "median", "std", "p90", "p99", "p99.9")
LATENCIES = {f"{stat}_{name}_ms": 12.3456789 for stat in STATISTICS for name in ("ttft", "tpot", "itl", "e2el")}
SERVER = Server("server", ("vllm", "serve", *(f"--flag-number-{n}" for n in range(30))), {"NAME": "value"}, gpus=1)


def job(number):
    made = job_of(
        SERVER, points=[point_of(conc=conc, model_prefix=f"m{number}") for conc in LADDER], job_id=f"j{number}"
    )
    points = tuple(replace(each, fingerprint=stored.digest([number, each.point.conc])) for each in made.points)
    return replace(made, points=points)


def result(job, planned):
    lengths = {name: [1000] * 10 * planned.point.conc for name in ("input_lens", "output_lens")}
    raw = RAW | LATENCIES | lengths | {"max_concurrency": planned.point.conc, "model_id": "org/tiny"}
    return result_of(planned, raw=raw, launch=job.launch)


def write(path, content):
    """As the real writer, without its fsync."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(orjson.dumps(content, option=orjson.OPT_INDENT_2))


def write_artifacts(folder):
    plan = Plan(tuple(map(job, range(JOBS))))
    store(folder / "ours/sweep-plan", plan)
    for each in plan.jobs:
        for planned in each.points:
            made, name = result(each, planned), planned.fingerprint[:16]
            write(folder / f"ours/measured_{each.id}_1/results/{name}-r0.json", result_json(made))
            row = {key: value for key, value in result_row(made).items() if key != "infersweep"}
            write(folder / f"theirs/bmk_{name}_conc{planned.point.conc}_h100_0/agg_{name}.json", row)


def cost(folder):
    start = time.perf_counter()
    out = folder.with_name(f"{folder.name}-out")
    process = subprocess.Popen([*INFERSWEEP, "collect", folder.name, "--out", out], cwd=folder.parent)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0 and len(orjson.loads((out / "agg_bmk.json").read_bytes())) == JOBS * len(LADDER)
    print(f"{folder.name}: {usage.ru_utime:.1f} s of user time, {usage.ru_stime:.1f} s of system time")
    return seconds, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as text:
        write_artifacts(Path(text))
        os.sync()  # or the command's own fsync would wait for these files too
        figures = {name: cost(Path(text, name)) for name in ("ours", "theirs")}
    for name, (seconds, mib) in figures.items():
        print(f"{name}: {seconds:.1f} s, target {SECONDS}; {mib:.0f} MiB, target {MIB}")
    sys.exit(any(seconds > SECONDS or mib > MIB for seconds, mib in figures.values()))


if __name__ == "__main__":
    main()
