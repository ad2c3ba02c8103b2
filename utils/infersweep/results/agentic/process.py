"""`infersweep process-result` for a replay: what AIPerf left under RESULT_DIR to a row and a power audit."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from infersweep.core.files import read_json, write_json
from infersweep.core.job import AGENTIC_MAX_FAILED_SHARE
from infersweep.core.outputs import refuse_to_replace
from infersweep.core.point import Agentic, Component, Kind, KvOffload, MultiNode, Point
from infersweep.results.agentic.left import read_replay
from infersweep.results.agentic.rows import MEASURED_FIELDS, agentic_row
from infersweep.results.power.logs import audit_log, visible_numbers
from infersweep.results.process import Processed, refuse_to_lose
from infersweep.results.variables import Variables, described_deployment, result_filename

_FULL_DURATION_S = 3600
_WINDOW_FILE = "agentic_power_window.json"


def describes_a_replay(environ: Mapping[str, str]) -> bool:
    if scenario := environ.get("SCENARIO_TYPE"):
        return scenario.startswith("agentic")
    return environ.get("IS_AGENTIC") == "1" or bool(
        environ.get("KV_OFFLOADING") and not environ.get("ISL", "").strip("0")
    )


def _backend(variables: Variables, name: str) -> Component:
    text = variables.text("KV_OFFLOAD_BACKEND_METADATA")
    try:
        backend = Component(**json.loads(text))
        if backend.name == name and isinstance(backend.version, str | None):
            return backend
    except (ValueError, TypeError, RecursionError):
        pass
    variables.complain(f'KV_OFFLOAD_BACKEND_METADATA is "{text[:80]}"; it must be like {{"name": "{name}"}}')
    return Component(name)


def _kv_offload(variables: Variables) -> KvOffload | None:
    kind, backend = variables.text("KV_OFFLOADING"), variables.text("KV_OFFLOAD_BACKEND", "")
    if kind == "dram" and backend:
        return KvOffload(_backend(variables, backend), variables.whole("TOTAL_CPU_DRAM_GB"))
    if kind != "none" or backend:
        seen = f'KV_OFFLOADING is "{kind[:40]}" and KV_OFFLOAD_BACKEND "{backend[:40]}"'
        variables.complain(f"{seen}; give none and no backend, or dram and one")
    return None


def _point(variables: Variables) -> Point:
    deployment = replace(
        described_deployment(variables), model=variables.text("MODEL"), kv_offload=_kv_offload(variables)
    )
    fast = variables.text("AIPERF_EXPERIMENTAL_FAST", "") == "1"
    workload = Agentic.fast_run() if fast else Agentic(variables.whole("DURATION", _FULL_DURATION_S))
    conc, runner = variables.whole("CONC"), variables.text("RUNNER_TYPE")
    fingerprint = variables.text("RECIPE_FINGERPRINT", "")
    return Point(deployment, workload, conc, runner, Kind.AGENTIC, conc, "", recipe_fingerprint=fingerprint)


def _is_window(path: Path) -> bool:
    return isinstance(content := read_json(path), dict) and "completed" in content


def process_replay(environ: Mapping[str, str]) -> Processed:
    """Write `<R>.json`, and beside the replay's files its power window and audit."""
    variables = Variables(environ)
    name, point = result_filename(variables), _point(variables)
    most_failed_share = variables.share("AIPERF_FAILED_REQUEST_THRESHOLD", AGENTIC_MAX_FAILED_SHARE)
    variables.refuse()
    results = Path(environ.get("RESULT_DIR") or "results")
    raw = read_replay(results, point, most_failed_share)
    power = audit_log(raw, results / "gpu_metrics.csv", point.deployment.gpus, own_gpus=visible_numbers(environ))
    if isinstance(point.deployment.topology, MultiNode):
        power.add("telemetry_file_missing", "one node's log cannot cover a deployment on several")
    row = agentic_row(point, raw) | power.fields | {"infersweep": raw["infersweep"]}
    row_file, audit, window_file = Path(f"{name}.json"), results / "power_validation.json", results / _WINDOW_FILE
    refuse_to_lose(row_file, row, audit, power)
    refuse_to_replace(window_file, "a replay's power window", _is_window, option="RESULT_DIR")
    not_window = (*MEASURED_FIELDS, "infersweep", "log_utc_offset_s")
    write_json(window_file, {key: value for key, value in raw.items() if key not in not_window})
    power.write(audit, str(window_file))
    write_json(row_file, row)
    return Processed(row, row_file, power)
