"""The files of NVIDIA's srt-slurm: reading a recipe and holding it to its row, and writing what is submitted."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from infersweep.core.errors import Fault, InfersweepError, InputError, refuse, suggestion
from infersweep.core.files import expand_path, parse_json, read_text
from infersweep.core.job import Job
from infersweep.core.point import Deployment, MultiNode, Parallelism, Point, Role
from infersweep.core.point_key import precision_name
from infersweep.core.repository import Repository
from infersweep.core.schema import secret_faults
from infersweep.core.workloads import FixedLength
from infersweep.core.yamlfile import Document, read_yaml
from infersweep.engines.layers import as_text, merged, without_nulls
from infersweep.engines.reading import builtin_engine
from infersweep.engines.servers import forced_acceptance, require_supported_settings
from infersweep.engines.templates import render
from infersweep.formats.fields import section

_ENGINE_OF_FRAMEWORK = {"sglang": "sglang", "vllm": "vllm", "trt": "trtllm"}
_FRAMEWORK_OF_ENGINE = {engine: framework for framework, engine in _ENGINE_OF_FRAMEWORK.items()}
_ROLES = ("prefill", "decode", "agg")
_SPELLINGS = {
    "tp": ("tensor-parallel-size", "tp-size", "tp"),
    "pp": ("pipeline-parallel-size", "pp-size"),
    "dp": ("data-parallel-size", "dp-size", "dp", "attn-dp-size"),
    "ep": ("expert-parallel-size", "ep-size", "ep", "moe-expert-parallel-size"),
    "dpa": ("enable-dp-attention", "enable-attention-dp", "attn-dp-size"),
}
_TRANSFER = "disaggregation-transfer-backend"
_SPECULATION = ("speculative-algorithm", "speculative-algo", "speculative-config")
_VLLM_OFFLOAD_CONNECTORS = {
    "native": "offloadingconnector",
    "vllm-simple": "simplecpuoffload",
    "mooncake": "mooncakestore",
}
_EXPORTER = "dcgm-exporter"
# Power never fails the job there: the audit judges each window by itself.
_TELEMETRY = {"enabled": True, "required": False, "storage_subdir": "power"}
_SAMPLE_PERIOD_S = 1.0  # older releases default to 5, and then refuse that as too slow for power
_PROVIDER_FIELD = re.compile(r"^class TelemetryConfig\b(?:(?!^class ).)*?^    provider:", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class SrtSlurmSettings:
    """A site's installation of srt-slurm."""

    pin: str = field(metadata={"key": "POWER_SRT_SLURM_PIN"})
    checkout: str
    model_paths: dict[str, str] = field(default_factory=dict)
    containers: dict[str, str] = field(default_factory=dict)

    def for_job(self, job: Job) -> "SrtSlurmSettings":
        """Take the job's own pin, and the checkout of that."""
        pin = job.srt_slurm_pin or self.pin
        if pin != self.pin and "{pin}" not in self.checkout:
            advice = "end the fleet's srt-slurm.checkout in /{pin}, and keep a checkout for each commit there"
            raise InfersweepError(f"a recipe pins srt-slurm {pin[:12]} for {job.first.config_key}; {advice}")
        return self.at(pin)

    def at(self, pin: str) -> "SrtSlurmSettings":
        return replace(self, pin=pin, checkout=self.checkout.replace("{pin}", pin))


@dataclass(frozen=True)
class ClusterFile:
    """The content of srtslurm.yaml."""

    default_account: str | None
    default_partition: str | None
    default_time_limit: str
    gpus_per_node: int
    network_interface: str | None
    srtctl_root: str
    default_mounts: dict[str, str]
    model_paths: dict[str, str]
    containers: dict[str, str]

    def text(self) -> str:
        return yaml.safe_dump({name: value for name, value in asdict(self).items() if value})


