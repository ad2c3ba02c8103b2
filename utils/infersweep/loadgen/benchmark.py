"""One benchmark from end to end: make the requests, warm up, measure, and judge."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from infersweep.core.errors import InfersweepError
from infersweep.core.messages import warn
from infersweep.core.progress import Watch
from infersweep.formats.fields import Json
from infersweep.loadgen.endpoint import ROUTES, Endpoint
from infersweep.loadgen.host import choose_workers, reserve_connections
from infersweep.loadgen.prometheus import Scraper
from infersweep.loadgen.reading import BenchmarkRun
from infersweep.loadgen.request_queue import Batch, keep_prompts_out
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.result import result_of
from infersweep.loadgen.schedule import Ending
from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts, RandomPrompts
from infersweep.loadgen.steady.idle import wait_until_idle
from infersweep.loadgen.tokenizer import load_tokenizer
from infersweep.loadgen.traffic import Prepared, Traffic
from infersweep.loadgen.workers import LoadPlan, LoadRun, StopRule, deliver
from infersweep.loadgen.woven import WovenQueue

_ASSUMED_TOKENS_A_SECOND = 100  # of one stream, to guess how many an open loop will have
_SCRAPE_EVERY_S = 1
_MOST_EARLY_CONNECTIONS = 512


class Benchmark:
    """One benchmark. Making one refuses what this host cannot do."""

    def __init__(self, settings: BenchmarkSettings) -> None:
        self._settings, self._traffic = settings, Traffic(settings)
        self._prepared: Prepared | None = None
        self._preparing = threading.Lock()
        self._capacity(self._traffic.count or 1)

    def prepare(self) -> Prepared:
        """Make the requests. It needs no server, may run in a thread, and does its work once."""
        with self._preparing:
            self._prepared = self._prepared or self._traffic.prepare()
            self._capacity(len(self._prepared.measured.starts))
            return self._prepared

    def run(
        self,
        url: str,
        watch: Watch = lambda _done, _total: True,
        engine_url: str | None = None,
        api_key: str | None = None,
        saw: Callable[[Sequence[RequestRecord]], None] = lambda _: None,
    ) -> Json:
        """Measure, and return the raw result. `engine_url` has the metrics, where `url` is a router."""
        settings = self._settings
        endpoint = Endpoint.parse(url, settings.path or ROUTES[settings.route], settings.dialect.keep_alive, api_key)
        endpoint = replace(endpoint, headers=settings.headers)
        endpoint.resolve()
        prepared = self.prepare()
        try:
            measure = self._measure_steady if settings.steady else self._measure
            run = measure(endpoint, endpoint.beside(engine_url), prepared, watch)
            if isinstance(settings.prompts, FilePrompts) and not isinstance(prepared.measured.queue, WovenQueue):
                keep_prompts_out(run.load_run.records, prepared.measured.queue)
                if run.warmup and prepared.warmup:
                    keep_prompts_out(run.warmup.records, prepared.warmup.queue)
            saw([*(run.warmup.records if run.warmup else ()), *run.load_run.records])
            return result_of(run)
        finally:
            prepared.close()
            self._prepared = None

    @contextmanager
    def _profiled(self, endpoint: Endpoint) -> Iterator[None]:
        if not self._settings.profile:
            yield
            return
        endpoint.switch_profiler("start")
        try:
            yield
        finally:
            try:
                endpoint.switch_profiler("stop")
            except InfersweepError as error:
                warn(str(error))

    def _measure(self, endpoint: Endpoint, engine: Endpoint, prepared: Prepared, watch: Watch) -> BenchmarkRun:
        settings, queue = self._settings, prepared.measured.queue
        warmups = len(prepared.warmup.queue) if prepared.warmup else 0
        total = 0 if queue.open_ended else warmups + len(queue)
        warmup = self._deliver(endpoint, prepared.warmup, lambda done: watch(done, total)) if prepared.warmup else None
        alive = watch(warmups, total) and not (warmup and warmup.cancelled)
        scraper = Scraper(engine, settings.dialect.metrics_path if alive else None)
        with self._profiled(endpoint):
            load_run = (
                self._deliver(endpoint, prepared.measured, lambda done: watch(warmups + done, total))
                if alive
                else LoadRun.of_nothing(1 if queue.open_ended else len(queue))
            )
        watch(total, total)
        if not load_run.cancelled:
            scraper.scrape()
        return BenchmarkRun(settings, prepared, warmup, load_run, scraper, self._counter())

    def _measure_steady(self, endpoint: Endpoint, engine: Endpoint, prepared: Prepared, watch: Watch) -> BenchmarkRun:
        from infersweep.loadgen.steady.figures import SteadyRule  # SciPy is slow to import
        from infersweep.loadgen.steady.window import Offered

        it, batch = self._settings, prepared.measured
        assert it.steady
        slots, rate = (None, it.rate) if it.open_loop else (it.concurrency, None)
        rule = SteadyRule(
            Offered(batch.queue.input_lens, slots, rate, prepared.mean_lengths), it.steady, it.percentiles
        )
        scraper = Scraper(engine, it.dialect.metrics_path)

        def look(done: int) -> bool:
            scraper.mark(_SCRAPE_EVERY_S)
            return watch(done, 0)

        with self._profiled(endpoint):
            load_run = self._deliver(endpoint, batch, look, rule)
        if not (load_run.cancelled or load_run.hung):
            scraper.mark()
            longest_s = max(each.ended - each.sent for each in load_run.records)
            probe = self._traffic.probe()
            wait_until_idle(endpoint, engine, it.dialect.metrics_path, probe, longest_s + 1, lambda: watch(0, 0))
        return BenchmarkRun(it, prepared, None, load_run, scraper, self._counter(), rule)

    def _counter(self) -> Callable[[str], int] | None:
        """Counts tokens, where the tokenizer was named or the prompts needed it."""
        settings = self._settings
        wrote_text = isinstance(settings.prompts, RandomPrompts) and settings.prompt_format == "text"
        if settings.tokenizer or settings.chat_template or wrote_text:
            return load_tokenizer(settings.tokenizer or settings.model).count
        return None

    def _deliver(
        self, endpoint: Endpoint, batch: Batch, watch: Callable[[int], bool], rule: StopRule | None = None
    ) -> LoadRun:
        it = self._settings
        workers, slots = self._capacity(len(batch.starts))
        connections = min(slots, math.ceil(self._traffic.rate), _MOST_EARLY_CONNECTIONS) if it.open_loop else slots
        ending = Ending(it.duration_s if it.duration_s and batch.queue.open_ended else math.inf, drains=not rule)
        return deliver(
            LoadPlan(endpoint, batch, slots, connections, it.idle_timeout_s, it.detailed, ending), workers, watch, rule
        )

    def _capacity(self, requests: int) -> tuple[int, int]:
        """The workers, and the most requests in flight."""
        settings = self._settings
        slots = min(requests, settings.concurrency or requests)
        if settings.open_loop and not settings.concurrency:
            streams = min(slots, self._traffic.rate * self._traffic.output_len / _ASSUMED_TOKENS_A_SECOND)
            workers = settings.workers or choose_workers(streams)
            return workers, min(slots, reserve_connections(min(math.ceil(streams), _MOST_EARLY_CONNECTIONS), workers))
        workers = settings.workers or choose_workers(slots)
        reserve_connections(slots, workers)
        return workers, slots
