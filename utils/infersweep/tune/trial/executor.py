"""Running a trial for real: one job, through the sweep's executor, into a run folder of its own."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job, Plan, PlannedPoint
from infersweep.core.metrics import METRICS
from infersweep.core.result import Reason, Repeats, Result
from infersweep.core.timeline import Timeline
from infersweep.engines.failures import OUT_OF_MEMORY_CAUSES, find_cause
from infersweep.formats.raw_result import TrialNotes, trial_notes_in
from infersweep.launch.base import Cancelled
from infersweep.results.store import RunFolder
from infersweep.results.summaries import summary_of
from infersweep.sweep.executor import execute
from infersweep.tune.search.goal import Goal
from infersweep.tune.search.scheduler import OUT_OF_MEMORY, TIMED_OUT
from infersweep.tune.search.trials import PROFILE, TrialResult, TrialSpec
from infersweep.tune.trial.diagnosis import logs_in
from infersweep.tune.trial.observer import Observer, ProbeOptions, before_any_prompt, read_questions
from infersweep.tune.trial.profiles import Capture
from infersweep.tune.trial.target import TuningTarget

# These say nothing about a setting: a GPU is busy, a program or a tokenizer is missing, a key is refused.
_REFUSALS = ("launch_refused", "point_refused", "endpoint_refused")
_MAX_TIMER_S = 1e8


@contextmanager
def _cancelling_after(seconds: float) -> Iterator[threading.Event]:
    cancel = threading.Event()
    timer = threading.Timer(min(seconds, _MAX_TIMER_S), cancel.set)
    timer.start()
    try:
        yield cancel
    finally:
        timer.cancel()


def metrics_of(result: Result) -> dict[str, float]:
    """Give a result's metrics under the names, and in the units, that a task uses."""
    if not (window := result.measurement.window):
        return {}
    metrics = summary_of(Repeats.of([result])).metrics
    found = {each.column: metrics[name] * each.column_scale for name, each in METRICS.items() if name in metrics}
    return found | {"duration_s": window.duration_s}


def _signals(timeline: Timeline | None) -> dict[str, float]:
    summaries = {"waiting": fmean, "kv_usage": max, "preemptions": sum}
    known = ((name, values) for name in summaries if timeline and (values := timeline.values(name)))
    return {name.replace("_", "-"): summaries[name](values) for name, values in known}  # type: ignore[operator]


class SweepTrialExecutor:
    def __init__(
        self,
        target: TuningTarget,
        trials_folder: Path,
        settled: Callable[[TrialSpec, Job], list[Result]] = lambda *_: [],
        profiler: str = "",
    ) -> None:
        """`settled` gives the past results that may stand in for a trial."""
        self._target, self._folder, self._settled = target, trials_folder, settled
        self._goal, self._profiler = Goal(target.task), profiler
        self._quality = target.task.search.quality
        self._questions = read_questions(Path(self._quality.set)) if self._quality else []

    def _probe_options(self, order: TrialSpec, job: Job, capture: Capture | None) -> ProbeOptions:
        gpus = self._target.gpus
        return ProbeOptions(
            questions=self._questions if order.quality else (),
            answer_tokens=self._quality.max_tokens if self._quality else 0,
            devices=gpus.devices[: job.deployment.gpus] if gpus else (),
            capture=capture,
        )

    def __call__(self, order: TrialSpec, name: str, timeout_s: float) -> TrialResult:
        target, folder, started = self._target, self._folder / name, time.monotonic()
        capture = Capture(target, folder, self._profiler) if order.series == PROFILE else None
        jobs = (capture.job(order),) if capture else target.planner.jobs(order)
        job, gpus = jobs[0], target.paid_gpus(jobs[0])
        past = [] if order.ladder else self._settled(order, job)
        observer = partial(Observer, self._probe_options(order, job, capture))
        skip = partial(self._why_no_higher, order, folder) if order.ladder else None
        options = replace(target.options, resume=True, reuse=past, measurer=observer, skip=skip)
        try:
            with _cancelling_after(timeout_s) as cancel:
                results = ([] if order.ladder else _left_by_a_kill(folder, job)) or execute(
                    Plan(jobs), folder, options, cancel
                ).results
        except Cancelled:
            failure = Reason(TIMED_OUT, f"it was ended after {timeout_s:.0f} s")
            return TrialResult(failure=failure, seconds=time.monotonic() - started, gpus=gpus)
        if refusal := next((reason for each in results for reason in each.reasons if reason.code in _REFUSALS), None):
            raise InfersweepError(refusal.detail)
        reused = results[0].measurement in [each.measurement for each in past]
        seconds = 0 if reused else max(time.monotonic() - started, sum(sum(each.seconds.values()) for each in results))
        measured = self._goal.of_ladder(order, self._by_conc(results, folder))
        forced = target.planner.forces_acceptance(order)
        return replace(measured, seconds=seconds, gpus=gpus, reused=reused, forced_acceptance=forced)

    def _by_conc(self, results: Sequence[Result], folder: Path) -> dict[int, TrialResult]:
        return {each.planned.point.conc: self._measurement(each, folder) for each in results}

    def _why_no_higher(
        self, order: TrialSpec, folder: Path, planned: PlannedPoint, results: Sequence[Result]
    ) -> str | None:
        below = [each for each in results if each.planned.point.conc < planned.point.conc]
        return (
            "the ladder needs no higher rung" if self._goal.has_climbed(order, self._by_conc(below, folder)) else None
        )

    def _measurement(self, result: Result, folder: Path) -> TrialResult:
        metrics, notes = self._goal.priced(metrics_of(result)), trial_notes_in(result.measurement) or TrialNotes()
        signals = {**notes.signals, **_signals(result.measurement.timeline)}
        if failure := self._failure(result, folder):
            failure = replace(failure, detail=before_any_prompt(failure.detail, self._questions))
        elif (objective := self._target.task.objective.metric) not in metrics:
            failure = Reason("objective_missing", f"{objective} was not measured here")
        return TrialResult(
            metrics,
            failure,
            0,
            0,
            tuple(notes.answers),
            notes.quality,
            signals,
            diagnosis=result.measurement.diagnosis or (),
        )

    def _failure(self, result: Result, folder: Path) -> Reason | None:
        """Say in one line why a trial failed. An engine may run out of memory, and only fail requests."""
        if not result.reasons:
            return None
        reason = next((each for each in result.reasons if each.cause), result.reasons[0])
        causes = self._target.planner.catalog.causes(result.planned.point.deployment.framework)
        found = None if reason.cause in OUT_OF_MEMORY_CAUSES else find_cause(causes, dict.fromkeys(logs_in(folder), 0))
        if found and found.cause.code in OUT_OF_MEMORY_CAUSES:
            reason = found.as_reason(reason.code, reason.detail)
        code = OUT_OF_MEMORY if reason.cause in OUT_OF_MEMORY_CAUSES else reason.code
        return Reason(code, reason.headline.detail, reason.cause)


def _left_by_a_kill(folder: Path, job: Job) -> list[Result]:
    """Find a result that was stored, but that the journal never heard of."""
    results = (each for each in RunFolder(folder).results() if each.planned.fingerprint == job.points[0].fingerprint)
    return [each for each in results if not any(reason.code in _REFUSALS for reason in each.reasons)][:1]
