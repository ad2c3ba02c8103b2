"""Watching a running deployment, so that each of its points gets a timeline and a diagnosis."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.core.http import users_key
from infersweep.core.job import PlannedPoint
from infersweep.core.launch import Launch
from infersweep.core.point import gpu_type_of
from infersweep.core.result import Measurement
from infersweep.core.sample_log import SampleReader
from infersweep.core.timeline import Timeline
from infersweep.engines.catalog import Catalog
from infersweep.gpu.sampler import state_log
from infersweep.launch.base import Running
from infersweep.loadgen.collector import KEY_VARIABLE, collector_argv
from infersweep.loadgen.connection import wall_clock_offset
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.timeline import Requests, Window, timeline_of
from infersweep.loadgen.verdict import foreign_traffic
from infersweep.results.diagnosis import Evidence, diagnose

_FOREIGN_SHARE = 0.6  # of the samples


class Watcher:
    def __init__(self, running: Running, launch: Launch, catalog: Catalog, samples: Path) -> None:
        self._running, self._launch, self._catalog = running, launch, catalog
        self._collected = SampleReader(samples)
        self._gpus = [SampleReader(state_log(node.path)) for node in running.telemetry]
        self._records: Sequence[RequestRecord] = ()
        self._began = time.time()
        self._log_sizes: dict[Path, int] = {}
        # An endpoint may be any engine, and a site's own may wrap one of ours.
        engines = sorted(catalog.engines.values(), key=lambda each: (each.name != launch.engine, len(each.name)))
        self.names = {each.name: each.tuning["metrics"] for each in engines if "metrics" in each.tuning}

    def begin(self) -> None:
        self._records, self._began = (), time.time()
        self._log_sizes = {log: log.stat().st_size for log in self._running.server_logs if log.exists()}

    def saw(self, records: Sequence[RequestRecord]) -> None:
        self._records = records

    def _tuning(self, timeline: Timeline, key: str) -> object:
        engines = (self._catalog.engines.get(name) for name in (self._launch.engine, timeline.engine))
        return next((each.tuning[key] for each in engines if each and key in each.tuning), None)

    def _logged_preemptions(self, text: object) -> int:
        found = 0
        for log, size in self._log_sizes.items() if text else ():
            with suppress(OSError), log.open("rb") as file:
                file.seek(size)
                found += sum(str(text).encode() in line for line in file)
        return found

    def explained(self, planned: PlannedPoint, seen: Measurement, hardware: str) -> Measurement:
        """Add to the measurement that has just ended what was seen beside it."""
        if seen.raw is None:
            return seen
        window = Window(*seen.window[:2]) if seen.window else Window(self._began, time.time())
        prefill_pages = [page for page, role in enumerate(self._running.metrics_urls.values()) if role == "prefill"]
        requests, gpus = (
            Requests(self._records, wall_clock_offset()),
            [each for log in self._gpus for each in log.new()],
        )
        timeline = timeline_of(window, self._collected.new(), gpus, requests, self.names, prefill_pages)
        if not self._launch.servers and timeline.foreign_share >= _FOREIGN_SHARE and seen.valid:
            reason = foreign_traffic(
                f"{timeline.foreign_share:.0%} of the time, it held more requests than we had sent"
            )
            seen = replace(seen, reasons=(reason,))
        if planned.point.is_eval or not seen.valid:
            return replace(seen, timeline=timeline)
        metrics = {**seen.metrics, **self._roofline(planned, seen, timeline, hardware)}
        completed = seen.requests.completed if seen.requests else 0
        logged = self._logged_preemptions(self._tuning(timeline, "preemption-log"))
        evidence = Evidence(timeline, metrics, completed, logged, planned.point.deployment.topology.disagg)
        advice = self._tuning(timeline, "advice")
        diagnosis = diagnose(evidence, advice if isinstance(advice, dict) else {})
        return replace(seen, metrics=metrics, timeline=timeline, diagnosis=diagnosis)

    def _roofline(
        self, planned: PlannedPoint, seen: Measurement, timeline: Timeline, hardware: str
    ) -> dict[str, float]:
        if not gpu_type_of(hardware):  # the projector is slow to import
            return {}
        from infersweep.projection.api import roofline_share

        batch = timeline.mean("running") or timeline.mean("in_flight") or 1
        share = roofline_share(planned, self._launch, hardware, batch, seen.metrics.get("request_throughput", 0))
        return {"roofline_share": share} if share else {}


@contextmanager
def watching(running: Running, launch: Launch, catalog: Catalog) -> Iterator[Watcher]:
    """Collect until the block ends. A collector that cannot start costs only its part of the timelines."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        watcher = Watcher(running, launch, catalog, samples := folder / "samples.jsonl")
        urls = [url + path for url in running.metrics_urls] if (path := launch.dialect.metrics_path) else []
        names = {name for own in watcher.names.values() for name in own.values()}
        key = users_key(running.url) if running.api_key is None else running.api_key
        with suppress(InfersweepError):
            argv = collector_argv(samples, urls, names, running.engine_pid())
            stack.enter_context(Child(argv, folder / "collector.log", env={KEY_VARIABLE: key}))
        yield watcher
