"""The messages of a call. Nothing is tokenized: a block is a stretch of one long text of one-token words."""

import random
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from infersweep.loadgen.agentic.sessions import CallPrompt, TraceSession
from infersweep.loadgen.corpus import GOLDEN_RATIO, PLACE_BITS, Corpus, Stretch

_MARKER_TOKENS = 8


class Play:
    """One playing of a session. Equal block ids give equal text, but for a marker that no other play has."""

    def __init__(self, session: TraceSession, number: int, corpus: Corpus, salt: str) -> None:
        self.session, self.number, self._corpus = session, number, corpus
        self._key = random.Random(f"{salt}/session/{session.name}").getrandbits(64)
        chance = random.Random(f"{salt}/play/{number}")
        self._marker = [(chance.getrandbits(PLACE_BITS), 1) for _ in range(_MARKER_TOKENS)]

    def messages(self, call: int) -> list[dict[str, str]]:
        parts = [part for part in self._parts(call) if part[1]]
        if parts[-1][0] != "user":  # the prompt stops inside what an earlier call gave to another role
            parts.append(("user", [parts[-1][1].pop()]))
        merged = [
            (role, [stretch for _, stretches in group for stretch in stretches])
            for role, group in groupby((part for part in parts if part[1]), itemgetter(0))
        ]
        self._mark(next(stretches for role, stretches in merged if role == "user"))
        return [{"role": role, "content": self._corpus.join(stretches)} for role, stretches in merged]

    def _parts(self, call: int) -> Iterator[tuple[str, list[Stretch]]]:
        """What each call of the conversation brought to it, and then this call's tail."""
        size = self.session.block_size
        for prompt, blocks in self._lineage(call):
            stretches = self._blocks(prompt.new_ids[:blocks])
            yield prompt.lead_role, stretches[: prompt.lead_blocks]
            yield "user", stretches[prompt.lead_blocks :]
        whole, rest = divmod(self.session.calls[call].prompt.tail_tokens, size)
        unnamed = -(call + 1) << 32  # ids that no trace is likely to use
        *blocks_of_tail, (last, _) = self._blocks(range(unnamed, unnamed + whole + 1))
        yield "user", blocks_of_tail + [(last, rest)] * bool(rest)

    def _lineage(self, call: int) -> list[tuple[CallPrompt, int]]:
        """From the conversation's first prompt to the call's own, each with how many of its new blocks are used."""
        prompt = self.session.calls[call].prompt
        lineage = [(prompt, len(prompt.new_ids))]
        while prompt.base is not None:
            shared, prompt = prompt.shared, self.session.calls[prompt.base].prompt
            lineage.append((prompt, shared - prompt.shared))
        return lineage[::-1]

    def _blocks(self, ids: Iterable[int]) -> list[Stretch]:
        key, size = self._key, self.session.block_size
        return [(((each + key) * GOLDEN_RATIO % 2**64) >> (64 - PLACE_BITS), size) for each in ids]

    def _mark(self, stretches: list[Stretch]) -> None:
        """The marker replaces the message's first words, so that the prompt keeps its length."""
        marked: list[Stretch] = []
        while stretches and len(marked) < _MARKER_TOKENS:
            first, tokens = stretches.pop(0)
            marker = self._marker[len(marked) : len(marked) + tokens]
            marked += [*marker, (first + len(marker), tokens - len(marker))] if tokens > len(marker) else marker
        stretches[:0] = marked
