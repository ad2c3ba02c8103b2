"""The load generator's public face."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from infersweep.core.errors import UsageError
from infersweep.core.job import LoadSettings
from infersweep.loadgen.benchmark import Benchmark
from infersweep.loadgen.settings import RandomPrompts, Settings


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
    settings = Settings(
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
