"""Whole settings that are compared before any single parameter. Each is only a candidate."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from infersweep.core.errors import InfersweepError
from infersweep.core.point import Point, hardware_of
from infersweep.engines.layers import as_text
from infersweep.engines.templates import render
from infersweep.plan.configs import masters_in
from infersweep.tune.search.space import Setting, identity
from infersweep.tune.trial.discovery import Space
from infersweep.tune.trial.options import given_to
from infersweep.tune.trial.target import TuningTarget

_MAX_OF_A_SOURCE = 2


def _of_the_model_family(target: TuningTarget, baseline: Setting) -> Iterator[Setting]:
    variables = target.variables(baseline)
    for bundle in target.planner.tuning.get("bundles", ()):
        if render(bundle.get("when", True), variables):
            setting = render(bundle["setting"], variables).items()
            yield {name: value if isinstance(value, bool) else as_text(value) for name, value in setting}


def _on_other_hardware(target: TuningTarget, point: Point) -> Iterator[Point]:
    """The point as the repository's configs of this model have it, and on each GPU that a recipe names."""
    planner, what = target.planner, point.deployment
    configs = masters_in(planner.repository).configs if planner.repository.master_files else {}
    for key, config in configs.items():
        if (config.fields["model-prefix"], config.fields["framework"]) == (what.model_prefix, what.framework):
            yield replace(point, runner=config.fields["runner"], config_key=key)
    for recipe in planner.catalog.recipes:
        runners = [*recipe.wanted.get("hardware", ()), *recipe.wanted.get("runner", ())]
        yield from (replace(point, runner=runner, config_key="") for runner in runners)


def _of_other_hardware(target: TuningTarget, baseline: Setting) -> Iterator[Setting]:
    point = target.planner.point_for(baseline)
    others = [
        each for each in _on_other_hardware(target, point) if hardware_of(each.runner) != hardware_of(point.runner)
    ]
    for other in {(each.runner, each.config_key): each for each in others}.values():
        with suppress(InfersweepError):  # a recipe may be broken for a point that it was never meant for
            if launch := target.planner.catalog.render(other).launch:
                yield given_to(launch.servers)


def bundles(
    target: TuningTarget, baseline: Setting, space: Space, past_winners: Iterable[Setting] = ()
) -> list[Setting]:
    """Each is cut down to what may be tried here."""
    if target.task.engine.external_url:
        return []

    def applicable(settings: Iterable[Setting]) -> list[Setting]:
        return list({identity(part): part for part in map(space.applicable, settings) if part}.values())

    borrowed = (applicable(each)[:_MAX_OF_A_SOURCE] for each in (past_winners, _of_other_hardware(target, baseline)))
    return [*(each for source in borrowed for each in source), *applicable(_of_the_model_family(target, baseline))]
