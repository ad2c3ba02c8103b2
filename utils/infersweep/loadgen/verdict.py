"""Whether a point's figures may be published; `usage` and `window` have more rules. See `core/reasons.yaml`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from infersweep.core.result import Reason
from infersweep.core.validity import failed_requests
from infersweep.loadgen.metrics import ClientReport, RequestTally
from infersweep.loadgen.overlap import Shared
from infersweep.loadgen.prometheus import Scraper
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.settings import BenchmarkSettings, RandomPrompts

_PROMPT_TOLERANCE, _PROMPT_SLACK_TOKENS = 0.10, 32
_SMALLEST_KV_BLOCK, _LARGEST_KV_BLOCK = 16, 128  # tokens
_SERVER_TEMPLATE_TOKENS = 128  # what a chat route may add to a prompt that we did not count with its template
_CACHED_SHARE, _CACHED_SLACK_TOKENS = 0.05, 2
_LOST_SHARE = 0.05
_FOREIGN_SHARE = 0.1
_BLURRING_MERGED_SHARE, _MAX_MERGED_SHARE = 0.10, 0.50
_BUFFERED_CHUNKS, _BUFFERED_S, _FASTEST_TOKEN_S, _INSTANT_SHARE = 8, 0.1, 0.001, 0.01
_BUFFERED_AFTER_HEAD_S = 2
_BATCH_CHUNKS, _BATCH_HELD_S = 3, 0.05
_SHORTEST_TIMED_GAP_MS = 0.2  # no engine is faster, and no client could read such chunks apart
# A client that waits a few milliseconds for a shared core has not limited anything. One that never rests has.
_SCHEDULER_LAG_MS, _FROZEN_MS = 50, 1000
_SATURATED_SHARE, _SATURATED_S = 0.8, 1.0
_STARVED_SHARE, _STARVED_S = 0.5, 5.0  # or one that, whatever held it up, delivered under half the load for this long
_AWAY_SHARE, _AWAY_S = 0.45, 1.0  # or one that its host paused this much, as under a CPU quota


@dataclass(frozen=True)
class Tokens:
    """The server's counts beside ours, over the requests that completed."""

    without_usage: int  # requests
    our_prompt_mean: float | None
    server_prompt_mean: float | None
    cached_share: float | None
    cached_source: str | None
    acceptance_length: float | None

    @classmethod
    def of(
        cls, records: Sequence[RequestRecord], input_lens: Sequence[int | None], scraper: Scraper, disaggregated: bool
    ) -> "Tokens":
        good = [(ours, each) for ours, each in zip(input_lens, records, strict=True) if each.ok]
        counted = [(ours, each.prompt_tokens) for ours, each in good if each.prompt_tokens is not None]
        theirs = sum(count for _, count in counted)
        cached = [each.cached_tokens for _, each in good if each.cached_tokens is not None]
        if disaggregated and 2 * sum(_reports_transfer(each) for _, each in good) > len(cached):
            cached = []
        share = sum(cached) / theirs if cached and theirs else scraper.cached_share
        return cls(
            without_usage=sum(each.output_tokens is None for _, each in good),
            our_prompt_mean=_mean([ours for ours, _ in counted]),
            server_prompt_mean=_mean([count for _, count in counted]),
            cached_share=share,
            cached_source=None if share is None else "usage" if cached and theirs else "metrics",
            acceptance_length=scraper.acceptance_length,
        )


def _reports_transfer(record: RequestRecord) -> bool:
    """vLLM's decode worker reports as cached the KV that it was sent: all of the prompt, or its whole blocks."""
    cached = record.cached_tokens or 0
    rest = (record.prompt_tokens or 0) - cached
    return cached > 0 and rest <= (1 if cached % _SMALLEST_KV_BLOCK else _LARGEST_KV_BLOCK)


def _mean(counts: Sequence[int | None]) -> float | None:
    return sum(count or 0 for count in counts) / len(counts) if counts and None not in counts else None


def failures(requests: RequestTally, max_share: float) -> Reason | None:
    return failed_requests(requests.completed, requests.by_cause, max_share, requests.first_errors)


