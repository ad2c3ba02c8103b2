"""Measuring a fixed-length point with the load generator."""

import math
import re

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.launch import Launch
from infersweep.core.point import FixedLength, MultiNode
from infersweep.core.result import Observation
from infersweep.loadgen.benchmark import Benchmark
from infersweep.loadgen.raw import reasons_of
from infersweep.loadgen.settings import RandomPrompts, Settings
from infersweep.sweep.measurer import Target, Task

_DUMMY_WEIGHTS = re.compile(r"load[-_](format\W+)?dummy", re.IGNORECASE)


class ThroughputMeasurer:
    def __init__(self, task: Task) -> None:
        try:
            self._benchmark = Benchmark(_settings(task))
        except UsageError as error:  # here it is a recipe that is wrong, and not a flag
            raise InfersweepError(str(error)) from None

    def prepare(self) -> None:
        self._benchmark.prepare()

    def measure(self, target: Target) -> Observation:
        def watch(done: int, total: int) -> bool:
            target.progress(done, total)
            return target.alive()

        raw = self._benchmark.run(target.url, watch, target.engine_url, target.api_key)
        return Observation(raw, reasons_of(raw))


def has_random_weights(launch: Launch) -> bool:
    return any(_DUMMY_WEIGHTS.search(server.command) for server in launch.servers)


def _settings(task: Task) -> Settings:
    point, load, launch = task.planned.point, task.planned.load, task.launch
    assert isinstance(point.workload, FixedLength)
    topology = point.deployment.topology
    return Settings(
        point.deployment.model,
        RandomPrompts(point.workload.isl, point.workload.osl, load.range_ratio, load.prefix_len),
        requests=load.requests(point.conc),
        concurrency=point.conc,
        warmups=load.warmups_per_conc * point.conc,
        rate=load.request_rate or math.inf,
        burstiness=load.burstiness,
        served_model=launch.served_model,
        tokenizer=load.tokenizer,
        backend="openai-chat" if load.route == "chat" else "openai",
        route=load.route,
        prompt_format=load.prompt_format,
        chat_template=load.chat_template,
        speculative=point.deployment.spec_decoding != "none",
        disaggregated=isinstance(topology, MultiNode) and topology.disagg,
        random_weights=has_random_weights(launch),
        dialect=launch.dialect,
        seed=load.seed,
        salt=task.salt,
        context_length=launch.context_length,
        prefix_cache=launch.prefix_cache,
        idle_timeout_s=load.idle_timeout_s,
        max_failed_share=load.max_failed_share,
        workers=load.workers,
        slos_ms=load.goodput,
    )
