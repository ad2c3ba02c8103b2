"""Requests that are made as they are sent, from blocks of a corpus: for traces, and for runs of unknown length."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count

from infersweep.formats.request_traces import BLOCK_TOKENS
from infersweep.loadgen.corpus import GOLDEN_RATIO, PLACE_BITS, Corpus, Stretch
from infersweep.loadgen.request_queue import RequestQueue

SLOT, OUTPUT_SLOT = "@@TEXT@@", 987_654_321  # stand for the prompt and its output tokens in a pattern

_WORD = 2**64 - 1
_PLACE = (1 << PLACE_BITS) - 1
_OPENING_TOKENS = 3  # from a second place, or two of a million blocks would often be equal


def _scrambled(number: int) -> int:
    number = number * GOLDEN_RATIO & _WORD
    return (number ^ number >> 29) * GOLDEN_RATIO & _WORD


def _blocks(seeds: Iterator[int], tokens: int) -> Iterator[Stretch]:
    """Equal seeds give equal blocks, and a shorter block is the start of a longer one."""
    for left in range(tokens, 0, -BLOCK_TOKENS):
        places, size = _scrambled(next(seeds)) >> 64 - 2 * PLACE_BITS, min(left, BLOCK_TOKENS)
        yield places & _PLACE, min(size, _OPENING_TOKENS)
        yield places >> PLACE_BITS, max(0, size - _OPENING_TOKENS)


def packed_seeds(block_ids: Sequence[int], key: int) -> bytes:
    return array("Q", [each + key & _WORD for each in block_ids]).tobytes()


@dataclass(frozen=True)
class Loom:
    corpus: Corpus
    before: bytes
    after: bytes
    frame_tokens: int  # that the server counts besides ours, such as a chat template's

    @classmethod
    def of(cls, corpus: Corpus, pattern: bytes, frame_tokens: int) -> "Loom":
        is_list = corpus.join([(0, 1)]).endswith(",")
        before, _, after = pattern.partition((f'"{SLOT}"' if is_list else SLOT).encode())
        return cls(corpus, before, after, frame_tokens)

    def body(self, stretches: Iterator[Stretch], max_tokens: int) -> bytes:
        after = self.after.replace(b"%d" % OUTPUT_SLOT, b"%d" % max_tokens, 1)
        return b"".join((self.before, self.corpus.join(stretches).removesuffix(",").encode(), after))


@dataclass(kw_only=True)
class WovenQueue(RequestQueue):
    """What it stores of a request is the seeds of the blocks that it shares with others, if any."""

    loom: Loom
    key: int  # decides the blocks that are shared with no other request
    prefix_key: int = 0
    prefix_len: int = 0
    prefix_groups: int = 1

    def body(self, index: int) -> bytes:
        tokens, own = (self.input_lens[index] or 0) - self.loom.frame_tokens, _scrambled(self.key + index)
        group = _scrambled(self.prefix_key + (own >> 32) % self.prefix_groups)
        seeds = chain(array("Q", super().body(index)), count(own))
        stretches = chain(_blocks(count(group), self.prefix_len), _blocks(seeds, max(1, tokens - self.prefix_len)))
        return self.loom.body(stretches, self.max_tokens[index])
