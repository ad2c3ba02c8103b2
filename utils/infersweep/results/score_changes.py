"""Whether an eval's score fell, or the luck of sampling moved it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from infersweep.core.summary import EvalScore
from infersweep.results.significance import ChangeVerdict, holm

_RISK = 0.05  # that chance alone flags any score of a comparison, either way
_TOLERANCE = 0.01  # a smaller change of a score gets no verdict


@dataclass(frozen=True)
class ScoreChange:
    before: EvalScore
    after: EvalScore
    change: float  # of the fraction itself: -0.1 is a fall from 100% to 90%
    verdict: ChangeVerdict


def _difference(before: EvalScore, after: EvalScore) -> float:
    return (after.score or 0) - (before.score or 0)


def _standard_error(before: EvalScore, after: EvalScore) -> float:
    """Pool the two shares where the counts are known. A score of 100% states an error of zero, which is untrue."""
    if not (before.samples and after.samples):
        return math.hypot(before.standard_error or math.inf, after.standard_error or math.inf)
    right = (before.score or 0) * before.samples + (after.score or 0) * after.samples
    share = right / (before.samples + after.samples)
    return math.sqrt(max(share * (1 - share), 0) * (1 / before.samples + 1 / after.samples))


def _p_value(before: EvalScore, after: EvalScore) -> float:
    error = _standard_error(before, after)
    return 2 * NormalDist().cdf(-abs(_difference(before, after)) / error) if error else 1


def _baseline(before: Sequence[EvalScore], score: EvalScore) -> EvalScore | None:
    """Find the same task on the same deployment. Accuracy should not depend on load, so the nearest will do."""
    alike = (
        each
        for each in reversed(before)
        if (each.task, each.key._replace(conc=score.key.conc)) == (score.task, score.key)
        and each.score is not None
        and (each.config_key == score.config_key or not (each.config_key and score.config_key))
    )
    return min(alike, key=lambda each: abs(each.key.conc - score.key.conc), default=None)


def _verdict(change: float, certain: bool) -> ChangeVerdict:
    if abs(change) < _TOLERANCE:
        return ChangeVerdict.UNCHANGED
    if not certain:
        return ChangeVerdict.CANNOT_TELL
    return ChangeVerdict.BETTER if change > 0 else ChangeVerdict.WORSE


def changes_of(pairs: Sequence[tuple[EvalScore, EvalScore]], risk: float) -> list[ScoreChange]:
    stands = holm([_p_value(*pair) for pair in pairs], risk)
    return [
        ScoreChange(*pair, _difference(*pair), _verdict(_difference(*pair), certain))
        for pair, certain in zip(pairs, stands, strict=True)
    ]


def score_changes(before: Sequence[EvalScore], after: Sequence[EvalScore]) -> list[ScoreChange]:
    return changes_of([(old, new) for new in after if new.score is not None and (old := _baseline(before, new))], _RISK)
