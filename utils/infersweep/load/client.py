"""The connection engine: many streamed requests on one thread.

It decides nothing about the load. A driver (see `schedule`) calls `send` and `call_at`, and is called back as each
request ends, so the next one leaves with no queue or task in between.
"""

import gc
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic, thread_time

from infersweep.load.connection import READ_BYTES, STAMP_BYTES, TIMESPEC, Connection, Tls, wall_clock_offset
from infersweep.load.endpoint import Endpoint
from infersweep.load.loop import READABLE, WRITABLE, Loop, Timer
from infersweep.load.outcome import Cause, Outcome
from infersweep.load.reply import Reply

_TICK_S = 0.1
_CONNECT_S = 10  # for connections opened ahead of the clock
_LINGER_S = 1  # for the end of a response whose stream has said its last word
_STALE_S = 1  # after this long idle, a server may be closing a connection just as we use it
_PING_PATIENCE = 10  # keep-alive comments stretch the idle timeout by at most this factor
_unpack_stamp = TIMESPEC.unpack


@dataclass(frozen=True, slots=True)
class Request:
    body: bytes
    max_tokens: int = 0
    forced: bool = False  # a reply of fewer tokens has failed
    index: int = 0  # comes back in the Outcome


@dataclass(slots=True)
class Exchange:
    request: Request
    reply: Reply
    on_end: Callable[[Outcome], object]


@dataclass
class Effort:
    """The client's account of itself."""

    busy_s: float = 0.0  # not waiting for the server
    cpu_s: float = 0.0
    reads: int = 0
    stamped_reads: int = 0  # timed by the kernel
    read_lag_s: float = 0.0  # summed over those: from arrival until we read
    connections: int = 0
    resent: int = 0  # found their connection closed, and went out again on a new one


