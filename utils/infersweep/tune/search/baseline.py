"""The baseline: measured first, never changed afterwards, and the source of every later window's size."""

import math
from dataclasses import dataclass, replace
from statistics import median

from infersweep.core.load import TOP_CONC
from infersweep.tune.search.budget import Stop, StopReason
from infersweep.tune.search.scheduler import TrialScheduler
from infersweep.tune.search.space import Setting
from infersweep.tune.search.trials import Stage, Trial, TrialResult, TrialSpec
from infersweep.tune.task import TuneTask

_HEADROOM = 1.2
_MAX_RESIZINGS = 3


@dataclass(frozen=True)
class Baseline:
    runs: tuple[Trial, ...]
    reference: TrialResult  # whose answers and quality score every other run is held to

    @property
    def setting(self) -> Setting:
        """The concurrency that calibration chose, and the quantisation."""
        return self.runs[0].setting

    @property
    def waves(self) -> int:
        return self.runs[0].order.waves

    @property
    def metrics(self) -> dict[str, float]:
        shared = (name for name in self.runs[0].metrics if all(name in run.metrics for run in self.runs))
        return {name: median(run.metrics[name] for run in self.runs) for name in shared}


def waves_for(window_s: float, trial: Trial) -> int:
    """How many waves make a run like this one last the whole window."""
    duration_s, waves = trial.metrics["duration_s"], trial.order.waves
    return waves if duration_s >= window_s else math.ceil(waves * _HEADROOM * window_s / duration_s)


def measure_anew(scheduler: TrialScheduler, stage: Stage, order: TrialSpec) -> Trial:
    """A run without which the session cannot go on. If it failed before a resume, it is tried again."""
    while (earlier := scheduler.journal.find(order)) and earlier.measured.failure:
        order = replace(order, series=f"{order.series}, again")
    trial = scheduler.measure(stage, order)
    if failure := trial.measured.failure:
        reason = StopReason.ERROR_RATE if trial.metrics.get("error_rate") else StopReason.BASELINE_FAILED
        raise Stop(reason, f"trial {trial.number}: {failure}")
    return trial


def _capacity(scheduler: TrialScheduler, setting: Setting) -> Setting:
    """The rung of the ladder on which the baseline does best inside the SLOs, so that a gain is not just more load."""
    task, goal, ladder = scheduler.task, scheduler.goal, scheduler.task.workload.ladder
    if len(ladder) == 1 or task.unconstrained or task.search.backend == "projection":
        return setting | {"conc": str(ladder[-1])} if task.workload.conc_sweep_concs else setting
    passed: list[Trial] = []
    for done, conc in enumerate(ladder, start=1):
        order = TrialSpec(setting | {"conc": str(conc)}, task.search.min_waves, quality=bool(task.search.quality))
        trial = scheduler.measure(Stage.CAPACITY, order) if passed else measure_anew(scheduler, Stage.CAPACITY, order)
        scheduler.progress(Stage.CAPACITY, done, len(ladder), trial)
        if not trial.measured.failure and not goal.breaches(trial.metrics):
            passed.append(trial)
        elif passed:
            break  # more load will not bring the latency back
    best = max(passed, key=lambda trial: goal.score(trial.metrics), default=None)
    return best.setting if best else setting | {"conc": str(ladder[0])}


def _first_ladder(task: TuneTask) -> tuple[int, ...]:
    """The loads that the baseline's first boot climbs: doublings up to saturation, or those to project from."""
    ladder = task.workload.ladder
    if task.saturates:
        return tuple(ladder[-1] << step for step in range(max(TOP_CONC // ladder[-1], 1).bit_length()))
    return tuple(ladder) if task.search.backend == "projection" and not task.unconstrained else ()


def baseline_runs(task: TuneTask) -> int:
    return 1 if task.unconstrained else 2


def first_baseline_run(scheduler: TrialScheduler, setting: Setting) -> Trial:
    """A window that came out short stays in the journal, and is run again with more requests."""
    search, setting = scheduler.task.search, _capacity(scheduler, setting)
    order = TrialSpec(setting, search.min_waves, quality=bool(search.quality), ladder=_first_ladder(scheduler.task))
    for _ in range(_MAX_RESIZINGS):
        trial = measure_anew(scheduler, Stage.BASELINE, order)
        if (waves := waves_for(search.window_s, trial)) == order.waves:
            break
        scheduler.progress(Stage.BASELINE, 0, baseline_runs(scheduler.task), trial)
        order = replace(order, setting=trial.setting, waves=waves, ladder=())
    return trial


def establish_baseline(scheduler: TrialScheduler, setting: Setting, original: TrialResult | None = None) -> Baseline:
    """`original` is the model before quantisation: losses of quality count from there, so that they cannot add up."""
    runs, planned = [first := first_baseline_run(scheduler, setting)], baseline_runs(scheduler.task)
    scheduler.progress(Stage.BASELINE, 1, planned, first)
    if planned > 1:
        runs.append(measure_anew(scheduler, Stage.BASELINE, TrialSpec(first.setting, first.order.waves, repeat=1)))
        scheduler.progress(Stage.BASELINE, 2, planned, runs[1])
        if wrong := scheduler.goal.wrong_output(runs[1].measured, first.measured):
            raise Stop(StopReason.WRONG_OUTPUT, f"the baseline does not repeat its own output: {wrong}")
    limit = scheduler.task.slo.get("error_rate", 1)
    if (error_rate := max(run.metrics.get("error_rate", 0) for run in runs)) > limit:
        raise Stop(StopReason.ERROR_RATE, f"{error_rate:.1%} of the baseline's requests failed, over {limit:.1%}")
    return Baseline(tuple(runs), replace(first.measured, quality=(original or first.measured).quality))
