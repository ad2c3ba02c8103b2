"""A point's figures over time, the steps in them, and the changelog entries behind those."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from infersweep.core.metrics import IMAGES, WORKS, Work
from infersweep.core.point_key import PointKey
from infersweep.core.summary import ChangelogNote, EvalScore, Summary
from infersweep.results.points import group, points
from infersweep.results.score_changes import changes_of
from infersweep.results.significance import ChangeVerdict
from infersweep.results.steps import steps_in

THROUGHPUT = "throughput"
_SCORE_RISK, _MIRRORED = 0.01, 0.05


class Figure(NamedTuple):
    label: str
    metrics: tuple[str, ...]  # the one that most runs have is followed
    looseness: float
    work: Work | None = None  # the only one that it is followed for


FIGURES = {
    THROUGHPUT: Figure("throughput", (), 1),
    "tpot": Figure("TPOT", ("median_tpot", "mean_tpot"), 1),
    "ttft": Figure("TTFT", ("median_ttft", "mean_ttft"), 4),
    "latency": Figure("latency", ("median_e2el", "mean_e2el"), 1, IMAGES),
    "energy": Figure("energy", tuple(work.energy for work in WORKS), 1.5),
}


class Move(NamedTuple):
    value: float
    change: float | None = None  # from the last run that had the figure
    is_step: bool = False


@dataclass(frozen=True)
class TrendRun:
    summary: Summary
    failed_before: tuple[Summary, ...]  # since the last valid run
    moves: dict[str, Move] = field(default_factory=dict)  # by figure

    @property
    def steps(self) -> list[str]:
        """The figures that stepped. In a closed loop the pace mirrors throughput, which is not said twice."""
        stepped = {name: move.change or 0 for name, move in self.moves.items() if move.is_step}
        for pace in stepped.keys() & {"tpot", "latency"} if THROUGHPUT in stepped else ():
            if abs((1 + stepped[THROUGHPUT]) * (1 + stepped[pace]) - 1) < _MIRRORED:
                del stepped[pace]
        return list(stepped)

    @property
    def causes(self) -> tuple[ChangelogNote, ...]:
        return tuple(
            dict.fromkeys(note for run in (*self.failed_before, self.summary) for note in run.provenance.changelog)
        )


@dataclass(frozen=True)
class Trend:
    key: PointKey
    config_key: str
    samples: tuple[TrendRun, ...]  # the valid runs, oldest first
    failed_since: tuple[Summary, ...]

    @property
    def change(self) -> float:
        return self.samples[-1].moves[THROUGHPUT].value / self.samples[0].moves[THROUGHPUT].value - 1


def _values(runs: Sequence[TrendRun], figure: Figure) -> list[tuple[TrendRun, float]]:
    if not figure.metrics:
        return [(run, run.summary.throughput or 0) for run in runs]
    known = ([(run, value) for run in runs if (value := run.summary.metrics.get(name))] for name in figure.metrics)
    return max(known, key=len)


def _add_moves(runs: Sequence[TrendRun], name: str) -> None:
    known = _values(runs, FIGURES[name])
    for run, value in known[:1]:
        run.moves[name] = Move(value)
    if pairs := list(pairwise(known)):
        changed = [
            bool(new.causes) or old.summary.provenance.image != new.summary.provenance.image
            for (old, _), (new, _) in pairs
        ]
        steps = steps_in([value for _, value in known], changed, FIGURES[name].looseness)
        for ((_, before), (run, after)), is_step in zip(pairs, steps, strict=True):
            run.moves[name] = Move(after, after / before - 1, is_step)


def _trend(rows: list[Summary]) -> Iterator[Trend]:
    has_throughput = any(row.valid and row.throughputs for row in rows)
    runs, failed = [], list[Summary]()
    for row in rows:
        if not row.valid:
            failed.append(row)
        elif row.throughputs or not has_throughput:
            runs.append(TrendRun(row, tuple(failed)))
            failed = []
    for name, figure in FIGURES.items():
        if figure.work in (None, rows[0].key.work):
            _add_moves(runs, name)
    if runs:
        yield Trend(runs[-1].summary.key, runs[-1].summary.provenance.config_key, tuple(runs), tuple(failed))


def trends(summaries: Iterable[Summary]) -> list[Trend]:
    """A trend for every point with a dated, valid measurement. Estimates serve only where no run has a throughput."""
    dated = (each for each in summaries if each.date and not each.projected and (each.throughput or not each.valid))
    return sorted((trend for rows in points(dated) for trend in _trend(rows)), key=lambda trend: trend.key.ladder_order)


class ScoreRun(NamedTuple):
    score: EvalScore
    move: Move
    causes: tuple[ChangelogNote, ...]


def _by_eval(scores: Iterable[EvalScore]) -> Iterable[list[EvalScore]]:
    ordered = sorted(scores, key=lambda each: each.date.removesuffix("Z"))
    return group(ordered, lambda each: (each.key, each.task, each.config_key)).values()


def latest_scores(scores: Sequence[EvalScore]) -> list[EvalScore]:
    """Leave out those that a later day's run replaced."""
    replaced = {id(each) for runs in _by_eval(scores) for each in runs if each.date[:10] < runs[-1].date[:10]}
    return [each for each in scores if id(each) not in replaced]


def _score_trend(runs: list[EvalScore]) -> Iterator[ScoreRun]:
    scored = [each for each in runs if each.score is not None]
    changes, notes = iter(changes_of(list(pairwise(scored)), _SCORE_RISK)), list[ChangelogNote]()
    for run in runs:
        notes += run.changelog
        if run.score is not None:
            move = Move(run.score)
            if run is not scored[0]:
                found = next(changes)
                is_step = found.verdict in (ChangeVerdict.BETTER, ChangeVerdict.WORSE)
                move = Move(run.score, found.change / (found.before.score or 1), is_step)
            yield ScoreRun(run, move, tuple(dict.fromkeys(notes)))
            notes = []


def score_trends(scores: Iterable[EvalScore]) -> list[list[ScoreRun]]:
    found = (list(_score_trend(runs)) for runs in _by_eval(each for each in scores if each.date))
    return [runs for runs in found if runs]
