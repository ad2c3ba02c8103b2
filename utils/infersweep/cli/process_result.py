"""`infersweep process-result`."""

import json
import os

import click

from infersweep.core.errors import InfersweepError
from infersweep.core.messages import say, warn


@click.command("process-result")
@click.option("--require-power", is_flag=True, help="Exit 1 if power is invalid, as REQUIRE_POWER=1 does.")
def command(require_power: bool) -> None:
    """Turn a raw result and its power telemetry into a row.

    Reads RESULT_FILENAME.json and gpu_metrics.csv (with IS_MULTINODE=true, LOGS/power) from the working directory.
    Writes agg_RESULT_FILENAME.json and power_validation_RESULT_FILENAME.json, and prints the row.
    Environment variables describe the point, as in InferenceX; an error lists those that are missing.
    With SCENARIO_TYPE=agentic-coding it reads a trace replay under RESULT_DIR, and writes RESULT_FILENAME.json.

    The power log is $GPU_METRICS_CSV, gpu_metrics.csv or /workspace/gpu_metrics.csv, from our sampler, `nvidia-smi
    --format=csv` or `amd-smi metric --csv`. Snapshots of `amd-smi metric -E` in gpu_metrics_energy_start.csv and
    gpu_metrics_energy_end.csv add an advisory check. On several nodes it reads srt-slurm's dcgm-power package in
    $POWER_ARTIFACT_DIR, with results under $POWER_RESULT_ROOT (LOGS). Its commit must be $POWER_PRODUCER_SHA.

    It exits 1 for an invalid result. It replaces only its own earlier files, and never a valid row by an invalid one,
    nor power figures by none.

    \b
    Example:
      RESULT_FILENAME=result RUNNER_TYPE=h100 IMAGE=vllm/vllm-openai:latest \\
        MODEL_PREFIX=qwen3 FRAMEWORK=vllm PRECISION=fp8 SPEC_DECODING=none DISAGG=false \\
        ISL=1024 OSL=1024 TP=1 EP_SIZE=1 DP_ATTENTION=false infersweep process-result
    """
    from infersweep.formats.power_audit import power_is_required
    from infersweep.results.process import process

    done = process(os.environ)
    click.echo(json.dumps(done.row, indent=2))
    say(f"wrote {done.row_file}")
    if shift_s := done.audit.notes.get("zone_correction_s"):
        warn(f"the power log seems to be from another time zone, so {shift_s / 3600:+g} h was added to its times")
    problems = [f"the point is invalid: {reason}" for reason in done.measurement.reasons]
    if not done.audit.valid and (require_power or power_is_required(os.environ)):
        problems.append(f"power is required, and invalid: {done.audit.explanation}")
    elif not done.audit.valid:
        warn(f"the row has no power figures: {done.audit.explanation}")
    if problems:
        raise InfersweepError("\n".join(problems))
