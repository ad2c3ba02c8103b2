"""Random prompts: InferenceX's lengths, with contents that differ for each point, repeat and warm-up."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.stored import digest
from infersweep.loadgen.corpus import corpus_of, corpus_of_ids
from infersweep.loadgen.lengths import Lengths
from infersweep.loadgen.settings import BenchmarkSettings, RandomPrompts
from infersweep.loadgen.text import TextMaker
from infersweep.loadgen.tokenizer import Tokenizer, load_tokenizer
from infersweep.loadgen.woven import OUTPUT_SLOT, SLOT, Loom

_COMMON_IDS = range(1000, 30000)  # ordinary tokens in the vocabulary of any model that is served
_LENGTH_TOLERANCE, _LENGTH_SLACK_TOKENS = 0.02, 4
_RANDOM_IDS = 4  # open a prompt, or two runs from the same id would share a cache entry


@dataclass(frozen=True)
class Prompt:
    fields: dict[str, Any]  # of the request: `prompt` or `messages`
    tokens: int | None
    max_tokens: int
    follows: bool = False  # it is the next turn of the prompt before, and holds only its new messages
    time_s: float | None = None  # on its file's clock


def user_turn(text: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text}]


class RandomSource:
    def __init__(self, settings: BenchmarkSettings, shape: RandomPrompts) -> None:
        self._settings, self._shape = settings, shape
        # We write the text of a completion, and the engine adds to it. On the chat route it adds only the template.
        self._sends_text = settings.route == "completions" and settings.prompt_format == "text"
        self._template_tokens = 0
        self._text_maker, self._prefix_ids = cache(self._make_text_maker), cache(self._make_prefix_ids)
        if self._templated:
            self._template_tokens = self._added_tokens + self._tokenizer.count(self._framed("a")) - 1
        if self._template_tokens >= shape.input_len:
            raise UsageError(
                f"the chat template takes {self._template_tokens} tokens, which leaves none of an input length of "
                f"{shape.input_len}; raise the input length"
            )

    @property
    def shared_tokens(self) -> int:
        """How much of each prompt a prefix cache may rightly hold."""
        return self._shape.prefix_len + self._template_tokens

    @property
    def _own_inputs(self) -> Lengths:
        return replace(self._shape.inputs, nominal=self._shape.input_len - self._template_tokens)

    @property
    def mean_lengths(self) -> tuple[float, float]:
        return self._own_inputs.mean + self.shared_tokens, self._shape.outputs.mean

    def lengths(self, count: int, warmup: bool, under_way: int = 0) -> tuple[list[int], list[int]]:
        """Draw input and output tokens. The first `under_way` requests have a part of their reply in their prompt."""
        rng = np.random.RandomState(self._settings.seed if not warmup else [self._settings.seed, 1])
        inputs, outputs = self._own_inputs.draw(rng, count) + self.shared_tokens, self._shape.outputs.draw(rng, count)
        if under_way:
            # Repeats must differ in this draw, or they would all share its luck.
            ages = np.random.RandomState(self._rng("ages").integers(2**32))
            written, outputs[:under_way] = self._shape.outputs.under_way(ages, under_way)
            inputs[:under_way] += written
        return inputs.tolist(), outputs.tolist()

    def prompts(self, count: int, warmup: bool, under_way: int = 0) -> Iterator[Prompt]:
        rng = self._rng("warm-up" if warmup else "measured")
        make = self._ids if self._settings.prompt_format == "ids" else self._text
        groups = self._rng(f"groups {warmup}").integers(self._shape.prefix_groups, size=count).tolist()
        for tokens, max_tokens, group in zip(*self.lengths(count, warmup, under_way), groups, strict=True):
            yield Prompt(*make(tokens, rng, group), max_tokens)

    def loom(self, body: Callable[[dict[str, Any], int], bytes]) -> Loom:
        """Prepare to make prompts as they are sent. `body` makes a request of its fields and its output tokens."""
        fields: dict[str, Any]
        if self._settings.prompt_format == "ids":
            before, after = self._frame_ids
            fields, frame = {"prompt": [*before, SLOT, *after]}, len(before) + len(after)
            return Loom.of(corpus_of_ids(self._vocabulary), body(fields, OUTPUT_SLOT), frame)
        fields = {"messages": user_turn(SLOT)} if self._settings.route == "chat" else {"prompt": self._framed(SLOT)}
        return Loom.of(
            corpus_of(self._tokenizer), body(fields, OUTPUT_SLOT), self._template_tokens or self._added_tokens
        )

    def key(self, purpose: str) -> int:
        return int(self._rng(purpose).integers(2**63))

    def _rng(self, purpose: str) -> np.random.Generator:
        """Runs that differ in their load differ in their prompts, so a ladder against one server replays nothing."""
        it, shape = self._settings, self._shape
        load = [it.requests, it.concurrency, it.rate, it.burstiness, it.route, shape.input_len, shape.output_len]
        return np.random.default_rng(int(digest([it.seed, it.salt, purpose, *load, shape.range_ratio]), 16))

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        try:
            return load_tokenizer(self._settings.tokenizer or self._settings.model)
        except InfersweepError as error:
            if self._settings.chat_template or self._settings.route == "chat" or not self._settings.dialect.token_ids:
                raise
            raise InfersweepError(f"{error}; or name none, and use the prompt format ids") from None

    @cached_property
    def _templated(self) -> bool:
        """On the chat route the server renders. Its template only tells us its length, so we can do without it."""
        if self._settings.chat_template and self._settings.route == "chat":
            tokenizer = self._tokenizer
            try:
                tokenizer.chat_template  # noqa: B018
            except InfersweepError:
                return False
        return self._settings.chat_template

    @property
    def _added_tokens(self) -> int:
        return len(self._tokenizer.opening_ids) if self._sends_text else 0

    def _framed(self, text: str) -> str:
        if not self._templated:
            return text
        framed = self._tokenizer.chat_template(user_turn(text))
        return self._tokenizer.without_opening(framed) if self._sends_text else framed

    def _text(self, tokens: int, rng: np.random.Generator, group: int) -> tuple[dict[str, Any], int]:
        text, written = self._text_maker(group).make(tokens - self._added_tokens, rng)
        if abs((made := written + self._added_tokens) - tokens) > _LENGTH_TOLERANCE * tokens + _LENGTH_SLACK_TOKENS:
            culprit = "chat template" if self._settings.chat_template else "tokenizer"
            raise InfersweepError(
                f"the {culprit} of {self._tokenizer.name} turns a prompt of {tokens:,} tokens into one of {made:,}; "
                "use the prompt format ids, on the completions route"
            )
        return {"messages": user_turn(text)} if self._settings.route == "chat" else {"prompt": self._framed(text)}, made

    def _prefix_rng(self, group: int) -> np.random.Generator:
        return self._rng(f"prefix {group}" if group else "prefix")

    def _make_prefix_ids(self, group: int) -> NDArray[np.int64]:
        return self._run_of_ids(self._shape.prefix_len, self._prefix_rng(group))

    def _make_text_maker(self, group: int) -> TextMaker:
        length = self._shape.prefix_len
        prefix = TextMaker(self._tokenizer).make(length, self._prefix_rng(group))[0] if length else ""
        return TextMaker(self._tokenizer, self._framed, prefix)

    def _ids(self, tokens: int, rng: np.random.Generator, group: int) -> tuple[dict[str, Any], int]:
        before, after = (np.array(ids, dtype=np.int64) for ids in self._frame_ids)
        before = np.append(before, self._prefix_ids(group))
        ids = np.concatenate([before, self._run_of_ids(max(1, tokens - len(before) - len(after)), rng), after])
        return {"prompt": ids}, len(ids)

    def _run_of_ids(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        places = rng.integers(len(self._vocabulary), size=_RANDOM_IDS + 1)
        return self._vocabulary.take(np.append(places[:-1], places[-1] + np.arange(count))[:count], mode="wrap")

    @cached_property
    def _vocabulary(self) -> NDArray[np.int64]:
        named = self._settings.tokenizer or self._settings.chat_template
        return np.array(self._tokenizer.ordinary_ids if named else _COMMON_IDS)

    @cached_property
    def _frame_ids(self) -> tuple[list[int], list[int]]:
        """The ids of the chat template, before and after a prompt."""
        if not self._settings.chat_template:
            return [], []
        before, _, after = self._framed(SLOT).partition(SLOT)
        return self._tokenizer.encode(before), self._tokenizer.encode(after)
