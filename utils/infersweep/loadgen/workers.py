"""Sending a load on schedule, from this process or from several that share one queue and one clock."""

import os
import pickle
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import IO, Any

from infersweep.core.errors import InfersweepError
from infersweep.loadgen.client import Client, ClientStats
from infersweep.loadgen.connection import wall_clock_offset
from infersweep.loadgen.endpoint import Endpoint
from infersweep.loadgen.live import LiveRecords, Reporter
from infersweep.loadgen.request_queue import Batch, scratch_file
from infersweep.loadgen.request_record import Cause, RequestRecord
from infersweep.loadgen.schedule import Ending, Schedule

_WATCH_S, _RULE_S = 0.5, 0.03
_HEAD_START_S = 0.02  # for every worker to hear when to begin
_Share = tuple[list[RequestRecord], ClientStats]


@dataclass(frozen=True)
class LoadPlan:
    endpoint: Endpoint
    batch: Batch
    slots: int  # the most requests in flight
    connections: int  # opened before the clock starts
    idle_timeout_s: float
    keep_text: bool = False
    ending: Ending = field(default_factory=Ending)


# Given every request so far and the time up to which they are known, it says whether the load may stop.
StopRule = Callable[[Sequence[RequestRecord], float], bool]


@dataclass(frozen=True)
class LoadRun:
    records: list[RequestRecord]  # in the order of their indexes
    client_stats: list[ClientStats]  # one a worker
    began: float
    began_unix: float
    duration_s: float
    cancelled: bool

    @classmethod
    def of(cls, shares: Sequence[_Share], requests: int, began: float, cancelled: bool) -> "LoadRun":
        """Each of the first `requests` that has no record was never sent, and has failed."""
        known = {record.index: record for records, _ in shares for record in records}
        end = max((record.ended for record in known.values()), default=began + 1e-6)
        records = [
            known.get(index) or RequestRecord(index, end, end, end, cause=Cause.ABANDONED, error="never sent")
            for index in sorted(known.keys() | range(requests))
        ]
        client_stats = [stats for _, stats in shares]
        return cls(records, client_stats, began, began + wall_clock_offset(), end - began, cancelled)

    @property
    def hung(self) -> bool:
        return any(stats.gave_up for stats in self.client_stats)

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
    stops: _Counter = field(default_factory=_Counter)
    reports: tuple[int, ...] = ()  # a file for each worker, where a rule wants to hear of the load as it goes

    @property
    def files(self) -> list[int]:
        return [self.taken.fd, self.ended.fd, self.cancels.fd, self.stops.fd, *self.reports]

    def work(self, worker: int, ready: Callable[[], float], orphaned: Callable[[], bool] = lambda: False) -> _Share:
        """Do one worker's share. `ready` is called once it is connected, and gives the time to begin."""
        load = self.load
        slots, connections = (len(range(worker, total, self.workers)) for total in (load.slots, load.connections))
        records: list[RequestRecord] = []

        def note(record: RequestRecord) -> None:
            records.append(record)
            self.ended.add()

        def cancelled() -> bool:
            return self.cancels.value() > 0 or self.stops.value() > 0 or orphaned()

        with Client(load.endpoint, load.idle_timeout_s, load.keep_text) as client:
            client.connect(connections, cancelled)
            Schedule(client, load.batch, load.ending, self.taken.add, note).start(began := ready(), slots)
            if self.reports:
                Reporter(client, self.reports[worker], records, began)
            client.run(cancelled)
        return records, client.stats


def deliver(load: LoadPlan, workers: int, watch: Callable[[int], bool], rule: StopRule | None = None) -> LoadRun:
    """Send the load. `watch` is told how many requests have ended, and cancels the rest by returning False."""
    workers = max(1, min(workers, load.slots))
    group = _WorkerGroup(load, workers, reports=tuple(scratch_file() for _ in range(workers if rule else 0)))
    # Other threads would contend for the interpreter, and the one loop that has it to itself is the main thread's.
    alone = workers == 1 and not rule and threading.current_thread() is threading.main_thread()
    try:
        with watching(lambda: watch(group.ended.value()), group.cancels.add), _ruled_by(rule, group):
            began, shares = _work_here(group) if alone else _work_in_children(group)
        cancelled, queue = group.cancels.value() > 0, load.batch.queue
        owed = len(queue)
        if queue.open_ended:  # where it broke off, one more request stands for the rest
            last = max((record.index for records, _ in shares for record in records), default=-1)
            owed = min(owed, last + 2) if cancelled or last < 0 or any(stats.gave_up for _, stats in shares) else 0
        return LoadRun.of(shares, owed, began, cancelled)
    finally:
        for fd in group.files:
            os.close(fd)


def _ruled_by(rule: StopRule | None, group: _WorkerGroup) -> AbstractContextManager[None]:
    if not rule:
        return nullcontext()
    live, judged_at = LiveRecords(group.reports), 0.0

    def goes_on() -> bool:
        nonlocal judged_at
        if (known_until := live.update()) == judged_at:
            return True
        judged_at = known_until
        return not rule(list(live.records.values()), known_until)

    return watching(goes_on, group.stops.add, _RULE_S)


@contextmanager
def watching(look: Callable[[], bool], cancel: Callable[[], object], every_s: float = _WATCH_S) -> Iterator[None]:
    """Call `cancel` once `look` says no. It runs in a thread: asking Docker or Slurm would stall the loop."""
    over = threading.Event()
    errors: list[Exception] = []

    def keep_watch() -> None:
        try:
            while not over.wait(every_s) and look():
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
        pass_fds=[group.load.batch.queue.fd, *group.files],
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
