"""Invented raw results and power telemetry, with energies that can be worked out by hand."""

import json
from datetime import UTC, datetime, timedelta

START = 1_780_000_000.5
PIN = "a" * 40

VARIABLES = {
    "RESULT_FILENAME": "point",
    "RUNNER_TYPE": "h100",
    "IMAGE": "engine:1",
    "MODEL_PREFIX": "tiny",
    "FRAMEWORK": "vllm",
    "PRECISION": "fp8",
    "SPEC_DECODING": "none",
    "DISAGG": "false",
    "ISL": "100",
    "OSL": "50",
    "TP": "2",
    "EP_SIZE": "1",
    "DP_ATTENTION": "false",
}
DISAGG_VARIABLES = VARIABLES | {
    "IS_MULTINODE": "true",
    "DISAGG": "true",
    "POWER_PRODUCER_SHA": PIN,
    **{f"{role}_{name}": "1" for role in ("PREFILL", "DECODE") for name in ("TP", "EP", "GPUS", "NUM_WORKERS")},
    "PREFILL_DP_ATTN": "false",
    "DECODE_DP_ATTN": "false",
    "DECODE_GPUS": "2",
    "DECODE_NUM_WORKERS": "2",
}


def raw_result(start=START, seconds=10, **changes):
    """40 requests of 100 tokens in and 50 out."""
    return {
        "model_id": "org/tiny",
        "max_concurrency": 4,
        "num_prompts": 40,
        "duration": seconds,
        "benchmark_start_time_unix": start,
        "benchmark_end_time_unix": start + seconds,
        "completed": 40,
        "total_input_tokens": 4000,
        "total_output_tokens": 2000,
        "output_throughput": 2000 / seconds,
        "total_token_throughput": 6000 / seconds,
        "mean_ttft_ms": 100.0,
        "mean_tpot_ms": 20.0,
        "std_tpot_ms": 1.0,
        "p99_tpot_ms": 25.0,
    } | changes


# Changes to that result, and its reasons at a range ratio of 0.8, whichever command judges it.
VERDICTS = [
    ({"completed": 38}, []),
    ({"completed": 37}, ["requests_failed"]),
    ({"output_lens": [40] * 38 + [0, 39]}, []),
    ({"output_lens": [45] * 37 + [0, 3, 39]}, ["requests_failed"]),
    ({"total_output_tokens": 400}, ["requests_failed"]),
    ({"num_prompts": None, "completed": None}, []),
    ({"num_prompts": None, "output_throughput": 0}, ["requests_failed"]),
    ({"num_prompts": 0, "completed": 0}, ["result_malformed"]),
    ({"completed": 41}, ["result_malformed"]),
    ({"total_token_throughput": 1}, ["result_malformed"]),
    (
        {"completed": 20, "infersweep": {"format_version": 1, "reasons": [{"code": "client_limited"}, "junk"]}},
        ["client_limited", "requests_failed"],
    ),
]


def nvidia_smi_csv(watts=lambda gpu, second: 300.25 + 100 * gpu, gpus=2, seconds=range(-5, 13), zone_hours=0):
    """A line for each GPU and each second since START - 0.5. `watts` may give a cell's text, or None for no line."""
    lines = ["timestamp, index, power.draw [W], temperature.gpu"]
    for second in seconds:
        moment = datetime.fromtimestamp(START - 0.5 + second, UTC) + timedelta(hours=zone_hours)
        for gpu in range(gpus):
            if (reading := watts(gpu, second)) is not None:
                cell = reading if isinstance(reading, str) else f"{reading:.2f} W"
                lines.append(f"{moment:%Y/%m/%d %H:%M:%S}.000, {gpu}, {cell}, 40")
    return "\n".join(lines) + "\n"


def write_package(logs, roles=("prefill", "decode", "decode"), silent=(), pin=PIN):
    """srt-slurm's package under `logs`. GPU `n` draws 100 (n + 1) W, and nothing is sampled in the `silent` seconds.

    Concurrency 4 runs for 10 s from START and concurrency 8 from 20 s later. Returns their raw results by concurrency.
    """
    times = [START - 0.5 + second for second in range(-2, 34) if second not in silent]
    gpus = [{"hostname": f"node-{place}", "gpu_index": 0} for place in range(len(roles))]
    lines = ["schema_version,timestamp_unix,scrape_seq,hostname,gpu_index,gpu_uuid,power_w"]
    lines += [
        f"1,{t},{seq},node-{n},0,GPU-{n},{100 * (n + 1)}" for seq, t in enumerate(times) for n in range(len(gpus))
    ]
    (logs / "power" / "windows").mkdir(parents=True)
    (logs / "power" / "samples.csv").write_text("\n".join(lines) + "\n")
    raws = {4: raw_result(), 8: raw_result(START + 20, max_concurrency=8)}
    validations = [_write_window(logs, raw, len(gpus), silent) for raw in raws.values()]
    span = {"first_sample_time_unix": times[0], "last_sample_time_unix": times[-1]}
    assignment = {"worker_index": 0, "worker_process": 0, "het_group": None}
    manifest = _FIXED_MANIFEST | {
        "producer_git_commit": pin,
        "publication_valid": all(entry["power_coverage_valid"] for entry in validations),
        "expected_devices": [
            gpu | {"assignments": [assignment | {"worker_role": role}]} for gpu, role in zip(gpus, roles, strict=True)
        ],
        "observed_devices": [gpu | span | {"gpu_uuids": [f"GPU-{n}"]} for n, gpu in enumerate(gpus)],
        "expected_windows": [{"benchmark_type": "sa-bench", "concurrency": conc} for conc in raws],
        "scrape_count": len(times),
        "sample_row_count": len(lines) - 1,
        "window_validations": validations,
    }
    (logs / "power" / "manifest.json").write_text(json.dumps(manifest))
    return raws


def _write_window(logs, raw, gpus, silent):
    name, key = f"results_{raw['max_concurrency']}.json", {"benchmark_type": "sa-bench"}
    key["concurrency"] = raw["max_concurrency"]
    times = {field: raw[field] for field in ("benchmark_start_time_unix", "benchmark_end_time_unix", "duration")}
    window = {"schema_version": 1, "clock_source": "head_node_unix_clock", "status": "completed", "reason": None}
    (logs / "power" / "windows" / name).write_text(json.dumps(window | key | times | {"result_path": f"bench/{name}"}))
    (logs / "bench").mkdir(exist_ok=True)
    (logs / "bench" / name).write_text(json.dumps(raw))
    covered = not any(0 < START + second - raw["benchmark_start_time_unix"] < 10 for second in silent)
    return key | {
        "window_file": f"windows/{name}",
        "power_coverage_valid": covered,
        "reason_codes": [] if covered else ["sample_gap_exceeded"],
        "per_device_max_sample_gap_seconds": {f"node-{n}/GPU-{n}": 1.0 for n in range(gpus) if covered},
    }


_FIXED_MANIFEST = {
    "schema_version": 1,
    "producer": "srt-slurm.dcgm-power",
    "source_metric": "DCGM_FI_DEV_POWER_USAGE",
    "unit": "W",
    "power_scope": "gpu_device_board_as_reported_by_dcgm",
    "timestamp_source": "head_node_unix_clock",
    "status": "complete",
    "started_at_unix": START - 3,
    "stopped_at_unix": START + 34,
    "sample_interval_seconds": 1.0,
    "request_timeout_seconds": 2.0,
    "required": True,
    "dcgm_exporter": {"container_image_resolved": "dcgm.sqsh"},
    "artifact_errors": [],
    "reason_codes": [],
}
