"""Delivering a load, from this process or from several that share one queue and one clock."""

import os
import pickle
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import IO, Any

from infersweep.core.errors import InfersweepError
from infersweep.loadgen.client import Client, Effort
from infersweep.loadgen.connection import wall_clock_offset
from infersweep.loadgen.endpoint import Endpoint
from infersweep.loadgen.outcome import Cause, Outcome
from infersweep.loadgen.schedule import Schedule
from infersweep.loadgen.wire import Spool, scratch_file

_WATCH_S = 0.5
_HEAD_START_S = 0.02  # for every worker to hear when to begin
_Share = tuple[list[Outcome], Effort]


@dataclass(frozen=True)
class DeliveryPlan:
    endpoint: Endpoint
    spool: Spool
    arrivals_s: Sequence[float] | None  # None is a closed loop
    slots: int  # the most requests in flight
    connections: int  # opened before the clock starts
    idle_timeout_s: float
    keep_text: bool = False


@dataclass(frozen=True)
class Delivery:
    outcomes: list[Outcome]  # one a request, in order
    efforts: list[Effort]  # one a worker
    began: float
    began_unix: float
    duration_s: float
    cancelled: bool

    @classmethod
    def of(cls, shares: Sequence[_Share], requests: int, began: float, cancelled: bool) -> "Delivery":
        known = {outcome.index: outcome for outcomes, _ in shares for outcome in outcomes}
        end = max((outcome.ended for outcome in known.values()), default=began + 1e-6)
        outcomes = [
            known.get(index) or Outcome(index, end, end, end, cause=Cause.ABANDONED, error="never sent")
            for index in range(requests)
        ]
        efforts = [effort for _, effort in shares]
        return cls(outcomes, efforts, began, began + wall_clock_offset(), end - began, cancelled)

    @classmethod
    def of_nothing(cls, requests: int) -> "Delivery":
        """A load that was cancelled before it began."""
        return cls.of([([], Effort())], requests, monotonic(), cancelled=True)


@dataclass(frozen=True)
class _Counter:
    """A count that processes share: the offset of an inherited file, which the kernel moves atomically."""

    fd: int = field(default_factory=scratch_file)

    def add(self) -> int:
        """Count one, and give the count before."""
        return os.lseek(self.fd, 1, os.SEEK_CUR) - 1

    def value(self) -> int:
        return os.lseek(self.fd, 0, os.SEEK_CUR)


@dataclass(frozen=True)
class _Shift:
    """The work of all workers."""

    load: DeliveryPlan
    workers: int
    taken: _Counter = field(default_factory=_Counter)
    ended: _Counter = field(default_factory=_Counter)
    cancels: _Counter = field(default_factory=_Counter)

    @property
    def counters(self) -> list[int]:
        return [self.taken.fd, self.ended.fd, self.cancels.fd]

    def work(self, worker: int, ready: Callable[[], float], orphaned: Callable[[], bool] = bool) -> _Share:
        """Do one worker's share. `ready` is called once it is connected, and gives the time to begin."""
        load = self.load
        slots, connections = (len(range(worker, total, self.workers)) for total in (load.slots, load.connections))
        outcomes: list[Outcome] = []

        def record(outcome: Outcome) -> None:
            outcomes.append(outcome)
            self.ended.add()

        def cancelled() -> bool:
            return self.cancels.value() > 0 or orphaned()

        with Client(load.endpoint, load.idle_timeout_s, load.keep_text) as client:
            client.connect(connections, cancelled)
            Schedule(client, load.spool, load.arrivals_s, self.taken.add, record).start(ready(), slots)
            client.run(cancelled)
        return outcomes, client.effort


def deliver(load: DeliveryPlan, workers: int, watch: Callable[[int], bool]) -> Delivery:
    """Send the whole load. `watch` is told how many requests have ended, and cancels the rest by returning False."""
    shift = _Shift(load, max(1, min(workers, load.slots)))
    # Other threads would contend for the interpreter, and the one loop that has it to itself is the main thread's.
    alone = shift.workers == 1 and threading.current_thread() is threading.main_thread()
    try:
        with watching(lambda: watch(shift.ended.value()), shift.cancels.add):
            began, shares = _work_here(shift) if alone else _work_in_children(shift)
        return Delivery.of(shares, len(load.spool), began, cancelled=shift.cancels.value() > 0)
    finally:
        for fd in shift.counters:
            os.close(fd)


@contextmanager
def watching(look: Callable[[], bool], cancel: Callable[[], object]) -> Iterator[None]:
    """Call `cancel` once `look` says no. It runs in a thread: asking Docker or Slurm would stall the loop."""
    over = threading.Event()
    errors: list[Exception] = []

    def keep_watch() -> None:
        try:
            while not over.wait(_WATCH_S) and look():
                pass
        except Exception as error:
            errors.append(error)
        if not over.is_set():
            cancel()

    thread = threading.Thread(target=keep_watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
    if errors:
        raise errors[0]


def _work_here(shift: _Shift) -> tuple[float, list[_Share]]:
    began: list[float] = []

    def ready() -> float:
        began.append(monotonic())
        return began[0]

    share = shift.work(0, ready)
    return began[0], [share]


def _work_in_children(shift: _Shift) -> tuple[float, list[_Share]]:
    with ExitStack() as stack:
        children = [stack.enter_context(_child(shift)) for _ in range(shift.workers)]
        for worker, child in enumerate(children):
            _tell(child.stdin, (shift, worker))
        for child in children:
            _hear(child)
        began = monotonic() + _HEAD_START_S
        for child in children:
            _tell(child.stdin, began)
        return began, [_hear(child) for child in children]


@contextmanager
def _child(shift: _Shift) -> Iterator["subprocess.Popen[bytes]"]:
    code = f"import sys; sys.path[:] = {list(map(str, sys.path))}; from {__name__} import serve; serve()"
    with subprocess.Popen(
        [sys.executable, "-c", code],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[shift.load.spool.fd, *shift.counters],
        process_group=0,  # Ctrl-C is for the parent
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def _tell(pipe: IO[bytes] | None, message: object) -> None:
    assert pipe is not None
    with suppress(BrokenPipeError):  # the listener is gone, which its silence will show
        pipe.write(pickle.dumps(message))
        pipe.flush()


def _hear(child: "subprocess.Popen[bytes]") -> Any:
    assert child.stdout is not None
    try:
        message = pickle.load(child.stdout)
    except (EOFError, pickle.UnpicklingError):
        raise InfersweepError(f"a load worker ended with code {child.wait()}; check this host's memory") from None
    if isinstance(message, Exception):
        raise message
    return message


def serve() -> None:
    """A worker's whole life. It ends early when its parent does, which closes its standard input."""
    orders, reports = sys.stdin.buffer, sys.stdout.buffer

    def ready() -> float:
        _tell(reports, "ready")
        return float(pickle.load(orders))

    try:
        shift, worker = pickle.load(orders)
        _tell(reports, shift.work(worker, ready, lambda: bool(select.select([orders], [], [], 0)[0])))
    except (InfersweepError, OSError, EOFError) as error:
        _tell(reports, error)
