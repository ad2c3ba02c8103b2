"""The connection engine: many streamed requests on one thread.

It decides nothing about the load. A driver (see `schedule`) calls `send` and `call_at`, and is called back as each
request ends, so the next one leaves with no queue or task in between.

The kernel stamps each read with its time of arrival, so nothing is lost by decoding it later. Reads from the middle
of a stream wait in their connection's backlog and are decoded a few dozen at a time, which the CPU's caches reward.
"""

import gc
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic, thread_time

from infersweep.loadgen.connection import (
    READ_BYTES,
    STAMP_BYTES,
    Connection,
    Pool,
    Tls,
    arrival_times,
    own_stamp,
    wall_clock_offset,
)
from infersweep.loadgen.endpoint import Endpoint
from infersweep.loadgen.loop import MAX_WAIT_S, WRITABLE, Loop, Timer
from infersweep.loadgen.reply import Reply
from infersweep.loadgen.request_record import Cause, RequestRecord

_TICK_S = 0.1
_CONNECT_S = 10  # for connections opened ahead of the clock
_LINGER_S = 1  # for the end of a response whose stream has said its last word
_PING_PATIENCE = 10  # keep-alive comments stretch the idle timeout by at most this factor
_BACKLOG_BYTES = 5000  # and up to as many again, so that streams in step are not all decoded at once
_DECODING_S = 0.001  # at a stretch, between two looks at the sockets
_READS_TO_FIRST_TEXT = 3  # the response's head, a chat's role, then the text
_MID_STREAM = (b"\n\n\r\n", b"\r\n\r\n\r\n")  # the end of an event and of its chunk, which cannot end a response


@dataclass(frozen=True, slots=True)
class StreamRequest:
    body: bytes
    max_tokens: int = 0
    forced: bool = False  # a reply of fewer tokens has failed
    index: int = 0  # comes back in its record
    headers: bytes = b""  # whole lines, besides those of every request
    keep_text: bool = False


@dataclass(slots=True)
class Exchange:
    request: StreamRequest
    reply: Reply
    on_end: Callable[[RequestRecord], object]


@dataclass
class ClientStats:
    """The client's account of itself."""

    busy_s: float = 0.0  # not waiting for the server
    cpu_s: float = 0.0
    away_s: float = 0.0  # in rounds so long that the host cannot have let us run
    reads: int = 0
    unstamped_reads: int = 0  # timed by us, for want of a sound stamp from the kernel
    connections: int = 0
    resent: int = 0  # found their connection closed, and went out again on a new one
    gave_up: bool = False  # the server hung


