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
_BUFFERED_CHUNKS, _BUFFERED_S, _FASTEST_TOKEN_S = 8, 0.1, 0.001
# A client that waits a few milliseconds for a shared core has not limited anything. One that never rests has.
_SCHEDULER_LAG_MS = 50
_SATURATED_SHARE, _SATURATED_S = 0.8, 1.0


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
    buffered = sum(map(_came_at_once, good))
    if 2 * buffered <= len(good):
        return None
    seen = f"{buffered} of {len(good)} replies arrived whole, so their TTFT and TPOT mean nothing"
    return Reason("stream_buffered", f"{seen}; turn off response buffering in the router or proxy")


def _came_at_once(outcome: Outcome) -> bool:
    """Many chunks in one burst, after a wait in which they could all have been generated."""
    gaps_s = outcome.gaps_s
    if len(gaps_s) < _BUFFERED_CHUNKS or (ttft_s := outcome.ttft_s or 0) < max(
        _BUFFERED_S, _FASTEST_TOKEN_S * len(gaps_s)
    ):
        return False
    return sum(gaps_s) < 0.01 * ttft_s and gaps_s.count(0) >= len(gaps_s) / 2


def client_limit(client: ClientReport, duration_s: float) -> Reason | None:
    saturated = client.busy_share >= _SATURATED_SHARE and client.busy_share * duration_s >= _SATURATED_S
    advice = "give the client more workers or cores of its own"
    if client.queue_share > _LOST_SHARE:
        seen = f"the limit on concurrency held requests back by {client.mean_queue_ms:,.0f} ms on average"
        advice = "raise the limit or lower the rate"
    elif client.send_lag_share > _LOST_SHARE and (saturated or client.mean_send_lag_ms > _SCHEDULER_LAG_MS):
        seen = f"requests left {client.mean_send_lag_ms:,.1f} ms late on average"
    elif saturated and (client.merged_share > _MOST_MERGED_SHARE or client.first_merged_share > _LOST_SHARE):
        seen = (
            f"the client was {client.busy_share:.0%} busy and read {client.merged_share:.0%} of chunks too late to time"
        )
    else:
        return None
    return Reason("client_limited", f"{seen}; {advice}")


def cautions(settings: Settings, requests: Requests, tokens: Tokens, client: ClientReport) -> list[Reason]:
    """What a reader should know of a point, valid or not."""
    found = []
    if requests.failed and (some := failures(requests, 0)) and not failures(requests, settings.max_failed_share):
        found.append(some)
    if client.merged_share > _BLURRING_MERGED_SHARE:
        seen = f"{client.merged_share:.0%} of chunks were read together with the one before"
        found.append(Reason("chunks_merged", f"{seen}, which blurs the percentiles of ITL"))
    templated = settings.chat_template or settings.route == "chat"
    speculative = settings.speculative or tokens.acceptance_length
    if speculative and isinstance(settings.prompts, RandomPrompts) and not templated:
        seen = "drafts are accepted more often after bare random prompts than after users' own"
        found.append(Reason("speculation_without_template", f"{seen}; use the chat template"))
    return found
