"""Two sets of results, point by point and frontier by frontier."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean
from typing import Literal

from infersweep.core.load import value_text
from infersweep.core.messages import count
from infersweep.core.metrics import IMAGES, TOKENS, WORKS, Work
from infersweep.core.point_key import ACROSS, PointKey, Series
from infersweep.core.summary import ResultSet, Shortfall, Summary, differing
from infersweep.formats.agg_row import row_hash
from infersweep.results import significance
from infersweep.results.frontier_change import FrontierComparison, NoisyPoint, compare_frontiers
from infersweep.results.matching import Pair, Side, comparable, match
from infersweep.results.points import group, in_time_order
from infersweep.results.same_calls import on_same_calls
from infersweep.results.score_changes import ScoreChange, score_changes
from infersweep.results.significance import DEFAULT_NOISE, DEFAULT_TOLERANCE, ChangeVerdict, Noise, RelativeChange
from infersweep.results.trends import latest_scores

Basis = Literal["repeats", "history", "scatter", "own interval", "noise floor"]
_SHIFT_RISK = 0.02  # if a series truly moved by just the tolerance; next to none if it did not move
_WIDEST_ERROR, _DEVIATIONS_OF_95 = 3, 2
_LEAST_TAIL_RISE_S = 0.1  # one stall of a busy machine moves a p99 by less
_NOTABLE_TTFT_CHANGE = 0.2  # TTFT is seldom steady enough to prove unchanged, so less than this is let pass


@dataclass(frozen=True)
class Criterion:
    name: str
    metrics: tuple[str, ...]  # in order of preference
    higher_is_better: bool
    risk: float  # that noise alone flags this measure anywhere in a comparison
    looseness: float = 1  # multiplies the noise floor and the tolerance
    work: Work | None = None  # the only one that it judges


THROUGHPUT = Criterion("throughput", tuple(work.throughput for work in WORKS), True, risk=0.02)
INTERACTIVITY = Criterion("interactivity", ("median_intvty", "mean_intvty"), True, risk=0.005)
TTFT = Criterion("ttft", ("median_ttft", "mean_ttft"), False, risk=0.005, looseness=4)
LATENCY = Criterion("latency", ("median_e2el", "mean_e2el"), False, risk=0.005, work=IMAGES)
CRITERIA = (THROUGHPUT, INTERACTIVITY, TTFT, LATENCY)
# These are seldom steady enough to prove a point better or unchanged, and can only prove it worse.
GUARDS = (
    Criterion("e2el", ("median_e2el", "mean_e2el"), False, risk=0.001, looseness=2, work=TOKENS),
    Criterion("tail_ttft", ("p99_ttft", "p95_ttft", "p90_ttft"), False, risk=0.001, looseness=12),
    Criterion("tail_tpot", ("p99_tpot", "p95_tpot", "p90_tpot"), False, risk=0.001, looseness=8),
    Criterion("tail_latency", ("p99_e2el", "p95_e2el", "p90_e2el"), False, risk=0.001, looseness=8, work=IMAGES),
)


@dataclass(frozen=True)
class MetricChange:
    metric: str
    before: float
    after: float
    change: RelativeChange
    noise: Noise  # of one run
    error: Noise  # of the change
    basis: Basis
    verdict: ChangeVerdict


@dataclass
class PointComparison:
    before: Side
    after: Side
    findings: dict[str, MetricChange] = field(default_factory=dict)  # by the measure's name

    @property
    def key(self) -> PointKey:
        return self.after.summary.key

    @property
    def lead(self) -> MetricChange | None:
        """The finding that gives the verdict. No gain makes up for a loss in another figure."""
        for verdict in (ChangeVerdict.WORSE, ChangeVerdict.BETTER):
            if decided := [finding for finding in self.findings.values() if finding.verdict is verdict]:
                return decided[0]
        unclear = [
            finding
            for name, finding in self.findings.items()
            if finding.verdict is ChangeVerdict.CANNOT_TELL
            and (name != TTFT.name or abs(finding.change.change) >= _NOTABLE_TTFT_CHANGE)
        ]
        return next(iter(unclear or self.findings.values()), None)

    @property
    def verdict(self) -> ChangeVerdict:
        """A throughput that was published, and is no longer, cannot be called unchanged."""
        verdict = self.lead.verdict if self.lead else ChangeVerdict.CANNOT_TELL
        vanished = THROUGHPUT.name not in self.findings and self.before.values(self.key.work.throughput)
        return ChangeVerdict.CANNOT_TELL if vanished and verdict is ChangeVerdict.UNCHANGED else verdict


@dataclass(frozen=True)
class Shift:
    """A series whose matched points moved together in one measure, each too little to prove it alone."""

    series: Series
    criterion: Criterion
    points: int
    change: RelativeChange
    verdict: ChangeVerdict


@dataclass
class Comparison:
    noise: float
    tolerance: float
    points: list[PointComparison] = field(default_factory=list)
    broken: list[Shortfall] = field(default_factory=list)  # valid before; now invalid, or planned and missing
    only_before: list[Summary] = field(default_factory=list)
    only_after: list[Summary] = field(default_factory=list)  # also those that were invalid before, or still are
    shifts: list[Shift] = field(default_factory=list)
    frontiers: list[FrontierComparison] = field(default_factory=list)
    scores: list[ScoreChange] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # why points were not compared, or may not be alike

    @property
    def counts(self) -> Counter[ChangeVerdict]:
        return Counter([point.verdict for point in self.points] + [ChangeVerdict.WORSE] * len(self.broken))

    @property
    def regressed(self) -> bool:
        return bool(self.broken or self.moves(ChangeVerdict.WORSE))

    def moves(self, verdict: ChangeVerdict) -> list[str]:
        """Count in words the points, series and scores that have this verdict."""
        points, series, scores = (
            sum(each.verdict is verdict for each in found) for found in (self.points, self.shifts, self.scores)
        )
        words = (
            (points, count(points, "point")),
            (series, f"{series:,} series"),
            (scores, count(scores, "eval score")),
        )
        return [text for number, text in words if number]

    @property
    def checked(self) -> bool:
        """Whether any figure was held against another, or any point was lost."""
        return bool(self.broken or self.scores) or any(point.findings for point in self.points)

    @property
    def throughput_change(self) -> float | None:
        """The geometric mean over all points, which shows a broad drift too small to prove at any one."""
        found = [point.findings[THROUGHPUT.name] for point in self.points if THROUGHPUT.name in point.findings]
        return geometric_mean(each.after / each.before for each in found) - 1 if found else None


@dataclass
class _Samples:
    """One criterion's values of one point, before and after."""

    point: PointComparison
    metric: str
    before: list[float]
    after: list[float]
    noise: Noise | None = None
    basis: Basis = "noise floor"

    @property
    def shift(self) -> float:
        return significance.log_ratio(self.before, self.after)

    def error(self, floor: Noise) -> Noise:
        noise = self.noise or floor
        return Noise(noise.variance * (1 / len(self.before) + 1 / len(self.after)), noise.dof)


