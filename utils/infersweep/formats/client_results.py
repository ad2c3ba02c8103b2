"""The result file of one benchmark client as rows: `bench`'s, vLLM's, SGLang's, AIPerf's or GuideLLM's.

None of them knows the engine or the GPUs, so a figure for each GPU is the whole server's, unless metadata says more.
"""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import parse_json
from infersweep.core.load import NO_LIMIT, LoadSettings
from infersweep.core.metrics import PERCENTILES
from infersweep.core.names import model_prefix_of
from infersweep.core.point import Parallelism
from infersweep.core.point_key import UNKNOWN
from infersweep.core.result import Reason
from infersweep.core.tables import column_name
from infersweep.core.validity import failed_requests
from infersweep.core.workloads import Dataset
from infersweep.formats.extension import KEY, extension_in, own_metrics_of, verdict_fields
from infersweep.formats.fields import Json, count_in, number_in, objects_in, section, text_in
from infersweep.formats.raw_result import fixed_length_measurement

_GUIDELLM_PERCENTILES = ("min", "p001", "p01", "p05", "p10", "p25", "p75", "p90", "p95", "p99", "max")  # of its CSV
# AIPerf and GuideLLM call a request's mean gap ITL, which is our TPOT. GuideLLM's own TPOT counts the first token in.
_AIPERF = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "itl": "inter_chunk_latency",
    "e2el": "request_latency",
}
_GUIDELLM = {
    "ttft": ("time_to_first_token_ms", 1),
    "tpot": ("inter_token_latency_ms", 1),
    "e2el": ("request_latency", 1000),
}
_GUIDELLM_HEADER = re.compile(r'^(?=.*Request Counts).*?Run Info"? *([,;\t])', re.MULTILINE | re.IGNORECASE)
_GUIDELLM_COLUMNS = {
    ("Time to First Token", "Successful ms"): "time_to_first_token_ms",
    ("Inter Token Latency", "Successful ms"): "inter_token_latency_ms",
    ("Request Latency", "Successful Sec"): "request_latency",
    ("Server Throughput", "Successful Requests/Sec"): "requests_per_second",
    ("Token Metrics", "Successful Input Tokens"): "prompt_token_count",
    ("Token Metrics", "Successful Output Tokens"): "output_token_count",
    ("Token Throughput", "Successful Output Tokens/Sec"): "output_tokens_per_second",
    ("Token Throughput", "Successful Total Tokens/Sec"): "tokens_per_second",
}


@dataclass(frozen=True)
class _Run:
    raw: Json  # in the shape of vLLM's
    lengths: tuple[float | None, float | None]  # nominal where they are stated, else the means
    failed: int = 0
    reasons: list[Reason] = field(default_factory=list)


def is_client_result(content: Any) -> bool:
    if not isinstance(content, dict) or "hw" in content:
        return False
    return bool({"aiperf_version", "benchmarks"} & content.keys()) or {"completed", "duration"} <= content.keys()


def client_rows(content: Json, origin: str) -> list[Json]:
    read = _of_guidellm if "benchmarks" in content else _of_aiperf if "aiperf_version" in content else _of_bench
    if not (rows := [_row(each) for each in read(content)]):
        raise InputError(Fault(origin, None, "holds no benchmark; see the client's log"))
    return rows


def _nominal(mean: float | None) -> int:
    """Round a mean length, so that the runs of one ladder have the same."""
    if not mean or mean < 1:
        return 0
    power = 1 << round(math.log2(mean))
    return power if abs(mean / power - 1) < 0.015 else round(float(f"{mean:.2g}"))


def _mean_lengths(raw: Json) -> tuple[float, float]:
    totals, completed = (
        (number_in(raw.get(f"total_{side}_tokens")) or 0 for side in ("input", "output")),
        count_in(raw.get("completed")),
    )
    one, other = (_nominal(total / completed) if completed else 0 for total in totals)
    return one, other


