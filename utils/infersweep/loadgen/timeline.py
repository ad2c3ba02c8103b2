"""Putting a measurement's timeline together, from the samples of the engine and the GPUs and from our own requests."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from infersweep.core.sample_log import SAMPLE_INTERVAL_S, Sample
from infersweep.core.timeline import SERIES, Timeline
from infersweep.loadgen.request_record import RequestRecord

Values = NDArray[np.float64]
MetricNames = Mapping[str, str]  # as under `tuning.metrics` of an engine's file
_MOST_STEPS, _SHORTEST_STEP_S = 60, 1.2 * SAMPLE_INTERVAL_S  # so that each has a sample
_STALE_S = 1  # that an engine's gauge may trail
_SPARE_REQUESTS, _LEAST_SAMPLES = 0.5, 4
# Of each ratio of two counters: the series, its parts, a factor, and what is added.
_RATIOS = (
    ("cache_hits", "cache-hits", "cache-queries", 1, 0),
    ("acceptance_length", "accepted-tokens", "drafts", 1, 1),
    ("kv_transfer_ms", "kv-transfer-s", "kv-transfers", 1000, 0),
    ("kv_transfer_ms", "kv-transfer-ms", "kv-transfers", 1, 0),
)


@dataclass(frozen=True)
class Window:
    """In Unix time, as the samples are."""

    start: float
    end: float

    @cached_property
    def edges(self) -> Values:
        steps = min(_MOST_STEPS, max(1, int((self.end - self.start) / _SHORTEST_STEP_S)))
        return np.linspace(self.start, self.end, steps + 1)

    @property
    def step_s(self) -> float:
        return float(self.edges[1] - self.edges[0])

    def holds(self, sample: Sample) -> bool:
        return bool(self.start <= sample["time"] <= self.end)

    def means(self, readings: Iterable[tuple[float, float | None]]) -> Values:
        """Average a gauge over each step; NaN where it was not read."""
        times, values = np.array([pair for pair in readings if pair[1] is not None], dtype=float).reshape(-1, 2).T
        with np.errstate(all="ignore"):
            sums, counts = (np.histogram(times, self.edges, weights=each)[0] for each in (values, None))
            return np.asarray(sums / counts)

    def growth(self, readings: Iterable[tuple[float, float | None]]) -> Values:
        """Share a counter's growth out among the steps; NaN where no two readings enclose a step's middle."""
        known = [(time, value) for time, value in readings if value is not None]
        if len(known) < 2:
            return np.full(len(self.edges) - 1, np.nan)
        times = [time for time, _ in known]
        total = np.cumsum([0, *(max(0, after[1] - before[1]) for before, after in pairwise(known))])
        middles, seen_s = self.edges[:-1] + self.step_s / 2, np.diff(np.clip(self.edges, times[0], times[-1]))
        grown = np.diff(np.interp(self.edges, times, total)) * self.step_s / np.maximum(seen_s, 1e-9)
        return np.where((times[0] <= middles) & (middles <= times[-1]), grown, np.nan)


@dataclass(frozen=True)
class Requests:
    records: Sequence[RequestRecord]
    clock_offset: float  # from their times to Unix time

    @cached_property
    def _times(self) -> tuple[Values, Values]:
        sent, ended = ([getattr(each, name) for each in self.records] for name in ("sent", "ended"))
        return np.sort(sent) + self.clock_offset, np.sort(ended) + self.clock_offset

    def in_flight(self, window: Window) -> Values:
        def waited(times: Values) -> Values:
            before = times.searchsorted(window.edges)
            return np.asarray(
                before * (window.edges - window.start) - np.append(0, np.cumsum(times - window.start))[before]
            )

        return np.diff(waited(self._times[0]) - waited(self._times[1])) / window.step_s

    def most_in_flight(self, start: float, end: float) -> int:
        sent, ended = self._times
        moments = np.append(start, sent[sent.searchsorted(start) : sent.searchsorted(end)])
        return int((sent.searchsorted(moments, "right") - ended.searchsorted(moments)).max())

    def tokens_per_s(self, window: Window) -> Values:
        """A request's tokens are shared out among its chunks."""
        done, edges = np.zeros(len(window.edges)), window.edges - self.clock_offset
        for each in self.records:
            if each.first_text and each.ended >= edges[0]:
                chunks = np.cumsum(np.append(each.first_text, each.gaps_s))
                done += chunks.searchsorted(edges, "right") * ((each.output_tokens or len(chunks)) / len(chunks))
        return np.diff(done) / window.step_s


