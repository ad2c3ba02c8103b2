"""A row of `agg_bmk.json`, as InferenceX's dashboard reads it: written from results, and read into a summary."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from infersweep.core.errors import Fault, InputError
from infersweep.core.job import PlannedPoint
from infersweep.core.load import NUMERIC_SHAPE, LoadSettings
from infersweep.core.metrics import BY_COLUMN, METRICS, OWN_METRICS, interactivities, names_in
from infersweep.core.point import DIFFUSION_SIZES, Point
from infersweep.core.point_key import PointKey, device_name, folded
from infersweep.core.result import Measurement, Power, Reason, Repeats, RequestCounts, Result
from infersweep.core.stored import FORMAT_VERSION, require_known_version
from infersweep.core.summary import ProjectionBasis, Provenance, Summary, impossible_figure
from infersweep.formats import extension
from infersweep.formats.extension import KEY, Extension, extended, extension_in
from infersweep.formats.fields import (
    Json,
    count_in,
    date_in,
    encode,
    number_in,
    reasons_in,
    section,
    text_in,
    texts_in,
    whole_in,
)
from infersweep.formats.point_fields import (
    is_replay,
    key_in,
    point_fields,
    replay_point_fields,
    topology_in,
    workload_fields,
)
from infersweep.formats.raw_result import corrected_tpot
from infersweep.formats.replay_result import nested_metrics, replay_fields, replay_request_rate

POWER_SCHEMA_VERSION = 2  # figures of another cannot be compared with ours
_POWER = frozenset(names_in("power"))
# Interactivity is never read: older replay rows publish the fast tail as its p90.
_READ = [each.name for each in METRICS.values() if each.top_level and each.group != "interactivity"]
_READ_WITHOUT_POWER = [name for name in _READ if name not in _POWER]
# Stored histories hold row hashes, so these two never change what they cover of a released row.
_HASHED_FIGURES = [name for name in METRICS if re.match("tput_|mean_|median_|p99_", name) and name not in OWN_METRICS]
_UNHASHED = ("changelog", "recorded_at", "metrics")  # of the `infersweep` object: one row may come with or without
# A history reads 100,000 rows at once, so a reader is called only for a row that has its keys.
_SOURCES_OF_OWN_METRICS = frozenset(("requests", "goodput", "metrics"))
_TEXTS_OF_PROVENANCE = frozenset(
    ("config_key", "fingerprint", "host", "finished_at", "recorded_at", "copy_of", "one_off", "varied")
)
# Fields that are read elsewhere, that are figures, or that only keep track of a run. Any other may be a setting.
_NO_SETTING = re.compile(
    rf"""hw|conc|image|framework|precision|spec_decoding|disagg|isl|osl|is_multinode|scenario_type|(kv_)?offloading
    |(infmax_)?model(_prefix)?|num_gpus|num_(prefill|decode)_gpu|{"|".join(NUMERIC_SHAPE)}|valid|verdict|projected
    |((prefill|decode)_)?(tp|pp|ep|[dp]cp_size|dp_attention|num_workers|hw)|{"|".join(DIFFUSION_SIZES)}|{KEY}
    |(mean|median|std|min|p[\d.]+|total|avg|joules|power|num_requests|kv_offload_(bytes|time)|cost)_.*
    |.*(tput|throughput|ttft|tpot|e2el|intvty|latency|hit_rate|usage|duration|pool_tokens|fingerprint).*|.*_(url|at)
    |(run|job|repeat|rep|trial|attempt|case|row)(_?(id|no|number))?|id|index|unnamed.*|seed|completed|failed
    |date|time|timestamp|url|ref|source|commit|sha|notes?|comments?""",
    re.VERBOSE,
)


# Writing


def _top_level(metrics: Mapping[str, float]) -> Json:
    return {name: value for name, value in metrics.items() if name not in OWN_METRICS}


def power_fields(power: Power | None) -> Json:
    if power is None:
        return {}
    return {"power_metric_schema_version": POWER_SCHEMA_VERSION, "power_valid": int(power.valid), **power.metrics}


def measured_row(point: Point, measurement: Measurement, power: Power | None) -> Json:
    """The row of a measurement whose provenance is unknown. A figure that was not observed is left out."""
    raw, metrics = measurement.raw or {}, {**measurement.metrics, **power_fields(power)}
    row = point_fields(point)
    if is_replay(point):
        row |= replay_point_fields(point) | replay_fields(raw)
    ours = {**extension_in(raw), **workload_fields(point)}
    if own := extension.own_metrics_of(metrics):
        ours["metrics"] = own
    if measurement.diagnosis is not None:
        ours["diagnosis"] = [vars(each) for each in measurement.diagnosis]
    if measurement.intervals:
        ours["intervals"] = {name: list(ends) for name, ends in measurement.intervals_with(metrics).items()}
    return row | _top_level(metrics) | {KEY: ours}


def result_row(result: Result) -> Json:
    """The row of one repeat that measured something, valid or not."""
    row = measured_row(result.point, result.measurement, result.power)
    planned: Extension = {"method_version": result.method_version}
    if result.launch and not is_replay(result.planned.point):  # a site's script chooses its own load
        planned["load"] = result.planned.load.shape
    # The client that measured knows best what it did.
    row[KEY] = {**planned, **row[KEY], **extension.provenance_fields(result)}
    row["image"] = result.image
    return row


def point_row(repeats: Repeats) -> Json:
    """The median repeat's row, with the warnings and the spread of all."""
    row = result_row(repeats.median)
    if warnings := repeats.warnings:
        row[KEY]["warnings"] = extension.reasons_json(warnings)
    row[KEY]["repeats"] = {"n": len(repeats.results), **repeats.spread}
    return row


