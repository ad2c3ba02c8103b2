"""One interleaved A/B on fresh runs, which took no part in choosing the candidate."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median, stdev

from infersweep.core.stored import digest
from infersweep.results.significance import Noise, change_of, log_ratio, repeat_noise
from infersweep.tune.search.acquisition import UNKNOWN_NOISE, Finalist
from infersweep.tune.search.baseline import Baseline, waves_for
from infersweep.tune.search.budget import COST_MARGIN, Stop, time_left
from infersweep.tune.search.goal import THROUGHPUTS, Goal, merit, percent
from infersweep.tune.search.scheduler import TrialScheduler
from infersweep.tune.search.space import Setting
from infersweep.tune.search.trials import (
    ANSWERS,
    LEAST_REPEATS,
    Stage,
    Trial,
    TrialResult,
    TrialSpec,
    drift_in,
    repeats_in,
)

_SEARCH_DOF = 4  # what the search's other runs are worth in knowing the noise
OrderOf = Callable[[Setting, int], TrialSpec]  # of a setting, less the baseline's own, and a repeat


@dataclass(frozen=True)
class Gain:
    """In percent, with its 95% interval."""

    median: float
    low: float
    high: float


@dataclass
class Contest:
    """The runs of one A/B. Without a candidate it only confirms the baseline."""

    candidate: Setting | None
    baseline_runs: list[Trial] = field(default_factory=list)
    candidate_runs: list[Trial] = field(default_factory=list)
    gain: Gain | None = None
    barred: str | None = None  # the candidate broke a gate
    unproven: str | None = None  # or its gain did not show
    drift: str | None = None  # why it took more than one run a side
    rescue: str | None = None  # how the baseline missed an SLO, which makes meeting them the gain

    @property
    def reason(self) -> str:
        if self.rescue and self.won:
            return f"it met every SLO in every run, and the baseline did not: {self.rescue}"
        return self.barred or self.unproven or "its gain beat the minimum and the noise, inside every gate"

    @property
    def won(self) -> bool:
        return self.gain is not None and not self.barred and not self.unproven


def cv_pct(values: Sequence[float]) -> float:
    return 100 * stdev(values) / fmean(values) if len(values) > 1 and any(values) else 0


def values_of(trials: Sequence[Trial], metric: str) -> list[float]:
    return [trial.metrics[metric] for trial in trials if metric in trial.metrics and not trial.measured.failure]


def _gain(goal: Goal, contest: Contest, noise: float, trials: Sequence[Trial]) -> Gain:
    """The interval is the wider of two: by the contest's own runs, and by all the session's repeats of its sides."""

    def merits(runs: Sequence[Trial]) -> list[float]:
        """On this scale more is better whatever the metric, and a goodput of 0 stays finite."""
        return [math.exp(merit(goal.metric, value)) for value in values_of(runs, goal.metric)]

    before, after = merits(contest.baseline_runs), merits(contest.candidate_runs)
    sides = contest.baseline_runs[0].setting, contest.candidate_runs[0].setting
    # Alternating runs cancel what moved since the search. One run a side has only the search's to be held against.
    repeats = repeats_in(trials, goal.metric, by_series=len(before) > 1)
    own = repeat_noise(before, after) or Noise(max(noise, UNKNOWN_NOISE) ** 2)
    whole = repeat_noise(*(merits(runs) for runs in repeats if runs[0].setting in sides)) or own
    if len(before) == 1:
        whole = Noise(max(whole.variance, own.variance), whole.dof + _SEARCH_DOF)
    changes = (change_of(log_ratio(before, after), each, 2 / len(before)) for each in (own, whole))
    change = min(changes, key=lambda each: each.low)
    return Gain(percent(math.log(median(after) / median(before))), 100 * change.low, 100 * change.high)


def _regression(goal: Goal, contest: Contest) -> str | None:
    reference = Baseline(tuple(contest.baseline_runs), contest.baseline_runs[0].measured).metrics
    for metric, limit in goal.guards(reference).items():
        value = median(values_of(contest.candidate_runs, metric) or [0 if metric in THROUGHPUTS else math.inf])
        if merit(metric, value) < merit(metric, limit):
            allowed = goal.task.objective.max_regression_pct
            return f"{metric} went from {reference[metric]:.4g} to {value:.4g}, more than {allowed:g}% worse"
    before, after = (
        fmean(values_of(runs, "error_rate") or [0]) for runs in (contest.baseline_runs, contest.candidate_runs)
    )
    if "error_rate" not in goal.task.slo and after > before + 0.01:
        return f"{after:.1%} of its requests failed, against the baseline's {before:.1%}"
    return None


class AbTests:
    """The A/Bs of one session, each against the baseline."""

    def __init__(self, scheduler: TrialScheduler, baseline: Baseline, order: OrderOf) -> None:
        self._scheduler, self._goal, self._baseline, self._order = scheduler, scheduler.goal, baseline, order
        self.contests: list[Contest] = []

    def _repeats(self, finalist: Finalist) -> int:
        """Fixed before the first run: stopping when the result looks good would find luck too."""
        least = self._scheduler.task.repetitions
        wanted = range(finalist.repeats(self._goal), max(least, 2), -1)
        return next((repeats for repeats in wanted if not self._scheduler.unaffordable(2 * repeats)), least)

    def _screened(self, setting: Setting) -> Trial | None:
        """The search's run of a setting, which may be one rung of a ladder."""
        order, scheduler = self._order(setting, 0), self._scheduler
        if trial := scheduler.journal.find(order):
            return trial
        load = {"conc": order.setting.get("conc", str(scheduler.task.workload.conc))}
        for trial in scheduler.seen:
            is_its_launch = trial.stage is Stage.SCREEN and trial.order.setting | load == order.setting | load
            if is_its_launch and (rung := trial.measured.rungs.get(int(load["conc"]))):
                return replace(trial, measured=replace(trial.measured, metrics=rung))
        return None

    def _waves(self, finalist: Finalist, repeats: int) -> int:
        """Both sides get the same requests: enough for the faster to fill its window, as far as the time allows."""
        least, task = self._baseline.waves, self._scheduler.task
        if not (screened := self._screened(finalist.setting)):
            return least
        pair = [self._baseline.runs[0], screened]
        round_s = COST_MARGIN * sum(trial.measured.seconds for trial in pair)
        wave_s = COST_MARGIN * sum(trial.metrics["duration_s"] for trial in pair) / least
        spare_s = time_left(task, self._scheduler.seen)[0] / repeats - round_s
        return max(least, min(waves_for(task.search.window_s, screened), least + math.floor(spare_s / wave_s)))

    def run(self, finalist: Finalist) -> Contest:
        contest, repeats = Contest(finalist.setting), self._repeats(finalist)
        self.contests.append(contest)
        waves = self._waves(finalist, repeats)
        self._alternate(contest, finalist, repeats, waves)
        if repeats == 1 and not contest.barred and self._needs_more_runs(contest, finalist):
            self._alternate(contest, finalist, LEAST_REPEATS, waves)
        if not contest.barred:
            self._judge(contest, finalist)
        if contest.won and contest.candidate_runs[0].measured.forced_acceptance:
            self._check_answers(contest, finalist.setting)
        return contest

    def _check_answers(self, contest: Contest, setting: Setting) -> None:
        """Boot without the forced acceptance, which spoils answers."""

        def answered(setting: Setting) -> TrialResult:
            trial = self._scheduler.measure(Stage.ANSWERS, replace(self._order(setting, 0), series=ANSWERS, waves=1))
            self._scheduler.progress(Stage.ANSWERS, 0, 0, trial)
            return trial.measured

        contest.unproven, reference = "its answers were not checked", self._baseline.reference
        contest.barred = self._goal.defect(
            answered(setting), answered({}) if reference.forced_acceptance else reference
        )
        contest.unproven = None

    def baseline_alone(self, repeats: int) -> list[Trial]:
        self.contests.append(contest := Contest(None))
        for repeat in range(repeats):
            order = replace(self._order({}, repeat), series="confirm")
            contest.baseline_runs.append(trial := self._scheduler.measure(Stage.CONFIRM, order))
            self._scheduler.progress(Stage.CONFIRM, repeat + 1, repeats, trial)
        return contest.baseline_runs

    def _needs_more_runs(self, contest: Contest, finalist: Finalist) -> bool:
        """One run a side is a shortcut. It is given up after drift, and where the noise is more than was reckoned."""
        scheduler, more = self._scheduler, 2 * (LEAST_REPEATS - 1)
        if contest.baseline_runs[0].measured.failure:
            return False
        contest.drift, stop = drift_in(scheduler.seen, self._goal.metric), scheduler.unaffordable(more)
        if contest.drift and stop:
            raise Stop(stop.reason, f"it takes {more} more trials to tell a gain from drift, and {stop.detail}")
        return not stop and (bool(contest.drift) or _gain(self._goal, contest, finalist.noise, scheduler.seen).low <= 0)

    def _alternate(self, contest: Contest, finalist: Finalist, repeats: int, waves: int) -> None:
        """Until each side has so many runs, or the candidate breaks a gate."""
        earlier = sum(each.candidate == finalist.setting for each in self.contests[:-1])
        series = f"confirm {digest(finalist.setting)[:8]}{', again' * earlier}"
        sides = [({}, contest.baseline_runs), (finalist.setting, contest.candidate_runs)]
        for repeat in range(len(contest.baseline_runs), repeats):
            for setting, runs in reversed(sides) if repeat % 2 else sides:
                order = replace(self._order(setting, repeat), series=series, waves=waves)
                runs.append(self._measure(order))
                done = len(contest.baseline_runs) + len(contest.candidate_runs)
                self._scheduler.progress(Stage.CONFIRM, done, 2 * repeats, runs[-1])
                contest.barred = self._fault_of(finalist.setting, self._scheduler.seen)
                if contest.barred:
                    return

    def _measure(self, order: TrialSpec) -> Trial:
        return self._scheduler.measure(Stage.CONFIRM, order)

    def _judge(self, contest: Contest, finalist: Finalist) -> None:
        goal, reference = self._goal, self._baseline.reference
        if broken := next((run for run in contest.baseline_runs if goal.defect(run.measured, reference)), None):
            contest.unproven = f"the baseline failed in trial {broken.number}, so there is nothing to compare with"
            return
        contest.gain = gain = _gain(goal, contest, finalist.noise, self._scheduler.seen)
        contest.barred = self._fault_of(finalist.setting, self._scheduler.journal.trials)
        contest.unproven = self.too_noisy(contest.candidate_runs)
        contest.rescue = self._baseline_breach(contest)
        if contest.rescue:
            return
        contest.barred = contest.barred or _regression(goal, contest)
        contest.unproven = contest.unproven or self.too_noisy(contest.baseline_runs)
        if gain.median <= goal.task.objective.min_improvement_pct or gain.low <= 0:
            contest.unproven = f"its gain of {gain.median:+.1f}% does not beat both the minimum and the noise"

    def too_noisy(self, runs: Sequence[Trial]) -> str | None:
        spread, limit = cv_pct(values_of(runs, self._goal.metric)), self._scheduler.task.search.max_cv_pct
        return f"its repeats vary by {spread:.1f}%, over the limit of {limit:g}%" if spread > limit else None

    def baseline_fault(self) -> str | None:
        return self._fault_of({}, self._scheduler.journal.trials)

    def _baseline_breach(self, contest: Contest) -> str | None:
        runs = (trial for trial in self._runs_of({}, self._scheduler.journal.trials) if not trial.measured.failure)
        return next((breach for trial in runs for breach in self._goal.breaches(trial.metrics)), None)

    def _fault_of(self, setting: Setting, trials: Sequence[Trial]) -> str | None:
        """The first gate that any run of this setting broke, in whatever stage."""
        for trial in self._runs_of(setting, trials):
            if rejection := self._goal.rejection(trial.measured, self._baseline.reference):
                return f"in trial {trial.number}, {rejection}"
        return None

    def _runs_of(self, setting: Setting, trials: Sequence[Trial]) -> Iterator[Trial]:
        """But for boots that failed before the baseline stood and were made good by a resume."""
        for trial in trials:
            excused = trial.void or (trial.measured.failure and trial.number < self._baseline.runs[-1].number)
            if trial.setting == self._baseline.setting | setting and trial.stage.is_gated and not excused:
                yield trial
