"""From a task file, the flags that override it and a config key, to a task and the point that it starts from."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from infersweep.core.errors import Fault, InfersweepError, UsageError, refuse, suggestion
from infersweep.core.files import write_atomic
from infersweep.core.http import ServerUrl
from infersweep.core.job import PlannedPoint
from infersweep.core.load import LoadSettings
from infersweep.core.metrics import BY_COLUMN, IMAGES
from infersweep.core.names import precision_in
from infersweep.core.point import DIFFUSION_SIZES, Deployment, MultiNode, Parallelism, Point
from infersweep.core.repository import Repository
from infersweep.core.schema import form_faults, secret_faults
from infersweep.core.secrets import is_secret
from infersweep.core.stored import from_plain, to_plain
from infersweep.core.workloads import Dataset, FixedLength, Images
from infersweep.core.yamlfile import Document, Location, leaves, read_yaml
from infersweep.engines.layers import merged
from infersweep.formats.fields import Json
from infersweep.formats.matrix_row import points_of
from infersweep.gpu.devices import detect
from infersweep.plan.matrix import expand
from infersweep.plan.selection import FIXED, Evals, Selection
from infersweep.projection.gpus import CATALOGUE, find_gpu
from infersweep.tune.search.goal import COST, TASK_METRICS
from infersweep.tune.search.trials import LEAST_REPEATS
from infersweep.tune.task import Model, TuneTask
from infersweep.workloads.dataset import survey_of

_DEFAULT_OBJECTIVE = {"objective": {"metric": "tput_per_gpu"}}
_USUAL = {"search": {"method": "steady", "saturate": True}}
_USUAL_OF_IMAGES = {
    "engine": {"framework": "sglang-diffusion"},
    "workload": {"image_size": "1024x1024", "conc": 1},
    "objective": {"metric": IMAGES.throughput},
}
_OF_IMAGES = {"workload": "steps images_per_request"}
_OF_TOKENS = {
    "workload": "isl osl range_ratio prefix_len goodput dataset_path",
    "model": "tokenizer draft_model draft_acceptance max_model_len quantize",
    "search": "quality min_agreement_pct",
}
_OF_ANY_WORK = ("request_throughput", "error_rate", "avg_power_w")
_FLAGS = "the command line"
_NODE_GPUS = 8
_ALLOWED_ENV = re.compile(
    r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES|(VLLM|SGLANG|ATOM|AITER|NCCL|RCCL|HSA|OMP|GGML|PYTORCH)_\w+"
)
_LOADS_CODE = re.compile(r"PLUGIN|MODULE|PACKAGE|_LIB|_SO_|PATH|_DIR|FILE|_CLS|REMOTE|INSECURE|_NET$")
_WRITTEN_ORDER = (
    "name",
    "config_key",
    "engine",
    "model",
    "hardware",
    "workload",
    "slo",
    "objective",
    "budget",
    "search",
)
_FILES = (("model", "path"), ("model", "tokenizer"), ("model", "draft_model"), ("workload", "dataset_path"))


def checked_flags(overrides: Json) -> Document:
    flags = Document(_FLAGS, merged(_DEFAULT_OBJECTIVE, overrides), None)
    if faults := _written_faults(flags):
        raise UsageError("\n".join(fault.message for fault in faults))
    return flags


def _written_faults(document: Document) -> list[Fault]:
    """A session stores its task, so a task may hold no secret."""
    return secret_faults(document, form_faults(document, "tune") or list(_nan_faults(document, document.data)))


def _nan_faults(document: Document, data: Json) -> Iterator[Fault]:
    """NaN passes every bound of a schema, and would pass every SLO."""
    for location, value in leaves(data):
        if isinstance(value, float) and math.isnan(value):
            name = next(step for step in reversed(location) if isinstance(step, str))
            yield document.fault(location, f"{name} is not a number; give one")


def _read_data(path: Path | None, overrides: Json) -> tuple[Json, Document]:
    """The task as it was written, with the flags on top. Paths in a file are relative to that file."""
    flags = checked_flags(overrides)
    if path is None:
        return _anchored(overrides, Path()), flags
    document = read_yaml(path, defer_faults=True)
    if "objective" in overrides and isinstance(document.data, dict):  # the flag may supply what a file must have
        document.data.update(merged(document.data, {"objective": overrides["objective"]}))
    refuse(_written_faults(document))
    data = merged(_anchored(document.data, path.parent), _anchored(overrides, Path()))
    if "conc" in overrides.get("workload", {}) and "conc_sweep_concs" not in overrides["workload"]:
        data["workload"].pop("conc_sweep_concs", None)
    return data, document


def _anchored(data: Json, folder: Path) -> Json:
    def absolute(text: str) -> str:
        return str((folder / Path(text).expanduser()).absolute())

    data = merged({}, data)
    for group, name in _FILES:  # these may be a Hub id instead
        text = data.get(group, {}).get(name)
        if text and (text.startswith((".", "~")) or text.endswith(".gguf") or Path(absolute(text[:200])).exists()):
            data = merged(data, {group: {name: absolute(text)}})
    search = data.get("search", {})
    if "history" in search:
        data = merged(data, {"search": {"history": absolute(search["history"])}})
    if "quality" in search:
        data = merged(data, {"search": {"quality": {"set": absolute(search["quality"]["set"])}}})
    if "files" in data.get("kernel", {}):
        data = merged(data, {"kernel": {"files": list(map(absolute, data["kernel"]["files"]))}})
    return data | ({"output_dir": absolute(data["output_dir"])} if "output_dir" in data else {})


def read_task(path: Path | None, overrides: Json, repository: Repository) -> tuple[TuneTask, Point]:
    data, document = _read_data(path, overrides)
    points = _config_points(data, repository) if "config_key" in data else []
    data = merged(_data_of(points, data), data) if points else data
    if "path" not in data.get("model", {}):
        raise UsageError("name the model with --model or model.path, or start from a config with --config-key")
    stem = Path(data["model"]["path"]).name.removesuffix(".gguf")
    name = re.sub(r"[^a-z0-9.]+", "-", stem.lower()).strip("-.") or "model"
    labels = {"model_class": name, "precision": precision_in(stem) or Model.precision}
    data = merged({"name": name, "model": labels, "hardware": {"gpu_type": None}}, data)
    data["hardware"]["gpu_type"] = data["hardware"]["gpu_type"] or _detected_gpu()
    of_images = "image_size" in _group(data, "workload") or _group(data, "engine").get("framework") in Images.engines
    task = from_plain(merged(_USUAL_OF_IMAGES if of_images else _USUAL | _DEFAULT_OBJECTIVE, data), TuneTask)
    _refuse_unsupported(task, bool(points) and isinstance(points[0].deployment.topology, MultiNode))
    faults = [*_faults(task), *_faults_of_work(task, data)]
    if of_flags := [message for location, message in faults if path is None or _has(overrides, location)]:
        raise UsageError("\n".join(of_flags))
    refuse(document.fault(location, message) for location, message in faults)
    point = _point_of(task, points[0] if points else None)
    if task.workload.dataset_path:
        load = LoadSettings(tokenizer=task.model.tokenizer)
        isl, osl = survey_of(PlannedPoint(point, load, ""), None, repository).mean_lengths
        task = replace(task, workload=replace(task.workload, isl=isl, osl=osl))
    return task, point


def _has(data: Json, location: Location) -> bool:
    group, name = location[0], location[-1]
    return name in _group(data, str(group))


def write_task(path: Path, overrides: Json, repository: Repository) -> None:
    """What was asked, with the defaults that people most often change written out.

    A detected GPU type is not among them, since a task is often written on another machine than it runs on.
    """
    if path.exists() or path.is_symlink():
        raise InfersweepError(f"{path} exists; edit it, or name another file")
    data, plain = _read_data(None, overrides)[0], to_plain(read_task(None, overrides, repository)[0])
    shown = {
        "search": ["deployment_mode"],
        "objective": ["metric", "min_improvement_pct"],
        "budget": ["trials", "max_hours"],
    }
    if "config_key" not in data:
        load = "conc_sweep_concs" if plain["workload"]["conc_sweep_concs"] else "conc"
        lengths = [] if plain["workload"]["dataset_path"] else ["isl", "osl"]
        lengths = ["image_size", "steps"] if plain["workload"]["image_size"] else lengths
        shown |= {"engine": ["framework"], "hardware": ["tp"], "workload": [*lengths, load]}
    defaults = {group: {name: plain[group][name] for name in names} for group, names in shown.items()}
    whole = merged({"name": plain["name"], "slo": {}, **defaults}, data)
    text = yaml.safe_dump({name: whole[name] for name in _WRITTEN_ORDER if name in whole}, sort_keys=False)
    write_atomic(path, f"# A tuning task. An SLO is a hard limit, such as `p99_ttft_ms: 2000`.\n{text}")


def _detected_gpu() -> str:
    if not (gpus := detect()) or not gpus.devices:
        return "cpu"
    known = find_gpu(gpus.devices[0].name)
    return known.name if known else re.sub(r"[^a-z0-9]", "", gpus.devices[0].name.lower())


def _config_points(data: Json, repository: Repository) -> list[Point]:
    """The ladder of the config's first search-space entry that has the lengths and the layout asked for."""
    key = data["config_key"]
    if not repository.master_files:
        raise UsageError(f'"{key}" is a config key, but there is no configs/*-master.yaml here; run in its repository')
    selection = Selection(
        tuple(repository.master_files),
        repository.runners_file,
        (FIXED, Images.scenario),
        evals=Evals.NONE,
        config_keys=(key,),
    )
    points = points_of(expand(selection))
    if len(keys := {point.config_key for point in points}) != 1:
        raise UsageError(
            f'"{key}" names {len(keys)} configs with fixed-seq-len or images rows, and a task needs exactly one'
        )

    def likeness(point: Point) -> int:
        own = _data_of([point], {})
        return sum(own[group].get(name) == value for group in own for name, value in _group(data, group).items())

    first = max(points, key=likeness)
    return [point for point in points if (point.deployment, point.workload) == (first.deployment, first.workload)]


