"""The variables with which InferenceX describes a job: written for a site's script, and read by `process-result`."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.job import AGENTIC_MAX_FAILED_SHARE, Job
from infersweep.core.point import Component, Deployment, KvOffload, MultiNode, Parallelism, Point, Role
from infersweep.core.workloads import Agentic, FixedLength, Workload
from infersweep.formats.artifacts import result_filename
from infersweep.formats.fields import flag

MODAL_SECRETS = ("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET")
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
    settings = job.deployment.topology.settings
    for name in settings:
        if _RESERVED.fullmatch(name) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InfersweepError(f'additional-settings may not set "{name}"; set it in the fleet or its script')
    return settings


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
        "DISAGG": flag(deployment.topology.disagg),
        "RUNNER_TYPE": point.runner,
    }


def _scenario_folder(point: Point) -> str:
    return "agentic/" if isinstance(point.workload, Agentic) else "fixed_seq_len/"


def _workload(job: Job) -> dict[str, object]:
    workload, load = job.first.workload, job.points[0].load
    replay = workload if isinstance(workload, Agentic) else None
    isl, osl = workload.lengths
    return {
        "ISL": isl,
        "OSL": osl,
        "MAX_MODEL_LEN": workload.max_model_len or 0,
        "RANDOM_RANGE_RATIO": load.range_ratio,
        "DURATION": (replay or Agentic).duration_s,
        "SCENARIO_TYPE": workload.scenario,
        "SCENARIO_SUBDIR": _scenario_folder(job.first),
        "IS_AGENTIC": 1 if replay else 0,
        "AIPERF_EXPERIMENTAL_FAST": 1 if replay and replay.fast else 0,
        "RUN_EVAL": flag(job.is_eval),
        "EVAL_ONLY": flag(job.is_eval),
        "EVAL_LIMIT": load.evals.get("limit") or "",
        "SWEBENCH_GEN_MODE": load.evals.get("swebench-gen-mode") or "",
        "SWEBENCH_USE_MODAL": "true",
        **({"EVAL_FRAMEWORK": "swebench"} if needs_modal(job) else {}),
    }


def _kv_cache(point: Point) -> dict[str, object]:
    deployment, offload = point.deployment, point.deployment.kv_offload
    without_offload = "none" if isinstance(point.workload, Agentic) else ""
    default_dram_gb = 600 if deployment.topology.multi_node else 0
    return {
        "KV_OFFLOADING": "dram" if offload else without_offload,
        "KV_OFFLOAD_BACKEND": offload.backend.name if offload else "",
        "KV_OFFLOAD_BACKEND_METADATA": _as_json(offload.backend if offload else None),
        "ROUTER_METADATA": _as_json(deployment.router),
        "KV_P2P_TRANSFER": deployment.topology.kv_p2p_transfer or "",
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
        "EVAL_CONC": concs if job.is_eval else "",
        "POWER_PRODUCER_SHA": os.environ.get("POWER_PRODUCER_SHA", ""),
        **_role("PREFILL_", topology.prefill),
        **_role("DECODE_", topology.decode),
        **free_form_settings(job),
    }


def path_variables(point: Point) -> dict[str, str]:
    """Return the variables from which a script may build a path, and that a ladder's points share."""
    what = point.deployment
    paths = {name: value for name, value in what.topology.settings.items() if re.search(r"\.[a-z]\w*(:|$)", value)}
    # Those under recipes/ are in srt-slurm's checkout, wherever the script makes that.
    return {name: value for name, value in paths.items() if not value.startswith("recipes/")} | {
        "EXP_NAME": f"{point.exp_name.partition('_')[0]}_*",
        "MODEL_PREFIX": what.model_prefix,
        "PRECISION": what.precision,
        "FRAMEWORK": what.framework,
        "SPEC_DECODING": what.spec_decoding,
        "SCENARIO_SUBDIR": _scenario_folder(point),
    }


