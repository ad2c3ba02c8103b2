"""Two sets of results, point by point and frontier by frontier."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean
from typing import Literal

from infersweep.core.messages import count
from infersweep.results import significance
from infersweep.results.frontier_change import FrontierComparison, NoisyPoint, compare_frontiers
from infersweep.results.matching import Pair, Side, comparable, match
from infersweep.results.reading.conditions import differing, spoken, value_text
from infersweep.results.reading.identity import Identity, Series
from infersweep.results.reading.points import group, in_time_order
from infersweep.results.reading.records import Record
from infersweep.results.reading.sources import Loaded
from infersweep.results.significance import DEFAULT_NOISE, DEFAULT_TOLERANCE, ChangeVerdict, Noise, RelativeChange

Basis = Literal["repeats", "history", "scatter", "noise floor"]
_SHIFT_RISK = 0.02  # if a series truly moved by just the tolerance; next to none if it did not move
_LEAST_TAIL_RISE_S = 0.1  # one stall of a busy machine moves a p99 by less
_NOTABLE_TTFT_CHANGE = 0.2  # TTFT is seldom steady enough to prove unchanged, so less than this is let pass


@dataclass(frozen=True)
class Criterion:
    name: str
    metrics: tuple[str, ...]  # in order of preference
    higher_is_better: bool
    risk: float  # that noise alone flags this measure anywhere in a comparison
    looseness: float = 1  # multiplies the noise floor and the tolerance


THROUGHPUT = Criterion("throughput", ("tput_per_gpu",), True, risk=0.02)
INTERACTIVITY = Criterion("interactivity", ("median_intvty", "mean_intvty"), True, risk=0.005)
TTFT = Criterion("ttft", ("median_ttft", "mean_ttft"), False, risk=0.005, looseness=4)
CRITERIA = (THROUGHPUT, INTERACTIVITY, TTFT)
# These are seldom steady enough to prove a point better or unchanged, and can only prove it worse.
GUARDS = (
    Criterion("e2el", ("median_e2el", "mean_e2el"), False, risk=0.001, looseness=2),
    Criterion("tail_ttft", ("p99_ttft", "p95_ttft", "p90_ttft"), False, risk=0.001, looseness=12),
    Criterion("tail_tpot", ("p99_tpot", "p95_tpot", "p90_tpot"), False, risk=0.001, looseness=8),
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
    def identity(self) -> Identity:
        return self.after.record.identity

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
        vanished = THROUGHPUT.name not in self.findings and self.before.values("tput_per_gpu")
        return ChangeVerdict.CANNOT_TELL if vanished and verdict is ChangeVerdict.UNCHANGED else verdict


@dataclass(frozen=True)
class Broken:
    """A point that was valid, and now is invalid or was planned and is missing."""

    identity: Identity
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class Shift:
    """A series whose matched points moved together in one measure, each too little to prove it alone."""

    series: Series
    measure: Criterion
    points: int
    change: RelativeChange
    verdict: ChangeVerdict


@dataclass
class Comparison:
    noise: float
    tolerance: float
    points: list[PointComparison] = field(default_factory=list)
    broken: list[Broken] = field(default_factory=list)
    only_before: list[Record] = field(default_factory=list)
    only_after: list[Record] = field(default_factory=list)  # also those that were invalid before, or still are
    shifts: list[Shift] = field(default_factory=list)
    frontiers: list[FrontierComparison] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # why points were not compared, or may not be alike

    @property
    def counts(self) -> Counter[ChangeVerdict]:
        return Counter([point.verdict for point in self.points] + [ChangeVerdict.WORSE] * len(self.broken))

    @property
    def regressed(self) -> bool:
        return self.counts[ChangeVerdict.WORSE] > 0 or any(
            shift.verdict is ChangeVerdict.WORSE for shift in self.shifts
        )

    @property
    def checked(self) -> bool:
        """Whether any figure was held against another, or any point was lost."""
        return bool(self.broken) or any(point.findings for point in self.points)

    @property
    def throughput_change(self) -> float | None:
        """The geometric mean over all points, which shows a broad drift too small to prove at any one."""
        found = [point.findings[THROUGHPUT.name] for point in self.points if THROUGHPUT.name in point.findings]
        return geometric_mean(each.after / each.before for each in found) - 1 if found else None


@dataclass
class _Runs:
    """One measure of one point, on its way to a finding."""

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
        return Noise(noise.variance * (1 / len(self.before) + 1 / len(self.after)), noise.freedom)


def _trial(point: PointComparison, measure: Criterion) -> _Runs | None:
    """On the statistic that both sides have, with the most repeats."""
    trials = [_Runs(point, name, point.before.values(name), point.after.values(name)) for name in measure.metrics]
    usable = [trial for trial in trials if trial.before and trial.after]
    return max(usable, key=lambda trial: len(trial.before) + len(trial.after), default=None)


def _past_noise(trial: _Runs, history: dict[Identity, list[Record]], floor: Noise) -> Noise | None:
    before, after = trial.point.before, trial.point.after
    past = comparable(history.get(trial.point.identity.as_planned, ()), after.record)
    known = [*past, *before.earlier, *before.runs]
    if len(known) < 2:
        return None
    judged = {record.key for record in after.runs}
    # Where several configs share the identity, only this one's runs tell its noise.
    own = {r.key: r for r in known if r.config_key in ("", before.record.config_key) or not before.record.config_key}
    runs = in_time_order(record for key, record in own.items() if key not in judged)
    values = [run.metrics[trial.metric] for run in runs if trial.metric in run.metrics]
    return significance.history_noise(values, floor.share)


def _share_noise(trials: list[_Runs], noises: Iterable[Noise | None], basis: Basis) -> None:
    informed = [(trial, noise) for trial, noise in zip(trials, noises, strict=True) if noise]
    # One lone difference says less about noise than the floor does.
    if sum(noise.freedom for _, noise in informed) > 1:
        for (trial, _), noise in zip(informed, significance.moderated([n for _, n in informed]), strict=True):
            trial.noise, trial.basis = noise, basis


def _settle_noise(trials: list[_Runs], history: dict[Identity, list[Record]], floor: Noise, stated: bool) -> None:
    """From repeats, else from history, else the floor, which a sweep's own scatter raises unless it was stated."""
    _share_noise(trials, (significance.repeat_noise(trial.before, trial.after) for trial in trials), "repeats")
    rest = [trial for trial in trials if not trial.noise]
    _share_noise(rest, (_past_noise(trial, history, floor) for trial in rest), "history")
    rest = [trial for trial in rest if not trial.noise]
    scatter = significance.scatter_noise([trial.shift for trial in rest])
    for trial in rest if scatter and not stated and scatter.variance > floor.variance else ():
        trial.noise, trial.basis = scatter, "scatter"


