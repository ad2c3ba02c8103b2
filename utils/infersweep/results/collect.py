"""From artifacts to `agg_bmk.json` and its siblings: one row a point, held against the plan where there is one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from infersweep.core import stored
from infersweep.core.errors import Fault, InfersweepError, InputError, UsageError
from infersweep.core.files import read_json, write_json
from infersweep.core.job import Plan
from infersweep.core.messages import count, warn
from infersweep.core.names import RUN_STATS_FILE
from infersweep.core.outputs import refuse_to_replace
from infersweep.core.repository import Repository
from infersweep.core.result import Result
from infersweep.results.aggregate import Row, Shortfall, aggregate, objections, shortfalls
from infersweep.results.artifacts import ALL_ROWS_FILE, Artifacts
from infersweep.results.evals.folder import META_FILE
from infersweep.results.evals.gate import Thresholds
from infersweep.results.evals.rows import eval_rows, rows_of_folder
from infersweep.results.reading.records import Record, record_of
from infersweep.results.reading.sources import of_rows
from infersweep.results.run_stats import Clusters, JobRecord, run_stats
from infersweep.results.store import RunFolder, point_stem


@dataclass
class Collected:
    plan: Plan | None = None
    rows: list[Row] = field(default_factory=list)
    eval_rows: list[Row] = field(default_factory=list)
    results: dict[Path, Result] = field(default_factory=dict)  # those that count, by file, without their raw part
    jobs: list[JobRecord] = field(default_factory=list)
    shortfalls: list[Shortfall] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)  # files that could not be read, and rows that are invalid

    @property
    def problems(self) -> list[str]:
        return [*map(str, self.shortfalls), *map(str, self.faults)]

    @contextmanager
    def tolerating(self) -> Iterator[None]:
        """One bad file is named, and costs no other its place."""
        try:
            yield
        except InputError as error:
            self.faults += error.faults

    def refuse_to_lose(self, out: Path) -> None:
        """Only an earlier collection is replaced, and only by one that has all its points, with as many repeats."""
        folder, now = RunFolder(out), cache(lambda: _measurements([*self.rows, *self.eval_rows], out))
        refuse_to_replace(out / RUN_STATS_FILE, "a collection's job counts", _is_run_stats)
        for path in (folder.rows_file, folder.eval_rows_file, out / ALL_ROWS_FILE):
            refuse_to_replace(path, "an earlier collection", self._is_earlier)
            if path.is_file() and path.stat().st_size and (lost := _measurements(_rows_in(path), path) - now()):
                what = f"{count(lost.total(), 'measurement')} that these artifacts lack"
                raise UsageError(f"{path} has {what}; choose another --out, or remove the file")

    def _is_earlier(self, path: Path) -> bool:
        """A run's own rows have the same name, but no sibling with all rows. Writing them again loses nothing."""
        earlier = of_rows(_rows_in(path), str(path))
        if (path.parent / ALL_ROWS_FILE).is_file():
            return True
        now = of_rows([*self.rows, *self.eval_rows])
        same = {row.key for row in earlier.records} <= {row.key for row in now.records}
        return same and {*map(repr, earlier.scores)} <= {*map(repr, now.scores)}

    def write(self, out: Path, clusters: Clusters) -> None:
        """A dashboard takes each element of a `results_*` artifact for a benchmark, so there an eval is nested."""
        folder = RunFolder(out)
        if self.rows:
            write_json(folder.rows_file, self.rows)
        if self.eval_rows:
            write_json(folder.eval_rows_file, self.eval_rows)
        if self.rows or self.eval_rows:
            write_json(out / ALL_ROWS_FILE, [*self.rows, *({"eval": row} for row in self.eval_rows)])
        write_json(out / RUN_STATS_FILE, run_stats(self.jobs, clusters))


def _rows_in(path: Path) -> list[Row]:
    content = read_json(path)
    rows = content if isinstance(content, list) else [content]
    return [row.get("eval", row) if isinstance(row, dict) else row for row in rows]


def _measurements(rows: Iterable[Row], origin: Path) -> Counter[object]:
    """How many valid repeats each point has."""
    loaded = of_rows(rows, str(origin))
    found = Counter[object]((score.identity, score.task) for score in loaded.scores if score.score is not None)
    for record in (record for record in loaded.records if record.valid):
        found[record.identity, record.config_key] += len(record.repeats("tput_per_gpu")) or 1
    return found


def _is_run_stats(path: Path) -> bool:
    stats = read_json(path)
    return isinstance(stats, dict) and all(isinstance(each, dict) and "n_success" in each for each in stats.values())


def require_none(problems: Sequence[object]) -> None:
    if problems:
        raise InfersweepError(
            "\n  ".join([f"{count(len(problems), 'result')} missing or invalid:", *map(str, problems)])
        )


