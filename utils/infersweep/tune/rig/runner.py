"""Running a trial for real: one job, through the sweep's executor, into a run folder of its own."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job, Plan
from infersweep.core.result import Reason, Result
from infersweep.engines.failures import OUT_OF_MEMORY_CAUSES, find_cause
from infersweep.results.aggregate import row_of
from infersweep.results.store import RunFolder
from infersweep.sweep.executor import execute
from infersweep.tune.rig.capture import Capture
from infersweep.tune.rig.logs import log_lines, logs_in
from infersweep.tune.rig.observer import Brief, Observer
from infersweep.tune.rig.probes import before_any_prompt, read_questions
from infersweep.tune.rig.subject import Subject
from infersweep.tune.search.goal import ENERGIES, LATENCIES, THROUGHPUTS
from infersweep.tune.search.trials import PROFILE, Order, TrialResult
from infersweep.tune.search.watcher import OUT_OF_MEMORY, TIMED_OUT

# These say nothing about a setting: a GPU is busy, a program or a tokenizer is missing, a key is refused.
_REFUSALS = ("launch_refused", "point_refused", "endpoint_refused")
_LONGEST_TIMER_S = 1e8


class _Overdue(BaseException):
    """Like KeyboardInterrupt, it passes `except Exception` and runs every `finally`, which stops the engine."""


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    def ring(*_: object) -> NoReturn:
        raise _Overdue

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 0.001), _LONGEST_TIMER_S))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def metrics_of(result: Result) -> dict[str, float]:
    """A result under the names that a task uses."""
    if not result.raw:
        return {}
    raw, row, ours = result.raw, row_of(result), result.raw["infersweep"]
    seconds = {name: row.get(name.removesuffix("_ms")) for name in LATENCIES}  # the row's TPOT is the corrected one
    found = {name: value and 1000 * value for name, value in seconds.items()}
    found |= {name: row.get(name) for name in (*THROUGHPUTS, *ENERGIES)}
    if "goodput" in ours:
        found["goodput_per_gpu"] = ours["goodput"]["output_throughput"] / result.planned.point.deployment.gpus
    found |= {"duration_s": raw["duration"], "error_rate": ours["requests"]["failed"] / ours["requests"]["planned"]}
    return {name: value for name, value in found.items() if value is not None}


class SweepRunner:
    def __init__(self, subject: Subject, trials_folder: Path) -> None:
        self._subject, self._folder = subject, trials_folder
        quality = subject.task.search.quality
        self._questions = read_questions(Path(quality.set)) if quality else []
        self.settled: Callable[[Order, Job], list[Result]] = lambda *_: []  # past results that may stand in

    def __call__(self, order: Order, name: str, timeout_s: float) -> TrialResult:
        subject, folder, started = self._subject, self._folder / name, time.monotonic()
        capture = Capture(subject, folder) if order.series == PROFILE else None
        job = capture.job(order) if capture else subject.job(order)
        brief = Brief(subject, self._questions if order.quality else (), order.searching, capture)
        past = self.settled(order, job)
        options = replace(subject.options, resume=True, reuse=past, measurer=partial(Observer, brief))
        try:
            result = _left_by_a_kill(folder, job)
            with _deadline(timeout_s):
                result = result or execute(Plan((job,)), folder, options).results[0]
        except _Overdue:
            failure = Reason(TIMED_OUT, f"it was ended after {timeout_s:.0f} s")
            return TrialResult(failure=failure, seconds=time.monotonic() - started, gpus=self._gpus(job))
        if refusal := next((reason for reason in result.reasons if reason.code in _REFUSALS), None):
            raise InfersweepError(refusal.detail)
        reused = any(result.finished_at == each.finished_at for each in past)
        seconds = 0 if reused else max(time.monotonic() - started, sum(result.seconds.values()))
        return replace(self._measurement(result, folder), seconds=seconds, gpus=self._gpus(job), reused=reused)

    def _gpus(self, job: Job) -> int:
        """Those that we pay for."""
        return job.deployment.gpus if self._subject.variables({})["vendor"] else 0

    def _measurement(self, result: Result, folder: Path) -> TrialResult:
        metrics, raw = metrics_of(result), result.raw or {}
        found = raw.get("tuning", {})
        signals = found.get("signals", {}) | _token_signals(raw.get("infersweep", {}).get("tokens", {}))
        if (text := self._subject.tuning.get("preemption-log")) and not signals.get("preemptions"):
            signals["preemptions"] = sum(text in line for line in log_lines(folder))
        if failure := self._failure(result, folder):
            failure = replace(failure, detail=before_any_prompt(failure.detail, self._questions))
        elif (objective := self._subject.task.objective.metric) not in metrics:
            failure = Reason("objective_missing", f"{objective} was not measured here")
        return TrialResult(metrics, failure, 0, 0, tuple(found.get("answers", ())), found.get("quality"), signals)

    def _failure(self, result: Result, folder: Path) -> Reason | None:
        """One line, since a log's tail may hold anything. An engine may run out of memory and only fail requests."""
        if not result.reasons:
            return None
        reason = next((each for each in result.reasons if each.cause), result.reasons[0])
        causes = self._subject.catalog.causes(result.planned.point.deployment.framework)
        found = None if reason.cause in OUT_OF_MEMORY_CAUSES else find_cause(causes, dict.fromkeys(logs_in(folder), 0))
        if found and found.cause.code in OUT_OF_MEMORY_CAUSES:
            reason = found.as_reason(reason.code, reason.detail)
        headline = reason.detail.partition("\n")[0].partition("; its last")[0]
        return Reason(OUT_OF_MEMORY if reason.cause in OUT_OF_MEMORY_CAUSES else reason.code, headline, reason.cause)


def _left_by_a_kill(folder: Path, job: Job) -> Result | None:
    """The executor stores a result before the engine has stopped, and before the journal hears of it."""
    results = (each for each in RunFolder(folder).results() if each.planned.fingerprint == job.points[0].fingerprint)
    return next((each for each in results if not any(reason.code in _REFUSALS for reason in each.reasons)), None)


def _token_signals(tokens: Mapping[str, float]) -> dict[str, float]:
    return {name: tokens[name] for name in ("cached_share", "acceptance_length") if name in tokens}
