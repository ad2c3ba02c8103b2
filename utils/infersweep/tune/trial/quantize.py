"""The quantisation prelude: once, before the baseline, and only behind the quality gate."""

from dataclasses import dataclass

from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.tune.search.baseline import measure_anew
from infersweep.tune.search.scheduler import TrialScheduler
from infersweep.tune.search.space import QUANTIZE, Setting
from infersweep.tune.search.trials import Stage, TrialResult, TrialSpec
from infersweep.tune.task import Quantize
from infersweep.tune.trial.planner import TrialPlanner, words


@dataclass(frozen=True)
class Prelude:
    setting: Setting  # where the baseline starts: empty where the quantised model was refused
    original: TrialResult | None = None
    note: str | None = None


def quantize_argv(planner: TrialPlanner, wanted: Quantize, target: str) -> list[str] | None:
    """None for an engine that quantises as it loads."""
    how = planner.tuning["quantize"]
    if "command" not in how:
        return None
    excluded = [word for layer in wanted.exclude for word in words(how["exclude"], {"layer": layer})]
    return words(
        how["command"], {"weights": planner.weights, "target": target, "scheme": wanted.scheme, "excluded": excluded}
    )


def _convert(planner: TrialPlanner, wanted: Quantize) -> None:
    target = planner.quantized_weights
    unfinished = target.with_stem("unfinished")
    if target.exists() or not (argv := quantize_argv(planner, wanted, str(unfinished))):
        return
    target.parent.mkdir(exist_ok=True)
    with Child(argv, target.with_name("quantize.log")) as child:
        if child.wait(planner.task.budget.max_hours * 3600) != 0:
            raise InfersweepError(f"{argv[0]} {child.exit_summary()}")
    unfinished.rename(target)


def run_prelude(planner: TrialPlanner, scheduler: TrialScheduler) -> Prelude:
    if not (wanted := planner.task.model.quantize):
        return Prelude({})
    _convert(planner, wanted)
    waves, setting = planner.task.search.min_waves, Setting({QUANTIZE: wanted.scheme})
    original = measure_anew(scheduler, Stage.QUANTIZE, TrialSpec({}, waves, quality=True))
    scheduler.progress(Stage.QUANTIZE, 1, 2, original)
    quantized = scheduler.measure(Stage.QUANTIZE, TrialSpec(setting, waves, quality=True))
    scheduler.progress(Stage.QUANTIZE, 2, 2, quantized)
    before, after = original.measured, quantized.measured
    fault = scheduler.goal.defect(after, before) if before.quality else "the original model fails the whole quality set"
    if fault:
        return Prelude({}, note=f"{wanted.scheme} was refused, and the original model tuned: {fault}")
    note = f"{wanted.scheme} passed the quality gate with {after.quality:.0%} right, against {before.quality:.0%}"
    return Prelude(setting, before, f"{note}, and is the baseline")