def _of_bench(raw: Json) -> Iterator[_Run]:
    """Ours, vLLM's and SGLang's, which has a few names of its own."""
    renamed = {key.replace("e2e_latency", "e2el"): value for key, value in raw.items()}
    server = section(raw, "server_info") | section(raw, "server_info", "server_args")
    stated = {
        "model_id": server.get("model_path"),
        "tp": server.get("tp_size"),
        "total_token_throughput": raw.get("total_throughput"),
    }
    if stated["total_token_throughput"] is None and (tokens_in := number_in(raw.get("input_throughput"))):
        stated["total_token_throughput"] = tokens_in + (number_in(raw.get("output_throughput")) or 0)
    prompts, lengths = section(raw, KEY, "prompts"), _mean_lengths(raw)
    if str(raw.get("dataset_name")).startswith("random"):
        lengths = (
            number_in(raw.get("random_input_len")) or lengths[0],
            number_in(raw.get("random_output_len")) or lengths[1],
        )
    elif prompts.get("source") == "random":
        lengths = _stated_length(prompts, "input") or lengths[0], _stated_length(prompts, "output") or lengths[1]
    asked, completed = count_in(raw.get("num_prompts")) or 0, count_in(raw.get("completed")) or 0
    yield _Run(stated | renamed, lengths, count_in(raw.get("failed")) or max(0, asked - completed))


def _stated_length(prompts: Json, side: str) -> float | None:
    bounds = prompts.get(f"{side}_bounds")
    return number_in(prompts.get(f"{side}_len") or (bounds[-1] if isinstance(bounds, list) and bounds else None))


def _statistics(latency: str, values: Json, scale: float = 1) -> Json:
    names = {"mean": "mean", "median": "p50", **{f"p{each:g}": f"p{each:g}".replace(".", "") for each in PERCENTILES}}
    return {
        f"{ours}_{latency}_ms": scale * value
        for ours, theirs in names.items()
        if (value := number_in(values.get(theirs)))
    }


def _of_aiperf(export: Json) -> Iterator[_Run]:
    def mean(name: str) -> float | None:
        return number_in(section(export, name).get("avg"))

    config = section(export, "input_config")
    phases = [each for each in objects_in(config.get("phases")) if each.get("kind", "profiling") == "profiling"]
    load = phases[-1] if phases else section(config, "loadgen")  # the second is of releases before 0.13
    names = [each.get("name") for each in objects_in(section(config, "models").get("items"))]
    tokens_in, tokens_out = mean("input_sequence_length"), mean("output_sequence_length")
    raw = {
        "model_id": next(iter(names or section(config, "endpoint").get("model_names") or ()), None),
        "date": text_in(export, "start_time")[:10],
        "max_concurrency": load.get("concurrency"),
        "request_rate": load.get("rate", load.get("request_rate")),
        "completed": mean("request_count") or 0,
        "request_throughput": mean("request_throughput"),
        "request_goodput": mean("goodput"),
        "output_throughput": mean("output_token_throughput"),
        "total_token_throughput": mean("total_token_throughput")
        or (mean("request_throughput") or 0) * ((tokens_in or 0) + (tokens_out or 0)),
    }
    for latency, name in _AIPERF.items():
        raw |= _statistics(latency, section(export, name) | {"mean": mean(name)})
    prompts = section(next(iter(objects_in(config.get("datasets"))), {}), "prompts")
    isl, osl = (number_in(section(prompts, name).get("mean")) for name in ("isl", "osl"))
    failed = sum(count_in(each.get("count")) or 0 for each in objects_in(export.get("error_summary")))
    cancelled = [Reason("cancelled", "the benchmark was cancelled")] if export.get("was_cancelled") else []
    yield _Run(raw, (isl or _nominal(tokens_in), osl or _nominal(tokens_out)), failed, cancelled)


def _of_guidellm(report: Json) -> Iterator[_Run]:
    data = next(iter(objects_in(section(report, "config", "spec").get("data"))), {})
    for benchmark in objects_in(report.get("benchmarks")):
        strategy, totals = section(benchmark, "config", "strategy"), section(benchmark, "metrics", "request_totals")
        metrics = {name: section(benchmark, "metrics", name, "successful") for name in _GUIDELLM_COLUMNS.values()}
        means = {name: number_in(values.get("mean")) for name, values in metrics.items()}
        limit = 1 if strategy.get("type_") == "synchronous" else strategy.get("streams")
        raw = {
            "model_id": section(benchmark, "config", "backend").get("model"),
            "max_concurrency": limit or (None if strategy.get("rate") else strategy.get("max_concurrency")),
            "request_rate": strategy.get("rate"),
            "burstiness": "inf" if strategy.get("type_") == "constant" else 1,
            "completed": totals.get("successful"),
            "request_throughput": means["requests_per_second"],
            "output_throughput": means["output_tokens_per_second"],
            "total_token_throughput": means["tokens_per_second"],
        }
        for latency, (name, scale) in _GUIDELLM.items():
            raw |= _statistics(latency, metrics[name] | section(metrics[name], "percentiles"), scale)
        isl, osl = (
            number_in(data.get(f"{side}_tokens")) or _nominal(means[f"{side}_token_count"])
            for side in ("prompt", "output")
        )
        yield _Run(raw, (isl, osl), count_in(totals.get("errored")) or 0)