def _zipped(override: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Pick one variant of a `zip_override`: each list gives its element, and a list of one serves every variant."""

    def pick(value: Any) -> Any:
        if isinstance(value, list):
            return value[0 if len(value) == 1 else index]
        return _zipped(value, index) if isinstance(value, dict) else value

    return {key: pick(value) for key, value in override.items()}


def _variant(document: Document, selector: str) -> dict[str, Any]:
    data = document.data
    if not isinstance(data, dict) or "sweep" in data:
        raise InputError(document.fault((), "is not the recipe of a single srt-slurm job"))
    if "base" not in data and not selector:
        return data
    key, index = re.fullmatch(r"(.*?)(?:\[(\d+)\])?", selector, re.DOTALL).groups()  # type: ignore[union-attr]
    if key not in data or key.startswith("zip_") != (index is not None):
        advice = "give a zip_override an index, as in [0]" if key in data else suggestion(key, map(str, data))
        raise InputError(document.fault((), f'CONFIG_FILE must select one variant, not "{selector}"; {advice}'))
    try:
        over = section(data, key) if index is None else _zipped(section(data, key), int(index))
    except IndexError:
        raise InputError(document.fault([key], f"{key} has no variant {index}")) from None
    schema = {"schema": data["schema"]} if "schema" in data else {}
    return schema | without_nulls(merged(section(data, "base"), over))


@dataclass(frozen=True)
class SrtRecipe:
    document: Document
    data: dict[str, Any]  # of the chosen variant

    def section(self, *keys: str) -> dict[str, Any]:
        return section(self.data, *keys)

    @property
    def engine(self) -> str:
        engine = self.data.get("engine") or self.section("backend")
        return str(engine.get("type", "sglang") if isinstance(engine, dict) else engine)

    @property
    def frontend(self) -> str:
        return str(self.section("frontend").get("type", "dynamo"))

    @property
    def container(self) -> str:
        """An image, or an alias of the site's for one."""
        return str(self.section("model").get("container"))

    def role(self, name: str) -> dict[str, Any]:
        """Return a role's `workers`, `nodes`, `gpus` and `args`, from either of srt-slurm's layouts."""
        if "roles" in self.data:
            return self.section("roles", name)
        resources = self.section("resources")
        older = {"workers": f"{name}_workers", "nodes": f"{name}_nodes", "gpus": f"gpus_per_{name}"}
        args = self.section("backend", f"{self.engine}_config", "aggregated" if name == "agg" else name)
        return {key: resources[old] for key, old in older.items() if old in resources} | {"args": args}

    def args(self, role: str) -> dict[str, Any]:
        return {str(key).replace("_", "-"): value for key, value in section(self.role(role), "args").items()}

    def with_transfer(self, backend: str) -> "SrtRecipe":
        """Make SGLang move the KV cache by this backend, and not by mooncake, where the recipe does not say."""
        data = self.data
        for role in ("prefill", "decode"):
            if self.engine == "sglang" and self.role(role).get("workers") and _TRANSFER not in self.args(role):
                args = {_TRANSFER: backend}
                over = (
                    {"roles": {role: {"args": args}}}
                    if "roles" in data
                    else {"backend": {"sglang_config": {role: args}}}
                )
                data = merged(data, over)
        return SrtRecipe(self.document, data)

    def with_acceptance(self, length: float) -> "SrtRecipe":
        """Force a mean acceptance length on each worker, by the flag or the variables of our own engine's file."""
        setting = builtin_engine(_FRAMEWORK_OF_ENGINE[self.engine]).settings["acceptance-length"]
        flags, env = (render(part, {"acceptance_length": length}) for part in (setting.flags, setting.env))
        data, variables = self.data, {name: as_text(value) for name, value in env.items()}
        for role in (role for role in _ROLES if self.role(role).get("workers")):
            args = {}
            for key, value in section(self.role(role), "args").items():
                if more := flags.get(f"--{str(key).replace('_', '-')}"):
                    given = value if isinstance(value, dict) else parse_json(str(value), self.document.path)
                    args[key] = as_text(given | more)
            long = "aggregated" if role == "agg" else role
            older = {"backend": {f"{self.engine}_config": {long: args}, f"{long}_environment": variables}}
            data = merged(data, {"roles": {role: {"args": args, "env": variables}}} if "roles" in data else older)
        return SrtRecipe(self.document, data)

    @property
    def concs(self) -> list[int]:
        """Those that its own benchmark runs."""
        return list(map(int, re.findall(r"\d+", str(self.section("benchmark").get("concurrencies", "")))))

    def served_model(self, model_paths: Mapping[str, str]) -> str:
        """Return the name for requests. Unless the recipe gives one, srt-slurm takes that of the model's folder."""
        named = [self.args(role).get("served-model-name") for role in ("prefill", "agg", "decode")]
        path = str(self.section("model").get("path", ""))
        default = self.section("backend").get("served_model_name") or Path(model_paths.get(path, path)).name
        return str(next(filter(None, named), default))


def _sizes(recipe: SrtRecipe, role: str) -> dict[str, Any]:
    """A role's parallelism in a row's terms."""
    args = recipe.args(role)
    said = {size: next((args[name] for name in names if name in args), 1) for size, names in _SPELLINGS.items()}
    if not all(isinstance(value, int) for value in said.values()):
        raise InputError(recipe.document.fault((), f"the parallel sizes of {role} must be whole numbers"))
    if recipe.engine == "vllm":  # its data-parallel ranks add GPUs, and its experts span all of them or none
        tp = said["tp"] * said["dp"]
        return {
            "tp": tp,
            "pp": said["pp"],
            "ep": tp if args.get("enable-expert-parallel") else 1,
            "dp-attn": said["dp"] > 1,
        }
    dp_attention = (
        any(args.get(name) not in (None, False) for name in _SPELLINGS["dpa"][:2]) or args.get("attn-dp-size", 1) > 1
    )
    # SGLang's all-to-all backends spread the experts over all of TP, whatever ep-size says.
    ep = said["tp"] if args.get("moe-a2a-backend", "none") != "none" else said["ep"]
    return {"tp": said["tp"], "pp": said["pp"], "ep": ep, "dp-attn": dp_attention}


def _role_pairs(recipe: SrtRecipe, name: str, role: Role) -> Iterator[tuple[str, Any, Any]]:
    role = role.as_launched
    found, sizes = recipe.role(name), role.parallelism
    yield f"{name} workers", found.get("workers", 0), role.workers
    if not role.workers or not found.get("workers"):
        return
    if "gpus" in found:
        yield f"GPUs of a {name} worker", found["gpus"], sizes.gpus
    if recipe.engine == "sglang" and recipe.args(name).get("attn-cp-size") == sizes.pcp:  # it splits TP's own GPUs
        sizes = replace(sizes, tp=sizes.tp * sizes.pcp)
    wanted = {"tp": sizes.tp, "pp": sizes.pp, "ep": sizes.ep, "dp-attn": sizes.dp_attention}
    yield from ((f"{name} {size}", value, wanted[size]) for size, value in _sizes(recipe, name).items())


def _connectors(recipe: SrtRecipe, role: str) -> str:
    """Text that names each of vLLM's KV connectors. srt-slurm adds NIXL unless the recipe says otherwise."""
    args = recipe.args(role)
    short = args.get("connector") or recipe.section("backend").get("connector", "nixl")
    return f"{short} {args.get('kv-transfer-config')}".lower()


def _transfer(recipe: SrtRecipe, claimed: str) -> str:
    """How the recipe moves the KV cache from prefill to decode."""
    args = recipe.args("prefill")
    if recipe.engine == "vllm":
        return claimed if claimed.lower() in _connectors(recipe, "prefill") else "another"
    if recipe.engine == "trtllm":  # what DEFAULT means depends on the release
        backend = str(section(args, "cache-transceiver-config").get("backend", "default")).lower()
        # InferenceX writes nixl for TensorRT-LLM's transceiver, whether it calls UCX through NIXL or directly.
        return claimed if backend == "default" or (backend, claimed) == ("ucx", "nixl") else backend
    return str(args.get(_TRANSFER))


def _offloads(recipe: SrtRecipe, role: str, backend: str) -> bool:
    args = recipe.args(role)
    if recipe.engine == "vllm":
        if args.get("kv-offloading-size"):
            return backend in (args.get("kv-offloading-backend", "native"), "vllm-simple")
        return _VLLM_OFFLOAD_CONNECTORS.get(backend, backend) in _connectors(recipe, role)
    if recipe.engine == "trtllm":
        return backend == "native" and bool(section(args, "kv-cache-config").get("host_cache_size"))
    hierarchical = args.get("enable-hierarchical-cache") and backend in ("hicache", args.get("hicache-storage-backend"))
    return bool(hierarchical or args.get(f"enable-{backend}"))


def _component_pairs(recipe: SrtRecipe, deployment: Deployment, topology: MultiNode) -> Iterator[tuple[str, Any, Any]]:
    """Yield the router, KV transfer and offload that a row names, which must be in the recipe."""
    if deployment.router:
        yield "the router", f"{recipe.frontend}-router", deployment.router.name
    yield "disaggregation", bool(recipe.role("decode").get("workers")), topology.disagg
    if topology.kv_p2p_transfer:
        transfer = _transfer(recipe, topology.kv_p2p_transfer) if topology.decode.workers else "none"
        yield "the KV transfer", transfer, topology.kv_p2p_transfer
    if deployment.kv_offload:
        backend = deployment.kv_offload.backend.name
        offloads = any(_offloads(recipe, role, backend) for role in _ROLES)
        yield "the offload backend", backend if offloads else "absent", backend


def _version_faults(recipe: SrtRecipe, image: str) -> Iterator[Fault]:
    """Refuse srt-slurm's default Dynamo, 0.8.0, with an SGLang that has dropped modules which it imports."""
    too_new = builtin_engine("sglang").releases.version_of(image) >= [0, 5, 12]
    if too_new and recipe.frontend == "dynamo" and not recipe.section("dynamo"):
        advice = "name one that was made for it, as `dynamo: {version: ...}`"
        yield Fault(recipe.document.path, None, f"srt-slurm's default Dynamo cannot start in {image}; {advice}")


def _pairs(
    recipe: SrtRecipe, point: Point, topology: MultiNode, srt: SrtSlurmSettings
) -> Iterator[tuple[str, Any, Any]]:
    """Yield each thing that labels a result: its name, the recipe's value, and the row's."""
    deployment, container = point.deployment, recipe.container
    # A bare alias stands for each row's own image, unless the fleet says otherwise.
    image = srt.containers.get(container, container if re.search("[:/#@]", container) else deployment.image)
    yield "the image", image.replace("#", "/"), deployment.image.replace("#", "/")
    precision = str(recipe.section("model").get("precision", deployment.precision))
    yield "the precision", precision_name(precision), precision_name(deployment.precision)
    for part in set(deployment.framework.split("-")) & set(_ENGINE_OF_FRAMEWORK):
        yield "the engine", recipe.engine, _ENGINE_OF_FRAMEWORK[part]
    no_workers = Role(Parallelism(), 0)
    roles = (
        (topology.prefill, topology.decode, no_workers)
        if topology.decode.workers
        else (no_workers, no_workers, topology.prefill)
    )
    for name, role in zip(_ROLES, roles, strict=True):
        yield from _role_pairs(recipe, name, role)
    yield from _component_pairs(recipe, deployment, topology)
    speculates = any(name in recipe.args(role) for role in ("decode", "agg") for name in _SPECULATION)
    yield "speculation", speculates, deployment.spec_decoding != "none"
    if isinstance(point.workload, FixedLength) and not point.is_eval:
        yield "the benchmark", recipe.section("benchmark").get("type"), "sa-bench"
        yield "isl", recipe.section("benchmark").get("isl"), point.workload.isl
        yield "osl", recipe.section("benchmark").get("osl"), point.workload.osl


def _recipe_path(config_file: str, repository: Repository, srt: SrtSlurmSettings) -> Path | None:
    checkout = expand_path(srt.checkout)
    theirs = checkout / config_file.partition(":")[0]
    upstream = theirs if theirs.is_file() and theirs.resolve().is_relative_to(checkout.resolve()) else None
    return repository.srt_slurm_recipe(config_file) or upstream


def recipe_for(point: Point, repository: Repository, srt: SrtSlurmSettings) -> SrtRecipe:
    """Read a point's recipe. It decides what runs and the row labels the result, so a disagreement is refused."""
    topology, config_file = point.deployment.topology, point.config_file
    assert isinstance(topology, MultiNode)
    assert config_file
    require_supported_settings(topology)
    if not (path := _recipe_path(config_file, repository, srt)):
        places = f"under benchmarks/multi_node/srt-slurm-recipes/ nor in {expand_path(srt.checkout)}"
        raise InfersweepError(f"CONFIG_FILE {config_file} is neither {places}")
    document = read_yaml(path)
    refuse(secret_faults(document))
    recipe = SrtRecipe(document, _variant(document, config_file.partition(":")[2]))
    if topology.kv_p2p_transfer:
        recipe = recipe.with_transfer(topology.kv_p2p_transfer)
    refuse(
        Fault(
            document.path, None, f"{name} is {ours} here and {rows} in {point.config_key or 'the row'}; make them agree"
        )
        for name, ours, rows in _pairs(recipe, point, topology, srt)
        if ours != rows
    )
    refuse(_version_faults(recipe, point.deployment.image))
    length = None if point.is_eval else forced_acceptance(topology)  # it accepts wrong tokens, which would ruin a score
    if length and (point.deployment.spec_decoding == "none" or recipe.engine not in _FRAMEWORK_OF_ENGINE):
        raise InputError(Fault(path, None, f"has no drafter whose acceptance {point.config_key} could force"))
    return recipe.with_acceptance(length) if length else recipe


def recipe_faults(jobs: Iterable[Job], repository: Repository, srt: SrtSlurmSettings) -> Iterator[Fault]:
    """Yield where a recipe that can be read here disagrees with a row that names it."""
    for job in {(job.deployment, job.first.workload, job.srt_slurm_pin): job for job in jobs}.values():
        try:
            if job.first.config_file and _recipe_path(job.first.config_file, repository, own := srt.for_job(job)):
                recipe_for(job.first, repository, own)
        except InputError as error:
            yield from error.faults
        except InfersweepError as error:
            yield Fault(job.first.config_key, None, str(error))


def _provider(srt: SrtSlurmSettings) -> str | None:
    """Return `telemetry.provider`. Up to v1.0.58 srt-slurm must be told to measure power; later ones refuse the key."""
    schema = expand_path(srt.checkout) / "src" / "srtctl" / "core" / "schema.py"
    return "dcgm-power" if schema.is_file() and _PROVIDER_FIELD.search(read_text(schema)) else None


def _benchmark(recipe: SrtRecipe, srt: SrtSlurmSettings, concs: Sequence[int]) -> dict[str, Any]:
    if not concs:
        return {"benchmark": {"type": "manual"}, "telemetry": {"enabled": False}}
    defaults = {"default_frequency": _SAMPLE_PERIOD_S, "dcgm_exporter": {"container_image": _EXPORTER, "port": 9401}}
    telemetry = merged(defaults, recipe.section("telemetry")) | _TELEMETRY | {"provider": _provider(srt)}
    return {
        "benchmark": recipe.section("benchmark") | {"concurrencies": "x".join(map(str, concs))},
        "telemetry": without_nulls(telemetry),
    }


def recipe_text(
    recipe: SrtRecipe,
    srt: SrtSlurmSettings,
    *,
    name: str,
    concs: Sequence[int],
    exclude: Sequence[str],
    env: dict[str, str],
) -> str:
    """Write the recipe to submit. With no `concs` it only serves. Its own directives and variables beat the site's."""
    data = recipe.data | {"name": name}
    if exclude:
        data["sbatch_directives"] = {"exclude": ",".join(exclude)} | recipe.section("sbatch_directives")
    if env:
        data["environment"] = env | recipe.section("environment")
    return yaml.safe_dump(data | _benchmark(recipe, srt, concs), sort_keys=False)


def _kept_recipe(point: Point, repository: Repository) -> SrtRecipe | None:
    """Read the recipe that a script would hand to srt-slurm. Another reader may take what we refuse."""
    if point.config_file and (path := repository.srt_slurm_recipe(point.config_file)):
        with suppress(InputError):
            document = read_yaml(path, defer_faults=True)
            return SrtRecipe(document, _variant(document, point.config_file.partition(":")[2]))
    return None


def _gpus_of(recipe: SrtRecipe, name: str) -> int | None:
    """Count a role's GPUs as srt-slurm does; None where only the cluster's own settings tell."""
    role, per_node = recipe.role(name), recipe.section("resources").get("gpus_per_node")
    factors: tuple[Any, ...] = (
        (role.get("workers", 0), role["gpus"]) if "gpus" in role else (role.get("nodes"), per_node)
    )
    if not role.get("workers"):
        return 0
    return math.prod(factors) if all(isinstance(each, int) and each for each in factors) else None


def script_faults(job: Job, repository: Repository) -> Iterator[Fault]:
    """Yield what would void the results that a site's script gets from a recipe, once the GPUs have run."""
    if not (recipe := _kept_recipe(point := job.first, repository)):
        return
    topology, benchmark = point.deployment.topology, recipe.section("benchmark")
    prefill, decode, whole = (_gpus_of(recipe, name) for name in _ROLES)
    pairs = [
        ("the prefill GPUs", prefill or whole or None, topology.prefill_gpus),
        ("the decode GPUs", decode, topology.decode_gpus),
    ]
    if isinstance(point.workload, FixedLength):
        pairs += [(name, benchmark.get(name), getattr(point.workload, name)) for name in ("isl", "osl")]
    for name, ours, rows in pairs:
        if ours not in (None, rows):
            message = f"gives {name} as {ours}, and {point.config_key} as {rows}, which voids its results"
            yield Fault(recipe.document.path, None, message)


def script_surprises(job: Job, repository: Repository) -> Iterator[Fault]:
    """A script leaves a recipe's concurrencies as they are, whatever the row's."""
    recipe, planned = _kept_recipe(job.first, repository), [each.point.conc for each in job.points]
    if recipe and isinstance(job.first.workload, FixedLength) and recipe.concs and set(recipe.concs) != set(planned):
        theirs, ours = (", ".join(map(str, concs)) for concs in (recipe.concs, planned))
        advice = "each of the row's is published as the nearest that ran, and the others are not published"
        yield Fault(
            recipe.document.path, None, f"runs conc {theirs}, and {job.first.config_key} lists {ours}; {advice}"
        )
