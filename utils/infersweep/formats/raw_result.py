"""The raw result of a fixed-length point, in the format of InferenceX's and vLLM's benchmark clients.

Our load generator writes it, and any client's is read into a measurement.
"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import read_json
from infersweep.core.point import Topology
from infersweep.core.privacy import scrub
from infersweep.core.result import Measurement, PowerWindow, Reason
from infersweep.core.stats import Interval, finite, interactivity
from infersweep.core.stored import require_known_version
from infersweep.formats import extension
from infersweep.formats.extension import KEY, Extension, extension_in
from infersweep.formats.fields import Json, count_in, reasons_in, section

WINDOW_TIMES = ("benchmark_start_time_unix", "benchmark_end_time_unix", "duration")
WINDOW_COUNTS = ("completed", "total_input_tokens", "total_output_tokens")
LOG_ZONE = "log_utc_offset_s"
_RATES = ("total_token_throughput", "output_throughput")
_GOODPUT_KEYS = ("request_goodput:", "request_goodput")  # the colon is InferenceX's slip, which its readers know
_MATERIAL_CORRECTION = 0.01


# Writing


@dataclass(frozen=True)
class RequestStatistics:
    """What a client saw of its requests. A count that the server did not give is None."""

    duration_s: float
    completed: int
    within_slos: float | None  # None where there are no SLOs
    input_tokens: int | None
    output_tokens: int | None
    input_lens: Sequence[int | None]
    output_lens: Sequence[int | None]
    latencies_ms: Mapping[str, Mapping[str, float]]  # by latency and statistic
    requests_per_s: float | None = None  # where requests cross the ends of the window, so that no count gives it
    images: int | None = None


@dataclass(frozen=True)
class RequestDetails:
    """Each request's own figures, in seconds. The names are keys of the raw result."""

    ttfts: Sequence[float | None]
    itls: Sequence[Sequence[float]]
    generated_texts: Sequence[str]
    errors: Sequence[str]


@dataclass(frozen=True)
class ClientLabels:
    backend: str
    model: str
    tokenizer: str | None
    request_rate: float
    burstiness: float
    concurrency: int | None


def finite_or_inf(value: float) -> float | str:
    return value if math.isfinite(value) else "inf"


def statistics_fields(seen: RequestStatistics) -> Json:
    """The figures, in InferenceX's order. One that was not observed is left out."""

    def rate(*counts: float | None) -> float | None:
        return None if None in counts else sum(filter(None, counts)) / seen.duration_s

    def request_rate(count: float | None) -> float | None:
        if count is None or seen.requests_per_s is None or not seen.completed:
            return rate(count)
        return seen.requests_per_s * count / seen.completed

    fields = {
        **dict(zip(WINDOW_COUNTS, (seen.completed, seen.input_tokens, seen.output_tokens), strict=True)),
        "request_throughput": request_rate(seen.completed),
        **dict.fromkeys(_GOODPUT_KEYS, request_rate(seen.within_slos)),
        "output_throughput": rate(seen.output_tokens),
        "total_token_throughput": rate(seen.input_tokens, seen.output_tokens),
        "total_images": seen.images,
        "images_per_second": rate(seen.images),
        "input_lens": seen.input_lens,
        "output_lens": seen.output_lens,
    }
    for latency, statistics in seen.latencies_ms.items():
        fields |= {f"{statistic}_{latency}_ms": value for statistic, value in statistics.items()}
    return {name: value for name, value in fields.items() if value is not None or name == _GOODPUT_KEYS[0]}


def raw_result(
    labels: ClientLabels, began_unix: float, seen: RequestStatistics, details: RequestDetails | None, ours: Extension
) -> Json:
    return {
        "date": time.strftime("%Y%m%d-%H%M%S"),
        "backend": labels.backend,
        "model_id": labels.model,
        "tokenizer_id": labels.tokenizer,
        "best_of": 1,
        "num_prompts": len(seen.output_lens),
        "request_rate": finite_or_inf(labels.request_rate),
        "burstiness": finite_or_inf(labels.burstiness),
        "max_concurrency": labels.concurrency,
        "duration": seen.duration_s,
        "benchmark_start_time_unix": began_unix,
        "benchmark_end_time_unix": began_unix + seen.duration_s,
        **statistics_fields(seen),
        **(vars(details) if details else {}),
        KEY: ours,
    }


def without_home(raw: Json) -> Json:
    """A copy that may be passed around: the tokenizer's path names no home folder."""
    home = {str(Path.home()): "$HOME"} if Path.home().name else {}
    return raw | {"tokenizer_id": scrub(raw["tokenizer_id"], home)}


# Reading


