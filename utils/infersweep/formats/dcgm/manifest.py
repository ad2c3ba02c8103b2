"""What a package's `manifest.json` must say, and the GPUs that it expects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator

from infersweep.core.stats import finite

CLOCK = "head_node_unix_clock"
_FATAL_CODES = {
    "exporter_exited",
    "collector_exception",
    "collector_interrupted",
    "collector_join_timeout",
    "benchmark_child_reap_timeout",
}
_FATAL_CODES_IF_REQUIRED = {"exporter_startup_timeout", "exporter_launch_failed", "endpoint_resolution_failed"}
_FIXED = {
    "schema_version": 1,
    "producer": "srt-slurm.dcgm-power",
    "source_metric": "DCGM_FI_DEV_POWER_USAGE",
    "unit": "W",
    "power_scope": "gpu_device_board_as_reported_by_dcgm",
    "timestamp_source": CLOCK,
    "status": "complete",
}
_TIMES = ("started_at_unix", "stopped_at_unix")
_INTERVALS = ("sample_interval_seconds", "request_timeout_seconds")


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _some(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "minItems": 1, "items": items}


_TEXT = {"type": "string", "minLength": 1}
_INDEX = {"type": "integer", "minimum": 0}
_ASSIGNMENT = _object(
    worker_role={"enum": ["prefill", "decode", "agg"]},
    worker_index=_INDEX,
    worker_process=_INDEX,
    het_group={"type": ["integer", "null"]},
)
_SHAPE = _object(
    required={"type": "boolean"},
    dcgm_exporter=_object(container_image_resolved=_TEXT),
    reason_codes={"type": "array", "items": _TEXT},
    expected_devices=_some(_object(hostname=_TEXT, gpu_index=_INDEX, assignments=_some(_ASSIGNMENT))),
    expected_windows=_some(_object(benchmark_type=_TEXT, concurrency=_INDEX)),
    window_validations={"type": "array", "items": {"type": "object"}},
    artifact_errors={"type": "array"},
    scrape_count=_INDEX,
)


@dataclass(frozen=True)
class ExpectedGpu:
    host: str
    index: int
    roles: frozenset[str]
    het_groups: frozenset[int | None]  # Slurm's components of a heterogeneous job


def shape_faults(manifest: dict[str, Any]) -> list[str]:
    """Validate a manifest's form. Nothing else here may be asked of one that has any of these faults."""
    errors = Draft202012Validator(_SHAPE).iter_errors(manifest)
    return [f"manifest.json, at {error.json_path}: {error.message[:200]}" for error in errors]


def expected_gpus(manifest: dict[str, Any]) -> list[ExpectedGpu]:
    return [
        ExpectedGpu(
            device["hostname"],
            device["gpu_index"],
            frozenset(assignment["worker_role"] for assignment in device["assignments"]),
            frozenset(assignment["het_group"] for assignment in device["assignments"]),
        )
        for device in manifest["expected_devices"]
    ]


def expected_windows(manifest: dict[str, Any]) -> list[tuple[str, int]]:
    return [(window["benchmark_type"], window["concurrency"]) for window in manifest["expected_windows"]]


def content_faults(manifest: dict[str, Any]) -> Iterator[str]:
    for name, wanted in _FIXED.items():
        if manifest.get(name) != wanted:
            yield f"the manifest's {name} is {manifest.get(name)!r}, not {wanted!r}"
    yield from (f"the manifest's {name} is no time" for name in _TIMES if finite(manifest.get(name)) is None)
    yield from (
        f"the manifest's {name} is not above 0" for name in _INTERVALS if (finite(manifest.get(name)) or 0) <= 0
    )
    fatal = _FATAL_CODES | (_FATAL_CODES_IF_REQUIRED if manifest["required"] else set())
    yield from (f"the producer reports {code}" for code in manifest["reason_codes"] if code in fatal)
    gpus, windows = expected_gpus(manifest), expected_windows(manifest)
    if len({(gpu.host, gpu.index) for gpu in gpus}) < len(gpus) or len(set(windows)) < len(windows):
        yield "the manifest expects a GPU or a window twice"
    yield from (f"conflicting_worker_roles ({gpu.host} GPU {gpu.index})" for gpu in gpus if len(gpu.roles) > 1)
    yield from (f"conflicting_het_groups ({gpu.host} GPU {gpu.index})" for gpu in gpus if len(gpu.het_groups) > 1)
