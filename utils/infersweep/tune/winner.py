"""A confirmed winner as the files of a pull request. Together they are a small sweep repository."""

from dataclasses import replace

from infersweep.core.files import read_text
from infersweep.core.point import DIFFUSION_SIZES, Parallelism, Point, hardware_of
from infersweep.core.workloads import FixedLength
from infersweep.formats.fields import Json
from infersweep.formats.matrix_row import points_of
from infersweep.plan.changelog_edits import entry_text
from infersweep.plan.config_writing import as_yaml, config_of
from infersweep.plan.configs import masters_in
from infersweep.plan.matrix import expand_configs
from infersweep.plan.selection import Evals, Selection
from infersweep.tune.patches.patch import written_out
from infersweep.tune.search.contest import Gain
from infersweep.tune.search.space import Setting, spell
from infersweep.tune.trial.planner import TrialPlanner

_UNREVIEWED = "A program may have proposed this, and nobody has reviewed it. Read it and its files before you run it."
CLAIM = "Tuned"  # the word that a winner's claim starts with


def _match(point: Point) -> Json:
    what = point.deployment
    layout = what.topology
    sizes = (
        {"tp": layout.tp, "ep": layout.ep, "dp-attention": layout.dp_attention}
        if isinstance(layout, Parallelism)
        else {}
    )
    return {
        "config-key": point.config_key,
        "model-prefix": what.model_prefix,
        "precision": what.precision,
        "hardware": hardware_of(point.runner),
        "framework": what.framework,
        "spec-decoding": what.spec_decoding,
        **(vars(point.workload) if isinstance(point.workload, FixedLength) else {"scenario": point.workload.scenario}),
        **sizes,
    }


def _when(point: Point) -> str:
    """What `match` has no key for."""
    sizes = point.deployment.topology.roles[0].parallelism
    stated = {"conc": point.conc, **({"pp": sizes.pp} if sizes.pp > 1 else {})}
    if own := point.workload.variables:
        stated |= own | {name: getattr(sizes, name) for name in DIFFUSION_SIZES}
    return "{{ " + " and ".join(f"{name} == {value}" for name, value in stated.items()) + " }}"


def _narrowed(recipe: Json, where: Json) -> Json:
    """A patch's own conditions, and those that were confirmed."""
    conditions = [each["when"].strip()[2:-2].strip() for each in (recipe, where) if "when" in each]
    when = " and ".join(f"({each})" for each in conditions) if len(conditions) > 1 else conditions[0]
    return {"match": recipe.get("match", {}) | where["match"], "when": f"{{{{ {when} }}}}"}


def files_folder(planner: TrialPlanner, role: str = "server") -> str:
    """Where in `winner/` the files are that a server reads."""
    return f"launch/{planner.task.name}{f'-{role}' * (role != 'server')}"


def _existing_config(planner: TrialPlanner, point: Point) -> Json | None:
    """The config that the task started from, if it has the winner's point or has several nodes."""
    if not point.config_key:
        return None
    masters = masters_in(planner.repository)
    config = masters.configs[point.config_key]
    points = points_of(expand_configs(masters, [config], Selection(evals=Evals.NONE)))
    wanted = point.deployment, point.workload, point.conc
    has_it = any((each.deployment, each.workload, each.conc) == wanted for each in points)
    return config.fields if has_it or config.fields["multinode"] else None


def winner_files(planner: TrialPlanner, setting: Setting, gain: Gain) -> dict[str, str]:
    point, task, runners = planner.point_for(setting), planner.task, planner.repository.runners_file
    what = point.deployment
    if not (config := _existing_config(planner, point)):
        config = config_of([replace(point, conc=conc) for conc in {*task.workload.ladder, point.conc}])
        key = f"{what.model_prefix}-{what.precision}-{hardware_of(point.runner)}-{what.framework}-tuned"
        point = replace(point, config_key=key)
    claim = (
        f"{CLAIM} {point.workload} at conc {point.conc} with {spell(setting)}: {task.objective.metric} "
        f"{gain.median:+.1f}% (95% interval {gain.low:+.1f}% to {gain.high:+.1f}%)"
    )
    where = {"match": _match(point), "when": _when(point)}
    recipe = where | planner.recipe(setting)
    if task.model.tokenizer and point.config_key != task.config_key:
        recipe["load"] = {"tokenizer": task.model.tokenizer}
    labels = {"labels": {point.runner: [f"{hardware_of(point.runner)}_0"]}}
    patch, patch_files = written_out(planner.patch_of(setting), files_folder(planner))
    recipes = [recipe] * (recipe != where) + [where | each | _narrowed(each, where) for each in patch]
    servers, warning = planner.servers(setting), f"# {_UNREVIEWED}\n" * planner.isolated
    return {
        f"benchmarks/{task.name}-tuned.yaml": f"# {claim}.\n{warning}{as_yaml(recipes if patch else recipe)}",
        **{f"{files_folder(planner, each.role)}/{name}": text for each in servers for name, text in each.files.items()},
        **patch_files,
        "perf-changelog.yaml": entry_text({"config-keys": [point.config_key], "description": [claim]}),
        "configs/tuned-master.yaml": as_yaml({point.config_key: config}),
        "configs/runners.yaml": read_text(runners) if task.config_key else as_yaml(labels),
    }
