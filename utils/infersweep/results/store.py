"""A run is a folder: the plan, each result as it finishes, logs and aggregates. This is its map."""

import itertools
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from infersweep.core import stored
from infersweep.core.errors import InputError, tolerating_damage
from infersweep.core.files import write_atomic, write_json
from infersweep.core.job import Plan
from infersweep.core.messages import warn
from infersweep.core.names import first_unused, safe_name
from infersweep.core.result import Result
from infersweep.formats.artifacts import EVAL_ROWS_FILE, ROWS_FILE, ROWS_FILES
from infersweep.formats.fields import Json
from infersweep.formats.point_fields import work_in
from infersweep.formats.result_file import read_result, write_result

PLAN_FILE = "plan.json"
PROJECTED_FILE = "projected.json"
_RESULT_NAME = re.compile(r"[0-9a-f]{16}-r\d+(-\d+)?\.json")


def point_stem(fingerprint: str) -> str:
    """What the names of a point's result files start with."""
    return fingerprint[:16]


def _leave_out(_: Path, error: InputError) -> None:
    warn(f"{error}; it is left out, and `run --resume` measures its point again")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def plan_file(self) -> Path:
        return self.path / PLAN_FILE

    @property
    def rows_file(self) -> Path:
        return self.path / ROWS_FILE

    @property
    def rows_files(self) -> list[Path]:
        """One for each kind of work."""
        return [self.path / name for name in ROWS_FILES.values()]

    def write_rows(self, rows: Sequence[Json]) -> None:
        """Sort rows into their files. `agg_bmk.json` is there even without any."""
        for work, name in ROWS_FILES.items():
            if (own := [row for row in rows if work_in(row) is work]) or name == ROWS_FILE:
                write_json(self.path / name, own)
            else:
                (self.path / name).unlink(missing_ok=True)

    @property
    def eval_rows_file(self) -> Path:
        return self.path / EVAL_ROWS_FILE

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

    def _read_each(self, paths: Iterable[Path], damaged: Callable[[Path, InputError], None]) -> Iterator[Result]:
        """A damaged file costs only itself, and somebody else's file is none of our business."""

        def note(path: Path, error: InputError) -> None:
            if _RESULT_NAME.fullmatch(path.name):
                damaged(path, error)

        for path in paths:
            with tolerating_damage(partial(note, path)):
                yield read_result(path)

    def all_results(self, damaged: Callable[[Path, InputError], None] = _leave_out) -> list[Result]:
        return list(self._read_each(self.result_files(), damaged))

    def superseded_results(self) -> list[Result]:
        paths = (self.path / "results" / "superseded").glob("*.json")
        return sorted(self._read_each(paths, lambda *_: None), key=lambda result: result.finished_at, reverse=True)

    def readable_plan(self) -> Plan | None:
        """None where there is none, or it is damaged: each result holds its own point."""
        if self.plan_file.exists():
            with tolerating_damage(lambda error: warn(f"{error}; going by the results alone")):
                return self.plan()
        return None

    def results(self) -> list[Result]:
        """The results of the stored plan, valid or not, without those from before a recipe changed."""
        results = self.all_results()
        if not (plan := self.readable_plan()):
            return results
        order = {planned.fingerprint: index for index, planned in enumerate(plan.points)}
        current = (result for result in results if result.planned.fingerprint in order)
        return sorted(current, key=lambda result: (order[result.planned.fingerprint], result.repeat))

    def _path_of(self, result: Result) -> Path:
        return self.path / "results" / safe_name(f"{point_stem(result.planned.fingerprint)}-r{result.repeat}.json")

    def add(self, result: Result) -> None:
        """An earlier result of the same point and repeat is set aside, never lost."""
        path = self._path_of(result)
        if path.exists():  # it stays in place until the new one is whole
            write_atomic(self._superseded(path), path.read_bytes())
        write_result(path, result)

    def add_superseded(self, result: Result) -> None:
        write_result(self._superseded(self._path_of(result)), result)

    def set_aside(self, path: Path) -> None:
        target = self._superseded(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)

    def _superseded(self, path: Path) -> Path:
        folder = self.path / "results" / "superseded"
        return first_unused(folder / f"{path.stem}-{attempt}.json" for attempt in itertools.count(1))

    def new_boot_folder(self, job_id: str) -> Path:
        """The job's folder for its first boot, and one inside it for each later one, which keeps every log."""
        folder = self.job_folder(job_id)
        if any(folder.glob("*.log")):
            folder = first_unused(folder / f"boot-{boot}" for boot in itertools.count(2))
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def new_run_folder() -> Path:
    """Made at once, so that two runs that start in the same second get one each."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    Path("results").mkdir(exist_ok=True)
    while True:
        with suppress(FileExistsError):
            path = first_unused(Path("results", f"{stamp}-{n}" if n > 1 else stamp) for n in itertools.count(1))
            path.mkdir()
            return path
