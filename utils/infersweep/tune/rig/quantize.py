"""The quantisation prelude: once, before the baseline, and only behind the quality gate."""

from dataclasses import dataclass

from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.tune.rig.subject import Subject, words
from infersweep.tune.search.baseline import measure_anew
from infersweep.tune.search.lab import Lab
from infersweep.tune.search.space import QUANTIZE, Setting
from infersweep.tune.search.trials import Order, Stage, TrialResult
from infersweep.tune.task import Quantize


@dataclass(frozen=True)
class Prelude:
    setting: Setting  # where the baseline starts: empty where the quantised model was refused
    original: TrialResult | None = None
    note: str | None = None


def quantize_argv(subject: Subject, wanted: Quantize, target: str) -> list[str] | None:
    """None for an engine that quantises as it loads."""
    how = subject.tuning["quantize"]
    if "command" not in how:
        return None
    excluded = [word for layer in wanted.exclude for word in words(how["exclude"], {"layer": layer})]
    return words(
        how["command"], {"weights": subject.weights, "target": target, "scheme": wanted.scheme, "excluded": excluded}
    )


def _convert(subject: Subject, wanted: Quantize) -> None:
    target = subject.quantized_weights
    unfinished = target.with_stem("unfinished")
    if target.exists() or not (argv := quantize_argv(subject, wanted, str(unfinished))):
        return
    target.parent.mkdir(exist_ok=True)
    with Child(argv, target.with_name("quantize.log")) as child:
        if child.wait(subject.task.budget.max_hours * 3600) != 0:
            raise InfersweepError(f"{argv[0]} {child.obituary()}")
    unfinished.rename(target)


def run_prelude(subject: Subject, lab: Lab) -> Prelude:
    if not (wanted := subject.task.model.quantize):
        return Prelude({})
    _convert(subject, wanted)
    waves, setting = subject.task.search.min_waves, Setting({QUANTIZE: wanted.scheme})
    original = measure_anew(lab, Stage.QUANTIZE, Order({}, waves, quality=True))
    lab.progress(Stage.QUANTIZE, 1, 2, original)
    quantized = lab.measure(Stage.QUANTIZE, Order(setting, waves, quality=True))
    lab.progress(Stage.QUANTIZE, 2, 2, quantized)
    before, after = original.measured, quantized.measured
    fault = lab.goal.defect(after, before) if before.quality else "the original model fails the whole quality set"
    if fault:
        return Prelude({}, note=f"{wanted.scheme} was refused, and the original model tuned: {fault}")
    note = f"{wanted.scheme} passed the quality gate with {after.quality:.0%} right, against {before.quality:.0%}"
    return Prelude(setting, before, f"{note}, and is the baseline")
