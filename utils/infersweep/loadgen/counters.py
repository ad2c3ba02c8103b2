"""What an engine's own Prometheus counters say about a run."""

import math
import re
from dataclasses import dataclass

from infersweep.loadgen.endpoint import Endpoint

_SAMPLE = re.compile(r"^([A-Za-z_:][\w:]*)(?:\{(.*)\})?[ \t]+(\S+)", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_CACHE_HITS_AND_QUERIES = [
    ("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total"),
    ("sglang:cached_tokens_total", "sglang:prompt_tokens_total"),
]
_START_TIME = "process_start_time_seconds"
_ACCEPTED_AND_DRAFTS = ("vllm:spec_decode_num_accepted_tokens_total", "vllm:spec_decode_num_drafts_total")


@dataclass(frozen=True)
class Sample:
    name: str
    labels: dict[str, str]
    value: float


def parse_samples(text: str) -> list[Sample]:
    """The finite samples of a Prometheus text page."""
    samples = []
    for name, labels, number in _SAMPLE.findall(text):
        try:
            value = float(number)
        except ValueError:
            continue
        if math.isfinite(value):
            samples.append(Sample(name, dict(_LABEL.findall(labels)), value))
    return samples


def scrape(endpoint: Endpoint, path: str | None) -> list[Sample]:
    """Empty where the server publishes nothing."""
    return parse_samples((path and endpoint.ask("GET", path)) or "")


@dataclass(frozen=True)
class Counters:
    """Scrapes from just before and just after the measurement."""

    before: list[Sample]
    after: list[Sample]

    @property
    def cached_share(self) -> float | None:
        shares = (self._ratio(*names) for names in _CACHE_HITS_AND_QUERIES)
        return next((share for share in shares if share is not None), None)

    @property
    def acceptance_length(self) -> float | None:
        """Tokens for each step of speculative decoding, the target model's own included."""
        accepted = self._ratio(*_ACCEPTED_AND_DRAFTS)
        return None if accepted is None else 1 + accepted

    def started_since(self, unix: float) -> bool:
        """Whether the process is a new one. A load balancer may show another replica, but not one so young."""
        before, after = ({s.value for s in samples if s.name == _START_TIME} for samples in (self.before, self.after))
        return bool(before) and any(start > unix for start in after - before)

    def growth(self, name: str) -> float:
        before, after = (sum(s.value for s in samples if s.name == name) for samples in (self.before, self.after))
        return after - before

    def _ratio(self, part: str, whole: str) -> float | None:
        return self.growth(part) / self.growth(whole) if self.before and self.growth(whole) > 0 else None
