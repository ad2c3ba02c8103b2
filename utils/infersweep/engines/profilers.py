"""Launching an engine so that its PyTorch profiler can be started. That costs nothing until it is."""

from typing import Any

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Plan
from infersweep.core.launch import TRACE_FOLDER
from infersweep.engines.catalog import Catalog
from infersweep.engines.engine import Engine
from infersweep.engines.recipes import Recipe

_SECTION = "torch-profile"


def profiling_recipe(engine: Engine) -> dict[str, Any]:
    if _SECTION not in engine.tuning:
        raise InfersweepError(f"{engine.name} cannot be profiled: its file has no `tuning.{_SECTION}`")
    return {"vars": {"trace_dir": f"{{{{ dir }}}}/{TRACE_FOLDER}"}, **engine.tuning[_SECTION]}


def profiling_recipes(catalog: Catalog) -> list[Recipe]:
    engines = (each for each in catalog.engines.values() if _SECTION in each.tuning)
    matches = {"kind": ["throughput", "agentic"]}
    return [
        Recipe.of({"match": {"framework": each.name, **matches}, **profiling_recipe(each)}, "--profile")
        for each in engines
    ]


def require_profilers(plan: Plan, catalog: Catalog) -> None:
    for job in (job for job in plan.jobs if not job.is_eval):
        if job.scripts or not job.launch:
            raise InfersweepError(f"{job.first} cannot be profiled, since infersweep does not launch it itself")
        profiling_recipe(catalog.engine(job.deployment.framework))
