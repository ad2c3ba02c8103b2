"""A window's latencies and rates with their intervals, and the rule that says when they are good enough."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infersweep.core.metrics import LATENCIES, Slo
from infersweep.core.stats import Interval, summarize
from infersweep.loadgen.metrics import latencies_s, meets
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.settings import Precision
from infersweep.loadgen.steady.intervals import Values, intervals_of, widened
from infersweep.loadgen.steady.window import Offered, Window, find_window

_LEAST_S, _LEAST_REQUESTS = 1, 3
_LEAST_WAVES, _LEAST_UNMIXED_WAVES = 1.5, 3
_LEAST_WHOLE_WAVES = 0.25
_MOST_GAPS = 200_000  # that an interval is taken from
# What an open loop may cost: the classic method's waves, and enough to have figures where requests are brief or rare.
_OPEN_LOOP_WAVES, _OPEN_LOOP_S, _OPEN_LOOP_REQUESTS = 12, 10, 60


@dataclass(frozen=True)
class Figures:
    window: Window
    percentiles: Sequence[float]

    @cached_property
    def whole(self) -> list[RequestRecord]:
        """An unbiased sample of whole requests, unless the run ended too soon to give one."""
        whole = self.window.whole
        return whole if len(whole) > 1 else [each for each in self.window.begun if each.ok]

    @cached_property
    def _tpot_scale(self) -> float:
        """Whole requests saw only a part of the window, with that part's luck in prefills."""
        paced = [
            (tpot_s, (each.output_tokens or 0) - (each.first_tokens or 1))
            for each in self.whole
            if (tpot_s := each.corrected_tpot_s)
        ]
        if not (paced and self.window.tpot_s):
            return 1
        tpots_s, tokens = np.array(paced).T
        return self.window.tpot_s.value / float(np.average(tpots_s, weights=tokens))

    def samples_s(self, latency: str) -> Values:
        values = np.asarray(latencies_s(self.window.begun if latency == "ttft" else self.whole, latency), dtype=float)
        return values * self._tpot_scale if latency == "tpot" else values

    def intervals_s(self, latency: str) -> dict[str, Interval]:
        """By statistic. Requests that overlap slow down together, which only the window's own error shows."""
        values, tpot = self.samples_s(latency), self.window.tpot_s
        found = intervals_of(values[:: math.ceil(len(values) / _MOST_GAPS) or 1], self.percentiles)
        if not (found and tpot) or latency == "ttft":
            return found
        error, seen = (
            math.hypot(tpot.error, 0 if latency == "tpot" else self._tpot_scale - 1),
            summarize(values, self.percentiles),
        )
        found = {name: widened(interval, seen[name], error) for name, interval in found.items()}
        return found | ({"mean": Interval.around(seen["mean"], error)} if latency == "tpot" else {})

    def share_within(self, slos_ms: Mapping[str, float]) -> tuple[float, Interval]:
        met = [float(meets(each, slos_ms)) for each in self.whole] or [0.0]
        share, (low, high) = sum(met) / len(met), intervals_of(met, ())["mean"]
        unseen = min(3 / len(met), 1)  # what a sample with no exception leaves open
        return share, Interval(min(low or 0, share * (1 - unseen)), min(max(1 if high is None else high, unseen), 1))

    @property
    def error(self) -> float:
        """The larger of throughput's and TPOT's."""
        tpots_s, window = self.samples_s("tpot"), self.window
        of_tpot = self.intervals_s("tpot")["mean"].error(float(tpots_s.mean())) if len(tpots_s) else 0
        return max(window.output_tokens.error, window.tokens.error, of_tpot)

    def decides(self, slo: Slo) -> bool:
        """Whether the limit lies outside its figure's interval. Only a latency can be told here."""
        metric = slo.metric
        latency = "tpot" if metric.quantity == "intvty" else metric.quantity
        if latency not in LATENCIES or not (interval := self.intervals_s(latency).get(metric.statistic)):
            return True
        return not (interval.inverse if latency != metric.quantity else interval.scaled(1000)).holds(slo.limit)


@dataclass
class SteadyRule:
    """A `StopRule`."""

    offered: Offered
    precision: Precision
    percentiles: Sequence[float]
    stopped_at: float | None = None
    was_precise: bool = False

    def __call__(self, records: Sequence[RequestRecord], now: float) -> bool:
        if sum(each.ok for each in records) < self._least_requests or not (
            window := find_window(records, self.offered, now)
        ):
            return False
        figures = Figures(window, self.percentiles)
        self.was_precise = self._is_long_enough(window) and self.is_precise(figures)
        if self.was_precise or self._has_cost_enough(figures, now - min(each.started for each in records)):
            self.stopped_at = now
        return self.stopped_at is not None

    def is_precise(self, figures: Figures) -> bool:
        is_narrow = figures.window.is_settled and figures.error <= self.precision.max_error
        return is_narrow and all(map(figures.decides, self.precision.slos))

    @property
    def _least_requests(self) -> float:
        if not (slots := self.offered.slots):
            return _OPEN_LOOP_REQUESTS / 2
        waves = _LEAST_WAVES if self.offered.mean_lengths else _LEAST_UNMIXED_WAVES
        return max(_LEAST_REQUESTS, max(waves, self.precision.min_waves) * slots)

    def _is_long_enough(self, window: Window) -> bool:
        in_flight = self.offered.slots or float(window.work.decoding_s.sum()) / window.duration_s
        least = max(self._least_requests, self.precision.min_waves * in_flight)
        has_whole = len(window.whole) >= max(_LEAST_REQUESTS, _LEAST_WHOLE_WAVES * in_flight)
        return has_whole and window.work.prefills.sum() >= least and window.duration_s >= _LEAST_S

    def _has_cost_enough(self, figures: Figures, elapsed_s: float) -> bool:
        if not self.precision.time_boxed or len(took_s := figures.samples_s("e2el")) < _OPEN_LOOP_REQUESTS:
            return False
        wave_s = (
            0 if figures.window.is_growing else float(took_s.mean())
        )  # a growing queue would put the end off for ever
        return elapsed_s >= max(_OPEN_LOOP_S, _OPEN_LOOP_WAVES * wave_s)

    def figures_of(self, records: Sequence[RequestRecord]) -> Figures | None:
        """Judge the whole run. The load was full until this rule, or the first worker, stopped it."""
        cut = [each.ended for each in records if each.unfinished] or [max(each.ended for each in records)]
        window = find_window(records, self.offered, min(*cut, self.stopped_at or math.inf))
        return Figures(window, self.percentiles) if window else None
