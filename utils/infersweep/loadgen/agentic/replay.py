"""One replay from end to end: warm the lanes up, then measure."""

import itertools
import random
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from time import monotonic

from infersweep.core import stored
from infersweep.core.launch import Dialect
from infersweep.core.progress import Watch
from infersweep.core.replay_minutes import ReplayMinutes
from infersweep.core.result import Reason
from infersweep.loadgen.agentic.lanes import Lanes, Place, SentCall, Warmup, froze, plan_warmup
from infersweep.loadgen.agentic.minutes import minutes_of
from infersweep.loadgen.agentic.prompts import Play
from infersweep.loadgen.agentic.sessions import TraceSession
from infersweep.loadgen.agentic.settings import ReplaySettings
from infersweep.loadgen.agentic.verdict import ReplayJudge
from infersweep.loadgen.client import Client, StreamRequest
from infersweep.loadgen.connection import wall_clock_offset
from infersweep.loadgen.corpus import Corpus
from infersweep.loadgen.endpoint import ROUTES, Endpoint
from infersweep.loadgen.metrics import ClientReport
from infersweep.loadgen.prometheus import ScrapedSeries, Scraper
from infersweep.loadgen.request_queue import request_body
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.workers import LoadRun, watching

_KEPT_TEXT_EVERY = 8  # replies, to hold the server's counts against


@dataclass
class ReplayRun:
    warmup: list[SentCall] = field(default_factory=list)
    measured: list[SentCall] = field(default_factory=list)
    # Still running when the grace ended, and neither successes nor failures:
    unfinished: list[RequestRecord] = field(default_factory=list)
    series: list[ScrapedSeries] = field(default_factory=list)
    client: ClientReport | None = None
    minutes: ReplayMinutes | None = None
    reasons: list[Reason] = field(default_factory=list)  # those that the requests' own figures would not show
    warnings: list[Reason] = field(default_factory=list)


