"""How long --help takes on each command, as a whole process. Run as `python -m tests.perf.help`."""

import subprocess
import sys
import time

from tests.support import INFERSWEEP
from tests.support.commands import all_commands

TARGET_S = 0.3


def seconds(path):
    started = time.perf_counter()
    subprocess.run([*INFERSWEEP, *path, "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main():
    times = {path: min(seconds(path) for _ in range(3)) for path in all_commands()}
    slowest = max(times, key=times.get)
    print(f"slowest of {len(times)} commands: `{' '.join(slowest)}`, {times[slowest]:.2f} s (target: under {TARGET_S})")
    return times[slowest] >= TARGET_S


if __name__ == "__main__":
    sys.exit(main())
