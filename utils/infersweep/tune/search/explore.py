"""The search: known bundles, then one factor at a time, then combinations of what helped."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise, product, zip_longest

from infersweep.tune.search.acquisition import Acquisition, Observation
from infersweep.tune.search.baseline import Baseline
from infersweep.tune.search.budget import Spent, Stop, StopReason, confirmation_reserve, exploring_overrun
from infersweep.tune.search.critic import Critic, Review
from infersweep.tune.search.goal import percent
from infersweep.tune.search.scheduler import TrialScheduler
from infersweep.tune.search.space import Setting, Value, identity
from infersweep.tune.search.trials import Stage, Trial, TrialSpec

_OPENING_PAIRS = 2
_MAX_IMAGINED = 400
_MAX_RUNS_OF_ONE = 3
_MIN_IMPROVEMENT = 0.01  # of the keep threshold
_MAX_DENIALS = 20
_MAX_HEALTH_CHECKS = 3
_SAFE_CHANCE = 0.99
_ROUND_TRIALS = 6
_PLATEAU_ROUNDS = 5
_PLATEAU_GAIN_PCT = 0.5


def on_plateau(gains_pct: Sequence[float], keep_pct: float) -> bool:
    """`gains_pct` is what each round added to the leader, whether or not that was enough to count as a keep."""
    recent = gains_pct[-_PLATEAU_ROUNDS:]
    return len(recent) == _PLATEAU_ROUNDS and max(recent) < keep_pct and sum(recent) < _PLATEAU_GAIN_PCT


def screening_plan(critic: Critic, bundles: Sequence[Setting]) -> list[Setting]:
    """Coarse before fine: every parameter's first value comes before any parameter's second."""
    columns = [[{each.name: value} for value in each.values] for each in critic.parameters.values()]
    singles = [setting for row in zip_longest(*columns) for setting in row if setting]
    singles.sort(key=lambda setting: setting in critic.pitfalls)
    return list({identity(setting): setting for setting in [*bundles, *singles]}.values())


class Explorer:
    def __init__(
        self, scheduler: TrialScheduler, baseline: Baseline, critic: Critic, bundles: Sequence[Setting] = ()
    ) -> None:
        self._scheduler, self._baseline, self._critic = scheduler, baseline, critic
        self._plan = screening_plan(critic, bundles)
        self._runs = [Observation({}, trial.measured) for trial in baseline.runs]
        self._tries = Counter(identity(run.setting) for run in self._runs)
        self._denials = 0
        self._reserved = confirmation_reserve(scheduler.task)  # trials that the search may not spend
        self.reviews: list[Review] = []  # all but plain approvals

    def acquisition(self) -> Acquisition:
        return Acquisition(self._scheduler.goal, self._baseline, self._runs)

    def order(self, setting: Setting, repeat: int) -> TrialSpec:
        lossy = any(self._critic.parameters[name].lossy for name in setting if name in self._critic.parameters)
        return TrialSpec(self._baseline.setting | setting, self._baseline.waves, repeat, quality=lossy)

    def learn(self, setting: Setting, trials: Sequence[Trial]) -> None:
        self._runs += [Observation(setting, trial.measured) for trial in trials]

    def run(self) -> Stop:
        """Search until there is a reason to stop."""
        try:
            cut_short = self._screen()
            ended = self._combine()
        except Stop as stop:
            return stop
        return cut_short or ended

    def _review(self, proposal: Setting) -> Review:
        if (review := self._critic.review(proposal)).verdict != "approve":
            self.reviews.append(review)
        return review

    def _try(self, stage: Stage, proposal: Setting) -> Trial | None:
        review = self._review(proposal)
        setting = review.setting
        if review.verdict == "reject" or (setting != proposal and self._tries[identity(setting)]):
            self._tries[identity(proposal)] = _MAX_RUNS_OF_ONE
            return None
        self._check_health(stage)
        trial = self._scheduler.measure(stage, self.order(setting, self._tries[identity(setting)]), self._reserved)
        self._tries[identity(setting)] += 1
        self.learn(setting, [trial])
        if self._scheduler.goal.defect(trial.measured, self._baseline.reference):
            self._critic.broken.append(setting)
        if self._scheduler.goal.rejection(trial.measured, self._baseline.reference):
            self._tries[identity(setting)] = _MAX_RUNS_OF_ONE
        return trial

    def _check_health(self, stage: Stage) -> None:
        """One failure short of the budget, run the baseline: bad values and a sick machine look alike until then."""
        streak = self._scheduler.task.budget.consecutive_failures - 1
        repeat = self._tries[identity({})]
        suspect = streak > 1 and all(trial.measured.failure for trial in self._scheduler.seen[-streak:])
        if suspect and repeat < len(self._baseline.runs) + _MAX_HEALTH_CHECKS:
            self._tries[identity({})] += 1
            self.learn({}, [self._scheduler.measure(stage, self.order({}, repeat), self._reserved)])

    @property
    def _trials_left(self) -> int:
        return max(0, self._scheduler.task.budget.trials - self._reserved - Spent.on(self._scheduler.seen).trials)

    def _screen(self) -> Stop | None:
        """Ends early, with the reason, where going on would leave nothing for combining the winners."""
        goal, winners = self._scheduler.goal, set[str]()
        level = goal.score(self._baseline.metrics)
        for done, proposal in enumerate(self._plan, start=1):
            if stop := exploring_overrun(
                self._scheduler.task, self._scheduler.seen, max(len(winners), 1), self._reserved
            ):
                return stop
            trial = self._try(Stage.SCREEN, proposal)
            self._scheduler.progress(Stage.SCREEN, done, min(len(self._plan), done + self._trials_left), trial)
            sound = trial and not goal.defect(trial.measured, self._baseline.reference)
            if trial and sound and goal.score(trial.metrics) - level > goal.threshold:
                winners.update(proposal)
        if self._plan and len(self._runs) == len(self._baseline.runs):
            raise Stop(StopReason.POLICY_LOOP, f"the critic rejected all {len(self._plan)} proposals")
        return None

    def _combine(self) -> Stop:
        pairs, leaders = self._opening_pairs(), list[Setting]()
        for step in count():
            acquisition = self.acquisition()
            if (
                step % _ROUND_TRIALS == 0
                and self._scheduler.task.search.plateau
                and self._plateaued(leaders, acquisition)
            ):
                return Stop(StopReason.PLATEAU, f"{_PLATEAU_ROUNDS} rounds in a row kept nothing")
            self._reserved = self._reserve(acquisition)
            if (proposal := pairs.pop(0) if pairs else self._best_to_try(acquisition)) is None:
                break
            trial = self._try(Stage.COMBINE, proposal)
            self._denials = 0 if trial else self._denials + 1
            if self._denials >= _MAX_DENIALS:
                return Stop(StopReason.POLICY_LOOP, f"the critic rejected {self._denials} proposals in a row")
            self._scheduler.progress(Stage.COMBINE, step + 1, step + 1 + self._trials_left, trial)
        return Stop(StopReason.NO_MORE_LEVERAGE, "no further trial is expected to pay")

    def _reserve(self, acquisition: Acquisition) -> int:
        """The spare part of the reserve goes to the search while the leader is clear and far from every limit."""
        task, finalists = self._scheduler.task, acquisition.finalists()
        if finalists and finalists[0].chance > _SAFE_CHANCE:
            return confirmation_reserve(task, finalists[0].repeats(self._scheduler.goal))
        return confirmation_reserve(task)

    def _plateaued(self, leaders: list[Setting], acquisition: Acquisition) -> bool:
        """Earlier leaders are valued by what is known now, so that a lucky run which faded counts as no gain."""
        leaders.append(acquisition.leader)
        gains_pct = [percent(after - before) for before, after in pairwise(acquisition.gains(leaders))]
        return on_plateau(gains_pct, self._scheduler.task.objective.min_improvement_pct)

    def _opening_pairs(self) -> list[Setting]:
        """The strongest winner with each of the next best."""
        winners: list[Setting] = []
        for finalist in self.acquisition().finalists():
            if not any(finalist.setting.keys() & winner.keys() for winner in winners):
                winners.append(finalist.setting)
        pairs = (winners[0] | other for other in winners[1 : _OPENING_PAIRS + 1])
        return [pair for pair in pairs if not self._tries[identity(pair)]]

    def _best_to_try(self, acquisition: Acquisition) -> Setting | None:
        proposals = {identity(setting): setting for setting in self._proposals(acquisition)}
        open_ones = [setting for key, setting in proposals.items() if setting and self._tries[key] < _MAX_RUNS_OF_ONE]
        if not open_ones:
            return None
        expected_improvement = acquisition.expected_improvement(open_ones)
        worthwhile = expected_improvement.max() > _MIN_IMPROVEMENT * max(self._scheduler.goal.threshold, 0.01)
        return open_ones[int(expected_improvement.argmax())] if worthwhile else None

    def _proposals(self, acquisition: Acquisition) -> Iterator[Setting]:
        """What has been run, all that is one change from the leader, and every mix of the parameters that matter."""
        yield from acquisition.eligible
        values: dict[str, list[Value]] = defaultdict(list)
        for name, value in dict.fromkeys(pair for setting in acquisition.measured for pair in setting.items()):
            values[name].append(value)
        leader = acquisition.leader
        yield from (leader | {name: value} for name in values for value in values[name])
        yield from ({name: value for name, value in leader.items() if name != dropped} for dropped in leader)
        yield from _mixes({name: values[name] for name in acquisition.influential}, leader)


def _mixes(values: Mapping[str, Sequence[Value]], leader: Setting) -> Iterator[Setting]:
    """Only imagined, never all run. Under an SLO, the way up is often to trade two changes for two others."""
    mixed, size = {}, 1
    for name, options in values.items():
        if size * (len(options) + 1) <= _MAX_IMAGINED:
            mixed[name], size = [None, *options], size * (len(options) + 1)
    rest = {name: value for name, value in leader.items() if name not in mixed}
    for chosen in product(*mixed.values()):
        yield rest | {name: value for name, value in zip(mixed, chosen, strict=True) if value is not None}