def prompt_mismatch(tokens: Tokens, settings: BenchmarkSettings) -> Reason | None:
    ours, theirs = tokens.our_prompt_mean, tokens.server_prompt_mean
    if ours is None or theirs is None:
        return None
    slack = _PROMPT_TOLERANCE * ours + _PROMPT_SLACK_TOKENS
    advice = "use the server's own tokenizer, or the prompt format ids"
    if settings.prompt_format == "ids":  # no tokenizer can differ
        slack, advice = max(_LOST_SHARE * ours, _PROMPT_SLACK_TOKENS), "check that it does not truncate prompts"
    if -slack <= theirs - ours <= slack + _uncounted_template_tokens(settings):
        return None
    return Reason(
        "prompt_tokens_mismatch", f"the server counted {theirs:,.0f} tokens a prompt, and we {ours:,.0f}; {advice}"
    )


def unasked_cache_hits(tokens: Tokens, settings: BenchmarkSettings, shared: Shared | None) -> Reason | None:
    if settings.prefix_cache or shared is None or tokens.cached_share is None:
        return None
    ours = tokens.our_prompt_mean or shared.fewest_tokens
    if not (length := tokens.server_prompt_mean or ours):
        return None
    # On the chat route a file's messages are never counted with their template.
    uncounted = _uncounted_template_tokens(settings) if tokens.our_prompt_mean else _template_tokens(settings)
    template = min(max(0, length - ours), uncounted)
    rightly = (shared.tokens + template + shared.share * (length - template)) / length
    if tokens.cached_share <= rightly + _CACHED_SHARE + _CACHED_SLACK_TOKENS / length:
        return None
    seen = f"{tokens.cached_share:.0%} of the prompt tokens came from the server's prefix cache"
    other = "change the seed" if isinstance(settings.prompts, RandomPrompts) else "send other prompts"
    advice = f"turn the cache off, restart the server or {other}"
    return Reason("prefix_cache_hits", f"{seen}, where the prompts share {rightly:.0%}; {advice}")


def _template_tokens(settings: BenchmarkSettings) -> int:
    return _SERVER_TEMPLATE_TOKENS if settings.route == "chat" else 0


def _uncounted_template_tokens(settings: BenchmarkSettings) -> int:
    return 0 if settings.chat_template else _template_tokens(settings)


def buffered_streams(good: Sequence[RequestRecord]) -> Reason | None:
    buffered = sum((_came_at_once(each) and _was_held_back(each)) or _came_in_batches(each) for each in good)
    if 2 * buffered <= len(good):
        return None
    seen = f"{buffered} of {len(good)} replies arrived whole or in batches, so their TTFT and TPOT mean nothing"
    return Reason("stream_buffered", f"{seen}; turn off response buffering in the router or proxy")


def _came_at_once(record: RequestRecord) -> bool:
    """Many chunks in one burst, after a wait in which they could all have been generated."""
    gaps_s, ttft_s = record.gaps_s, record.ttft_s or 0
    if len(gaps_s) < _BUFFERED_CHUNKS or ttft_s < max(_BUFFERED_S, _FASTEST_TOKEN_S * len(gaps_s)):
        return False
    return sum(gaps_s) < _INSTANT_SHARE * ttft_s and gaps_s.count(0) >= len(gaps_s) / 2


def _was_held_back(record: RequestRecord) -> bool:
    """Most proxies hold back the response's head too. After an early head, a short wait may be a fast server's."""
    since_head_s = (record.first_text or 0) - (record.responded or 0)
    with_head = since_head_s < _INSTANT_SHARE * (record.ttft_s or 0)
    return with_head or record.repacked or since_head_s > _BUFFERED_AFTER_HEAD_S


