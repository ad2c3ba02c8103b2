"""Why a point is no faster, from its timeline and its figures. Where the evidence is thin, nothing is said."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import fmean, median

from infersweep.core.messages import count
from infersweep.core.reasons import explanations
from infersweep.core.timeline import Finding, Timeline

_LEAST_STEPS = 3
_FULL_KV, _PREEMPTED_SHARE = 0.9, 0.02
_QUEUED_SHARE, _LASTING_SHARE = 0.15, 0.6  # of the requests, and of the steps
_OUTSIDE_SHARE, _LEAST_OUTSIDE, _SEEN_TOKENS_SHARE = 0.3, 1.5, 0.7
_SLOWED_CLOCK = 0.85
_POOR_ACCEPTANCE = 1.3
_TRANSFER_SHARE = 0.3
_UNEVEN, _LEAST_ON_A_RANK = 1.5, 2
_BUSY_GPU = 0.8
_MOSTLY_PREFILL, _MOSTLY_DECODE = 0.5, 0.4


@dataclass(frozen=True)
class Evidence:
    timeline: Timeline
    metrics: Mapping[str, float]
    requests: int = 0  # that completed
    logged_preemptions: int = 0  # of an engine that counts none in its metrics
    disaggregated: bool = False

    def mean(self, name: str) -> float | None:
        return self.timeline.mean(name) if len(self.timeline.values(name)) >= _LEAST_STEPS else None

    def lasts(self, name: str) -> bool:
        """Whether the series is above zero in most steps."""
        steps = self.timeline.values(name)
        return sum(each > 0 for each in steps) >= _LASTING_SHARE * len(steps)

    @property
    def preemptions(self) -> int:
        return round(sum(self.timeline.values("preemptions"))) or self.logged_preemptions


def prefill_share(metrics: Mapping[str, float]) -> float | None:
    """The share of a request's time that goes to prefills: its own, and those that hold up its tokens."""
    ttft, e2el, tpot = (metrics.get(f"mean_{name}") for name in ("ttft", "e2el", "tpot"))
    if not (ttft and e2el):
        return None
    unhindered = min(metrics.get("median_itl", tpot) / tpot, 1) if tpot else 1
    return 1 - (1 - ttft / e2el) * (unhindered or 1)


def _queue(seen: Evidence) -> str | None:
    running, waiting = seen.mean("running"), seen.mean("waiting")
    if not (waiting and seen.lasts("waiting")):
        return None
    held = waiting + running if running is not None else seen.mean("in_flight") or 0
    return (
        f"on average {held - waiting:,.1f} requests ran and {waiting:,.1f} waited"
        if waiting > _QUEUED_SHARE * held
        else None
    )


def _waiting(seen: Evidence) -> Iterator[Finding]:
    queue, usage = _queue(seen), seen.timeline.values("kv_usage")
    full = [f"the KV cache was {median(usage):.0%} full"] if usage and median(usage) >= _FULL_KV else []
    if seen.preemptions >= max(2, _PREEMPTED_SHARE * seen.requests):
        yield Finding(
            "kv_pressure", ", and ".join([*full, f"the engine preempted {count(seen.preemptions, 'request')}"])
        )
    elif queue and full:
        yield Finding("kv_pressure", f"{full[0]}, so {queue}")
    elif queue:
        yield Finding("queueing", queue + (f", with the KV cache {median(usage):.0%} full" if usage else ""))


def _frontend(seen: Evidence) -> Iterator[Finding]:
    ours, running, waiting = (seen.mean(name) for name in ("in_flight", "running", "waiting"))
    tokens, engines = seen.mean("tokens_per_s"), seen.mean("engine_tokens_per_s")
    # Behind a load balancer the page is one replica's. A request whose KV is on its way is in no gauge.
    is_whole = not seen.disaggregated and (engines is None or engines >= _SEEN_TOKENS_SHARE * (tokens or 0))
    if not (ours and is_whole) or running is None or waiting is None or not (engines or running):
        return
    if (outside := ours - running - waiting) >= max(_OUTSIDE_SHARE * ours, _LEAST_OUTSIDE):
        cpu = f", whose process used {cores:.0%} of a core" if (cores := seen.mean("frontend_cores")) else ""
        where = f"the other {outside:,.0f} were in the network or its front end{cpu}"
        yield Finding(
            "frontend_bound", f"of {ours:,.0f} requests in flight the engine held {running + waiting:,.0f}; {where}"
        )


def _throttled(seen: Evidence) -> Iterator[Finding]:
    """A loaded GPU often touches its power limit, so only one that lost much of its clock counts."""
    clock, most = seen.mean("clock_mhz"), seen.timeline.max_clock_mhz
    if clock and most and clock < _SLOWED_CLOCK * most and seen.lasts("throttled"):
        why = " and ".join(seen.timeline.throttle_reasons)
        yield Finding("throttled", f"a GPU ran at {clock:,.0f} of {most:,.0f} MHz, held back by {why}")


def _parts(seen: Evidence) -> Iterator[Finding]:
    if (accepted := seen.mean("acceptance_length")) and accepted < _POOR_ACCEPTANCE:
        yield Finding("low_acceptance", f"a speculative step gave only {accepted:.2f} tokens")
    transfer_ms, ttft_ms = seen.mean("kv_transfer_ms"), 1000 * seen.metrics.get("mean_ttft", 0)
    if transfer_ms and ttft_ms and transfer_ms > _TRANSFER_SHARE * ttft_ms:
        yield Finding(
            "kv_transfer", f"moving a request's KV cache took {transfer_ms:,.0f} ms of a TTFT of {ttft_ms:,.0f} ms"
        )
    ranks = seen.timeline.rank_running
    is_loaded = ranks and seen.mean("running") and fmean(ranks) >= _LEAST_ON_A_RANK
    if is_loaded and (max(ranks) >= _UNEVEN * fmean(ranks) or min(ranks) < fmean(ranks) / (2 * _UNEVEN)):
        spread = f"the busiest of {len(ranks)} ranks ran {max(ranks):,.1f} requests, and the idlest {min(ranks):,.1f}"
        yield Finding("rank_imbalance", spread)


def _gpu_bound(seen: Evidence) -> Iterator[Finding]:
    busy, share = seen.mean("gpu_util"), prefill_share(seen.metrics)
    if not busy or busy < _BUSY_GPU or share is None:
        return
    roofline = f", at {reached:.0%} of their roofline" if (reached := seen.metrics.get("roofline_share")) else ""
    gpus = f"the GPUs were {busy:.0%} busy{roofline}"
    if share >= _MOSTLY_PREFILL:
        yield Finding("prefill_bound", f"{gpus}, and prefills took {share:.0%} of a request's time")
    elif share <= _MOSTLY_DECODE:
        yield Finding("decode_bound", f"{gpus}, and decoding took {1 - share:.0%} of a request's time")


def diagnose(seen: Evidence, advice: Mapping[str, str]) -> tuple[Finding, ...]:
    """The weightiest first. `advice` is the engine's own, by code."""
    held_up = [*_waiting(seen), *_frontend(seen)]  # such a wait is in TTFT, where it would pass for prefill
    found = [*held_up, *_throttled(seen), *_parts(seen), *(() if held_up else _gpu_bound(seen))]
    return tuple(
        replace(each, advice=advice.get(each.code, explanations()["finding"][each.code].cure)) for each in found
    )
