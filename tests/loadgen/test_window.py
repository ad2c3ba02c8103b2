"""The rules on the measured window, on simulated loads and on a real engine's timing."""

import heapq
import json
import lzma
from array import array
from dataclasses import replace
from pathlib import Path

import pytest

from infersweep.loadgen import window
from infersweep.loadgen.request_record import Cause, RequestRecord
from infersweep.loadgen.verdict import buffered_streams


def reply(sent, ttft_s=0.1, gaps_s=(0.01,) * 50, prompt=100):
    end = sent + ttft_s + sum(gaps_s)
    times = {"started": sent, "sent": sent, "first_text": sent + ttft_s, "last_token": end, "ended": end}
    return RequestRecord(**times, gaps_s=array("d", gaps_s), prompt_tokens=prompt, output_tokens=len(gaps_s) + 1)


def failure(sent, after_s, cause=Cause.STALL, **more):
    return RequestRecord(started=sent, sent=sent, ended=sent + after_s, cause=cause, **more)


def closed_loop(make, requests=40, slots=4):
    """`make(number, sent)` gives an outcome, or None for a usual one."""
    free, outcomes = [1.0] * slots, []
    for number in range(requests):
        outcomes.append(make(number, free[0]) or reply(free[0]))
        heapq.heapreplace(free, outcomes[-1].ended)
    return outcomes


def codes(outcomes, slots=4):
    good, duration_s = [each for each in outcomes if each.ok], max(o.ended for o in outcomes) - outcomes[0].sent
    found = [
        window.stalled(outcomes, duration_s, slots),
        window.underfilled(len(outcomes), slots, sum(each.ended - each.sent for each in outcomes) / duration_s),
        window.drifted(good, slots),
        window.replaced(outcomes),
        buffered_streams(good),
    ]
    return [reason.code for reason in found if reason]


def test_a_real_engine_with_its_opening_burst_and_its_drain_is_sound():
    """vLLM 0.26.0 on an H200 with an 8B Llama of random weights, at concurrency 16 by the usual method."""
    with lzma.open(Path(__file__).with_name("timings") / "vllm-h200-16.jsonl.xz") as file:
        lines = list(map(json.loads, file))
    outcomes = [
        reply(1 + at["start_s"], at["ttft_s"] or at["e2el_s"], [us / 1e6 for us in at["gaps_us"]], at["prompt_tokens"])
        for at in lines
    ]
    assert (len(outcomes), codes(outcomes, 16)) == (160, [])


LOADS = {
    "steady": (lambda n, at: None, []),
    "one hangs to the end": (lambda n, at: n == 20 and failure(at, 600), ["window_stalled"]),
    "one hangs, and leaves its slot idle": (lambda n, at: n == 2 and failure(at, 4), ["window_stalled"]),
    "the last one fails at the usual pace": (lambda n, at: n == 39 and failure(at, 0.5, Cause.CUT_STREAM), []),
    "one hangs and then completes": (lambda n, at: n == 30 and reply(at, ttft_s=30), ["window_stalled"]),
    "one trickles": (lambda n, at: n == 30 and reply(at, gaps_s=[0.5] * 50), ["window_stalled"]),
    "all freeze in mid-stream": (
        lambda n, at: 20 <= n < 24 and reply(at, gaps_s=[3, *[0.01] * 49]),
        ["window_stalled"],
    ),
    "the host has a hiccup": (lambda n, at: 20 <= n < 24 and reply(at, ttft_s=1.5), []),
    "one is preempted while others flow": (lambda n, at: n == 2 and reply(at, gaps_s=[5, *[0.01] * 49]), []),
    "the last prompt is very long": (lambda n, at: n == 39 and reply(at, ttft_s=20, prompt=10_000), []),
    "the last reply is very long": (lambda n, at: n == 39 and reply(at, gaps_s=[0.01] * 2000), []),
    "it slows": (lambda n, at: n >= 18 and reply(at, gaps_s=[0.05] * 50), ["server_drifted"]),
    "it speeds up": (lambda n, at: n < 20 and reply(at, gaps_s=[0.03] * 50), ["server_drifted"]),
    "it slows by degrees": (lambda n, at: reply(at, gaps_s=[0.01 * 1.06**n] * 50), ["server_drifted"]),
    "first tokens come ever later": (lambda n, at: n >= 20 and reply(at, ttft_s=3), ["server_drifted"]),
    "it shares its cores for a while": (lambda n, at: n >= 20 and reply(at, gaps_s=[0.02] * 50), []),
    "a stand-in's pace jitters": (lambda n, at: reply(at, 0.001, [0.0003 if n >= 20 else 0.00005] * 50), []),
    "a file is sorted by length": (lambda n, at: reply(at, gaps_s=[0.01] * 10 * (n + 1)), []),
    "a slower replica takes every other": (lambda n, at: n % 2 and reply(at, gaps_s=[0.05] * 50), []),
    "all break off at once": (lambda n, at: 20 <= n < 24 and failure(at, 0.1, Cause.CUT_STREAM), ["server_changed"]),
    "two break off while others go on": (lambda n, at: n in (20, 21) and failure(at, 0.1, Cause.CUT_STREAM), []),
    "nobody listens for a moment": (
        lambda n, at: n == 21 and failure(at, 0.001, Cause.CONNECTION, error="Connection refused"),
        ["server_changed"],
    ),
    "another model answers": (lambda n, at: replace(reply(at), model="ab"[n > 30]), ["server_changed"]),
    "a proxy sends batches": (lambda n, at: reply(at, gaps_s=[*[0] * 9, 0.1] * 5), ["stream_buffered"]),
    "drafts come as bursts of chunks": (lambda n, at: reply(at, gaps_s=[0.04, 0, 0, 0] * 12), []),
    "one late read takes many chunks": (lambda n, at: reply(at, gaps_s=[0] * 40 + [0.01] * 10), []),
    "a fast stream is read in batches": (lambda n, at: reply(at, gaps_s=[*[0] * 9, 0.01] * 5), []),
}


@pytest.mark.parametrize("name", LOADS)
def test_a_closed_loop(name):
    make, found = LOADS[name]
    assert codes(closed_loop(make)) == found


@pytest.mark.parametrize(
    ("requests", "slots", "short"),
    [(9, 8, True), (4, 8, True), (17, 8, True), (8, 8, False), (3, 2, False), (25, 8, False)],
)
def test_too_few_requests_leave_slots_empty(requests, slots, short):
    assert codes(closed_loop(lambda n, at: None, requests, slots), slots) == ["window_too_short"] * short


@pytest.mark.parametrize(("hang_s", "stretched"), [(20, False), (600, True)])
def test_an_open_loop_is_stretched_only_by_what_outlasts_it(hang_s, stretched):
    outcomes = [failure(1, hang_s), *map(reply, range(2, 40))]
    assert bool(window.stalled(outcomes, max(each.ended for each in outcomes) - 1, None)) == stretched
