"""A result is one measurement of a point, with its provenance. Every published figure derives from one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from infersweep.core.job import METHOD_VERSION, PlannedPoint
from infersweep.core.launch import Launch
from infersweep.core.load import Load
from infersweep.core.metrics import METRICS, interactivities
from infersweep.core.point import Point
from infersweep.core.privacy import scrub
from infersweep.core.replay_minutes import ReplayMinutes
from infersweep.core.stats import Interval
from infersweep.core.timeline import Finding, Timeline


@dataclass(frozen=True)
class Reason:
    """Why a point is invalid: a stable code for programs, and what was seen for people."""

    code: str
    detail: str
    # Where a server's log shows why it failed:
    cause: str | None = None  # a code from the `failures` of its engine's file
    log_line: str | None = None
    advice: str | None = None

    @property
    def headline(self) -> "Reason":
        """The same without any lines after the first, such as a log's tail."""
        return replace(self, detail=self.detail.strip().partition("\n")[0])

    def as_json(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}" if self.detail else self.code


SKIPPED = "skipped"  # the reason's code of a point that was not worth measuring

PROGRAM = "the engine's program"  # a key of `Environment.inputs`
NOT_INSTALLED = "not installed"
WRITTEN = "written by the job"  # a file that a flag names, and that proved to be no input


@dataclass(frozen=True)
class Environment:
    """What only the machine knows. A result stands in for a measurement only where none of this has changed."""

    fleet: str
    hardware: str | None = None  # the GPU's name, or the CPU's where there is no GPU
    driver: str | None = None
    engine_version: str | None = None  # or the image's digest
    model_revision: str | None = None
    endpoint: str | None = None
    served_model: str | None = None  # as an endpoint names it
    image: str | None = None  # the one that ran
    gpu: str | None = None  # its name, where `hardware` names a scheduler's partition
    # The identity of each file, variable and download that the job reads, by a name for people. None: not recorded.
    inputs: dict[str, str] | None = field(default=None, hash=False)

    @property
    def facts(self) -> dict[str, str | None]:
        """All but the inputs."""
        return {name: value for name, value in vars(self).items() if name != "inputs"}

    def changes_since(self, earlier: "Environment") -> list[str]:
        """What has changed, in words. What the earlier one did not record cannot be held against it."""
        facts, old, new = self.facts, earlier.inputs or {}, self.inputs or {}
        if self.engine_version is None and PROGRAM in old and old[PROGRAM] == new.get(PROGRAM):
            del facts["engine_version"]  # the same program was too slow to say it
        changes = [
            f"the {name.replace('_', ' ')} was {was} and is {now or 'unknown'}"
            for name, now in facts.items()
            if (was := getattr(earlier, name)) not in (None, now)
        ]
        for name in old | new if earlier.inputs is not None else ():
            was, now = old.get(name), new.get(name)
            if was != now and WRITTEN not in (was, now):
                changes.append(f"{name} {_change(was, now)}")
        return changes


def _change(was: str | None, now: str | None) -> str:
    if was is None:
        return "is new"
    return "is gone" if now is None else "has changed"


@dataclass(frozen=True)
class WorkflowRun:
    """The run on GitHub that measured a result, or that brought it to main."""

    commit: str  # of a pull request, its head
    run_id: int
    run_url: str
    pull_request: int | None = None


class RequestCounts(NamedTuple):
    completed: int
    planned: int | None = None
    failure_causes: tuple[str, ...] = ()


class PowerWindow(NamedTuple):
    """When the measured requests ran, and the work that they did."""

    start_unix: float
    end_unix: float
    duration_s: float  # by the client's own clock
    completed: int
    input_tokens: int
    output_tokens: int
    log_utc_offset_s: float | None = None  # of a power log that is written in local time
    images: int | None = None  # None where the work is tokens

    @property
    def span_s(self) -> float:
        return self.end_unix - self.start_unix

    @property
    def work(self) -> dict[str, int]:
        """Each count that its energy is divided by."""
        if self.images is not None:
            return {"image": self.images}
        tokens = {"input_token": self.input_tokens, "output_token": self.output_tokens}
        return tokens | {"total_token": self.input_tokens + self.output_tokens}


