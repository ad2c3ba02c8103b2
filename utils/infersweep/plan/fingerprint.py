"""A fingerprint is a hash of all in the repository that can change a point's number.

Stored results are found by it, so the hashed document is a stored format: `tests/compat/` pins it.
"""

from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from typing import Any

from infersweep.core.job import METHOD_VERSION, LoadSettings
from infersweep.core.launch import Dialect, Launch, Server, Span
from infersweep.core.point import (
    Agentic,
    Component,
    Deployment,
    FixedLength,
    KvOffload,
    MultiNode,
    Parallelism,
    Point,
    Role,
)
from infersweep.core.stored import digest
from infersweep.engines.catalog import Rendered
from infersweep.plan.reach import Reached

# The keys that the document always has. Never add to these: a later field is hashed only where it is set, so that
# points which do not use it keep their fingerprints.
_ALWAYS: dict[type, str] = {
    Deployment: "image model model_prefix precision framework topology spec_decoding router kv_offload",
    Parallelism: "tp pp ep dcp pcp dp_attention",
    MultiNode: "prefill decode disagg kv_p2p_transfer",
    Role: "parallelism workers hardware settings",
    Component: "name version",
    KvOffload: "backend dram_gb",
    FixedLength: "isl osl",
    Agentic: "duration_s fast",
    Launch: "engine image served_model servers dialect context_length prefix_cache registry",
    Server: "role argv env files gpus replicas span service",
    Span: "leader follower mpi",
    Dialect: "fixed_length_body token_ids keep_alive metrics_path",
    LoadSettings: "requests_per_conc min_requests warmups_per_conc range_ratio route prompt_format chat_template "
    "tokenizer seed idle_timeout_s max_failed_share request_rate burstiness prefix_len goodput workers agentic evals",
}
# These decide how we wait for a server and describe it, not how it performs.
_NEVER: dict[type, str] = {
    Launch: "boot_timeout_s version_argv health_path shared_memory ranks_per_worker",
    Server: "api_key",
}


def _default_of(field: Field[Any]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()


@cache
def _keys_of(kind: type) -> tuple[list[str], dict[str, object]]:
    """The keys that are always hashed, and the later ones with their defaults."""
    always, never = _ALWAYS.get(kind, "").split(), _NEVER.get(kind, "").split()
    return always, {field.name: _default_of(field) for field in fields(kind) if field.name not in always + never}


def _document(value: Any) -> Any:
    if isinstance(value, tuple):
        return [each if isinstance(each, str) else _document(each) for each in value]
    if not is_dataclass(value):
        return value
    kind: type = type(value)
    always, later = _keys_of(kind)
    keys = always + [name for name, default in later.items() if getattr(value, name) != default]
    return {name: _document(getattr(value, name)) for name in keys}


def fingerprint(point: Point, rendered: Rendered, reached: Reached) -> str:
    return digest(
        {
            "method": METHOD_VERSION,
            "point": [_document(point.deployment), _document(point.workload), point.conc, point.runner, point.kind],
            "launch": _document(rendered.launch) or {},
            "load": _document(rendered.load),
            "files": reached.digests,
        }
    )
