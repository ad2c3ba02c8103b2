"""The raw result: InferenceX's keys in its order, and all of ours in one `infersweep` object."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from infersweep.core.job import METHOD_VERSION
from infersweep.core.result import Reason
from infersweep.core.stats import interactivity, summarize
from infersweep.core.stored import FORMAT_VERSION
from infersweep.loadgen import usage, verdict, window
from infersweep.loadgen.counters import Counters
from infersweep.loadgen.metrics import (
    ClientReport,
    Requests,
    details,
    latencies_s,
    meets,
    observed,
    statistics,
    summary_ms,
)
from infersweep.loadgen.outcome import Outcome
from infersweep.loadgen.overlap import Shared
from infersweep.loadgen.settings import LATENCIES, RandomPrompts, Settings
from infersweep.loadgen.workers import Delivery


@dataclass(frozen=True)
class BenchmarkRun:
    settings: Settings
    input_lens: Sequence[int | None]
    max_tokens: Sequence[int]
    shared: Shared | None  # None where that is unknown
    warmup: Delivery | None
    delivery: Delivery
    counters: Counters
    count_tokens: Callable[[str], int] | None  # where the prompts needed a tokenizer


def raw_result(measurement: BenchmarkRun) -> dict[str, Any]:
    settings, delivery = measurement.settings, measurement.delivery
    outcomes, duration_s = delivery.outcomes, delivery.duration_s
    return {
        "date": time.strftime("%Y%m%d-%H%M%S"),
        "backend": settings.backend,
        "model_id": settings.model,
        "tokenizer_id": settings.tokenizer or settings.model,
        "best_of": 1,
        "num_prompts": len(outcomes),
        "request_rate": _finite_or_inf(settings.rate),
        "burstiness": _finite_or_inf(settings.burstiness),
        "max_concurrency": settings.concurrency,
        "duration": duration_s,
        "benchmark_start_time_unix": delivery.began_unix,
        "benchmark_end_time_unix": delivery.began_unix + duration_s,
        **statistics(
            outcomes, measurement.input_lens, duration_s, settings.percentiles, settings.latencies, settings.slos_ms
        ),
        **(details(outcomes) if settings.detailed else {}),
        "infersweep": _our_part(measurement),
    }


def reasons_of(raw: dict[str, Any]) -> tuple[Reason, ...]:
    return tuple(Reason(**reason) for reason in raw["infersweep"]["reasons"])


def _finite_or_inf(value: float) -> float | str:
    return value if math.isfinite(value) else "inf"


def _our_part(measurement: BenchmarkRun) -> dict[str, Any]:
    settings, delivery = measurement.settings, measurement.delivery
    requests, client = Requests.of(delivery.outcomes), ClientReport.of(delivery)
    tokens = verdict.Tokens.of(delivery.outcomes, measurement.input_lens, measurement.counters, settings.disaggregated)
    good = [outcome for outcome in delivery.outcomes if outcome.ok]
    warmup = Requests.of(measurement.warmup.outcomes) if measurement.warmup else None
    found = list(_reasons(measurement, requests, tokens, client))
    cautions = [
        verdict.tolerated_failures(requests, settings.max_failed_share),
        verdict.warmup_failures(warmup) if warmup else None,
        verdict.merged_chunks(client),
        verdict.missing_text(good),
        verdict.untemplated_speculation(settings, tokens),
    ]
    return observed(
        format_version=FORMAT_VERSION,
        method_version=METHOD_VERSION,
        valid=not any(found),
        reasons=[reason.as_json() for reason in found if reason],
        warnings=[caution.as_json() for caution in cautions if caution],
        requests=asdict(requests),
        warmup=warmup and asdict(warmup),
        load=_load(settings),
        prompts=_prompts(settings),
        tokens=observed(**asdict(tokens)),
        **_further_figures(good, settings),
        goodput=_goodput(measurement) if settings.slos_ms else None,
        client=observed(**asdict(client)),
        per_request=_per_request(delivery.outcomes, delivery.began) if settings.detailed else None,
    )


def _reasons(
    measurement: BenchmarkRun, requests: Requests, tokens: verdict.Tokens, client: ClientReport
) -> Iterator[Reason | None]:
    settings, delivery = measurement.settings, measurement.delivery
    good = [outcome for outcome in delivery.outcomes if outcome.ok]
    if delivery.cancelled:
        yield Reason("server_died", "the server ended while it was being measured")
    yield (failed := verdict.failures(requests, settings.max_failed_share))
    if not good:
        return
    yield verdict.missing_usage(tokens, requests)
    yield (too_long := usage.long_outputs(good, measurement.max_tokens))
    yield None if too_long else usage.undercounted(good) or usage.overcounted(good, measurement.count_tokens)
    yield None if settings.random_weights else usage.degenerate(good)
    yield verdict.prompt_mismatch(tokens, settings)
    yield verdict.unasked_cache_hits(tokens, settings, measurement.shared)
    yield window.replaced(delivery.outcomes, measurement.counters.started_since(delivery.began_unix))
    yield (limited := verdict.client_limit(client, delivery.duration_s))
    if limited or failed:  # either would look like the faults below, whose advice would mislead
        return
    yield verdict.buffered_streams(good)
    slots = None if settings.open_loop else settings.concurrency or requests.planned
    yield window.stalled(delivery.outcomes, delivery.duration_s, slots)
    if slots and settings.concurrency:
        yield window.underfilled(requests.planned, slots, client.mean_concurrency)
        yield window.drifted(good, slots)


def _further_figures(good: Sequence[Outcome], settings: Settings) -> dict[str, Any]:
    interactivities = [interactivity(tpot_s) for tpot_s in latencies_s(good, "tpot") if tpot_s]
    uncorrected_s = [tpot_s for outcome in good if (tpot_s := outcome.tpot_s) is not None]
    return {
        "samples": {name: len(latencies_s(good, name)) for name in LATENCIES if name in settings.latencies},
        "corrected_tpot_ms": summary_ms(latencies_s(good, "tpot"), settings.percentiles) or None,
        "uncorrected_tpot_ms": summary_ms(uncorrected_s, settings.percentiles) or None,
        "corrected_tpot_estimated": sum(outcome.first_tokens_estimated for outcome in good),
        "std_intvty": summarize(interactivities, ()).get("std"),
    }


def _load(settings: Settings) -> dict[str, Any]:
    """As `LoadSettings.shape`. A file's prompts have no range."""
    drawn = settings.prompts if isinstance(settings.prompts, RandomPrompts) else None
    return {
        "request_rate": settings.rate if settings.open_loop else None,
        "burstiness": _finite_or_inf(settings.burstiness),
        "prefix_len": drawn.prefix_len if drawn else 0,
        "range_ratio": drawn.range_ratio if drawn else None,
    }


