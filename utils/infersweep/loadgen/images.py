"""Loading a server of images, through OpenAI's route.

A request takes seconds and has one reply, so a thread for each in flight will do. Replies wait in a temporary file,
and are decoded once the load has ended.
"""

import itertools
import math
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from http import HTTPStatus
from queue import Empty, SimpleQueue

from infersweep.core.errors import InfersweepError
from infersweep.core.http import HttpResponse, fetch
from infersweep.core.job import METHOD_VERSION
from infersweep.core.load import LoadSettings
from infersweep.core.progress import Watch
from infersweep.formats.extension import Extension, reasons_json, verdict_fields
from infersweep.formats.fields import Json
from infersweep.formats.raw_result import ClientLabels, finite_or_inf, raw_result
from infersweep.loadgen import verdict
from infersweep.loadgen.arrivals import arrivals_s
from infersweep.loadgen.connection import wall_clock_offset
from infersweep.loadgen.endpoint import Endpoint
from infersweep.loadgen.host import reserve_connections
from infersweep.loadgen.image_checks import BadImages, checked_samples, degenerate, images_in
from infersweep.loadgen.metrics import RequestTally, statistics
from infersweep.loadgen.request_record import Cause, RequestRecord
from infersweep.loadgen.settings import MAX_IMAGE_REQUESTS_AT_ONCE, ImageSettings

_ROUTE = "/v1/images/generations"
_WATCH_S = 0.5
_LONGEST_WAIT_S = 86_400  # a request may queue behind any number of others; silence is judged over all of them
_ERROR_CHARACTERS = 300
_PROBES = 2
_SUBJECTS = ("a lighthouse", "a red fox", "an old tram", "a bowl of fruit", "a sailing boat", "a stone bridge")
_SCENES = ("at dawn", "in the rain", "under snow", "in a busy city", "beside a lake", "in a desert")


def _body(settings: ImageSettings, name: str) -> Json:
    """Make the request of this name. No two have one prompt, since servers cache its embedding."""
    draw = random.Random(name)
    seed = draw.getrandbits(31)
    body = {
        "model": settings.served_model or settings.model,
        "prompt": f"A detailed photograph of {draw.choice(_SUBJECTS)} {draw.choice(_SCENES)}, number {seed}",
        "seed": seed,
        "response_format": "b64_json",
        "output_format": "png",  # engines differ in their default, and encoding is part of a request's time
    }
    whole = {**body, **settings.extra_body, **settings.labelled_fields}
    return {field: value for field, value in whole.items() if value is not None}


def _post(endpoint: Endpoint, body: Json) -> HttpResponse:
    key, headers = endpoint.api_key, endpoint.headers
    return fetch(endpoint.url, method="POST", body=body, api_key=key, headers=headers, timeout_s=_LONGEST_WAIT_S)


def _failure(response: HttpResponse, endpoint: Endpoint) -> str:
    said = " ".join(endpoint.without_keys(response.text).split())[:_ERROR_CHARACTERS]
    return f"{response}: {said}" if said else str(response)


class _Load:
    """The warm-up, or the measured requests. Its threads only send and read the clock."""

    def __init__(self, settings: ImageSettings, endpoint: Endpoint, name: str) -> None:
        self._settings, self._endpoint = settings, endpoint
        self._name = f"{name}/{settings.seed}/{settings.salt}"
        self._count = settings.requests  # None in a closed loop that a duration ends
        self._due_s: list[float] = []
        if math.isfinite(settings.rate):
            self._count = self._count or math.ceil(settings.rate * (settings.duration_s or 0))
            self._due_s = arrivals_s(self._count, settings.rate, settings.burstiness, settings.seed)
        self._indexes = itertools.islice(itertools.count(), self._count)
        self._answers: SimpleQueue[tuple[RequestRecord, HttpResponse, float] | None] = SimpleQueue()
        self._begun, self._given_up = threading.Event(), threading.Event()
        self._began = 0.0
        self._records: list[RequestRecord] = []
        self.samples: list[str] = []  # of the good images, in the order of their requests

    def _send(self) -> None:
        self._begun.wait()
        ends = self._began + (self._settings.duration_s or math.inf)
        for index in self._indexes:
            body, now = _body(self._settings, f"{self._name}/{index}"), time.monotonic()
            due = self._began + self._due_s[index] if self._due_s else now
            if (index and max(due, now) > ends) or self._given_up.wait(due - now):
                break
            self._records.append(record := RequestRecord(index, started=due, sent=time.monotonic()))
            self._answers.put((record, _post(self._endpoint, body), time.monotonic()))
        self._answers.put(None)

    def _start_senders(self) -> int:
        senders = min(self._settings.concurrency or MAX_IMAGE_REQUESTS_AT_ONCE, self._count or math.inf)
        for _ in range(int(senders)):
            threading.Thread(target=self._send, daemon=True).start()
        self._began = time.monotonic()
        self._begun.set()
        return int(senders)

    def _give_up(self, cause: Cause, error: str = "") -> None:
        self._given_up.set()
        now, sent = time.monotonic(), list(self._records)
        for record in (record for record in sent if not record.ended):
            record.cause, record.error, record.ended = cause, error, now
        unsent = range(len(sent), self._count or 1)
        self._records = sent + [RequestRecord(index, now, now, now, cause=Cause.ABANDONED) for index in unsent]

    def _is_silent(self, heard: float) -> bool:
        """Whether a request has waited too long, with no reply to any other meanwhile."""
        oldest = min((record.sent for record in self._records if not record.ended), default=math.inf)
        return time.monotonic() - max(oldest, heard) > self._settings.idle_timeout_s

    def _replies(self, watch: Callable[[int], bool]) -> Iterator[tuple[RequestRecord, bytes]]:
        senders, answered, heard, watched = self._start_senders(), 0, 0.0, -math.inf
        while senders:
            if (now := time.monotonic()) - watched >= _WATCH_S:
                if not watch(answered):
                    return self._give_up(Cause.ABANDONED)
                watched = now
            try:
                answer = self._answers.get(timeout=_WATCH_S)
            except Empty:
                if self._is_silent(heard):
                    return self._give_up(Cause.STALL, f"no reply came for {self._settings.idle_timeout_s:g} s")
                continue
            if answer is None:
                senders -= 1
                continue
            (record, response, heard), answered = answer, answered + 1
            record.ended = record.last_token = heard
            if response.status == HTTPStatus.OK:
                yield record, response.body
            else:
                record.cause = Cause.HTTP_STATUS if response.status else Cause.CONNECTION
                record.error = _failure(response, self._endpoint)
        return None

    def run(self, watch: Callable[[int], bool]) -> list[RequestRecord]:
        with tempfile.TemporaryFile() as spool:
            try:
                spooled = [(record, spool.tell(), spool.write(reply)) for record, reply in self._replies(watch)]
            except OSError as error:
                advice = "free some space, set TMPDIR or ask for fewer"
                raise InfersweepError(f"the replies wait in a temporary file: {error.strerror}; {advice}") from None
            finally:
                self._given_up.set()
            for record, start, size in sorted(spooled, key=lambda each: each[0].index):
                spool.seek(start)
                try:
                    self.samples += checked_samples(images_in(spool.read(size)), self._settings.images)
                except BadImages as error:
                    record.cause, record.error = Cause.BAD_IMAGES, str(error)
        return self._records