def point_file(result: Result) -> Json | None:
    """What InferenceX keeps under a point's `RESULT_FILENAME`: a replay's row, and any other's raw result."""
    return result_row(result) if is_replay(result.planned.point) else result.measurement.raw


def projected_row(planned: PlannedPoint, metrics: Mapping[str, float], basis: ProjectionBasis) -> Json:
    ours: Extension = {
        "format_version": FORMAT_VERSION,
        "valid": True,
        "config_key": planned.point.config_key,
        "load": planned.load.shape,
    }
    return point_fields(planned.point) | dict(metrics) | {KEY: ours | extension.projection_fields(basis)}


def row_of(summary: Summary, recorded_at: str | None = None) -> Json:
    """A summary's row, with its changelog. `recorded_at` dates it."""
    row = point_row(summary.source) if isinstance(summary.source, Repeats) else summary.source
    more: Extension = {"recorded_at": recorded_at} if recorded_at else {}
    if (notes := summary.provenance.changelog) and not extension.changelog_in(extension_in(row)):
        more["changelog"] = extension.changelog_json(notes)
    return extended(row, more) if more else row


def row_hash(summary: Summary) -> bytes:
    """A hash that is equal for copies of one row, whichever file they came through."""
    of = summary.provenance
    if of.copy_of:
        with suppress(ValueError):
            return bytes.fromhex(of.copy_of)
    if isinstance(summary.source, Repeats) or (of.fingerprint and of.finished_at):
        # Each release makes a run's rows afresh, with more fields, so only what was observed counts.
        figures = {name: f"{summary.metrics[name]:.9g}" for name in _HASHED_FIGURES if name in summary.metrics}
        rig = (of.device or None, of.method_version or None)
        point = (of.fingerprint, of.finished_at, *summary.key.bare, *rig, of.runner, of.image, summary.verdict)
        content = {"point": point, "figures": figures, "repeats": summary.throughputs}
    else:
        ours = {name: value for name, value in extension_in(summary.source).items() if name not in _UNHASHED}
        content = {**summary.source, KEY: ours}
    return hashlib.sha256(encode(content)).digest()[:16]


# Reading


def _power_problem(row: Json) -> str:
    """Why the row's power figures cannot stand beside others. Empty if they can, or if it has none."""
    if _POWER.isdisjoint(row) or all(row.get(name) is None for name in _POWER):
        return ""
    version = number_in(row.get("power_metric_schema_version"))
    if version != POWER_SCHEMA_VERSION:
        seen = "no schema version" if version is None else f"schema version {version:g}"
        return f"power figures with {seen} cannot be compared with those of version {POWER_SCHEMA_VERSION}"
    return "power figures are marked invalid" if row.get("power_valid") in (0, "0", "false") else ""


def _top_level_metrics(row: Json, with_power: bool) -> dict[str, float]:
    """InferenceX's figures, without the zeros that it writes for what was never observed."""
    fields = {**nested_metrics(row), **row} if "request_metrics" in row else row
    names = _READ if with_power else _READ_WITHOUT_POWER
    metrics = {name: value for name in filter(fields.get, names) if (value := number_in(fields[name]))}
    for inverse, tpot in (("mean_intvty", "mean_tpot"), ("median_intvty", "median_tpot")):
        if tpot not in fields and (value := number_in(fields.get(inverse))):  # a table may give it in place of TPOT
            metrics[tpot] = 1 / value
    return metrics | interactivities(metrics)