def _group(data: Json, name: str) -> Mapping[str, Any]:
    return data[name] if isinstance(data.get(name), dict) else {}


def _data_of(ladder: list[Point], asked: Json) -> Json:
    point = ladder[0]
    what, topology = point.deployment, point.deployment.topology
    sizes = topology.roles[0].parallelism
    nodes = max(2, math.ceil(what.gpus / _NODE_GPUS)) if isinstance(topology, MultiNode) else 1
    workload: Json = {**vars(point.workload), "conc": max(each.conc for each in ladder)}
    if "size" in workload:
        workload["image_size"] = workload.pop("size")
    if asked.get("slo") and "conc" not in _group(asked, "workload"):
        workload["conc_sweep_concs"] = [each.conc for each in ladder]
    return {
        "engine": {"framework": what.framework, "image": what.image, "nodes": nodes},
        "model": {"path": what.model, "model_class": what.model_prefix, "precision": what.precision},
        "hardware": {"gpu_type": point.runner, "tp": sizes.tp, "ep": sizes.ep, **sizes.diffusion_sizes},
        "workload": workload,
    }


def _point_of(task: TuneTask, config: Point | None) -> Point:
    model, ladder, tp, ep = task.model, task.workload.ladder, task.hardware.tp, task.hardware.ep
    prefix, path = model.model_class or task.name, task.workload.dataset_path
    workload = task.workload.images or (
        Dataset(path, context_len=model.max_model_len) if path else FixedLength(task.workload.isl, task.workload.osl)
    )
    what = config.deployment if config else Deployment("", "", "", "", "", Parallelism())
    topology = what.topology
    if isinstance(topology, Parallelism):
        topology = replace(topology, tp=tp, ep=ep, **{name: getattr(task.hardware, name) for name in DIFFUSION_SIZES})
    elif (topology.prefill.parallelism.tp, topology.prefill.parallelism.ep) != (tp, ep):
        raise UsageError(f"{task.config_key} has no multi-node entry with that tp and ep; add one to the config")
    what = replace(what, image=task.engine.image, framework=task.engine.framework, topology=topology)
    what = replace(what, model=model.path, model_prefix=prefix, precision=model.precision)
    top = max(ladder[-1], config.max_conc if config else 0)
    runner, key = task.hardware.gpu_type or "cpu", config.config_key if config else ""
    return Point(what, workload, ladder[-1], runner, top, f"{prefix}_{workload}", key)


