"""What a replay leaves in `aiperf_artifacts/`. We write AIPerf's shapes, which InferenceX's dashboard reads."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import orjson

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import read_json, read_jsonl, read_text, write_atomic, write_json
from infersweep.core.stats import finite
from infersweep.formats.fields import Json, objects_in, section

FOLDER = "aiperf_artifacts"
RECORDS_FILE = "profile_export.jsonl"
SUMMARY_FILE = "profile_export_aiperf.json"
SERVER_FILE = "server_metrics_export.json"
_ZONE_FILE = "agentic_power_timezone_offset.txt"
WARMUP, MEASURED = "warmup", "profiling"

# A record's fields by AIPerf's names for them.
_METRICS = {
    "ttft_ms": "time_to_first_token",
    "e2el_ms": "request_latency",
    "tpot_ms": "inter_token_latency",
    "full_response_tpot_ms": "full_response_inter_token_latency",
    "input_tokens": "input_sequence_length",
    "output_tokens": "output_sequence_length",
    "cached_tokens": "usage_prompt_cache_read_tokens",
    "expected_output_tokens": "expected_output_sequence_length",
    "send_lag_ms": "send_lag",
}


@dataclass(frozen=True, slots=True)
class AiperfRecord:
    """One request. What was not observed is None."""

    phase: str
    conversation: str
    turn: int | None
    start_ns: int | None
    end_ns: int | None
    error_type: str | None = None
    error: str = ""
    ttft_ms: float | None = None
    e2el_ms: float | None = None
    tpot_ms: float | None = None
    full_response_tpot_ms: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    cached_tokens: float | None = None
    expected_output_tokens: float | None = None
    send_lag_ms: float | None = None

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> "AiperfRecord":
        about, error = section(data, "metadata"), data.get("error")
        said = error if isinstance(error, dict) else {"message": error}
        return cls(
            phase=str(about.get("benchmark_phase") or MEASURED),
            conversation=str(about.get("conversation_id")),
            turn=_whole(about.get("turn_index")),
            start_ns=_whole(about.get("request_start_ns")),
            end_ns=_whole(about.get("request_end_ns")),
            error_type=str(said.get("type") or said.get("code") or "unknown") if error else None,
            error=str(said.get("message") or ""),
            **{ours: _number(section(data, "metrics", theirs).get("value")) for ours, theirs in _METRICS.items()},
        )

    def as_json(self) -> Json:
        about = {"conversation_id": self.conversation, "turn_index": self.turn, "benchmark_phase": self.phase}
        metrics = {
            theirs: {"value": value, "unit": ours.rpartition("_")[2]}
            for ours, theirs in _METRICS.items()
            if (value := getattr(self, ours)) is not None
        }
        return {
            "metadata": about | {"request_start_ns": self.start_ns, "request_end_ns": self.end_ns},
            "metrics": metrics,
            "error": self.error_type and {"type": self.error_type, "message": self.error},
        }


@dataclass(frozen=True)
class MetricSeries:
    """One series of an engine's metrics, over the measurement. A counter's name goes without its `_total`."""

    name: str
    labels: dict[str, Any]
    growth: float | None = None  # of a counter
    peak: float | None = None  # of a gauge


@dataclass(frozen=True)
class AiperfExport:
    records: list[AiperfRecord]
    summary: Mapping[str, Any] = field(default_factory=dict)
    series: list[MetricSeries] = field(default_factory=list)

    @property
    def measured(self) -> list[AiperfRecord]:
        return [record for record in self.records if record.phase == MEASURED]

    @property
    def successes(self) -> list[AiperfRecord]:
        return [record for record in self.measured if not record.error_type]

    @property
    def theoretical_hit_rate(self) -> float | None:
        """The share of the prompts that a cache without limit would have held."""
        percent = finite(section(self.summary, "theoretical_prefix_cache_hit").get("avg"))
        return None if percent is None else percent / 100

    def stated_span(self, zone: timezone | None) -> tuple[float, float] | None:
        """The start and end that the summary gives, in Unix time. `zone` is for times that name none."""
        try:
            start, end = (datetime.fromisoformat(self.summary[key]) for key in ("start_time", "end_time"))
        except (KeyError, TypeError, ValueError):
            return None
        if not zone and not (start.tzinfo and end.tzinfo):
            return None
        first, last = (moment.replace(tzinfo=moment.tzinfo or zone).timestamp() for moment in (start, end))
        return (first, last) if first < last else None

    @classmethod
    def read(cls, folder: Path) -> "AiperfExport":
        """Reads the records, and the other two files where they are there."""
        records = []
        for line, data in read_jsonl(folder / RECORDS_FILE):
            if not isinstance(data, dict):
                raise InputError(Fault(folder / RECORDS_FILE, line, "is not a request's record, a JSON object"))
            records.append(AiperfRecord.of(data))
        return cls(records, _optional(folder / SUMMARY_FILE), list(_series_in(_optional(folder / SERVER_FILE))))

    def write(self, folder: Path) -> None:
        write_atomic(folder / RECORDS_FILE, b"".join(orjson.dumps(each.as_json()) + b"\n" for each in self.records))
        write_json(folder / SUMMARY_FILE, self.summary)
        metrics: dict[str, dict[str, Any]] = defaultdict(lambda: {"series": []})
        for series in self.series:
            is_gauge = series.growth is None
            stats = {"max": series.peak} if is_gauge else {"total": series.growth}
            metrics[series.name]["type"] = "gauge" if is_gauge else "counter"
            metrics[series.name]["series"].append({"labels": series.labels, "stats": stats})
        if metrics:
            write_json(folder / SERVER_FILE, {"metrics": metrics})


def replay_folder(conc: int) -> str:
    """The folder of a job that holds one point's `aiperf_artifacts/`."""
    return f"conc_{conc}"


