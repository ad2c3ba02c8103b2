"""Two sets of results, point by point and frontier by frontier."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean
from typing import Literal

from infersweep.core.messages import count
from infersweep.results.changes import significance
from infersweep.results.changes.frontier_change import FrontierComparison, Measured, compare_frontiers
from infersweep.results.changes.matching import Pair, Side, group, match
from infersweep.results.changes.significance import DEFAULT_NOISE, DEFAULT_TOLERANCE, Change, Noise, Verdict
from infersweep.results.reading.identity import Identity, Series, text_in
from infersweep.results.reading.metrics import section
from infersweep.results.reading.records import Record, in_time_order
from infersweep.results.reading.sources import Loaded

Basis = Literal["repeats", "history", "scatter", "noise floor"]
_SHIFT_RISK = 0.02  # if a series truly moved by just the tolerance; next to none if it did not move
_NOTABLE_TTFT_CHANGE = 0.2  # TTFT is seldom steady enough to prove unchanged, so less than this is let pass


@dataclass(frozen=True)
class Measure:
    name: str
    metrics: tuple[str, ...]  # in order of preference
    higher_is_better: bool
    risk: float  # that noise alone flags this measure anywhere in a comparison
    looseness: float = 1  # multiplies the noise floor and the tolerance


THROUGHPUT = Measure("throughput", ("tput_per_gpu",), True, risk=0.02)
INTERACTIVITY = Measure("interactivity", ("median_intvty", "mean_intvty"), True, risk=0.005)
TTFT = Measure("ttft", ("median_ttft", "mean_ttft"), False, risk=0.005, looseness=4)
MEASURES = (THROUGHPUT, INTERACTIVITY, TTFT)


@dataclass(frozen=True)
class Finding:
    metric: str
    before: float
    after: float
    change: Change
    noise: Noise  # of one run
    error: Noise  # of the change
    basis: Basis
    verdict: Verdict


@dataclass
class PointComparison:
    before: Side
    after: Side
    findings: dict[str, Finding] = field(default_factory=dict)  # by the measure's name

    @property
    def identity(self) -> Identity:
        return self.after.record.identity

    @property
    def lead(self) -> Finding | None:
        """The finding that gives the verdict. TTFT does only where throughput and interactivity stood still."""
        for measures in ((THROUGHPUT, INTERACTIVITY), (TTFT,)):
            for verdict in (Verdict.WORSE, Verdict.BETTER):
                for measure in measures:
                    if (finding := self.findings.get(measure.name)) and finding.verdict is verdict:
                        return finding
        unclear = [
            finding
            for name, finding in self.findings.items()
            if finding.verdict is Verdict.CANNOT_TELL
            and (name != TTFT.name or abs(finding.change.change) >= _NOTABLE_TTFT_CHANGE)
        ]
        return next(iter(unclear or self.findings.values()), None)

    @property
    def verdict(self) -> Verdict:
        """A throughput that was published, and is no longer, cannot be called unchanged."""
        verdict = self.lead.verdict if self.lead else Verdict.CANNOT_TELL
        vanished = THROUGHPUT.name not in self.findings and self.before.values("tput_per_gpu")
        return Verdict.CANNOT_TELL if vanished and verdict is Verdict.UNCHANGED else verdict


@dataclass(frozen=True)
class Broken:
    """A point that was valid, and now is invalid or was planned and is missing."""

    identity: Identity
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class Shift:
    """A series whose matched points moved together in throughput, each too little to prove it alone."""

    series: Series
    points: int
    change: Change
    verdict: Verdict


def _conditions(record: Record) -> dict[str, str]:
    device = text_in(section(record.ours, "environment"), "hardware")
    return {"device": device, "method version": text_in(record.ours, "method_version")}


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

    @property
    def counts(self) -> Counter[Verdict]:
        return Counter([point.verdict for point in self.points] + [Verdict.WORSE] * len(self.broken))

    @property
    def regressed(self) -> bool:
        return self.counts[Verdict.WORSE] > 0 or any(shift.verdict is Verdict.WORSE for shift in self.shifts)

    @property
    def caveats(self) -> list[str]:
        """What else changed, besides the software, between points that were matched."""
        changed = Counter(
            f"{name} ({before} before, {after} now)"
            for point in self.points
            for name, before in _conditions(point.before.record).items()
            if before and (after := _conditions(point.after.record)[name]) and after != before
        )
        return [f"{count(number, 'point')} with another {what}" for what, number in changed.items()]

    @property
    def throughput_change(self) -> float | None:
        """The geometric mean over all points, which shows a broad drift too small to prove at any one."""
        found = [point.findings[THROUGHPUT.name] for point in self.points if THROUGHPUT.name in point.findings]
        return geometric_mean(each.after / each.before for each in found) - 1 if found else None


@dataclass
class _Trial:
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


def _trial(point: PointComparison, measure: Measure) -> _Trial | None:
    """On the statistic that both sides have, with the most repeats."""
    trials = [_Trial(point, name, point.before.values(name), point.after.values(name)) for name in measure.metrics]
    usable = [trial for trial in trials if trial.before and trial.after]
    return max(usable, key=lambda trial: len(trial.before) + len(trial.after), default=None)


def _past_noise(trial: _Trial, history: dict[Identity, list[Record]], floor: Noise) -> Noise | None:
    before, after = trial.point.before, trial.point.after
    known = [*history.get(trial.point.identity, ()), *before.earlier, *before.runs]
    if len(known) < 2:
        return None
    judged = {record.key for record in after.runs}
    # Where several configs share the identity, only this one's runs tell its noise.
    own = {r.key: r for r in known if r.config_key in ("", before.record.config_key) or not before.record.config_key}
    runs = in_time_order(record for key, record in own.items() if key not in judged)
    values = [run.metrics[trial.metric] for run in runs if trial.metric in run.metrics]
    return significance.history_noise(values, floor.share)


def _share_noise(trials: list[_Trial], noises: Iterable[Noise | None], basis: Basis) -> None:
    informed = [(trial, noise) for trial, noise in zip(trials, noises, strict=True) if noise]
    # One lone difference says less about noise than the floor does.
    if sum(noise.freedom for _, noise in informed) > 1:
        for (trial, _), noise in zip(informed, significance.moderated([n for _, n in informed]), strict=True):
            trial.noise, trial.basis = noise, basis


def _settle_noise(trials: list[_Trial], history: dict[Identity, list[Record]], floor: Noise, stated: bool) -> None:
    """From repeats, else from history, else the floor, which a sweep's own scatter raises unless it was stated."""
    _share_noise(trials, (significance.repeat_noise(trial.before, trial.after) for trial in trials), "repeats")
    rest = [trial for trial in trials if not trial.noise]
    _share_noise(rest, (_past_noise(trial, history, floor) for trial in rest), "history")
    rest = [trial for trial in rest if not trial.noise]
    scatter = significance.scatter_noise([trial.shift for trial in rest])
    for trial in rest if scatter and not stated and scatter.variance > floor.variance else ():
        trial.noise, trial.basis = scatter, "scatter"