def _samples(point: PointComparison, criterion: Criterion) -> _Samples | None:
    """Take the statistic that both sides have, with the most repeats."""
    measured = [
        _Samples(point, name, point.before.values(name), point.after.values(name)) for name in criterion.metrics
    ]
    usable = [samples for samples in measured if samples.before and samples.after]
    return max(usable, key=lambda samples: len(samples.before) + len(samples.after), default=None)


def _past_noise(samples: _Samples, history: dict[PointKey, list[Summary]], floor: Noise) -> Noise | None:
    before, after = samples.point.before, samples.point.after
    past = comparable(history.get(samples.point.key.as_planned, ()), after.summary)
    known = [*past, *before.earlier, *before.runs]
    if len(known) < 2:
        return None
    judged = {row_hash(summary) for summary in after.runs}
    # Where several configs share the key, only this one's runs tell its noise.
    config = before.summary.provenance.config_key
    own = {row_hash(run): run for run in known if not config or run.provenance.config_key in ("", config)}
    runs = in_time_order(run for hashed, run in own.items() if hashed not in judged)
    values = [run.metrics[samples.metric] for run in runs if samples.metric in run.metrics]
    return significance.history_noise(values, floor.share)


def _share_noise(measured: list[_Samples], noises: Iterable[Noise | None], basis: Basis) -> None:
    informed = [(samples, noise) for samples, noise in zip(measured, noises, strict=True) if noise]
    # One lone difference says less about noise than the floor does.
    if sum(noise.dof for _, noise in informed) > 1:
        for (samples, _), noise in zip(informed, significance.moderated([n for _, n in informed]), strict=True):
            samples.noise, samples.basis = noise, basis


def _settle_noise(measured: list[_Samples], history: dict[PointKey, list[Summary]], floor: Noise, stated: bool) -> None:
    """Take each point's noise from repeats, else from history, else from the floor.

    A sweep's own scatter raises the floor, unless that was stated.
    """
    _share_noise(
        measured, (significance.repeat_noise(samples.before, samples.after) for samples in measured), "repeats"
    )
    rest = [samples for samples in measured if not samples.noise]
    _share_noise(rest, (_past_noise(samples, history, floor) for samples in rest), "history")
    rest = [samples for samples in rest if not samples.noise]
    scatter = significance.scatter_noise([samples.shift for samples in rest])
    if scatter and not stated and scatter.variance > floor.variance:
        for samples in rest:
            samples.noise, samples.basis = scatter, "scatter"
    for samples in (each for each in measured if each.basis != "repeats"):
        # A run cannot see how the machine differs on another day, so its own error only adds to the floor.
        if (own := _own_variance(samples)) and own + floor.variance > (samples.noise or floor).variance:
            samples.noise, samples.basis = Noise(own + floor.variance), "own interval"


