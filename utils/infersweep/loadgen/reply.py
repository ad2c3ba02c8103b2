"""Reading one streamed completion: HTTP framing, then events, then what they say."""

import json
import re
import sys
from operator import sub
from time import monotonic
from typing import Any

from httptools import HttpParserCallbackError, HttpParserError, HttpParserUpgrade, HttpResponseParser
from orjson import JSONDecodeError, loads

from infersweep.core import limits
from infersweep.core.stats import finite
from infersweep.loadgen.request_record import Cause, RequestRecord
from infersweep.loadgen.stream import ChunkTemplate, EventDecoder, EventTooLargeError, cut_into_chunks

_EXCERPT_BYTES = 4096
_MAX_FRAMING_BYTES = limits.MIB  # of a head or a trailer, which the HTTP parser would gather without end
_MAX_CHUNKS_A_TOKEN, _SPARE_CHUNKS = 10, 100_000  # past these a server is not going to stop
_COMPLETION_DATA = re.compile(rb'"(?:choices|usage|error)"\s*:|^\[DONE\]')  # counts in an event of any type
_REPACKED_EVENTS = 8
_FAILED_FINISHES = ("error", "abort")


class Reply:
    """Fed the bytes of a response with their arrival times, it fills in a RequestRecord. No bytes make it raise.

    The `on_*` methods are the HTTP parser's callbacks.
    """

    def __init__(
        self, record: RequestRecord, max_tokens: int = 0, forced: bool = False, keep_text: bool = False
    ) -> None:
        self.record = record
        self.ended = False  # nothing more can be read
        self.reusable = False  # the connection may carry another request
        self.heard_at = self.event_at = record.sent
        self.began = False
        self._max_tokens, self._forced = max_tokens, forced
        self._parser = HttpResponseParser(self)
        self._decoder = EventDecoder()
        self._template: ChunkTemplate | None = None
        self._plain: tuple[bytes, str] | None = None  # the last piece of body, if it said nothing but some text
        self.chunked = self._sized = False
        self._framing_bytes = 0  # since the last piece of body
        self._excerpt: bytes | None = b""  # the start of a body that has shown no event
        self._texts: list[str] | None = [] if keep_text else None
        self._done = False
        self._finish_reason: object = None
        self._last_chunk_at = 0.0  # from the first text on
        self._silent_chunk_at: float | None = None  # the latest chunk that was not taken for a token
        self._leading_chunks = self._later_empty_chunks = self._first_characters = self._characters = 0

    @property
    def decided(self) -> bool:
        """The stream has said its last word, though the response may not have ended."""
        return self._done or not self.record.ok

    def start_clock(self) -> None:
        if not self.record.sent:
            self.record.started = self.record.sent = self.heard_at = self.event_at = monotonic()

    def feed(self, reads: list[bytes], times: list[float]) -> None:
        """Take what was read from the connection, and when each read arrived."""
        reads, times = cut_into_chunks(reads, times, self._template)
        place = 0
        while place < len(reads) and not self.ended:
            if self._template and (texts := self._template.leading_texts(reads[place:])):
                self._on_later_texts(texts, times[place : place + len(texts)])
                place += len(texts)
            if place < len(reads) and reads[place]:
                self.heard_at = times[place]
                self._parse(reads[place])
            place += 1
        if self._framing_bytes > _MAX_FRAMING_BYTES:
            self._refuse(f"the response has over {_MAX_FRAMING_BYTES // limits.MIB} MiB of headers")
        if self._max_tokens and len(self.record.gaps_s) > _MAX_CHUNKS_A_TOKEN * self._max_tokens + _SPARE_CHUNKS:
            self._refuse(f"the stream runs on far past its limit of {self._max_tokens} tokens")

    def _refuse(self, why: str) -> None:
        """Read no further."""
        self._fail(Cause.MALFORMED_STREAM, why)
        self.ended, self.reusable = True, False

    def _parse(self, data: bytes) -> None:
        self._template, self._plain = None, None
        self._framing_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if isinstance(error, HttpParserCallbackError) and not isinstance(error.__context__, Exception | None):
                raise error.__context__ from None  # a signal's, which the parser wrapped
            if not self.ended:
                self._fail(Cause.MALFORMED_STREAM, f"not HTTP ({error}): {_quote(data)}")
            self.ended, self.reusable = True, False
        self.ended |= self._done and not (self.chunked or self._sized)  # else only a hang-up would end it
        if self._plain and self.chunked and data.endswith(self._plain[0] + b"\r\n"):  # we stand between chunks
            self._template = ChunkTemplate.of(*self._plain)

    def hang_up(self, why: str) -> None:
        """The connection closed or broke."""
        if self.record.status is None:
            self._fail(Cause.CONNECTION, why)
        elif (self.chunked or self._sized) and not self._done:
            self._fail(Cause.CUT_STREAM, f"{why} in mid-stream")

    def give_up(self, cause: Cause, why: str) -> None:
        if not self._done:
            self._fail(cause, why)

    def conclude(self) -> RequestRecord:
        """Judge the reply as a whole."""
        del self._parser  # it refers back to us, and the garbage collector is off under load
        record = self.record
        if record.cause is Cause.HTTP_STATUS:
            record.error = f"HTTP {record.status}: {_server_message(self._excerpt or b'')}".removesuffix(": ")
        elif self._excerpt and not self._excerpt.lstrip().startswith((b":", b"data")):
            self._fail(Cause.MALFORMED_STREAM, f"not an event stream: {_quote(self._excerpt)}")
        elif not self._done and self._finish_reason is None:
            self._fail(Cause.CUT_STREAM, "the stream ended with neither a finish reason nor [DONE]")
        self._judge_length()
        self._place_tokens()
        record.text = None if self._texts is None else "".join(self._texts)
        return record

    def on_message_begin(self) -> None:
        self.began = True

    def on_header(self, name: bytes, value: bytes) -> None:
        self.chunked |= name.lower() == b"transfer-encoding" and value.lower().strip() == b"chunked"
        self._sized |= name.lower() == b"content-length"

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200 and self.record.status is None:  # a 1xx is followed by the real response
            self.record.status, self.record.responded = status, self.heard_at
            if status != 200:
                self._fail(Cause.HTTP_STATUS, "")

    def on_message_complete(self) -> None:
        if self.record.status is not None:
            self.ended, self.reusable = True, self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        if self._excerpt is not None:
            self._excerpt = (self._excerpt + piece)[:_EXCERPT_BYTES]
        self._plain, self._framing_bytes = None, 0
        if self._done or self.record.cause:
            return
        whole = self._decoder.between_events
        try:
            events = self._decoder.feed(piece)
            self.record.repacked |= self.chunked and len(events) >= _REPACKED_EVENTS
            for kind, data in events:
                text = self._on_event(kind, data)
                self._plain = (piece, text) if text and whole else None
        except EventTooLargeError:
            self._refuse(f"an event is over {limits.STREAM_EVENT_BYTES // limits.MIB} MiB")

    def _on_event(self, kind: bytes, data: bytes) -> str | None:
        """Gives the event's text, if that is all it said."""
        self._excerpt = None
        if kind == b"error" and not self._done:
            self._fail(Cause.ERROR_EVENT, _server_message(data))
        if self._done or not (kind in (b"", b"message") or _COMPLETION_DATA.search(data)):
            return None
        try:
            event = self._read_json(data)
            if self._done or event.get("choices") or event.get("usage"):  # any other event is a keep-alive
                self.event_at = self.heard_at
            text = self._on_chunk(event["choices"][0], event) if event.get("choices") else None
            if event.get("error") or event.get("object") == "error":
                self._fail(Cause.ERROR_EVENT, _server_message(data))
            elif event.get("usage"):
                self._on_usage(event["usage"])
            elif self._finish_reason is None:
                return text
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            self._fail(Cause.MALFORMED_STREAM, f"an event is no completion chunk: {_quote(data)}")
        return None

    def _read_json(self, data: bytes) -> Any:
        try:
            return loads(data)
        except JSONDecodeError:
            text = data.decode(errors="replace").strip()
        self._done = text == "[DONE]"
        return {} if self._done or not text else json.loads(text)  # it takes NaN and half a surrogate pair

    def _on_chunk(self, choice: dict[str, Any], event: dict[str, Any]) -> str:
        text = str(choice.get("text") or _delta_text(choice.get("delta")))
        if (finish := choice.get("finish_reason")) in _FAILED_FINISHES:
            self._fail(Cause.ERROR_EVENT, f'the server finished the request with "{finish}"')
        if self._finish_reason and not text:  # some gateways send their usage with an empty choice
            return text
        self._finish_reason = finish or self._finish_reason
        if self.record.first_text is not None and (text or not finish):
            self._on_later_texts([text], [self.heard_at])
        elif text:
            self._on_first_text(text, event)
        else:
            self._silent_chunk_at = self.heard_at
            self._leading_chunks += not finish and "role" not in (choice.get("delta") or ())
        return text

    def _on_first_text(self, text: str, event: dict[str, Any]) -> None:
        self.record.first_text = self._last_chunk_at = self.heard_at
        self.record.first_tokens = _count((event.get("usage") or {}).get("completion_tokens")) or None
        self.record.model = sys.intern(model[:200]) if isinstance(model := event.get("model"), str) else None
        self._first_characters = self._characters = len(text)
        if self._texts is not None:
            self._texts.append(text)

    def _on_later_texts(self, texts: list[str], times: list[float]) -> None:
        """A text is empty where its token was part of a character, or a special one."""
        self.record.gaps_s.extend(map(sub, times, [self._last_chunk_at, *times]))
        self._last_chunk_at = self.event_at = self.heard_at = times[-1]
        self._characters += sum(map(len, texts))
        self._later_empty_chunks += texts.count("")
        if self._texts is not None:
            self._texts += texts

    def _on_usage(self, usage: dict[str, Any]) -> None:
        record = self.record
        if (tokens := _count(usage.get("completion_tokens"))) is not None:
            record.output_tokens = tokens
        if (tokens := _count(usage.get("prompt_tokens"))) is not None:
            record.prompt_tokens = tokens
        if (tokens := _count((usage.get("prompt_tokens_details") or {}).get("cached_tokens"))) is not None:
            record.cached_tokens = tokens

    def _judge_length(self) -> None:
        tokens = self.record.output_tokens
        if tokens == 0 or (self.record.first_text is None and self._silent_chunk_at is None):
            self._fail(Cause.SHORT_OUTPUT, "the stream held no token")
        elif tokens is not None and tokens < self._max_tokens and (self._forced or self._finish_reason == "length"):
            self._fail(Cause.SHORT_OUTPUT, f"{tokens} of {self._max_tokens} tokens (finish: {self._finish_reason})")

    def _place_tokens(self) -> None:
        """Work out when the last token came, and how many came with the first text."""
        record, tokens = self.record, self.record.output_tokens
        if record.first_text is None:
            record.last_token = self._silent_chunk_at
            return
        later_chunks = len(record.gaps_s)
        chunks = self._leading_chunks + 1 + later_chunks
        record.empty_chunks = self._leading_chunks + self._later_empty_chunks
        record.text_chunks = chunks - record.empty_chunks
        # Some engines close with an empty chunk of its own; in others that chunk carries the last token.
        unplaced = tokens is not None and tokens > chunks
        record.last_token = max(self._last_chunk_at, (self._silent_chunk_at or 0) if unplaced else 0)
        if not tokens:
            return
        if record.first_tokens is None:
            first = self._leading_chunks + 1
            if tokens > chunks + (record.last_token > self._last_chunk_at):
                # Where most tokens have no text, as those of random weights may not, characters count nothing.
                share = self._first_characters / self._characters if self._characters >= tokens else first / chunks
                first, record.first_tokens_estimated = round(tokens * share), True
            record.first_tokens = max(1, min(first, tokens - later_chunks))
        if (merged := record.chunks_with_first) < later_chunks:
            record.first_tokens += max(0, tokens - record.first_tokens) * merged // later_chunks

    def _fail(self, cause: Cause, error: str) -> None:
        if self.record.ok:
            self.record.cause, self.record.error = cause, error


def _delta_text(delta: dict[str, Any] | None) -> str:
    """Generated text of any kind: the answer, reasoning or a tool call."""
    if not delta:
        return ""
    if text := delta.get("content") or delta.get("reasoning") or delta.get("reasoning_content") or delta.get("refusal"):
        return str(text)
    functions = (call.get("function") or {} for call in delta.get("tool_calls") or ())
    return "".join((function.get("name") or "") + (function.get("arguments") or "") for function in functions)


def _count(value: object) -> int | None:
    number = finite(value)
    return int(number) if number is not None and number.is_integer() and 0 <= number < 1 << 40 else None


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