def _refuse_unsupported(task: TuneTask, multi_node_config: bool) -> None:
    engine = task.engine
    if engine.framework == "atom" and engine.nodes > 1:
        raise UsageError("atom serves on one node only; leave out --nodes")
    if engine.nodes > 1 and not multi_node_config and not engine.external_url:
        raise UsageError("on several nodes, start from a multi-node config with --config-key, or set external_url")
    if task.scope.production:
        raise UsageError("scope.production is refused: tuning loads and restarts servers, so use a private copy")


def _faults(task: TuneTask) -> Iterator[tuple[Location, str]]:
    objective, workload, search = task.objective, task.workload, task.search
    natural = "maximize" if BY_COLUMN[objective.metric].higher_is_better else "minimize"
    if objective.direction not in (None, natural):
        yield ("objective", "direction"), f"to {objective.direction} {objective.metric} finds the worst; say {natural}"
    if workload.dataset_path and (search.backend == "projection" or workload.prefix_len or workload.range_ratio):
        yield ("workload", "dataset_path"), "a data set has its own lengths and prefixes, and cannot be projected"
    if (
        not workload.dataset_path
        and (limit := task.model.max_model_len)
        and limit < (needed := workload.isl + workload.osl + (workload.prefix_len or 0))
    ):
        yield ("model", "max_model_len"), f"max_model_len {limit} is below the {needed} tokens of a request; raise it"
    if {"goodput_per_gpu", "request_goodput"} & {objective.metric, *task.slo} and not workload.goodput:
        yield ("workload",), "goodput needs the limits of a good request, such as `workload.goodput: {ttft_ms: 500}`"
    yield from _lacks(task)
    if task.engine.external_url and (task.model.quantize or task.scope.profile in ("nsys", "torch") or search.values):
        yield ("engine", "external_url"), "an external server cannot be quantised, profiled or given other flags"
    if task.repetitions < LEAST_REPEATS and not (task.unconstrained and task.repetitions == 1):
        yield ("search", "repetitions"), "a confirmation needs at least 3 repetitions; offline without SLOs, 1 will do"
    if task.budget.trials < (least := task.least_trials) and task.mode == "execute":
        yield ("budget", "trials"), f"a baseline, one candidate and its confirmation take {least} trials; allow more"
    if task.hardware.tp % task.hardware.ep and not task.config_key:
        yield ("hardware", "ep"), f"ep {task.hardware.ep} does not divide tp {task.hardware.tp}; change one of them"
    yield from _name_faults(task)


