"""Waiting for sockets and timers. It stands in for asyncio, whose cost for each read would set the client's limit."""

import heapq
import select
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from time import monotonic, sleep

READABLE, WRITABLE = select.POLLIN, select.POLLOUT  # epoll's flags have the same values
_POLL_STEP_S = 0.001
_TIMERS_AT_ONCE = 32  # then sockets get a turn, so that a burst of sends does not hold up reads


@dataclass(order=True)
class Timer:
    when: float
    order: int
    action: Callable[[], object] = field(compare=False)
    cancelled: bool = field(default=False, compare=False)


class Loop:
    def __init__(self) -> None:
        self._epoll = hasattr(select, "epoll")
        self.poller = select.epoll() if self._epoll else select.poll()
        self.waited_s = 0.0
        self._timers: list[Timer] = []
        self._order = count()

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
        """The sockets that are ready, waiting for one no later than `until` or the next timer."""
        now = monotonic()
        left = (min(until, self._timers[0].when) if self._timers else until) - now
        # A poll's timeout is rounded up to a millisecond, which would be added to an open loop's latencies.
        timeout = max(0.0, left - _POLL_STEP_S)
        ready = self.poller.poll(timeout if self._epoll else timeout * 1000)
        if not ready and 0 < left <= _POLL_STEP_S:
            sleep(left)
        self.waited_s += monotonic() - now
        return ready

    def close(self) -> None:
        if close := getattr(self.poller, "close", None):
            close()
