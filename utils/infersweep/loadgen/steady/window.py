"""Finding the window in which a load is steady, and the rates that it shows. `docs/steady-state.md` has the method."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.steady.intervals import Values, batch_sums, student
from infersweep.loadgen.steady.tokens import Streams, Work

_STRETCHES = 32
_LATER_STARTS = (0, 0.25, 0.5)  # shares of the time since the opening that may be given up, to leave a transient behind
_LEAST_ERROR = 0.01  # a machine wanders by about this over spans that no short window sees
_PRIOR_SPREAD = 0.2  # of a first guess at prefill's share of the time
_LEAST_TREND, _TREND_ERRORS = 0.01, 2.5  # halves that differ by less than either are alike
_TREND_SHARE = 0.8  # of the difference between the halves, which a drift may yet add
_OPEN_LOOP_WARMUP = 1.5  # times a request's duration
_GROWTH_SHARE, _GROWTH_SPREADS = 0.025, 2  # of the arrivals, and of a Poisson count of those in flight


@dataclass(frozen=True)
class Offered:
    """The load that is applied."""

    input_lens: Sequence[int | None]
    slots: int | None = None  # of a closed loop
    rate: float | None = None  # of an open one
    mean_lengths: tuple[float, float] | None = None  # where they are known, and a closed loop was started mixed


class Figure(NamedTuple):
    value: float
    error: float  # half its 95% interval, as a share of it
    is_trending: bool = False


@dataclass(frozen=True)
class Window:
    start: float
    end: float
    begun: list[RequestRecord]  # whose first token came in it, in the order in which they started
    work: Work
    requests: Figure  # these four are rates, for a second
    input_tokens: Figure
    output_tokens: Figure
    tokens: Figure
    tpot_s: Figure | None = None  # over all tokens, where it can be corrected as the rates are
    is_growing: bool = False  # an open loop's queue

    @property
    def duration_s(self) -> float:
        return self.end - self.start

    @property
    def is_settled(self) -> bool:
        return not (self.is_growing or self.output_tokens.is_trending)

    @property
    def whole(self) -> list[RequestRecord]:
        """Those up to the first that is unfinished. Later ones that have ended are the short ones."""
        cut = next((place for place, each in enumerate(self.begun) if each.unfinished), len(self.begun))
        return self.begun[:cut]


def _judged(value: float, residuals: Values, shares: Values, fitted: int = 0, more_variance: float = 0) -> Figure:
    """Give a figure its error, from what its stretches leave unexplained, as shares of the whole."""
    sums, sizes = batch_sums(residuals), batch_sums(shares)
    if (dof := len(sums) - 1) < 1 or not value:
        return Figure(value, math.inf)
    variance = float(np.square(sums).sum()) * len(sums) / max(dof - fitted, 1)
    early = np.cumsum(sizes) - sizes / 2 < 0.5
    if early.all() or not early.any():
        return Figure(value, math.inf)
    halves = [sums[half].sum() / sizes[half].sum() for half in (early, ~early)]
    trend, within = float(abs(halves[0] - halves[1])), sums - sizes * np.where(early, *halves)
    trend_spread = 2 * math.sqrt(float(np.square(within).sum()) * len(sums) / max(dof - 1, 1))
    error = math.hypot(student(dof) * math.sqrt(variance + more_variance), _TREND_SHARE * trend, _LEAST_ERROR)
    return Figure(value, error, trend > max(_LEAST_TREND, _TREND_ERRORS * trend_spread))


def _rate(counts: Values, seconds: Values) -> Figure:
    total, shares = float(counts.sum()), seconds / seconds.sum()
    return _judged(total / float(seconds.sum()), shares - counts / (total or 1), shares)


def _cost_of_a_request(
    cost: Values, prompts: Values, replies: Values, means: tuple[float, float], guess: float
) -> Figure:
    """Find what a mean request costs, where a window holds more or fewer prefills than its share.

    The cost is split between input and output tokens by a regression over the stretches, which `guess` at the input's
    share steadies. Each part is then scaled to the known mean length.
    """
    shares, of_prompts, of_replies = (each / each.sum() for each in (cost, prompts, replies))
    x, y = of_prompts - of_replies, shares - of_replies
    guess, spread = min(max(guess, 0), 1), float(x @ x)
    free = float(x @ y) / spread if spread and len(x) > 3 else guess
    noise = max(float(np.square(y - free * x).sum()) / max(len(x) - 2, 1), 1e-12)
    weight = noise / _PRIOR_SPREAD**2
    share = min(max((float(x @ y) + weight * guess) / (spread + weight), 0), 1)
    by_prompts, by_replies = means[0] / float(prompts.sum()), means[1] / float(replies.sum())
    part = share * by_prompts + (1 - share) * by_replies
    doubt = ((by_prompts - by_replies) / part) ** 2 * noise / (spread + weight)
    return _judged(float(cost.sum()) * part, y - share * x, shares, fitted=1, more_variance=doubt)


def _begun(streams: Streams, start: float, end: float, sent_since: float) -> list[RequestRecord]:
    inside = streams.records[int(streams.firsts.searchsorted(start)) : int(streams.firsts.searchsorted(end, "right"))]
    return sorted((each for each in inside if each.started >= sent_since), key=lambda each: each.started)


# A closed loop


def _opened(records: Sequence[RequestRecord], offered: Offered) -> float:
    """When the opening wave was over: all of it had begun to answer, or unless it was mixed, as many had ended."""
    opening = sorted(records, key=lambda each: each.sent)[: offered.slots]
    begun = max(each.first_text or (math.inf if each.unfinished else each.ended) for each in opening)
    ends = sorted(each.ended for each in records if not each.unfinished)
    if offered.mean_lengths:
        return begun if len(opening) == offered.slots else math.inf
    return max(begun, ends[len(opening) - 1]) if len(ends) >= (offered.slots or 0) else math.inf


def _edges(streams: Streams, start: float, end: float) -> Values:
    """Cut at first tokens, where no prompt is half done. Those of one step of the engine are one moment."""
    if not len(firsts := streams.firsts[(streams.firsts >= start) & (streams.firsts <= end)]):
        return firsts
    together_s = min(streams.step_s, (end - start) / len(firsts)) / 2
    moments = firsts[np.diff(firsts, append=np.inf) > together_s]
    return np.unique(moments[np.linspace(0, len(moments) - 1, _STRETCHES + 1).round().astype(int)])


def _closed_window(streams: Streams, offered: Offered, edges: Values, begun: list[RequestRecord]) -> Window:
    work, span = streams.work_between(edges), (float(edges[0]), float(edges[-1]))
    if not (means := offered.mean_lengths) or not work.input_tokens.any():
        counts = (work.prefills, work.input_tokens, work.output_tokens, work.input_tokens + work.output_tokens)
        return Window(*span, begun, work, *(_rate(each, work.seconds) for each in counts))  # type: ignore[arg-type]
    unhindered_s = streams.token_s * float(work.later_tokens.sum())
    guess = 1 - unhindered_s / (offered.slots or 1) / float(work.seconds.sum())
    took = _cost_of_a_request(work.seconds, work.input_tokens, work.output_tokens, means, guess)
    rates = (took._replace(value=amount / took.value) for amount in (1, *means, sum(means)))
    later, tpot_s = means[1] - float(work.first_tokens.sum() / work.prefills.sum()), None
    if later > 0 and work.later_tokens.any() and work.decoding_s.any():
        guess = 1 - unhindered_s / float(work.decoding_s.sum())
        decoding = _cost_of_a_request(work.decoding_s, work.input_tokens, work.later_tokens, (means[0], later), guess)
        tpot_s = decoding._replace(value=decoding.value / later)
    return Window(*span, begun, work, *rates, tpot_s=tpot_s)  # type: ignore[arg-type,misc]


def _closed_windows(records: Sequence[RequestRecord], offered: Offered, end: float) -> Iterator[Window]:
    streams, opened = Streams.of(records, offered.input_lens), _opened(records, offered)
    # Requests that were sent during the opening wait behind it, so the window waits for one that was not.
    first = next((each.first_text or 0 for each in streams.records if each.sent >= opened), math.inf)
    for given_up in _LATER_STARTS if first < end else ():
        start = first + given_up * (end - first)
        if len(edges := _edges(streams, start, end)) > 1:
            yield _closed_window(streams, offered, edges, _begun(streams, start, edges[-1], opened))


# An open loop


def _in_flight(records: Sequence[RequestRecord], moments: Values) -> Values:
    started = np.sort([each.started for each in records])
    ended = np.sort([each.ended for each in records if not each.unfinished])
    return (started.searchsorted(moments) - ended.searchsorted(moments)).astype(float)


def _open_window(
    records: Sequence[RequestRecord], streams: Streams, offered: Offered, start: float, end: float
) -> Window:
    """What arrives is served, unless it fails or the queue grows. So those two are what is measured."""
    moments = np.linspace(start, end, 8 * _STRETCHES)
    in_flight, arrivals = _in_flight(records, moments), (offered.rate or 0) * float(end - start)
    growth, fewest = np.polyfit(np.linspace(0, 1, len(moments)), in_flight, 1).tolist()
    spread = math.sqrt(2 * max(fewest, 1))
    rises = bool((np.diff(in_flight.reshape(4, -1).mean(axis=1)) > 0).all())
    is_growing = rises and growth > max(_GROWTH_SHARE * arrivals, _GROWTH_SPREADS * spread)
    ended = [each for each in records if start < each.ended <= end and not each.unfinished]
    good = [each for each in ended if each.ok]
    served = len(good) / (end - start) if is_growing else (offered.rate or 0) * len(good) / max(len(ended), 1)
    error = math.hypot(max(abs(growth), spread) / arrivals, _LEAST_ERROR)
    inputs = np.array([offered.input_lens[each.index] or each.prompt_tokens or 0 for each in good] or [0])
    outputs = np.array([each.output_tokens or 0 for each in good] or [0])
    seen, known = (inputs, outputs, inputs + outputs), offered.mean_lengths
    means = (*known, sum(known)) if known else [float(each.mean()) for each in seen]
    errors = (
        0 if known else student(len(each) - 1) * each.std() / (each.mean() or 1) / math.sqrt(len(each)) for each in seen
    )
    rates = (Figure(served * mean, math.hypot(error, more)) for mean, more in zip(means, errors, strict=True))
    work, begun = streams.work_between(np.array([start, end])), _begun(streams, start, end, -math.inf)
    return Window(start, end, begun, work, Figure(served, error), *rates, is_growing=is_growing)  # type: ignore[arg-type,misc]


def _open_windows(records: Sequence[RequestRecord], offered: Offered, end: float) -> Iterator[Window]:
    """The server fills from empty for about as long as a request takes. Early ones tell how long that is."""
    in_order = sorted(records, key=lambda each: each.started)
    if not (took_s := [each.ended - each.started for each in in_order[: max(3, len(records) // 8)] if each.ok]):
        return
    start, streams = (
        in_order[0].started + _OPEN_LOOP_WARMUP * float(np.mean(took_s)),
        Streams.of(records, offered.input_lens),
    )
    if start < end and (window := _open_window(records, streams, offered, start, end)).begun:
        yield window


def find_window(records: Sequence[RequestRecord], offered: Offered, end: float) -> Window | None:
    """Take the longest window whose halves are alike, else the latest. None where the load has not been full yet."""
    window = None
    for window in (_closed_windows if offered.slots else _open_windows)(records, offered, end) if records else ():
        if window.is_settled:
            break
    return window
