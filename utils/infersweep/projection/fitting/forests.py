"""Fitting the trees that correct TPOT on steps of TP. On other steps they did not help in cross-validation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from infersweep.projection.backtest import NEXT_TP, BacktestCase, posed
from infersweep.projection.constants import LEAF, Constants, Forest
from infersweep.projection.fitting.priors import pair_of
from infersweep.projection.forecast import forecast
from infersweep.projection.machines import Machines
from infersweep.projection.roofline import Array
from infersweep.projection.steps import Step

_TASKS = {NEXT_TP: 1.0, "further TP": 0.3}  # and their weights
_LARGEST_MISS = 0.15  # beyond it a miss is mostly a spike in the measurement
_TREES = {"n_estimators": 40, "min_samples_leaf": 6, "max_features": 0.4, "random_state": 0}


def _forest(features: Array, misses: Array, weights: Array) -> Forest:
    trees = [each.tree_ for each in ExtraTreesRegressor(**_TREES).fit(features, misses, weights).estimators_]
    leaves = np.concatenate([tree.children_left < 0 for tree in trees])
    values = np.concatenate([np.where(t.children_left < 0, t.value[:, 0, 0], t.threshold) for t in trees])
    return Forest(
        roots=np.cumsum([0, *(tree.node_count for tree in trees[:-1])]),
        feature=np.where(leaves, LEAF, np.concatenate([tree.feature for tree in trees])),
        value=values.round(3),
        right=np.where(leaves, 0, np.concatenate([tree.children_right - np.arange(tree.node_count) for tree in trees])),
    )


def with_forests(constants: Constants, trials: Sequence[BacktestCase]) -> Constants:
    trials = [trial for trial in trials if trial.task in _TASKS]
    hidden = [(trial.task, anchor) for trial in trials for anchor in trial.hidden]
    forecasts = forecast(*posed(trials), Machines(), constants)
    rows = [(*truth, each) for truth, each in zip(hidden, forecasts, strict=True) if each.step is Step.TP]
    if not rows:
        return constants
    features = np.array([each.features for _, _, each in rows])
    misses = features[:, 0] * np.log([truth.tpot_ms / each.tpot_ms for _, truth, each in rows])
    sizes = Counter(pair_of(truth.at.regime) for _, truth, _ in rows)
    weights = np.array([_TASKS[task] * sizes[pair_of(truth.at.regime)] ** -0.5 for task, truth, _ in rows])
    features[:, 0] = 0  # the direction is applied to the prediction, and is no feature
    forest = _forest(features, misses.clip(-_LARGEST_MISS, _LARGEST_MISS), weights)
    return replace(constants, forests={str(Step.TP): forest})
