"""The decoder, on captures of real engines and on streams whose arrival times are given."""

import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.loadgen.reply import Reply
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.stream import ChunkTemplate
from infersweep.loadgen.verdict import buffered_streams
from tests.loadgen.scripted import END, HEAD, chunk, delta, event, plain, stream, text, usage

CAPTURES = {path.stem: path.read_bytes() for path in sorted(Path(__file__).with_name("streams").glob("*.http"))}
HELLO = "Hello! How can I help you today?"
# text, prompt tokens, output tokens, chunks from the first text on
GOOD = {
    "llamacpp-chat": (HELLO, 33, 10, 9),
    "llamacpp-chat-ignore-eos": (HELLO, 33, 24, 24),
    "llamacpp-completions": (" Paris. Paris is the largest city in", 5, 8, 8),
    "llamacpp-completions-multibyte": ("🦙🦙🦙", 18, 9, 3),
    "llamacpp-completions-no-usage": (" three, four", 4, 3, 3),
    "llamacpp-completions-token-ids": (" Paris. Paris is", 5, 4, 4),
    "llamacpp-error-unknown-model": (",", 1, 1, 1),
    "transformers-chat": (HELLO, 33, 10, 9),
    "transformers-completions": (" Paris. Paris is a major city in", 5, 8, 8),
    "transformers-completions-multibyte": ("🦙🦙🦙", 18, 9, 3),
    "transformers-completions-no-usage": (" three, four", None, None, 3),
    "vllm-chat": (HELLO, 33, 10, 9),
    "vllm-chat-ignore-eos": (HELLO, 33, 24, 24),
    "vllm-completions": (" Paris. Paris is a city known for", 5, 8, 8),
    "vllm-completions-multibyte": ("🦙🦙🦙", 18, 9, 7),
    "vllm-completions-no-usage": (" three, four", None, None, 3),
    "vllm-completions-token-ids": (" Paris. Paris is", 5, 4, 4),
}
BAD = {
    "llamacpp-error-bad-token-id": ("http_status", "HTTP 400: Prompt contains invalid tokens"),
    "llamacpp-error-invalid-utf8": ("http_status", "HTTP 500: "),
    "llamacpp-error-prompt-too-long": ("http_status", "HTTP 400: request (9001 tokens) exceeds"),
    "llamacpp-error-server-killed": ("cut_stream", "closed in mid-stream"),
    "transformers-error-ignore-eos": ("http_status", "HTTP 422: Unexpected fields"),
    "transformers-error-prompt-too-long": ("http_status", "HTTP 400: The prompt has 9001 tokens"),
    "transformers-error-token-ids": ("http_status", "HTTP 400: "),
    "transformers-error-unknown-model": ("http_status", "HTTP 400: "),
    "vllm-error-bad-token-id": ("error_event", "Token id 999999"),
    "vllm-error-prompt-too-long": ("http_status", "HTTP 400: This model's maximum context length"),
    "vllm-error-unknown-model": ("http_status", "HTTP 404: The model `nope` does not exist"),
    "vllm-error-worker-killed": ("error_event", "EngineCore encountered an issue"),
}


def read(pieces, times=None, **options):
    """The outcome of a request sent at time 0, whose connection closes after these reads."""
    reply = Reply(RequestRecord(), keep_text=True, **options)
    for number, piece in enumerate(pieces):
        if piece and not reply.ended:
            reply.feed([piece], [times[number] if times else 1.0])
    if not reply.ended:
        reply.hang_up("closed")
    return reply.conclude()


def timed(*arrivals, **options):
    """Each arrival is a time and an event."""
    times, values = zip(*arrivals, strict=True)
    return read(stream(*values, "[DONE]"), [0.001, *times, 9, 9], **options)


def cut(data, cuts):
    return [data[start:stop] for start, stop in pairwise([0, *sorted(cuts), len(data)])]


def chunk_ends(data):
    return [found.end() for found in re.finditer(rb"\r\n\r\n|\n\n\r\n", data)]


def test_every_capture_is_accounted_for():
    assert set(CAPTURES) == set(GOOD) | set(BAD)


@pytest.mark.parametrize("name", GOOD)
def test_reads_real_streams(name):
    said, *counts = GOOD[name]
    outcome = read([CAPTURES[name]])
    assert outcome.ok
    assert outcome.text == said or ("ignore-eos" in name and outcome.text.startswith(said))
    assert [outcome.prompt_tokens, outcome.output_tokens, 1 + len(outcome.gaps_s)] == counts


@pytest.mark.parametrize("name", BAD)
def test_real_failures_keep_the_servers_words(name):
    outcome = read([CAPTURES[name]])
    assert (outcome.cause, outcome.error[: len(BAD[name][1])]) == BAD[name]


