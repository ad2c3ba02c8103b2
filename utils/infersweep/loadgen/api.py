"""The load generator in one call: a whole benchmark, or one completion."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from infersweep.core.errors import UsageError
from infersweep.core.launch import Dialect
from infersweep.core.load import LoadSettings
from infersweep.loadgen.benchmark import Benchmark
from infersweep.loadgen.client import Client, StreamRequest
from infersweep.loadgen.endpoint import Endpoint
from infersweep.loadgen.request_queue import request_body
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.settings import BenchmarkSettings, RandomPrompts


def benchmark_endpoint(
    url: str,
    model: str,
    *,
    isl: int,
    osl: int,
    conc: int | None,
    num_prompts: int | None = None,
    request_rate: float = math.inf,
    tokenizer: str | None = None,
    prompt_format: Literal["text", "ids"] = "text",
    goodput: Mapping[str, float] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Measure an OpenAI-compatible server by a sweep's method, and return the raw result that `bench` writes.

    Prompts and replies have 80% to 100% of `isl` and `osl` tokens. `conc` requests are in flight at most; a finite
    `request_rate` makes an open loop, where `conc` may be None. By default 10 x `conc` requests are measured, after
    2 x `conc` to warm up. `goodput` gives limits in milliseconds on `ttft`, `tpot` and `e2el`.

    A point that went wrong is returned too: look at `result["infersweep"]["valid"]` and `["reasons"]`. What cannot
    be attempted raises InfersweepError. An API key is read from OPENAI_API_KEY.
    """
    method = LoadSettings()
    if num_prompts is None and conc is None:
        raise UsageError("give num_prompts, conc or both")
    settings = BenchmarkSettings(
        model,
        RandomPrompts(isl, osl, method.range_ratio),
        requests=method.requests(conc or 0) if num_prompts is None else num_prompts,
        concurrency=conc,
        warmups=method.warmups_per_conc * max(0, conc or 0),
        rate=request_rate,
        tokenizer=tokenizer and str(tokenizer),
        prompt_format=prompt_format,
        slos_ms=goodput or {},
        seed=seed,
    )
    return Benchmark(settings).run(url)


def greedy_body(model: str, prompt: str | Sequence[Mapping[str, str]], max_tokens: int, dialect: Dialect) -> bytes:
    """Make the request for a text, or for messages, that may end before `max_tokens`."""
    refused = {name: None for name, value in dialect.fixed_length_body.items() if value is None}
    return request_body(model, {"prompt" if isinstance(prompt, str) else "messages": prompt}, max_tokens, refused)


def complete(endpoint: Endpoint, body: bytes, idle_timeout_s: float, cancelled: Callable[[], bool]) -> RequestRecord:
    """Send one request, and keep its text."""
    records: list[RequestRecord] = []
    with Client(endpoint, idle_timeout_s, keep_text=True) as client:
        client.send(StreamRequest(body), records.append)
        client.run(cancelled)
    return records[0]
