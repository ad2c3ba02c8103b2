"""The short cut that keeps a token's cost near that of the read itself.

Nearly every chunk of a stream is the one before it with other text: the same HTTP framing, the same event and the
same JSON. Such a chunk would leave the HTTP parser and the event decoder just as it found them, so it is enough to
compare its bytes and decode its text. Whatever differs in any other byte is read in full.
"""

import re

from orjson import JSONDecodeError, loads

_TEXT_FIELD = re.compile(rb'"(?:text|content|reasoning|reasoning_content)": ?"((?:[^"\\]|\\.)+)"')
_ONE_EVENT = re.compile(rb"data: ?\{[^\r\n]*\}(?:\n\n|\r\n\r\n)")
_LONGEST_OF_TWO_DIGITS = len(b"ff\r\n") + 0xFF + 2  # a longer chunk gives its size in three


class Mould:
    __slots__ = ("_end", "_form", "_start", "ending", "framing")

    def __init__(self, before: bytes, after: bytes) -> None:
        self._form = b"%%x\r\n%b%%b%b\r\n" % (before.replace(b"%", b"%%"), after.replace(b"%", b"%%"))
        self.framing = len(before) + len(after)
        self._start, self._end = len(b"ff\r\n") + len(before), -len(after) - 2
        self.ending = after[after.rindex(b"}") :] + b"\r\n"

    @classmethod
    def of(cls, event: bytes, text: str) -> "Mould | None":
        """The mould of an HTTP chunk that holds one event, which said nothing but `text`."""
        fields = list(_TEXT_FIELD.finditer(event))
        if len(fields) != 1 or not _ONE_EVENT.fullmatch(event):
            return None
        mould = cls(event[: fields[0].start(1)], event[fields[0].end(1) :])
        return mould if mould.leading_texts([b"%x\r\n%b\r\n" % (len(event), event)]) == [text] else None

    def leading_texts(self, chunks: list[bytes]) -> list[str]:
        """The texts of the HTTP chunks from this mould with which the list begins."""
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


def cut_into_chunks(reads: list[bytes], times: list[float], mould: Mould | None) -> tuple[list[bytes], list[float]]:
    """The reads with those of several chunks cut apart, and the time of each piece. No cut changes their meaning."""
    if mould and max(map(len, reads), default=0) < 2 * mould.framing:
        return reads, times
    ending = mould.ending if mould else b"\n\n\r\n"
    pieces: list[bytes] = []
    piece_times: list[float] = []
    for data, at in zip(reads, times, strict=True):
        *events, rest = data.split(ending)
        pieces += [event + ending for event in events] + [rest] * bool(rest)
        piece_times += [at] * (len(pieces) - len(piece_times))
    return pieces, piece_times
