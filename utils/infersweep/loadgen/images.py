"""Loading a server of images, through OpenAI's route.

A request takes seconds and has one reply, so a thread for each will do. Replies wait in a temporary file, and are
decoded once the load has ended.
"""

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
from infersweep.core.http import HttpResponse, fetch, without_key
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
from infersweep.loadgen.image_checks import BadImages, checked_samples, images_in
from infersweep.loadgen.metrics import RequestTally, statistics
from infersweep.loadgen.request_record import Cause, RequestRecord
from infersweep.loadgen.settings import MAX_IMAGE_REQUESTS_AT_ONCE, ImageSettings

_ROUTE = "/v1/images/generations"
_WATCH_S = 0.5
_LONGEST_WAIT_S = 86_400  # a request may queue behind any number of others; silence is judged over all of them
_ERROR_CHARACTERS = 300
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


def _post(endpoint: Endpoint, body: Json, timeout_s: float) -> HttpResponse:
    key, headers = endpoint.api_key, endpoint.headers
    return fetch(endpoint.url, method="POST", body=body, api_key=key, headers=headers, timeout_s=timeout_s)


def _failure(response: HttpResponse, endpoint: Endpoint) -> str:
    said = " ".join(without_key(response.text, endpoint.api_key).split())[:_ERROR_CHARACTERS]
    return f"{response}: {said}" if said else str(response)


class _Load:
    """The warm-up, or the measured requests."""

    def __init__(self, settings: ImageSettings, endpoint: Endpoint, name: str) -> None:
        self._settings, self._endpoint = settings, endpoint
        self._name = f"{name}/{settings.seed}/{settings.salt}"
        self._count = settings.requests or math.inf
        self._due_s: list[float] = []
        if math.isfinite(settings.rate):
            self._count = settings.requests or math.ceil(settings.rate * (settings.duration_s or 0))
            self._due_s = arrivals_s(self._count, settings.rate, settings.burstiness, settings.seed)
        self._slots = settings.concurrency or MAX_IMAGE_REQUESTS_AT_ONCE
        self._answers: SimpleQueue[tuple[RequestRecord, HttpResponse, float]] = SimpleQueue()
        self._waiting: set[int] = set()
        self._began = self._heard = time.monotonic()
        self.records: list[RequestRecord] = []

    def _request(self, record: RequestRecord) -> None:
        response = _post(self._endpoint, _body(self._settings, f"{self._name}/{record.index}"), _LONGEST_WAIT_S)
        self._answers.put((record, response, time.monotonic()))

    def _send_all_due(self) -> float:
        """Return the seconds until the next request is due; infinity where it waits for a reply, or none is left."""
        ends = self._began + (self._settings.duration_s or math.inf)
        while (index := len(self.records)) < self._count and len(self._waiting) < self._slots:
            now = time.monotonic()
            due = self._began + self._due_s[index] if self._due_s else now
            if index and max(now, due) > ends:
                break
            if due > now:
                return due - now
            self._heard = self._heard if self._waiting else now
            self._waiting.add(index)
            self.records.append(record := RequestRecord(index, started=due, sent=now))
            threading.Thread(target=self._request, args=(record,), daemon=True).start()
        return math.inf

    def _give_up(self, cause: Cause, error: str) -> None:
        now = time.monotonic()
        for record in (self.records[index] for index in self._waiting):
            record.cause, record.error, record.ended = cause, error, now
        unsent = range(len(self.records), int(self._count) if math.isfinite(self._count) else 0)
        self.records += [RequestRecord(index, now, now, now, cause=Cause.ABANDONED) for index in unsent]

    def _replies(self, watch: Callable[[int], bool]) -> Iterator[tuple[RequestRecord, bytes]]:
        watched, idle_s = -math.inf, self._settings.idle_timeout_s
        while (wait_s := self._send_all_due()) < math.inf or self._waiting:
            if (now := time.monotonic()) - watched >= _WATCH_S:
                if not watch(len(self.records) - len(self._waiting)):
                    return self._give_up(Cause.ABANDONED, "")
                watched = now
            try:
                record, response, self._heard = self._answers.get(timeout=min(wait_s, _WATCH_S))
            except Empty:
                if self._waiting and time.monotonic() - self._heard > idle_s:
                    return self._give_up(Cause.STALL, f"no reply came for {idle_s:g} s")
                continue
            self._waiting.remove(record.index)
            record.ended = record.last_token = self._heard
            if response.status == HTTPStatus.OK:
                self._send_all_due()  # the server does not wait while we store the reply
                yield record, response.body
            else:
                record.cause = Cause.HTTP_STATUS if response.status else Cause.CONNECTION
                record.error = _failure(response, self._endpoint)
        return None

    def run(self, watch: Callable[[int], bool]) -> list[RequestRecord]:
        with tempfile.TemporaryFile() as spool:
            try:
                sizes = [(record, spool.write(reply)) for record, reply in self._replies(watch)]
            except OSError as error:
                advice = "free some space, set TMPDIR or ask for fewer"
                raise InfersweepError(f"the replies wait in a temporary file: {error.strerror}; {advice}") from None
            spool.seek(0)
            for record, size in sizes:
                try:
                    checked_samples(images_in(spool.read(size)), self._settings.images)
                except BadImages as error:
                    record.cause, record.error = Cause.BAD_IMAGES, str(error)
        return self.records


def images_result(
    settings: ImageSettings, records: Sequence[RequestRecord], warmup: Sequence[RequestRecord] = ()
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
        **verdict_fields(filter(None, [verdict.failures(requests, share)])),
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
                return images_result(it, warmup)
        records = _Load(it, endpoint, "load").run(lambda done: watch(it.warmups + done, total))
        saw([*warmup, *records])
        return images_result(it, records, warmup)
