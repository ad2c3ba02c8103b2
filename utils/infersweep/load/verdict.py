"""Whether a point's figures may be published. `docs/metrics.md` explains each rule."""

from collections.abc import Sequence
from dataclasses import dataclass

from infersweep.core.result import Reason
from infersweep.core.stats import exceeds_share
from infersweep.load.counters import Counters
from infersweep.load.metrics import ClientReport, Requests
from infersweep.load.outcome import Outcome
from infersweep.load.settings import RandomPrompts, Settings

_PROMPT_TOLERANCE, _PROMPT_SLACK_TOKENS = 0.10, 32
_SERVER_TEMPLATE_TOKENS = 128  # what a chat route may add to a prompt that we did not count with its template
_CACHED_SHARE, _CACHED_SLACK_TOKENS = 0.05, 2
_LOST_SHARE = 0.05
_BLURRING_MERGED_SHARE, _MOST_MERGED_SHARE = 0.10, 0.50
_BUFFERED_CHUNKS, _BUFFERED_S, _FASTEST_TOKEN_S, _INSTANT_SHARE = 8, 0.1, 0.001, 0.01
_BUFFERED_AFTER_HEAD_S = 2
_SHORTEST_TIMED_GAP_MS = 0.2  # no engine is faster, and no client could read such chunks apart
# A client that waits a few milliseconds for a shared core has not limited anything. One that never rests has.
_SCHEDULER_LAG_MS, _FROZEN_MS = 50, 1000
_SATURATED_SHARE, _SATURATED_S = 0.8, 1.0
_STARVED_SHARE, _STARVED_S = 0.5, 5.0  # or one that, whatever held it up, delivered under half the load for this long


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
    def of(cls, outcomes: Sequence[Outcome], input_lens: Sequence[int | None], counters: Counters) -> "Tokens":
        good = [(ours, each) for ours, each in zip(input_lens, outcomes, strict=True) if each.ok]
        counted = [(ours, each.prompt_tokens) for ours, each in good if each.prompt_tokens is not None]
        theirs = sum(count for _, count in counted)
        cached = [each.cached_tokens for _, each in good if each.cached_tokens is not None]
        share = sum(cached) / theirs if cached and theirs else counters.cached_share
        return cls(
            without_usage=sum(each.output_tokens is None for _, each in good),
            our_prompt_mean=_mean([ours for ours, _ in counted]),
            server_prompt_mean=_mean([count for _, count in counted]),
            cached_share=share,
            cached_source=None if share is None else "usage" if cached and theirs else "metrics",
            acceptance_length=counters.acceptance_length,
        )


def _mean(counts: Sequence[int | None]) -> float | None:
    return sum(count or 0 for count in counts) / len(counts) if counts and None not in counts else None


def failures(requests: Requests, most_share: float) -> Reason | None:
    if requests.completed and not exceeds_share(requests.failed, requests.planned, most_share):
        return None
    causes = "; ".join(f"{n} {cause} ({requests.first_errors[cause]})" for cause, n in requests.by_cause.items())
    return Reason("requests_failed", f"{requests.failed} of {requests.planned} requests failed: {causes}")


def missing_usage(tokens: Tokens, requests: Requests) -> Reason | None:
    if not tokens.without_usage:
        return None
    seen = f"{tokens.without_usage} of {requests.completed} replies had no usage, so their tokens cannot be counted"
    return Reason("usage_missing", f"{seen}; the server must honour stream_options.include_usage")


def prompt_mismatch(tokens: Tokens, settings: Settings) -> Reason | None:
    ours, theirs = tokens.our_prompt_mean, tokens.server_prompt_mean
    if ours is None or theirs is None:
        return None
    slack = _PROMPT_TOLERANCE * ours + _PROMPT_SLACK_TOKENS
    if -slack <= theirs - ours <= slack + _uncounted_template_tokens(settings):
        return None
    seen = f"the server counted {theirs:,.0f} tokens a prompt, and we {ours:,.0f}"
    return Reason("prompt_tokens_mismatch", f"{seen}; use the server's own tokenizer, or the prompt format ids")


def unasked_cache_hits(tokens: Tokens, settings: Settings, shared_tokens: int | None) -> Reason | None:
    ours, theirs = tokens.our_prompt_mean, tokens.server_prompt_mean
    if settings.prefix_cache or shared_tokens is None or tokens.cached_share is None or not ours:
        return None
    template = min(max(0, (theirs or ours) - ours), _uncounted_template_tokens(settings))
    if tokens.cached_share <= _CACHED_SHARE + (shared_tokens + template + _CACHED_SLACK_TOKENS) / (theirs or ours):
        return None
    seen = f"{tokens.cached_share:.0%} of the prompt tokens came from the server's prefix cache"
    return Reason("prefix_cache_hits", f"{seen}; turn the cache off, restart the server or change the seed")


