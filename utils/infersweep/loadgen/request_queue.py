"""Request bodies, made before the clock starts and kept in a file, so that a long run needs little memory."""

import os
import re
import tempfile
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import orjson

from infersweep.core.errors import InfersweepError
from infersweep.loadgen.client import StreamRequest
from infersweep.loadgen.host import ROOM_ADVICE
from infersweep.loadgen.request_record import RequestRecord

_TEXTS_KEPT = 64  # about so many replies are read, to check the server's count
_LETTERS, _LONGEST_COMMON_WORD = re.compile(r"\w+"), 7
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def request_body(model: str, prompt: Mapping[str, Any], max_tokens: int, extra: Mapping[str, Any]) -> bytes:
    """`prompt` is `{"prompt": text or ids}` or `{"messages": [...]}`. An extra field that is None is left out.

    Leaving out `max_completion_tokens`, which transformers refuses, puts a chat's limit under the older name.
    """
    newer_name = "messages" in prompt and extra.get("max_completion_tokens", max_tokens) is not None
    body = {
        "model": model,
        **prompt,
        "temperature": 0.0,
        "max_completion_tokens" if newer_name else "max_tokens": max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
        **extra,
    }
    kept = {name: value for name, value in body.items() if value is not None}
    return orjson.dumps(kept, option=orjson.OPT_SERIALIZE_NUMPY)


def next_turn(previous: bytes, reply: str, turn: bytes) -> bytes:
    """Put a conversation so far, with the model's own last reply, before the messages that a turn adds."""
    body, said = orjson.loads(turn), {"role": "assistant", "content": reply.encode(errors="replace").decode()}
    return orjson.dumps(body | {"messages": [*orjson.loads(previous)["messages"], said, *body["messages"]]})


def scratch_file() -> int:
    """The descriptor of a file with no name, which goes when the last process closes it."""
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


@dataclass
class RequestQueue:
    """A list of requests. Any process that inherits `fd` can read them."""

    forced: bool
    open_ended: bool = False  # the run will end before the queue does
    followers: set[int] = field(default_factory=set)  # the requests that go on from the one before them
    fd: int = field(default_factory=scratch_file)
    input_lens: list[int | None] = field(default_factory=list)  # by our count; None without a tokenizer
    max_tokens: list[int] = field(default_factory=list)
    _ends: "array[int]" = field(default_factory=lambda: array("q", [0]))

    def __len__(self) -> int:
        return len(self.max_tokens)

    def __getitem__(self, index: int) -> StreamRequest:
        # The golden ratio spreads the sample evenly, and in step with no rotation among servers.
        share = _TEXTS_KEPT / (_TEXTS_KEPT + 4 * index if self.open_ended else len(self))
        keep_text = index * _GOLDEN_RATIO % 1 < share or index + 1 in self.followers
        return StreamRequest(self.body(index), self.max_tokens[index], self.forced, index, keep_text=keep_text)

    def body(self, index: int) -> bytes:
        start, end = self._ends[index], self._ends[index + 1]
        return os.pread(self.fd, end - start, start)

    def extend(self, input_lens: Sequence[int], max_tokens: Sequence[int]) -> None:
        """Add requests of which nothing is stored but their lengths."""
        self._ends.extend([self._ends[-1]] * len(max_tokens))
        self.input_lens += input_lens
        self.max_tokens += max_tokens

    def append(self, body: bytes, input_len: int | None, max_tokens: int) -> None:
        written = 0
        try:
            while written < len(body):  # a write to a full disk is short, and only the next one says why
                written += os.write(self.fd, body[written:])
        except OSError as error:
            raise InfersweepError(f"{tempfile.gettempdir()}: {error.strerror}; {ROOM_ADVICE}") from None
        self._ends.append(self._ends[-1] + written)
        self.input_lens.append(input_len)
        self.max_tokens.append(max_tokens)

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1

    __del__ = close


@dataclass(frozen=True)
class Batch:
    """Requests to send under one clock."""

    queue: RequestQueue
    starts: Sequence[int]  # those that follow no other, in the order in which they leave
    arrivals_s: Sequence[float] | None  # when each of those is due; None is a closed loop


def keep_prompts_out(records: Sequence[RequestRecord], queue: RequestQueue) -> None:
    """Cut each error where it begins to quote its request, as a server's may."""
    for record in (each for each in records if each.status and each.error and not each.unfinished):
        first = record.index
        while first in queue.followers:
            first -= 1
        bodies = (orjson.loads(queue.body(index)) for index in range(first, record.index + 1))
        said = " ".join(_LETTERS.findall(str([body.get("prompt") or body.get("messages") for body in bodies])))
        words = list(_LETTERS.finditer(record.error))
        quotes = (one for one, two in pairwise(words) if len(pair := f"{one[0]} {two[0]}") > 5 and pair in said)
        long_words = (word for word in words if len(word[0]) > _LONGEST_COMMON_WORD and word[0] in said)
        if starts := [word.start() for word in (*quotes, *long_words)]:
            record.error = f"{record.error[: min(starts)]}..."