def _is_breach(finding: MetricChange, record: Record) -> bool:
    """Whether a guard's figure rose by more than noise, and by enough that a request waits noticeably longer."""
    tokens = (record.osl or math.inf) if finding.metric.endswith("tpot") else 1
    return finding.verdict is ChangeVerdict.WORSE and (finding.after - finding.before) * tokens >= _LEAST_TAIL_RISE_S


def _judge(comparison: Comparison, measure: Criterion, history: dict[Identity, list[Record]], stated: bool) -> None:
    trials = [trial for point in comparison.points if (trial := _trial(point, measure))]
    floor = Noise((comparison.noise * measure.looseness) ** 2)
    _settle_noise(trials, history, floor, stated)
    changes = [significance.combined(trial.shift, [trial.error(floor)]) for trial in trials]
    stands = significance.holm([change.p_value for change in changes], measure.risk)
    for trial, change, certain in zip(trials, changes, stands, strict=True):
        verdict = change.verdict(comparison.tolerance * measure.looseness, measure.higher_is_better, certain=certain)
        before, after = geometric_mean(trial.before), geometric_mean(trial.after)
        noises = (trial.noise or floor, trial.error(floor))
        finding = MetricChange(trial.metric, before, after, change, *noises, trial.basis, verdict)
        if measure not in GUARDS or _is_breach(finding, trial.point.after.record):
            trial.point.findings[measure.name] = finding


def _mean_change(findings: Sequence[MetricChange], less: float = 0) -> RelativeChange:
    """With `less`, that much is first taken off the size of the change."""
    shift = fmean(math.log(each.after / each.before) for each in findings)
    parts = [Noise(each.error.variance / len(findings) ** 2, each.error.freedom) for each in findings]
    return significance.combined(math.copysign(max(abs(shift) - less, 0), shift), parts)


def _shifts(comparison: Comparison, measure: Criterion) -> list[Shift]:
    """A series' points share a day and a machine, so only a move that is surely beyond the tolerance counts."""
    ladders = defaultdict(list)
    for point in comparison.points:
        if finding := point.findings.get(measure.name):
            ladders[point.identity.series].append(finding)
    tolerance = comparison.tolerance * measure.looseness
    excess = [_mean_change(findings, less=tolerance).p_value for findings in ladders.values()]
    found = []
    for (series, findings), stands in zip(ladders.items(), significance.holm(excess, _SHIFT_RISK), strict=True):
        change = _mean_change(findings)
        verdict = ChangeVerdict.BETTER if (change.change > 0) == measure.higher_is_better else ChangeVerdict.WORSE
        if stands and all(finding.verdict is not verdict for finding in findings):
            found.append(Shift(series, measure, len(findings), change, verdict))
    return found


def _compare_frontiers(comparison: Comparison, pairs: Sequence[Pair]) -> list[FrontierComparison]:
    judged = {id(side): point.findings for point in comparison.points for side in (point.before, point.after)}

    def noise_of(side: Side, measure: Criterion) -> Noise:
        finding = judged.get(id(side), {}).get(measure.name)
        return finding.noise if finding else Noise(comparison.noise**2)

    def with_noise(sides: Iterable[Side | None]) -> list[NoisyPoint]:
        valid = (side for side in sides if side and side.record.measured)
        return [NoisyPoint(side, noise_of(side, INTERACTIVITY), noise_of(side, THROUGHPUT)) for side in valid]

    return compare_frontiers(with_noise(old for old, _ in pairs), with_noise(new for _, new in pairs))