class Client:
    """Use it as a context manager: `connect`, then `send` or `call_at`, then `run`."""

    def __init__(self, endpoint: Endpoint, idle_timeout_s: float, keep_text: bool = False) -> None:
        self.stats = ClientStats()
        self.in_flight = 0
        self.stopped = False
        self._endpoint, self._idle_timeout_s, self._keep_text = endpoint, idle_timeout_s, keep_text
        self._head = endpoint.head()
        self._loop = Loop()
        self._pool = Pool(endpoint, self._loop)
        # Whose backlog to decode next. Each stands once in a queue, or it would be decoded in costly little pieces.
        self._pressing: OrderedDict[Connection, None] = OrderedDict()  # the start or the end of a stream
        self._full: OrderedDict[Connection, None] = OrderedDict()
        self._clock_offset = wall_clock_offset()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._pool.by_fd.values():
            connection.socket.close()
        self._loop.close()

    def connect(self, count: int, cancelled: Callable[[], bool] = lambda: False) -> None:
        """Open connections ahead of the clock. One that fails is left for a request to find and report."""
        try:
            self._pool.idle.extend(self._pool.open() for _ in range(count))
        except OSError:
            return
        deadline = monotonic() + min(_CONNECT_S, self._idle_timeout_s)
        while monotonic() < deadline and not all(each.ready for each in self._pool.idle) and not cancelled():
            self._serve(monotonic() + _TICK_S)

    def send(self, request: StreamRequest, on_end: Callable[[RequestRecord], object]) -> RequestRecord:
        """Start a request now. `on_end` is called once, from `run`, whatever becomes of it."""
        reply = Reply(
            RequestRecord(request.index), request.max_tokens, request.forced, self._keep_text or request.keep_text
        )
        self.in_flight += 1
        self._transmit(Exchange(request, reply, on_end), self._pool.idle.popleft() if self._pool.idle else None)
        return reply.record

    def under_way(self) -> list[RequestRecord]:
        """The records of the requests in flight, with all that has been read of them."""
        for connection in list(self._pool.by_fd.values()):
            self._digest(connection, monotonic())
        return [each.exchange.reply.record for each in self._pool.by_fd.values() if each.exchange]

    def call_at(self, when: float, action: Callable[[], object]) -> Timer:
        """Call `action` from `run` at a time of `time.monotonic()`, unless the timer's `cancelled` is set first."""
        return self._loop.call_at(when, action)

    def stop(self) -> None:
        """Make `run` return. Requests in flight end as abandoned."""
        self.stopped = True

    def run(self, cancelled: Callable[[], bool] = lambda: False) -> None:
        """Serve until no request or timer is left. `cancelled` is asked ten times a second, and must not block."""
        collecting, began, waited_s, cpu_s = gc.isenabled(), monotonic(), self._loop.waited_s, thread_time()
        gc.disable()  # a full collection stops everything for tens of milliseconds
        try:
            self._run_until_idle(cancelled)
        finally:
            if collecting:
                gc.enable()
        self.stats.busy_s += monotonic() - began - (self._loop.waited_s - waited_s)
        self.stats.cpu_s += thread_time() - cpu_s
        self.stats.connections = self._pool.opened
        for connection in list(self._pool.by_fd.values()):
            self._give_up(connection, Cause.ABANDONED, "the run ended first")

    def _run_until_idle(self, cancelled: Callable[[], bool]) -> None:
        loop = self._loop
        now = ticked = monotonic()
        while not self.stopped and (self.in_flight or loop.has_timers()):
            self._serve(ticked + _TICK_S)
            loop.run_timers()
            before, now = now, monotonic()
            if now - before > 3 * MAX_WAIT_S:
                self.stats.away_s += now - before
            if now >= ticked + _TICK_S:
                ticked = now
                if self.stats.unstamped_reads < self.stats.reads / 2:
                    loop.pace(self.in_flight)
                self._clock_offset = wall_clock_offset()
                self._drop_stalled(now)
                self.stopped = self.stopped or cancelled()

    def _serve(self, until: float) -> None:
        """One round: read what is ready, then decode for a short while."""
        self._read(self._loop.wait(0 if self._pressing or self._full else until))
        enough = monotonic() + _DECODING_S
        while (queue := self._pressing or self._full) and (now := monotonic()) < enough:
            self._digest(queue.popitem(last=False)[0], now)

    def _read(self, ready: list[tuple[int, int]]) -> None:
        """The hot path."""
        by_fd = self._pool.by_fd
        for fd, flags in ready:
            connection = by_fd[fd]
            try:
                if flags == WRITABLE:
                    self._pool.write(connection)
                    continue
                data, stamps, _, _ = connection.receive(READ_BYTES, STAMP_BYTES)
            except BlockingIOError:  # it was listed twice
                continue
            except OSError as error:
                connection.error, data, stamps = connection.error or error, b"", []
            if stamps:
                connection.backlog += data, stamps[0][2]
            else:
                connection.backlog += data, own_stamp()
                self.stats.unstamped_reads += bool(data)
            if connection.room is None or not data.endswith(_MID_STREAM):
                self._pressing[connection] = None
                if len(connection.backlog) == 2 * _READS_TO_FIRST_TEXT:  # reading more ahead would starve the decoding
                    self._loop.hurry(fd, False)
            else:
                connection.room -= len(data)
                if connection.room < 0:
                    self._full[connection] = None

    def _digest(self, connection: Connection, now: float) -> None:
        """Decode a connection's backlog, and act on what it says."""
        if not connection.backlog:
            return
        pieces, stamps = connection.take_backlog()
        exchange, closed = connection.exchange, not pieces[-1]
        if connection.tls:
            pieces = self._unseal(connection, connection.tls, pieces)
        if exchange:
            self._feed(exchange.reply, pieces, stamps, now)
        if exchange and exchange.reply.ended:
            reply = exchange.reply
            self._pool.release(connection, reply.reusable and not closed, reply.record.status == 200, reply.heard_at)
            self._deliver(exchange, reply.heard_at)
        elif closed or connection.error or (not exchange and any(pieces)):
            self._lose(connection, connection.why_lost())
        elif exchange:
            self._loop.hurry(connection.fd, not exchange.reply.record.first_text)
            if exchange.reply.record.first_text and exchange.reply.chunked and not connection.tls:
                connection.room = _BACKLOG_BYTES * (32 + connection.fd % 32) // 32

    def _unseal(self, connection: Connection, tls: Tls, pieces: list[bytes]) -> list[bytes]:
        plain = [b""] * len(pieces)
        try:
            for place, piece in enumerate(pieces):
                plain[place] = tls.unseal(piece)
            self._pool.write(connection)
        except OSError as error:
            connection.error = connection.error or error
        return plain

    def _feed(self, reply: Reply, pieces: list[bytes], stamps: list[bytes], now: float) -> None:
        times = arrival_times(stamps, self._clock_offset, reply.heard_at, now)
        awaited = reply.record.first_text is None
        reply.feed(pieces, times)
        self.stats.reads += len(pieces) - pieces.count(b"")
        self.stats.unstamped_reads += times.count(now)
        if awaited and reply.record.first_text:
            reply.record.read_lag_s = now - reply.record.first_text

    def _transmit(self, exchange: Exchange, connection: Connection | None) -> None:
        """A failure is reported from the loop, so that refused requests do not recurse through their driver."""
        request = exchange.request
        message = b"%b%d\r\n%b\r\n%b" % (self._head, len(request.body), request.headers, request.body)
        exchange.reply.start_clock()
        try:
            connection = connection or self._pool.open()
            connection.exchange = exchange
            self._pool.write(connection, message)
            # A read has one stamp, that of its last bytes, so a first token must not wait until a second joins it.
            self._loop.hurry(connection.fd, True)
        except OSError as error:
            if connection:
                self._pool.close(connection)
            self.call_at(0, partial(self._recover, exchange, connection, error.strerror or str(error)))

    def _lose(self, connection: Connection, why: str) -> None:
        exchange = connection.exchange
        self._pool.close(connection)
        if exchange:
            self._recover(exchange, connection, why)

    def _recover(self, exchange: Exchange, lost: Connection | None, why: str) -> None:
        """Only what the server never read is sent again, and its clock runs on."""
        if lost and not exchange.reply.began and self._pool.was_closing(lost, exchange.reply.record.sent):
            self.stats.resent += 1
            self._transmit(exchange, None)
        else:
            exchange.reply.hang_up(why)
            self._deliver(exchange, monotonic())

    def _drop_stalled(self, now: float) -> None:
        linger_s = min(_LINGER_S, self._idle_timeout_s)
        for connection in list(self._pool.by_fd.values()):
            if not connection.exchange or now - (reply := connection.exchange.reply).event_at < linger_s:
                continue
            patience_s = linger_s if reply.decided else self._idle_timeout_s
            overdue = now - reply.heard_at > patience_s or now - reply.event_at > patience_s * _PING_PATIENCE
            if connection.backlog:
                self._full[connection] = None
            elif overdue and not connection.has_news():
                self._give_up(connection, Cause.STALL, f"nothing came for {now - reply.event_at:.1f} s")

    def _give_up(self, connection: Connection, cause: Cause, why: str) -> None:
        self._digest(connection, monotonic())
        if exchange := connection.exchange:
            exchange.reply.give_up(cause, why)
            self._pool.close(connection)
            self._deliver(exchange, monotonic())

    def _deliver(self, exchange: Exchange, at: float) -> None:
        record = exchange.reply.conclude()
        record.ended = at
        if record.error:
            record.error = self._endpoint.without_keys(record.error)
        self.in_flight -= 1
        exchange.on_end(record)
