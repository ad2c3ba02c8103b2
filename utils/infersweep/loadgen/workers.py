"""Sending a load on schedule, from this process or from several that share one queue and one clock."""

import os
import pickle
import select
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import IO, Any

from infersweep.core.errors import InfersweepError
from infersweep.loadgen.client import Client, ClientStats
from infersweep.loadgen.connection import wall_clock_offset
from infersweep.loadgen.endpoint import Endpoint
from infersweep.loadgen.request_queue import RequestQueue, scratch_file
from infersweep.loadgen.request_record import Cause, RequestRecord

_MIN_STALLS_OF_A_HANG = 4


class Schedule:
    """Drives a client. A request leaves when it is due and a slot is free; in a closed loop all are due at once.

    `take` gives the number of the next request. Processes that share it share one queue.
    """

    def __init__(
        self,
        client: Client,
        queue: RequestQueue,
        arrivals_s: Sequence[float] | None,
        take: Callable[[], int],
        on_end: Callable[[RequestRecord], object],
    ) -> None:
        self._client, self._spool, self._arrivals_s, self._take, self._on_end = client, queue, arrivals_s, take, on_end
        self._began = 0.0
        self._free_since: deque[float] = deque()  # one entry a free slot
        self._waiting = False  # for the next request to be due
        self._stalls = self._peak = 0
        self._ramped_up: bool | None = None  # whether the opening wave had all left before any of it ended

    def start(self, at: float, slots: int) -> None:
        self._began = at
        self._free_since.extend([at] * slots)
        self._waiting = True
        self._client.call_at(at, self._resume)

    def _resume(self) -> None:
        self._waiting = False
        self._advance()

    def _advance(self) -> None:
        if self._waiting or not self._free_since or (index := self._take()) >= len(self._spool):
            return
        due = self._began + (self._arrivals_s[index] if self._arrivals_s else 0)
        if due > monotonic():
            self._waiting = True
            self._client.call_at(due, partial(self._send, index, due))
        else:
            self._send(index, due)

    def _send(self, index: int, due: float) -> None:
        self._client.send(self._spool[index], partial(self._ended, due, self._free_since.popleft()))
        self._peak = max(self._peak, self._client.in_flight)
        self._waiting = bool(self._free_since)
        if self._waiting:
            self._client.call_at(0, self._resume)

    def _ended(self, due: float, free_since: float, record: RequestRecord) -> None:
        if self._ramped_up is None:
            self._ramped_up = not self._waiting
        record.send_lag_s = record.sent - max(due, free_since)
        if self._arrivals_s:
            record.started, record.queue_s = due, max(0, free_since - due)
        elif self._ramped_up and free_since == self._began:
            record.send_lag_s = 0  # a wave can only leave one request at a time
        self._on_end(record)
        self._stalls = self._stalls + 1 if record.cause is Cause.STALL else 0
        if self._stalls >= max(_MIN_STALLS_OF_A_HANG, 2 * self._peak):
            self._client.stop()  # the server hangs, and each further wave would cost a whole idle timeout
        if not self._client.stopped:
            self._free_since.append(record.ended)
            self._advance()


_WATCH_S = 0.5
_HEAD_START_S = 0.02  # for every worker to hear when to begin
_Share = tuple[list[RequestRecord], ClientStats]


@dataclass(frozen=True)
class LoadPlan:
    endpoint: Endpoint
    queue: RequestQueue
    arrivals_s: Sequence[float] | None  # None is a closed loop
    slots: int  # the most requests in flight
    connections: int  # opened before the clock starts
    idle_timeout_s: float
    keep_text: bool = False