def _another(name: str, before: float | str, after: float | str) -> str:
    return f"another {spoken(name)} ({value_text(name, before)} before, {value_text(name, after)} now)"


def _doubts(before: Record, after: Record) -> Iterator[str]:
    """What else may have changed, besides the software, between two rows that were matched."""
    settings = after.settings
    for name, text in before.settings.items() if settings else ():
        if settings.get(name, text) != text:
            yield f"with {_another(name, text, settings[name])}"
    known = ["request_rate" in record.conditions for record in (before, after)]
    # Two rows of one fingerprint have one load. So do two of a harness that has no way to state another.
    same = before.fingerprint == after.fingerprint and (bool(after.fingerprint) or not any(known))
    if not (all(known) or same or after.identity.is_replay):
        yield "whose load is unknown on a side (request rate, prefix len), and is taken to be the same"


def _obstacles(before: Record, after: Record) -> Iterator[str]:
    """Why two rows of one identity were not matched."""
    for name in differing(before.conditions, after.conditions):
        yield f"not compared, with {_another(name, before.conditions[name], after.conditions[name])}"


def _disjoint_fields(before: Sequence[Record], after: Sequence[Record]) -> Iterator[str]:
    """The parts of an identity in which the sides have no value in common."""
    sides = [[each.identity.bare._asdict() | dict(each.variant) for each in side] for side in (before, after)]
    for name in sides[0][0] if before and after else ():
        old, new = ({str(fields.get(name, "")) for fields in side} for side in sides)
        if not old & new and name not in ("runner", "checkpoint"):
            yield f"The sides have {_another(name, *(', '.join(sorted(side)[:4]) or 'none' for side in (old, new)))}"


def _caveats(comparison: Comparison, before: Sequence[Record]) -> list[str]:
    by_identity = group(before, lambda record: record.identity.bare) if comparison.only_after else {}
    found = Counter(text for each in comparison.points for text in _doubts(each.before.record, each.after.record))
    found.update("with no figure that both sides have" for point in comparison.points if not point.findings)
    for record in comparison.only_after:
        found.update(
            sorted({text for old in by_identity.get(record.identity.bare, ()) for text in _obstacles(old, record)})
        )
    caveats = [f"{count(number, 'point')} {text}" for text, number in found.items()]
    if not (comparison.counts or caveats):
        caveats += _disjoint_fields(comparison.only_before, comparison.only_after)
    return caveats


def compare(
    before: Loaded,
    after: Loaded,
    history: Sequence[Record] = (),
    *,
    noise: float | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Comparison:
    """`noise` is the floor: one run's relative standard deviation where neither repeats nor history tell it."""
    comparison = Comparison(DEFAULT_NOISE if noise is None else noise, tolerance)
    lost = {gap.identity: gap.reasons for gap in after.shortfalls if gap.kind != "incomplete" and not gap.is_eval}
    baseline, undated = _baseline_rows(before, after)
    pairs = match(baseline, after.records)
    for old, new in pairs:
        if old and old.record.valid and new and new.record.valid:
            comparison.points.append(PointComparison(old, new))
        elif old and old.record.valid and (new or old.record.identity.as_planned in lost):
            reasons = new.record.reasons if new else lost[old.record.identity.as_planned]
            comparison.broken.append(Broken(old.record.identity, reasons))
        elif new:
            comparison.only_after.append(new.record)
        elif old:
            comparison.only_before.append(old.record)
    past = group((record for record in history if record.measured), lambda record: record.identity.as_planned)
    for measure in (*CRITERIA, *GUARDS):
        _judge(comparison, measure, past, stated=noise is not None)
    # One change often moves several measures. The first of them stands for it.
    shifts = (shift for measure in reversed(CRITERIA) for shift in _shifts(comparison, measure))
    comparison.shifts = list({(shift.series, shift.verdict): shift for shift in shifts}.values())
    comparison.frontiers = _compare_frontiers(comparison, pairs)
    comparison.caveats = _caveats(comparison, baseline)
    if undated:
        advice = "`history add --date` gives them one"
        comparison.caveats.append(f"{count(undated, 'row')} of the history left out for lack of a date; {advice}")
    return comparison


def _baseline_rows(before: Loaded, after: Loaded) -> tuple[list[Record], int]:
    """With the number of a history's undated rows, which may be of any age. The judged run is not its own baseline."""
    if not before.from_history:
        return before.records, 0
    judged = set() if after.from_history else {record.key for record in after.records}
    others = [record for record in before.records if record.key not in judged]
    dated = [record for record in others if record.date]
    return dated, len(others) - len(dated)