@dataclass(frozen=True)
class Replay:
    sessions: Sequence[TraceSession]
    corpus: Corpus
    settings: ReplaySettings
    lanes: int
    duration_s: int
    served_model: str
    dialect: Dialect
    idle_timeout_s: float
    seed: int  # chooses the sessions' order and where lanes join them, alike for all points
    salt: str  # chooses the text, which no two points may share
    judge: ReplayJudge
    session_header: str | None = None
    warmups_skipped: int = 0  # that lanes pass over unsent, so that a fast replay starts where a full one does

    def run(self, url: str, watch: Watch, engine_url: str | None = None, api_key: str | None = None) -> ReplayRun:
        """`engine_url` has the metrics, where `url` is a router."""
        endpoint = Endpoint.parse(url, ROUTES["chat"], self.dialect.keep_alive, api_key)
        chance, replayed = random.Random(self.seed), ReplayRun()
        order = chance.sample(self.sessions, len(self.sessions))
        plays = [self._plays(order, lane) for lane in range(self.lanes)]
        places = self._warm_up(endpoint, plays, chance, watch, replayed)
        if not replayed.reasons:
            self._measure(endpoint, endpoint.beside(engine_url), plays, places, watch, replayed)
        return replayed

    def _plays(self, order: Sequence[TraceSession], lane: int) -> Iterator[Play]:
        """The sessions are dealt out beforehand, so a lane plays the same ones whatever the engine's speed."""
        numbers = itertools.count(lane, self.lanes)
        return (Play(order[number % len(order)], number, self.corpus, self.salt) for number in numbers)

    @property
    def _draw(self) -> str:
        sessions = [
            (each.name, [(call.input_tokens, call.output_tokens) for call in each.calls]) for each in self.sessions
        ]
        it = self.settings
        pacing = [it.warmups_per_lane + self.warmups_skipped, float(it.tree_idle_cap_s), float(it.system_idle_cap_s)]
        return stored.digest([sessions, self.seed, self.lanes, pacing])[:16]

    def _compose(self, play: Play, call: int, max_tokens: int) -> StreamRequest:
        forcing = self.dialect.fixed_length_body
        body = request_body(self.served_model, {"messages": play.messages(call)}, max_tokens, forcing)
        # A subagent goes where its session does, whose prefix it may share.
        header = f"{self.session_header}: play-{play.number}\r\n" if self.session_header else ""
        sampled = not (play.number + call) % _KEPT_TEXT_EVERY
        return StreamRequest(body, max_tokens, forced=bool(forcing), headers=header.encode(), keep_text=sampled)

    def _warm_up(
        self,
        endpoint: Endpoint,
        plays: Sequence[Iterator[Play]],
        chance: random.Random,
        watch: Watch,
        replayed: ReplayRun,
    ) -> list[Place]:
        plans = [plan_warmup(own, self.settings.warmups_per_lane, chance, self.warmups_skipped) for own in plays]
        wanted, timeout_s = sum(len(calls) for calls, _ in plans), self.settings.warmup_timeout_s
        gone = threading.Event()
        # Every lane's whole history arrives at once, so the last in the queue may hear nothing for long.
        with Client(endpoint, timeout_s) as client, watching(lambda: watch(0, self.duration_s), gone.set):
            warmup = Warmup(client, self._compose)
            warmup.start([calls for calls, _ in plans], timeout_s)
            client.run(gone.is_set)
        replayed.warmup = [turn for turn in warmup.turns if not turn.record.unfinished]
        if failed := next((turn for turn in replayed.warmup if not turn.record.ok), None):
            session = failed.play.session
            place = f"{session.path.name}:{session.line}"
            where = f'a {failed.call.input_tokens:,}-token call of session "{session.name}" ({place})'
            replayed.reasons.append(Reason("warmup_failed", f"{where} failed: {failed.record.error}"))
        elif len(replayed.warmup) < wanted:
            limit = "the server went away" if gone.is_set() else f"its limit of {timeout_s:g} s"
            seen = f"{len(replayed.warmup)} of {wanted} warm-up requests ended before {limit}"
            replayed.reasons.append(Reason("warmup_failed", seen))
        return [place for _, place in plans]

    def _measure(
        self,
        endpoint: Endpoint,
        engine: Endpoint,
        plays: Sequence[Iterator[Play]],
        places: list[Place],
        watch: Watch,
        replayed: ReplayRun,
    ) -> None:
        scraper, gone, began = Scraper(engine, self.dialect.metrics_path), threading.Event(), monotonic()

        def look() -> bool:
            scraper.scrape()
            return watch(min(int(monotonic() - began), self.duration_s), self.duration_s)

        with Client(endpoint, self.idle_timeout_s) as client, watching(look, gone.set):
            client.connect(self.lanes, gone.is_set)
            lanes = Lanes(client, self._compose, plays, self.settings)
            lanes.start(places, self.duration_s)
            client.run(gone.is_set)
        elapsed_s, records = monotonic() - began, [turn.record for turn in lanes.turns]
        scraper.scrape()
        replayed.measured = [turn for turn in lanes.turns if not turn.record.unfinished]
        replayed.unfinished, replayed.series = [each for each in records if each.unfinished], scraper.series
        hung = lanes.hung or froze(records, self.settings.grace_s)
        replayed.reasons += self._early_end(elapsed_s, gone.is_set(), hung)
        if records:
            load_run = LoadRun(records, [client.stats], began, began + wall_clock_offset(), elapsed_s, gone.is_set())
            replayed.client = ClientReport.of(load_run)
            replayed.minutes = minutes_of(lanes.turns, self._draw, self.lanes, lanes.began, self.duration_s)
            replayed.reasons += filter(None, self.judge.reasons(lanes.turns, load_run, replayed.client, scraper))
            replayed.warnings += filter(None, self.judge.warnings(lanes.turns))

    def _early_end(self, elapsed_s: float, gone: bool, hung: bool) -> Iterator[Reason]:
        when = f"after {min(elapsed_s, self.duration_s):,.0f} of {self.duration_s:,} s"
        if gone:
            yield Reason("server_died", f"the server went away {when}")
        if hung:
            yield Reason("server_hung", f"{when}, a request had stalled and no other had completed meanwhile")