@dataclass(frozen=True)
class LoadRun:
    records: list[RequestRecord]  # one a request, in order
    client_stats: list[ClientStats]  # one a worker
    began: float
    began_unix: float
    duration_s: float
    cancelled: bool

    @classmethod
    def of(cls, shares: Sequence[_Share], requests: int, began: float, cancelled: bool) -> "LoadRun":
        known = {record.index: record for records, _ in shares for record in records}
        end = max((record.ended for record in known.values()), default=began + 1e-6)
        records = [
            known.get(index) or RequestRecord(index, end, end, end, cause=Cause.ABANDONED, error="never sent")
            for index in range(requests)
        ]
        client_stats = [stats for _, stats in shares]
        return cls(records, client_stats, began, began + wall_clock_offset(), end - began, cancelled)

    @classmethod
    def of_nothing(cls, requests: int) -> "LoadRun":
        """A load that was cancelled before it began."""
        return cls.of([([], ClientStats())], requests, monotonic(), cancelled=True)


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
class _WorkerGroup:
    """The work of all workers."""

    load: LoadPlan
    workers: int
    taken: _Counter = field(default_factory=_Counter)
    ended: _Counter = field(default_factory=_Counter)
    cancels: _Counter = field(default_factory=_Counter)

    @property
    def counters(self) -> list[int]:
        return [self.taken.fd, self.ended.fd, self.cancels.fd]

    def work(self, worker: int, ready: Callable[[], float], orphaned: Callable[[], bool] = lambda: False) -> _Share:
        """Do one worker's share. `ready` is called once it is connected, and gives the time to begin."""
        load = self.load
        slots, connections = (len(range(worker, total, self.workers)) for total in (load.slots, load.connections))
        records: list[RequestRecord] = []

        def note(record: RequestRecord) -> None:
            records.append(record)
            self.ended.add()

        def cancelled() -> bool:
            return self.cancels.value() > 0 or orphaned()

        with Client(load.endpoint, load.idle_timeout_s, load.keep_text) as client:
            client.connect(connections, cancelled)
            Schedule(client, load.queue, load.arrivals_s, self.taken.add, note).start(ready(), slots)
            client.run(cancelled)
        return records, client.stats


def deliver(load: LoadPlan, workers: int, watch: Callable[[int], bool]) -> LoadRun:
    """Send the whole load. `watch` is told how many requests have ended, and cancels the rest by returning False."""
    group = _WorkerGroup(load, max(1, min(workers, load.slots)))
    # Other threads would contend for the interpreter, and the one loop that has it to itself is the main thread's.
    alone = group.workers == 1 and threading.current_thread() is threading.main_thread()
    try:
        with watching(lambda: watch(group.ended.value()), group.cancels.add):
            began, shares = _work_here(group) if alone else _work_in_children(group)
        return LoadRun.of(shares, len(load.queue), began, cancelled=group.cancels.value() > 0)
    finally:
        for fd in group.counters:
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


def _work_here(group: _WorkerGroup) -> tuple[float, list[_Share]]:
    began: list[float] = []

    def ready() -> float:
        began.append(monotonic())
        return began[0]

    share = group.work(0, ready)
    return began[0], [share]


def _work_in_children(group: _WorkerGroup) -> tuple[float, list[_Share]]:
    with ExitStack() as stack:
        children = [stack.enter_context(_child(group)) for _ in range(group.workers)]
        for worker, child in enumerate(children):
            _send(child.stdin, (group, worker))
        for child in children:
            _receive(child)
        began = monotonic() + _HEAD_START_S
        for child in children:
            _send(child.stdin, began)
        return began, [_receive(child) for child in children]


@contextmanager
def _child(group: _WorkerGroup) -> Iterator["subprocess.Popen[bytes]"]:
    code = f"import sys; sys.path[:] = {list(map(str, sys.path))}; from {__name__} import serve; serve()"
    with subprocess.Popen(
        [sys.executable, "-c", code],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[group.load.queue.fd, *group.counters],
        process_group=0,  # Ctrl-C is for the parent
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def _send(pipe: IO[bytes] | None, message: object) -> None:
    assert pipe is not None
    with suppress(BrokenPipeError):  # the listener is gone, which its silence will show
        pipe.write(pickle.dumps(message))
        pipe.flush()


def _receive(child: "subprocess.Popen[bytes]") -> Any:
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
        _send(reports, "ready")
        return float(pickle.load(orders))

    try:
        group, worker = pickle.load(orders)
        _send(reports, group.work(worker, ready, lambda: bool(select.select([orders], [], [], 0)[0])))
    except (InfersweepError, OSError, EOFError) as error:
        _send(reports, error)