def is_from_bench(raw: Any) -> bool:
    return isinstance(raw, dict) and isinstance(raw.get(KEY), dict) and type(raw.get("completed")) is int


def worth(raw: Json) -> tuple[bool, int]:
    """Ranks results of `bench`: whether it is valid, then how many requests it has."""
    return bool(extension_in(raw).get("valid")), raw["completed"]


def has_throughput(raw: Json) -> bool:
    return raw.get("total_token_throughput") is not None


def _require(raw: Mapping[str, Any], path: Path, usable: Mapping[str, bool]) -> None:
    if bad := [f"{name} is {str(raw.get(name, 'missing'))[:40]}" for name, fits in usable.items() if not fits]:
        raise InputError(Fault(path, None, f"is not a whole benchmark result: {', '.join(bad)}; see the client's log"))


def require_throughputs(raw: Json, path: Path) -> None:
    """Raises InputError unless a row's figures can be made from it."""
    if ours := extension_in(raw):
        require_known_version(ours.get("format_version"), path)
    if any(isinstance(raw.get(name), dict) for name in _RATES):
        raise InputError(Fault(path, None, "is another client's summary, and not in the format of vLLM's benchmark"))
    _require(raw, path, {name: (rate := finite(raw.get(name))) is not None and rate >= 0 for name in _RATES})


def read_raw(path: Path) -> Json:
    """Raises InputError unless the file has a row's figures, its model and its concurrency."""
    raw = read_json(path)
    if not isinstance(raw, dict):
        raise InputError(Fault(path, None, "is not a benchmark result, which is one JSON object"))
    require_throughputs(raw, path)
    conc, model = raw.get("max_concurrency"), raw.get("model_id")
    if conc is None and "max_concurrency" in raw:
        advice = "measure with --max-concurrency, high enough that it holds no request back"
        raise InputError(Fault(path, None, f"has no max_concurrency, and a row needs one; {advice}"))
    _require(raw, path, {"max_concurrency": type(conc) is int and conc > 0, "model_id": isinstance(model, str)})
    return raw


def model_and_conc(raw: Json) -> tuple[str, int]:
    """Of a result that `read_raw` gave."""
    return raw["model_id"], raw["max_concurrency"]


def window_in(raw: Json) -> PowerWindow | None:
    """None where it has no sound times. A count that it lacks is 0."""
    start, end, duration = (finite(raw.get(name)) for name in WINDOW_TIMES)
    if start is None or end is None or duration is None or end <= start or duration <= 0:
        return None
    completed, tokens_in, tokens_out = (raw[name] if type(raw.get(name)) is int else 0 for name in WINDOW_COUNTS)
    images = count_in(raw.get("total_images"))
    return PowerWindow(start, end, duration, completed, tokens_in, tokens_out, finite(raw.get(LOG_ZONE)), images)


def _throughputs(raw: Json, topology: Topology) -> dict[str, float]:
    if (images := finite(raw.get("images_per_second"))) is not None:
        return {"images_per_gpu": images / topology.gpus}
    total, output = finite(raw.get("total_token_throughput")), finite(raw.get("output_throughput"))
    if total is None or output is None:
        return {}
    # When disaggregated, the last two divide by one role's GPUs, as the dashboard expects.
    return {
        "tput_per_gpu": total / topology.gpus,
        "output_tput_per_gpu": output / (topology.decode_gpus or topology.prefill_gpus),
        "input_tput_per_gpu": (total - output) / topology.prefill_gpus,
    }


def _request_rates(raw: Json) -> dict[str, float]:
    keys = {"request_throughput": "request_throughput", **dict.fromkeys(_GOODPUT_KEYS, "request_goodput")}
    return {name: rate for key, name in keys.items() if (rate := finite(raw.get(key))) is not None}


@lru_cache(maxsize=16)  # the results of a sweep have the same keys
def _latency_names(keys: tuple[str, ...]) -> list[tuple[str, str, str, str | None]]:
    """Each latency's key in a raw result, its name as a metric, the key of its mean, and the name of its inverse."""
    names = []
    for key in (key for key in keys if key.endswith("_ms")):
        name = key.removesuffix("_ms")
        statistic, _, latency = name.rpartition("_")
        inverse = f"{statistic}_intvty" if latency == "tpot" and statistic != "std" else None
        names.append((key, name, f"mean_{latency}_ms", inverse))
    return names


