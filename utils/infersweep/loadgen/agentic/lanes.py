"""When each call leaves. A lane plays one session after another; its subagents put more requests in flight."""

import heapq
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic

from infersweep.loadgen.agentic.prompts import Play
from infersweep.loadgen.agentic.sessions import Call
from infersweep.loadgen.agentic.settings import ReplaySettings
from infersweep.loadgen.client import Client, StreamRequest
from infersweep.loadgen.loop import Timer
from infersweep.loadgen.request_record import Cause, RequestRecord

_EARLIEST_START, _LATEST_START = 0.25, 0.75  # as shares of a session's calls
_MIN_FAILURES_OF_A_LOST_RUN = 100
_SHORTEST_HANG_S = 5

Compose = Callable[[Play, int, int], StreamRequest]  # given a play, a call's number and the tokens to ask for


@dataclass(frozen=True)
class Place:
    """How far a lane has come: the calls before `next_call` are behind it."""

    play: Play
    next_call: int = 0


@dataclass(frozen=True, slots=True)
class SentCall:
    """A call that was sent, and what became of it."""

    play: Play
    call: Call
    record: RequestRecord


def _history(place: Place) -> list[int]:
    """The calls that put into the cache what the session's next ones continue: each live agent's latest."""
    calls = place.play.session.calls
    live = {call.agent for call in calls[place.next_call :]}
    latest = {call.agent: number for number, call in enumerate(calls[: place.next_call]) if call.agent in live}
    return sorted(latest.values())


def _after(place: Place, plays: Iterator[Play]) -> Place:
    is_last = place.next_call + 1 == len(place.play.session.calls)
    return Place(next(plays)) if is_last else Place(place.play, place.next_call + 1)


def plan_warmup(
    plays: Iterator[Play], requests: int, chance: random.Random, skipped: int = 0
) -> tuple[deque[tuple[Play, int]], Place]:
    """One lane's warm-up, which joins a session midway, and the place where it leaves the lane."""
    play = next(plays)
    place = Place(play, int(chance.uniform(_EARLIEST_START, _LATEST_START) * len(play.session.calls)))
    for _ in range(skipped):
        place = _after(place, plays)
    calls = deque((place.play, number) for number in _history(place))
    for _ in range(requests):
        calls.append((place.play, place.next_call))
        place = _after(place, plays)
    return calls, place


class Warmup:
    """Each lane's calls in turn, for one token each and with no waiting. The first failure ends it."""

    def __init__(self, client: Client, compose: Compose) -> None:
        self.turns: list[SentCall] = []
        self._client, self._compose = client, compose

    def start(self, lanes: list[deque[tuple[Play, int]]], timeout_s: float) -> None:
        self._busy_lanes = len(lanes)
        self._client.call_at(monotonic() + timeout_s, self._client.stop)
        for calls in lanes:
            self._client.call_at(0, partial(self._advance, calls))

    def _advance(self, calls: deque[tuple[Play, int]]) -> None:
        if calls:
            play, number = calls.popleft()
            self._client.send(self._compose(play, number, 1), partial(self._ended, calls, play, number))
            return
        self._busy_lanes -= 1
        if not self._busy_lanes:
            self._client.stop()

    def _ended(self, calls: deque[tuple[Play, int]], play: Play, number: int, record: RequestRecord) -> None:
        self.turns.append(SentCall(play, play.session.calls[number], record))
        if not record.ok:
            self._client.stop()
        if not self._client.stopped:
            self._advance(calls)


def froze(records: Sequence[RequestRecord], grace_s: float) -> bool:
    """Whether a run ended with a reply half written, on a server that had long sent no token to anyone.

    The idle timeout is too long to show a hang in a run's last minutes. A prefill can hold up other replies, so the
    silence must far outlast the slowest one seen.
    """
    interrupted = [each for each in records if each.unfinished and each.first_text]
    if not interrupted:
        return False
    silence_s = interrupted[0].ended - max(each.last_token or 0 for each in records)
    return silence_s > max(_SHORTEST_HANG_S, grace_s, 2 * max(each.ttft_s or 0 for each in records))


