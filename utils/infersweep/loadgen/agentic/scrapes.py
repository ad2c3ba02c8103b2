"""An engine's Prometheus figures over a whole measurement. A gauge's peak is only seen by asking throughout."""

from dataclasses import dataclass

from infersweep.loadgen.counters import Counters, Sample, parse_samples
from infersweep.loadgen.endpoint import Endpoint


@dataclass
class Span:
    """One series. A counter appears only once it has counted, so one that came late began at 0."""

    name: str
    labels: dict[str, str]
    first: float
    last: float
    peak: float


class Scrapes:
    """Making one takes the first look. A server that publishes nothing then is not asked again."""

    def __init__(self, endpoint: Endpoint, path: str | None) -> None:
        self._endpoint, self._path = endpoint, path
        self._spans: dict[object, Span] = {}
        self.look()
        self._path = path if self._spans else None
        for span in self._spans.values():
            span.first = span.last

    def look(self) -> None:
        page = (self._path and self._endpoint.ask("GET", self._path)) or ""
        # Buckets are most of a page, and parsing them would keep the interpreter from the client's loop.
        wanted = (line for line in page.splitlines() if "_bucket{" not in line and "_created{" not in line)
        for sample in parse_samples("\n".join(wanted)):
            key = sample.name, *sample.labels.items()
            span = self._spans.setdefault(key, Span(sample.name, sample.labels, 0, sample.value, sample.value))
            span.last, span.peak = sample.value, max(span.peak, sample.value)

    @property
    def spans(self) -> list[Span]:
        return list(self._spans.values())

    @property
    def counters(self) -> Counters:
        spans = self._spans.values()
        before = [Sample(span.name, span.labels, span.first) for span in spans]
        return Counters(before, [Sample(span.name, span.labels, span.last) for span in spans])