@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_reads_the_same_chunk_by_chunk_and_byte_by_byte(name):
    data = CAPTURES[name]
    assert read(cut(data, chunk_ends(data))) == read(cut(data, range(len(data)))) == read([data])


@given(st.sampled_from(sorted(CAPTURES)), st.data())
def test_a_capture_reads_the_same_wherever_it_is_cut(name, choose):
    data = CAPTURES[name]
    cuts = choose.draw(st.lists(st.integers(0, len(data)) | st.sampled_from(chunk_ends(data)), max_size=12))
    assert read(cut(data, cuts)) == read([data])


@given(st.sampled_from(sorted(GOOD)), st.data())
def test_a_stream_that_breaks_off_never_succeeds(name, choose):
    data = CAPTURES[name]
    whole_from = data.index(b"[DONE]\n\n") + 8 if b"[DONE]" in data else len(data)
    assert read([data[: choose.draw(st.integers(0, whole_from - 1))]]).cause in ("cut_stream", "connection")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["choices", "text", "delta", "usage", "completion_tokens", "tool_calls"]), inner
        )
    ),
    max_leaves=6,
)


@given(st.lists(st.binary(max_size=40) | st.binary(min_size=1, max_size=40).map(chunk) | JSON.map(event).map(chunk)))
def test_garbage_fails_the_request_and_raises_nothing(pieces):
    assert not read(pieces).ok
    assert not read([HEAD, *pieces]).ok


@given(st.lists(st.text(max_size=6), min_size=1, max_size=8), st.booleans(), st.data())
def test_the_template_changes_no_result_even_of_a_damaged_stream(texts, chat, choose):
    pieces = stream(*(delta(content=each) if chat else text(each) for each in texts), usage(len(texts)), "[DONE]")
    if choose.draw(st.booleans()):
        victim = bytearray(pieces[which := choose.draw(st.integers(1, len(texts)))])
        victim[choose.draw(st.integers(0, len(victim) - 1))] = choose.draw(st.sampled_from(b'"\\\n\r0x\xff'))
        pieces[which] = bytes(victim)
    times = list(range(1, len(pieces) + 1))
    with patch.object(ChunkTemplate, "of", return_value=None):
        in_full = read(pieces, times)
    assert read(pieces, times) == in_full
    in_a_backlog = Reply(RequestRecord(), keep_text=True)
    in_a_backlog.feed(pieces[:2], times[:2])
    in_a_backlog.feed(pieces[2:], times[2:])
    if not in_a_backlog.ended:
        in_a_backlog.hang_up("closed")
    assert replace(in_a_backlog.conclude(), error="") == replace(in_full, error="")


@pytest.mark.parametrize("name", ["vllm-completions", "vllm-chat", "llamacpp-chat", "transformers-completions"])
@pytest.mark.parametrize("in_one_read", [False, True])
def test_most_chunks_of_real_engines_take_the_short_cut(name, in_one_read):
    data = CAPTURES[name]
    with patch.object(Reply, "on_body", autospec=True, side_effect=Reply.on_body) as in_full:
        outcome = read([data] if in_one_read else cut(data, chunk_ends(data)))
    assert in_full.call_count < len(re.findall(b"data: ", data)) - len(outcome.gaps_s) / 2


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_ttft_is_the_first_text_of_any_kind(field):
    outcome = timed(
        (0.005, delta(role="assistant", content="")),
        (0.2, delta(**{field: "Hm"})),
        (3.0, delta(content="Yes")),
        (3.5, usage(2)),
    )
    assert (outcome.ttft_s, outcome.e2el_s, outcome.tpot_s, outcome.corrected_tpot_s) == (0.2, 3.0, 2.8, 2.8)


def test_a_tool_call_is_text():
    assert timed((0.3, delta(tool_calls=[{"function": {"name": "ls", "arguments": None}}]))).ttft_s == 0.3


def test_a_comment_starts_no_clock():
    pieces = [HEAD, chunk(b": ping\r\n\r\n"), chunk(event(text("é", "length")).replace(b"\n", b"\r\n")), END]
    outcome = read(pieces, [0.1, 0.2, 5, 5])
    assert (outcome.ok, outcome.ttft_s, outcome.text) == (True, 5, "é")


def test_tokens_without_text_have_no_ttft():
    outcome = timed((1, text("")), (2, text("", "length")), (2, usage(2)))
    assert (outcome.ok, outcome.ttft_s, outcome.tpot_s, outcome.e2el_s) == (True, None, None, 2)


def test_a_reply_in_one_chunk_has_no_tpot():
    assert timed((1, text("a b c", "length")), (1, usage(3))).tpot_s is None


def test_tpot_is_corrected_by_the_usage_of_each_chunk():
    outcome = timed(
        (1.0, text("x", usage={"completion_tokens": 20})), (1.8, text("y", usage={"completion_tokens": 100}))
    )
    assert (outcome.tpot_s, outcome.corrected_tpot_s) == pytest.approx((0.8 / 99, 0.010))
    assert not outcome.first_tokens_estimated


