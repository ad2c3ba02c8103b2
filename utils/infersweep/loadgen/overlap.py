"""How much of a file's prompts a prefix cache may rightly hold: what they share with each other."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

_ID_BYTES = array("q").itemsize
_MAX_BYTES_A_TOKEN = 6  # of ordinary text, on average
_DENSER = 2  # shared text, such as a table, may have this many times the tokens a byte of the rest


@dataclass(frozen=True)
class Shared:
    """What a mean prompt has in common with those sent before it."""

    tokens: int = 0
    share: float = 0.0  # of its length, besides those
    fewest_tokens: float = 0.0  # that it can have in all, for where we have no count


@dataclass
class Overlap:
    _prompts: list[bytes] = field(default_factory=list)
    _warmups: list[bytes] = field(default_factory=list)
    _in_text: bool = False
    _unknown: bool = False

    def add(self, fields: Mapping[str, Any], warmup: bool, follows: bool = False) -> None:
        """Take a request's `prompt` or `messages`. One that follows another holds a reply that is not written yet."""
        self._unknown |= follows
        prompt = fields.get("prompt")
        if prompt is None:
            texts = [_text_of(message) for message in fields["messages"]]
            self._unknown |= None in texts
            prompt = "\n".join(filter(None, texts))
        self._in_text |= isinstance(prompt, str)
        packed = prompt.encode() if isinstance(prompt, str) else array("q", prompt).tobytes()
        (self._warmups if warmup else self._prompts).append(packed)

    def shared(self) -> Shared | None:
        """None where prompts hold pictures, tool calls or replies, whose tokens we cannot weigh."""
        if self._unknown or not (size := sum(map(len, self._prompts))):
            return None
        share = (_repeated(self._prompts + self._warmups) - _repeated(self._warmups)) / size
        if not self._in_text:
            return Shared(share=share, fewest_tokens=size / len(self._prompts) / _ID_BYTES)
        dense_share = _DENSER * share / (1 + (_DENSER - 1) * share)
        return Shared(share=dense_share, fewest_tokens=size / len(self._prompts) / _MAX_BYTES_A_TOKEN)


def _text_of(message: Mapping[str, Any]) -> str | None:
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        content = "".join(str(part["text"]) for part in content)
    return content if isinstance(content, str) and not message.get("tool_calls") else None


def _repeated(prompts: list[bytes]) -> int:
    """The bytes that lie in a prefix of an earlier prompt, which is the same in whatever order they are sent."""
    total = 0
    for one, other in pairwise(sorted(prompts)):
        size = min(len(one), len(other))
        differs = np.frombuffer(one, np.uint8, size) != np.frombuffer(other, np.uint8, size)
        total += int(differs.argmax()) if differs.any() else size
    return total
