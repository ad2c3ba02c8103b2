"""Non-blocking connections, plain or TLS, whose reads carry the kernel's time of arrival, and their pool."""

import socket
import struct
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic, time, time_ns
from typing import TYPE_CHECKING, Any

from infersweep.loadgen.endpoint import Endpoint
from infersweep.loadgen.loop import Loop

if TYPE_CHECKING:
    from ssl import SSLContext

    from infersweep.loadgen.client import Exchange

READ_BYTES = 1 << 16
_SO_TIMESTAMPNS = 35  # Linux's; the socket module has no name for it
_TIMESPEC = struct.Struct("@ll")
STAMP_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)
_CLOCK_SLACK_S = 1e-5


def wall_clock_offset() -> float:
    """Wall-clock time minus monotonic time. Of three readings it takes the one least interrupted."""
    readings = [(monotonic(), time(), monotonic()) for _ in range(3)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) / 2


def own_stamp() -> bytes:
    """This moment, as the kernel would stamp it."""
    return _TIMESPEC.pack(*divmod(time_ns(), 10**9))


def arrival_times(stamps: list[bytes], offset: float, earliest: float, now: float) -> list[float]:
    """The kernel's stamps on the monotonic clock, or `now` for one that cannot be true.

    Stamps are wall-clock time, which may be stepped at any moment.
    """
    earliest -= _CLOCK_SLACK_S
    unpacked = _TIMESPEC.iter_unpack(b"".join(stamps))
    return [at if earliest <= (at := seconds - offset + ns * 1e-9) <= now else now for seconds, ns in unpacked]


class Tls:
    """TLS over memory buffers, so that the socket is still read directly and keeps its timestamps."""

    def __init__(self, context: "SSLContext", host: str) -> None:
        import ssl

        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._paused = (ssl.SSLWantReadError, ssl.SSLZeroReturnError)
        self._plain = b""  # waits for the handshake
        self.ready = False

    def seal(self, plain: bytes = b"") -> bytes:
        """All that is now to be sent: the handshake's next step, and `plain` once the handshake is over."""
        self._plain += plain
        if self._shake() and self._plain:
            self._session.write(self._plain)
            self._plain = b""
        return self._outgoing.read()

    def unseal(self, sealed: bytes) -> bytes:
        self._incoming.write(sealed)
        pieces = []
        with suppress(*self._paused):
            while self._shake() and (piece := self._session.read(READ_BYTES)):
                pieces.append(piece)
        return b"".join(pieces)

    def _shake(self) -> bool:
        if not self.ready:
            with suppress(*self._paused):
                self._session.do_handshake()
                self.ready = True
        return self.ready


