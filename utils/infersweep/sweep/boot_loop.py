"""Measuring a job's points on an engine that we boot ourselves."""

import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakSet

import psutil

from infersweep.core.errors import InfersweepError, StorageError
from infersweep.core.launch import Launch
from infersweep.core.limits import MIB
from infersweep.core.messages import count
from infersweep.core.names import repeat_name
from infersweep.core.progress import watcher
from infersweep.core.result import Measurement, Reason
from infersweep.formats.power_logs import NodeLog
from infersweep.launch.base import Cancelled, Launcher, Running
from infersweep.loadgen.request_record import Cause
from infersweep.sweep.power import audit_power
from infersweep.sweep.recorder import JobRecorder
from infersweep.sweep.run_state import Repetition
from infersweep.sweep.watching import Watcher, watching
from infersweep.workloads.measurer import Measurer, MeasurerTask, Target, measurer_of

_MEMORY_BUDGET_BYTES = 2048 * MIB  # points beyond it prepare when their turn comes


class Prefetch:
    """Makes prompts while the engine boots, when the GPUs would wait anyway."""

    def __init__(self, measurers: Sequence[Measurer]) -> None:
        self._prepared: WeakSet[Measurer] = WeakSet()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, args=(list(measurers),), daemon=True)

    def _work(self, measurers: list[Measurer]) -> None:
        process = psutil.Process()
        ceiling = process.memory_info().rss + _MEMORY_BUDGET_BYTES
        for measurer in measurers:
            if self._stop.is_set() or process.memory_info().rss > ceiling:
                return
            with suppress(Exception):  # it fails again, and is reported, when its turn comes
                self.prepare(measurer)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._thread.start()
        try:
            yield
        finally:
            self._stop.set()

    def join(self) -> None:
        """Wait for the thread. Nothing may be measured while it still competes for the interpreter."""
        if self._thread.is_alive():
            self._thread.join()

    def prepare(self, measurer: Measurer) -> None:
        if measurer not in self._prepared:
            measurer.prepare()
            self._prepared.add(measurer)


_BOOTS = 2  # an engine that dies or hangs mid-ladder gets one more


@dataclass(frozen=True)
class _Work:
    repetition: Repetition
    name: str
    measurer: Measurer


