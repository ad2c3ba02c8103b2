"""Reading one streamed completion: HTTP framing, then events, then what they say."""

import json
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from orjson import JSONDecodeError, loads

from infersweep.core import limits
from infersweep.load.outcome import Cause, Outcome
from infersweep.load.sse import EventDecoder, EventTooLargeError

_EXCERPT_BYTES = 4096
_FAILED_FINISHES = ("error", "abort")


class Reply:
    """Fed the bytes of a response with their arrival times, it fills in an Outcome. No bytes make it raise.

    The `on_*` methods are the HTTP parser's callbacks.
    """

    def __init__(self, outcome: Outcome, max_tokens: int = 0, forced: bool = False, keep_text: bool = False) -> None:
        self.outcome = outcome
        self.ended = False  # nothing more can be read
        self.reusable = False  # the connection may carry another request
        self.heard_at = self.event_at = outcome.sent
        self.began = False
        self._max_tokens, self._forced = max_tokens, forced
        self._parser = HttpResponseParser(self)
        self._decoder = EventDecoder()
        self._framed = False  # the headers say how the body ends
        self._excerpt: bytes | None = b""  # the start of a body that has shown no event
        self._texts: list[str] | None = [] if keep_text else None
        self._done = False
        self._finish_reason: object = None
        self._last_chunk_at: float | None = None  # from the first text on
        self._silent_chunk_at: float | None = None  # the latest chunk that was not taken for a token
        self._leading_chunks = self._first_characters = self._characters = 0

    @property
    def decided(self) -> bool:
        """The stream has said its last word, though the response may not have ended."""
        return self._done or not self.outcome.ok

    def feed(self, data: bytes, at: float) -> None:
        self.heard_at = at
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if not self.ended:
                self._fail(Cause.MALFORMED_STREAM, f"not HTTP ({error}): {_quote(data)}")
            self.ended, self.reusable = True, False

    def hang_up(self, why: str) -> None:
        """The connection closed or broke."""
        if self.outcome.status is None:
            self._fail(Cause.CONNECTION, why)
        elif self._framed and not self._done:
            self._fail(Cause.CUT_STREAM, f"{why} in mid-stream")

    def give_up(self, cause: Cause, why: str) -> None:
        if not self._done:
            self._fail(cause, why)

    def conclude(self) -> Outcome:
        """Judge the reply as a whole."""
        del self._parser  # it refers back to us, and the garbage collector is off under load
        outcome = self.outcome
        if outcome.cause is Cause.HTTP_STATUS:
            outcome.error = f"HTTP {outcome.status}: {_server_message(self._excerpt or b'')}".removesuffix(": ")
        elif self._excerpt and not self._excerpt.lstrip().startswith((b":", b"data")):
            self._fail(Cause.MALFORMED_STREAM, f"not an event stream: {_quote(self._excerpt)}")
        elif not self._done and self._finish_reason is None:
            self._fail(Cause.CUT_STREAM, "the stream ended with neither a finish reason nor [DONE]")
        self._judge_length()
        self._place_tokens()
        outcome.text = None if self._texts is None else "".join(self._texts)
        return outcome

    def on_message_begin(self) -> None:
        self.began = True

    def on_header(self, name: bytes, _value: bytes) -> None:
        self._framed = self._framed or name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200 and self.outcome.status is None:  # a 1xx is followed by the real response
            self.outcome.status = status
            if status != 200:
                self._fail(Cause.HTTP_STATUS, "")

    def on_message_complete(self) -> None:
        if self.outcome.status is not None:
            self.ended, self.reusable = True, self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        if self._excerpt is not None:
            self._excerpt = (self._excerpt + piece)[:_EXCERPT_BYTES]
        if self._done or self.outcome.cause:
            return
        try:
            for kind, data in self._decoder.feed(piece):
                self._on_event(kind, data)
        except EventTooLargeError:
            self._fail(Cause.MALFORMED_STREAM, f"an event is over {limits.STREAM_EVENT_BYTES // limits.MIB} MiB")
            self.ended = True

    def _on_event(self, kind: bytes, data: bytes) -> None:
        self._excerpt = None
        if self._done:
            return
        if kind not in (b"", b"message"):
            if kind == b"error":
                self._fail(Cause.ERROR_EVENT, _server_message(data))
            return
        self.event_at = self.heard_at
        try:
            try:
                event = loads(data)
            except JSONDecodeError:
                event = self._read_leniently(data)
            if choices := event.get("choices"):
                self._on_chunk(choices[0], event)
            if event.get("error") or (not choices and event.get("object") == "error"):
                self._fail(Cause.ERROR_EVENT, _server_message(data))
            elif usage := event.get("usage"):
                self._on_usage(usage)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            self._fail(Cause.MALFORMED_STREAM, f"an event is no completion chunk: {_quote(data)}")

    def _read_leniently(self, data: bytes) -> Any:
        text = data.decode(errors="replace").strip()
        self._done = text == "[DONE]"
        return {} if self._done or not text else json.loads(text)  # it takes NaN and half a surrogate pair

    def _on_chunk(self, choice: dict[str, Any], event: dict[str, Any]) -> None:
        at = self.heard_at
        text = choice.get("text") or _delta_text(choice.get("delta"))
        if finish := choice.get("finish_reason"):
            self._finish_reason = finish
            if finish in _FAILED_FINISHES:
                self._fail(Cause.ERROR_EVENT, f'the server finished the request with "{finish}"')
        if self._last_chunk_at is not None and (text or not finish):  # without text, a token was held back or skipped
            self.outcome.gaps_s.append(at - self._last_chunk_at)
            self._last_chunk_at = at
        elif text:
            self.outcome.first_text = self._last_chunk_at = at
            self.outcome.first_tokens = _count((event.get("usage") or {}).get("completion_tokens")) or None
            self._first_characters = len(text)
        else:
            self._silent_chunk_at = at
            self._leading_chunks += not finish and "role" not in (choice.get("delta") or ())
        self._characters += len(text)
        if self._texts is not None:
            self._texts.append(str(text))

    def _on_usage(self, usage: dict[str, Any]) -> None:
        outcome = self.outcome
        if (tokens := _count(usage.get("completion_tokens"))) is not None:
            outcome.output_tokens = tokens
        if (tokens := _count(usage.get("prompt_tokens"))) is not None:
            outcome.prompt_tokens = tokens
        if (tokens := _count((usage.get("prompt_tokens_details") or {}).get("cached_tokens"))) is not None:
            outcome.cached_tokens = tokens

    def _judge_length(self) -> None:
        tokens = self.outcome.output_tokens
        if tokens == 0 or (self._last_chunk_at is None and self._silent_chunk_at is None):
            self._fail(Cause.SHORT_OUTPUT, "the stream held no token")
        elif tokens is not None and tokens < self._max_tokens and (self._forced or self._finish_reason == "length"):
            self._fail(Cause.SHORT_OUTPUT, f"{tokens} of {self._max_tokens} tokens (finish: {self._finish_reason})")

    def _place_tokens(self) -> None:
        """Work out when the last token came, and how many came with the first text."""
        outcome, tokens = self.outcome, self.outcome.output_tokens
        if self._last_chunk_at is None:
            outcome.last_token = self._silent_chunk_at
            return
        later_chunks = len(outcome.gaps_s)
        chunks = self._leading_chunks + 1 + later_chunks
        # Some engines close with an empty chunk of its own; in others that chunk carries the last token.
        unplaced = tokens is not None and tokens > chunks
        outcome.last_token = max(self._last_chunk_at, unplaced * (self._silent_chunk_at or 0))
        if outcome.first_tokens is None and tokens:
            if tokens <= chunks + (outcome.last_token > self._last_chunk_at):
                outcome.first_tokens = max(1, min(self._leading_chunks + 1, tokens - later_chunks))
            else:
                by_text = round(tokens * self._first_characters / self._characters)
                outcome.first_tokens = max(1, min(by_text, tokens - later_chunks))
                outcome.first_tokens_estimated = True

    def _fail(self, cause: Cause, error: str) -> None:
        if self.outcome.ok:
            self.outcome.cause, self.outcome.error = cause, error


def _delta_text(delta: dict[str, Any] | None) -> str:
    """Generated text of any kind: the answer, reasoning or a tool call."""
    if not delta:
        return ""
    if text := delta.get("content") or delta.get("reasoning") or delta.get("reasoning_content") or delta.get("refusal"):
        return str(text)
    functions = (call.get("function") or {} for call in delta.get("tool_calls") or ())
    return "".join((function.get("name") or "") + (function.get("arguments") or "") for function in functions)


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 40 else None


def _quote(data: bytes) -> str:
    return repr(data[:200].decode(errors="replace"))


def _server_message(body: bytes) -> str:
    """The sentence in an error body, in any of the shapes that engines use."""
    try:
        found = loads(body)
    except JSONDecodeError:
        found = body.decode(errors="replace")
    for key in ("error", "detail", "message"):
        if isinstance(found, dict):
            found = found.get(key) or found
    return " ".join(str(found).split())[:500]
