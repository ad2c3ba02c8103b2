"""What a session's repeats of one setting show of its noise. A model fitted to few runs explains all of it away."""

from collections import defaultdict
from collections.abc import Sequence

from infersweep.tune.search.space import identity, spell
from infersweep.tune.search.trials import Stage, Trial

LEAST_REPEATS = 3  # a side, for a confirmation that shows its own noise
_DRIFT = 0.1  # between two runs of one setting; over three times what the usual noise gives
_COMPARABLE = (Stage.BASELINE, Stage.SCREEN, Stage.COMBINE, Stage.CONFIRM)


def repeats_in(trials: Sequence[Trial], metric: str, *, by_series: bool = False) -> list[list[Trial]]:
    """The sound runs of each setting, less the baseline's windows that came out short."""
    sound = [each for each in trials if metric in each.metrics and not each.measured.failure]
    waves = max((each.order.waves for each in sound if each.stage is Stage.BASELINE), default=0)
    groups = defaultdict(list)
    for trial in sound:
        if trial.stage in _COMPARABLE and trial.order.waves >= waves:
            groups[identity(trial.setting), by_series and trial.order.series].append(trial)
    return list(groups.values())


def drift_in(trials: Sequence[Trial], metric: str) -> str | None:
    """Two runs of one setting that show that the machine changed, so that no two single runs compare."""
    for runs in repeats_in(trials, metric):
        ranked = sorted(runs, key=lambda run: run.metrics[metric])
        if ranked[-1].metrics[metric] > (1 + _DRIFT) * ranked[0].metrics[metric]:
            ends = (
                f"{run.metrics[metric]:.4g} in trial {run.number}" for run in runs if run in (ranked[0], ranked[-1])
            )
            return f"the machine drifted: {spell(runs[0].setting)} measured {' and '.join(ends)}"
    return None