class BootLoop:
    """Boots a job's engine, and measures its points in turn."""

    def __init__(
        self,
        recorder: JobRecorder,
        launcher: Launcher,
        launch: Launch,
        repetitions: Iterable[Repetition],
        more: Callable[[], Iterable[Repetition]],
    ) -> None:
        """`more` is asked, while the engine still runs, when all those are done."""
        self._launch, self._more = launch, more
        self._recorder = recorder
        self._run = recorder.run
        self._launcher = launcher
        self._watcher: Watcher  # of the engine that runs now
        self._queue = deque(self._measurable(repetitions, launch))

    def _measurable(self, repetitions: Iterable[Repetition], launch: Launch) -> Iterator[_Work]:
        """Make each point's measurer. What could never be measured is refused here, before it costs a boot."""
        options = self._run.options
        nonce = f"/{time.time_ns():x}" if options.endpoint else ""
        for repetition in repetitions:
            name = repeat_name(self._recorder.name(repetition.planned), repetition.repeat)
            task = MeasurerTask(
                repetition.planned, repetition.repeat, launch, options.repository, self._recorder.folder, name, nonce
            )
            try:
                yield _Work(repetition, name, (options.measurer or measurer_of(repetition.planned.point))(task))
            except InfersweepError as error:
                self._recorder.fail([repetition], Reason("point_refused", str(error)))

    def run(self) -> None:
        for _ in range(_BOOTS):
            self._queue = deque(work for work in self._queue if not self._recorder.skips(work.repetition))
            if not self._queue:
                return
            try:
                self._boot_and_measure()
            except StorageError:
                raise
            except InfersweepError as error:
                self._fail_rest(Reason("launch_refused", str(error)))
        self._fail_rest(Reason("not_measured", f"the engine died or hung {_BOOTS} times before this point's turn"))

    def _fail_rest(self, reason: Reason) -> None:
        self._recorder.fail([work.repetition for work in self._queue], reason)
        self._queue.clear()

    def _boot_and_measure(self) -> None:
        """Work through the queue until it is empty or the engine dies or hangs."""
        job, progress = self._recorder.job, self._run.progress
        context = self._recorder.new_boot_context()
        progress.say(f"{os.path.relpath(context.folder)}: starting, for {count(len(self._queue), 'measurement')}")
        prefetch = Prefetch([work.measurer for work in self._queue])
        with ExitStack() as servers:
            with progress.waiting(f"starting {job.deployment.framework}"):
                running = servers.enter_context(self._launcher.boot(job, context))
            started = time.monotonic()  # after any wait in a queue, which costs no GPU time
            with prefetch.running(), progress.waiting(f"waiting for {job.deployment.framework}"):
                not_ready = running.wait_ready()
            boot_s = time.monotonic() - started
            if not_ready:
                self._fail_rest(not_ready)
            else:
                self._recorder.environment = self._launcher.environment(job)
                prefetch.join()
                with watching(running, self._launch, self._run.catalog) as self._watcher:
                    measured = self._work_through(running, prefetch, boot_s)
                if self._run.options.profile:
                    self._profile(measured, running, context.folder)
        prefetch.join()

    def _work_through(self, running: Running, prefetch: Prefetch, boot_s: float) -> list[MeasurerTask]:
        """Return the tasks that gave a valid result."""
        measured: list[MeasurerTask] = []
        while self._queue:
            # Where later points may be skipped, the first must bear the whole boot.
            share_s = boot_s if self._run.options.skip else boot_s / len(self._queue)
            if not self._recorder.skips((work := self._queue.popleft()).repetition):
                seen, boot_s = self._measure(work, running, prefetch, share_s), boot_s - share_s
                if running.failure() or _hung(seen):
                    return []
                measured += [work.measurer.task] if seen.valid else []
            if not self._queue:
                self._queue.extend(self._measurable(self._more(), self._launch))
        return measured

    def _profile(self, measured: Sequence[MeasurerTask], running: Running, boot_folder: Path) -> None:
        """It comes last, since a profiler that has run once can slow all that follows."""
        from infersweep.sweep.profiling import take_profile

        for task in {each.planned.fingerprint: each for each in measured}.values():
            if not (task.planned.point.is_eval or running.failure()):
                with self._run.progress.waiting(f"profiling {task.planned.point.rung}"):
                    told = take_profile(task, running, self._target(running, lambda *_: None), boot_folder)
                if self._run.cancel.is_set():
                    raise Cancelled
                self._run.progress.say(told)

    def _target(self, running: Running, advance: Callable[[int, int], None]) -> Target:
        watch = watcher(advance, lambda: not self._run.cancel.is_set() and running.failure() is None)
        return Target(running.url, watch, running.engine_url, running.api_key, self._watcher.saw)

    def _measure(self, work: _Work, running: Running, prefetch: Prefetch, boot_share_s: float) -> Measurement:
        started = time.monotonic()
        seen = self._observe(work, running, prefetch)
        seconds = {"boot": boot_share_s, "measure": time.monotonic() - started}
        environment = self._recorder.environment
        seen = self._watcher.explained(work.repetition.planned, seen, environment.gpu or environment.hardware or "")
        self._record(work, seen, running.telemetry, seconds)
        return seen

    def _record(self, work: _Work, seen: Measurement, telemetry: Sequence[NodeLog], seconds: dict[str, float]) -> None:
        power, point = None, work.repetition.planned.point
        if seen.raw is not None and not point.is_eval:
            audit = audit_power(point, seen, telemetry, self._recorder.folder, work.name)
            power = audit.power
            if telemetry and not audit.valid and not seen.reasons:
                self._run.progress.say(f"warning: {point} has no power figures: {audit.explanation}")
        self._recorder.record(work.repetition, seen, power, seconds)

    def _observe(self, work: _Work, running: Running, prefetch: Prefetch) -> Measurement:
        try:
            prefetch.prepare(work.measurer)
            with self._run.progress.step(work.repetition.planned.point.rung) as advance:
                self._watcher.begin()
                seen = work.measurer.measure(self._target(running, advance))
        except StorageError:
            raise
        except InfersweepError as error:
            seen = Measurement((Reason("measurement_failed", str(error)),))
        if self._run.cancel.is_set():
            raise Cancelled
        if death := _death(running, patient=bool(seen.reasons)):
            return replace(seen, reasons=(death, *(each for each in seen.reasons if each.code != death.code)))
        return seen


class TaskLoop(BootLoop):
    """Runs the command of an engine that serves nothing, once for each measurement."""

    def run(self) -> None:
        for work in (work for work in self._queue if not self._recorder.skips(work.repetition)):
            try:
                self._run_task(work)
            except StorageError:
                raise
            except InfersweepError as error:
                self._recorder.fail([work.repetition], Reason("launch_refused", str(error)))

    def _run_task(self, work: _Work) -> None:
        job, context, load = self._recorder.job, self._recorder.new_boot_context(), work.repetition.planned.load
        timeout_s = self._launch.boot_timeout_s + load.idle_timeout_s * (load.warmups_per_conc + load.requests(1))
        started = time.monotonic()
        with self._run.progress.waiting(f"running {job.deployment.framework}"):
            done = self._launcher.run_task(job, context, timeout_s)
        took_s, self._recorder.environment = time.monotonic() - started, self._launcher.environment(job)
        try:
            seen = Measurement((done.failure,)) if done.failure else work.measurer.read_task(done.folder)
        except InfersweepError as error:
            seen = Measurement((Reason("measurement_failed", str(error)),))
        finally:
            shutil.rmtree(done.folder, ignore_errors=True)
        measured_s = min(seen.window.duration_s, took_s) if seen.window else 0
        self._record(work, seen, done.telemetry, {"boot": took_s - measured_s, "measure": measured_s})


def _hung(seen: Measurement) -> bool:
    """Whether the server hung. A replay says so; a fixed-length point abandons the rest once every stream stalled."""
    codes = {reason.code for reason in seen.reasons}
    causes = seen.requests.failure_causes if seen.requests else ()
    return "server_hung" in codes or (Cause.STALL in causes and Cause.ABANDONED in causes)


def _death(running: Running, patient: bool) -> Reason | None:
    """Say how the server ended, if it did.

    A dying one closes its sockets a moment before its exit shows, so after a bad point we look for a while.
    """
    deadline = time.monotonic() + (0.5 if patient else 0)
    while not (failure := running.failure()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return failure or running.fatal_error(point_failed=patient)
