"""Whether one run's downloaded artifacts, ours or InferenceX's, agree with each other."""

from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from infersweep.core.errors import Fault
from infersweep.core.names import EVAL_ROWS_ARTIFACT, ROWS_ARTIFACT, RUN_STATS_ARTIFACT, RUN_STATS_FILE
from infersweep.core.repository import Repository
from infersweep.results.artifacts import find_artifacts, is_raw_eval
from infersweep.results.collect import Collected, records_in
from infersweep.results.evals.folder import META_FILE
from infersweep.results.evals.gate import Thresholds
from infersweep.results.evals.rows import rows_of_folder
from infersweep.results.reading.records import Record
from infersweep.results.reading.scores import Score, score_of
from infersweep.results.reading.sources import load
from infersweep.results.store import RunFolder, point_stem

_REPLAY_FILES, _REPLAY_ROWS = "agentic_", "bmk_agentic_"

_Row = Record | Score


def _point(row: _Row) -> Hashable:
    """An eval that was run again is one point, so its repeats are no fault."""
    return (row.identity, row.task) if isinstance(row, Score) else (row.identity, row.variant, row.fingerprint)


def _name(row: _Row) -> str:
    return f"{row.task} of {row.identity}" if isinstance(row, Score) else str(row.identity)


def _repeated(records: Iterable[Record]) -> Iterator[Fault]:
    first: dict[Hashable, Record] = {}
    for record in records:
        if (other := first.setdefault(_point(record), record)) is not record:
            seen = "twice" if other.origin == record.origin else f"as {other.origin} does"
            yield Fault(record.origin, None, f"has {record.identity} {seen}; keep one of the rows")


def _unpaired(folder: Path) -> Iterator[Fault]:
    for prefix, other in ((_REPLAY_FILES, _REPLAY_ROWS), (_REPLAY_ROWS, _REPLAY_FILES)):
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
        merged = list(records_in(self._read, filter(Path.exists, [self._rows_file])))
        replays = list(records_in(self._read, sorted(self._folder.glob(f"{_REPLAY_ROWS}*/**/*.json"))))
        scores = self._merged_scores()
        if not (merged or replays or scores):
            wanted = f"{ROWS_ARTIFACT}, {EVAL_ROWS_ARTIFACT} or {_REPLAY_ROWS}*"
            yield Fault(self._folder, None, f"holds no row in {wanted}; give it a folder for each artifact of a run")
        yield from (*_repeated(merged), *_repeated(replays), *_unpaired(self._folder))
        if self._rows_file.exists():
            yield from self._differences(self._rows_file, (row for row in merged if row.identity.is_replay), replays)
        yield from self._differences(self._scores_file, scores, self._raw_scores())
        run_stats = self._folder / RUN_STATS_ARTIFACT / RUN_STATS_FILE
        if not (run_stats.is_file() or all(row.identity.is_replay for row in merged)):
            yield Fault(run_stats, None, "is missing, and fixed-sequence rows need it; download it")
        yield from self._read.faults

    def _differences(self, file: Path, merged: Iterable[_Row], of_jobs: Iterable[_Row]) -> Iterator[Fault]:
        listed, left = ({_point(row): row for row in rows} for rows in (merged, of_jobs))
        for point in left.keys() - listed.keys():
            yield Fault(file, None, f"lacks {_name(left[point])}, which a job's artifact has; collect the run again")
        for point in listed.keys() - left.keys():
            if point_stem(listed[point].fingerprint) not in self._stored:
                yield Fault(file, None, f"has {_name(listed[point])}, which no job's artifact has; download them all")

    def _merged_scores(self) -> list[Score]:
        with self._read.tolerating():
            if self._scores_file.exists():
                return load(self._scores_file).scores
        return []

    def _raw_scores(self) -> Iterator[Score]:
        thresholds = Thresholds.of(Repository())
        for artifact in self._folder.glob("*/"):
            if not is_raw_eval(artifact.name):
                continue
            if not (artifact / META_FILE).exists():
                self._read.faults.append(Fault(artifact, None, f"has no {META_FILE}; run its job again"))
                continue
            with self._read.tolerating():
                yield from (score_of(row, str(artifact)) for row in rows_of_folder(artifact, thresholds))


def inconsistencies(folder: Path) -> list[Fault]:
    return list(_Download(folder).faults())
