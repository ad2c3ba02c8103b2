"""A simulated queue before some servers, as the trials of a capacity search. Its capacity can be computed."""

import heapq
import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from infersweep.core.metrics import PERCENTILES
from infersweep.loadgen.arrivals import arrivals_s
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.settings import Precision
from infersweep.loadgen.steady.figures import SteadyRule
from infersweep.loadgen.steady.window import Offered
from infersweep.sweep.rate_search import RateSearch, Trial
from tests.support.batching import as_of

_LIMIT = "p90 wait"


@dataclass(frozen=True)
class Queue:
    """The limit is on the 90th percentile of TTFT, which is the wait and a tenth of the mean service."""

    servers: int
    service_s: float
    is_random: bool  # exponential service, else constant
    limit_s: float

    def share_waiting_longer(self, rate, wait_s):
        load = rate * self.service_s
        if self.is_random:  # Erlang's C formula
            last = load**self.servers / math.factorial(self.servers) / (1 - load / self.servers)
            waits = last / (last + sum(load**k / math.factorial(k) for k in range(self.servers)))
            return waits * math.exp(-(self.servers / self.service_s - rate) * wait_s)
        assert self.servers == 1  # Erlang's formula for constant service
        gaps = (rate * (k * self.service_s - wait_s) for k in range(int(wait_s / self.service_s) + 1))
        return 1 - (1 - load) * sum(gap**k / math.factorial(k) * math.exp(-gap) for k, gap in enumerate(gaps))

    @property
    def capacity(self):
        most, wait_s = self.servers / self.service_s, self.limit_s - self.service_s / 10
        if wait_s > 1000 * self.service_s:
            return most
        return brentq(lambda rate: self.share_waiting_longer(rate, wait_s) - 0.1, 1e-3 * most, 0.9999 * most)

    def records(self, step, seed):
        rng, count = np.random.default_rng([seed, 1]), step.requests or 12 * step.conc
        services = rng.exponential(self.service_s, count) if self.is_random else np.full(count, self.service_s)
        due = arrivals_s(count, step.rate, 1, seed, typical=True) if step.rate else None
        free, slots, records = [1.0] * self.servers, [1.0] * (step.conc or 0), []
        for index, service_s in enumerate(services.tolist()):
            sent = 1 + due[index] if due else heapq.heappop(slots)
            began = max(sent, heapq.heappop(free))
            heapq.heappush(free, began + service_s)
            heapq.heappush(slots, began + service_s)
            first = began + self.service_s / 10
            last = max(began + service_s, first + 1e-6)
            records.append(RequestRecord(index, sent, sent, last, first_text=first, last_token=last))
            records[-1].output_tokens, records[-1].first_tokens = 2, 1
            records[-1].gaps_s.append(last - first)
        return as_of(records, records[-1].sent)

    def trial(self, step, seed):
        records = self.records(step, seed)
        figures = SteadyRule(Offered([1] * len(records), step.conc, step.rate), Precision(), PERCENTILES).figures_of(
            records
        )
        seconds = records[-1].sent - 1
        if not figures:
            return Trial(step, math.inf, "window_too_short", seconds=seconds)
        strain = np.percentile(figures.samples_s("ttft"), 90) / self.limit_s
        surely_fails = (figures.intervals_s("ttft")["p90"].low or 0) > self.limit_s
        rate = figures.window.requests
        return Trial(
            step,
            strain,
            _LIMIT,
            rate.value,
            min(rate.error, 1),
            figures.samples_s("e2el").mean(),
            seconds,
            surely_fails,
            figures.window.is_growing,
        )

    def search(self, seed, **settings):
        """Return what was found, and the time that its trials took."""
        steps, seconds, number = RateSearch(**settings).run(), 0, 0
        step = next(steps)
        try:
            while True:
                trial = self.trial(step, 1000 * seed + (number := number + 1))
                seconds += trial.seconds
                step = steps.send(trial)
        except StopIteration as ending:
            return ending.value, seconds