class Client:
    """Use it as a context manager: `connect`, then `send` or `call_at`, then `run`."""

    def __init__(self, endpoint: Endpoint, idle_timeout_s: float, keep_text: bool = False) -> None:
        self.effort = Effort()
        self.in_flight = 0
        self._endpoint, self._idle_timeout_s, self._keep_text = endpoint, idle_timeout_s, keep_text
        self._head = endpoint.head()
        self._family, self._address = endpoint.resolve()
        self._new_tls = _tls_factory(endpoint)
        self._loop = Loop()
        self._connections: dict[int, Connection] = {}
        self._idle: deque[Connection] = deque()
        self._reuse: bool | None = None if endpoint.keep_alive else False  # None until the server has shown
        self._clock_offset = wall_clock_offset()
        self.stopped = False

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._connections.values():
            connection.socket.close()
        self._loop.close()

    def connect(self, count: int, cancelled: Callable[[], bool] = bool) -> None:
        """Open connections ahead of the clock. One that fails is left for a request to find and report."""
        try:
            self._idle.extend(self._open() for _ in range(count))
        except OSError:
            return
        deadline = monotonic() + min(_CONNECT_S, self._idle_timeout_s)
        while monotonic() < deadline and not all(each.ready for each in self._idle) and not cancelled():
            self._serve(self._loop.wait(monotonic() + _TICK_S))

    def send(self, request: Request, on_end: Callable[[Outcome], object]) -> None:
        """Start a request now. `on_end` is called once, from `run`, whatever becomes of it."""
        message = b"%b%d\r\n\r\n%b" % (self._head, len(request.body), request.body)
        reply = Reply(Outcome(request.index), request.max_tokens, request.forced, self._keep_text)
        exchange = Exchange(request, reply, on_end)
        self.in_flight += 1
        reply.outcome.started = reply.outcome.sent = reply.heard_at = reply.event_at = monotonic()
        self._transmit(exchange, message, self._idle.popleft() if self._idle else None)

    def call_at(self, when: float, action: Callable[[], object]) -> Timer:
        """Call `action` from `run` at a time of `time.monotonic()`, unless the timer's `cancelled` is set first."""
        return self._loop.call_at(when, action)

    def stop(self) -> None:
        """Make `run` return. Requests in flight end as abandoned."""
        self.stopped = True

    def run(self, cancelled: Callable[[], bool] = bool) -> None:
        """Serve until no request or timer is left. `cancelled` is asked ten times a second, and must not block."""
        loop, collecting = self._loop, gc.isenabled()
        began, waited_s, cpu_s = monotonic(), loop.waited_s, thread_time()
        gc.disable()  # a full collection stops everything for tens of milliseconds
        try:
            self._run_until_idle(cancelled)
        finally:
            if collecting:
                gc.enable()
        self.effort.busy_s += monotonic() - began - (loop.waited_s - waited_s)
        self.effort.cpu_s += thread_time() - cpu_s
        for connection in list(self._connections.values()):
            self._give_up(connection, Cause.ABANDONED, "the run ended first")

    def _run_until_idle(self, cancelled: Callable[[], bool]) -> None:
        loop, tick = self._loop, monotonic() + _TICK_S
        while not self.stopped and (self.in_flight or loop.has_timers()):
            self._serve(loop.wait(tick))
            loop.run_timers()
            if (now := monotonic()) >= tick:
                tick = now + _TICK_S
                self._clock_offset = wall_clock_offset()
                self._drop_stalled(now)
                self.stopped = self.stopped or cancelled()

    def _serve(self, ready: list[tuple[int, int]]) -> None:
        for fd, flags in ready:
            if connection := self._connections.get(fd):
                try:
                    if flags != WRITABLE:
                        self._read(connection)
                    else:
                        self._write(connection)
                except BlockingIOError:
                    pass  # the event was for an earlier connection with the same descriptor
                except OSError as error:
                    self._lose(connection, _describe(error))

    def _read(self, connection: Connection) -> None:
        data, stamps, _, _ = connection.receive(READ_BYTES, STAMP_BYTES)
        at = monotonic()
        exchange = connection.exchange
        if not data:
            return self._lose(connection, "the server closed the connection")
        if connection.tls:
            data = connection.tls.unseal(data)
            self._write(connection)
            if not data:
                return None
        if not exchange:  # nobody asked
            return self._close(connection)
        reply, effort = exchange.reply, self.effort
        effort.reads += 1
        if stamps:
            seconds, nanoseconds = _unpack_stamp(stamps[0][2])
            arrival = seconds - self._clock_offset + nanoseconds * 1e-9
            if reply.heard_at - 1e-5 <= arrival <= at:  # else the wall clock, which stamps use, was stepped
                effort.stamped_reads += 1
                effort.read_lag_s += at - arrival
                at = arrival if arrival > reply.heard_at else reply.heard_at
        reply.feed(data, at)
        return self._end(connection, exchange) if reply.ended else None

    def _write(self, connection: Connection, data: bytes = b"") -> None:
        connection.write(data)
        if connection.watching_writes != bool(connection.unsent):
            connection.watching_writes = bool(connection.unsent)
            self._loop.poller.modify(connection.fd, READABLE | WRITABLE * connection.watching_writes)

    def _open(self) -> Connection:
        connection = Connection(self._family, self._address, self._new_tls())
        self._connections[connection.fd] = connection
        self._loop.poller.register(connection.fd, READABLE | WRITABLE)
        self.effort.connections += 1
        return connection

    def _transmit(self, exchange: Exchange, message: bytes, connection: Connection | None) -> None:
        """A failure is reported from the loop, so that refused requests do not recurse through their driver."""
        try:
            connection = connection or self._open()
            connection.exchange = exchange
            self._write(connection, message)
        except OSError as error:
            if connection:
                self._close(connection)
            self.call_at(0, partial(self._recover, exchange, connection, _describe(error)))

    def _lose(self, connection: Connection, why: str) -> None:
        exchange = connection.exchange
        self._close(connection)
        if exchange:
            self._recover(exchange, connection, why)

    def _recover(self, exchange: Exchange, lost: Connection | None, why: str) -> None:
        """Send again only what went to a connection that the server was already closing. The clock runs on."""
        reply, body = exchange.reply, exchange.request.body
        if lost and not reply.began:
            stale = reply.outcome.sent - lost.idle_since > _STALE_S
            if not stale and lost.streams and not self._reuse:
                self._reuse = False  # llama.cpp promises keep-alive, and closes after each stream
            if stale or (lost.streams and not self._reuse):
                self.effort.resent += 1
                return self._transmit(exchange, b"%b%d\r\n\r\n%b" % (self._head, len(body), body), None)
        reply.hang_up(why)
        reply.heard_at = monotonic()
        return self._deliver(exchange)

    def _end(self, connection: Connection, exchange: Exchange) -> None:
        if connection.streams and self._reuse is None:
            self._reuse = True
        if exchange.reply.reusable and self._reuse is not False and not connection.unsent:
            connection.streams += exchange.reply.outcome.status == 200
            connection.exchange, connection.idle_since = None, exchange.reply.heard_at
            self._idle.append(connection)
        else:
            self._close(connection)
        self._deliver(exchange)

    def _drop_stalled(self, now: float) -> None:
        for connection in list(self._connections.values()):
            if connection.exchange:
                reply = connection.exchange.reply
                patience_s = min(_LINGER_S, self._idle_timeout_s) if reply.decided else self._idle_timeout_s
                overdue = now - reply.heard_at > patience_s or now - reply.event_at > patience_s * _PING_PATIENCE
                if overdue and not connection.has_news():
                    self._give_up(connection, Cause.STALL, f"nothing came for {now - reply.event_at:.1f} s")

    def _give_up(self, connection: Connection, cause: Cause, why: str) -> None:
        if exchange := connection.exchange:
            exchange.reply.give_up(cause, why)
            exchange.reply.heard_at = monotonic()
            self._close(connection)
            self._deliver(exchange)

    def _deliver(self, exchange: Exchange) -> None:
        outcome = exchange.reply.conclude()
        outcome.ended = exchange.reply.heard_at
        outcome.error = self._endpoint.without_key(outcome.error)
        self.in_flight -= 1
        exchange.on_end(outcome)

    def _close(self, connection: Connection) -> None:
        if self._connections.get(connection.fd) is connection:
            del self._connections[connection.fd]
            self._loop.poller.unregister(connection.fd)
            connection.socket.close()
            if not connection.exchange and connection in self._idle:
                self._idle.remove(connection)
        connection.exchange = None


def _tls_factory(endpoint: Endpoint) -> Callable[[], Tls | None]:
    if not endpoint.tls:
        return lambda: None
    import ssl

    return partial(Tls, ssl.create_default_context(), endpoint.host)


def _describe(error: OSError) -> str:
    if reason := getattr(error, "verify_message", None):
        return f"the server's certificate is not trusted ({reason}); name its authority in SSL_CERT_FILE"
    return error.strerror or str(error)
