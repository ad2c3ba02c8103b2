"""The variables that InferenceX's workflows give a site's launch script."""

import json
import os
import re
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.job import AGENTIC_MAX_FAILED_SHARE, Job
from infersweep.core.names import flag, result_name
from infersweep.core.point import Agentic, Component, FixedLength, Kind, MultiNode, Parallelism, Point, Role

_SIZES = ("TP", "PP_SIZE", "DCP_SIZE", "PCP_SIZE")
# A script branches on these, so one that the job does not set must not come from the runner's shell either.
TOPOLOGY_VARIABLES = re.compile(
    r"(PREFILL_|DECODE_)?(TP|(PP|DCP|PCP)_SIZE|EP|EP_SIZE|DP_ATTN|DP_ATTENTION|NUM_WORKERS|HARDWARE)"
    r"|CONC|CONC_LIST|EVAL_CONC|GPU_COUNT|IS_MULTINODE|CONFIG_FILE"
)
# A config's text must never become a command, nor move the results.
_RESERVED = re.compile(
    r"BASH\w*|ENV|SHELLOPTS|PS4|PROMPT_COMMAND|IFS|PATH|LD_PRELOAD|LD_AUDIT|RESULT_FILENAME|GITHUB_\w+"
)


def free_form_settings(job: Job) -> dict[str, str]:
    """Return a multi-node row's additional settings, refusing those that could steer the shell."""
    topology = job.deployment.topology
    settings = topology.settings if isinstance(topology, MultiNode) else {}
    for name in settings:
        if _RESERVED.fullmatch(name) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InfersweepError(f'additional-settings may not set "{name}"; set it in the fleet or its script')
    return settings


def result_filename(job: Job, runner_name: str) -> str:
    return result_name(job.first, runner_name, [planned.point.conc for planned in job.points])


def _as_json(component: Component | None) -> str:
    return json.dumps(component.as_json()) if component else ""


def _identity(point: Point) -> dict[str, object]:
    deployment = point.deployment
    return {
        "EXP_NAME": point.exp_name,
        "RECIPE_FINGERPRINT": point.recipe_fingerprint,
        "IMAGE": deployment.image,
        "MODEL": deployment.model,
        "MODEL_PREFIX": deployment.model_prefix,
        "FRAMEWORK": deployment.framework,
        "PRECISION": deployment.precision,
        "SPEC_DECODING": deployment.spec_decoding,
        "DISAGG": flag(isinstance(deployment.topology, MultiNode) and deployment.topology.disagg),
        "RUNNER_TYPE": point.runner,
    }


def _workload(job: Job) -> dict[str, object]:
    workload, load = job.first.workload, job.points[0].load
    fixed = workload if isinstance(workload, FixedLength) else None
    return {
        "ISL": fixed.isl if fixed else 0,
        "OSL": fixed.osl if fixed else 0,
        "MAX_MODEL_LEN": fixed.max_model_len if fixed else 0,
        "RANDOM_RANGE_RATIO": load.range_ratio,
        "DURATION": workload.duration_s if isinstance(workload, Agentic) else 3600,
        "SCENARIO_TYPE": "fixed-seq-len" if fixed else "agentic-coding",
        "SCENARIO_SUBDIR": "fixed_seq_len/" if fixed else "agentic/",
        "IS_AGENTIC": int(not fixed),
        "AIPERF_EXPERIMENTAL_FAST": int(isinstance(workload, Agentic) and workload.fast),
        "RUN_EVAL": flag(job.kind is Kind.EVAL),
        "EVAL_ONLY": flag(job.kind is Kind.EVAL),
        "EVAL_LIMIT": load.evals.get("limit") or "",
        "SWEBENCH_GEN_MODE": load.evals.get("swebench-gen-mode") or "",
        "SWEBENCH_USE_MODAL": "true",
        **({"EVAL_FRAMEWORK": "swebench"} if needs_modal(job) else {}),
    }


