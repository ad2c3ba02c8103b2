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
from infersweep.core.outputs import refuse_to_replace
from infersweep.core.repository import Repository
from infersweep.core.result import Measurement, Result
from infersweep.core.summary import Shortfall, Summary
from infersweep.formats.agg_row import read_passed_on, row_hash, row_of
from infersweep.formats.artifacts import ALL_ROWS_FILE, RUN_STATS_FILE, jobs_behind
from infersweep.formats.eval_folder import META_FILE
from infersweep.formats.eval_result import Thresholds
from infersweep.formats.eval_row import eval_rows, newest_attempts, rows_of_folder
from infersweep.formats.fields import Json
from infersweep.formats.result_file import read_result
from infersweep.formats.row_files import all_rows, collected_rows, read_rows
from infersweep.formats.run_stats import Clusters, JobRecord, is_run_stats, run_stats
from infersweep.results.discover import Artifacts
from infersweep.results.store import RunFolder, point_stem
from infersweep.results.summaries import aggregate, objections, shortfalls


@dataclass
class Collected:
    plan: Plan | None = None
    rows: list[Json] = field(default_factory=list)
    eval_rows: list[Json] = field(default_factory=list)
    results: dict[Path, Result] = field(default_factory=dict)  # those that count, by file, with their verdicts alone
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
        refuse_to_replace(out / RUN_STATS_FILE, "a collection's job counts", lambda path: is_run_stats(read_json(path)))
        for path in (*folder.rows_files, folder.eval_rows_file, out / ALL_ROWS_FILE):
            refuse_to_replace(path, "an earlier collection", self._is_earlier)
            if path.is_file() and path.stat().st_size and (lost := _measurements(collected_rows(path), path) - now()):
                what = f"{count(lost.total(), 'measurement')} that these artifacts lack"
                raise UsageError(f"{path} has {what}; choose another --out, or remove the file")

    def _is_earlier(self, path: Path) -> bool:
        """A run's own rows have the same name, but no sibling with all rows. Writing them again loses nothing."""
        earlier = read_rows(collected_rows(path), str(path))
        if (path.parent / ALL_ROWS_FILE).is_file():
            return True
        now = read_rows([*self.rows, *self.eval_rows])
        same = {*map(row_hash, earlier.summaries)} <= {*map(row_hash, now.summaries)}
        return same and {*map(repr, earlier.scores)} <= {*map(repr, now.scores)}

    def write(self, out: Path, clusters: Clusters) -> None:
        folder = RunFolder(out)
        if self.rows:
            folder.write_rows(self.rows)
        if self.eval_rows:
            write_json(folder.eval_rows_file, self.eval_rows)
        if self.rows or self.eval_rows:
            write_json(out / ALL_ROWS_FILE, all_rows(self.rows, self.eval_rows))
        write_json(out / RUN_STATS_FILE, run_stats(self.jobs, clusters))


def _measurements(rows: Iterable[Json], origin: Path) -> Counter[object]:
    """How many valid repeats each point has."""
    loaded = read_rows(rows, str(origin))
    found = Counter[object]((score.key, score.task) for score in loaded.scores if score.score is not None)
    for summary in (summary for summary in loaded.summaries if summary.valid):
        found[summary.key, summary.provenance.config_key] += len(summary.throughputs) or 1
    return found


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
            copies.append((path, read_result(path)))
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
        for path, result in best.items():
            verdict = Measurement(result.reasons, short=result.measurement.short)
            collected.results[path] = replace(result, measurement=verdict, launch=None)
    results = collected.results.values()
    unplanned = [Shortfall.of(result.planned, result.reasons, result.repeat) for result in results if not result.valid]
    short = shortfalls(plan, results, require_power) if plan else unplanned
    collected.shortfalls = [each for each in short if each.kind != "skipped"]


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
            attempts += [(job, row) for row in rows_of_folder(folder, thresholds)]
    newest = newest_attempts(attempts)  # a retry on another machine has another artifact name
    _warn_of_retries(len(attempts) - len(newest), "eval row")
    collected.eval_rows += newest


def summaries_in(collected: Collected, files: Iterable[Path]) -> Iterator[Summary]:
    for path in files:
        with collected.tolerating():
            content = read_json(path)
            for row in content if isinstance(content, list) else [content]:
                with collected.tolerating():
                    yield read_passed_on(row, str(path))


def _add_rows(collected: Collected, files: Iterable[Path]) -> None:
    """Rows without stored results, as InferenceX's are. A retry on another machine has another artifact name."""
    have = {result.planned.fingerprint for result in collected.results.values()}
    best: dict[object, Summary] = {}
    retried = 0
    for summary in summaries_in(collected, files):
        if summary.provenance.fingerprint in have:
            continue
        point = summary.provenance.fingerprint or (
            summary.key,
            summary.variant,
            summary.provenance.image,
            summary.provenance.recipe_fingerprint,
        )
        if (other := best.setdefault(point, summary)) is not summary:
            retried += other.source != summary.source
            best[point] = max(summary, other, key=lambda each: (each.valid, each.date))
    _warn_of_retries(retried, "row")
    collected.rows += [row_of(summary) for summary in best.values() if summary.valid]
    settled = {summary.provenance.fingerprint for summary in best.values() if summary.valid}
    collected.shortfalls = [each for each in collected.shortfalls if each.fingerprint not in settled]
    collected.faults += [
        Fault(each.provenance.origin, None, "; ".join(map(str, each.reasons)))
        for each in best.values()
        if not each.valid
    ]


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
    collected.jobs = collected.jobs or jobs_behind(found.names)
    return collected