@dataclass(frozen=True)
class Measurement:
    """What measuring one point once gave. One that has only reasons is a failure to measure."""

    reasons: tuple[Reason, ...] = ()  # why it is invalid
    warnings: tuple[Reason, ...] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)  # the table's, and any further statistic of a latency
    requests: RequestCounts | None = None
    ttft_samples: int | None = None
    load: Load | None = None  # as far as the client says what it did
    window: PowerWindow | None = None
    short: bool = False  # a fast or short replay, which is valid, and stands in for no full one
    raw: dict[str, Any] | None = None  # the client's own result, which only `formats/` looks into
    conc: int | None = None  # the one that ran, where an srt-slurm recipe chose another than the planned one
    intervals: Mapping[str, Interval] = field(default_factory=dict)  # by metric
    after_opening: Mapping[str, float] = field(default_factory=dict)  # latencies without the opening wave
    classic_s: float | None = None  # what the classic method would have taken, where the steady one ran
    data: str = ""  # identifies the content of its data set
    minutes: ReplayMinutes | None = None
    timeline: Timeline | None = None
    diagnosis: tuple[Finding, ...] | None = None  # None where none was made

    @property
    def valid(self) -> bool:
        return not self.reasons

    def intervals_with(self, metrics: Mapping[str, float]) -> dict[str, Interval]:
        """Its intervals, and those of the energies among these metrics, which are as sure as the count of tokens."""
        if not (of_tput := self.intervals.get("tput_per_gpu")):
            return dict(self.intervals)
        error = of_tput.error(self.metrics.get("tput_per_gpu", 0))
        energies = {
            name: Interval.around(value, error)
            for name, value in metrics.items()
            if "joules_per_" in name and name.endswith("_token")
        }
        return {**self.intervals, **energies}

    def at_conc(self, conc: int, planned: int) -> "Measurement":
        differs = Reason("conc_differs", f"the config lists conc {planned}, and its recipe ran {conc}")
        return replace(self, conc=conc, warnings=(*self.warnings, differs))


class Power(NamedTuple):
    """The outcome of a power audit."""

    valid: bool
    metrics: Mapping[str, float]  # empty unless it is valid


@lru_cache(maxsize=16)  # the points of a job share their command
def _scrubbed(command: str, *private_paths: tuple[str, str]) -> str:
    return str(scrub(command, dict(private_paths)))


@dataclass(frozen=True)
class Result:
    planned: PlannedPoint
    repeat: int  # from 0
    job_id: str
    name: str  # InferenceX's RESULT_FILENAME
    launch: Launch | None
    environment: Environment
    finished_at: str  # ISO 8601, UTC
    host: str
    infersweep_version: str
    measurement: Measurement = field(default_factory=Measurement)
    power: Power | None = None  # None where there was nothing to audit
    seconds: dict[str, float] = field(default_factory=dict)  # `boot` (this point's share of it) and `measure`
    shared_host: bool = False  # other jobs ran beside it, under --parallel
    method_version: int = METHOD_VERSION
    private_paths: dict[str, str] | None = None  # each with the variable that stands for it in what is published
    measured_in: WorkflowRun | None = None
    one_off: str = ""  # what a dispatch changed of the config. Such a result is never a baseline

    @property
    def point(self) -> Point:
        """The point as it ran."""
        conc = self.measurement.conc
        return replace(self.planned.point, conc=conc) if conc else self.planned.point

    @property
    def reasons(self) -> tuple[Reason, ...]:
        return self.measurement.reasons

    @property
    def valid(self) -> bool:
        return not self.reasons

    @property
    def is_skipped(self) -> bool:
        return any(reason.code == SKIPPED for reason in self.reasons)

    @property
    def metrics(self) -> dict[str, float]:
        """What the client and the power audit found."""
        return {**self.measurement.metrics, **(self.power.metrics if self.power else {})}

    @property
    def image(self) -> str:
        """The one that ran."""
        return self.environment.image or self.planned.point.deployment.image

    @property
    def public_command(self) -> str:
        """The servers' command lines, without secrets and private paths."""
        servers = self.launch.servers if self.launch else ()
        return _scrubbed("\n".join(server.command for server in servers), *(self.private_paths or {}).items())

    @property
    def key(self) -> tuple[str, int]:
        return self.planned.fingerprint, self.repeat

    @property
    def gpu_hours(self) -> float:
        return self.planned.point.deployment.gpus * sum(self.seconds.values()) / 3600


_REPEATED_METRICS = [metric.name for metric in METRICS.values() if metric.repeated]


class Repeats(NamedTuple):
    """The results of one point that are published together."""

    results: tuple[Result, ...]
    median: Result  # by throughput, and the lower of two. It stands for the point

    @classmethod
    def of(cls, results: Iterable[Result]) -> "Repeats":
        """Leaves out repeats from before the machine changed, which a run that was resumed only in part can hold."""
        ordered = sorted(results, key=lambda result: result.repeat)
        newest = max(ordered, key=lambda result: result.finished_at)
        alike = [each for each in ordered if each is newest or not newest.environment.changes_since(each.environment)]
        throughput = newest.point.workload.work.throughput
        ranked = sorted(alike, key=lambda result: result.measurement.metrics.get(throughput, 0))
        return cls(tuple(alike), ranked[(len(ranked) - 1) // 2])

    @property
    def spread(self) -> dict[str, list[float]]:
        """The value in each repeat, of each metric that repeats keep and the median one has."""
        runs = [interactivities(result.measurement.metrics) | result.metrics for result in self.results]
        median = runs[self.results.index(self.median)]
        return {name: [run[name] for run in runs if name in run] for name in _REPEATED_METRICS if name in median}

    @property
    def warnings(self) -> tuple[Reason, ...]:
        """One of each kind that any repeat has, in the median one's words where it has them."""
        results = (*self.results, self.median)
        return tuple({each.code: each for result in results for each in result.measurement.warnings}.values())