def images_result(
    settings: ImageSettings,
    records: Sequence[RequestRecord],
    samples: Sequence[str],
    warmup: Sequence[RequestRecord] = (),
) -> Json:
    """Make the raw result, with its verdict. Throughput is the good images over the time of all requests."""
    began = min(record.started for record in records)
    duration_s = max(max(record.ended for record in records) - began, 1e-9)
    seen = statistics(records, [None] * len(records), duration_s, settings.percentiles, latencies=["e2el"])
    seen = replace(
        seen, input_tokens=None, output_tokens=None, images=seen.completed * settings.images.images_per_request
    )
    requests, share = RequestTally.of(records), settings.max_failed_share
    cautions = [
        verdict.tolerated_failures(requests, share),
        warmup and verdict.warmup_failures(RequestTally.of(warmup)),
    ]
    shape = LoadSettings(request_rate=settings.rate if math.isfinite(settings.rate) else None).shape
    ours: Extension = {
        **verdict_fields(filter(None, [verdict.failures(requests, share), degenerate(samples)])),
        "method_version": METHOD_VERSION,
        "warnings": reasons_json(each for each in cautions if each),
        "workload": str(settings.images),
        "requests": asdict(requests),
        "load": shape | {"burstiness": finite_or_inf(settings.burstiness), "range_ratio": None},
        "samples": {"e2el": seen.completed},
    }
    labels = ClientLabels(
        settings.backend, settings.model, None, settings.rate, settings.burstiness, settings.concurrency
    )
    return raw_result(labels, began + wall_clock_offset(), seen, None, ours)


class ImageBenchmark:
    def __init__(self, settings: ImageSettings) -> None:
        self._settings = settings
        reserve_connections(settings.concurrency or 1, workers=1)

    def _endpoint(self, url: str, api_key: str | None) -> Endpoint:
        endpoint = Endpoint.parse(url, self._settings.path or _ROUTE, api_key=api_key)
        return replace(endpoint, headers=self._settings.headers)

    def run(
        self,
        url: str,
        watch: Watch,
        api_key: str | None = None,
        saw: Callable[[Sequence[RequestRecord]], None] = lambda _: None,
    ) -> Json:
        """Measure, and return the raw result. A warm-up in which nothing succeeds is all that is sent."""
        it, endpoint = self._settings, self._endpoint(url, api_key)
        total, warmup = it.warmups + it.requests if it.requests else 0, []
        if it.warmups:
            warming = replace(it, requests=it.warmups, duration_s=None, rate=math.inf, concurrency=it.concurrency or 1)
            warmup = _Load(warming, endpoint, "warm-up").run(lambda done: watch(done, total))
            if not any(record.ok for record in warmup):
                return images_result(it, warmup, [])
        load = _Load(it, endpoint, "load")
        records = load.run(lambda done: watch(it.warmups + done, total))
        saw([*warmup, *records])
        return images_result(it, records, load.samples, warmup)

    def probe(self, url: str, watch: Watch, api_key: str | None) -> list[str]:
        """Ask for the same few images as every other probe does, and return a sample of each."""
        fixed = replace(self._settings, requests=_PROBES, duration_s=None, rate=math.inf, seed=0, salt="")
        load = _Load(fixed, self._endpoint(url, api_key), "probe")
        if failed := verdict.failures(RequestTally.of(load.run(lambda _: watch(0, 0))), 0):
            raise InfersweepError(f"of the images with fixed seeds, {failed.detail}")
        return load.samples
