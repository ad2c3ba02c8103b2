"""Waiting for sockets and timers. It stands in for asyncio, whose cost for each read would set the client's limit."""

import heapq
import select
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from time import monotonic, sleep

READABLE, WRITABLE = select.POLLIN, select.POLLOUT  # epoll's flags have the same values
MAX_WAIT_S = 0.02  # so that a round which takes much longer shows that we were kept from running
_POLL_STEP_S = 0.001
_SOCKETS_AT_ONCE = 64
_HEAVY_EVENTS_A_SECOND = 4000
_MAX_ROUND_S, _ROUNDS_A_GAP = 0.001, 10
_TIMERS_AT_ONCE = 32  # then sockets get a turn, so that a burst of sends does not hold up reads


@dataclass(order=True)
class Timer:
    when: float
    order: int
    action: Callable[[], object] = field(compare=False)
    cancelled: bool = field(default=False, compare=False)


class Loop:
    def __init__(self) -> None:
        self.waited_s = 0.0
        self._round_s = 0.0  # the least time from one look at the sockets to the next
        self._sockets, self._urgent = _Poller(), _Poller()
        self._hurried: set[int] = set()
        self._timers: list[Timer] = []
        self._order = count()
        self._next_round = 0.0
        self._events, self._paced_at = 0, monotonic()

    def add(self, fd: int) -> None:
        self._sockets.register(fd, READABLE | WRITABLE)

    def watch_writes(self, fd: int, wanted: bool) -> None:
        self._sockets.modify(fd, READABLE | WRITABLE if wanted else READABLE)

    def hurry(self, fd: int, wanted: bool) -> None:
        """Have a socket read ahead of the others when more are ready than one round takes."""
        if wanted and fd not in self._hurried:
            self._hurried.add(fd)
            self._urgent.register(fd, READABLE)
        elif not wanted and fd in self._hurried:
            self._hurried.remove(fd)
            self._urgent.unregister(fd)

    def remove(self, fd: int) -> None:
        self.hurry(fd, False)
        self._sockets.unregister(fd)

    def pace(self, streams: int) -> None:
        """Waking up costs as much as a read, so under a heavy load we let arrivals gather while the kernel times them.

        A round is a small part of the gap between one stream's chunks, which therefore stay apart.
        """
        now = monotonic()
        rate = self._events / (now - self._paced_at)
        self._events, self._paced_at = 0, now
        self._round_s = min(_MAX_ROUND_S, streams / rate / _ROUNDS_A_GAP) if rate > _HEAVY_EVENTS_A_SECOND else 0

    def call_at(self, when: float, action: Callable[[], object]) -> Timer:
        timer = Timer(when, next(self._order), action)
        heapq.heappush(self._timers, timer)
        return timer

    def has_timers(self) -> bool:
        while self._timers and self._timers[0].cancelled:
            heapq.heappop(self._timers)
        return bool(self._timers)

    def run_timers(self) -> None:
        for _ in range(_TIMERS_AT_ONCE):
            if not self.has_timers() or self._timers[0].when > monotonic():
                return
            heapq.heappop(self._timers).action()

    def wait(self, until: float) -> list[tuple[int, int]]:
        """Sockets that are ready, waiting for one no later than `until` or the next timer."""
        began = monotonic()
        if self._timers:
            until = min(until, self._timers[0].when)
        if (pause := min(until, self._next_round) - began) > 0:
            sleep(pause)
        # A poll's timeout is rounded up to a millisecond, which would be added to an open loop's latencies.
        timeout_s = min(max(0.0, until - monotonic() - _POLL_STEP_S), MAX_WAIT_S)
        ready = self._sockets.poll(timeout_s, _SOCKETS_AT_ONCE)
        now = monotonic()
        self.waited_s += now - began
        self._events += len(ready)
        if len(ready) >= _SOCKETS_AT_ONCE:
            self._next_round = 0
            return self._urgent.poll(0, len(self._hurried) + 1) + ready
        if ready:
            self._next_round = now + self._round_s
        elif until - now < _POLL_STEP_S:
            self._next_round = until
        return ready

    def close(self) -> None:
        self._sockets.close()
        self._urgent.close()


class PortablePoller:
    """What we use of `select.epoll`, for systems without it."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self.register, self.modify, self.unregister = self._poll.register, self._poll.modify, self._poll.unregister

    def poll(self, timeout_s: float, _most: int) -> list[tuple[int, int]]:
        return self._poll.poll(1000 * timeout_s)

    def close(self) -> None:
        """It holds no descriptor."""


_Poller = select.epoll if sys.platform == "linux" else PortablePoller