def test_tpot_is_corrected_by_the_share_of_text_where_usage_comes_once():
    outcome = timed(*((1 + n / 5, text(" word" * 20)) for n in range(5)), (1.8, usage(100)))
    assert outcome.corrected_tpot_s == pytest.approx(0.010)
    assert outcome.first_tokens_estimated


def test_tokens_held_back_before_the_first_text_are_counted_with_it():
    data = CAPTURES["vllm-completions-multibyte"]
    outcome = read(cut(data, chunk_ends(data)), range(20))
    assert (outcome.ttft_s, outcome.corrected_tpot_s, outcome.tpot_s) == (3, 1, 6 / 8)


@pytest.mark.parametrize(("tokens", "e2el_s"), [(2, 2), (3, 5)])
def test_an_empty_closing_chunk_counts_only_if_it_held_a_token(tokens, e2el_s):
    outcome = timed((1, text("a")), (2, text("b")), (5, text("", "length")), (6, usage(tokens)))
    assert (outcome.e2el_s, list(outcome.gaps_s)) == (e2el_s, [1])


@pytest.mark.parametrize(
    ("finish", "forced", "cause"),
    [("stop", True, "short_output"), ("length", False, "short_output"), ("stop", False, None)],
)
def test_fewer_tokens_than_asked(finish, forced, cause):
    assert timed((1, text("a", finish)), (1, usage(10)), max_tokens=1024, forced=forced).cause == cause


BODY = event(text("a", "length")) + event(usage(1))


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        ([b"HTTP/1.0 200 OK\r\n\r\n", BODY], None),
        ([b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(BODY), BODY], None),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", HEAD, b"%x;note=1\r\n%b\r\n" % (len(BODY), BODY), END], None),
        ([HEAD, chunk(b"event: ping\ndata: 12\n\ndata:\n\n" + BODY), END], None),
        ([HEAD, chunk(b'data: {"choices":[{"text":"\xff\\ud83d","logprobs":NaN}]}\n\n' + BODY), END], None),
        ([HEAD, chunk(BODY + event("[DONE]"))], None),
        ([b"HTTP/1.0 200 OK\r\n\r\n", event(text("a"))], "cut_stream"),
        (stream(text("a")), "cut_stream"),
        (stream("[DONE]"), "short_output"),
        (stream(text("a"), "not json", "[DONE]"), "malformed_stream"),
        (plain(200, '{"choices": [{"text": "not streamed"}]}'), "malformed_stream"),
        ([b"SSH-2.0-OpenSSH\r\n"], "malformed_stream"),
        (stream(text("a"), {"object": "error", "message": "no"}, "[DONE]"), "error_event"),
        (stream(text("a", "abort"), "[DONE]"), "error_event"),
        ([HEAD, chunk(b"event: error\ndata: no\n\n"), END], "error_event"),
        (plain(302, ""), "http_status"),
        ([], "connection"),
    ],
)
def test_framings_and_faults(pieces, cause):
    assert read(pieces).cause == cause


def test_an_empty_choice_after_the_finish_is_no_token():
    counted = text("", usage={"completion_tokens": 8})
    outcome = timed((1, text("a b c d")), (2, text(" e f g h", "length")), (5, counted))
    assert (outcome.e2el_s, list(outcome.gaps_s), outcome.output_tokens) == (2, [1], 8)


@pytest.mark.parametrize("ping", [b": ping\n\n", b"data:\n\n", b"data: {}\n\n", event({"choices": []})])
def test_a_keep_alive_of_any_kind_is_no_progress(ping):
    reply = Reply(RequestRecord())
    reply.feed([HEAD, chunk(event(text("a"))), chunk(ping)], [1, 2, 3])
    assert (reply.record.ok, reply.event_at, reply.heard_at) == (True, 2, 3)


@pytest.mark.parametrize(("head_at", "burst_at", "buffered"), [(0.5, 0.5, True), (0.001, 0.5, False), (0.001, 9, True)])
def test_a_burst_is_a_proxys_if_the_head_came_with_it_or_the_wait_was_long(head_at, burst_at, buffered):
    head, *rest = stream(*[text(" a")] * 32, usage(32), "[DONE]")
    assert bool(buffered_streams([read([head, b"".join(rest)], [head_at, burst_at])])) == buffered


def test_chunks_in_named_events_and_counts_written_as_floats():
    events = [text("a"), text("b", "length"), usage(2.0), "[DONE]"]
    outcome = read([HEAD, *(chunk(b"event: completion\n" + event(each)) for each in events), END], range(6))
    assert (outcome.ok, outcome.text, outcome.tpot_s, repr(outcome.output_tokens)) == (True, "ab", 1, "2")