@dataclass(frozen=True)
class _Engine:
    """The samples of each page of metrics, read by one engine's names."""

    pages: Mapping[int, Sequence[Sample]]
    names: MetricNames
    window: Window

    def ranks(self, sample: Sample, signal: str) -> Mapping[str, float]:
        found: Mapping[str, float] = sample["metrics"].get(self.names.get(signal), {})
        return found

    def _each_page(self, signal: str, unreported: float | None) -> Iterator[list[tuple[float, float | None]]]:
        for samples in self.pages.values():
            values = [list(self.ranks(each, signal).values()) for each in samples]
            if any(values):
                joined = max if signal in ("kv-usage", "acceptance-length") else sum
                yield [
                    (each["time"], joined(own) if own else unreported)
                    for each, own in zip(samples, values, strict=True)
                ]

    def gauge(self, signal: str, highest: bool = False) -> Values | None:
        pages = [self.window.means(each) for each in self._each_page(signal, None)]
        return (np.fmax if highest else np.add).reduce(pages) if pages else None

    def counter(self, signal: str) -> Values | None:
        """One appears only once it has counted."""
        pages = [self.window.growth(each) for each in self._each_page(signal, 0)]
        return np.add.reduce(pages) if pages else None

    def series(self) -> dict[str, Values | None]:
        generated = self.counter("generated-tokens")
        series = {
            "running": self.gauge("running"),
            "waiting": self.gauge("waiting"),
            "kv_usage": self.gauge("kv-usage", highest=True),
            "preemptions": self.counter("preemptions"),
            "engine_tokens_per_s": None if generated is None else generated / self.window.step_s,
        }
        if (accepted := self.gauge("acceptance-length", highest=True)) is not None:  # 0 without speculation
            series["acceptance_length"] = np.where(accepted > 0, accepted, np.nan)
        for name, part, whole, factor, added in _RATIOS:
            if (over := self.counter(part)) is not None and (under := self.counter(whole)) is not None:
                series[name] = added + factor * over / np.where(under > 0, under, np.nan)
        return series

    def rank_running(self, left_out: Iterable[int]) -> tuple[float, ...]:
        counts = defaultdict(list)
        for page in sorted(self.pages.keys() - left_out):
            for sample in filter(self.window.holds, self.pages[page]):
                for rank, running in self.ranks(sample, "running").items():
                    counts[page, rank].append(running)
        return tuple(round(float(np.mean(each)), 2) for each in counts.values()) if len(counts) > 1 else ()

    def foreign_share(self, requests: Requests) -> float:
        beyond = [
            sum(value for signal in ("running", "waiting") for value in self.ranks(each, signal).values())
            > requests.most_in_flight(each["sent"] - _STALE_S, each["time"]) + _SPARE_REQUESTS
            for samples in self.pages.values()
            for each in filter(self.window.holds, samples)
        ]
        return round(sum(beyond) / len(beyond), 2) if len(beyond) >= _LEAST_SAMPLES else 0


def _of_gpus(samples: Sequence[Sample], window: Window) -> dict[str, Values | None]:
    def means(name: str, among: Iterable[Sample] = samples) -> Values:
        return window.means((each["time"], each.get(name)) for each in among)

    gpus = {each["gpu"] for each in samples}
    clocks = [means("clock_mhz", (each for each in samples if each["gpu"] == gpu)) for gpu in gpus]
    return {
        "gpu_util": means("util"),
        "clock_mhz": np.fmin.reduce(clocks) if clocks else None,
        "throttled": window.means((each["time"], bool(each["throttled_by"])) for each in samples),
        "memory_gb": means("memory_mib") * 2**20 / 1e9,
        "power_w": means("power_w"),
    }


def _engine_of(samples: Sequence[Sample], engines: Mapping[str, MetricNames]) -> str:
    """The first whose metrics were seen."""
    seen = {name for each in samples for name in each.get("metrics", ())}
    return next((engine for engine, names in engines.items() if not seen.isdisjoint(names.values())), "")


def timeline_of(
    window: Window,
    collected: Sequence[Sample],
    gpu_samples: Sequence[Sample],
    requests: Requests,
    engines: Mapping[str, MetricNames],
    prefill_pages: Iterable[int] = (),
) -> Timeline:
    pages, name = defaultdict(list), _engine_of(collected, engines)
    for sample in collected:
        if "page" in sample:
            pages[sample["page"]].append(sample)
    engine, gpu_samples = _Engine(pages, engines.get(name, {}), window), list(filter(window.holds, gpu_samples))
    series = engine.series() | _of_gpus(gpu_samples, window)
    for cores, seconds in (("cpu_cores", "cpu_s"), ("frontend_cores", "frontend_cpu_s")):
        series[cores] = window.growth((each["time"], each.get(seconds)) for each in collected) / window.step_s
    if requests.records:
        series["in_flight"] = requests.in_flight(window)
    if any(each.first_text for each in requests.records):
        series["tokens_per_s"] = requests.tokens_per_s(window)
    known = ((key, values) for key in SERIES if (values := series.get(key)) is not None and np.isfinite(values).any())
    return Timeline(
        step_s=round(window.step_s, 4),
        series={key: [float(f"{x:.4g}") if np.isfinite(x) else None for x in values] for key, values in known},
        rank_running=engine.rank_running(prefill_pages),
        throttle_reasons=tuple(sorted({reason for each in gpu_samples for reason in each["throttled_by"]})),
        max_clock_mhz=max(filter(None, (each["max_clock_mhz"] for each in gpu_samples)), default=None),
        foreign_share=engine.foreign_share(requests) if requests.records else 0,
        engine=name,
    )
