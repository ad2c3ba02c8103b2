"""The one Prometheus scraper, and what an engine's counters say about a measurement."""

import math
import re
from dataclasses import dataclass
from http import HTTPStatus
from time import monotonic

from infersweep.loadgen.endpoint import Endpoint

_SAMPLE = re.compile(r"^([A-Za-z_:][\w:]*)(?:\{(.*)\})?[ \t]+(\S+)", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_CACHE_HITS_AND_QUERIES = [
    ("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total"),
    ("sglang:cached_tokens_total", "sglang:prompt_tokens_total"),
]
_REQUESTS_HELD = {
    *("vllm:num_requests_running", "vllm:num_requests_waiting", "sglang:num_running_reqs", "sglang:num_queue_reqs"),
    *("llamacpp:requests_processing", "llamacpp:requests_deferred"),
}
_GENERATED = ("vllm:generation_tokens_total", "sglang:generation_tokens_total", "llamacpp:tokens_predicted_total")
_START_TIME = "process_start_time_seconds"
_ACCEPTED_AND_DRAFTS = ("vllm:spec_decode_num_accepted_tokens_total", "vllm:spec_decode_num_drafts_total")


@dataclass(frozen=True)
class MetricSample:
    name: str
    labels: dict[str, str]
    value: float


def parse_samples(text: str) -> list[MetricSample]:
    """The finite samples of a Prometheus text page."""
    samples = []
    for name, labels, number in _SAMPLE.findall(text):
        try:
            value = float(number)
        except ValueError:
            continue
        if math.isfinite(value):
            samples.append(MetricSample(name, dict(_LABEL.findall(labels)), value))
    return samples


def scrape(endpoint: Endpoint, path: str | None) -> list[MetricSample]:
    """Read the server's samples, without histogram buckets; none where it publishes nothing."""
    if not path or (response := endpoint.fetch("GET", path)).status != HTTPStatus.OK:
        return []
    return samples_of_page(response.text)


def samples_of_page(text: str) -> list[MetricSample]:
    # Buckets are most of a page, and parsing them would keep the interpreter from the client's loop.
    lines = (line for line in text.splitlines() if "_bucket{" not in line and "_created{" not in line)
    return parse_samples("\n".join(lines))


def requests_held(endpoint: Endpoint, path: str | None) -> float:
    """Count the requests that run or wait; 0 where the server does not say."""
    return sum(sample.value for sample in scrape(endpoint, path) if sample.name in _REQUESTS_HELD)


@dataclass
class ScrapedSeries:
    """One series over a measurement. A counter appears only once it has counted, so one that came late began at 0."""

    name: str
    labels: dict[str, str]
    first: float
    last: float
    peak: float


class Scraper:
    """Follows an engine's metrics from its first scrape, which making one takes.

    A server that publishes nothing then is not asked again. A gauge's peak is only seen by scraping throughout.
    """

    def __init__(self, endpoint: Endpoint, path: str | None) -> None:
        self._endpoint, self._path = endpoint, path
        self._series: dict[object, ScrapedSeries] = {}
        self._marks: list[tuple[float, dict[object, float]]] = []
        self.mark()
        self._path = path if self._series else None
        for series in self.series:
            series.first = series.last

    def scrape(self) -> None:
        for sample in scrape(self._endpoint, self._path):
            new = ScrapedSeries(sample.name, sample.labels, 0, sample.value, sample.value)
            series = self._series.setdefault((sample.name, *sample.labels.items()), new)
            series.last, series.peak = sample.value, max(series.peak, sample.value)

    def mark(self, every_s: float = 0) -> None:
        """Scrape, unless the last mark is younger than this, and keep the counters for `narrow`."""
        if not self._marks or monotonic() - self._marks[-1][0] >= every_s:
            self.scrape()
            counters = {key: each.last for key, each in self._series.items() if each.name.endswith("_total")}
            self._marks.append((monotonic(), counters))

    def narrow(self, start: float, end: float) -> None:
        """Count only between the marks that enclose these times most closely."""
        first = next((counts for at, counts in reversed(self._marks) if at <= start), self._marks[0][1])
        last = next((counts for at, counts in self._marks if at >= end), self._marks[-1][1])
        for key, series in self._series.items():
            if series.name.endswith("_total"):
                series.first, series.last = first.get(key, 0), last.get(key, 0)

    @property
    def series(self) -> list[ScrapedSeries]:
        return list(self._series.values())

    @property
    def cached_share(self) -> float | None:
        shares = (self._ratio(*names) for names in _CACHE_HITS_AND_QUERIES)
        return next((share for share in shares if share is not None), None)

    @property
    def acceptance_length(self) -> float | None:
        """Tokens for each step of speculative decoding, the target model's own included."""
        accepted = self._ratio(*_ACCEPTED_AND_DRAFTS)
        return None if accepted is None else 1 + accepted

    @property
    def generated_tokens(self) -> float | None:
        """Since the first scrape, whatever was narrowed. None where a load balancer may have shown another replica."""
        if any(each.first != each.last for each in self.series if each.name == _START_TIME):
            return None
        first = self._marks[0][1]
        grown = [each.peak - first.get(key, 0) for key, each in self._series.items() if each.name in _GENERATED]
        return sum(grown) if grown else None

    def started_since(self, unix: float) -> bool:
        """Whether the process is a new one. A load balancer may show another replica, but not one so young."""
        starts = [each for each in self.series if each.name == _START_TIME]
        return any(each.first for each in starts) and any(each.first != each.last > unix for each in starts)

    def growth(self, name: str) -> float:
        return sum(each.last - each.first for each in self.series if each.name == name)

    def _ratio(self, part: str, whole: str) -> float | None:
        return self.growth(part) / self.growth(whole) if self.growth(whole) > 0 else None
