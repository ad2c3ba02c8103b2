"""Measuring a job's points on an engine that we boot ourselves."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from infersweep.core.errors import InfersweepError, StorageError
from infersweep.core.launch import Launch
from infersweep.core.messages import count
from infersweep.core.point import Kind
from infersweep.core.result import Observation, Reason
from infersweep.launch.base import Cancelled, Launcher, Running
from infersweep.loadgen.outcome import Cause
from infersweep.results.reading.metrics import section
from infersweep.sweep.kinds import measurer_for
from infersweep.sweep.ledger import Turn, repeat_name
from infersweep.sweep.measurer import Measurer, Target, Task
from infersweep.sweep.power import audit_power
from infersweep.sweep.prefetch import Prefetch
from infersweep.sweep.session import JobRecorder

_BOOTS = 2  # an engine that dies or hangs mid-ladder gets one more


@dataclass(frozen=True)
class _Work:
    turn: Turn
    name: str
    measurer: Measurer


class Ladder:
    def __init__(self, recorder: JobRecorder, launcher: Launcher, launch: Launch, turns: Iterable[Turn]) -> None:
        self._recorder = recorder
        self._session = recorder.session
        self._launcher = launcher
        self._queue = deque(self._measurable(turns, launch))

    def _measurable(self, turns: Iterable[Turn], launch: Launch) -> Iterator[_Work]:
        """What could never be measured is refused here, before it costs a boot."""
        options = self._session.options
        nonce = f"/{time.time_ns():x}" if options.endpoint else ""
        for turn in turns:
            name = repeat_name(self._recorder.name(turn.planned), turn.repeat)
            task = Task(turn.planned, turn.repeat, launch, options.repository, self._recorder.folder, name, nonce)
            try:
                yield _Work(turn, name, (options.measurer or measurer_for)(task))
            except InfersweepError as error:
                self._recorder.fail([turn], Reason("point_refused", str(error)))

    def climb(self) -> None:
        for _ in range(_BOOTS):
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
        self._recorder.fail([work.turn for work in self._queue], reason)
        self._queue.clear()

    def _boot_and_measure(self) -> None:
        """Work through the queue until it is empty or the engine dies or hangs."""
        job, progress = self._recorder.job, self._session.progress
        site = self._recorder.new_site()
        progress.say(f"{os.path.relpath(site.folder)}: starting, for {count(len(self._queue), 'measurement')}")
        prefetch = Prefetch([work.measurer for work in self._queue])
        with ExitStack() as servers:
            with progress.waiting(f"starting {job.deployment.framework}"):
                running = servers.enter_context(self._launcher.boot(job, site))
            started = time.monotonic()  # after any wait in a queue, which costs no GPU time
            with prefetch.running(), progress.waiting(f"waiting for {job.deployment.framework}"):
                not_ready = running.wait_ready()
            boot_share_s = (time.monotonic() - started) / len(self._queue)
            if not_ready:
                self._fail_rest(not_ready)
            else:
                self._recorder.environment = self._launcher.environment(job)
                prefetch.join()
            while self._queue:
                seen = self._measure(self._queue.popleft(), running, prefetch, boot_share_s)
                if running.failure() or _hung(seen):
                    break
        prefetch.join()

    def _measure(self, work: _Work, running: Running, prefetch: Prefetch, boot_share_s: float) -> Observation:
        started, point = time.monotonic(), work.turn.planned.point
        seen = self._observe(work, running, prefetch)
        seconds = {"boot": boot_share_s, "measure": time.monotonic() - started}
        power: dict[str, Any] = {}
        if seen.raw is not None and point.kind is not Kind.EVAL:
            audit = audit_power(point, seen.raw, running.telemetry, self._recorder.folder, work.name)
            power = audit.fields
            if running.telemetry.nodes and not audit.valid and not seen.reasons:
                self._session.progress.say(f"warning: {point} has no power figures: {audit.explanation}")
        self._recorder.record(work.turn, seen, power, seconds)
        return seen

    def _observe(self, work: _Work, running: Running, prefetch: Prefetch) -> Observation:
        cancel = self._session.cancel

        def alive() -> bool:
            return not cancel.is_set() and running.failure() is None

        try:
            prefetch.prepare(work.measurer)
            with self._session.progress.step(f"conc {work.turn.planned.point.conc}") as advance:
                seen = work.measurer.measure(Target(running.url, alive, advance, running.engine_url, running.api_key))
        except StorageError:
            raise
        except InfersweepError as error:
            seen = Observation(None, (Reason("measurement_failed", str(error)),))
        if cancel.is_set():
            raise Cancelled
        if death := _death(running, patient=bool(seen.reasons)):
            return replace(seen, reasons=(death, *(each for each in seen.reasons if each.code != death.code)))
        return seen


def _hung(seen: Observation) -> bool:
    """A replay says so itself. A fixed-length point abandons its other requests once every stream has stalled."""
    codes = {reason.code for reason in seen.reasons}
    causes = section(seen.raw or {}, "infersweep", "requests", "by_cause")
    return "server_hung" in codes or (Cause.STALL in causes and Cause.ABANDONED in causes)


def _death(running: Running, patient: bool) -> Reason | None:
    """A dying server closes its sockets a moment before its exit shows, so after a bad point we look for a while."""
    deadline = time.monotonic() + (0.5 if patient else 0)
    while not (failure := running.failure()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return failure or running.fatal_error(point_failed=patient)
