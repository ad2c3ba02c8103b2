"""Measuring a fixed-length point with the load generator."""

import math
import re
from dataclasses import replace
from typing import Any

from infersweep.core.job import Job, PlannedPoint
from infersweep.core.launch import Launch
from infersweep.core.load import NO_LIMIT, LoadSettings
from infersweep.core.metrics import slos_of
from infersweep.core.result import Measurement, Reason
from infersweep.core.workloads import SLOW_TPOT_S, open_loop_requests
from infersweep.engines.load_settings import load_settings
from infersweep.formats.external_result import external_measurement, result_at
from infersweep.formats.raw_result import fixed_length_measurement
from infersweep.loadgen.benchmark import Benchmark
from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts, Precision, RandomPrompts
from infersweep.workloads.measurer import ExternalOutput, Measurer, MeasurerTask, Target

_DEFINING = (
    "load.request-rate",
    "load.prefix-len",
    "load.range-ratio",
    "load.isl-stddev",
    "load.osl-stddev",
    "load.duration-s",
)
_AS_THEY_ARE = ("duration_s", "burstiness", "extra_body", "seed", "idle_timeout_s", "max_failed_share")
_DUMMY_WEIGHTS = re.compile(r"load[-_](format\W+)?dummy", re.IGNORECASE)


class FixedLengthMeasurer(Measurer):
    def __init__(self, task: MeasurerTask) -> None:
        super().__init__(task)
        self._benchmark = Benchmark(self._settings())

    def _settings(self) -> BenchmarkSettings:
        point, load = self.task.planned.point, self.task.planned.load
        spread = (load.isl_stddev, load.osl_stddev, load.prefix_groups)
        isl, osl = point.workload.lengths
        prompts = RandomPrompts(isl, osl, load.range_ratio, load.prefix_len, *spread)
        return benchmark_settings(self.task, prompts, prompts.output_len)

    def prepare(self) -> None:
        self._benchmark.prepare()

    def measure(self, target: Target) -> Measurement:
        raw = self._benchmark.run(target.url, target.watch, target.engine_url, target.api_key, target.saw)
        return fixed_length_measurement(raw, self.task.planned.point.deployment.topology)

    @classmethod
    def unheeded_settings(cls, job: Job, by_script: bool) -> tuple[list[str], list[str]]:
        load, default = job.points[0].load, load_settings(job.first, {})
        default = replace(default, **dict.fromkeys(job.first.arrivals))  # type: ignore[arg-type]
        heeded = ("max_failed_share", "range_ratio") if by_script else ("max_failed_share",)
        changed = (name for name, value in vars(load).items() if value != getattr(default, name) and name not in heeded)
        names = [f"load.{name}".replace("_", "-") for name in changed]
        return [name for name in names if name in _DEFINING], [name for name in names if name not in _DEFINING]

    @classmethod
    def read_external(cls, planned: PlannedPoint, output: ExternalOutput) -> Measurement:
        found = result_at(planned.point.conc, output.results)
        return Measurement((found,)) if isinstance(found, Reason) else external_measurement(planned, *found)


MEASURER = FixedLengthMeasurer


def has_random_weights(launch: Launch) -> bool:
    return any(_DUMMY_WEIGHTS.search(server.command) for server in launch.servers)


def _size(conc: int, load: LoadSettings, request_s: float) -> tuple[int | None, int]:
    """The requests to measure, and those to warm up with."""
    if conc != NO_LIMIT and not load.time_scale:
        return load.num_prompts if load.duration_s else load.requests(conc), load.warmups_per_conc * conc
    warmups = 0 if load.method == "steady" else load.warmups_per_conc
    if load.duration_s or load.time_scale:
        return load.num_prompts, warmups
    return open_loop_requests(load, request_s), warmups


def client_settings(task: MeasurerTask, request_s: float) -> dict[str, Any]:
    """The fields of `ClientSettings`. `request_s` is how long a slow request takes."""
    point, load = task.planned.point, task.planned.load
    requests, warmups = _size(point.conc, load, request_s)
    return {
        "model": point.deployment.model,
        "requests": requests,
        "concurrency": None if point.conc == NO_LIMIT else point.conc,
        "warmups": warmups,
        "rate": load.request_rate or math.inf,
        "served_model": task.launch.served_model,
        "salt": task.salt,
        **{name: getattr(load, name) for name in _AS_THEY_ARE},
    }


def benchmark_settings(task: MeasurerTask, prompts: RandomPrompts | FilePrompts, output_len: int) -> BenchmarkSettings:
    point, load, launch = task.planned.point, task.planned.load, task.launch
    time_boxed = point.conc == NO_LIMIT and not (load.num_prompts or load.duration_s)
    precision = Precision(load.max_error_pct / 100, load.min_waves, slos_of(load.slo), time_boxed)
    return BenchmarkSettings(
        **client_settings(task, output_len * SLOW_TPOT_S),
        prompts=prompts,
        steady=precision if load.method == "steady" else None,
        time_scale=load.time_scale,
        tokenizer=load.tokenizer,
        backend="openai-chat" if load.route == "chat" else "openai",
        route=load.route,
        prompt_format=load.prompt_format,
        chat_template=load.chat_template,
        speculative=point.deployment.spec_decoding != "none",
        disaggregated=point.deployment.topology.disagg,
        random_weights=has_random_weights(launch),
        dialect=launch.dialect,
        context_length=launch.context_length,
        prefix_cache=launch.prefix_cache,
        workers=load.workers,
        slos_ms=load.goodput,
    )