def _request_rates(row: Json, summary: Summary) -> dict[str, float]:
    """Request throughput and goodput, for a row that does not list them, from the counts that it has."""
    if summary.key.is_replay:
        return replay_request_rate(row)
    ours, input_tput = extension_in(row), summary.metrics.get("input_tput_per_gpu")
    tokens = section(ours, "tokens")
    mean_prompt = number_in(tokens.get("our_prompt_mean") or tokens.get("server_prompt_mean"))
    if not (input_tput and mean_prompt and summary.requests and summary.requests.completed):
        return {}
    rates = {"request_throughput": input_tput * summary.topology.prefill_gpus / mean_prompt}
    if (good := count_in(section(ours, "goodput").get("requests"))) is not None:
        rates["request_goodput"] = rates["request_throughput"] * good / summary.requests.completed
    return rates


def _reasons(row: Json, ours: Json, metrics: Mapping[str, float]) -> tuple[Reason, ...]:
    if ours.get("valid") is False or row.get("valid") is False:
        return reasons_in(ours.get("reasons")) or (Reason("invalid", "no reason was recorded"),)
    if row.get("num_requests_successful") == 0 or section(row, "benchmark_outcome").get("status") == "failed":
        return (Reason("failed", "the row reports a failed benchmark"),)
    if impossible := impossible_figure(metrics):
        return impossible
    if not metrics or row.get("tput_per_gpu") == 0:
        return (Reason("nothing_measured", "the row has no throughput or latency above zero"),)
    return ()


def _requests(row: Json, ours: Json) -> RequestCounts | None:
    if "requests" in ours and (requests := extension.requests_in(ours)):
        return requests
    completed = count_in(row.get("num_requests_successful"))
    return None if completed is None else RequestCounts(completed)


def _provenance(row: Json, ours: Json, origin: str) -> Provenance:
    provenance = Provenance(
        origin,
        checkpoint=text_in(row, "model"),
        model_prefix=text_in(row, "infmax_model_prefix"),
        spec_decoding=text_in(row, "spec_decoding"),
        runner=text_in(row, "hw"),
        image=text_in(row, "image"),
        router=text_in(section(row, "router"), "name"),
        recipe_fingerprint=text_in(row, "recipe_fingerprint"),
    )
    for name in _TEXTS_OF_PROVENANCE.intersection(ours):
        setattr(provenance, name, text_in(ours, name))
    if ours:
        provenance.command = "\n".join(texts_in(ours.get("command")))
        provenance.environment = extension.environment_in(ours)
        provenance.method_version = number_in(ours.get("method_version"))
        provenance.shared_host = bool(ours.get("shared_host"))
        provenance.changelog = extension.changelog_in(ours)
        provenance.data = extension.data_in(ours)
    found = provenance.environment.hardware if provenance.environment else None
    provenance.device = device_name(found or "", provenance.runner)
    return provenance


@lru_cache(maxsize=64)
def _setting_names(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name not in BY_COLUMN and not _NO_SETTING.fullmatch(name)]


def _setting_text(value: object) -> str:
    """Empty for what is no setting. A fraction with many digits was measured, as 0.85 or 64 seldom is."""
    if (number := number_in(value)) is not None:
        return f"{number:.15g}" if number.is_integer() or float(f"{number:.2g}") == number else ""
    return folded(str(value).strip()) if isinstance(value, str | bool) else ""


def _settings(fields: Json) -> dict[str, str]:
    return {name: text for name in _setting_names(tuple(fields)) if (text := _setting_text(fields[name]))}


def _with_corrected_tpot(row: Json, ours: Json) -> Json:
    """A row from before rows stated their load may take a first chunk for one token, and hold the right TPOT aside."""
    if "load" in ours or "corrected_tpot_ms" not in ours or not (corrected := corrected_tpot(row, ours)):
        return row
    # Each repeat's own correction is lost, so all get that of the median one.
    repeats = dict(section(ours, "repeats"))
    for name in repeats.keys() & corrected.keys():
        if isinstance(repeats[name], list) and (published := number_in(row.get(name))):
            repeats[name] = [(number_in(value) or 0) * corrected[name] / published for value in repeats[name]]
    return extended(row | corrected, {"repeats": repeats} if repeats else {})


def _require_labels(key: PointKey) -> None:
    if not (key.model and key.hardware and key.conc):
        lacking = [name for name in ("model", "hardware", "conc") if not getattr(key, name)]
        raise ValueError(f"names no {' and no '.join(lacking)}; complete or remove it")


