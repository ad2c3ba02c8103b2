"""What a task asks of one measurement: an objective, hard limits, and answers that are still right."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from statistics import fmean

from infersweep.core.metrics import BY_COLUMN, TOKENS, Metric, Slo
from infersweep.core.summary import cost_per_million
from infersweep.loadgen.image_checks import why_unlike
from infersweep.results.frontier import SATURATED_GAIN
from infersweep.tune.search.trials import ANCHOR, Rungs, TrialResult, TrialSpec
from infersweep.tune.task import TuneTask

THROUGHPUTS, LATENCIES, ENERGIES = (
    tuple(name for name, metric in BY_COLUMN.items() if metric.group == group)
    for group in ("throughput", "latency", "power")
)
COST = "cost_per_million_tokens"
TASK_METRICS = BY_COLUMN | {COST: Metric(COST, "Cost", "a million tokens")}  # no row has a price
_SATURATED_QUEUE = 0.1  # of the requests in flight
_SMALLEST = 1e-9  # goodput can be 0, which has no logarithm


def merit(metric: str, value: float) -> float:
    """A value on the scale where more is better and a difference is a relative change."""
    logarithm = math.log(max(value, _SMALLEST))
    return logarithm if TASK_METRICS[metric].higher_is_better else -logarithm


def percent(gain: float) -> float:
    """A difference of merits as a percentage: +100 is twice the throughput, or half the latency."""
    return 100 * math.expm1(gain)


def agreement(answers: Sequence[str], reference: Sequence[str]) -> float:
    """How far two sets of greedy answers run together, from 0 to 1.

    Other kernels round differently, and one flipped token changes all that follows it, so equality is too strict.
    """
    if len(answers) != len(reference):
        return 0
    return fmean(map(_shared_start, answers, reference)) if answers else 1


def _shared_start(ours: str, theirs: str) -> float:
    same = next((place for place, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b), 0)
    return 1 if ours == theirs else same / max(len(ours), len(theirs))


def rungs_of(runs: Mapping[int, TrialResult]) -> Rungs:
    return {conc: run.metrics for conc, run in runs.items() if not run.failure}


@dataclass(frozen=True)
class Goal:
    task: TuneTask

    @property
    def metric(self) -> str:
        return self.task.objective.metric

    @property
    def threshold(self) -> float:
        """The least gain worth keeping, as a difference of merits."""
        return math.log1p(self.task.objective.min_improvement_pct / 100)

    def score(self, metrics: Mapping[str, float]) -> float:
        return merit(self.metric, metrics[self.metric])

    def breaches(self, metrics: Mapping[str, float]) -> list[str]:
        """The SLOs that a run failed. One whose metric was not observed has not been met."""
        found = []
        for metric, limit in self.task.slo.items():
            if (value := metrics.get(metric)) is None:
                found.append(f"{metric} was not measured")
            elif not Slo(TASK_METRICS[metric], limit).is_met(value):
                found.append(f"{metric} {value:.4g} is {'under' if value < limit else 'over'} the SLO of {limit:g}")
        return found

    def priced(self, metrics: dict[str, float]) -> dict[str, float]:
        price, tput = self.task.hardware.gpu_hour_price, metrics.get("tput_per_gpu")
        return metrics | ({COST: cost_per_million(price, tput)} if price and tput else {})

    def has_climbed(self, order: TrialSpec, runs: Mapping[int, TrialResult]) -> bool:
        """Whether a ladder may end here: a rung failed, the engine is saturated, or an SLO is lost for good."""
        if (rungs := rungs_of(runs)).keys() != runs.keys():
            return True
        if not rungs or order.series == ANCHOR:
            return False
        *below, (conc, top) = sorted(rungs.items())
        if not self.task.saturates:
            return bool(self.breaches(top)) and any(not self.breaches(metrics) for _, metrics in below)
        flat = bool(below) and self.score(top) - self.score(below[-1][1]) < math.log(SATURATED_GAIN)
        return flat or runs[conc].signals.get("waiting", 0) >= max(1, _SATURATED_QUEUE * conc)

    def of_ladder(self, order: TrialSpec, runs: Mapping[int, TrialResult]) -> TrialResult:
        """The result of a boot that climbed a ladder: that of its best rung."""
        rungs = rungs_of(runs)
        if not (order.ladder and rungs):
            return runs[min(runs)]
        best, workload = self._best_rung(rungs), self.task.workload
        is_the_tasks = best == workload.conc and not workload.conc_sweep_concs and "conc" not in order.setting
        return replace(runs[best], rungs=rungs, conc=None if is_the_tasks else best)

    def _best_rung(self, rungs: Rungs) -> int:
        """The best inside the SLOs, else the lowest. Saturation takes the highest, as room for a faster engine."""
        if self.task.saturates:
            return max(rungs)
        passed = [conc for conc, metrics in rungs.items() if not self.breaches(metrics)]
        return max(passed, key=lambda conc: self.score(rungs[conc]), default=min(rungs))

    def guards(self, baseline: Mapping[str, float]) -> dict[str, float]:
        """The worst allowed value of each secondary metric. Declared SLOs take their place."""
        slo, slack = self.task.slo, self.task.objective.max_regression_pct / 100
        limits, work = {}, self.task.workload.work
        if self.task.search.deployment_mode == "online_latency" and not any(name in LATENCIES for name in slo):
            guarded = (f"mean_{latency}_ms" for latency in work.latencies)
            limits = {name: baseline[name] * (1 + slack) for name in guarded if name in baseline}
        if self.metric not in THROUGHPUTS and not any(name in THROUGHPUTS for name in slo):
            floor = "output_tput_per_gpu" if work is TOKENS else work.throughput
            limits[floor] = baseline[floor] * (1 - slack)
        return {name: limit for name, limit in limits.items() if name != self.metric}

    def wrong_output(self, measured: TrialResult, baseline: TrialResult) -> str | None:
        """Why the answers do not pass. A run that scored the quality set is judged by that score."""
        if self.task.workload.images:
            return why_unlike(measured.answers, baseline.answers)
        if measured.forced_acceptance or baseline.forced_acceptance:
            return None  # a winner's answers are checked on a boot of their own
        if (quality := self.task.search.quality) and measured.quality is not None and baseline.quality:
            loss = 100 * (1 - measured.quality / baseline.quality)
            if loss > quality.max_loss_pct + _SMALLEST:
                return f"the quality score fell by {loss:.1f}%, and {quality.max_loss_pct:g}% is tolerated"
            return None
        agreed, least = 100 * agreement(measured.answers, baseline.answers), self.task.search.min_agreement_pct
        return f"answers agree {agreed:.0f}% with the baseline's, under {least:g}%" if agreed < least else None

    def defect(self, measured: TrialResult, baseline: TrialResult) -> str | None:
        """Why a run says nothing about speed: it failed, or its answers were wrong."""
        return str(measured.failure) if measured.failure else self.wrong_output(measured, baseline)

    def rejection(self, measured: TrialResult, baseline: TrialResult) -> str | None:
        """Why a setting that had this run can never be recommended."""
        return self.defect(measured, baseline) or "; ".join(self.breaches(measured.metrics)) or None
