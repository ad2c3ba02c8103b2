"""From what a benchmark saw to its verdict and its raw result."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import cast

from infersweep.core.job import METHOD_VERSION
from infersweep.core.load import LoadSettings
from infersweep.core.metrics import LATENCIES
from infersweep.core.result import Reason
from infersweep.core.stats import finite, interactivity, summarize
from infersweep.core.validity import missing_usage
from infersweep.formats.extension import Extension, verdict_fields
from infersweep.formats.fields import Json
from infersweep.formats.raw_result import ClientLabels, finite_or_inf, raw_result
from infersweep.loadgen import usage, verdict, window
from infersweep.loadgen.metrics import (
    ClientReport,
    RequestTally,
    details,
    observed,
    summary_ms,
)
from infersweep.loadgen.reading import BenchmarkRun, Reading, classic_reading
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.settings import BenchmarkSettings, RandomPrompts
from infersweep.loadgen.traffic import Prepared


def result_of(run: BenchmarkRun) -> Json:
    """Make the raw result, with its verdict."""
    it, load_run = run.settings, run.load_run
    if not run.rule:
        reading = classic_reading(run)
    else:
        from infersweep.loadgen.steady.reading import steady_reading

        reading = steady_reading(run, run.rule)
    labels = ClientLabels(it.backend, it.model, it.tokenizer or it.model, it.rate, it.burstiness, it.concurrency)
    began_unix, ours = load_run.began_unix + reading.began - load_run.began, cast(Extension, _our_part(run, reading))
    return raw_result(labels, began_unix, reading.seen, details(reading.records) if it.detailed else None, ours)


def _our_part(run: BenchmarkRun, reading: Reading) -> dict[str, object]:
    settings, records = run.settings, reading.records
    requests, client = RequestTally.of(records), ClientReport.of(run.load_run)
    tokens = verdict.Tokens.of(records, run.input_lens(records), run.scraper, settings.disaggregated)
    good = [record for record in records if record.ok]
    warmup = RequestTally.of(reading.warmup) if reading.warmup else None
    found = list(_reasons(run, reading, requests, tokens, client))
    cautions = [
        verdict.tolerated_failures(requests, settings.max_failed_share),
        verdict.warmup_failures(warmup) if warmup else None,
        verdict.merged_chunks(client),
        verdict.missing_text(good),
        verdict.untemplated_speculation(settings, tokens),
        *reading.warnings,
        *run.prepared.warnings,
    ]
    return observed(
        **verdict_fields(filter(None, found)),
        method_version=METHOD_VERSION,
        method="steady" if settings.steady else None,
        warnings=[caution.as_json() for caution in cautions if caution],
        requests=asdict(requests),
        warmup=asdict(warmup) if warmup else None,
        load=_load(settings),
        prompts=_prompts(settings, run.prepared),
        tokens=observed(**asdict(tokens)),
        **_further_figures(good, reading, settings),
        **reading.more,
        client=observed(**asdict(client)),
        per_request=_per_request(records, reading.began) if settings.detailed else None,
    )


def _reasons(
    run: BenchmarkRun, reading: Reading, requests: RequestTally, tokens: verdict.Tokens, client: ClientReport
) -> Iterator[Reason | None]:
    settings, load_run = run.settings, run.load_run
    good = [record for record in reading.records if record.ok]
    if load_run.cancelled:
        yield Reason("server_died", "the server ended while it was being measured")
    yield (failed := verdict.failures(requests, settings.max_failed_share))
    if not good:
        return
    yield missing_usage(tokens.without_usage, requests.completed)
    yield (too_long := usage.long_outputs(good, run.prepared.measured.queue.max_tokens))
    yield None if too_long else usage.undercounted(good) or usage.overcounted(good, run.count_tokens)
    yield None if settings.random_weights else usage.degenerate(good)
    yield verdict.prompt_mismatch(tokens, settings)
    yield verdict.unasked_cache_hits(tokens, settings, run.prepared.shared)
    yield window.replaced(reading.records, run.scraper.started_since(load_run.began_unix))
    if not too_long:
        max_tokens = run.prepared.measured.queue.max_tokens
        yield verdict.foreign_tokens(run.scraper.generated_tokens, load_run.records, max_tokens)
    yield (limited := verdict.client_limit(client, load_run.duration_s))
    if limited or failed:  # either would look like the faults below, whose advice would mislead
        return
    yield verdict.buffered_streams(good)
    yield from reading.faults


def _further_figures(good: Sequence[RequestRecord], reading: Reading, settings: BenchmarkSettings) -> dict[str, object]:
    interactivities = [interactivity(tpot_s) for tpot_s in reading.latencies_s["tpot"] if tpot_s]
    uncorrected_s = [tpot_s for record in good if (tpot_s := record.tpot_s) is not None]
    return {
        "samples": {name: len(reading.latencies_s[name]) for name in LATENCIES if name in settings.latencies},
        "corrected_tpot_ms": summary_ms(reading.latencies_s["tpot"], settings.percentiles) or None,
        "uncorrected_tpot_ms": summary_ms(uncorrected_s, settings.percentiles) or None,
        "corrected_tpot_estimated": sum(record.first_tokens_estimated for record in good),
        "std_intvty": summarize(interactivities, ()).get("std"),
    }


def _load(settings: BenchmarkSettings) -> dict[str, object]:
    """As `LoadSettings.shape`. A file's prompts have no range."""
    load = LoadSettings(
        request_rate=finite(settings.rate),
        time_scale=settings.time_scale,
        method="steady" if settings.steady else "classic",
    )
    if isinstance(drawn := settings.prompts, RandomPrompts):
        spread = {"isl_stddev": drawn.input_stddev, "osl_stddev": drawn.output_stddev}
        load = replace(load, prefix_len=drawn.prefix_len, prefix_groups=drawn.prefix_groups, **spread)  # type: ignore[arg-type]
    range_ratio = drawn.range_ratio if isinstance(drawn, RandomPrompts) else None
    return {**load.shape, "burstiness": finite_or_inf(settings.burstiness), "range_ratio": range_ratio}


def _prompts(settings: BenchmarkSettings, prepared: Prepared) -> dict[str, object]:
    return prepared.origin | {
        "route": settings.route,
        "format": settings.prompt_format,
        "chat_template": settings.chat_template,
        "forced_length": prepared.measured.queue.forced,
        "seed": settings.seed,
        "salt": settings.salt,
    }


def _per_request(records: Sequence[RequestRecord], began: float) -> dict[str, object]:
    return {
        "started_s": [record.started - began for record in records],
        "send_lag_s": [record.send_lag_s for record in records],
        "e2el_s": [record.e2el_s for record in records],
        "server_prompt_tokens": [record.prompt_tokens for record in records],
        "cause": [record.cause and str(record.cause) for record in records],
    }