def _faults_of_work(task: TuneTask, data: Json) -> Iterator[tuple[Location, str]]:
    """Refuse, of tokens, what only images have, and the reverse."""
    work = task.workload.work
    for location, name in {("objective", "metric"): task.objective.metric, **{("slo", x): x for x in task.slo}}.items():
        is_shared = name in _OF_ANY_WORK or TASK_METRICS[name].quantity == "e2el"
        if not is_shared and (name in (IMAGES.throughput, IMAGES.energy)) != (work is IMAGES):
            yield location, f"{name} is not measured of {work.noun}s; take one such as {work.throughput} or p99_e2el_ms"
    for group, names in (_OF_TOKENS if work is IMAGES else _OF_IMAGES).items():
        for name in (name for name in names.split() if name in _group(data, group)):
            yield (group, name), f"{group}.{name} has no effect on {work.noun}s; remove it"
    if work is IMAGES and (task.search.method, task.search.backend) != ("classic", "measure"):
        yield ("search",), "images have neither a steady method nor a projection; remove search.method and backend"


def _lacks(task: TuneTask) -> Iterator[tuple[Location, str]]:
    if task.model.quantize and not task.search.quality:
        yield ("model", "quantize"), "quantize needs a quality gate; name a set in search.quality.set"
    if COST in task.slo and not task.hardware.gpu_hour_price:
        yield ("slo", COST), "a limit on the cost needs a price; give `hardware.gpu_hour_price`, or --price"


def _name_faults(task: TuneTask) -> Iterator[tuple[Location, str]]:
    if task.engine.external_url:
        try:
            ServerUrl.parse(task.engine.external_url, "the external URL")
        except UsageError as error:
            yield ("engine", "external_url"), str(error)
    if (other := task.hardware.compare_against_gpu) and not find_gpu(other):
        yield ("hardware", "compare_against_gpu"), f'no GPU "{other}"; {suggestion(other, CATALOGUE)}'
    for name in task.env:
        if not _ALLOWED_ENV.fullmatch(name) or _LOADS_CODE.search(name) or is_secret(name):
            yield ("env", name), f"a task may not set {name}; export it yourself, or put it in a recipe"
