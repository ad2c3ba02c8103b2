"""All that a benchmark is asked to do, apart from where the server is."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal

from infersweep.core.errors import UsageError, suggestion
from infersweep.core.launch import Dialect
from infersweep.core.load import LoadSettings
from infersweep.core.metrics import LATENCIES, PERCENTILES, REQUEST_LATENCIES, Slo
from infersweep.core.workloads import Images
from infersweep.loadgen.lengths import Lengths

_MAX_REQUESTS = 10_000_000
_MAX_TOKENS = 100_000_000
_MAX_DURATION_S = 30 * 86_400
_MAX_PREFIX_GROUPS = 100_000
MAX_IMAGE_REQUESTS_AT_ONCE = 4096  # each has a thread


@dataclass(frozen=True)
class RandomPrompts:
    """Lengths are drawn from `range_ratio` of the nominal length up to all of it, or log-normally around it."""

    input_len: int
    output_len: int
    range_ratio: float = 1.0
    prefix_len: int = 0  # tokens that prompts share, on top of `input_len`
    input_stddev: float = 0
    output_stddev: float = 0
    prefix_groups: int = 1

    @property
    def inputs(self) -> Lengths:
        return Lengths(self.input_len, self.range_ratio, self.input_stddev)

    @property
    def outputs(self) -> Lengths:
        return Lengths(self.output_len, self.range_ratio, self.output_stddev)

    @property
    def longest(self) -> int:
        """The tokens of the longest request, with its reply."""
        return self.prefix_len + self.inputs.bounds[1] + self.outputs.bounds[1]


@dataclass(frozen=True)
class FilePrompts:
    path: Path
    output_len: int = 256  # for lines that give none
    fixed_output_len: int | None = None  # for every line
    skip_too_long: bool = False
    first_turns: bool = False  # of conversations, as vLLM's and SGLang's benchmarks take ShareGPT
    fresh: bool = False  # the server may have seen the file, so each pass through it is marked


@dataclass(frozen=True)
class Precision:
    """When the steady method has seen enough."""

    max_error: float = LoadSettings.max_error_pct / 100
    min_waves: float = 0
    slos: Sequence[Slo] = ()
    time_boxed: bool = False  # an open loop has requests to spare, and ends after the classic method's waves


_Range = tuple[str, float | None, float, float]  # what it is, its value, and its bounds


@dataclass(frozen=True)
class ClientSettings:
    """How requests are sent, whatever they ask for."""

    model: str
    _: KW_ONLY
    requests: int | None  # None is all of a file's, or as many as `duration_s` takes
    concurrency: int | None = None
    warmups: int = 0
    duration_s: float | None = None  # no request leaves later
    rate: float = math.inf  # requests a second; finite makes an open loop
    burstiness: float = 1.0
    served_model: str | None = None
    backend: str = "openai"  # a label
    path: str | None = None  # None is the route's usual one
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    salt: str = ""  # changes what the prompts say, and not their lengths
    idle_timeout_s: float = LoadSettings.idle_timeout_s
    max_failed_share: float = LoadSettings.max_failed_share
    percentiles: tuple[float, ...] = PERCENTILES

    def __post_init__(self) -> None:
        problems = [
            f"{what} is {value}, and must be " + (f"at least {low}" if math.isinf(high) else f"from {low} to {high:,}")
            for what, value, low, high in self._ranges()
            if value is not None and not low <= value <= high
        ]
        if problems := [*problems, *self._problems()]:
            raise UsageError("; ".join(problems))

    def _ranges(self) -> list[_Range]:
        return [
            ("the number of prompts", self.requests, 1, _MAX_REQUESTS),
            ("the number of warm-ups", self.warmups, 0, _MAX_REQUESTS),
            ("the concurrency", self.concurrency, 1, math.inf),
            ("the request rate", self.rate, 1e-6, math.inf),
            ("the duration", self.duration_s, 1e-3, _MAX_DURATION_S),
            ("the burstiness", self.burstiness, 1e-6, math.inf),
            ("the idle timeout", self.idle_timeout_s, 1e-3, math.inf),
            ("the share of failures allowed", self.max_failed_share, 0, 1),
            ("the seed", self.seed, 0, 2**32 - 1),
            *(("a percentile", percent, 0, 100) for percent in self.percentiles),
        ]

    def _problems(self) -> list[str]:
        return []


@dataclass(frozen=True)
class ImageSettings(ClientSettings):
    images: Images

    @property
    def labelled_fields(self) -> dict[str, object]:
        """Those of a request that its result is named by."""
        it = self.images
        return {"n": it.images_per_request, "size": it.size, "num_inference_steps": it.steps}

    def _ranges(self) -> list[_Range]:
        return [*super()._ranges(), ("the concurrency", self.concurrency, 1, MAX_IMAGE_REQUESTS_AT_ONCE)]

    def _problems(self) -> list[str]:
        taken = sorted(self.extra_body.keys() & {*self.labelled_fields, "width", "height"})
        return [f"the extra body sets {name}, which the workload decides; leave it out" for name in taken]


@dataclass(frozen=True)
class BenchmarkSettings(ClientSettings):
    prompts: RandomPrompts | FilePrompts
    _: KW_ONLY
    steady: Precision | None = None  # None is the classic method. With it, `requests` and `warmups` are a budget
    time_scale: float = 0  # above 0, a file's requests leave at their own times, so many times faster
    tokenizer: str | None = None
    route: Literal["completions", "chat"] = "completions"
    prompt_format: Literal["text", "ids"] = "text"
    chat_template: bool = False
    speculative: bool = False  # the server is known to decode speculatively
    disaggregated: bool = False  # prefill and decode run on different workers
    random_weights: bool = False  # what the model says means nothing
    force_length: bool | None = True  # None is wherever the file gives lengths
    dialect: Dialect = field(default_factory=Dialect)
    context_length: int | None = None
    prefix_cache: bool = False  # hits are wanted
    workers: int | None = None
    slos_ms: Mapping[str, float] = field(default_factory=dict)  # for goodput
    latencies: tuple[str, ...] = LATENCIES
    detailed: bool = False
    profile: bool = False

    @property
    def open_loop(self) -> bool:
        return math.isfinite(self.rate) or self.time_scale > 0

    def _problems(self) -> list[str]:
        return [*self._bad_names(), *self._bad_combinations()]

    def _ranges(self) -> list[_Range]:
        prompts = self.prompts
        ranges: list[_Range] = [
            *super()._ranges(),
            ("the number of workers", self.workers, 1, 256),
            ("the output length", prompts.output_len, 1, _MAX_TOKENS),
            ("the time scale", self.time_scale, 0, 1e9),
            ("the error allowed", 100 * self.steady.max_error if self.steady else None, 0, 100),
            *((f"the {name} limit", limit, 0, math.inf) for name, limit in self.slos_ms.items()),
        ]
        if isinstance(prompts, RandomPrompts):
            ranges += [
                ("the input length", prompts.input_len, 1, _MAX_TOKENS),
                ("the prefix length", prompts.prefix_len, 0, _MAX_TOKENS),
                ("the range ratio", prompts.range_ratio, 0, 1),
                ("the deviation of input lengths", prompts.input_stddev, 0, _MAX_TOKENS),
                ("the deviation of output lengths", prompts.output_stddev, 0, _MAX_TOKENS),
                ("the number of prefix groups", prompts.prefix_groups, 1, _MAX_PREFIX_GROUPS),
            ]
        else:
            ranges.append(("the output length", prompts.fixed_output_len, 1, _MAX_TOKENS))
        return ranges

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
        if self.steady and self.time_scale:
            problems.append("a replay follows the trace's own times to their end, so it has no steady state to stop in")
        if self.steady and not (self.concurrency or self.open_loop):
            problems.append("the steady method needs a concurrency or a request rate")
        if self.duration_s and not (self.concurrency or self.open_loop):
            problems.append("a run that is bounded by time needs a concurrency or a request rate")
        if self.time_scale and math.isfinite(self.rate):
            problems.append("a time scale and a request rate both say when requests leave; give one of them")
        if isinstance(self.prompts, RandomPrompts) and self.time_scale:
            problems.append("a time scale speeds up a trace; name one, or give a request rate")
        if isinstance(self.prompts, RandomPrompts) and self.prompts.prefix_groups > 1 and not self.prompts.prefix_len:
            problems.append("prefix groups need a prefix length")
        if self.prompt_format == "ids" and (self.route == "chat" or not self.dialect.token_ids):
            who = "the chat route" if self.route == "chat" else "this engine"
            problems.append(f"{who} takes no token ids; use the prompt format text")
        if isinstance(self.prompts, RandomPrompts) and self.context_length:
            longest = self.prompts.longest
            if longest > self.context_length:
                problems.append(
                    f"the longest request has {longest:,} tokens, and the server's context holds "
                    f"{self.context_length:,}; raise the context length or shorten the requests"
                )
        return problems