def _uncounted_template_tokens(settings: Settings) -> int:
    return _SERVER_TEMPLATE_TOKENS if settings.route == "chat" and not settings.chat_template else 0


def buffered_streams(good: Sequence[Outcome]) -> Reason | None:
    buffered = sum(_came_at_once(each) and _was_held_back(each) for each in good)
    if 2 * buffered <= len(good):
        return None
    seen = f"{buffered} of {len(good)} replies arrived whole, so their TTFT and TPOT mean nothing"
    return Reason("stream_buffered", f"{seen}; turn off response buffering in the router or proxy")


def _came_at_once(outcome: Outcome) -> bool:
    """Many chunks in one burst, after a wait in which they could all have been generated."""
    gaps_s, ttft_s = outcome.gaps_s, outcome.ttft_s or 0
    if len(gaps_s) < _BUFFERED_CHUNKS or ttft_s < max(_BUFFERED_S, _FASTEST_TOKEN_S * len(gaps_s)):
        return False
    return sum(gaps_s) < _INSTANT_SHARE * ttft_s and gaps_s.count(0) >= len(gaps_s) / 2


def _was_held_back(outcome: Outcome) -> bool:
    """Most proxies hold back the response's head too. After an early head, a short wait may be a fast server's."""
    since_head_s = (outcome.first_text or 0) - (outcome.responded or 0)
    return since_head_s < _INSTANT_SHARE * (outcome.ttft_s or 0) or since_head_s > _BUFFERED_AFTER_HEAD_S


def client_limit(client: ClientReport, duration_s: float) -> Reason | None:
    saturated = client.busy_share >= _SATURATED_SHARE and client.busy_share * duration_s >= _SATURATED_S
    held_up = client.mean_send_lag_ms > _SCHEDULER_LAG_MS or client.max_send_lag_ms > _FROZEN_MS
    starved = client.send_lag_share > _STARVED_SHARE and duration_s >= _STARVED_S
    blurred = client.merged_share > _MOST_MERGED_SHARE or client.first_merged_share > _LOST_SHARE
    advice = "give the client more workers or cores of its own"
    if client.queue_share > _LOST_SHARE:
        seen = f"the limit on concurrency held requests back by {client.mean_queue_ms:,.0f} ms on average"
        advice = "raise the limit or lower the rate"
    elif client.send_lag_share > _LOST_SHARE and (saturated or starved or held_up):
        seen = (
            f"requests left {client.mean_send_lag_ms:,.1f} ms late on average ({client.max_send_lag_ms:,.0f} at most)"
        )
    elif saturated and blurred and (client.mean_gap_ms or 0) >= _SHORTEST_TIMED_GAP_MS:
        seen = (
            f"the client was {client.busy_share:.0%} busy and read {client.merged_share:.0%} of chunks too late to time"
        )
    else:
        return None
    return Reason("client_limited", f"{seen}; {advice}")


def tolerated_failures(requests: Requests, most_share: float) -> Reason | None:
    return None if failures(requests, most_share) else failures(requests, 0)


def warmup_failures(warmup: Requests) -> Reason | None:
    failed = failures(warmup, 0)
    return failed and Reason("warmup_failed", f"in the warm-up, {failed.detail}")


def merged_chunks(client: ClientReport) -> Reason | None:
    if client.merged_share <= _BLURRING_MERGED_SHARE:
        return None
    seen = f"{client.merged_share:.0%} of chunks were read together with the one before, which blurs ITL"
    if client.first_merged_share > _MOST_MERGED_SHARE:
        seen += "; most first chunks were too, so if a proxy buffers the streams TTFT reads high and TPOT low"
    return Reason("chunks_merged", seen)


def missing_text(good: Sequence[Outcome]) -> Reason | None:
    textless = sum(each.first_text is None for each in good)
    if textless <= _LOST_SHARE * len(good):
        return None
    return Reason("text_missing", f"{textless} of {len(good)} replies held no text, so they have no TTFT or TPOT")


def long_outputs(good: Sequence[Outcome], max_tokens: Sequence[int]) -> Reason | None:
    if not (over := sum((each.output_tokens or 0) > max_tokens[each.index] for each in good)):
        return None
    seen = f"{over} of {len(good)} replies had more tokens than asked for"
    return Reason("outputs_too_long", f"{seen}; check that the server honours the request's limit")


def untemplated_speculation(settings: Settings, tokens: Tokens) -> Reason | None:
    templated = settings.chat_template or settings.route == "chat"
    speculative = settings.speculative or tokens.acceptance_length
    if templated or not speculative or not isinstance(settings.prompts, RandomPrompts):
        return None
    seen = "drafts are accepted more often after bare random prompts than after users' own"
    return Reason("speculation_without_template", f"{seen}; use the chat template")
