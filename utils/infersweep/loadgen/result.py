"""From what a benchmark saw to its verdict and its raw result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import cast

from infersweep.core.job import METHOD_VERSION
from infersweep.core.metrics import LATENCIES
from infersweep.core.result import Reason
from infersweep.core.stats import interactivity, summarize
from infersweep.core.validity import missing_usage
from infersweep.formats.extension import Extension, verdict_fields
from infersweep.formats.fields import Json
from infersweep.formats.raw_result import ClientLabels, finite_or_inf, raw_result
from infersweep.loadgen import usage, verdict, window
from infersweep.loadgen.metrics import (
    ClientReport,
    RequestTally,
    details,
    latencies_s,
    meets,
    observed,
    statistics,
    summary_ms,
)
from infersweep.loadgen.overlap import Shared
from infersweep.loadgen.prometheus import Scraper
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.settings import BenchmarkSettings, RandomPrompts
from infersweep.loadgen.workers import LoadRun


@dataclass(frozen=True)
class BenchmarkRun:
    settings: BenchmarkSettings
    input_lens: Sequence[int | None]
    max_tokens: Sequence[int]
    shared: Shared | None  # None where that is unknown
    warmup: LoadRun | None
    load_run: LoadRun
    scraper: Scraper
    count_tokens: Callable[[str], int] | None  # where the prompts needed a tokenizer


def result_of(run: BenchmarkRun) -> Json:
    """Make the raw result, with its verdict."""
    settings, load_run = run.settings, run.load_run
    records, tokenizer = load_run.records, settings.tokenizer or settings.model
    labels = ClientLabels(
        settings.backend, settings.model, tokenizer, settings.rate, settings.burstiness, settings.concurrency
    )
    seen = statistics(
        records, run.input_lens, load_run.duration_s, settings.percentiles, settings.latencies, settings.slos_ms
    )
    ours = cast(Extension, _our_part(run))
    return raw_result(labels, load_run.began_unix, seen, details(records) if settings.detailed else None, ours)


def _our_part(run: BenchmarkRun) -> dict[str, object]:
    settings, load_run = run.settings, run.load_run
    requests, client = RequestTally.of(load_run.records), ClientReport.of(load_run)
    tokens = verdict.Tokens.of(load_run.records, run.input_lens, run.scraper, settings.disaggregated)
    good = [record for record in load_run.records if record.ok]
    warmup = RequestTally.of(run.warmup.records) if run.warmup else None
    found = list(_reasons(run, requests, tokens, client))
    cautions = [
        verdict.tolerated_failures(requests, settings.max_failed_share),
        verdict.warmup_failures(warmup) if warmup else None,
        verdict.merged_chunks(client),
        verdict.missing_text(good),
        verdict.untemplated_speculation(settings, tokens),
    ]
    return observed(
        **verdict_fields(filter(None, found)),
        method_version=METHOD_VERSION,
        warnings=[caution.as_json() for caution in cautions if caution],
        requests=asdict(requests),
        warmup=warmup and asdict(warmup),
        load=_load(settings),
        prompts=_prompts(settings),
        tokens=observed(**asdict(tokens)),
        **_further_figures(good, settings),
        goodput=_goodput(run) if settings.slos_ms else None,
        client=observed(**asdict(client)),
        per_request=_per_request(load_run.records, load_run.began) if settings.detailed else None,
    )


def _reasons(
    run: BenchmarkRun, requests: RequestTally, tokens: verdict.Tokens, client: ClientReport
) -> Iterator[Reason | None]:
    settings, load_run = run.settings, run.load_run
    good = [record for record in load_run.records if record.ok]
    if load_run.cancelled:
        yield Reason("server_died", "the server ended while it was being measured")
    yield (failed := verdict.failures(requests, settings.max_failed_share))
    if not good:
        return
    yield missing_usage(tokens.without_usage, requests.completed)
    yield (too_long := usage.long_outputs(good, run.max_tokens))
    yield None if too_long else usage.undercounted(good) or usage.overcounted(good, run.count_tokens)
    yield None if settings.random_weights else usage.degenerate(good)
    yield verdict.prompt_mismatch(tokens, settings)
    yield verdict.unasked_cache_hits(tokens, settings, run.shared)
    yield window.replaced(load_run.records, run.scraper.started_since(load_run.began_unix))
    yield (limited := verdict.client_limit(client, load_run.duration_s))
    if limited or failed:  # either would look like the faults below, whose advice would mislead
        return
    yield verdict.buffered_streams(good)
    slots = None if settings.open_loop else settings.concurrency or requests.planned
    yield window.stalled(load_run.records, load_run.duration_s, slots)
    if slots and settings.concurrency:
        yield window.underfilled(requests.planned, slots, client.mean_concurrency)
        yield window.drifted(good, slots)


def _further_figures(good: Sequence[RequestRecord], settings: BenchmarkSettings) -> dict[str, object]:
    interactivities = [interactivity(tpot_s) for tpot_s in latencies_s(good, "tpot") if tpot_s]
    uncorrected_s = [tpot_s for record in good if (tpot_s := record.tpot_s) is not None]
    return {
        "samples": {name: len(latencies_s(good, name)) for name in LATENCIES if name in settings.latencies},
        "corrected_tpot_ms": summary_ms(latencies_s(good, "tpot"), settings.percentiles) or None,
        "uncorrected_tpot_ms": summary_ms(uncorrected_s, settings.percentiles) or None,
        "corrected_tpot_estimated": sum(record.first_tokens_estimated for record in good),
        "std_intvty": summarize(interactivities, ()).get("std"),
    }


def _load(settings: BenchmarkSettings) -> dict[str, object]:
    """As `LoadSettings.shape`. A file's prompts have no range."""
    drawn = settings.prompts if isinstance(settings.prompts, RandomPrompts) else None
    return {
        "request_rate": settings.rate if settings.open_loop else None,
        "burstiness": finite_or_inf(settings.burstiness),
        "prefix_len": drawn.prefix_len if drawn else 0,
        "range_ratio": drawn.range_ratio if drawn else None,
    }


def _prompts(settings: BenchmarkSettings) -> dict[str, object]:
    prompts = settings.prompts
    source: dict[str, object]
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


def _goodput(run: BenchmarkRun) -> dict[str, object]:
    slos_ms, load_run = run.settings.slos_ms, run.load_run
    good = [record for record in load_run.records if meets(record, slos_ms)]
    return {
        "slos_ms": dict(slos_ms),
        "requests": len(good),
        "share": len(good) / len(load_run.records),
        "output_throughput": sum(record.output_tokens or 0 for record in good) / load_run.duration_s,
    }


def _per_request(records: Sequence[RequestRecord], began: float) -> dict[str, object]:
    return {
        "started_s": [record.started - began for record in records],
        "e2el_s": [record.e2el_s for record in records],
        "server_prompt_tokens": [record.prompt_tokens for record in records],
        "cause": [record.cause and str(record.cause) for record in records],
    }
