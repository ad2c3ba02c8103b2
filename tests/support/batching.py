"""A simulated continuous-batching engine under a closed loop, with chunked prefill, a KV limit and preemption."""

import heapq
import math
from array import array
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from infersweep.core.metrics import PERCENTILES
from infersweep.loadgen.live import pause_s
from infersweep.loadgen.prompts import RandomSource
from infersweep.loadgen.request_record import Cause, RequestRecord
from infersweep.loadgen.settings import BenchmarkSettings, Precision, RandomPrompts
from infersweep.loadgen.steady.figures import SteadyRule
from infersweep.loadgen.steady.window import Offered


@dataclass(frozen=True)
class Engine:
    """A step takes a fixed time, and more for each stream, each token of context and each token that it prefills."""

    step_s: float = 0.008
    stream_s: float = 5e-5
    context_s: float = 2e-8
    prefill_s: float = 3e-5
    chunk: int = 8192
    kv_tokens: float = math.inf
    jitter: float = 0.03
    slowness: object = None  # a factor, by the time


@dataclass
class Stream:
    index: int
    prompt: int
    output: int
    sent: float
    left_to_prefill: int = 0
    spans: list = field(default_factory=list)  # the steps that gave its tokens: each first one, and their number
    written: int = 0  # before its last span
    since: int | None = None

    def close_span(self, step):
        self.spans.append((self.since, step - self.since + 1))
        self.written, self.since = self.written + step - self.since + 1, None


def simulate(engine, slots, inputs, outputs, seed=0):  # noqa: C901
    """Return the streams, and the time at which each step ended."""
    rng, lengths = np.random.default_rng(seed), enumerate(zip(inputs, outputs, strict=True))
    streams, waiting, running, ends, times = [], deque(), {}, [], array("d")
    now = context = 0

    def send():
        if request := next(lengths, None):
            streams.append(Stream(request[0], *request[1], now, left_to_prefill=request[1][0]))
            waiting.append(streams[-1])

    for _ in range(slots):
        send()
    while waiting or running:
        step, budget, begun = len(times), engine.chunk, []
        while context + len(running) > engine.kv_tokens:  # the newest gives way, and is prefilled again
            newest = running.pop(next(reversed(running)))
            newest.close_span(step - 1)
            newest.left_to_prefill = newest.prompt + newest.written
            context -= newest.left_to_prefill
            waiting.appendleft(newest)
        room = engine.kv_tokens - context - 16 * len(running)
        while waiting and budget and (room := room - waiting[0].prompt - waiting[0].written) > 0:
            taken = min(budget, waiting[0].left_to_prefill)
            budget, waiting[0].left_to_prefill = budget - taken, waiting[0].left_to_prefill - taken
            begun += [] if waiting[0].left_to_prefill else [waiting.popleft()]
        steps = 1
        if budget == engine.chunk and running:
            steps = max(1, int(min(ends[0][0] - step + 1, (engine.kv_tokens - context) / len(running), 256)))
        took_s = engine.step_s + engine.stream_s * len(running) + engine.prefill_s * (engine.chunk - budget)
        took_s = took_s + engine.context_s * (context + len(running) * np.arange(steps))
        took_s *= (engine.slowness(now) if engine.slowness else 1) * (1 + engine.jitter * rng.standard_normal(steps))
        times.extend((now + np.cumsum(took_s)).tolist())
        now, step, context = times[-1], len(times) - 1, context + steps * len(running)
        for stream in begun:
            running[stream.index], stream.since = stream, step
            context += stream.prompt + stream.written + 1
            heapq.heappush(ends, (step + stream.output - stream.written - 1, stream.index, step))
        while ends and ends[0][0] <= step:
            _, index, since = heapq.heappop(ends)
            if streams[index].since == since:
                running.pop(index).close_span(step)
                context -= streams[index].prompt + streams[index].output
                send()
    return streams, np.array(times)


def first_and_last(stream, times):
    return times[stream.spans[0][0]], times[sum(stream.spans[-1]) - 1]


def record_of(stream, times):
    tokens = np.concatenate([times[first : first + count] for first, count in stream.spans])
    record = RequestRecord(
        stream.index, stream.sent, stream.sent, tokens[-1], first_text=tokens[0], last_token=tokens[-1]
    )
    record.gaps_s.frombytes(np.diff(tokens).tobytes())
    record.prompt_tokens, record.output_tokens, record.first_tokens = stream.prompt, stream.output, 1
    return record


def as_of(records, now):
    """The records as a run that is stopped at this time has them."""

    def cut(record):
        seen = RequestRecord(record.index, record.started, record.sent, now, cause=Cause.ABANDONED)
        if record.first_text is not None and record.first_text <= now:
            seen.first_text = record.first_text
            seen.gaps_s = record.gaps_s[: np.cumsum(record.gaps_s).searchsorted(now - record.first_text, "right")]
        return seen

    return [each if each.ended <= now else cut(each) for each in records if each.sent <= now]


def source_of(isl, osl, slots, seed):
    shape = RandomPrompts(isl, osl, 0.8)
    return RandomSource(
        BenchmarkSettings("m", shape, requests=1, concurrency=slots, prompt_format="ids", seed=seed), shape
    )


def stop_by_the_rule(records, offered, precision=None):
    """Replay a whole run to the steady method. Return its figures, and when it stopped."""
    rule, now = SteadyRule(offered, precision or Precision(), PERCENTILES), min(each.sent for each in records)
    began, full_until = now, max(each.sent for each in records)
    while (now := min(now + pause_s(now - began), full_until)) < full_until and not rule(as_of(records, now), now):
        pass
    return rule.figures_of(as_of(records, now)), now - began


def measure_steady(engine, slots, isl, osl, seed):
    source = source_of(isl, osl, slots, seed)
    inputs, outputs = source.lengths(12 * slots, warmup=False, under_way=slots)
    streams, times = simulate(engine, slots, inputs, outputs, seed)
    return stop_by_the_rule(
        [record_of(each, times) for each in streams], Offered(inputs, slots, None, source.mean_lengths)
    )


def measure_classic(engine, slots, isl, osl, seed):
    """Return its output tokens a second, and its time with the warm-up."""
    source = source_of(isl, osl, slots, seed)
    warm_s = simulate(engine, slots, *source.lengths(2 * slots, warmup=True), seed)[1][-1]
    later = Engine(**vars(engine) | {"slowness": engine.slowness and (lambda at: engine.slowness(at + warm_s))})
    streams, times = simulate(later, slots, *source.lengths(10 * slots, warmup=False), seed)
    return sum(each.output for each in streams) / times[-1], warm_s + times[-1]


def long_run(engine, slots, isl, osl):
    """Return the true output tokens a second, mean TPOT and TTFTs, by Little's law over a long run's middle."""
    source, waves = source_of(isl, osl, slots, 987), max(36, 400 // slots)
    streams, times = simulate(engine, slots, *source.lengths(waves * slots, warmup=False, under_way=slots), 1)
    middle = streams[10 * slots : -2 * slots]
    sent, outputs = np.array([(each.sent, each.output) for each in middle]).T
    firsts, lasts = np.array([first_and_last(each, times) for each in middle]).T
    return slots * outputs.sum() / (lasts - sent).sum(), np.mean((lasts - firsts) / (outputs - 1)), firsts - sent
