"""One benchmark from end to end: make the requests, warm up, measure, and judge."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

import numpy as np

from infersweep.core.errors import InfersweepError
from infersweep.core.messages import warn
from infersweep.core.progress import Watch
from infersweep.formats.fields import Json
from infersweep.loadgen.endpoint import ROUTES, Endpoint
from infersweep.loadgen.host import choose_workers, require_room, reserve_connections
from infersweep.loadgen.overlap import Overlap, Shared
from infersweep.loadgen.prometheus import Scraper
from infersweep.loadgen.prompt_file import FileSource
from infersweep.loadgen.prompts import RandomSource
from infersweep.loadgen.request_queue import RequestQueue, request_body
from infersweep.loadgen.result import BenchmarkRun, result_of
from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts, RandomPrompts
from infersweep.loadgen.tokenizer import load_tokenizer
from infersweep.loadgen.workers import LoadPlan, LoadRun, deliver

_ASSUMED_TOKENS_A_SECOND = 100  # of one stream, to guess how many an open loop will have
_PROFILER_TIMEOUT_S = 1800  # stopping one writes out its trace


@dataclass(frozen=True)
class _Prepared:
    warmup: RequestQueue
    measured: RequestQueue
    shared: Shared | None


class Benchmark:
    """One fixed-length benchmark. Making one refuses what this host cannot do."""

    def __init__(self, settings: BenchmarkSettings) -> None:
        self._settings = settings
        self._prepared: _Prepared | None = None
        self._preparing = threading.Lock()
        self._capacity(settings.requests or 1)
        if isinstance(shape := settings.prompts, RandomPrompts):
            mean_len = shape.prefix_len + sum(shape.bounds(shape.input_len)) / 2
            require_room(mean_len * (settings.warmups + (settings.requests or 1)))
            next(RandomSource(settings, shape).prompts(1, warmup=True))  # a missing tokenizer must not cost a boot

    def prepare(self) -> _Prepared:
        """Make the requests. It needs no server, may run in a thread, and does its work once."""
        with self._preparing:
            self._prepared = self._prepared or self._make_requests()
            return self._prepared

    def run(
        self,
        url: str,
        watch: Watch = lambda _done, _total: True,
        engine_url: str | None = None,
        api_key: str | None = None,
    ) -> Json:
        """Measure, and return the raw result. `engine_url` has the metrics, where `url` is a router."""
        settings = self._settings
        endpoint = Endpoint.parse(url, settings.path or ROUTES[settings.route], settings.dialect.keep_alive, api_key)
        endpoint.resolve()
        prepared = self.prepare()
        try:
            return result_of(self._measure(endpoint, endpoint.beside(engine_url), prepared, watch))
        finally:
            prepared.warmup.close()
            prepared.measured.close()
            self._prepared = None

    def _make_requests(self) -> _Prepared:
        settings, prompts = self._settings, self._settings.prompts
        source = FileSource(settings, prompts) if isinstance(prompts, FilePrompts) else RandomSource(settings, prompts)
        count = source.lines - settings.warmups if isinstance(source, FileSource) else settings.requests or 1
        self._capacity(count)
        forcing = settings.dialect.fixed_length_body if settings.force_length else {}
        model, extra = settings.served_model or settings.model, {**forcing, **settings.extra_body}
        warmup, measured = RequestQueue(settings.force_length), RequestQueue(settings.force_length)
        overlap = Overlap()
        for queue, size in ((measured, count), (warmup, settings.warmups)):
            for prompt in source.prompts(size, warmup=queue is warmup):
                queue.append(
                    request_body(model, prompt.fields, prompt.max_tokens, extra), prompt.tokens, prompt.max_tokens
                )
                if isinstance(source, FileSource):
                    overlap.add(prompt.fields, warmup=queue is warmup)
        shared = overlap.shared() if isinstance(source, FileSource) else Shared(source.shared_tokens)
        return _Prepared(warmup, measured, None if "tools" in extra else shared)  # tools go before every prompt

    def _measure(self, endpoint: Endpoint, engine: Endpoint, prepared: _Prepared, watch: Watch) -> BenchmarkRun:
        settings, warmups = self._settings, len(prepared.warmup)
        total = warmups + len(prepared.measured)
        warmup = self._deliver(endpoint, prepared.warmup, lambda done: watch(done, total)) if warmups else None
        alive = watch(warmups, total) and not (warmup and warmup.cancelled)
        scraper = Scraper(engine, settings.dialect.metrics_path if alive else None)
        if settings.profile and not _profiler_obeys(endpoint, "/start_profile"):
            raise InfersweepError(f"{endpoint.url}: POST /start_profile failed; start the engine with its profiler on")
        try:
            load_run = (
                self._deliver(endpoint, prepared.measured, lambda done: watch(warmups + done, total))
                if alive
                else LoadRun.of_nothing(len(prepared.measured))
            )
        finally:
            if settings.profile and not _profiler_obeys(endpoint, "/stop_profile"):
                warn(f"{endpoint.url}: POST /stop_profile failed, so the trace may be missing")
        watch(total, total)
        if not load_run.cancelled:
            scraper.scrape()
        lengths = prepared.measured.input_lens, prepared.measured.max_tokens
        return BenchmarkRun(settings, *lengths, prepared.shared, warmup, load_run, scraper, self._counter())

    def _counter(self) -> Callable[[str], int] | None:
        """Counts tokens, where the tokenizer was named or the prompts needed it."""
        settings = self._settings
        wrote_text = isinstance(settings.prompts, RandomPrompts) and settings.prompt_format == "text"
        if settings.tokenizer or settings.chat_template or wrote_text:
            return load_tokenizer(settings.tokenizer or settings.model).count
        return None

    def _deliver(self, endpoint: Endpoint, queue: RequestQueue, watch: Callable[[int], bool]) -> LoadRun:
        settings = self._settings
        workers, slots = self._capacity(len(queue))
        connections = min(slots, math.ceil(settings.rate)) if settings.open_loop else slots
        arrivals = _arrivals_s(settings, len(queue)) if settings.open_loop else None
        load = LoadPlan(endpoint, queue, arrivals, slots, connections, settings.idle_timeout_s, settings.detailed)
        return deliver(load, workers, watch)

    def _capacity(self, requests: int) -> tuple[int, int]:
        """The workers, and the most requests in flight."""
        settings = self._settings
        slots = min(requests, settings.concurrency or requests)
        if settings.open_loop and not settings.concurrency:
            streams = min(slots, settings.rate * settings.prompts.output_len / _ASSUMED_TOKENS_A_SECOND)
            workers = settings.workers or choose_workers(streams)
            return workers, min(slots, reserve_connections(math.ceil(streams), workers))
        workers = settings.workers or choose_workers(slots)
        reserve_connections(slots, workers)
        return workers, slots


def _profiler_obeys(endpoint: Endpoint, path: str) -> bool:
    return endpoint.fetch("POST", path, _PROFILER_TIMEOUT_S).status == HTTPStatus.OK


def _arrivals_s(settings: BenchmarkSettings, count: int) -> list[float]:
    """Draw when each request is due, with gaps from Gamma(shape = burstiness): 1 is Poisson, and infinity is even.

    They are scaled to give exactly the rate asked for, which a short run would otherwise miss by chance.
    """
    rng = np.random.default_rng(settings.seed)
    gaps = rng.gamma(settings.burstiness, size=count - 1) if math.isfinite(settings.burstiness) else np.ones(count - 1)
    return [0.0, *(np.cumsum(gaps) * (count - 1) / settings.rate / (gaps.sum() or 1)).tolist()]
