"""From a task and a setting to what a sweep would launch."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.files import cache_dir
from infersweep.core.job import Job
from infersweep.core.launch import Server, blank
from infersweep.core.load import LoadSettings
from infersweep.core.metrics import BY_COLUMN
from infersweep.core.point import Parallelism, Point
from infersweep.core.repository import Repository
from infersweep.core.stored import digest
from infersweep.engines.catalog import Catalog
from infersweep.engines.layers import as_text, merged, without_nulls
from infersweep.engines.recipes import Recipe
from infersweep.engines.templates import literal, render, typed
from infersweep.engines.variables import point_variables
from infersweep.formats.fields import Json
from infersweep.plan.jobs import plan_jobs
from infersweep.tune.search.space import QUANTIZE, Setting
from infersweep.tune.search.trials import TrialSpec
from infersweep.tune.task import TuneTask

VISIBILITY = re.compile(r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES")
OFFLINE = {"HF_HUB_OFFLINE": "1"}
QUANTIZED = "quantized"  # in a session's folder


def words(templates: list[str], variables: Json) -> list[str]:
    """A command of the engine file. A template may give several words as a list, or none by being false."""
    rendered = (word if isinstance(word, list) else [word] for word in render(templates, variables))
    return [as_text(word) for several in rendered for word in several if word is not False and word is not None]


def _latency_slos(task: TuneTask) -> dict[str, float]:
    return {name: limit for name, limit in task.slo.items() if BY_COLUMN[name].quantity}


@dataclass(frozen=True)
class TrialPlanner:
    """Turns a setting into an ordinary point and recipe, and those into a job."""

    task: TuneTask
    point: Point  # the baseline's
    repository: Repository
    fleet: str | None = None
    folder: Path = Path()  # the session's

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog.load(self.repository)

    @cached_property
    def tuning(self) -> Json:
        """The engine file's `tuning` section. An external server's flags are not ours to change."""
        if self.task.engine.external_url:
            return {}
        return self.catalog.engine(self.point.deployment.framework).tuning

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
            what = replace(what, topology=replace(sizes, tp=tp, ep=ep))
        what = replace(what, spec_decoding=str(setting.get("spec-decoding", what.spec_decoding)))
        what = replace(what, precision=str(setting.get(QUANTIZE, what.precision)).lower())
        return replace(self.point, deployment=what, conc=int(setting.get("conc", self.point.conc)))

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
                "weights": literal(str(self.quantized_weights)) if converted else None,
            }
        )

    def recipe(self, setting: Setting) -> Json:
        """What a sweep needs in order to launch this setting."""
        flags = {name: typed(value) for name, value in sorted(setting.items()) if name.startswith("-")}
        if QUANTIZE in setting and (wanted := self.task.model.quantize):
            how = self.tuning["quantize"]
            templates = how.get("flags", {}) | (how.get("kv-flags", {}) if wanted.kv_dtype else {})
            flags = render(templates, {"scheme": wanted.scheme, "kv_dtype": wanted.kv_dtype}) | flags
        env = {name: value for name, value in self.task.env.items() if not VISIBILITY.fullmatch(name)}
        recipe = {"vars": self._vars(setting), "flags": flags, "env": env}
        return {name: section for name, section in recipe.items() if section}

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

    def job(self, order: TrialSpec | None = None, extra: Json | None = None) -> Job:
        """A trial's job; by default the baseline's."""
        order = order or TrialSpec({}, self.task.search.min_waves)
        recipe = merged(merged(self._measuring_recipe(order), self.recipe(order.setting)), extra or {})
        extra_recipes = [Recipe.of(recipe, "the tuning task")]
        point = self.point_for(order.setting)
        external = bool(self.task.engine.external_url)
        (job,) = plan_jobs([point], self.repository, extra_recipes=extra_recipes, fleet=self.fleet, endpoint=external)
        return job

    def servers(self, setting: Setting) -> list[Server]:
        """As a person would start them on this host. An external server has none."""
        if self.task.engine.external_url:
            return []
        job = self.job(TrialSpec(setting, 1))
        if job.launch is None:
            raise InfersweepError(job.reason or "there is no launch")
        blanks = {"CACHE": str(cache_dir()), "HOST": "127.0.0.1", "PORT": "8000"}
        return [server.filled(blanks) for server in job.launch.servers]
