"""What became of one request. Times are `time.monotonic()` seconds, which all processes of a host share."""

from array import array
from dataclasses import dataclass, field
from enum import StrEnum


class Cause(StrEnum):
    """Why a request failed."""

    HTTP_STATUS = "http_status"
    CONNECTION = "connection"
    CUT_STREAM = "cut_stream"
    ERROR_EVENT = "error_event"
    MALFORMED_STREAM = "malformed_stream"
    SHORT_OUTPUT = "short_output"
    BAD_IMAGES = "bad_images"  # too few or too many, of another size, or none that can be decoded
    STALL = "stall"
    ABANDONED = "abandoned"  # the run ended first


@dataclass(slots=True)
class RequestRecord:
    """Whatever was not observed is None."""

    index: int = 0
    started: float = 0.0  # latencies run from here: the send, or in an open loop the moment it was due
    sent: float = 0.0
    ended: float = 0.0
    queue_s: float = 0.0  # due, but held back by the limit on concurrency
    send_lag_s: float = 0.0  # free to leave, but the client was busy
    read_lag_s: float | None = None  # from the first text's arrival until the client saw it
    responded: float | None = None  # the response's head had arrived
    first_text: float | None = None
    last_token: float | None = None
    gaps_s: "array[float]" = field(default_factory=lambda: array("d"))  # between chunks, from the first text on
    text_chunks: int = 0
    empty_chunks: int = 0  # that neither open nor close the stream: a special token, or part of a character
    repacked: bool = False  # many events came in one HTTP chunk, where an engine writes one
    model: str | None = None  # as the reply names it
    prompt_tokens: int | None = None  # this and the next two are the server's counts
    output_tokens: int | None = None
    cached_tokens: int | None = None
    first_tokens: int | None = None  # how many tokens had come with the first text
    first_tokens_estimated: bool = False
    status: int | None = None
    cause: Cause | None = None
    error: str = ""
    text: str | None = None  # kept only where asked

    @property
    def ok(self) -> bool:
        return self.cause is None

    @property
    def unfinished(self) -> bool:
        return self.cause is Cause.ABANDONED

    @property
    def chunks_with_first(self) -> int:
        """The further chunks that were read together with the first text."""
        return next((place for place, gap_s in enumerate(self.gaps_s) if gap_s), len(self.gaps_s))

    @property
    def ttft_s(self) -> float | None:
        return None if self.first_text is None else self.first_text - self.started

    @property
    def e2el_s(self) -> float | None:
        return None if self.last_token is None else self.last_token - self.started

    @property
    def tpot_s(self) -> float | None:
        """InferenceX's and vLLM's definition, which takes the first chunk for one token."""
        return self._time_per_token_after(1)

    @property
    def corrected_tpot_s(self) -> float | None:
        """The one that is published."""
        return self._time_per_token_after(self.first_tokens or 1)

    def _time_per_token_after(self, tokens: int) -> float | None:
        if self.first_text is None or self.last_token is None or self.output_tokens is None:
            return None
        if self.output_tokens <= tokens or (not self.gaps_s and self.last_token == self.first_text):
            return None  # a reply in one chunk shows no pace
        return (self.last_token - self.first_text) / (self.output_tokens - tokens)
