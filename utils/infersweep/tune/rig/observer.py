"""A trial's measurer: the sweep's own, with the correctness probes before it and the engine's metrics around it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from infersweep.core.errors import InfersweepError
from infersweep.core.result import Observation
from infersweep.loadgen.counters import parse_samples
from infersweep.loadgen.endpoint import Endpoint
from infersweep.sweep.kinds import measurer_for
from infersweep.sweep.measurer import Target, Task
from infersweep.tune.rig.capture import Capture
from infersweep.tune.rig.probes import Question, probe, quality_score
from infersweep.tune.rig.subject import Subject

_FIRST_SCRAPE_S = 0.1  # once the first requests have arrived
_SCRAPE_EVERY_S = 1
_MOST_PAGES = 120


@dataclass(frozen=True)
class Brief:
    """What to observe besides speed."""

    subject: Subject
    questions: Sequence[Question] = ()
    scrape: bool = False
    capture: Capture | None = None


class Observer:
    def __init__(self, brief: Brief, task: Task) -> None:
        self._brief, self._task = brief, task
        self._measurer = measurer_for(task)

    def prepare(self) -> None:
        self._measurer.prepare()

    def measure(self, target: Target) -> Observation:
        brief, launch = self._brief, self._task.launch
        found: dict[str, Any] = {"answers": probe(target, self._task)}
        if brief.questions and (quality := brief.subject.task.search.quality):
            found["quality"] = quality_score(target, self._task, brief.questions, quality.max_tokens)
        warm, pages = threading.Event(), list[str]()
        warmups = self._task.planned.load.warmups_per_conc * self._task.planned.point.conc

        def progress(done: int, _total: int) -> None:
            if done >= warmups:
                warm.set()

        with ExitStack() as stack:
            if brief.capture:
                stack.enter_context(_once_warm(warm, partial(brief.capture.record, target)))
            if brief.scrape and launch.dialect.metrics_path and "metrics" in brief.subject.tuning:
                stack.enter_context(_once_warm(warm, partial(_scrape, target, launch.dialect.metrics_path, pages)))
            seen = self._measurer.measure(replace(target, progress=progress))
        found["signals"] = _signals(pages, brief.subject.tuning.get("metrics", {})) | self._temperature()
        return replace(seen, raw=seen.raw and seen.raw | {"tuning": found})

    def _temperature(self) -> dict[str, float]:
        gpus = self._brief.subject.gpus
        devices = gpus.devices[: self._task.planned.point.deployment.gpus] if gpus else ()
        readings = [reading for device in devices if (reading := device.temperature_c()) is not None]
        return {"temperature_c": max(readings)} if readings else {}


@contextmanager
def _once_warm(warm: threading.Event, work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` in a thread once the warm-up is over. The event that it is given is set when the block ends."""
    ended, errors = threading.Event(), list[InfersweepError]()

    def run() -> None:
        warm.wait()
        try:
            if not ended.is_set():
                work(ended)
        except InfersweepError as error:
            errors.append(error)

    (thread := threading.Thread(target=run, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        warm.set()
    thread.join()
    if errors:
        raise errors[0]


def _scrape(target: Target, path: str, pages: list[str], ended: threading.Event) -> None:
    """Pages are only fetched here. Parsing them would hold up the thread that stamps tokens."""
    endpoint = Endpoint.parse(target.url, path, api_key=target.api_key)
    while not ended.wait(_SCRAPE_EVERY_S if pages else _FIRST_SCRAPE_S) and len(pages) < _MOST_PAGES:
        pages.append(endpoint.ask("GET", path) or "")


def _signals(pages: Sequence[str], names: dict[str, str]) -> dict[str, float]:
    """Ranks repeat one figure under different labels, so each page gives its largest."""
    scrapes = [parse_samples(page) for page in pages]
    signals = {}
    for signal, name in names.items():
        values = [max(found) for page in scrapes if (found := [each.value for each in page if each.name == name])]
        if values:
            summary = {"waiting": fmean(values), "kv-usage": max(values), "preemptions": values[-1] - values[0]}
            signals[signal] = summary[signal]
    return signals
