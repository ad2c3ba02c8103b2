"""The work that a server did between moments, from the times of its chunks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.steady.intervals import Values

_GAPS_SAMPLED = 64  # streams


class Work(NamedTuple):
    """Of each stretch between two edges."""

    seconds: Values
    prefills: Values  # requests whose first token came
    input_tokens: Values  # of those
    first_tokens: Values  # that came with their first text
    later_tokens: Values
    decoding_s: Values  # summed over the streams

    @property
    def output_tokens(self) -> Values:
        return self.first_tokens + self.later_tokens


@dataclass(frozen=True)
class Streams:
    """The requests that have begun to answer and have not failed, finished or not, by the time of their first token."""

    records: Sequence[RequestRecord]
    input_lens: Sequence[int | None]  # by a request's index, where we counted them

    @classmethod
    def of(cls, records: Sequence[RequestRecord], input_lens: Sequence[int | None]) -> "Streams":
        begun = [each for each in records if each.first_text is not None and (each.ok or each.unfinished)]
        return cls(sorted(begun, key=lambda each: each.first_text or 0), input_lens)

    @cached_property
    def firsts(self) -> Values:
        return np.array([each.first_text for each in self.records], dtype=float)

    @cached_property
    def _finished(self) -> list[RequestRecord]:
        return [each for each in self.records if each.ok and each.output_tokens]

    def _filled(self, counts: list[float | None], default: float) -> Values:
        """What is known of a request only at its end is, for one in flight, the mean of the others."""
        values = np.array(counts, dtype=float)
        values[np.isnan(values)] = np.nanmean(values) if np.isfinite(values).any() else default
        return values

    @cached_property
    def _inputs(self) -> Values:
        return self._filled([self.input_lens[each.index] or each.prompt_tokens for each in self.records], 0)

    @cached_property
    def _with_first(self) -> Values:
        return self._filled([each.first_tokens if each.ok else None for each in self.records], 1)

    @cached_property
    def _tokens_a_chunk(self) -> Values:
        """Speculation puts several tokens in a chunk, and some servers send none for a token without text."""
        later = [((each.output_tokens or 0) - (each.first_tokens or 1), len(each.gaps_s)) for each in self._finished]
        tokens, chunks = np.sum([pair for pair in later if pair[1]] or [(1, 1)], axis=0)
        own = dict(zip(map(id, self._finished), later, strict=True))
        pairs = (own.get(id(each), (tokens, chunks)) for each in self.records)
        return np.array([count / max(1, parts) for count, parts in pairs])

    @cached_property
    def step_s(self) -> float:
        """The usual time between two chunks of a stream."""
        sample = self.records[:: max(1, len(self.records) // _GAPS_SAMPLED)]
        gaps = np.frombuffer(b"".join([each.gaps_s for each in sample]))
        return float(np.median(gaps[gaps > 0])) if gaps.any() else 0.0

    @property
    def token_s(self) -> float:
        """The time of a token that no prefill holds up, roughly."""
        return self.step_s / max(float(self._tokens_a_chunk.mean()), 1)

    def work_between(self, edges: Values) -> Work:
        later, lasts = np.zeros(len(edges)), np.full(len(self.records), np.inf)
        for place, record in enumerate(self.records):
            if record.ok:
                lasts[place] = record.last_token
            if lasts[place] < edges[0] or self.firsts[place] > edges[-1]:
                continue
            if record.gaps_s:
                chunks = np.cumsum(record.gaps_s).searchsorted(edges - self.firsts[place], "right")
                later += self._tokens_a_chunk[place] * chunks
            else:  # all its other tokens came in the chunk that closed it
                later += self._tokens_a_chunk[place] * (edges >= lasts[place]) * record.ok
        begun = self.firsts.searchsorted(edges, "right")
        inputs, first = (np.append(0, np.cumsum(each))[begun] for each in (self._inputs, self._with_first))
        decoding_s = np.clip(edges[:, None] - self.firsts, 0, lasts - self.firsts).sum(axis=1)
        return Work(*np.diff([edges, begun, inputs, first, later, decoding_s]))
