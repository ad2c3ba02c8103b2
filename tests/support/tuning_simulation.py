"""Simulated engines whose best setting is known, for judging the tuner's search and random search beside it."""

import itertools
import math
import random
from dataclasses import dataclass, replace

from infersweep.core.result import Reason
from infersweep.tune.search.baseline import establish_baseline
from infersweep.tune.search.confirm import Status, search_and_confirm
from infersweep.tune.search.critic import Critic
from infersweep.tune.search.scheduler import TrialScheduler
from infersweep.tune.search.space import Family, Parameter
from infersweep.tune.search.trials import Journal, TrialResult, TrialSpec
from infersweep.tune.task import Budget, Model, Objective, TuneTask

NOISE = 0.02
SLO_MS = 100
# Nearer the SLO than two deviations, a setting fails it in some repeat by noise alone, and may not be recommended.
RELIABLE_MS = SLO_MS * (1 - 2 * NOISE)
TASK = TuneTask(
    "simulated", Model("none"), Objective("tput_per_gpu"), slo={"p99_tpot_ms": SLO_MS}, budget=Budget(80, 3)
)


class SimulatedEngine:
    """12 parameters of 2 to 5 values, of which 4 matter. A tenth of the values crash, and every run has 2% noise.

    A parameter that matters has one value that gains 2% to 15%; its others lie anywhere between that gain and an equal
    loss. One pair of them interacts, by up to 8% either way for each pair of values. The fastest setting breaks the
    SLO: on even seeds through one of its values, on odd seeds because latency adds up with every gain.
    """

    def __init__(self, seed, matter=4):
        draw = random.Random(seed)
        self.noise = random.Random(f"noise {seed}")
        self.values = {f"--p{n}": [f"v{v}" for v in range(1, draw.randint(2, 5))] for n in range(12)}
        self.crashing = {(name, v) for name, values in self.values.items() for v in values if draw.random() < 0.1}
        self.mattering = draw.sample(sorted(self.values), matter)
        self.effects, self.interactions, self.delays = {}, {}, {}
        self.base_ms = 0.7 * SLO_MS
        self.breaches = set()  # settings that failed the SLO in some run
        for name in self.mattering:
            size, best = draw.uniform(0.02, 0.15), draw.choice(self.values[name])
            self.effects |= {(name, v): size if v == best else draw.uniform(-size, size) for v in self.values[name]}
        if matter:
            pairs = itertools.product(*([(name, v) for v in self.values[name]] for name in self.mattering[:2]))
            self.interactions = {pair: draw.uniform(-0.08, 0.08) for pair in pairs}
            self._break_the_fastest(draw, by_one_value=seed % 2 == 0)

    def _break_the_fastest(self, draw, by_one_value):
        fastest = sorted(max(self._working_settings(), key=self.throughput).items())
        if by_one_value and fastest:
            self.delays = {draw.choice(fastest): math.log(2)}
        elif fastest:
            weights = {pair: max(effect, 0.01) * draw.uniform(0.2, 2) for pair, effect in self.effects.items()}
            scale = math.log(draw.uniform(1.05, 1.25) * SLO_MS / self.base_ms) / sum(map(weights.get, fastest))
            self.delays = {pair: weight * scale for pair, weight in weights.items()}

    def _working_settings(self):
        choices = [[None, *(v for v in self.values[n] if (n, v) not in self.crashing)] for n in self.mattering]
        for chosen in itertools.product(*choices):
            yield {name: value for name, value in zip(self.mattering, chosen, strict=True) if value}

    def throughput(self, setting):
        pairs = set(setting.items())
        together = [effect for both, effect in self.interactions.items() if pairs.issuperset(both)]
        return 1000 * math.prod(1 + effect for effect in [*(self.effects.get(p, 0) for p in sorted(pairs)), *together])

    def latency_ms(self, setting):
        return self.base_ms * math.exp(sum(self.delays.get(pair, 0) for pair in setting.items()))

    def best(self, limit_ms):
        return max(self.throughput(each) for each in self._working_settings() if self.latency_ms(each) <= limit_ms)

    @property
    def parameters(self):
        return {name: Parameter(name, Family.SCHEDULING, tuple(values)) for name, values in self.values.items()}

    def __call__(self, order, name="", timeout_s=0):
        if self.crashing & set(order.setting.items()):
            return TrialResult(failure=Reason("engine_exited", "exit code 1"), seconds=5, gpus=1)
        tput, latency_ms = (
            truth(order.setting) * self.noise.gauss(1, NOISE) for truth in (self.throughput, self.latency_ms)
        )
        if latency_ms > SLO_MS:
            self.breaches.add(frozenset(order.setting.items()))
        return TrialResult({"tput_per_gpu": tput, "p99_tpot_ms": latency_ms, "duration_s": 60}, seconds=60, gpus=1)


def tune(engine, task=TASK, journal=None):
    """The tuner's outcome, and its trials."""
    lab = TrialScheduler(task, engine, journal or Journal())
    outcome = search_and_confirm(lab, establish_baseline(lab, {}), Critic(task, engine.parameters))
    return outcome, lab.journal.trials


@dataclass(frozen=True)
class Ending:
    setting: dict | None
    claims_gain: bool
    trials: int


def tuner(engine):
    outcome, trials = tune(engine)
    return Ending(outcome.verdict.setting, outcome.verdict.status is Status.CONFIRMED, len(trials))


def random_search(engine):
    """The baseline and 79 settings drawn evenly; it recommends the fastest run that met the SLO."""
    draw = random.Random(engine.noise.random())
    drawn = ({name: draw.choice([None, *values]) for name, values in engine.values.items()} for _ in range(79))
    settings = [{}, *({name: value for name, value in each.items() if value} for each in drawn)]
    runs = [(engine(TrialSpec(setting, 1)).metrics, setting) for setting in settings]
    passed = [(run["tput_per_gpu"], setting) for run, setting in runs if run and run["p99_tpot_ms"] <= SLO_MS]
    tput, setting = max(passed, key=lambda each: each[0])
    gained = tput > 1.01 * runs[0][0]["tput_per_gpu"]
    return Ending(setting if gained else {}, gained, len(runs))


@dataclass(frozen=True)
class Score:
    near_best: float  # the share of seeds that ended within 3% of the best setting that reliably meets the SLO
    near_best_at_the_edge: float  # or of the best whose latency without noise is inside it, however narrowly
    claims_gain: float
    recommended_breaches: int
    mean_trials: float
    most_trials: int


def score(method, seeds, matter=4):
    near = near_edge = claims = breaches = 0
    trials = []
    for seed in seeds:
        engine = SimulatedEngine(seed, matter)
        ending = method(engine)
        setting = ending.setting
        inside = setting is not None and engine.latency_ms(setting) <= SLO_MS
        near += inside and engine.throughput(setting) >= 0.97 * engine.best(RELIABLE_MS)
        near_edge += inside and engine.throughput(setting) >= 0.97 * engine.best(SLO_MS)
        claims += ending.claims_gain
        breaches += setting is not None and frozenset(setting.items()) in engine.breaches
        trials.append(ending.trials)
    return Score(
        near / len(seeds), near_edge / len(seeds), claims / len(seeds), breaches, sum(trials) / len(seeds), max(trials)
    )


def with_changes(task=TASK, **groups):
    """`with_changes(budget={"trials": 20})`."""
    changed = {name: new if name == "slo" else replace(getattr(task, name), **new) for name, new in groups.items()}
    return replace(task, **changed)
