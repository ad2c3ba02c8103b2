"""When calls leave, on a clock that jumps from one event to the next."""

import heapq
import random
from itertools import count, cycle
from types import SimpleNamespace

import pytest

from infersweep.loadgen.agentic.lanes import Lanes, Place, froze, plan_warmup
from infersweep.loadgen.agentic.settings import ReplaySettings
from infersweep.loadgen.agentic.traces import read_sessions
from infersweep.loadgen.loop import Timer
from infersweep.loadgen.request_record import Cause, RequestRecord
from tests.support.traces import call, coding_session, jsonl, session, subagent

START = 1000


class SimulatedClient:
    """A reply takes a second for each token."""

    def __init__(self, cause):
        self.now, self.in_flight, self.stopped, self.sent = START, 0, False, []
        self._timers, self._order, self._cause = [], count(), cause

    def call_at(self, when, action):
        heapq.heappush(self._timers, timer := Timer(when, next(self._order), action))
        return timer

    def send(self, request, on_end):
        name, tokens = request
        self.sent.append((self.now - START, name))
        outcome = RequestRecord(sent=self.now, ended=self.now + tokens, cause=self._cause)
        self.in_flight += 1

        def end():
            self.in_flight -= 1
            on_end(outcome)

        self.call_at(outcome.ended, end)

    def stop(self):
        self.stopped = True

    def run(self):
        while not self.stopped:
            if not (timer := heapq.heappop(self._timers)).cancelled:
                self.now = max(self.now, timer.when)
                timer.action()


@pytest.fixture
def plays(tmp_path):
    def of(*sessions):
        (path := tmp_path / "traces.jsonl").write_text(jsonl(*sessions))
        return (SimpleNamespace(session=each) for each in cycle(read_sessions(path)))

    return of


@pytest.fixture
def replay(plays, monkeypatch):
    def compose(play, number, tokens):
        called = play.session.calls[number]
        return f"{called.agent or play.session.name}{called.turn}", tokens

    def run(*sessions, duration_s, cause=None, first_call=0, **settings):
        client, supply = SimulatedClient(cause), plays(*sessions)
        monkeypatch.setattr("infersweep.loadgen.agentic.lanes.monotonic", lambda: client.now)
        lanes = Lanes(client, compose, [supply] * len(sessions), ReplaySettings(**settings))
        lanes.start([Place(next(supply), first_call) for _ in sessions], duration_s)
        client.run()
        return SimpleNamespace(sent=client.sent, lanes=lanes, ended_s=client.now - START)

    return run


def turns(name, *starts, out=1):
    return session(name, *(call(start, [0], out, api_time=2) for start in starts))


def test_think_time_runs_from_the_reply_and_a_finished_lane_starts_again(replay):
    assert replay(turns("a", 50, 55, 56), duration_s=7).sent == [(0, "a0"), (4, "a1"), (5, "a2"), (6, "a0")]


def test_subagents_run_side_by_side_and_their_parent_waits_for_both(replay):
    slow = subagent("x", call(3, [1], 5, api_time=1), call(5, [1], 5, api_time=1))
    tree = session("a", call(0, [0], 1, api_time=2), slow, subagent("y", call(4, [2], 1)), call(7, [0], 1))
    assert replay(tree, duration_s=13.5).sent == [(0, "a0"), (2, "x0"), (3, "y0"), (8, "x1"), (13, "a1")]


def test_a_subagent_recorded_in_the_background_holds_up_only_the_next_session(replay):
    tree = session("a", call(0, [0], 1), subagent("x", call(0, [1], 20, api_time=30)), call(2, [0], 1))
    assert replay(tree, duration_s=21.5).sent == [(0, "a0"), (1, "x0"), (3, "a1"), (21, "a0")]


def test_a_tree_idles_for_300_seconds_at_most(replay):
    sent = replay(turns("a", 0, 5000, 5100), turns("busy", 0, out=1000), duration_s=400.5).sent
    assert [each for each in sent if each[1] != "busy0"] == [(0, "a0"), (301, "a1"), (400, "a2")]


def test_all_lanes_idle_for_10_seconds_at_most_and_keep_their_spacing(replay):
    sent = replay(turns("a", 0, 102, 1000), turns("b", 0, 105, 1000), duration_s=15).sent
    assert sent[2:] == [(11, "a1"), (14, "b1")]


def test_lanes_that_join_midway_think_first_but_the_soonest_leaves_at_once(replay):
    assert replay(turns("a", 0, 9, 99), turns("b", 0, 6, 99), duration_s=4, first_call=1).sent == [(0, "b1"), (3, "a1")]


@pytest.mark.parametrize(("out", "ended_s", "finished"), [(20, 20, 1), (500, 35, 0)])
def test_nothing_starts_after_the_time_and_what_runs_has_a_grace(replay, out, ended_s, finished):
    done = replay(turns("a", 0, 0, out=out), duration_s=5)
    assert (done.sent, done.ended_s, len(done.lanes.turns)) == ([(0, "a0")], ended_s, finished)


@pytest.mark.parametrize(("cause", "sent", "hung"), [(Cause.HTTP_STATUS, 100, False), (Cause.STALL, 1, True)])
def test_the_hour_is_not_spent_on_a_server_that_fails_or_hangs(replay, cause, sent, hung):
    done = replay(turns("a", 0), duration_s=3600, cause=cause)
    assert (len(done.sent), done.lanes.hung) == (sent, hung)


def test_a_warm_up_joins_midway_primes_each_live_agent_and_advances(plays):
    joined = set()
    for seed in range(60):
        calls, place = plan_warmup(plays(coding_session("a")), 10, random.Random(seed))
        numbers = [number for _, number in calls]
        joined.add((tuple(numbers[:-10]), first := numbers[-10]))
        assert [*numbers[-10:], place.next_call] == [(first + step) % 9 for step in range(11)]
    assert joined == {((1,), 2), ((1, 2), 3), ((1, 2, 3), 4), ((1, 3), 5), ((1,), 6)}


@pytest.mark.parametrize(
    ("first_text", "last_token", "slowest_ttft_s", "hung"),
    [
        (101, 102, 1, True),
        (101, 199, 1, False),  # a long reply, still being written
        (None, None, 1, False),  # a long prefill
        (101, 102, 60, False),  # a reply that such a prefill may be holding up
    ],
)
def test_a_server_that_froze_in_the_last_minutes_is_hung(first_text, last_token, slowest_ttft_s, hung):
    completed = RequestRecord(started=0, first_text=slowest_ttft_s, last_token=90, ended=90)
    unfinished = RequestRecord(
        started=100, first_text=first_text, last_token=last_token, ended=200, cause=Cause.ABANDONED
    )
    assert froze([completed, unfinished], grace_s=30) == hung


@pytest.mark.parametrize("seed", range(5))
def test_a_fast_warm_up_ends_where_the_full_one_does(plays, seed):
    sessions = coding_session("a"), coding_session("b")
    (_, full), (_, fast) = (plan_warmup(plays(*sessions), n, random.Random(seed), 10 - n) for n in (10, 1))
    assert (fast.play.session.name, fast.next_call) == (full.play.session.name, full.next_call)
