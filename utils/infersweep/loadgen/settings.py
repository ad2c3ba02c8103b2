"""All that a benchmark is asked to do, apart from where the server is."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from infersweep.core.errors import UsageError, suggestion
from infersweep.core.launch import Dialect
from infersweep.core.load import LoadSettings
from infersweep.core.metrics import LATENCIES, PERCENTILES, REQUEST_LATENCIES

_MAX_REQUESTS = 10_000_000
_MAX_TOKENS = 100_000_000


@dataclass(frozen=True)
class RandomPrompts:
    """Lengths are drawn from `range_ratio` of the nominal length up to all of it."""

    input_len: int
    output_len: int
    range_ratio: float = 1.0
    prefix_len: int = 0  # tokens that all prompts share, on top of `input_len`

    def bounds(self, length: int) -> tuple[int, int]:
        return max(1, int(length * self.range_ratio)), length


@dataclass(frozen=True)
class FilePrompts:
    path: Path
    output_len: int  # for lines that give none


@dataclass(frozen=True)
class BenchmarkSettings:
    model: str
    prompts: RandomPrompts | FilePrompts
    requests: int | None  # None is all of a file's
    concurrency: int | None = None
    warmups: int = 0
    rate: float = math.inf  # requests a second; finite makes an open loop
    burstiness: float = 1.0
    served_model: str | None = None
    tokenizer: str | None = None
    backend: str = "openai"  # a label
    route: Literal["completions", "chat"] = "completions"
    path: str | None = None  # None is the route's usual one
    prompt_format: Literal["text", "ids"] = "text"
    chat_template: bool = False
    speculative: bool = False  # the server is known to decode speculatively
    disaggregated: bool = False  # prefill and decode run on different workers
    random_weights: bool = False  # what the model says means nothing
    force_length: bool = True
    dialect: Dialect = field(default_factory=Dialect)
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    salt: str = ""  # changes what the prompts say, and not their lengths
    context_length: int | None = None
    prefix_cache: bool = False  # hits are wanted
    idle_timeout_s: float = LoadSettings.idle_timeout_s
    max_failed_share: float = LoadSettings.max_failed_share
    workers: int | None = None
    slos_ms: Mapping[str, float] = field(default_factory=dict)  # for goodput
    latencies: tuple[str, ...] = LATENCIES
    percentiles: tuple[float, ...] = PERCENTILES
    detailed: bool = False
    profile: bool = False

    def __post_init__(self) -> None:
        if problems := [*self._bad_numbers(), *self._bad_names(), *self._bad_combinations()]:
            raise UsageError("; ".join(problems))

    @property
    def open_loop(self) -> bool:
        return math.isfinite(self.rate)

    def _bad_numbers(self) -> list[str]:
        prompts = self.prompts
        ranges: list[tuple[str, float | None, float, float]] = [
            ("the number of prompts", self.requests, 1, _MAX_REQUESTS),
            ("the number of warm-ups", self.warmups, 0, _MAX_REQUESTS),
            ("the concurrency", self.concurrency, 1, math.inf),
            ("the number of workers", self.workers, 1, 256),
            ("the output length", prompts.output_len, 1, _MAX_TOKENS),
            ("the request rate", self.rate, 1e-6, math.inf),
            ("the burstiness", self.burstiness, 1e-6, math.inf),
            ("the idle timeout", self.idle_timeout_s, 1e-3, math.inf),
            ("the share of failures allowed", self.max_failed_share, 0, 1),
            ("the seed", self.seed, 0, 2**32 - 1),
            *(("a percentile", percent, 0, 100) for percent in self.percentiles),
            *((f"the {name} limit", limit, 0, math.inf) for name, limit in self.slos_ms.items()),
        ]
        if isinstance(prompts, RandomPrompts):
            ranges += [
                ("the input length", prompts.input_len, 1, _MAX_TOKENS),
                ("the prefix length", prompts.prefix_len, 0, _MAX_TOKENS),
                ("the range ratio", prompts.range_ratio, 0, 1),
            ]
        return [
            f"{what} is {value}, and must be " + (f"at least {low}" if math.isinf(high) else f"from {low} to {high:,}")
            for what, value, low, high in ranges
            if value is not None and not low <= value <= high
        ]

    def _bad_names(self) -> list[str]:
        choices: list[tuple[str, Iterable[str], tuple[str, ...]]] = [
            ("route", [self.route], ("completions", "chat")),
            ("prompt format", [self.prompt_format], ("text", "ids")),
            ("latency", self.latencies, LATENCIES),
            ("goodput metric", self.slos_ms, REQUEST_LATENCIES),
        ]
        unknown = ((what, name, known) for what, names, known in choices for name in names if name not in known)
        return [f'unknown {what} "{name}": {suggestion(name, known)}' for what, name, known in unknown]

    def _bad_combinations(self) -> list[str]:
        problems = []
        if self.prompt_format == "ids" and (self.route == "chat" or not self.dialect.token_ids):
            who = "the chat route" if self.route == "chat" else "this engine"
            problems.append(f"{who} takes no token ids; use the prompt format text")
        if isinstance(self.prompts, RandomPrompts) and self.context_length:
            longest = self.prompts.prefix_len + self.prompts.input_len + self.prompts.output_len
            if longest > self.context_length:
                problems.append(
                    f"the longest request has {longest:,} tokens, and the server's context holds "
                    f"{self.context_length:,}; raise the context length or shorten the requests"
                )
        return problems