def _came_in_batches(record: RequestRecord) -> bool:
    """At the pace of the rest, the first text waited long for its batch to fill; and it was no single hiccup."""
    gaps_s, merged = record.gaps_s, record.chunks_with_first
    if not _BATCH_CHUNKS <= merged + 1 <= len(gaps_s):
        return False
    held_s = merged * sum(gaps_s) / (len(gaps_s) - merged)
    starts = [0, *(place for place, gap_s in enumerate(gaps_s, 1) if gap_s), len(gaps_s) + 1]
    return held_s > _BATCH_HELD_S and median(end - start for start, end in pairwise(starts)) >= _BATCH_CHUNKS


def client_limit(client: ClientReport, duration_s: float) -> Reason | None:
    saturated = client.busy_share >= _SATURATED_SHARE and client.busy_share * duration_s >= _SATURATED_S
    held_up = client.mean_send_lag_ms > _SCHEDULER_LAG_MS or client.max_send_lag_ms > _FROZEN_MS
    starved = client.send_lag_share > _STARVED_SHARE and duration_s >= _STARVED_S
    paused = client.away_share > _AWAY_SHARE and client.away_share * duration_s >= _AWAY_S
    blurred = client.merged_share > _MAX_MERGED_SHARE or client.first_merged_share > _LOST_SHARE
    advice = "give the client more workers or cores of its own"
    if client.queue_share > _LOST_SHARE:
        seen = f"the limit on concurrency held requests back by {client.mean_queue_ms:,.0f} ms on average"
        advice = "raise the limit or lower the rate"
    elif client.send_lag_share > _LOST_SHARE and (saturated or starved or held_up):
        seen = (
            f"requests left {client.mean_send_lag_ms:,.1f} ms late on average ({client.max_send_lag_ms:,.0f} at most)"
        )
    elif (saturated or paused) and blurred and (client.mean_gap_ms or 0) >= _SHORTEST_TIMED_GAP_MS:
        state = (
            f"{client.busy_share:.0%} busy" if saturated else f"kept from running {client.away_share:.0%} of the time"
        )
        seen = f"the client was {state}, and read {client.merged_share:.0%} of chunks too late to time"
    else:
        return None
    return Reason("client_limited", f"{seen}; {advice}")


def tolerated_failures(requests: RequestTally, max_share: float) -> Reason | None:
    return None if failures(requests, max_share) else failures(requests, 0)


def warmup_failures(warmup: RequestTally) -> Reason | None:
    failed = failures(warmup, 0)
    return failed and Reason("warmup_failed", f"in the warm-up, {failed.detail}")


def merged_chunks(client: ClientReport) -> Reason | None:
    if client.merged_share <= _BLURRING_MERGED_SHARE:
        return None
    seen = f"{client.merged_share:.0%} of chunks were read together with the one before, which blurs ITL"
    return Reason("chunks_merged", seen)


def missing_text(good: Sequence[RequestRecord]) -> Reason | None:
    textless = sum(each.first_text is None for each in good)
    if textless <= _LOST_SHARE * len(good):
        return None
    return Reason("text_missing", f"{textless} of {len(good)} replies held no text, so they have no TTFT or TPOT")


def untemplated_speculation(settings: BenchmarkSettings, tokens: Tokens) -> Reason | None:
    templated = settings.chat_template or settings.route == "chat"
    speculative = settings.speculative or tokens.acceptance_length
    if templated or not speculative or not isinstance(settings.prompts, RandomPrompts):
        return None
    seen = "drafts are accepted more often after bare random prompts than after users' own"
    return Reason("speculation_without_template", f"{seen}; use the chat template")


def foreign_tokens(
    generated: float | None, records: Sequence[RequestRecord], max_tokens: Sequence[int]
) -> Reason | None:
    """Whether the engine generated far more than all our requests can have taken."""
    asked = [max_tokens[each.index] for each in records]
    ours = sum(each.output_tokens or most if each.ok else most for each, most in zip(records, asked, strict=True))
    if generated is None or generated <= (1 + _FOREIGN_SHARE) * ours + 2 * max(asked):
        return None
    return foreign_traffic(f"the server generated {generated:,.0f} tokens, of which at most {ours:,} were ours")


def foreign_traffic(seen: str) -> Reason:
    return Reason("foreign_traffic", f"{seen}; stop its other clients, or measure a server of your own")
