"""Decoding a stream of server-sent events: in full as the WHATWG standard says, or by a chunk's template."""

import codecs
import re

from orjson import JSONDecodeError, loads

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


_TEXT_FIELD = re.compile(rb'"(?:text|content|reasoning|reasoning_content)": ?"((?:[^"\\]|\\.)+)"')
_ONE_EVENT = re.compile(rb"data: ?\{[^\r\n]*\}(?:\n\n|\r\n\r\n)")
_LONGEST_OF_TWO_DIGITS = len(b"ff\r\n") + 0xFF + 2  # a longer chunk gives its size in three


class ChunkTemplate:
    """Decodes a chunk by comparing its bytes with the one before, at little more than the cost of the read.

    Nearly every chunk is the one before it with other text: the same HTTP framing, event and JSON. It would leave the
    parsers just as it found them, so only its text is decoded. One that differs in any other byte is read in full.
    """

    __slots__ = ("_end", "_form", "_start", "ending", "framing")

    def __init__(self, before: bytes, after: bytes) -> None:
        self._form = b"%%x\r\n%b%%b%b\r\n" % (before.replace(b"%", b"%%"), after.replace(b"%", b"%%"))
        self.framing = len(before) + len(after)
        self._start, self._end = len(b"ff\r\n") + len(before), -len(after) - 2
        self.ending = after[after.rindex(b"}") :] + b"\r\n"

    @classmethod
    def of(cls, event: bytes, text: str) -> "ChunkTemplate | None":
        """The template of an HTTP chunk that holds one event, which said nothing but `text`."""
        fields = list(_TEXT_FIELD.finditer(event))
        if len(fields) != 1 or not _ONE_EVENT.fullmatch(event):
            return None
        template = cls(event[: fields[0].start(1)], event[fields[0].end(1) :])
        return template if template.leading_texts([b"%x\r\n%b\r\n" % (len(event), event)]) == [text] else None

    def leading_texts(self, chunks: list[bytes]) -> list[str]:
        """The texts of the HTTP chunks from this template with which the list begins."""
        form, framing, start, end = self._form, self.framing, self._start, self._end
        literals = []
        for chunk in chunks:
            literal = chunk[start + (len(chunk) > _LONGEST_OF_TWO_DIGITS) : end]
            if chunk != form % (framing + len(literal), literal):
                break
            literals.append(literal)
        try:  # JSON allows the line end only between strings, so no text can run on into the next
            texts: list[str] = loads(b'["%b"]' % b'",\n"'.join(literals))
        except JSONDecodeError:
            return []
        return texts if len(texts) == len(literals) else []


def cut_into_chunks(
    reads: list[bytes], times: list[float], template: ChunkTemplate | None
) -> tuple[list[bytes], list[float]]:
    """The reads with those of several chunks cut apart, and the time of each piece. No cut changes their meaning."""
    if template and max(map(len, reads), default=0) < 2 * template.framing:
        return reads, times
    ending = template.ending if template else b"\n\n\r\n"
    pieces: list[bytes] = []
    piece_times: list[float] = []
    for data, at in zip(reads, times, strict=True):
        *events, rest = data.split(ending)
        pieces += [event + ending for event in events] + ([rest] if rest else [])
        piece_times += [at] * (len(pieces) - len(piece_times))
    return pieces, piece_times
