"""History and the report at scale, through the real command and a real Chromium."""

import random
import sys
import tempfile
import time
from pathlib import Path

from infersweep.formats.results_csv import flat_csv, flatten
from infersweep.formats.row_files import read_rows
from tests.support import infersweep
from tests.support.browser import chromium, drawn
from tests.support.rows import row, save

HARDWARE = ("h100", "h200", "b200", "mi300x", "mi355x")
STATISTICS = ("mean", "median", "std", "p90", "p99", "p99.9")


def full_rows(number):
    """Rows with all of InferenceX's fields and our spread: 2,000 points of one model and workload, day after day."""
    generator = random.Random(0)
    for place in range(number):
        point, day = place % 2000, place // 2000
        made = row(
            1 + point % 50 * 4, generator.uniform(0.8, 1.2), hw=HARDWARE[point // 400], tp=2 ** (point // 50 % 4)
        )
        names = (
            f"{statistic}_{name}" for statistic in STATISTICS for name in ("ttft", "tpot", "intvty", "itl", "e2el")
        )
        made = {name: generator.random() for name in names} | made | {"framework": ("vllm", "sglang")[point // 200 % 2]}
        repeats = {name: [made[name] * x for x in (0.99, 1, 1.01)] for name in ("tput_per_gpu", "median_tpot")}
        ours = {"valid": True, "command": f"serve --tp {made['tp']}" + " --flag value" * 20, "repeats": repeats}
        yield made | {"infersweep": ours | {"finished_at": f"{2026 + day // 12}-{1 + day % 12:02}-01T00:00:00Z"}}


def wide_csv(path, number):
    """Every column that we export. The first day's lines stand for every day's, under other dates."""
    header, *lines = flat_csv(list(map(flatten, read_rows(full_rows(2000)).summaries))).splitlines(keepends=True)
    days = ("".join(lines).replace("2026-01-01", f"{2026 + day}-01-01") for day in range(number // len(lines)))
    path.write_text(header + "".join(days))
    return path


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        many, some = (save(folder / f"{number}.json", list(full_rows(number))) for number in (100_000, 10_000))
        table = wide_csv(folder / "wide.csv", 100_000)
        figures = [
            ("100,000 rows into history", timed(lambda: infersweep("history", "add", folder / "h.db", many)), 20),
            ("as many from a CSV", timed(lambda: infersweep("history", "add", folder / "c.db", table)), 20),
            ("a report of 10,000 points built", timed(lambda: infersweep("report", some, "-o", folder / "r.html")), 5),
        ]
        with chromium() as browser:
            page = browser.new_page()
            seconds = timed(lambda: (page.goto((folder / "r.html").as_uri()), drawn(page)))
            assert "10,000 points" in page.inner_text("#scope")
        figures.append(("that report drawn, all points at once", seconds, 3))
    for what, seconds, target in figures:
        print(f"{what}: {seconds:.1f} s (target: under {target} s)")
    return int(any(seconds >= target for _, seconds, target in figures))


if __name__ == "__main__":
    sys.exit(main())