def _latencies(raw: Json) -> dict[str, float]:
    metrics = {}
    for key, name, mean_key, inverse in _latency_names(tuple(raw)):
        # Other clients write zeros for a latency that they never observed.
        if (milliseconds := finite(raw[key])) is None or raw.get(mean_key) == 0:
            continue
        metrics[name] = milliseconds / 1000
        if inverse and metrics[name] > 0:
            metrics[inverse] = interactivity(metrics[name])
    # The deviation of each request's 1 / TPOT is our client's own figure, else its first-order estimate.
    if (measured := finite(extension_in(raw).get("std_intvty"))) is not None:
        metrics["std_intvty"] = measured
    elif "std_tpot" in metrics and "mean_intvty" in metrics:
        metrics["std_intvty"] = metrics["std_tpot"] / metrics["mean_tpot"] * metrics["mean_intvty"]
    return metrics


def corrected_tpot(metrics: Mapping[str, Any], ours: Json) -> dict[str, float]:
    """What replaces TPOT and interactivity, given the `infersweep` object; usually nothing.

    Stored results of format 1 may hold a TPOT that takes the first chunk for one token, with the right one beside it.
    """
    if not (corrected := section(ours, "corrected_tpot_ms")):
        return {}
    mean_ms, published_s = finite(corrected.get("mean")), finite(metrics.get("mean_tpot"))
    if not mean_ms or not published_s or abs(mean_ms / 1000 / published_s - 1) <= _MATERIAL_CORRECTION:
        return {}
    return _latencies({f"{statistic}_tpot_ms": value for statistic, value in corrected.items()})


def verdict_in(raw: Json) -> tuple[tuple[Reason, ...], tuple[Reason, ...]]:
    """The reasons and the warnings that a raw result of any kind was given."""
    ours = extension_in(raw)
    return reasons_in(ours.get("reasons")), reasons_in(ours.get("warnings"))


def measurement_with(raw: Json, metrics: Mapping[str, float], gpus: int) -> Measurement:
    """A measurement of these metrics, and of what the raw results of fixed lengths and of replays both have."""
    ours = extension_in(raw)
    return Measurement(
        *verdict_in(raw),
        metrics={**metrics, **extension.own_metrics_in(ours, gpus)},
        requests=extension.requests_in(ours),
        ttft_samples=extension.ttft_samples_in(ours),
        load=extension.load_in(ours, count_in(raw.get("max_concurrency")) or 0),
        window=window_in(raw),
        short=extension.is_short(ours),
        raw=raw,
        after_opening=extension.after_opening_in(ours),
        classic_s=finite(section(ours, "steady").get("classic_s")),
        data=extension.data_in(ours),
        minutes=extension.minutes_in(ours),
    )


def _intervals(raw: Json, topology: Topology) -> dict[str, Interval]:
    """Give the intervals of a raw result's figures the names and the units of the metrics."""
    per_gpu = {
        "total_token_throughput": ("tput_per_gpu", topology.gpus),
        "output_throughput": ("output_tput_per_gpu", topology.decode_gpus or topology.prefill_gpus),
        "input_throughput": ("input_tput_per_gpu", topology.prefill_gpus),
    }
    intervals = {}
    for key, interval in extension.intervals_in(extension_in(raw)).items():
        name, divisor = per_gpu.get(key, (key.removesuffix("_ms"), 1000 if key.endswith("_ms") else 1))
        intervals[name] = interval.scaled(1 / divisor)
        if name.endswith("_tpot"):
            intervals[name.removesuffix("tpot") + "intvty"] = intervals[name].inverse
    return intervals


def fixed_length_measurement(raw: Json, topology: Topology) -> Measurement:
    metrics = _throughputs(raw, topology) | _latencies(raw) | _request_rates(raw)
    seen = measurement_with(raw, metrics | corrected_tpot(metrics, extension_in(raw)), topology.gpus)
    return replace(seen, intervals=_intervals(raw, topology))


@dataclass(frozen=True)
class TrialNotes:
    """What the tuner observed beside a trial's speed. The names are keys of the raw result's `tuning`."""

    answers: Sequence[str] = ()
    quality: float | None = None
    signals: Mapping[str, float] = field(default_factory=dict)


def with_trial_notes(measurement: Measurement, notes: TrialNotes) -> Measurement:
    return replace(measurement, raw=measurement.raw and measurement.raw | {"tuning": vars(notes)})


def trial_notes_in(measurement: Measurement) -> TrialNotes | None:
    """Read them back, with what our client learnt of the server's prefix cache and speculation."""
    if not (notes := section(measurement.raw or {}, "tuning")):
        return None
    tokens = section(measurement.raw or {}, KEY, "tokens")
    signals = {name: tokens[name] for name in ("cached_share", "acceptance_length") if name in tokens}
    return TrialNotes(notes.get("answers", ()), notes.get("quality"), section(notes, "signals") | signals)
