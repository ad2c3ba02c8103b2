"""Server-sent events, decoded as the WHATWG standard says, wherever the bytes are split."""

import codecs

from infersweep.core import limits


class EventTooLargeError(ValueError):
    """An event passed `limits.STREAM_EVENT_BYTES`."""


class EventDecoder:
    """Turns bytes into (type, data) pairs; the default type is empty.

    It works on bytes, since line ends never occur inside a UTF-8 character.
    """

    __slots__ = ("_after_cr", "_at_start", "_data", "_line", "_size", "_type")

    def __init__(self) -> None:
        self._line = bytearray()  # the start of a line that has not ended
        self._data = bytearray()  # each of its lines with a line feed
        self._type = b""
        self._size = 0
        self._at_start = True
        self._after_cr = False

    @property
    def between_events(self) -> bool:
        return not (self._line or self._data or self._type)

    def feed(self, piece: bytes) -> list[tuple[bytes, bytes]]:
        """The events that these bytes complete."""
        events = [event for line in self._lines(piece) if (event := self._take(line))]
        if self._size + len(self._line) > limits.STREAM_EVENT_BYTES:
            raise EventTooLargeError
        return events

    def _lines(self, piece: bytes) -> list[bytes]:
        if not piece:
            return []
        rest = piece.removeprefix(b"\n") if self._after_cr else piece
        self._after_cr = piece.endswith(b"\r")
        *lines, unfinished = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
            if self._at_start:
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
                self._at_start = False
        self._line += unfinished
        return lines

    def _take(self, line: bytes) -> tuple[bytes, bytes] | None:
        if not line:
            event = (self._type, bytes(self._data[:-1])) if self._data else None
            self._data, self._type, self._size = bytearray(), b"", 0
            return event
        name, _, value = line.partition(b":")  # a comment has an empty name
        if name == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
            self._size += len(line)
        elif name == b"event":
            self._type = value.removeprefix(b" ")
        return None