class _Tree:
    """A session and its subagents under way. Its own clock runs ahead of ours by the idle time that it skipped."""

    def __init__(self, place: Place, now: float) -> None:
        self.play, self.in_flight = place.play, 0
        self.timer: Timer | None = None
        self._calls, self._ahead_s, self._began = place.play.session.calls, 0.0, now
        self._ended = dict.fromkeys(range(place.next_call), now)
        self._due: list[tuple[float, int]] = []
        for number in range(place.next_call, len(self._calls)):
            self._release(number, now)

    @property
    def next_due(self) -> float | None:
        return self._due[0][0] - self._ahead_s if self._due else None

    def skip(self, seconds: float) -> None:
        self._ahead_s += max(0, seconds)

    def take(self) -> int:
        self.in_flight += 1
        return heapq.heappop(self._due)[1]

    def finish(self, number: int, now: float) -> None:
        self.in_flight -= 1
        self._ended[number] = now + self._ahead_s
        for follower in self._calls[number].needed_by:
            self._release(follower, now + self._ahead_s)

    def _release(self, number: int, own_now: float) -> None:
        call = self._calls[number]
        if all(needed in self._ended for needed in call.needs):
            thinking_since = self._began if call.after is None else self._ended[call.after]
            heapq.heappush(self._due, (max(own_now, thinking_since + call.think_s), number))


class Lanes:
    """The measurement. A failed call is counted, and its session goes on."""

    def __init__(
        self, client: Client, compose: Compose, plays: Sequence[Iterator[Play]], settings: ReplaySettings
    ) -> None:
        self.turns: list[SentCall] = []
        self.hung = False
        self._client, self._compose, self._plays, self._settings = client, compose, plays, settings
        self._trees: list[_Tree] = []
        self._closed = False
        self._failures, self._last_success = 0, 0.0

    def start(self, places: list[Place], duration_s: float) -> None:
        now = self.began = monotonic()
        self._trees = [_Tree(place, now) for place in places]
        for lane in range(len(places)):
            self._rest(lane, now)
        self._limit_silence(now, 0)
        self._client.call_at(now + duration_s, self._close)

    def _rest(self, lane: int, now: float) -> None:
        """Set the lane's timer for its next call, which is that of a new session once the whole tree is done."""
        if not self._trees[lane].in_flight and self._trees[lane].next_due is None:
            self._trees[lane] = _Tree(Place(next(self._plays[lane])), now)
        tree = self._trees[lane]
        if not tree.in_flight and (due := tree.next_due) is not None:
            tree.skip(due - now - self._settings.tree_idle_cap_s)
        if tree.timer:
            tree.timer.cancelled = True
        due = tree.next_due
        tree.timer = None if due is None else self._client.call_at(due, partial(self._send, lane, due))

    def _limit_silence(self, now: float, cap_s: float) -> None:
        """With nothing in flight, all lanes skip ahead together, which keeps their calls' order and spacing."""
        excess_s = min(tree.next_due or now for tree in self._trees) - now - cap_s
        if excess_s > 0:
            for lane, tree in enumerate(self._trees):
                tree.skip(excess_s)
                self._rest(lane, now)

    def _send(self, lane: int, due: float) -> None:
        if self._closed:
            return
        tree = self._trees[lane]
        number = tree.take()
        request = self._compose(tree.play, number, tree.play.session.calls[number].output_tokens)
        self._client.send(request, partial(self._ended, lane, number, due))
        self._rest(lane, due)

    def _ended(self, lane: int, number: int, due: float, record: RequestRecord) -> None:
        tree, client = self._trees[lane], self._client
        record.send_lag_s = record.sent - due
        self.turns.append(SentCall(tree.play, tree.play.session.calls[number], record))
        if self._is_lost(record) or (self._closed and not client.in_flight):
            client.stop()
        if self._closed or client.stopped:
            return
        tree.finish(number, record.ended)
        self._rest(lane, record.ended)
        if not client.in_flight:
            self._limit_silence(record.ended, self._settings.system_idle_cap_s)

    def _is_lost(self, record: RequestRecord) -> bool:
        """The rest of the hour is not spent on a server that hangs, or that fails most requests."""
        if record.ok:
            self._last_success = record.ended
            return False
        self._failures += 1
        quiet_since = (record.ended + record.sent) / 2
        self.hung |= record.cause is Cause.STALL and self._last_success < quiet_since
        hopeless = max(0.5, self._settings.max_failed_share) * len(self.turns)
        return self.hung or (self._failures >= _MIN_FAILURES_OF_A_LOST_RUN and self._failures > hopeless)

    def _close(self) -> None:
        """Nothing new starts. What is in flight has until the grace ends."""
        self._closed = True
        grace_s = self._settings.grace_s if self._client.in_flight else 0
        self._client.call_at(monotonic() + grace_s, self._client.stop)