def summary_json(
    export: AiperfExport, dataset: Mapping[str, str], span: tuple[float, float] | None, hit_percent: float | None
) -> Json:
    """The summary of a replay that we ran. `hit_percent` is the theoretical one."""
    good = len(export.successes)
    summary: Json = {"metadata": {"dataset": dataset}, "request_count": {"avg": good}}
    summary["error_request_count"] = {"avg": len(export.measured) - good}
    if span:
        summary["start_time"], summary["end_time"] = (datetime.fromtimestamp(each, UTC).isoformat() for each in span)
        summary["theoretical_prefix_cache_hit"] = {"unit": "%", "avg": hit_percent}
    return summary


def results_folder(left: Path, conc: int) -> Path | None:
    """The folder in which a site's script left a concurrency's export. On several nodes it is under LOGS/agentic."""
    ours = re.compile(rf"conc_?{conc}(?!\d|x)")
    below = (path.parent for path in sorted(left.glob(f"LOGS/agentic/**/{FOLDER}")))
    folders = (left / "results", *(each for each in below if ours.search(str(each.relative_to(left)))))
    return next((folder for folder in folders if (folder / FOLDER / RECORDS_FILE).is_file()), None)


def container_zone(results: Path) -> timezone | None:
    """The zone in which AIPerf and nvidia-smi wrote their times without saying so."""
    with suppress(InputError):
        if found := re.fullmatch(r"([+-])([01]\d):?([0-5]\d)", read_text(results / _ZONE_FILE).strip()):
            return timezone(int(f"{found[1]}1") * timedelta(hours=int(found[2]), minutes=int(found[3])))
    return None


def _number(value: Any) -> float | None:
    """A finite number as it is, so that a count stays whole."""
    return None if finite(value) is None else value


def _whole(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None


def _optional(path: Path) -> Mapping[str, Any]:
    with suppress(InputError):
        if isinstance(found := read_json(path), dict):
            return found
    return {}


def _series_in(document: Mapping[str, Any]) -> Iterator[MetricSeries]:
    for name in section(document, "metrics"):
        for series in objects_in(section(document, "metrics", name).get("series")):
            labels, stats = dict(section(series, "labels")), section(series, "stats")
            if "sum" in stats:  # a histogram
                yield MetricSeries(f"{name}_sum", labels, growth=finite(stats["sum"]))
            else:
                yield MetricSeries(
                    name.removesuffix("_total"), labels, finite(stats.get("total")), finite(stats.get("max"))
                )
