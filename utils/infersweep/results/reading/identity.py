"""What a row measured, read from any generation of InferenceX's fields. The image is no part of it."""

import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from infersweep.core.job import LoadSettings
from infersweep.core.point import (
    Agentic,
    FixedLength,
    Kind,
    MultiNode,
    Parallelism,
    Point,
    Role,
    gpu_type_of,
    hardware_of,
)
from infersweep.results.reading.conditions import load_label, load_of
from infersweep.results.reading.metrics import number_in, section

# A fast or short trace replay is a workload of its own, so that it never shares a curve or a baseline with a full one.
SHORT_REPLAY = "agentic-short"
SHORTEST_FULL_REPLAY_S = 900
_FRAMEWORKS = {"trtllm": "trt", "dynamo-trtllm": "dynamo-trt", "sglang-disagg": "mori-sglang"}
_PRECISIONS = {"nvfp4": "fp4", "mxfp4": "fp4"}


class Series(NamedTuple):
    """The points that share a curve and its frontier."""

    model: str
    workload: str
    hardware: str
    framework: str
    precision: str
    spec: str
    load: str
    rig: str

    def __str__(self) -> str:
        *names, load, rig = self
        conditions = ", ".join(filter(None, (load, rig)))
        return " ".join(name for name in names if name not in ("", "none")) + f" ({conditions})" * bool(conditions)


class Identity(NamedTuple):
    model: str  # the model prefix, where the row has one
    workload: str
    hardware: str
    framework: str
    precision: str
    spec: str
    load: str  # how the load's shape departs from the usual one
    rig: str  # the device or method, only where the rows at hand mix several under one name
    offload: str
    gpus: int
    layout: str
    conc: int

    @property
    def series(self) -> Series:
        return Series(*self[: len(Series._fields)])  # type: ignore[arg-type]

    @property
    def as_planned(self) -> "Identity":
        """Without what only measuring tells."""
        return self._replace(rig="") if self.rig else self

    @property
    def bare(self) -> "Identity":
        """Without what a row may leave unknown."""
        return self._replace(load="", rig="") if self.load or self.rig else self

    @property
    def is_replay(self) -> bool:
        return self.workload.startswith("agentic")

    @property
    def setup(self) -> str:
        """What tells the ladders of one series apart."""
        return f"{self.layout} offload {self.offload}" if self.offload else self.layout

    def __str__(self) -> str:
        return f"{self.series} {self.setup} conc {self.conc}"


def text_in(row: Mapping[str, Any], *keys: str) -> str:
    """The first of these fields that holds something."""
    for key in keys:
        if (value := row.get(key)) is not None and value != "":
            return str(value).strip()
    return ""


def folded(name: str) -> str:
    """One spelling for a name, whatever its letter case and Unicode form."""
    return (name if name.isascii() else unicodedata.normalize("NFKC", name)).lower()


def _name_in(row: Mapping[str, Any], *keys: str) -> str:
    return folded(text_in(row, *keys))


def whole_in(row: Mapping[str, Any], key: str, default: int = 0) -> int:
    """Raises ValueError with a message for people."""
    value = row.get(key)
    if type(value) is int and 0 <= value < 2**53:  # nearly every call
        return value
    if value is None or value == "":
        return default
    number = number_in(value)
    if number is None or not number.is_integer() or not 0 <= number < 2**53:
        raise ValueError(f"{key} is {str(value)[:40]!r}, and should be a whole number that is not negative")
    return int(number)


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "1", "on", "yes")


def _parallelism(row: Mapping[str, Any], prefix: str = "") -> Parallelism:
    tp, pp, ep, dcp, pcp = (whole_in(row, prefix + key) or 1 for key in ("tp", "pp", "ep", "dcp_size", "pcp_size"))
    return Parallelism(tp, pp, ep, dcp, pcp, is_true(row.get(f"{prefix}dp_attention")))


def topology_of(row: Mapping[str, Any]) -> Parallelism | MultiNode:
    # Eval rows fill the role fields in on a single node too.
    if row.get("prefill_tp") is None or not is_true(row.get("is_multinode", True)):
        return _parallelism(row)
    prefill, decode = (
        Role(_parallelism(row, f"{role}_"), whole_in(row, f"{role}_num_workers", 1), text_in(row, f"{role}_hw") or None)
        for role in ("prefill", "decode")
    )
    return MultiNode(prefill, decode, is_true(row.get("disagg")), text_in(row, "kv_p2p_transfer") or None)


def _hardware(row: Mapping[str, Any]) -> str:
    prefill, decode = (row.get(key) and hardware_of(_name_in(row, key)) for key in ("prefill_hw", "decode_hw"))
    if prefill and decode and prefill != decode:
        return f"{prefill}+{decode}"
    label, found = _name_in(row, "hw"), text_in(section(row, "infersweep", "environment"), "hardware")
    # Where the label names one GPU and the machine had another, the machine is right.
    return (gpu_type_of(label) and gpu_type_of(found)) or hardware_of(label)


def _spec(row: Mapping[str, Any]) -> str:
    """Rows of 2025 have a switch for MTP alone."""
    named = _name_in(row, "spec_decoding") or "none"
    return "mtp" if named == "none" and is_true(row.get("mtp")) else named


def _workload(row: Mapping[str, Any]) -> str:
    if text_in(row, "scenario_type").startswith("agentic"):
        ours = section(row, "infersweep")
        return SHORT_REPLAY if ours.get("fast") or ours.get("short") else "agentic"
    isl, osl = whole_in(row, "isl"), whole_in(row, "osl")
    return str(FixedLength(isl, osl)) if isl and osl else "unknown"


def _offload(row: Mapping[str, Any]) -> str:
    name = text_in(section(row, "kv_offload_backend"), "name") or text_in(row, "offloading", "kv_offloading")
    return "" if name == "none" else name


def identity_of(row: Mapping[str, Any], topology: Parallelism | MultiNode) -> Identity:
    framework, precision = _name_in(row, "framework"), _name_in(row, "precision")
    role_gpus = whole_in(row, "num_prefill_gpu") + whole_in(row, "num_decode_gpu")
    return Identity(
        model=_name_in(row, "infmax_model_prefix", "model_prefix", "model"),
        workload=_workload(row),
        hardware=_hardware(row),
        framework=_FRAMEWORKS.get(framework, framework),
        precision=_PRECISIONS.get(precision, precision),
        spec=_spec(row),
        load=load_label(load_of(row)),
        rig="",
        offload=_offload(row),
        gpus=whole_in(row, "num_gpus") or role_gpus or topology.gpus or 1,
        layout=str(topology),
        conc=whole_in(row, "conc"),
    )


def identity_of_point(point: Point, settings: LoadSettings | None = None) -> Identity:
    """The identity that the point's row has, or would have had."""
    what = point.deployment
    row = {"hw": point.runner, "model": what.model_prefix, "conc": point.conc, "spec_decoding": what.spec_decoding}
    row |= {"framework": what.framework, "precision": what.precision}
    row["offloading"] = what.kv_offload.backend.name if what.kv_offload else ""
    if isinstance(what.topology, MultiNode):
        row |= {"prefill_hw": what.topology.prefill.hardware, "decode_hw": what.topology.decode.hardware}
    if settings and point.kind is Kind.THROUGHPUT:
        row |= settings.shape
    load = point.workload
    short = isinstance(load, Agentic) and (load.fast or load.duration_s < SHORTEST_FULL_REPLAY_S)
    return identity_of(row, what.topology)._replace(workload=SHORT_REPLAY if short else str(load))