def script_variables(job: Job, checkout: Path, runner_name: str, require_power: bool) -> dict[str, str]:
    topology = job.deployment.topology
    run = {
        "RUNNER_NAME": runner_name,
        "RESULT_FILENAME": result_filename(job, runner_name),
        "REQUIRE_POWER": int(require_power and not job.is_eval),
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


class VariableReader:
    """Reads variables and gathers their faults, so that one message names them all."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._missing: list[str] = []
        self._faults: list[str] = []

    def text(self, name: str, default: str | None = None) -> str:
        if name not in self._environ and default is None:
            self._missing.append(name)
        return self._environ.get(name, default or "")

    def whole(self, name: str, default: int | None = None, least: int = 1) -> int:
        text = self.text(name, None if default is None else "").strip()
        if not text and (default is not None or name in self._missing):
            return default or least
        if text.isdecimal() and len(text) < 10 and int(text) >= least:
            return int(text)
        self.complain(f'{name} is "{text[:40]}"; it must be a whole number of at least {least}')
        return least

    def share(self, name: str, default: float) -> float:
        text = self.text(name, "").strip() or str(default)
        if text.replace(".", "", 1).isdecimal() and float(text) <= 1:
            return float(text)
        self.complain(f'{name} is "{text[:40]}"; it must be a share from 0 to 1')
        return default

    def flag(self, name: str, default: str | None = None) -> bool:
        text = self.text(name, default).strip()
        if text.lower() not in ("true", "false", ""):
            self.complain(f'{name} is "{text[:40]}"; it must be true or false')
        return text.lower() == "true"

    def complain(self, fault: str) -> None:
        self._faults.append(fault)

    def refuse(self) -> None:
        missing = [f"these environment variables are not set: {', '.join(self._missing)}"] if self._missing else []
        if faults := missing + self._faults:
            raise InfersweepError("\n".join(faults))


def described_name(variables: VariableReader) -> str:
    name = variables.text("RESULT_FILENAME")
    if "/" in name:
        variables.complain(f'RESULT_FILENAME is "{name}"; it must name a file of the working directory, without .json')
    return name


def _router_in(variables: VariableReader) -> Component | None:
    text = variables.text("ROUTER_METADATA", "").strip()
    if text in ("", "null"):
        return None
    try:
        router = json.loads(text)
    except (ValueError, RecursionError):
        router = None
    is_shaped = isinstance(router, dict) and router.keys() == {"name", "version"}
    if is_shaped and all(isinstance(value, str) and value for value in router.values()):
        return Component(**router)
    variables.complain(f'ROUTER_METADATA is {text[:80]}; it must be like {{"name": "sglang-router", "version": "0.3"}}')
    return None


def _parallelism_in(variables: VariableReader, prefix: str, ep: str, dp_attention: str, least: int = 1) -> Parallelism:
    return Parallelism(
        tp=variables.whole(f"{prefix}TP", least=least),
        ep=variables.whole(prefix + ep, least=0),
        pp=variables.whole(f"{prefix}PP_SIZE", 1),
        dcp=variables.whole(f"{prefix}DCP_SIZE", 1),
        pcp=variables.whole(f"{prefix}PCP_SIZE", 1),
        dp_attention=variables.flag(prefix + dp_attention),
    )


def _role_in(variables: VariableReader, prefix: str, least: int) -> Role:
    sizes = _parallelism_in(variables, prefix, "EP", "DP_ATTN", least)
    workers = variables.whole(f"{prefix}NUM_WORKERS", least=least)
    return Role(sizes, workers, variables.text(f"{prefix}HARDWARE", "") or None)


def _topology_in(variables: VariableReader) -> Parallelism | MultiNode:
    disagg = variables.flag("DISAGG")
    if not variables.flag("IS_MULTINODE", "false"):
        if disagg:
            variables.complain("DISAGG is true on a single node; set IS_MULTINODE=true and the roles' variables")
        return _parallelism_in(variables, "", "EP_SIZE", "DP_ATTENTION")
    prefill, decode = _role_in(variables, "PREFILL_", least=1), _role_in(variables, "DECODE_", least=0)
    if bool(prefill.hardware) != bool(decode.hardware):
        variables.complain("set both PREFILL_HARDWARE and DECODE_HARDWARE, or neither")
    return MultiNode(prefill, decode, disagg, variables.text("KV_P2P_TRANSFER", "") or None)


def _deployment_in(variables: VariableReader) -> Deployment:
    """Read all of a deployment but its model and KV offloading."""
    return Deployment(
        topology=_topology_in(variables),
        image=variables.text("IMAGE"),
        model="",
        model_prefix=variables.text("MODEL_PREFIX"),
        precision=variables.text("PRECISION"),
        framework=variables.text("FRAMEWORK"),
        spec_decoding=variables.text("SPEC_DECODING"),
        router=_router_in(variables),
    )


def describes_a_replay(environ: Mapping[str, str]) -> bool:
    if scenario := environ.get("SCENARIO_TYPE"):
        return scenario.startswith("agentic")
    return environ.get("IS_AGENTIC") == "1" or bool(
        environ.get("KV_OFFLOADING") and not environ.get("ISL", "").strip("0")
    )


def _backend_in(variables: VariableReader, name: str) -> Component:
    text = variables.text("KV_OFFLOAD_BACKEND_METADATA")
    try:
        backend = Component(**json.loads(text))
        if backend.name == name and isinstance(backend.version, str | None):
            return backend
    except (ValueError, TypeError, RecursionError):
        pass
    variables.complain(f'KV_OFFLOAD_BACKEND_METADATA is "{text[:80]}"; it must be like {{"name": "{name}"}}')
    return Component(name)


def _kv_offload_in(variables: VariableReader) -> KvOffload | None:
    kind, backend = variables.text("KV_OFFLOADING"), variables.text("KV_OFFLOAD_BACKEND", "")
    if kind == "dram" and backend:
        return KvOffload(_backend_in(variables, backend), variables.whole("TOTAL_CPU_DRAM_GB"))
    if kind != "none" or backend:
        seen = f'KV_OFFLOADING is "{kind[:40]}" and KV_OFFLOAD_BACKEND "{backend[:40]}"'
        variables.complain(f"{seen}; give none and no backend, or dram and one")
    return None


def described_point(variables: VariableReader) -> Point:
    """Read a fixed-length point, but for its model and concurrency, which only the raw result is trusted to tell."""
    deployment = _deployment_in(variables)
    if isinstance(topology := deployment.topology, MultiNode):
        prefill = replace(topology.prefill, counted_gpus=variables.whole("PREFILL_GPUS"))
        decode = replace(topology.decode, counted_gpus=variables.whole("DECODE_GPUS", least=0))
        deployment = replace(deployment, topology=replace(topology, prefill=prefill, decode=decode))
    return _point_in(variables, deployment, FixedLength(variables.whole("ISL"), variables.whole("OSL")), conc=0)


def described_replay(variables: VariableReader) -> Point:
    deployment = replace(_deployment_in(variables), model=variables.text("MODEL"), kv_offload=_kv_offload_in(variables))
    fast = variables.text("AIPERF_EXPERIMENTAL_FAST", "") == "1"
    workload = Agentic.fast_run() if fast else Agentic(variables.whole("DURATION", Agentic.duration_s))
    return _point_in(variables, deployment, workload, variables.whole("CONC"))


def _point_in(variables: VariableReader, deployment: Deployment, workload: Workload, conc: int) -> Point:
    runner, fingerprint = variables.text("RUNNER_TYPE"), variables.text("RECIPE_FINGERPRINT", "")
    return Point(deployment, workload, conc, runner, conc, "", recipe_fingerprint=fingerprint)
