"""The matrix of InferenceX's master files: its speed against a plain YAML load, and its growth at tenfold size."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import INFERSWEEP, SHARED_DATA

CONFIGS = SHARED_DATA / "inferencex" / "configs"
MASTERS = [CONFIGS / "nvidia-master.yaml", CONFIGS / "amd-master.yaml"]
PLAIN_LOAD = "import sys, yaml\nfor name in sys.argv[1:]: yaml.safe_load(open(name))"
ROUNDS = 3


def cost(argv):
    """The least seconds and peak MiB of a whole process."""
    rounds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, argv
        rounds.append((time.perf_counter() - start, usage.ru_maxrss / 1024))
    return min(rounds)


def matrix(files):
    return [*INFERSWEEP, "matrix", "full-sweep", "--runner-config", CONFIGS / "runners.yaml", "--config-files", *files]


def tenfold(path, folder):
    """Every config ten times, under new keys."""
    copies = (re.sub(r"(?m)^(\w\S*)(?=:)", rf"\1-{copy}", path.read_text()) for copy in range(10))
    (folder / path.name).write_text("\n".join(copies))
    return folder / path.name


def main():
    if not CONFIGS.exists():
        sys.exit(f"needs InferenceX's configs in {CONFIGS}")
    plain_s, _ = cost([sys.executable, "-c", PLAIN_LOAD, *MASTERS])
    seconds, mib = cost(matrix(MASTERS))
    with tempfile.TemporaryDirectory() as folder:
        large_s, large_mib = cost(matrix([tenfold(path, Path(folder)) for path in MASTERS]))
    figures = [
        (f"time against yaml.safe_load ({seconds:.2f} s, {plain_s:.2f} s)", seconds / plain_s, 0.85),
        (f"time at ten times the configs ({large_s:.2f} s)", large_s / seconds, 10),
        (f"memory at ten times the configs ({large_mib:.0f} MiB, {mib:.0f} MiB)", large_mib / mib, 10),
    ]
    for name, ratio, target in figures:
        print(f"{name}: {ratio:.2f}, target {target}")
    sys.exit(any(ratio > target for _, ratio, target in figures))


if __name__ == "__main__":
    main()