class Connection:
    __slots__ = (
        "backlog",
        "error",
        "exchange",
        "fd",
        "idle_since",
        "receive",
        "room",
        "socket",
        "streams",
        "tls",
        "unsent",
        "watching_writes",
    )

    def __init__(self, family: int, address: Any, tls: Tls | None) -> None:
        """Begin to connect. What is written meanwhile waits in `unsent`."""
        self.socket = socket.socket(family)
        self.fd = self.socket.fileno()
        self.receive = self.socket.recvmsg
        self.tls = tls
        self.unsent = memoryview(b"")
        self.watching_writes = True  # a socket turns writable once it is connected
        self.exchange: Exchange | None = None
        self.backlog: list[bytes] = []  # reads that are not decoded yet: the bytes of each, then its stamp
        self.room: int | None = None  # for more of them, in bytes; None where none may wait
        self.error: OSError | None = None
        self.streams = 0
        self.idle_since = monotonic()
        try:
            self._connect(address)
        except OSError:
            self.socket.close()
            raise

    @property
    def ready(self) -> bool:
        return not self.watching_writes and (self.tls is None or self.tls.ready)

    def write(self, data: bytes = b"") -> None:
        """Send what the socket will take, of what was waiting and of `data`."""
        data = self.tls.seal(data) if self.tls else data
        if data:
            self.unsent = memoryview(bytes(self.unsent) + data if self.unsent else data)
        if self.unsent and (sys.platform == "linux" or self._connected()):
            with suppress(BlockingIOError):
                self.unsent = self.unsent[self.socket.send(self.unsent) :]

    def take_backlog(self) -> tuple[list[bytes], list[bytes]]:
        """The bytes of each read, which are empty where the connection ended, and the stamps."""
        backlog, self.backlog, self.room = self.backlog, [], None
        return backlog[::2], backlog[1::2]

    def why_lost(self) -> str:
        if reason := getattr(self.error, "verify_message", None):
            return f"the server's certificate is not trusted ({reason}); name its authority in SSL_CERT_FILE"
        return (self.error.strerror or str(self.error)) if self.error else "the server closed the connection"

    def has_news(self) -> bool:
        """Whether bytes wait to be read, as they do when it was the client that stood still."""
        with suppress(OSError):
            return bool(self.socket.recv(1, socket.MSG_PEEK))
        return False

    def _connected(self) -> bool:
        """Linux lets a send wait for the connection; other systems refuse it."""
        with suppress(OSError):
            return bool(self.socket.getpeername())
        return False

    def _connect(self, address: Any) -> None:
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sys.platform == "linux":
            with suppress(OSError):  # some sandboxes have no stamps
                self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        with suppress(BlockingIOError):
            self.socket.connect(address)


_ANSWER_S = 5  # a closed connection shows within a round trip; a later loss is of a request that the server took
_STALE_S = 1  # after this long idle, a server may be closing a connection just as we use it


class Pool:
    def __init__(self, endpoint: Endpoint, loop: Loop) -> None:
        self.by_fd: dict[int, Connection] = {}
        self.idle: deque[Connection] = deque()  # oldest first: a server with a thread for each serves those first
        self.opened = 0
        self._loop = loop
        self._family, self._address = endpoint.resolve()
        self._new_tls = _tls_factory(endpoint)
        self._reuse: bool | None = None if endpoint.keep_alive else False  # None until the server has shown

    def open(self) -> Connection:
        connection = Connection(self._family, self._address, self._new_tls())
        self.by_fd[connection.fd] = connection
        self._loop.add(connection.fd)
        self.opened += 1
        return connection

    def write(self, connection: Connection, data: bytes = b"") -> None:
        connection.write(data)
        if connection.watching_writes != bool(connection.unsent):
            connection.watching_writes = bool(connection.unsent)
            self._loop.watch_writes(connection.fd, connection.watching_writes)

    def release(self, connection: Connection, reusable: bool, streamed: bool, at: float) -> None:
        """Take back a connection whose response has ended."""
        if connection.streams and self._reuse is None:
            self._reuse = True
        if reusable and self._reuse is not False and not connection.unsent:
            connection.streams += streamed
            connection.exchange, connection.idle_since = None, at
            self.idle.append(connection)
        else:
            self.close(connection)

    def was_closing(self, lost: Connection, sent: float) -> bool:
        """Whether a request that got no answer at all had gone to a connection that the server was done with."""
        if monotonic() - sent > _ANSWER_S:
            return False
        if sent - lost.idle_since > _STALE_S:
            return True
        if lost.streams and not self._reuse:
            self._reuse = False  # llama.cpp promises keep-alive, and closes after each stream
            return True
        return False

    def close(self, connection: Connection) -> None:
        if self.by_fd.get(connection.fd) is connection:
            del self.by_fd[connection.fd]
            self._loop.remove(connection.fd)
            connection.socket.close()
            if not connection.exchange and connection in self.idle:
                self.idle.remove(connection)
        connection.exchange, connection.backlog = None, []


def _tls_factory(endpoint: Endpoint) -> Callable[[], Tls | None]:
    if not endpoint.tls:
        return lambda: None
    import ssl

    return partial(Tls, ssl.create_default_context(), endpoint.host)
