"""When each request leaves."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic

from infersweep.loadgen.client import Client, StreamRequest
from infersweep.loadgen.request_queue import Batch, next_turn
from infersweep.loadgen.request_record import Cause, RequestRecord

_MIN_STALLS_OF_A_HANG = 4


@dataclass(frozen=True)
class Ending:
    after_s: float = float("inf")  # no request leaves later
    drains: bool = True  # those in flight are waited for


class Schedule:
    """Drives a client. A request leaves when it is due and a slot is free; in a closed loop all are due at once.

    A conversation keeps its slot, and each turn is due when the one before has ended.
    `take` gives the place of the next request among the starts. Processes that share it share one queue.
    """

    def __init__(
        self,
        client: Client,
        batch: Batch,
        ending: Ending,
        take: Callable[[], int],
        on_end: Callable[[RequestRecord], object],
    ) -> None:
        self._client, self._batch, self._ending, self._take, self._on_end = client, batch, ending, take, on_end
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

    @property
    def _is_over(self) -> bool:
        return monotonic() > self._began + self._ending.after_s

    def _advance(self) -> None:
        if self._waiting or not self._free_since:
            return
        batch, place = self._batch, self._take()
        if place >= len(batch.starts) or (not batch.arrivals_s and self._is_over):
            if not self._ending.drains:
                self._client.stop()
            return
        request = batch.queue[batch.starts[place]]  # before it is due, since making a long prompt takes time
        due = self._began + (batch.arrivals_s[place] if batch.arrivals_s else 0)
        if due > monotonic():
            self._waiting = True
            self._client.call_at(due, partial(self._start, request, due))
        else:
            self._start(request, due)

    def _start(self, request: StreamRequest, due: float) -> None:
        self._send(request, due, self._free_since.popleft())
        self._waiting = bool(self._free_since)
        if self._waiting:
            self._client.call_at(0, self._resume)

    def _send(self, request: StreamRequest, due: float, free_since: float) -> None:
        body = request.body if request.index + 1 in self._batch.queue.followers else b""
        record = self._client.send(request, partial(self._ended, body, due, free_since))
        self._peak = max(self._peak, self._client.in_flight)
        if self._batch.arrivals_s:
            record.started, record.queue_s = due, max(0, free_since - due)

    def _ended(self, continued: bytes, due: float, free_since: float, record: RequestRecord) -> None:
        if self._ramped_up is None:
            self._ramped_up = not self._waiting
        record.send_lag_s = record.sent - max(due, free_since)
        if not self._batch.arrivals_s and self._ramped_up and free_since == self._began:
            record.send_lag_s = 0  # a wave can only leave one request at a time
        self._on_end(record)
        self._stalls = self._stalls + 1 if record.cause is Cause.STALL else 0
        if self._stalls >= max(_MIN_STALLS_OF_A_HANG, 2 * self._peak):
            self._client.stats.gave_up = True
            self._client.stop()  # the server hangs, and each further wave would cost a whole idle timeout
        if self._client.stopped:
            return
        if continued and record.ok and not self._is_over:
            turn = self._batch.queue[record.index + 1]
            self._send(
                replace(turn, body=next_turn(continued, record.text or "", turn.body)), record.ended, record.ended
            )
        else:
            self._free_since.append(record.ended)
            self._advance()
