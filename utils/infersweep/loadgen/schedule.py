"""When each request leaves: a closed loop, or an open one with or without a limit on concurrency."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic

from infersweep.loadgen.client import Client
from infersweep.loadgen.outcome import Cause, Outcome
from infersweep.loadgen.wire import Spool

_FEWEST_STALLS_OF_A_HANG = 4


class Schedule:
    """Drives a client. A request leaves when it is due and a slot is free; in a closed loop all are due at once.

    `take` gives the number of the next request. Processes that share it share one queue.
    """

    def __init__(
        self,
        client: Client,
        spool: Spool,
        arrivals_s: Sequence[float] | None,
        take: Callable[[], int],
        on_end: Callable[[Outcome], object],
    ) -> None:
        self._client, self._spool, self._arrivals_s, self._take, self._on_end = client, spool, arrivals_s, take, on_end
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

    def _ended(self, due: float, free_since: float, outcome: Outcome) -> None:
        if self._ramped_up is None:
            self._ramped_up = not self._waiting
        outcome.send_lag_s = outcome.sent - max(due, free_since)
        if self._arrivals_s:
            outcome.started, outcome.queue_s = due, max(0, free_since - due)
        elif self._ramped_up and free_since == self._began:
            outcome.send_lag_s = 0  # a wave can only leave one request at a time
        self._on_end(outcome)
        self._stalls = self._stalls + 1 if outcome.cause is Cause.STALL else 0
        if self._stalls >= max(_FEWEST_STALLS_OF_A_HANG, 2 * self._peak):
            self._client.stop()  # the server hangs, and each further wave would cost a whole idle timeout
        if not self._client.stopped:
            self._free_since.append(outcome.ended)
            self._advance()
