"""Cross-validation that leaves out whole model-and-hardware pairs, and the interval widths that it yields."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from infersweep.projection.backtest import BacktestCase, HiddenPoint, figures_of, posed
from infersweep.projection.constants import Constants
from infersweep.projection.fitting.forests import with_forests
from infersweep.projection.fitting.priors import fit_priors, pair_of
from infersweep.projection.forecast import Forecast, forecast
from infersweep.projection.machines import Machines
from infersweep.projection.projector import backtest_keys, deviations, projection_of, tput_per_gpu
from infersweep.projection.types import Anchor

# A little over 80%, since the errors of one pair go together and there are few pairs.
_HELD_SHARE = 0.81
_MIN_POINTS, _MIN_PAIRS = 30, 2
# Their latencies include minutes of kernel compilation. They are scored, and nothing is fitted on them.
_UNSOUND_SOURCES = ("infx-ctx",)


@dataclass(frozen=True)
class LeftOut:
    """A forecast by constants that were fitted without its pair."""

    pair: str
    task: str
    truth: Anchor
    numbers: Forecast


def fit(anchors: Sequence[Anchor], trials: Sequence[BacktestCase], without: str = "") -> Constants:
    """All constants but the widths."""

    def usable(anchor: Anchor) -> bool:
        return pair_of(anchor.at.regime) != without and anchor.source not in _UNSOUND_SOURCES

    constants = fit_priors(list(filter(usable, anchors)))
    return with_forests(constants, [trial for trial in trials if usable(trial.shown[0])])


def _disguised(trial: BacktestCase, number: int) -> BacktestCase:
    """The trial as if its model, its GPU or both were unknown, by turns."""
    regime = trial.shown[0].at.regime
    regime = regime._replace(models=("unknown",)) if number % 3 != 0 else regime
    regime = regime._replace(gpu="unknown") if number % 3 != 1 else regime
    shown, hidden = (
        [a._replace(at=a.at._replace(regime=regime)) for a in side] for side in (trial.shown, trial.hidden)
    )
    return BacktestCase(trial.task, shown, hidden)


def leave_out(pair: str, trials: Sequence[BacktestCase], constants: Constants) -> list[LeftOut]:
    """The pair's trials, once as they are and once disguised."""
    own = [trial for trial in trials if pair_of(trial.shown[0].at.regime) == pair]
    own += [_disguised(trial, number) for number, trial in enumerate(own)]
    hidden = [(trial.task, anchor) for trial in own for anchor in trial.hidden]
    forecasts = forecast(*posed(own), Machines(), constants)
    return [LeftOut(pair, *truth, numbers) for truth, numbers in zip(hidden, forecasts, strict=True)]


def widths_of(left_out: Iterable[LeftOut]) -> dict[str, tuple[float, float, float]]:
    """For each kind of step that enough backtests cover, the misses' quantile in standard deviations."""
    misses, pairs = defaultdict(list), defaultdict(list)
    for each in left_out:
        numbers, measured = each.numbers, figures_of(each.truth)
        if (keys := backtest_keys(numbers)) and all(measured) and each.truth.source not in _UNSOUND_SOURCES:
            values = numbers.tpot_ms, numbers.ttft_ms, tput_per_gpu(numbers)
            miss = np.abs(np.log(np.divide(values, np.array(measured, dtype=float)))) / deviations(numbers)
            # Repeats are too rare among means to be told apart by their statistic.
            for key in keys if numbers.step.is_repeat else keys[:1]:
                misses[key].append(miss)
                pairs[key].append(each.pair)
    return {
        key: tuple(np.quantile(misses[key], _HELD_SHARE, axis=0).tolist())
        for key in misses
        if len(misses[key]) >= _MIN_POINTS and len(set(pairs[key])) >= _MIN_PAIRS
    }


def cross_validated(
    pair: str, left_out: Sequence[LeftOut], constants: Constants
) -> tuple[list[HiddenPoint], Constants]:
    """The pair's projections, with intervals that come from the other pairs alone."""
    constants = replace(constants, widths=widths_of(each for each in left_out if each.pair != pair))
    own = (each for each in left_out if each.pair == pair)
    return [HiddenPoint(each.task, each.truth, projection_of(each.numbers, constants)) for each in own], constants
