"""What AIPerf and nvidia-smi leave of a replay."""

import json
from datetime import datetime, timedelta, timezone

from tests.support import write_files
from tests.support.traces import jsonl

START = 1_800_000_000


def _record(start_s, end_s, phase="profiling", error=None, **metrics):
    times = {"request_start_ns": (START + start_s) * 10**9, "request_end_ns": (START + end_s) * 10**9}
    return {
        "metadata": {"benchmark_phase": phase, **times},
        "metrics": {name: {"value": value} for name, value in metrics.items()},
        "error": error and {"type": "ServerError", "message": error},
    }


def leave_replay(results, each_s=100, errors=(), summary=None, zone=timedelta(0)):
    """Ten requests in turn, of 1,000 tokens in and 100 out, on two GPUs that draw 300 W each."""

    def clock(seconds):
        return datetime.fromtimestamp(START + seconds, timezone(zone))

    figures = {"input_sequence_length": 1000, "output_sequence_length": 100, "inter_token_latency": 20}
    records = [_record(-9, -8, "warmup", **figures), *(_record(1, 2, error=error) for error in errors)]
    figures["request_latency"] = 1000 * each_s
    records += [_record((n - 1) * each_s, n * each_s, time_to_first_token=100 * n, **figures) for n in range(1, 11)]
    window = {"start_time": f"{clock(0):%FT%T}", "end_time": f"{clock(10 * each_s):%FT%T}"}
    samples = (f"{clock(s):%Y/%m/%d %T}.000, {gpu}, 300 W\n" for s in range(-2, 10 * each_s + 200) for gpu in (0, 1))
    files = {
        "aiperf_artifacts/profile_export.jsonl": jsonl(*records),
        "aiperf_artifacts/profile_export_aiperf.json": json.dumps(window | (summary or {})),
        "agentic_power_timezone_offset.txt": f"{clock(0):%z}\n",
        "gpu_metrics.csv": "timestamp, index, power.draw [W]\n" + "".join(samples),
    }
    write_files(results, files)


def records_of(root, conc):
    (path,) = root.glob(f"out/jobs/*/conc_{conc}/aiperf_artifacts/profile_export.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]
