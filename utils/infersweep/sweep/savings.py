"""What a projected sweep saved, and how wrong its projections of the finalists were."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.core import stored
from infersweep.core.job import Plan, PlannedPoint
from infersweep.core.messages import count
from infersweep.core.result import Result
from infersweep.projection.output import request_seconds
from infersweep.projection.scoring import figures_of
from infersweep.projection.search import Search


@dataclass(frozen=True)
class Miss:
    """A finalist's projected figures over its measured ones, less one."""

    point: str
    tpot: float
    ttft: float | None
    throughput: float | None

    def __str__(self) -> str:
        figures = {"TPOT": self.tpot, "TTFT": self.ttft, "throughput": self.throughput}
        return f"{self.point}: " + ", ".join(f"{name} {x:+.1%}" for name, x in figures.items() if x is not None)


@dataclass(frozen=True)
class Savings:
    points: int  # of the plan
    points_measured: int  # anchors on fewer GPUs among them
    points_projected: int
    jobs: int  # of the plan
    boots: int
    gpu_hours: float
    gpu_hours_in_full: float  # an estimate, from the boots that were timed and the projected latencies
    misses: tuple[Miss, ...]
    best: tuple[str, ...]  # with a TPOT limit: for each curve, the best measured point within it

    def save(self, path: Path) -> None:
        stored.save(path, "projection-summary", self)

    def __str__(self) -> str:
        saved = self.gpu_hours_in_full - self.gpu_hours
        lines = [
            f"Measured {count(self.points_measured, 'point')} in {count(self.boots, 'boot')} and projected "
            f"{self.points_projected:,}, of a plan of {count(self.points, 'point')} in {count(self.jobs, 'job')}.",
            f"GPU time: {self.gpu_hours:.3g} h, against about {self.gpu_hours_in_full:.3g} h in full; "
            + (f"{saved:.3g} h saved ({saved / self.gpu_hours_in_full:.0%})." if saved > 0 else "none saved."),
        ]
        if self.misses:
            typical = statistics.median(abs(miss.tpot) for miss in self.misses)
            lines += [f"Projection error on {count(len(self.misses), 'finalist')}, median TPOT {typical:.1%}:"]
            lines += [f"  {miss}" for miss in self.misses]
        return "\n".join([*lines, *(f"Best measured within the TPOT limit: {best}" for best in self.best)])


def _misses(points: Sequence[PlannedPoint], search: Search) -> Iterator[Miss]:
    for index, foreseen in search.foreseen.items():
        if anchor := search.measured[index]:
            pairs = zip((foreseen.tpot_ms, foreseen.ttft_ms, foreseen.tput_per_gpu), figures_of(anchor), strict=True)
            tpot, ttft, tput = (guess.value / figure - 1 if guess and figure else None for guess, figure in pairs)
            yield Miss(str(points[index].point), tpot or 0, ttft, tput)


def _measuring_seconds(
    plan: Plan, points: Sequence[PlannedPoint], search: Search, results: Sequence[Result]
) -> dict[str, float]:
    """By fingerprint: what each point took without its boot, or would have taken."""
    seconds: dict[str, float] = defaultdict(float)
    for index, (planned, query, each) in enumerate(zip(points, search.queries, search.projections, strict=True)):
        if each.tpot_ms and each.ttft_ms and index not in search.measured:
            waves = plan.repeats * (planned.load.requests(query.conc) / query.conc + planned.load.warmups_per_conc)
            seconds[planned.fingerprint] = waves * request_seconds(query, each.tpot_ms.value, each.ttft_ms.value)
    for result in results:
        seconds[result.planned.fingerprint] += result.seconds.get("measure", 0)
    return seconds


def savings_of(
    plan: Plan, points: Sequence[PlannedPoint], search: Search, results: Sequence[Result], boots: int
) -> Savings:
    boot_s = sum(result.seconds.get("boot", 0) for result in results) / max(boots, 1)
    seconds = _measuring_seconds(plan, points, search, results)
    in_full = sum(job.deployment.gpus * (boot_s + sum(seconds[p.fingerprint] for p in job.points)) for job in plan.jobs)
    winners = [(points[index].point, figures_of(anchor)) for index, anchor in search.winners()]
    return Savings(
        points=len(plan.points),
        points_measured=len({result.planned.fingerprint for result in results}),
        points_projected=len(set(range(len(points))) - search.spare - search.measured.keys()),
        jobs=len(plan.jobs),
        boots=boots,
        gpu_hours=sum(result.gpu_hours for result in results),
        gpu_hours_in_full=in_full / 3600,
        misses=tuple(_misses(points, search)),
        best=tuple(f"{point}: {tput:,.1f} tokens/s per GPU, TPOT {tpot:.3g} ms" for point, (tpot, _, tput) in winners),
    )