def _labelled(row: Json, ours: Json, origin: str) -> Summary:
    """A summary of what the row measured, as yet without figures."""
    try:
        topology = topology_in(row)
        # Another harness may state the load's shape at the top.
        load = extension.load_in(
            ours, whole_in(row, "conc"), {name: row[name] for name in NUMERIC_SHAPE if name in row}
        )
        key = key_in(row, topology, load)
        _require_labels(key)
        lengths = whole_in(row, "isl"), whole_in(row, "osl")
        summary = Summary(key, topology, *lengths, load, _provenance(row, ours, origin))
        # A replay's row divides its output by all GPUs, and any other by its decode GPUs.
        summary.output_gpus = 0 if key.is_replay else whole_in(row, "num_decode_gpu")
    except ValueError as error:
        raise InputError(Fault(origin, None, str(error))) from None
    return summary


def read_row(row: Json, origin: str) -> Summary:
    """The summary of a row of any harness and age."""
    version = extension_in(row).get("format_version", 1)
    require_known_version(count_in(version) or version, origin)  # pandas writes 1.0
    row = _with_corrected_tpot(row, extension_in(row))
    ours = extension_in(row)
    summary = _labelled(row, ours, origin)
    summary.source = row
    stated_date = summary.provenance.finished_at or summary.provenance.recorded_at or text_in(row, "date")
    summary.date = date_in(stated_date, origin)
    summary.power_problem = _power_problem(row)
    summary.metrics = _top_level_metrics(row, with_power=not summary.power_problem)
    summary.reasons = _reasons(row, ours, summary.metrics)
    summary.requests = _requests(row, ours)
    if summary.requests:
        summary.metrics |= _request_rates(row, summary)
    if ours.get("projected") or row.get("projected") is True:
        summary.projection = extension.projection_in(ours)
    if ours:
        _add_own_fields(summary, ours)
    summary.settings = _settings(row | summary.extra if summary.extra else row)
    return summary


def _add_own_fields(summary: Summary, ours: Json) -> None:
    summary.checked = "valid" in ours
    summary.warnings = reasons_in(ours.get("warnings"))
    if not _SOURCES_OF_OWN_METRICS.isdisjoint(ours):
        summary.metrics |= extension.own_metrics_in(ours, summary.key.gpus)
    summary.repeats = extension.repeats_in(ours)
    summary.ttft_samples = extension.ttft_samples_in(ours)
    if "intervals" in ours and not summary.projected:
        summary.intervals = extension.intervals_in(ours)
    if "diagnosis" in ours:
        summary.diagnosis = extension.diagnosis_in(ours)
    if "minutes" in ours:
        summary.minutes = extension.minutes_in(ours)
    if "after_opening" in ours:
        summary.after_opening = extension.after_opening_in(ours)
    for column, text in section(ours, "extra").items():
        if column not in BY_COLUMN:
            summary.extra[column] = str(text)


def read_passed_on(row: object, origin: str) -> Summary:
    """Reads a row that is published again as it is. Its readers divide and round its throughput, so that is checked."""
    if not isinstance(row, dict):
        raise InputError(Fault(origin, None, f"holds {str(row)[:40]!r} where a result row should be"))
    summary = read_row(row, origin)
    if "tput_per_gpu" in row and "tput_per_gpu" not in summary.metrics and summary.valid:
        raise InputError(Fault(origin, None, f"tput_per_gpu is {str(row['tput_per_gpu'])[:40]!r}, which is no number"))
    return summary


def lacks_load(summary: Summary) -> bool:
    """Whether it was read from a fixed-length row of ours from before rows stated their load."""
    if isinstance(summary.source, Repeats):
        return False
    return bool(summary.isl and summary.provenance.fingerprint) and "load" not in extension_in(summary.source)


def with_loads(summaries: list[Summary], loads: Mapping[str, LoadSettings]) -> list[Summary]:
    """Gives the rows that lack one the load of their fingerprint."""

    def completed(summary: Summary) -> Summary:
        if not (lacks_load(summary) and (load := loads.get(summary.provenance.fingerprint))):
            return summary
        return read_row(extended(row_of(summary), {"load": load.shape}), summary.provenance.origin)

    return list(map(completed, summaries))


def is_processed_row(content: object) -> bool:
    """Whether `process-result` wrote it."""
    return isinstance(content, dict) and {"hw", "power_valid", KEY} <= content.keys()
