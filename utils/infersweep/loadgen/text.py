"""Random text of an exact number of tokens, without tokenizing most of it.

The vocabulary, in the order of its ids, is cut into short runs, and each run is decoded and counted once. Tokenizers
split at a space before a word, so the counts of runs that are joined by spaces add up. A text is a few random words
of one token each, which make it distinct and fill it to its length, around a stretch of consecutive runs.
"""

import re
from collections.abc import Callable
from functools import cache

import numpy as np

from infersweep.core.errors import InfersweepError
from infersweep.loadgen.tokenizer import Tokenizer

_RUN_IDS = 32
_MIN_WORDS = 6
_WORD_CANDIDATES = 1024
_FITTING_ROUNDS = 10
_PREFIX_END_CHARACTERS = 64
_CHECKED_TOKENS = 20_000  # are counted in full, to show that counts do add up
_UNPRINTABLE = re.compile("[\ufffd\x00-\x08\x0b-\x1f\x7f-\x9f]")  # parts of characters, and control codes


class _Phrasebook:
    """What is learned of a tokenizer once, for all points."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._ids = tokenizer.ordinary_ids
        self._runs: list[tuple[str, int] | None] = [None] * -(-len(self._ids) // _RUN_IDS)
        self._lead_tokens = tokenizer.count("a")
        self._words = self._single_token_words()

    def words(self, count: int, rng: np.random.Generator) -> list[str]:
        return [self._words[place] for place in rng.integers(len(self._words), size=max(0, count)).tolist()]

    def stretch(self, max_tokens: int, rng: np.random.Generator) -> tuple[str, int]:
        """Consecutive runs from a random one on, as many as fit."""
        texts, tokens = [], 0
        first = int(rng.integers(len(self._runs)))
        for number in range(first, first + max_tokens):
            text, count = self._runs[number % len(self._runs)] or self._run(number % len(self._runs))
            if tokens + count > max_tokens:
                break
            texts.append(text)
            tokens += count
        return "".join(texts), tokens

    def _run(self, number: int) -> tuple[str, int]:
        decoded = self._tokenizer.decode(self._ids[number * _RUN_IDS : (number + 1) * _RUN_IDS])
        text = f" {_UNPRINTABLE.sub('', decoded).strip()}".rstrip()
        run = self._runs[number] = text, self._count_within(text)
        return run

    def _count_within(self, text: str) -> int:
        """The tokens that `text` adds to what precedes it; some tokenizers treat the very start differently."""
        return self._tokenizer.count(f"a{text}") - self._lead_tokens

    def _single_token_words(self) -> list[str]:
        sample = self._ids[:: max(1, len(self._ids) // _WORD_CANDIDATES)]
        decoded = sorted({self._tokenizer.decode([number]).strip() for number in sample})
        for space in (" ", ""):  # a vocabulary of single characters has no token with a space in it
            words = [space + word for word in decoded if word.isascii() and word.isalnum()]
            if len(words := [word for word in words if self._count_within(word) == 1]) >= 16:
                return words
        raise InfersweepError(f"the tokenizer {self._tokenizer.name} has too few words to write with; send token ids")


_phrasebook = cache(_Phrasebook)


class TextMaker:
    """Makes texts that begin with `prefix`, and counts them as they will be inside `frame`, a chat template."""

    def __init__(self, tokenizer: Tokenizer, frame: Callable[[str], str] = str, prefix: str = "") -> None:
        self._book = _phrasebook(tokenizer)
        self._count: Callable[[str], int] = lambda text: tokenizer.count(frame(text))
        self._prefix, self._prefix_end = prefix, prefix[-_PREFIX_END_CHARACTERS:]
        self._prefix_rest_tokens = self._count(f"{prefix} a") - self._count(f"{self._prefix_end} a")
        self._frame_tokens = self._count(_join(prefix, [" a"])) - 1
        self._checked_tokens = 0
        self._adds_up = True

    def make(self, tokens: int, rng: np.random.Generator) -> tuple[str, int]:
        """A text and its tokens, which are as many as asked wherever the tokenizer allows."""
        room = tokens - self._frame_tokens
        stretch, stretch_tokens = self._book.stretch(room - _MIN_WORDS, rng)
        words = self._book.words(max(1, room - stretch_tokens), rng)

        def by_parts() -> int:
            return self._prefix_rest_tokens + self._count(_join(self._prefix_end, words)) + stretch_tokens

        def in_full() -> int:
            return self._count(_join(self._prefix, words, stretch))

        have = self._fit(words, rng, tokens, by_parts)
        if self._adds_up and self._checked_tokens < _CHECKED_TOKENS:
            self._checked_tokens += tokens
            self._adds_up = have == in_full()
        if not self._adds_up:
            have = self._fit(words, rng, tokens, in_full)
        return _join(self._prefix, words, stretch), have

    def _fit(self, words: list[str], rng: np.random.Generator, tokens: int, measure: Callable[[], int]) -> int:
        """Add or drop words until `measure` gives `tokens`."""
        for _ in range(_FITTING_ROUNDS):
            if (have := measure()) == tokens:
                return have
            if have < tokens:
                words += self._book.words(tokens - have, rng)
            elif len(words) > have - tokens:
                del words[tokens - have :]
            else:
                words[:] = self._book.words(1, rng)
        return measure()


def _join(prefix: str, words: list[str], stretch: str = "") -> str:
    text = "".join(words[:-1]) + stretch + words[-1]
    return prefix + text if prefix else text.lstrip()


def random_words(tokenizer: Tokenizer, count: int, rng: np.random.Generator) -> list[str]:
    """Words of one token each, with their leading space, for text that can be cut at any token."""
    return _phrasebook(tokenizer).words(count, rng)