def _own_variance(samples: _Samples) -> float:
    """The mean of the two runs' variances, by their intervals. An open interval proves nothing."""
    runs = (side.summary for side in (samples.point.before, samples.point.after))
    errors = [
        run.intervals[samples.metric].error(run.metrics.get(samples.metric, 0))
        for run in runs
        if samples.metric in run.intervals
    ]
    return sum(math.log1p(min(error, _WIDEST_ERROR)) ** 2 for error in errors) / 2 / _DEVIATIONS_OF_95**2


def _is_breach(finding: MetricChange, summary: Summary) -> bool:
    """Whether a guard's figure rose by more than noise, and by enough that a request waits noticeably longer."""
    tokens = (summary.osl or math.inf) if finding.metric.endswith("tpot") else 1
    return finding.verdict is ChangeVerdict.WORSE and (finding.after - finding.before) * tokens >= _LEAST_TAIL_RISE_S


def _judge(comparison: Comparison, criterion: Criterion, history: dict[PointKey, list[Summary]], stated: bool) -> None:
    points = (point for point in comparison.points if criterion.work in (None, point.key.work))
    measured = [samples for point in points if (samples := _samples(point, criterion))]
    floor = Noise((comparison.noise * criterion.looseness) ** 2)
    _settle_noise(measured, history, floor, stated)
    changes = [significance.combined(samples.shift, [samples.error(floor)]) for samples in measured]
    stands = significance.holm([change.p_value for change in changes], criterion.risk)
    for samples, change, certain in zip(measured, changes, stands, strict=True):
        verdict = change.verdict(
            comparison.tolerance * criterion.looseness, criterion.higher_is_better, certain=certain
        )
        before, after = geometric_mean(samples.before), geometric_mean(samples.after)
        noises = (samples.noise or floor, samples.error(floor))
        finding = MetricChange(samples.metric, before, after, change, *noises, samples.basis, verdict)
        if criterion not in GUARDS or _is_breach(finding, samples.point.after.summary):
            samples.point.findings[criterion.name] = finding


def _mean_change(findings: Sequence[MetricChange], less: float = 0) -> RelativeChange:
    """Average the findings' changes. `less` is first taken off the size of the mean."""
    shift = fmean(math.log(each.after / each.before) for each in findings)
    parts = [Noise(each.error.variance / len(findings) ** 2, each.error.dof) for each in findings]
    return significance.combined(math.copysign(max(abs(shift) - less, 0), shift), parts)


def _shifts(comparison: Comparison, criterion: Criterion) -> list[Shift]:
    """Find the series that moved as a whole.

    Their points share a day and a machine, so only a move that is surely beyond the tolerance counts.
    """
    ladders = defaultdict(list)
    for point in comparison.points:
        if finding := point.findings.get(criterion.name):
            ladders[point.key.series].append(finding)
    tolerance = comparison.tolerance * criterion.looseness
    excess = [_mean_change(findings, less=tolerance).p_value for findings in ladders.values()]
    found = []
    for (series, findings), stands in zip(ladders.items(), significance.holm(excess, _SHIFT_RISK), strict=True):
        change = _mean_change(findings)
        verdict = ChangeVerdict.BETTER if (change.change > 0) == criterion.higher_is_better else ChangeVerdict.WORSE
        if stands and all(finding.verdict is not verdict for finding in findings):
            found.append(Shift(series, criterion, len(findings), change, verdict))
    return found


def _compare_frontiers(comparison: Comparison, pairs: Sequence[Pair]) -> list[FrontierComparison]:
    judged = {id(side): point.findings for point in comparison.points for side in (point.before, point.after)}

    def noise_of(side: Side, criterion: Criterion) -> Noise:
        finding = judged.get(id(side), {}).get(criterion.name)
        return finding.noise if finding else Noise(comparison.noise**2)

    def with_noise(sides: Iterable[Side | None]) -> list[NoisyPoint]:
        valid = (side for side in sides if side and side.summary.measured)
        return [NoisyPoint(side, noise_of(side, INTERACTIVITY), noise_of(side, THROUGHPUT)) for side in valid]

    return compare_frontiers(with_noise(old for old, _ in pairs), with_noise(new for _, new in pairs))


def _another(name: str, before: float | str, after: float | str) -> str:
    return f"another {name.replace('_', ' ')} ({value_text(name, before)} before, {value_text(name, after)} now)"


