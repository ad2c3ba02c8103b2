"""From a task and a setting to what a sweep would launch."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from infersweep.core.errors import InfersweepError
from infersweep.core.files import cache_dir
from infersweep.core.job import Job
from infersweep.core.launch import Server, blank
from infersweep.core.load import LoadSettings
from infersweep.core.point import DIFFUSION_SIZES, Parallelism, Point
from infersweep.core.repository import Repository
from infersweep.core.stored import digest
from infersweep.engines.catalog import Catalog, Rendered
from infersweep.engines.engine import Engine
from infersweep.engines.layers import as_text, merged, without_nulls
from infersweep.engines.recipes import Recipe
from infersweep.engines.templates import literal, render, typed
from infersweep.engines.variables import point_variables
from infersweep.formats.fields import Json
from infersweep.plan.jobs import plan_jobs
from infersweep.tune.search.goal import TASK_METRICS
from infersweep.tune.search.space import OPTION, PATCH, POINT_PARAMETERS, QUANTIZE, Setting, Value
from infersweep.tune.search.trials import ANSWERS, TrialSpec
from infersweep.tune.task import Quantize, TuneTask

VISIBILITY = re.compile(r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES")
OFFLINE = {"HF_HUB_OFFLINE": "1"}
QUANTIZED = "quantized"  # in a session's folder


def words(templates: list[str], variables: Json) -> list[str]:
    """A command of the engine file. A template may give several words as a list, or none by being false."""
    rendered = (word if isinstance(word, list) else [word] for word in render(templates, variables))
    return [as_text(word) for several in rendered for word in several if word is not False and word is not None]


def quantize_variables(wanted: Quantize) -> Json:
    return {"scheme": wanted.scheme, "kv_dtype": wanted.kv_dtype, "excluded": list(wanted.exclude)}


def _as_recipe(name: str, value: Value) -> Json:
    if name.startswith("-"):
        return {"flags": {name: typed(value)}}
    if not name.startswith(OPTION):
        return {"env": {name: value}}
    nested: Any = {"true": True, "false": False}.get(str(value), typed(value))
    for key in reversed(name.split(".")):
        nested = {key: nested}
    return dict(nested)


def _latency_slos(task: TuneTask) -> dict[str, float]:
    return {name: limit for name, limit in task.slo.items() if TASK_METRICS[name].quantity}


@dataclass(frozen=True)
class TrialPlanner:
    """Turns a setting into an ordinary point and recipe, and those into a job."""

    task: TuneTask
    point: Point  # the baseline's
    repository: Repository
    fleet: str | None = None
    folder: Path = Path()  # the session's
    patches: dict[str, list[Json]] = field(default_factory=dict)  # the recipes of each, by its name
    isolated: bool = False  # its servers may run unreviewed code

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog.load(self.repository)

    @cached_property
    def tuning(self) -> Json:
        """The engine file's `tuning` section. An external server's flags are not ours to change."""
        if self.task.engine.external_url:
            return {}
        return self.engine.tuning

    @property
    def engine(self) -> Engine:
        return self.catalog.engine(self.point.deployment.framework)

    @cached_property
    def weights(self) -> str:
        return str(self.recipe_variables({})["weights"]).replace(blank("CACHE"), str(cache_dir()))

    @property
    def quantized_weights(self) -> Path:
        return self.folder.absolute() / QUANTIZED / f"model{self.tuning['quantize'].get('suffix', '')}"

    def point_for(self, setting: Setting) -> Point:
        what = self.point.deployment
        if isinstance(sizes := what.topology, Parallelism):
            tp = int(setting.get("tp", sizes.tp))
            ep = int(setting.get("ep", tp if sizes.ep == sizes.tp > 1 else sizes.ep))
            pp, dp_attention = int(setting.get("pp", sizes.pp)), bool(setting.get("dp-attn", sizes.dp_attention))
            more: dict[str, Any] = {name: int(setting[name]) for name in DIFFUSION_SIZES if name in setting}
            what = replace(what, topology=replace(sizes, tp=tp, ep=ep, pp=pp, dp_attention=dp_attention, **more))
        what = replace(what, spec_decoding=str(setting.get("spec-decoding", what.spec_decoding)))
        what = replace(what, precision=str(setting.get(QUANTIZE, what.precision)).lower())
        conc = int(setting.get("conc", self.point.conc))
        return replace(self.point, deployment=what, conc=conc, max_conc=max(conc, self.point.max_conc))

    def recipe_variables(self, setting: Setting) -> Json:
        catalog = self.catalog.with_recipes([Recipe.of({"vars": self._vars(setting)}, "the task")])
        engine = catalog.engines.get(self.point.deployment.framework)
        return catalog.resolve(engine, point_variables(self.point_for(setting)))[1]

    def _vars(self, setting: Setting) -> Json:
        model, workload = self.task.model, self.task.workload
        with_prefix = workload.prefix_len and f"{{{{ max_model_len + {workload.prefix_len} }}}}"
        converted = QUANTIZE in setting and "command" in self.tuning["quantize"]
        return without_nulls(
            {
                "max_model_len": model.max_model_len or with_prefix or None,
                "draft_model": literal(model.draft_model),
                "draft_tokens": int(setting["draft-tokens"]) if "draft-tokens" in setting else None,
                "weights": literal(str(self.quantized_weights)) if converted else None,
            }
        )

    def recipe(self, setting: Setting) -> Json:
        """What a sweep needs in order to launch this setting, besides its patch."""
        own = {name: value for name, value in self.task.env.items() if not VISIBILITY.fullmatch(name)}
        recipe: Json = {"vars": self._vars(setting), "flags": {}, "env": own}
        if QUANTIZE in setting and (wanted := self.task.model.quantize):
            how = self.tuning["quantize"]
            flags = how.get("flags", {}) | (how.get("kv-flags", {}) if wanted.kv_dtype else {})
            sections = render({"flags": flags, "env": how.get("env", {})}, quantize_variables(wanted))
            recipe = merged(recipe, without_nulls(sections))
        for name, value in sorted(setting.items()):
            if name not in (*POINT_PARAMETERS, QUANTIZE, PATCH):
                recipe = merged(recipe, _as_recipe(name, value))
        return {name: section for name, section in recipe.items() if section}

    def patch_of(self, setting: Setting) -> list[Json]:
        return self.patches[str(setting[PATCH])] if PATCH in setting else []

    def forces_acceptance(self, order: TrialSpec) -> bool:
        speculates = self.point_for(order.setting).deployment.spec_decoding != "none"
        return bool(self.task.model.draft_acceptance and speculates and order.series != ANSWERS)

    def _speculation_recipe(self, order: TrialSpec) -> Json:
        """Speculation turns the chat template on, which would give a candidate other prompts than the baseline."""
        recipe: Json = {}
        if (rate := self.task.model.draft_acceptance) and self.forces_acceptance(order):
            depth = int(self.recipe_variables(order.setting)["draft_tokens"])
            recipe["vars"] = {"acceptance_length": round(sum(rate**place for place in range(depth + 1)), 3)}
        if "spec-decoding" in order.setting and (rate or self.task.workload.dataset_path):
            recipe["load"] = {"chat-template": self.rendered({}).load.chat_template}
        return recipe

    def _measuring_recipe(self, order: TrialSpec) -> Json:
        """What only a trial needs. Each series and repeat has prompts of its own."""
        task, workload = self.task, self.task.workload
        load = {
            "requests-per-conc": order.waves,
            "min-requests": 1,
            "warmups-per-conc": task.search.warmup_waves,
            "seed": int(digest([order.series, order.repeat])[:6], 16),
            "tokenizer": literal(task.model.tokenizer),
            "range-ratio": workload.range_ratio,
            "request-rate": workload.request_rate,
            "burstiness": workload.burstiness,
            "prefix-len": workload.prefix_len,
            "goodput": {name.removesuffix("_ms"): limit for name, limit in workload.goodput.items()} or None,
        }
        load["method"] = task.search.method
        if task.search.method == "steady":  # the task's window is the least, and the opening wave comes on top
            most = max(LoadSettings.requests_per_conc, 2 * order.waves + 1)
            load |= {"min-waves": order.waves, "requests-per-conc": most, "slo": _latency_slos(task) or None}
        asked = {"revision": literal(task.model.revision), "download": task.scope.download}
        recipe = {
            "load": load,
            "flags": render(self.tuning.get("flags", {}), asked),
            "env": {} if task.scope.download else OFFLINE,
            "prefix-cache": True if workload.prefix_len else None,
        }
        return without_nulls(recipe)

    def _recipes(self, order: TrialSpec, extra: Json | None = None) -> list[Recipe]:
        own = merged(merged(self._measuring_recipe(order), self._speculation_recipe(order)), self.recipe(order.setting))
        patch = [Recipe.of(each, "the patch") for each in self.patch_of(order.setting)]
        return [Recipe.of(merged(own, extra or {}), "the tuning task"), *patch]

    def jobs(self, order: TrialSpec, extra: Json | None = None) -> tuple[Job, ...]:
        """A trial's job; several where a recipe sizes the server by the concurrency of a ladder's rung."""
        points = [self.point_for(order.setting | {"conc": str(conc)}) for conc in order.ladder] or [
            self.point_for(order.setting)
        ]
        external = bool(self.task.engine.external_url)
        return plan_jobs(
            points, self.repository, extra_recipes=self._recipes(order, extra), fleet=self.fleet, endpoint=external
        )

    def job(self, order: TrialSpec | None = None, extra: Json | None = None) -> Job:
        """The first job of a trial; by default the baseline's."""
        return self.jobs(order or TrialSpec({}, self.task.search.min_waves), extra)[0]

    def rendered(self, setting: Setting) -> Rendered:
        """A setting's launch as it would be deployed, with no acceptance forced. It is far quicker than a job."""
        recipes = self._recipes(TrialSpec(setting, 1, series=ANSWERS))
        return self.catalog.with_recipes(recipes).render(self.point_for(setting))

    def servers(self, setting: Setting) -> list[Server]:
        """As a person would start them on this host. An external server has none."""
        if self.task.engine.external_url:
            return []
        rendered = self.rendered(setting)
        if rendered.launch is None:
            raise InfersweepError(rendered.reason or "there is no launch")
        blanks = {"CACHE": str(cache_dir()), "HOST": "127.0.0.1", "PORT": "8000"}
        return [server.filled(blanks) for server in rendered.launch.servers]
