"""One long text of one-token words. A prompt that is cut from it has a known length, and needs no tokenizing."""

from array import array
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from infersweep.loadgen.text import random_words
from infersweep.loadgen.tokenizer import Tokenizer

PLACE_BITS = 18  # a stretch begins at one of so many tokens
LARGEST_BLOCK_TOKENS = 1 << 16
GOLDEN_RATIO = 0x9E3779B97F4A7C15  # multiplying by it spreads neighbouring ids far apart

Stretch = tuple[int, int]  # of the text: its first token, and how many

_TOKENS = (1 << PLACE_BITS) + LARGEST_BLOCK_TOKENS


class Corpus:
    def __init__(self, words: Sequence[str]) -> None:
        self._text = "".join(words)
        self._starts = array("q", accumulate(map(len, words), initial=0))

    def join(self, stretches: Iterable[Stretch]) -> str:
        text, starts = self._text, self._starts
        return "".join([text[starts[first] : starts[first + tokens]] for first, tokens in stretches])


@cache
def corpus_of(tokenizer: Tokenizer) -> Corpus:
    return Corpus(random_words(tokenizer, _TOKENS, np.random.default_rng(0)))


def corpus_of_ids(vocabulary: NDArray[np.int64]) -> Corpus:
    """Make one whose words are token ids, as they stand in a JSON list."""
    return Corpus([f"{each}," for each in np.random.default_rng(0).choice(vocabulary, _TOKENS).tolist()])