def guidellm_table(text: str, origin: str) -> Json | None:
    """Read GuideLLM's CSV, whose header has three rows, into the shape of its JSON. None for any other table."""
    if not (start := _GUIDELLM_HEADER.search(text[:20_000])):
        return None
    try:
        table = csv.reader(io.StringIO(text[start.start() :]), delimiter=start[1], skipinitialspace=True)
        rows = [row for row in table if "".join(row).strip()]
    except csv.Error as error:
        raise InputError(Fault(origin, None, f"is not a CSV table ({error}); give GuideLLM's JSON file")) from None
    columns = [tuple(map(column_name, titles)) for titles in zip(*rows[:3], strict=False)]
    lines = [dict(zip(columns, row, strict=False)) for row in rows[3:]]

    def cell(line: dict[Any, str], *titles: str) -> str | None:
        return line.get(tuple(map(column_name, titles)))

    def nested(line: dict[Any, str], *titles: str) -> Any:
        return parse_json(cell(line, *titles) or "{}", origin)

    def benchmark(line: dict[Any, str]) -> Json:
        kind, _, amount = (cell(line, "Benchmark", "Strategy", "") or "").partition("@")
        strategy = {
            "type_": kind,
            {"concurrent": "streams", "throughput": "max_concurrency"}.get(kind, "rate"): number_in(amount),
        }
        metrics: Json = {
            "request_totals": {
                name.lower(): cell(line, "Request Counts", name, "") for name in ("Successful", "Errored")
            }
        }
        for column, name in _GUIDELLM_COLUMNS.items():
            percentiles = dict(zip(_GUIDELLM_PERCENTILES, nested(line, *column, "Percentiles"), strict=False))
            percentiles["p50"] = cell(line, *column, "Median")
            metrics[name] = {"successful": {"mean": cell(line, *column, "Mean"), "percentiles": percentiles}}
        return {
            "config": {"strategy": strategy, "backend": nested(line, "Run Info", "Backend", "")},
            "metrics": metrics,
        }

    return {
        "config": nested(lines[0], "Runtime Info", "Arguments", "") if lines else {},
        "benchmarks": list(map(benchmark, lines)),
    }


def _row(run: _Run) -> Json:
    raw, ours = run.raw, extension_in(run.raw)
    tp = count_in(raw.get("tp")) or 1
    gpus, model = count_in(raw.get("gpus")) or tp, text_in(raw, "model_id") or UNKNOWN
    seen = fixed_length_measurement(raw, Parallelism(gpus))
    own = own_metrics_of(seen.metrics)
    if not ours:
        failures = {"failed": run.failed} if run.failed else {}
        failed = failed_requests(count_in(raw.get("completed")) or 0, failures, LoadSettings.max_failed_share)
        ours = {"load": {"request_rate": number_in(raw.get("request_rate")), "burstiness": raw.get("burstiness", 1)}}
        ours |= verdict_fields(reasons) if (reasons := [*run.reasons, *filter(None, [failed])]) else {}
    if file := text_in(section(ours, "prompts"), "file"):
        ours = ours | {"workload": str(Dataset(file))}
    lengths = {name: round(length or 0) for name, length in zip(("isl", "osl"), run.lengths, strict=True)}
    intervals = {"intervals": {name: list(ends) for name, ends in seen.intervals.items()}} if seen.intervals else {}
    return {
        "hw": text_in(raw, "hardware", "gpu") or UNKNOWN,
        "model": model,
        "infmax_model_prefix": model_prefix_of(model),
        "framework": text_in(raw, "framework", "engine") or UNKNOWN,
        "precision": text_in(raw, "precision"),
        "tp": tp,
        "num_gpus": gpus,
        "conc": count_in(raw.get("max_concurrency")) or NO_LIMIT,
        "date": re.sub(r"^(\d{4})(\d\d)(\d\d)-\d{6}$", r"\1-\2-\3", text_in(raw, "date")),
        **({} if "workload" in ours else lengths),
        **{name: value for name, value in seen.metrics.items() if name not in own},
        KEY: {name: value for name, value in ours.items() if name != "per_request"} | {"metrics": own} | intervals,
    }
