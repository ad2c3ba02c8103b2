"""The connections to one server: opening them, using them again, and knowing when that is safe."""

from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic

from infersweep.loadgen.connection import Connection, Tls
from infersweep.loadgen.endpoint import Endpoint
from infersweep.loadgen.loop import Loop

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