def _prompts(settings: Settings) -> dict[str, Any]:
    prompts = settings.prompts
    source: dict[str, Any]
    if isinstance(prompts, RandomPrompts):
        bounds = {
            "input_bounds": prompts.bounds(prompts.input_len),
            "output_bounds": prompts.bounds(prompts.output_len),
        }
        source = {
            "source": "random",
            **{name: list(pair) for name, pair in bounds.items()},
            "prefix_len": prompts.prefix_len,
        }
    else:
        source = {"source": "file", "file": prompts.path.name}
    return source | {
        "route": settings.route,
        "format": settings.prompt_format,
        "chat_template": settings.chat_template,
        "forced_length": settings.force_length,
        "seed": settings.seed,
        "salt": settings.salt,
    }


def _goodput(measurement: BenchmarkRun) -> dict[str, Any]:
    slos_ms, delivery = measurement.settings.slos_ms, measurement.delivery
    good = [outcome for outcome in delivery.outcomes if meets(outcome, slos_ms)]
    return {
        "slos_ms": dict(slos_ms),
        "requests": len(good),
        "share": len(good) / len(delivery.outcomes),
        "output_throughput": sum(outcome.output_tokens or 0 for outcome in good) / delivery.duration_s,
    }


def _per_request(outcomes: Sequence[Outcome], began: float) -> dict[str, Any]:
    return {
        "started_s": [outcome.started - began for outcome in outcomes],
        "e2el_s": [outcome.e2el_s for outcome in outcomes],
        "server_prompt_tokens": [outcome.prompt_tokens for outcome in outcomes],
        "cause": [outcome.cause and str(outcome.cause) for outcome in outcomes],
    }
