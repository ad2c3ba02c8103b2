"""Between the baseline and the search: profiling and diagnosis."""

from infersweep.core.errors import InputError
from infersweep.tune.rig.capture import trace_folder
from infersweep.tune.rig.diagnosis import diagnose
from infersweep.tune.rig.forecast import on_gpu
from infersweep.tune.rig.logs import missing_moe_configs
from infersweep.tune.rig.profiles import Profile, read_profile
from infersweep.tune.rig.subject import Subject
from infersweep.tune.search.baseline import Baseline
from infersweep.tune.search.lab import Lab
from infersweep.tune.search.trials import PROFILE, Order, Stage
from infersweep.tune.session import Findings, TuningFolder

_PROFILED_WAVES = 2


def _profile(subject: Subject, lab: Lab, baseline: Baseline, degraded: list[str]) -> Profile | None:
    """A boot of its own, since profiled latency must decide nothing."""
    if not subject.task.scope.profile:
        return None
    trial = lab.measure(Stage.PROFILE, Order(baseline.setting, min(baseline.waves, _PROFILED_WAVES), series=PROFILE))
    lab.progress(Stage.PROFILE, 0, 0, trial)
    try:
        if profile := read_profile(trace_folder(TuningFolder(subject.folder).trials_folder / trial.name)):
            return profile
        cause = str(trial.measured.failure or "it holds no GPU kernel")
    except InputError as error:
        cause = str(error)
    degraded.append(f"the profile is of no use, so the diagnosis rests on metrics and logs: {cause}")
    return None


def examine(subject: Subject, lab: Lab, baseline: Baseline, findings: Findings) -> None:
    """Add the profile, the diagnosis and the missing MoE configs."""
    point, run = subject.point_for(baseline.setting), baseline.runs[0]
    variables = subject.variables(baseline.setting)
    findings.profile = _profile(subject, lab, baseline, findings.degraded)
    expected = on_gpu(subject, baseline.setting, point.runner).estimates if variables["vendor"] else {}
    findings.diagnosis = diagnose(
        baseline.metrics, run.measured.signals, point.conc, findings.profile, expected.get("mean_tpot_ms")
    )
    folder = TuningFolder(subject.folder).trials_folder / run.name
    findings.moe_configs = missing_moe_configs(folder, subject.tuning.get("moe-tuner", {}), variables)
