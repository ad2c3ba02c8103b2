"""How far projections were from what was measured."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from infersweep.core.stats import summarize
from infersweep.projection.question import Anchor, Estimate, Projection
from infersweep.projection.store import implied_tput_per_gpu
from infersweep.projection.trials import HEADLINE_TASKS, Trial

METRICS = ("TPOT", "TTFT", "throughput")


def figures_of(anchor: Anchor) -> tuple[float, float | None, float | None]:
    """In the order of METRICS. An unpublished throughput is the one that the latencies imply."""
    implied = anchor.ttft_ms and implied_tput_per_gpu(anchor.at, anchor.ttft_ms, anchor.tpot_ms)
    return anchor.tpot_ms, anchor.ttft_ms, anchor.tput_per_gpu or implied


class Check(NamedTuple):
    task: str
    truth: Anchor
    projection: Projection


def checks_of(trials: Sequence[Trial], projections: Sequence[Projection]) -> list[Check]:
    hidden = [(trial.task, anchor) for trial in trials for anchor in trial.hidden]
    return [Check(*each, projection) for each, projection in zip(hidden, projections, strict=True)]


@dataclass(frozen=True)
class Score:
    """Absolute errors in percent."""

    points: int
    median: float
    mean: float
    p90: float
    coverage: float | None  # the share, in percent, of the intervals that held the measurement


def _score(pairs: Sequence[tuple[Estimate, float]]) -> Score:
    errors = summarize([100 * abs(estimate.value / truth - 1) for estimate, truth in pairs], [90])
    held = [low <= truth <= high for (_, low, high), truth in pairs if low and high]
    coverage = 100 * sum(held) / len(held) if held else None
    return Score(len(pairs), errors["median"], errors["mean"], errors["p90"], coverage)


def scores_of(checks: Iterable[Check]) -> dict[tuple[str, str], Score]:
    """By task and metric, the headline tasks first."""
    pairs = defaultdict(list)
    for task, truth, projection in checks:
        estimates = projection.tpot_ms, projection.ttft_ms, projection.tput_per_gpu
        for metric, estimate, figure in zip(METRICS, estimates, figures_of(truth), strict=True):
            if estimate and figure:
                pairs[task, metric].append((estimate, figure))
    order = {task: place for place, task in enumerate(HEADLINE_TASKS)}
    keys = sorted(pairs, key=lambda key: (order.get(key[0], len(order)), key[0], METRICS.index(key[1])))
    return {key: _score(pairs[key]) for key in keys}


def score_table(scores: dict[tuple[str, str], Score]) -> str:
    lines = [f"{'task':32}{'metric':11}{'points':>7}{'median':>8}{'mean':>8}{'p90':>8}{'in interval':>13}"]
    previous = ""
    for (task, metric), score in scores.items():
        errors = "".join(f"{error:7.1f}%" for error in (score.median, score.mean, score.p90))
        coverage = "-" if score.coverage is None else f"{score.coverage:.0f}%"
        lines.append(f"{task if task != previous else '':32}{metric:11}{score.points:7}{errors}{coverage:>13}")
        previous = task
    return "\n".join(lines)
