"""What an unquoted YAML value means.

YAML 1.1 reads `no` as false, `010` as 8, `1:30` as 90 and `3.10` as 3.1. Here the second and third, like dates, are
always the text as written. The others are doubtful, and the file's schema settles them.
"""

import math
import re
from dataclasses import dataclass

_CONSTANTS: dict[str, bool | None] = {"": None, "~": None} | {
    spelled: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelled in (word, word.title(), word.upper())
}
_WORDS = {
    spelled: word in ("yes", "on")
    for word in ("yes", "no", "on", "off")
    for spelled in (word, word.title(), word.upper())
}
# Longer runs of digits are ids or hashes, and would not fit the 64 bits of a stored integer.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}|-?[1-9][0-9]{0,2}(_[0-9]{3}){1,5}")
_OTHER_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]{1,15}|0b[01]{1,63}|[1-9](_?[0-9]){0,17})")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+][0-9]+)?")
_EXPONENT = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+")
_PADDED_LIKE_A_VERSION = re.compile(r"[1-9][0-9]*\.[0-9]*[1-9]0+")


@dataclass(frozen=True)
class Doubtful:
    """A value that reads as text and as something else."""

    text: str
    other: bool | int | float
    usually_text: bool = True

    @property
    def usual(self) -> str | bool | int | float:
        return self.text if self.usually_text else self.other

    def settled(self, types: set[str]) -> str | bool | int | float | None:
        """The reading that these JSON types ask for (none: anything goes), or None if only the writer can say."""
        if isinstance(self.other, bool):
            if not types or {"string", "boolean"} <= types:
                return None
            return self.other if "boolean" in types else self.text
        if not types:
            return None if _PADDED_LIKE_A_VERSION.fullmatch(self.text) else self.usual
        if types.isdisjoint(("number", "integer")):
            return self.usual
        if "string" in types and self.text != repr(self.other):
            return self.text
        whole = self.other == int(self.other) and abs(self.other) < 2**53
        return int(self.other) if whole and "number" not in types else self.other

    @property
    def advice(self) -> str:
        kind = "boolean" if isinstance(self.other, bool) else "number"
        return f'which could be text or a {kind}; write "{self.text}" in quotes, or {str(self.other).lower()}'


def read_scalar(text: str) -> object:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text in _WORDS:
        return Doubtful(text, _WORDS[text])
    if text[0] not in "0123456789+-.":
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _OTHER_INTEGER.fullmatch(text):
        return Doubtful(text, int(text, 0))
    decimal = _DECIMAL.fullmatch(text)
    if (decimal or _EXPONENT.fullmatch(text)) and math.isfinite(float(text)):
        return Doubtful(text, float(text), usually_text=not decimal)
    return text
