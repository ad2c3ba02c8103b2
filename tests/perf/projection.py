"""10,000 queries through the whole `infersweep project` command, on one store and as independent cases."""

import itertools
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.support import infersweep
from tests.support.projections import ladder, parse_csv, query, write_csv

QUERIES, TARGET_S = 10_000, 5
MODELS, GPUS = ("llama70b", "qwen3-32b", "gptoss", "minimaxm2.5"), ("h200", "b200", "mi355x")


def one_store(draw):
    """Twelve regimes of 72 anchors each, and no two queries alike."""
    setups = [{"model": model, "hardware": gpu} for model, gpu in itertools.product(MODELS, GPUS)]
    spots = [{"tp": tp, "isl": isl} for tp in (2, 4, 8) for isl in (512, 1024, 4096, 8192)]
    anchors = [row for setup in setups for spot in spots for row in ladder((2, 4, 8, 16, 32, 64), **setup, **spot)]
    sizes = ({"tp": draw.choice((4, 8)), "isl": draw.randint(256, 8192)} for _ in range(QUERIES))
    return anchors, [query(draw.randint(1, 128), **draw.choice(setups), **each) for each in sizes]


def cases(draw, models=MODELS, gpus=GPUS):
    """2,500 cases of three anchors and four queries."""
    setups = [
        {"case": case, "model": draw.choice(models), "hardware": draw.choice(gpus)} for case in range(QUERIES // 4)
    ]
    steps = ({"conc": 8}, {"conc": 32}, {"tp": 8}, {"isl": 8192})
    anchors = [row for setup in setups for row in ladder(slowdown=draw.uniform(0.8, 1.2), **setup)]
    return anchors, [query(**setup, **step) for setup in setups for step in steps]


def seconds(folder, anchors, queries):
    files = ["--anchors", write_csv(folder / "a.csv", anchors), "--queries", write_csv(folder / "q.csv", queries)]
    start = time.perf_counter()
    infersweep("project", *files, "--out", folder / "out.csv")
    elapsed = time.perf_counter() - start
    assert sum(bool(row["anchors"]) for row in parse_csv((folder / "out.csv").read_text())) == QUERIES
    return elapsed


def main():
    draw = random.Random(0)
    inputs = {"one store": one_store(draw), "cases": cases(draw), "cases of unknown models": cases(draw, ["in-house"])}
    inputs["cases of unknown models and GPUs"] = cases(draw, ["in-house"], ["xpu"])
    with tempfile.TemporaryDirectory() as folder:
        times = {name: seconds(Path(folder), *files) for name, files in inputs.items()}
    for name, elapsed in times.items():
        print(f"{QUERIES:,} queries, {name}: {elapsed:.1f} s (target: under {TARGET_S} s)")
    return max(times.values()) >= TARGET_S


if __name__ == "__main__":
    sys.exit(main())