def _kv_cache(point: Point) -> dict[str, object]:
    deployment, offload = point.deployment, point.deployment.kv_offload
    multi_node = deployment.topology if isinstance(deployment.topology, MultiNode) else None
    without_offload = "none" if isinstance(point.workload, Agentic) else ""
    default_dram_gb = 600 if multi_node else 0
    return {
        "KV_OFFLOADING": "dram" if offload else without_offload,
        "KV_OFFLOAD_BACKEND": offload.backend.name if offload else "",
        "KV_OFFLOAD_BACKEND_METADATA": _as_json(offload.backend if offload else None),
        "ROUTER_METADATA": _as_json(deployment.router),
        "KV_P2P_TRANSFER": (multi_node and multi_node.kv_p2p_transfer) or "",
        "TOTAL_CPU_DRAM_GB": offload.dram_gb if offload else default_dram_gb,
    }


def _sizes(sizes: Parallelism) -> dict[str, object]:
    return dict(zip(_SIZES, (sizes.tp, sizes.pp, sizes.dcp, sizes.pcp), strict=True))


def _single_node(sizes: Parallelism, conc: int) -> dict[str, object]:
    return _sizes(sizes) | {
        "EP_SIZE": sizes.ep,
        "DP_ATTENTION": flag(sizes.dp_attention),
        "CONC": conc,
        "GPU_COUNT": sizes.gpus,
        "HF_HUB_CACHE": "/mnt/hf_hub_cache/",
        "RESULT_DIR": "/workspace/results",
        "AIPERF_FAILED_REQUEST_THRESHOLD": f"{AGENTIC_MAX_FAILED_SHARE:.2f}",
        "SALLOC_EXCLUDE": os.environ.get("SALLOC_EXCLUDE", ""),
    }


def _role(prefix: str, role: Role) -> dict[str, object]:
    sizes = role.parallelism
    own = {"NUM_WORKERS": role.workers, "EP": sizes.ep, "DP_ATTN": flag(sizes.dp_attention)}
    return {prefix + name: value for name, value in (_sizes(sizes) | own | {"HARDWARE": role.hardware or ""}).items()}


def _multi_node(job: Job, topology: MultiNode) -> dict[str, object]:
    concs = " ".join(str(planned.point.conc) for planned in job.points)
    return {
        "IS_MULTINODE": "true",
        "CONC_LIST": concs,
        **({"CONC": job.first.conc} if isinstance(job.first.workload, Agentic) else {}),
        "EVAL_CONC": concs if job.kind is Kind.EVAL else "",
        "POWER_PRODUCER_SHA": os.environ.get("POWER_PRODUCER_SHA", ""),
        **_role("PREFILL_", topology.prefill),
        **_role("DECODE_", topology.decode),
        **free_form_settings(job),
    }


def script_variables(job: Job, checkout: Path, runner_name: str, require_power: bool) -> dict[str, str]:
    topology = job.deployment.topology
    run = {
        "RUNNER_NAME": runner_name,
        "RESULT_FILENAME": result_filename(job, runner_name),
        "REQUIRE_POWER": int(require_power and job.kind is not Kind.EVAL),
        "GITHUB_WORKSPACE": checkout,
        "PYTHONDONTWRITEBYTECODE": 1,
        "PYTHONPYCACHEPREFIX": "/tmp/infersweep-pycache",
    }
    shape = _multi_node(job, topology) if isinstance(topology, MultiNode) else _single_node(topology, job.first.conc)
    variables = _identity(job.first) | _workload(job) | _kv_cache(job.first) | run | shape
    return {name: str(value) for name, value in variables.items()}


def needs_modal(job: Job) -> bool:
    """Whether the job is SWE-bench, which runs its sandboxes on Modal. A recipe chooses it by name or by path."""
    return "swebench" in Path(job.points[0].load.evals.get("task", "")).name