def _joined_plan(collected: Collected, files: Iterable[Path]) -> Plan | None:
    plans = []
    for path in {path.read_bytes(): path for path in files}.values():
        with collected.tolerating():
            plans.append(stored.load(path, "plan", Plan))
    jobs = {job.id: job for plan in plans for job in plan.jobs}
    return Plan(tuple(jobs.values()), min(plan.repeats for plan in plans)) if plans else None


def _best_copies(collected: Collected, files: Iterable[Path], require_power: bool) -> dict[Path, Result]:
    """Of several attempts at one repeat, the newest that settles it, else the newest valid one, else the newest."""
    copies = []
    for path in files:
        with collected.tolerating():
            copies.append((path, stored.load(path, "result", Result)))
    copies.sort(key=lambda copy: (not objections(copy[1], require_power), copy[1].valid, copy[1].finished_at))
    return dict({result.key: (path, result) for path, result in copies}.values())


def _add_results(collected: Collected, found: Artifacts, require_power: bool) -> None:
    """A point at a time, so that only one point's per-request data is ever in memory."""
    plan = collected.plan
    points = dict.fromkeys(point_stem(planned.fingerprint) for planned in plan.points) if plan else found.results
    for point in points:
        best = _best_copies(collected, found.results.get(point, ()), require_power)
        collected.rows += aggregate(best.values())
        collected.eval_rows += eval_rows(best.values())
        collected.results |= {path: replace(result, raw=None, launch=None) for path, result in best.items()}
    results = collected.results.values()
    unplanned = [Shortfall(result.planned, result.repeat, result.reasons) for result in results if not result.valid]
    collected.shortfalls = shortfalls(plan, results, require_power) if plan else unplanned


def _warn_of_retries(left_out: int, noun: str) -> None:
    if left_out:
        warn(f"left out {count(left_out, noun)} whose point was measured more than once")


def _add_scores(collected: Collected, folders: Sequence[Path]) -> None:
    """Scores without stored results, as InferenceX's are. One under its threshold keeps its row, marked."""
    thresholds = Thresholds.of(Repository())
    attempts = []
    for folder in folders:
        with collected.tolerating():
            job = stored.digest(read_json(folder / META_FILE))
            attempts += [((job, row["conc"], row["task"]), row) for row in rows_of_folder(folder, thresholds)]
    # A retry on another machine has another artifact name. lm-eval puts the time into its file's name.
    newest = dict(sorted(attempts, key=lambda attempt: Path(attempt[1]["source"]).name))
    _warn_of_retries(len(attempts) - len(newest), "eval row")
    collected.eval_rows += [row for point, row in attempts if newest[point] is row]


def _record(row: object, path: Path) -> Record:
    """Rows are passed on as they are, so the figure that every reader of them divides or rounds must be a number."""
    if not isinstance(row, dict):
        raise InputError(Fault(path, None, f"holds {str(row)[:40]!r} where a result row should be"))
    record = record_of(row, str(path))
    if "tput_per_gpu" in row and "tput_per_gpu" not in record.metrics and record.valid:
        raise InputError(Fault(path, None, f"tput_per_gpu is {str(row['tput_per_gpu'])[:40]!r}, which is no number"))
    return record


def records_in(collected: Collected, files: Iterable[Path]) -> Iterator[Record]:
    for path in files:
        with collected.tolerating():
            content = read_json(path)
            for row in content if isinstance(content, list) else [content]:
                with collected.tolerating():
                    yield _record(row, path)


def _add_rows(collected: Collected, files: Iterable[Path]) -> None:
    """Rows without stored results, as InferenceX's are. A retry on another machine has another artifact name."""
    have = {result.planned.fingerprint for result in collected.results.values()}
    best: dict[object, Record] = {}
    retried = 0
    for record in records_in(collected, files):
        if record.fingerprint in have:
            continue
        recipe = str(record.row.get("recipe_fingerprint"))
        point = record.fingerprint or (record.identity, record.variant, record.image, recipe)
        if (other := best.setdefault(point, record)) is not record:
            retried += other.row != record.row
            best[point] = max(record, other, key=lambda each: (each.valid, each.date))
    _warn_of_retries(retried, "row")
    collected.rows += [record.row for record in best.values() if record.valid]
    settled = {record.fingerprint for record in best.values() if record.valid}
    collected.shortfalls = [each for each in collected.shortfalls if each.planned.fingerprint not in settled]
    collected.faults += [Fault(each.origin, None, "; ".join(each.reasons)) for each in best.values() if not each.valid]


def collect(found: Artifacts, require_power: bool = False) -> Collected:
    collected = Collected()
    collected.plan = _joined_plan(collected, found.plans)
    _add_results(collected, found, require_power)
    if not (collected.plan and found.results):
        _add_rows(collected, found.rows)
    if not found.results:
        _add_scores(collected, found.evals)
    for path in found.job_records:
        with collected.tolerating():
            collected.jobs.append(stored.load(path, "job-record", JobRecord))
    collected.jobs = collected.jobs or found.jobs_by_name()
    return collected
