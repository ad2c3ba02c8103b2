"""A run is a folder: the plan, each result as it finishes, logs and aggregates. This is its map."""

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from infersweep.core import stored
from infersweep.core.files import write_atomic
from infersweep.core.job import Plan
from infersweep.core.names import safe_name
from infersweep.core.result import Result


def point_stem(fingerprint: str) -> str:
    """What the names of a point's result files start with."""
    return fingerprint[:16]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def plan_file(self) -> Path:
        return self.path / "plan.json"

    @property
    def rows_file(self) -> Path:
        return self.path / "agg_bmk.json"

    @property
    def eval_rows_file(self) -> Path:
        return self.path / "agg_eval_all.json"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    def job_folder(self, job_id: str) -> Path:
        return self.path.absolute() / "jobs" / safe_name(job_id)

    def plan(self) -> Plan:
        return stored.load(self.plan_file, "plan", Plan)

    def save_plan(self, plan: Plan) -> None:
        stored.save(self.plan_file, "plan", plan)

    def result_files(self) -> list[Path]:
        return sorted((self.path / "results").glob("*.json"))

    def read_result(self, path: Path) -> Result:
        return stored.load(path, "result", Result)

    def results(self) -> list[Result]:
        """The results of the stored plan, valid or not, without those from before a recipe changed."""
        results = [self.read_result(path) for path in self.result_files()]
        if not self.plan_file.exists():
            return results
        order = {planned.fingerprint: index for index, planned in enumerate(self.plan().points)}
        current = (result for result in results if result.planned.fingerprint in order)
        return sorted(current, key=lambda result: (order[result.planned.fingerprint], result.repeat))

    def add(self, result: Result) -> None:
        """An earlier result of the same point and repeat is set aside, never lost."""
        path = self.path / "results" / safe_name(f"{point_stem(result.planned.fingerprint)}-r{result.repeat}.json")
        if path.exists():  # it stays in place until the new one is whole
            write_atomic(_superseded(path), path.read_bytes())
        stored.save(path, "result", result)

    def set_aside(self, path: Path) -> None:
        target = _superseded(path)
        target.parent.mkdir(exist_ok=True)
        path.rename(target)

    def new_boot_folder(self, job_id: str) -> Path:
        """The job's folder for its first boot, and one inside it for each later one, which keeps every log."""
        folder = self.job_folder(job_id)
        if any(folder.glob("*.log")):
            folder = first_unused(folder / f"boot-{boot}" for boot in itertools.count(2))
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def _superseded(path: Path) -> Path:
    return first_unused(path.parent / "superseded" / f"{path.stem}-{attempt}.json" for attempt in itertools.count(1))


def new_run_folder() -> Path:
    """Made at once, so that two runs that start in the same second get one each."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    Path("results").mkdir(exist_ok=True)
    while True:
        with suppress(FileExistsError):
            path = first_unused(Path("results", f"{stamp}-{n}" if n > 1 else stamp) for n in itertools.count(1))
            path.mkdir()
            return path


def first_unused(paths: Iterator[Path]) -> Path:
    return next(path for path in paths if not path.exists())
