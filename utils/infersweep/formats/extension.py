"""The `infersweep` object, which holds all that we add to a row or a raw result.

It is nested because InferenceX's dashboard takes each top-level number of a row for a metric.
`core/schemas/row.schema.json` publishes it.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any, TypedDict

from infersweep.core.load import OPTIONAL_SHAPE, SHAPE_FIELDS, Load, LoadSettings
from infersweep.core.metrics import METRICS, OWN_METRICS
from infersweep.core.privacy import scrub
from infersweep.core.replay_minutes import ReplayMinutes
from infersweep.core.result import Environment, Reason, RequestCounts, Result
from infersweep.core.stats import Interval
from infersweep.core.stored import FORMAT_VERSION, from_plain, to_plain
from infersweep.core.summary import LEAST_FIGURE, MAX_FIGURE, ChangelogNote, ProjectionBasis
from infersweep.core.timeline import Finding
from infersweep.formats.fields import Json, count_in, number_in, objects_in, section, text_in, texts_in

KEY = "infersweep"
_USUAL_SHAPE = [name for name in SHAPE_FIELDS if name not in OPTIONAL_SHAPE]
_ENVIRONMENT_FACTS = [field.name for field in fields(Environment) if field.name not in ("fleet", "inputs")]


class Extension(TypedDict, total=False):
    format_version: int
    # The verdict:
    valid: bool
    reasons: list[dict[str, str]]
    warnings: list[dict[str, str]]
    # Provenance:
    version: str
    method_version: int
    fingerprint: str
    config_key: str
    command: str
    environment: Json
    host: str
    shared_host: bool
    finished_at: str
    measured_in: Json
    on_main: Json
    one_off: str
    varied: str
    # What was measured:
    workload: str
    load: Mapping[str, float | str | None]
    metrics: dict[str, float]
    repeats: Mapping[str, int | list[float]]
    requests: Json
    method: str
    intervals: Mapping[str, list[float | None]]  # 95% of a measurement, and 80% of a projection
    after_opening: dict[str, float]
    steady: Json
    diagnosis: list[dict[str, str]]
    # What our load generator saw besides:
    warmup: Json
    prompts: Json
    tokens: Json
    samples: dict[str, int]
    corrected_tpot_ms: dict[str, float]
    uncorrected_tpot_ms: dict[str, float]
    corrected_tpot_estimated: int
    std_intvty: float
    goodput: Json
    client: Json | None
    per_request: Json
    # Of a trace replay:
    fast: bool
    short: bool
    reusable: bool
    duration_s: int
    cached_share: float | None
    warmups_per_lane: int
    minutes: Json
    # Of an eval:
    passed: bool
    void: bool
    image: str
    correct: int
    wrong: int
    truncated: int
    errored: int
    # Of a projection:
    projected: bool
    step: str
    anchors: list[str]
    extrapolates: list[str]
    notes: list[str]
    kv_fits: bool | None
    # Of a row that came through a history or a CSV:
    changelog: list[dict[str, str]]
    recorded_at: str
    extra: dict[str, str]
    copy_of: str


def extension_in(row: Mapping[str, Any]) -> Json:
    """The object as it was read, and so of any content. Empty for the row of another harness."""
    ours = row.get(KEY)
    return ours if isinstance(ours, dict) else {}


def extended(row: Mapping[str, Any], more: Extension) -> Json:
    """A copy of a row or a raw result, with more in its object."""
    return {**row, KEY: {**extension_in(row), **more}}


def reasons_json(reasons: Iterable[Reason]) -> list[dict[str, str]]:
    return [reason.as_json() for reason in reasons]


def verdict_fields(reasons: Iterable[Reason]) -> Extension:
    listed = reasons_json(reasons)
    return {"format_version": FORMAT_VERSION, "valid": not listed, "reasons": listed}


def provenance_fields(result: Result) -> Extension:
    ours: Extension = {
        "format_version": FORMAT_VERSION,
        "version": result.infersweep_version,
        "valid": result.valid,
        "reasons": scrub(reasons_json(result.reasons), result.private_paths or {}),
        "fingerprint": result.planned.fingerprint,
        "config_key": result.planned.point.config_key,
        "command": result.public_command,
        "environment": to_plain(result.environment),
        "shared_host": result.shared_host,
        "finished_at": result.finished_at,
    }
    if result.private_paths is None:  # such a result was published with its host, and still gives the same row
        ours["host"] = result.host
    if result.measured_in:
        ours["measured_in"] = to_plain(result.measured_in)
    if varied := result.planned.point.varied:
        ours["varied"] = scrub(varied, result.private_paths or {})
    if result.one_off:
        ours["one_off"] = scrub(result.one_off, result.private_paths or {})
    return ours


def environment_in(ours: Json) -> Environment | None:
    if not (stated := section(ours, "environment")):
        return None
    facts = {name: str(value) for name in _ENVIRONMENT_FACTS if (value := stated.get(name))}
    return Environment(text_in(stated, "fleet"), **facts, inputs=section(stated, "inputs") or None)


def changelog_json(notes: Iterable[ChangelogNote]) -> list[dict[str, str]]:
    return [{"description": note.description, "link": note.link} for note in notes]


def changelog_in(ours: Json) -> tuple[ChangelogNote, ...]:
    if "changelog" not in ours:
        return ()
    entries = objects_in(ours["changelog"])
    return tuple(ChangelogNote(text_in(entry, "description"), text_in(entry, "link")) for entry in entries)


def projection_fields(basis: ProjectionBasis) -> Extension:
    return {
        "projected": True,
        "step": basis.step,
        "anchors": list(basis.anchors),
        "extrapolates": list(basis.extrapolates),
        "notes": list(basis.notes),
        "kv_fits": basis.kv_fits,
        "intervals": basis.intervals,
    }


def projection_in(ours: Json) -> ProjectionBasis:
    intervals = section(ours, "intervals").items()
    return ProjectionBasis(
        step=text_in(ours, "step"),
        anchors=texts_in(ours.get("anchors")),
        extrapolates=texts_in(ours.get("extrapolates")),
        notes=texts_in(ours.get("notes")),
        kv_fits=fits if isinstance(fits := ours.get("kv_fits"), bool) else None,
        intervals={name: list(map(number_in, ends)) for name, ends in intervals if isinstance(ends, list)},
    )


def is_short(ours: Json) -> bool:
    return bool(ours.get("fast") or ours.get("short"))


def _range_ratio(prompts: Json) -> float | None:
    """The roundest ratio that gives the recorded bounds of the lengths."""
    pairs = [prompts.get(name) for name in ("input_bounds", "output_bounds")]
    bounds = [pair for pair in pairs if isinstance(pair, list) and [type(end) for end in pair] == [int, int]]
    ratios = (LoadSettings.range_ratio, *(n / steps for steps in (2, 10, 20, 100) for n in range(steps, 0, -1)))
    fitting = (ratio for ratio in ratios if all(low == max(1, int(high * ratio)) for low, high in bounds))
    return next(fitting, None) if bounds else None


def _shape_value(stated: Json, name: str) -> float | None:
    """A null rate or burstiness has no limit. A field that is absent is unknown."""
    value = stated.get(name, "")
    if value in ("inf", math.inf) or (value is None and name in ("request_rate", "burstiness")):
        return math.inf
    return number_in(value)


def load_in(ours: Json, conc: int, stated_elsewhere: Json | None = None) -> Load:
    """The load that the object states. Our first rows state none, but tell of their prompts."""
    stated = section(ours, "load") or stated_elsewhere
    if not stated and (prompts := section(ours, "prompts")):
        stated = {"prefix_len": prompts.get("prefix_len"), "range_ratio": _range_ratio(prompts)}
    if not stated:
        return Load(conc)
    optional: dict[str, Any] = {
        name: text_in(stated, name).lower() if name == "method" else number_in(stated[name])
        for name in OPTIONAL_SHAPE.keys() & stated.keys()
    }
    known = {name: value for name, value in optional.items() if value}
    return Load.of(conc, *[_shape_value(stated, name) for name in _USUAL_SHAPE], **known)


def intervals_in(ours: Json) -> dict[str, Interval]:
    pairs = (
        (name, ends) for name, ends in section(ours, "intervals").items() if isinstance(ends, list) and len(ends) == 2
    )
    return {name: Interval(*map(number_in, ends)) for name, ends in pairs}


def after_opening_in(ours: Json) -> dict[str, float]:
    """The latencies without the opening wave, as metrics."""
    stated = section(ours, "after_opening").items()
    return {key.removesuffix("_ms"): value / 1000 for key, text in stated if (value := number_in(text))}


def minutes_in(ours: Json) -> ReplayMinutes | None:
    """None where they are absent, or were edited beyond use."""
    if "minutes" in ours:
        with suppress(Exception):
            if (minutes := from_plain(ours["minutes"], ReplayMinutes)).is_whole:
                return minutes
    return None


def diagnosis_in(ours: Json) -> tuple[Finding, ...]:
    return tuple(
        Finding(*(text_in(each, key) for key in ("code", "evidence", "advice")))
        for each in objects_in(ours["diagnosis"])
    )


def data_in(ours: Json) -> str:
    return text_in(section(ours, "prompts"), "sha256")[:8]


def requests_in(ours: Json) -> RequestCounts | None:
    if not (requests := section(ours, "requests")) or (completed := count_in(requests.get("completed"))) is None:
        return None
    return RequestCounts(completed, count_in(requests.get("planned")), tuple(section(requests, "by_cause")))


def ttft_samples_in(ours: Json) -> int | None:
    return count_in(section(ours, "samples").get("ttft")) if "samples" in ours else None


def own_metrics_of(metrics: Mapping[str, float]) -> dict[str, float]:
    """Those that go under `metrics`, since InferenceX's rows have no field for them."""
    return {name: metrics[name] for name in OWN_METRICS if name in metrics}


def own_metrics_in(ours: Json, gpus: int) -> dict[str, float]:
    """What the object lists under `metrics`, and the metrics that follow from its counts."""
    metrics = {}
    if (requests := requests_in(ours)) and requests.planned:
        metrics["error_rate"] = (requests.planned - requests.completed) / requests.planned
    if (share := number_in(section(ours, "goodput").get("share"))) is not None:
        metrics["goodput_share"] = share
    if (good_tokens := number_in(section(ours, "goodput").get("output_throughput"))) is not None:
        metrics["goodput_per_gpu"] = good_tokens / gpus
    for name, value in section(ours, "metrics").items():
        if name in METRICS and (number := number_in(value)) is not None:
            metrics[name] = number
    return metrics


def repeats_in(ours: Json) -> dict[str, list[float]]:
    """Each metric's value in every repeat, without those that no measurement can give. Ours may truly be zero."""
    repeats = {}
    for name, listed in section(ours, "repeats").items():
        if name in METRICS and isinstance(listed, list):
            least = LEAST_FIGURE if METRICS[name].top_level else -MAX_FIGURE
            repeats[name] = [x for x in map(number_in, listed) if x is not None and least < x < MAX_FIGURE]
    return repeats
