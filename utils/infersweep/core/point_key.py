"""What makes two measurements the same point, and two points one curve, whoever measured them."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from infersweep.core.job import PlannedPoint
from infersweep.core.load import NO_LIMIT, Load, load_name
from infersweep.core.metrics import Work
from infersweep.core.point import Point, Topology, gpu_type_of, hardware_of
from infersweep.core.workloads import REPLAY, SHORT_REPLAY, work_of

UNKNOWN = "unknown"  # as a label
ACROSS = ("framework", "precision", "hardware", "spec", "model", "layout")  # what a comparison may be asked to span

_FRAMEWORKS = {"trtllm": "trt", "dynamo-trtllm": "dynamo-trt", "sglang-disagg": "mori-sglang"}
_PRECISIONS = {"nvfp4": "fp4", "mxfp4": "fp4"}
_EDITIONS = ("pcie", "nvl", "40gb", "mig")  # of one GPU type, which differ in speed from its plain SXM module


_ARRIVALS = re.compile(r"(request rate|time scale) ([^,]+)")  # in a load's name


class Series(NamedTuple):
    """The points that share a curve and its frontier."""

    model: str  # the model prefix, where there is one
    workload: str
    hardware: str
    framework: str
    precision: str
    spec: str
    load: str  # how the load's shape departs from the usual one
    rig: str  # the device or method, only where the results at hand mix several under one name

    def __str__(self) -> str:
        stack = (name for name in (self.hardware, self.framework, self.precision) if name != UNKNOWN)
        names = (self.model, self.workload, *stack, self.spec)
        text = " ".join(name for name in names if name not in ("", "none"))
        conditions = ", ".join(filter(None, (self.load, self.rig)))
        return f"{text} ({conditions})" if conditions else text


class Rung(NamedTuple):
    """A place on a ladder of loads."""

    kind: str  # conc, request rate or time scale
    value: float

    @property
    def number(self) -> str:
        return "no limit" if self == ("conc", NO_LIMIT) else f"{self.value:.9g}"

    def __str__(self) -> str:
        return f"{self.kind} {self.number}"


class PointKey(NamedTuple):
    """A series, and a place on it. The image and the recipe are no part of it, so that they can be compared.

    The fields are keys of `compare --json`, and their order is part of the row hash.
    """

    model: str
    workload: str
    hardware: str
    framework: str
    precision: str
    spec: str
    load: str
    rig: str
    offload: str
    gpus: int
    layout: str
    conc: int

    @classmethod
    def of(cls, point: Point, load: Load | None = None, *, device: str = "", short: bool = False) -> "PointKey":
        """Make a point's key. `device` and `short` are what measuring told: the GPU, and that it ended early."""
        what = point.deployment
        return cls.from_labels(
            model=what.model_prefix or what.model,
            workload=point.workload.series_name(short),
            runner=point.runner,
            device=device,
            framework=what.framework,
            precision=what.precision,
            spec=what.spec_decoding,
            offload=what.kv_offload.backend.name if what.kv_offload else "",
            topology=what.topology,
            gpus=what.gpus,
            load=load or Load(point.conc),
        )

    @classmethod
    def planned(cls, planned: PlannedPoint) -> "PointKey":
        return cls.of(planned.point, planned.point.load(planned.load))

    @classmethod
    def from_labels(
        cls,
        *,
        model: str,
        workload: str,
        runner: str,
        device: str,
        framework: str,
        precision: str,
        spec: str,
        offload: str,
        topology: Topology,
        gpus: int,
        load: Load,
    ) -> "PointKey":
        """The key of a point whose labels may be in any spelling."""
        framework = folded(framework)
        return cls(
            folded(model),
            workload,
            _hardware(folded(runner), device, topology),
            _FRAMEWORKS.get(framework, framework),
            precision_name(precision),
            folded(spec) or "none",
            load_name(load),
            "",
            "" if offload == "none" else offload,
            gpus or 1,
            _layout_name(topology),
            load.conc,
        )

    @property
    def series(self) -> Series:
        """Points that differ only in how fast their requests arrive share a curve, where no limit holds them back."""
        load = _ARRIVALS.sub("open loop", self.load) if self.conc == NO_LIMIT else self.load
        return Series(
            self.model, self.workload, self.hardware, self.framework, self.precision, self.spec, load, self.rig
        )

    @property
    def rung(self) -> "Rung":
        arrivals = _ARRIVALS.search(self.load) if self.conc == NO_LIMIT else None
        return Rung(arrivals[1], float(arrivals[2])) if arrivals else Rung("conc", self.conc)

    @property
    def ladder_order(self) -> tuple[object, ...]:
        return self.series, self.offload, self.gpus, self.layout, self.rung

    @property
    def as_planned(self) -> "PointKey":
        """Without what only measuring tells."""
        return self._replace(rig="") if self.rig else self

    @property
    def bare(self) -> "PointKey":
        """Without what a row may leave unknown."""
        return self._replace(load="", rig="") if self.load or self.rig else self

    @property
    def is_replay(self) -> bool:
        return self.workload in (REPLAY, SHORT_REPLAY)

    @property
    def work(self) -> Work:
        return work_of(self.workload)

    @property
    def setup(self) -> str:
        """What tells the concurrency sweeps of one series apart."""
        return f"{self.layout} offload {self.offload}" if self.offload else self.layout

    def __str__(self) -> str:
        return f"{self.series} {self.setup} {self.rung}"


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    """One spelling for a name, whatever its letter case and Unicode form."""
    return (name if name.isascii() else unicodedata.normalize("NFKC", name)).lower()


@lru_cache(maxsize=1024)
def _layout_name(topology: Topology) -> str:
    return str(topology)


def precision_name(precision: str) -> str:
    """One name for the formats that share a curve."""
    return _PRECISIONS.get(folded(precision), folded(precision))


def _hardware(runner: str, device: str, topology: Topology) -> str:
    if topology.multi_node:
        prefill, decode = (role.hardware and hardware_of(folded(role.hardware)) for role in topology.roles)
        if prefill and decode and prefill != decode:
            return f"{prefill}+{decode}"
    # Where the label names one GPU and the machine had another, the machine is right.
    return (gpu_type_of(runner) and gpu_type_of(device)) or hardware_of(runner)


@lru_cache(maxsize=1024)
def device_name(found: str, runner: str) -> str:
    """One name for a GPU whatever its driver calls it. A runner label counts only where it names an edition."""
    words = re.findall("[a-z0-9]+", (found or runner).lower())
    editions = [word for word in _EDITIONS if word in words]
    if (gpu := gpu_type_of(found or runner)) and (found or editions or "sxm" in words):
        return " ".join([gpu, *editions])
    return " ".join(found.lower().split())
