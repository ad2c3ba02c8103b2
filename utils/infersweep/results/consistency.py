"""Whether one run's downloaded artifacts, ours or InferenceX's, agree with each other."""

from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from infersweep.core.errors import Fault
from infersweep.core.repository import Repository
from infersweep.core.summary import EvalScore, Summary
from infersweep.formats.artifacts import (
    EVAL_ROWS_ARTIFACT,
    REPLAY_FILES_PREFIX,
    REPLAY_ROWS_PREFIX,
    ROWS_ARTIFACT,
    RUN_STATS_ARTIFACT,
    RUN_STATS_FILE,
    is_raw_eval,
)
from infersweep.formats.eval_folder import META_FILE
from infersweep.formats.eval_result import Thresholds
from infersweep.formats.eval_row import read_score, rows_of_folder
from infersweep.results.collect import Collected, summaries_in
from infersweep.results.discover import find_artifacts
from infersweep.results.loading import load
from infersweep.results.store import RunFolder, point_stem

_Row = Summary | EvalScore


def _fingerprint(row: _Row) -> str:
    return row.fingerprint if isinstance(row, EvalScore) else row.provenance.fingerprint


def _point(row: _Row) -> Hashable:
    """What makes two rows one point. An eval that was run again is one, so its repeats are no fault."""
    return (row.key, row.task) if isinstance(row, EvalScore) else (row.key, row.variant, _fingerprint(row))


def _name(row: _Row) -> str:
    return f"{row.task} of {row.key}" if isinstance(row, EvalScore) else str(row.key)


def _repeated(summaries: Iterable[Summary]) -> Iterator[Fault]:
    first: dict[Hashable, Summary] = {}
    for summary in summaries:
        if (other := first.setdefault(_point(summary), summary)) is not summary:
            seen = (
                "twice"
                if other.provenance.origin == summary.provenance.origin
                else f"as {other.provenance.origin} does"
            )
            yield Fault(summary.provenance.origin, None, f"has {summary.key} {seen}; keep one of the rows")


def _unpaired(folder: Path) -> Iterator[Fault]:
    for prefix, other in ((REPLAY_FILES_PREFIX, REPLAY_ROWS_PREFIX), (REPLAY_ROWS_PREFIX, REPLAY_FILES_PREFIX)):
        for artifact in folder.glob(f"{prefix}*/"):
            if not (partner := folder / (other + artifact.name.removeprefix(prefix))).is_dir():
                yield Fault(artifact, None, f"has no {partner.name} beside it; download that, or run the job again")


class _Download:
    """A reused point has no job, and so no artifacts of its own. Its stored result vouches for it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._read = folder, Collected()
        self._stored = find_artifacts(folder).results.keys()
        self._rows_file = RunFolder(folder / ROWS_ARTIFACT).rows_file
        self._scores_file = RunFolder(folder / EVAL_ROWS_ARTIFACT).eval_rows_file

    def faults(self) -> Iterator[Fault]:
        merged = list(summaries_in(self._read, filter(Path.exists, [self._rows_file])))
        replays = list(summaries_in(self._read, sorted(self._folder.glob(f"{REPLAY_ROWS_PREFIX}*/**/*.json"))))
        scores = self._merged_scores()
        if not (merged or replays or scores):
            wanted = f"{ROWS_ARTIFACT}, {EVAL_ROWS_ARTIFACT} or {REPLAY_ROWS_PREFIX}*"
            yield Fault(self._folder, None, f"holds no row in {wanted}; give it a folder for each artifact of a run")
        yield from (*_repeated(merged), *_repeated(replays), *_unpaired(self._folder))
        if self._rows_file.exists():
            yield from self._differences(self._rows_file, (row for row in merged if row.key.is_replay), replays)
        yield from self._differences(self._scores_file, scores, self._raw_scores())
        run_stats = self._folder / RUN_STATS_ARTIFACT / RUN_STATS_FILE
        if not (run_stats.is_file() or all(row.key.is_replay for row in merged)):
            yield Fault(run_stats, None, "is missing, and fixed-sequence rows need it; download it")
        yield from self._read.faults

    def _differences(self, file: Path, merged: Iterable[_Row], of_jobs: Iterable[_Row]) -> Iterator[Fault]:
        listed, left = ({_point(row): row for row in rows} for rows in (merged, of_jobs))
        for point in left.keys() - listed.keys():
            yield Fault(file, None, f"lacks {_name(left[point])}, which a job's artifact has; collect the run again")
        for point in listed.keys() - left.keys():
            if point_stem(_fingerprint(listed[point])) not in self._stored:
                yield Fault(file, None, f"has {_name(listed[point])}, which no job's artifact has; download them all")

    def _merged_scores(self) -> list[EvalScore]:
        with self._read.tolerating():
            if self._scores_file.exists():
                return load(self._scores_file).scores
        return []

    def _raw_scores(self) -> Iterator[EvalScore]:
        thresholds = Thresholds.of(Repository())
        for artifact in self._folder.glob("*/"):
            if not is_raw_eval(artifact.name):
                continue
            if not (artifact / META_FILE).exists():
                self._read.faults.append(Fault(artifact, None, f"has no {META_FILE}; run its job again"))
                continue
            with self._read.tolerating():
                yield from (read_score(row, str(artifact)) for row in rows_of_folder(artifact, thresholds))


def inconsistencies(folder: Path) -> list[Fault]:
    return list(_Download(folder).faults())
