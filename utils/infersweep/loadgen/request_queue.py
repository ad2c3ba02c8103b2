"""Request bodies, made before the clock starts and kept in a file, so that a long run needs little memory."""

import os
import tempfile
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from infersweep.core.errors import InfersweepError
from infersweep.loadgen.client import StreamRequest
from infersweep.loadgen.host import ROOM_ADVICE

_TEXTS_KEPT = 64  # about so many replies are read, to check the server's count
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


def scratch_file() -> int:
    """The descriptor of a file with no name, which goes when the last process closes it."""
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


@dataclass
class RequestQueue:
    """A list of requests. Any process that inherits `fd` can read them."""

    forced: bool
    fd: int = field(default_factory=scratch_file)
    input_lens: list[int | None] = field(default_factory=list)  # by our count; None without a tokenizer
    max_tokens: list[int] = field(default_factory=list)
    _ends: "array[int]" = field(default_factory=lambda: array("q", [0]))

    def __len__(self) -> int:
        return len(self.max_tokens)

    def __getitem__(self, index: int) -> StreamRequest:
        start, end = self._ends[index], self._ends[index + 1]
        # The golden ratio spreads the sample evenly, and in step with no rotation among servers.
        sampled = index * _GOLDEN_RATIO % 1 < _TEXTS_KEPT / len(self)
        body = os.pread(self.fd, end - start, start)
        return StreamRequest(body, self.max_tokens[index], self.forced, index, keep_text=sampled)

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
