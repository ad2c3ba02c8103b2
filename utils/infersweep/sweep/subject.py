"""What `sweep` and `capacity` measure, where no config says: the engine, the GPUs and the labels."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.messages import count
from infersweep.core.names import model_prefix_of, precision_in
from infersweep.core.point import Deployment, Parallelism
from infersweep.core.point_key import UNKNOWN
from infersweep.core.repository import Repository
from infersweep.core.workloads import Workload
from infersweep.engines.catalog import Catalog
from infersweep.engines.engine import BUILTIN_FOLDER
from infersweep.engines.installed import what_is_missing
from infersweep.gpu.devices import Gpus, detect
from infersweep.launch.endpoint import EndpointLauncher, models_in
from infersweep.launch.fleets import THIS_HOST, THIS_HOSTS_DOCKER, find_fleet
from infersweep.launch.host import HostFleet
from infersweep.launch.labels import CPU, NO_IMAGE, hardware_label
from infersweep.projection.memory import legal_tp_sizes, memory_fit
from infersweep.projection.models import fetch_config, find_config, shape_or_reason

_DTYPES = {"bfloat16": "bf16", "float16": "fp16"}
_TOKENS_TO_HOLD = 32_768  # a TP size is enough where so much KV cache fits beside the weights


@dataclass(frozen=True)
class Subject:
    """The flags that say it. None is to be found."""

    model: str | None = None
    framework: str | None = None
    image: str | None = None
    precision: str | None = None
    tp: int | None = None
    ep: int = 1
    ulysses: int = 1
    ring: int = 1
    cfg: int = 1
    fleet: str | None = None
    endpoint: str | None = None
    gpus: int | None = None  # behind an endpoint
    hardware: str | None = None
    server_flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.endpoint and (self.server_flags or self.image):
            raise UsageError("--endpoint starts nothing, so it takes neither --image nor server flags")
        if self.gpus and not self.endpoint:
            raise UsageError("--gpus says how many are behind an --endpoint; for a server that we start, give --tp")
        if not (self.model or self.endpoint):
            raise UsageError("name the model with --model, or a running server with --endpoint")

    def sizes(self, tp: int) -> Parallelism:
        return Parallelism(tp, ep=self.ep, ulysses=self.ulysses, ring=self.ring, cfg=self.cfg)

    @property
    def fleet_name(self) -> str | None:
        return None if self.endpoint else self.fleet or (THIS_HOSTS_DOCKER if self.image else THIS_HOST)


def resolve(subject: Subject, workload: Workload, repository: Repository) -> tuple[Deployment, str]:
    """Return the deployment, and the label of its hardware."""
    model = _model(subject)
    if not (subject.endpoint or find_config(model)):
        fetch_config(model)
    labels = (subject.image or NO_IMAGE, model, model_prefix_of(model), subject.precision or _precision(model, subject))
    if subject.endpoint:
        sizes = Parallelism(subject.gpus, ep=subject.ep) if subject.gpus else subject.sizes(subject.tp or 1)
        return Deployment(*labels, subject.framework or "endpoint", sizes), subject.hardware or UNKNOWN
    fleet = find_fleet(repository, subject.fleet_name, None)
    if fleet.kind == "script":
        raise UsageError(f"the fleet {fleet.name} runs its own script, which takes only rows of a config; use `run`")
    if fleet.runs_images != bool(subject.image):
        advice = "name one with --image" if fleet.runs_images else "leave out --image, or --fleet"
        raise UsageError(f"the fleet {fleet.name} runs {'an' if fleet.runs_images else 'no'} image; {advice}")
    gpus = detect() if (is_here := isinstance(fleet, HostFleet)) and fleet.vendor != "none" else None
    framework = subject.framework or _framework(model, workload, subject.image, is_here, Catalog.load(repository))
    deployment = Deployment(*labels, framework, subject.sizes(subject.tp or 1))
    if not subject.tp and gpus and len(gpus.devices) > 1 and subject.hardware != CPU:
        deployment = replace(deployment, topology=subject.sizes(_least_tp(deployment, gpus)))
    return deployment, subject.hardware or (_hardware(gpus) if is_here else fleet.name)


def _model(subject: Subject) -> str:
    if model := subject.model:
        is_local = not subject.endpoint and (model.startswith((".", "/", "~")) or Path(model[:200]).exists())
        if is_local and not Path(model).expanduser().exists():
            raise UsageError(f"--model {model}: no such file or folder")
        return str(Path(model).expanduser().absolute()) if is_local else model
    server = EndpointLauncher(subject.endpoint or "")
    if len(listed := models_in(answer := server.get("/v1/models"))) != 1:
        seen = f"lists {count(len(listed), 'model')}" if answer.status == 200 else f"gives {answer}"
        raise InfersweepError(f"{server.url}/v1/models {seen}; start the server, or name the model with --model")
    return listed[0].model


def _precision(model: str, subject: Subject) -> str:
    """Read it from what quantises the model, or from its name or its config."""
    flags = re.findall(r"--quantization[ =](\S+)", " ".join(subject.server_flags))
    config = find_config(model)
    quantised = config.get("quantization_config")
    method = str(quantised.get("quant_method")) if isinstance(quantised, dict) else ""
    if named := precision_in(" ".join([*flags, PurePosixPath(model).name, method])):
        return named
    dtype = None if quantised or flags or subject.endpoint else config.get("torch_dtype", config.get("dtype"))
    return _DTYPES.get(str(dtype), UNKNOWN)


def _framework(model: str, workload: Workload, image: str | None, is_here: bool, catalog: Catalog) -> str:
    if image or not is_here:
        words = {**workload.engines, "llamacpp": "llama.cpp"}
        if named := next((engine for engine, word in words.items() if word in (image or "").lower()), None):
            return named
        raise UsageError("name the engine with --framework, such as vllm")
    builtin = {path.stem for path in BUILTIN_FOLDER.glob("*.yaml")}
    usual = ("llamacpp", "vllm") if "gguf" in model.lower() else workload.engines
    candidates = [*sorted(catalog.engines.keys() - builtin), *usual]
    if found := next((name for name in candidates if not what_is_missing(catalog.engines[name])), None):
        return found
    advice = "install one, give an --image or an --endpoint, or name a .gguf file for llama.cpp"
    raise InfersweepError(f"none of {', '.join(candidates)} is installed here; {advice}")


def _hardware(gpus: Gpus | None) -> str:
    return hardware_label(gpus.devices[0].name) if gpus and gpus.devices else CPU


def _least_tp(deployment: Deployment, gpus: Gpus) -> int:
    shape, memory_mib = shape_or_reason(deployment.model), gpus.devices[0].memory_mib
    if isinstance(shape, str) or not memory_mib:
        return 1
    sizes, precision = legal_tp_sizes(shape, len(gpus.devices)), deployment.precision.replace(UNKNOWN, "bf16")
    fits = (
        tp
        for tp in sizes
        if memory_fit(shape, memory_mib << 20, Parallelism(tp), precision, _TOKENS_TO_HOLD).max_requests
    )
    return next(fits, max(sizes))