def _judge(comparison: Comparison, measure: Measure, history: dict[Identity, list[Record]], stated: bool) -> None:
    trials = [trial for point in comparison.points if (trial := _trial(point, measure))]
    floor = Noise((comparison.noise * measure.looseness) ** 2)
    _settle_noise(trials, history, floor, stated)
    changes = [significance.combined(trial.shift, [trial.error(floor)]) for trial in trials]
    stands = significance.holm([change.p_value for change in changes], measure.risk)
    for trial, change, certain in zip(trials, changes, stands, strict=True):
        verdict = change.verdict(comparison.tolerance * measure.looseness, measure.higher_is_better, certain=certain)
        before, after = geometric_mean(trial.before), geometric_mean(trial.after)
        noises = (trial.noise or floor, trial.error(floor))
        trial.point.findings[measure.name] = Finding(trial.metric, before, after, change, *noises, trial.basis, verdict)


def _mean_change(findings: Sequence[Finding], less: float = 0) -> Change:
    """With `less`, that much is first taken off the size of the change."""
    shift = fmean(math.log(each.after / each.before) for each in findings)
    parts = [Noise(each.error.variance / len(findings) ** 2, each.error.freedom) for each in findings]
    return significance.combined(math.copysign(max(abs(shift) - less, 0), shift), parts)


def _shifts(comparison: Comparison) -> list[Shift]:
    """A series' points share a day and a machine, so only a move that is surely beyond the tolerance counts."""
    ladders = defaultdict(list)
    for point in comparison.points:
        if finding := point.findings.get(THROUGHPUT.name):
            ladders[point.identity.series].append(finding)
    excess = [_mean_change(findings, less=comparison.tolerance).p_value for findings in ladders.values()]
    found = []
    for (series, findings), stands in zip(ladders.items(), significance.holm(excess, _SHIFT_RISK), strict=True):
        change = _mean_change(findings)
        verdict = Verdict.BETTER if change.change > 0 else Verdict.WORSE
        if stands and all(finding.verdict is not verdict for finding in findings):
            found.append(Shift(series, len(findings), change, verdict))
    return found


def _compare_frontiers(comparison: Comparison, pairs: Sequence[Pair]) -> list[FrontierComparison]:
    judged = {id(side): point.findings for point in comparison.points for side in (point.before, point.after)}

    def noise_of(side: Side, measure: Measure) -> Noise:
        finding = judged.get(id(side), {}).get(measure.name)
        return finding.noise if finding else Noise(comparison.noise**2)

    def with_noise(sides: Iterable[Side | None]) -> list[Measured]:
        valid = (side for side in sides if side and side.record.measured)
        return [Measured(side, noise_of(side, INTERACTIVITY), noise_of(side, THROUGHPUT)) for side in valid]

    return compare_frontiers(with_noise(old for old, _ in pairs), with_noise(new for _, new in pairs))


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
    pairs = match(_without_own_rows(before, after), after.records)
    for old, new in pairs:
        if old and old.record.valid and new and new.record.valid:
            comparison.points.append(PointComparison(old, new))
        elif old and old.record.valid and (new or old.record.identity in lost):
            reasons = new.record.reasons if new else lost[old.record.identity]
            comparison.broken.append(Broken(old.record.identity, reasons))
        elif new:
            comparison.only_after.append(new.record)
        elif old:
            comparison.only_before.append(old.record)
    past = group((record for record in history if record.measured), lambda record: record.identity)
    for measure in MEASURES:
        _judge(comparison, measure, past, stated=noise is not None)
    comparison.shifts = _shifts(comparison)
    comparison.frontiers = _compare_frontiers(comparison, pairs)
    return comparison


def _without_own_rows(before: Loaded, after: Loaded) -> list[Record]:
    """A history may hold the judged run already, which must not become its own baseline."""
    if not before.from_history or after.from_history:
        return before.records
    judged = {record.key for record in after.records}
    return [record for record in before.records if record.key not in judged]
