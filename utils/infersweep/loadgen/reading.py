"""Which of a run's requests count, and the figures that they give by the classic method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from infersweep.core.metrics import LATENCIES, REQUEST_LATENCIES
from infersweep.core.result import Reason
from infersweep.formats.raw_result import RequestStatistics
from infersweep.loadgen import window
from infersweep.loadgen.metrics import (
    latencies_s,
    meets,
    statistics,
    summary_ms,
)
from infersweep.loadgen.prometheus import Scraper
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.settings import BenchmarkSettings
from infersweep.loadgen.traffic import Prepared
from infersweep.loadgen.workers import LoadRun

if TYPE_CHECKING:
    from infersweep.loadgen.steady.figures import SteadyRule


@dataclass(frozen=True)
class BenchmarkRun:
    settings: BenchmarkSettings
    prepared: Prepared
    warmup: LoadRun | None
    load_run: LoadRun
    scraper: Scraper
    count_tokens: Callable[[str], int] | None  # where the prompts needed a tokenizer
    rule: "SteadyRule | None" = None

    def input_lens(self, records: Sequence[RequestRecord]) -> list[int | None]:
        return [self.prepared.measured.queue.input_lens[each.index] for each in records]


@dataclass(frozen=True)
class Reading:
    """What a method makes of a run."""

    records: Sequence[RequestRecord]  # those that it counts
    warmup: Sequence[RequestRecord]
    began: float
    seen: RequestStatistics
    latencies_s: Mapping[str, Any]  # the samples of each
    faults: Sequence[Reason | None]  # of the window; they count only where nothing else explains them
    warnings: Sequence[Reason | None] = ()
    more: Mapping[str, object] = field(default_factory=dict)  # for the `infersweep` object


def plain_reading(run: BenchmarkRun, records: Sequence[RequestRecord]) -> Reading:
    """Count all of these requests, over the whole run."""
    it, load_run, good = run.settings, run.load_run, [each for each in records if each.ok]
    seen = statistics(records, run.input_lens(records), load_run.duration_s, it.percentiles, it.latencies, it.slos_ms)
    samples = {name: latencies_s(good, name) for name in LATENCIES}
    more = {"goodput": _goodput(records, it.slos_ms, load_run.duration_s)} if it.slos_ms and records else {}
    return Reading(records, run.warmup.records if run.warmup else (), load_run.began, seen, samples, (), more=more)


def classic_reading(run: BenchmarkRun) -> Reading:
    it, load_run = run.settings, run.load_run
    records, good = load_run.records, [each for each in load_run.records if each.ok]
    reading, slots = plain_reading(run, records), None if it.open_loop else it.concurrency or len(records)
    faults = [window.stalled(records, load_run.duration_s, slots)]
    if not (slots and it.concurrency and good):
        return replace(reading, faults=faults)
    mean_concurrency = sum(each.ended - each.sent for each in records) / load_run.duration_s
    faults += [
        window.underfilled(len(run.prepared.measured.starts[: len(records)]), slots, mean_concurrency),
        window.drifted(good, slots),
    ]
    later = [each for each in sorted(records, key=lambda each: each.sent)[slots:] if each.ok]
    after = {
        name: summary_ms(latencies_s(later, name), it.percentiles) for name in REQUEST_LATENCIES if name in it.latencies
    }
    after_opening = {f"{statistic}_{name}_ms": value for name in after for statistic, value in after[name].items()}
    return replace(reading, faults=faults, more={**reading.more, "after_opening": after_opening or None})


def goodput_json(slos_ms: Mapping[str, float], requests: int, share: float, tokens_per_s: float) -> dict[str, object]:
    return {"slos_ms": dict(slos_ms), "requests": requests, "share": share, "output_throughput": tokens_per_s}


def _goodput(records: Sequence[RequestRecord], slos_ms: Mapping[str, float], duration_s: float) -> dict[str, object]:
    good = [record for record in records if meets(record, slos_ms)]
    tokens = sum(record.output_tokens or 0 for record in good)
    return goodput_json(slos_ms, len(good), len(good) / len(records), tokens / duration_s)
