"""`tune plan` and `tune moe` on real vLLM.

    python -m tests.perf.real_moe --model FOLDER --out /tmp/real-moe

It needs `vllm` on PATH and one GPU, and takes about a quarter of an hour. The weights are random, so the folder needs
only a tokenizer and the config of a model with experts, in a shape for which vLLM ships no tiles.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import yaml

RECIPE = {"flags": {"--load-format": "dummy"}, "load": {"prompt-format": "ids"}}
TASK = {
    "engine": {"framework": "vllm"},
    "workload": {"isl": 2048, "osl": 128, "conc": 64},
    "slo": {"p99_ttft_ms": 10_000},
    "objective": {"metric": "tput_per_gpu"},
    "search": {"window_s": 8, "min_waves": 40, "min_agreement_pct": 0},  # random weights leave every logit a near tie
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    task = TASK | {"model": {"path": options.model}}
    (options.out / "benchmarks").mkdir(parents=True, exist_ok=True)
    (options.out / "benchmarks/dummy.yaml").write_text(yaml.safe_dump(RECIPE))
    (options.out / "task.yaml").write_text(yaml.safe_dump(task))
    tune = [sys.executable, "-m", "infersweep", "tune"]
    subprocess.run([*tune, "plan", "task.yaml"], cwd=options.out, check=True)
    flags = ["--search-minutes", "3", "--out", "moe", "--yes", "--resume"]
    return subprocess.run([*tune, "moe", "task.yaml", *flags], cwd=options.out).returncode


if __name__ == "__main__":
    sys.exit(main())
