"""The projection backend: measure anchors and finalists on the ordinary executor, and project the rest of a plan."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core import stored
from infersweep.core.files import sole_writer, write_json
from infersweep.core.job import Job, Plan, PlannedPoint
from infersweep.core.messages import count
from infersweep.core.point import Parallelism, Point
from infersweep.core.result import Result
from infersweep.core.summary import request_seconds
from infersweep.projection.api import machines_seen_in
from infersweep.projection.backtest import figures_of
from infersweep.projection.conversion import anchors_of_results, query_of_point
from infersweep.projection.machines import Machines
from infersweep.projection.memory import legal_tp_sizes
from infersweep.projection.output import row_of_projection
from infersweep.projection.reading import read_anchors
from infersweep.projection.roofline import fit_of, held_tokens
from infersweep.projection.search import ANCHOR_GPUS, SweepSearch
from infersweep.projection.store import AnchorStore, warn_of
from infersweep.projection.types import Anchor, Query
from infersweep.results.store import PROJECTED_FILE, RunFolder
from infersweep.results.summaries import shortfalls
from infersweep.sweep.executor import RunOutcome, execute
from infersweep.sweep.options import RunOptions
from infersweep.sweep.request import Planner
from infersweep.sweep.run_state import claim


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


def _misses(points: Sequence[PlannedPoint], search: SweepSearch) -> Iterator[Miss]:
    for index, foreseen in search.foreseen.items():
        if anchor := search.measured[index]:
            pairs = zip((foreseen.tpot_ms, foreseen.ttft_ms, foreseen.tput_per_gpu), figures_of(anchor), strict=True)
            tpot, ttft, tput = (guess.value / figure - 1 if guess and figure else None for guess, figure in pairs)
            yield Miss(str(points[index].point), tpot or 0, ttft, tput)


def _measuring_seconds(
    plan: Plan, points: Sequence[PlannedPoint], search: SweepSearch, results: Sequence[Result]
) -> dict[str, float]:
    """By fingerprint: what each point took without its boot, or would have taken."""
    seconds: dict[str, float] = defaultdict(float)
    for index, (planned, query, each) in enumerate(zip(points, search.queries, search.projections, strict=True)):
        if each.tpot_ms and each.ttft_ms and index not in search.measured:
            waves = plan.repeats * (planned.load.requests(query.conc) / query.conc + planned.load.warmups_per_conc)
            request_s = request_seconds(query.osl, each.ttft_ms.value / 1000, each.tpot_ms.value / 1000)
            seconds[planned.fingerprint] = waves * request_s
    for result in results:
        seconds[result.planned.fingerprint] += result.seconds.get("measure", 0)
    return seconds


def savings_of(
    plan: Plan, points: Sequence[PlannedPoint], search: SweepSearch, results: Sequence[Result], boots: int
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


SAVINGS_FILE = "projection_summary.json"


@dataclass(frozen=True)
class ProjectedOutcome(RunOutcome):
    """Its results and shortfalls are those of what was measured."""

    savings: Savings


def _part(jobs: Sequence[Job], fingerprints: Collection[str]) -> tuple[Job, ...]:
    return Plan(tuple(jobs)).only(fingerprints).jobs


def _questions(jobs: Sequence[Job]) -> list[tuple[PlannedPoint, Query]]:
    pairs = (
        (planned, query_of_point(planned.point, job.launch, planned.load)) for job in jobs for planned in job.points
    )
    return [(planned, query) for planned, query in pairs if query and not planned.point.is_eval]


def _on_fewer_gpus(questions: Sequence[tuple[PlannedPoint, Query]]) -> Iterator[Point]:
    """For a regime that is planned on many GPUs only, its points on the fewest from four up that hold their load."""
    machines, fewest = Machines(), dict[object, int]()
    for _, query in questions:
        fewest[query.regime] = min(query.layout.gpus, fewest.get(query.regime, query.layout.gpus))
    for planned, query in questions:
        point, sizes, machine = planned.point, query.layout.decode, machines.of(query.regime).machines[0]
        if not (machine.known and isinstance(point.deployment.topology, Parallelism)):
            continue
        for tp in legal_tp_sizes(machine.shape, fewest[query.regime] - 1):
            smaller = replace(sizes, tp=tp, ep=min(sizes.ep, tp), dcp=min(sizes.dcp, tp))
            room = fit_of(machine, smaller, held_tokens(query.isl, query.osl), raised_limit=False)
            if ANCHOR_GPUS <= tp < sizes.tp and room.weights_fit:
                if room.fits(query.conc) and smaller.gpus < fewest[query.regime]:
                    yield replace(point, deployment=replace(point.deployment, topology=smaller), recipe_fingerprint="")
                break


class _Rounds:
    """Measures parts of a plan into one run folder, which stands for the whole plan throughout."""

    def __init__(self, plan: Plan, spare_jobs: Sequence[Job], out: Path, options: RunOptions) -> None:
        self._plan, self._spare_jobs, self._out = plan, spare_jobs, out
        self._options = replace(options, resume=True, report=False)
        self._asked: set[str] = set()
        self.results: list[Result] = []
        self.boots = 0
        self._claim(options.resume)

    def _claim(self, resume: bool) -> None:
        spare = _part(self._spare_jobs, self._asked)
        with sole_writer(self._out):
            claim(RunFolder(self._out), replace(self._plan, jobs=(*self._plan.jobs, *spare)), resume)

    def measure(self, fingerprints: Collection[str]) -> None:
        jobs = _part([*self._plan.jobs, *self._spare_jobs], fingerprints)
        self._asked.update(fingerprints)
        self.boots += len(jobs)
        self._claim(resume=True)
        if jobs:
            self.results += execute(replace(self._plan, jobs=jobs), self._out, self._options).results
            self._claim(resume=True)

    def anchor(self, planned: PlannedPoint) -> Anchor | None:
        own = [result for result in self.results if result.planned.fingerprint == planned.fingerprint]
        return next(iter(anchors_of_results(own).anchors), None)

    def outcome(self, savings: Savings) -> ProjectedOutcome:
        """An anchor on fewer GPUs was our idea, so its failure is no shortfall."""
        own, spare = (_part(jobs, self._asked) for jobs in (self._plan.jobs, self._spare_jobs))
        short = shortfalls(replace(self._plan, jobs=own), self.results, self._options.require_power)
        return ProjectedOutcome(self.results, short, replace(self._plan, jobs=(*own, *spare)), self.results, savings)


def _publish(out: Path, points: Sequence[PlannedPoint], search: SweepSearch, savings: Savings, report: bool) -> None:
    left = (index for index in range(len(points)) if index not in search.measured and index not in search.spare)
    rows = (row_of_projection(points[i], search.queries[i], search.projections[i]) for i in left)
    with sole_writer(out):
        write_json(out / PROJECTED_FILE, [row for row in rows if row])
        if not RunFolder(out).rows_file.exists():  # earlier anchors left nothing worth measuring
            write_json(RunFolder(out).rows_file, [])
        savings.save(out / SAVINGS_FILE)
        if report:
            from infersweep.report.page import write_report

            write_report([out], RunFolder(out).report_file)


def execute_projected(
    plan: Plan,
    out: Path,
    options: RunOptions,
    *,
    anchors: Sequence[Path] = (),
    max_tpot_ms: float | None = None,
    planner: Planner | None = None,
) -> ProjectedOutcome:
    """With a `planner`, anchors may be measured on fewer GPUs than planned. What cannot be projected is measured."""
    offered, questions = read_anchors(anchors), _questions(plan.jobs)
    given = AnchorStore(offered.anchors, offered.rejections)
    warn_of(given.rejections)
    if anchors:
        given.require_any()
    smaller = list(_on_fewer_gpus(questions))
    spare_jobs = [job for job in planner(smaller) if job.launch] if smaller and planner and not options.endpoint else []
    everything = [*questions, *_questions(spare_jobs)]
    points, rounds = [planned for planned, _ in everything], _Rounds(plan, spare_jobs, out, options)
    known = [anchor._replace(at=anchor.at._replace(case="")) for anchor in offered.anchors]
    spare = frozenset(range(len(questions), len(points)))
    search = SweepSearch([query for _, query in everything], known, max_tpot_ms, spare)

    def measure(indexes: list[int]) -> list[Anchor | None]:
        rounds.measure({points[index].fingerprint for index in indexes})
        search.machines = machines_seen_in(rounds.results)
        return [rounds.anchor(points[index]) for index in indexes]

    search.run(measure)
    told = set(map(str, given.rejections))
    warn_of([each for each in search.rejections if str(each) not in told])
    rounds.measure({planned.fingerprint for planned in plan.points} - {planned.fingerprint for planned in points})
    savings = savings_of(plan, points, search, rounds.results, rounds.boots)
    _publish(out, points, search, savings, options.report)
    return rounds.outcome(savings)
