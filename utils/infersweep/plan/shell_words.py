"""What a shell script may mean by its words, found without running it. What cannot be known becomes `*`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

Variables = Mapping[str, Sequence[str]]  # every text that each may have

_COMMENT = re.compile(r"(?m)(^|\s)#(?![!{]).*")
_SUBSTITUTION = re.compile(r"\$\((?:[^()\n]|\([^()\n]*\))*\)")
_EXPANSION = r"\$\{(?:[^{}\n]|\{[^{}\n]*\})*\}|\$\w+"
_WORD = rf"(?:{_EXPANSION}|[\w./*+-])+"
_ASSIGNMENT = re.compile(rf"(?<![\w$-])([A-Za-z_]\w*)=({_WORD})?")
_LOOP = re.compile(r"\bfor +(\w+) +in +([^;\n]+)")
_WRITTEN = re.compile(rf"(?:(?<![<>-])>>?|\btee(?: -a)?) *({_WORD})")
# Only a function whose body is indented and closed as is usual. Any other counts as code that always runs.
_FUNCTION = re.compile(
    r"^(?:function +)?(?P<name>[\w-]+) *\(\) *(?:(?P<brace>\{)|\() *\n"
    r"(?P<body>(?:(?![\w-]+ *\(\)|(?(brace)\}|\))).*\n)*)[})] *$",
    re.MULTILINE,
)
_COMPUTED_CALL = re.compile(
    rf"(?:^|[;&|]|\b(?:then|else|do|eval)\b) *(\w{{3,}}(?:{_EXPANSION})\w*)(?= |;|$)", re.MULTILINE
)
_CALLED_VARIABLE = re.compile(r"(?:^|[;&|]|\b(?:then|else|do|eval)\b) *\$\{?(\w+)\}?(?= |;|$)", re.MULTILINE)
_PARAMETER = re.compile(r"\$\{?(\w*)(.*?)\}?", re.DOTALL)
_ANYTHING = frozenset("*")
_MAX_DEPTH = 20
_MAX_MEANINGS = 64


@dataclass(frozen=True)
class ShellText:
    words: frozenset[str]
    assigned: Variables
    written: frozenset[str]  # the words to which output is redirected
    calls: frozenset[str] = frozenset()  # the words that may name a function
    computed_calls: frozenset[str] = frozenset()  # and as patterns, the commands whose names hold a variable


def read_shell(text: str) -> dict[str, ShellText]:
    """Read each function by its name, and the rest under "". Quotes are dropped: a path may be in a quoted command."""
    code = re.sub(r"""["']""", "", _COMMENT.sub(r"\1", text))
    parts = defaultdict(str, {"": _FUNCTION.sub("", code)})
    for found in _FUNCTION.finditer(code):
        parts[found["name"]] += found["body"]
    return {name: _read_code(part) for name, part in parts.items()}


def _read_code(code: str) -> ShellText:
    outer = _SUBSTITUTION.sub("*", code)
    assigned = defaultdict(list)
    for name, value in _ASSIGNMENT.findall(outer):
        assigned[name].append(value)
    for name, values in _LOOP.findall(outer):
        assigned[name] += re.findall(_WORD, values)
    inner = " ".join(_SUBSTITUTION.findall(code))
    words = frozenset(re.findall(_WORD, f"{outer}\n{inner}"))
    calls, computed = frozenset(re.findall(r"[\w-]+", code)), {outline(each) for each in _COMPUTED_CALL.findall(code)}
    # Or a variable holds the name.
    computed |= {
        outline(text) for name in _CALLED_VARIABLE.findall(code) for text in assigned.get(name, ()) if "$" in text
    }
    return ShellText(
        words,
        dict(assigned),
        frozenset(_WRITTEN.findall(outer)),
        calls,
        frozenset(filter(re.compile(r"\w{3}").search, computed)),
    )


@lru_cache(maxsize=4096)
def _with_variables(words: frozenset[str]) -> list[str]:
    return sorted(word for word in words if "$" in word)


class Meanings:
    """The patterns that words may expand to, given every text that each variable is assigned."""

    def __init__(self, texts: Iterable[ShellText], given: Mapping[str, str]) -> None:
        """A script hands its variables to those that it starts. The `given` ones are taken as they are."""
        self._assigned: dict[str, set[str]] = defaultdict(set)
        for text in texts:
            for name, values in text.assigned.items():
                self._assigned[name].update(values)
        self._assigned |= {name: {value} for name, value in given.items()}
        self._known: dict[str, frozenset[str]] = {}

    def _variable(self, name: str, depth: int) -> frozenset[str]:
        if name not in self._known:
            self._known[name] = _ANYTHING  # which is what it holds within its own value
            if name in self._assigned and depth < _MAX_DEPTH:
                texts = sorted(self._assigned[name])
                self._known[name] = frozenset(each for text in texts for each in self.of(text, depth + 1))
        return self._known[name]

    def _values(self, expansion: str, depth: int) -> frozenset[str]:
        name, operation = _PARAMETER.fullmatch(expansion).groups()  # type: ignore[union-attr]
        values = self._variable(name, depth)
        if default := re.fullmatch(r":?[-=+](.*)", operation, re.DOTALL):
            return values.union(self.of(default[1], depth + 1))
        if cut := re.fullmatch(r"%%([\w.-])\*", operation):
            return frozenset(value.partition(cut[1])[0] for value in values)
        return _ANYTHING if operation and not operation.startswith((":?", "?")) else values

    def of_all(self, words: frozenset[str]) -> frozenset[str]:
        """Expand the words that hold variables, in one order: where these refer to each other, the first decides."""
        return frozenset(each for word in _with_variables(words) for each in self.of(word))

    def of(self, word: str, depth: int = 0) -> list[str]:
        if "$" not in word:
            return [word]
        pieces = enumerate(re.split(f"({_EXPANSION})", word))
        choices = [self._values(piece, depth) if place % 2 else {piece} for place, piece in pieces]
        if math.prod(map(len, choices)) > _MAX_MEANINGS:
            choices = [_ANYTHING if len(each) > 1 else each for each in choices]
        return [re.sub(r"\*+", "*", "".join(parts)) for parts in product(*choices)]


def outline(word: str) -> str:
    """Give the pattern that a word fits whatever its variables hold."""
    return re.sub(r"\*+", "*", re.sub(_EXPANSION, "*", word))
