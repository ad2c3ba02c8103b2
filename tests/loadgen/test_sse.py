from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.core import limits
from infersweep.loadgen.stream import EventDecoder, EventTooLargeError


def decode(*pieces):
    decoder = EventDecoder()
    return [event for piece in pieces for event in decoder.feed(piece)]


@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (b"data: a\n\n", [(b"", b"a")]),
        (b"data:a\r\n\r\ndata:  b\r\r", [(b"", b"a"), (b"", b" b")]),
        (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [(b"", b"a")]),
        (b": ping\n\nid: 1\nretry: 5\n\n", []),
        (b"data: a\n: ping\ndata\ndata: b\n\n", [(b"", b"a\n\nb")]),
        (b"event: error\ndata: a\n\ndata: b\n\n", [(b"error", b"a"), (b"", b"b")]),
        (b"event: error\n\ndata: a\n\n", [(b"", b"a")]),
        (b"data: a\x0bb\x0c\xe2\x80\xa8c\n\n", [(b"", b"a\x0bb\x0c\xe2\x80\xa8c")]),
        (b"data: unfinished\n", []),
    ],
)
def test_follows_the_standard_whole_and_byte_by_byte(stream, events):
    assert decode(stream) == events
    assert decode(*(bytes([byte]) for byte in stream)) == events


LINES = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=8), min_size=1, max_size=3)


@given(st.lists(LINES, max_size=5), st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 200), max_size=9))
def test_any_events_survive_any_line_ends_and_cuts(events, end, cuts):
    stream = "".join(
        f": ping{end}" + "".join(f"data: {line}{end}" for line in lines) + end for lines in events
    ).encode()
    edges = [0, *sorted(cuts), len(stream) + 200]
    pieces = [stream[start:stop] for start, stop in pairwise(edges)]
    assert decode(*pieces) == [(b"", "\n".join(lines).encode()) for lines in events]


@pytest.mark.parametrize("piece", [b"x" * 100, b"data: " + b"x" * 100 + b"\n"])
def test_an_endless_event_is_refused(piece, monkeypatch):
    monkeypatch.setattr(limits, "STREAM_EVENT_BYTES", 1000)
    with pytest.raises(EventTooLargeError):
        decode(*[piece] * 11)
    assert len(decode(*[b"data: " + b"x" * 900 + b"\n\n"] * 11)) == 11