def _unsure_matches(before: Summary, after: Summary) -> Iterator[str]:
    """What else may have changed, besides the software, between two rows that were matched."""
    settings = after.settings
    for name, text in before.settings.items():
        if settings.get(name, text) != text:
            yield f"with {_another(name, text, settings[name])}"
    known = [summary.load.request_rate is not None for summary in (before, after)]
    fingerprint = after.provenance.fingerprint
    # Two rows of one fingerprint have one load. So do two of a harness that has no way to state another.
    same = before.provenance.fingerprint == fingerprint and (bool(fingerprint) or not any(known))
    if not (all(known) or same or after.key.is_replay):
        yield "whose load is unknown on a side (request rate, prefix len), and is taken to be the same"


def _mismatches(before: Summary, after: Summary) -> Iterator[str]:
    """Why two rows of one key were not matched."""
    for name in differing(before.conditions, after.conditions):
        yield f"not compared, with {_another(name, before.conditions[name], after.conditions[name])}"


def _disjoint_fields(before: Sequence[Summary], after: Sequence[Summary]) -> Iterator[str]:
    """The parts of a key in which the sides have no value in common."""
    if not (before and after):
        return
    sides = [[each.key.bare._asdict() | dict(each.variant) for each in side] for side in (before, after)]
    for name in sides[0][0]:
        old, new = ({str(fields.get(name, "")) for fields in side} for side in sides)
        if not old & new and name not in ("runner", "checkpoint"):
            seen = _another(name, *(", ".join(sorted(side)[:4]) or "none" for side in (old, new)))
            yield f"The sides have {seen}" + (f"; --across {name} compares them" if name in ACROSS else "")


def _caveats(comparison: Comparison, before: Sequence[Summary]) -> list[str]:
    by_key = group(before, lambda summary: summary.key.bare) if comparison.only_after else {}
    found = Counter(
        text for each in comparison.points for text in _unsure_matches(each.before.summary, each.after.summary)
    )
    found.update("with no figure that both sides have" for point in comparison.points if not point.findings)
    for summary in comparison.only_after:
        found.update(sorted({text for old in by_key.get(summary.key.bare, ()) for text in _mismatches(old, summary)}))
    caveats = [f"{count(number, 'point')} {text}" for text, number in found.items()]
    if not (comparison.counts or caveats):
        caveats += _disjoint_fields(comparison.only_before, comparison.only_after)
    return caveats


def compare(
    before: ResultSet,
    after: ResultSet,
    history: Sequence[Summary] = (),
    *,
    noise: float | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Comparison:
    """Compare two sets of results.

    `noise` is the floor: one run's relative standard deviation where neither repeats nor history tell it.
    """
    comparison = Comparison(DEFAULT_NOISE if noise is None else noise, tolerance)
    lost = {
        each.key: each.reasons for each in after.shortfalls if each.kind in ("missing", "invalid") and not each.is_eval
    }
    baseline, undated = _baseline_rows(before, after)
    baseline, candidates, of_replays = on_same_calls(baseline, after.summaries)
    pairs = match(baseline, candidates)
    for old, new in pairs:
        if old and old.summary.valid and new and new.summary.valid:
            comparison.points.append(PointComparison(old, new))
        elif old and old.summary.valid and (new or old.summary.key.as_planned in lost):
            reasons = new.summary.reasons if new else lost[old.summary.key.as_planned]
            comparison.broken.append(Shortfall(old.summary.key, "invalid", reasons))
        elif new:
            comparison.only_after.append(new.summary)
        elif old:
            comparison.only_before.append(old.summary)
    past = group((summary for summary in history if summary.measured), lambda summary: summary.key.as_planned)
    for criterion in (*CRITERIA, *GUARDS):
        _judge(comparison, criterion, past, stated=noise is not None)
    # One change often moves several measures. The first of them stands for it.
    shifts = (shift for criterion in reversed(CRITERIA) for shift in _shifts(comparison, criterion))
    comparison.shifts = list({(shift.series, shift.verdict): shift for shift in shifts}.values())
    comparison.frontiers = _compare_frontiers(comparison, pairs)
    scored = [each for each in before.scores if not (before.from_history and each in after.scores)]
    comparison.scores = score_changes(latest_scores(scored), latest_scores(after.scores))
    comparison.caveats = _caveats(comparison, baseline) + of_replays
    if undated:
        advice = "`history add --date` gives them one"
        comparison.caveats.append(f"{count(undated, 'row')} of the history left out for lack of a date; {advice}")
    return comparison


def _baseline_rows(before: ResultSet, after: ResultSet) -> tuple[list[Summary], int]:
    """Choose the baseline, and count a history's undated rows, which may be of any age and are left out."""
    if not before.from_history:
        return before.summaries, 0
    judged = set() if after.from_history else {row_hash(summary) for summary in after.summaries}
    others = [summary for summary in before.summaries if row_hash(summary) not in judged]
    dated = [summary for summary in others if summary.date]
    return dated, len(others) - len(dated)
