"""A run folder's plan and what it has finished, kept in step with its files."""

import threading
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core.errors import InfersweepError, InputError
from infersweep.core.files import write_json
from infersweep.core.job import Job, Plan, PlannedPoint
from infersweep.core.messages import warn
from infersweep.core.names import repeat_name
from infersweep.core.point import Point
from infersweep.core.progress import Progress
from infersweep.core.result import NOT_INSTALLED, PROGRAM, SKIPPED, Environment, Reason, Repeats, Result
from infersweep.formats.agg_row import point_file, point_row
from infersweep.formats.eval_folder import write_eval_folder
from infersweep.formats.eval_row import deciding_repeats, scores_of
from infersweep.report.document import figure
from infersweep.results.reuse import why_not_reusable
from infersweep.results.store import RunFolder
from infersweep.sweep.options import RunOptions


def slot_of(point: Point) -> object:
    """Identify a point's place in a run, which stays the same when its image or its recipe changes."""
    return replace(point.deployment, image=""), point.workload, point.rung, point.runner, point.kind, point.varied


def _joined(stored: Plan, plan: Plan) -> Plan:
    """Add to a plan the rest of the stored one, which resuming part of a run keeps."""
    asked = {slot_of(planned.point) for planned in plan.points}
    rest = (
        replace(job, points=tuple(planned for planned in job.points if slot_of(planned.point) not in asked))
        for job in stored.jobs
    )
    kept = tuple(job for job in rest if job.points)
    return Plan((*plan.jobs, *kept), max(plan.repeats, stored.repeats))


def _plan_of(results: list[Result]) -> Plan:
    """What a lost plan was, as far as it was measured: each point as its newest result has it."""
    newest = {slot_of(each.planned.point): each for each in sorted(results, key=lambda each: each.finished_at)}
    jobs = (Job(each.job_id, each.launch, (each.planned,)) for each in newest.values())
    return Plan(tuple(jobs), 1 + max(each.repeat for each in results))


def _stored_plan(folder: RunFolder) -> Plan | None:
    if plan := folder.readable_plan():
        return plan
    if results := folder.all_results(damaged=lambda *_: None):
        return _plan_of(results)
    if folder.plan_file.exists():
        raise InfersweepError(f"{folder.path} has no result to go by; move its plan.json away, or use another --out")
    return None


def claim(folder: RunFolder, plan: Plan, resume: bool) -> Plan:
    """Store the plan and return all that the folder now stands for. Another run's folder is refused untouched."""
    whole = plan
    if folder.plan_file.exists() and not resume:
        raise InfersweepError(f"{folder.path} already holds a run; continue it with --resume, or use another --out")
    if resume and (stored := _stored_plan(folder)):
        held = {slot_of(each.point) for each in stored.points}
        if folder.plan_file.exists() and held.isdisjoint(slot_of(each.point) for each in plan.points):
            raise InfersweepError(f"{folder.path} holds another run, with none of these points; use another --out")
        whole = _joined(stored, plan)
    elif taken := [path for path in (*folder.rows_files, folder.eval_rows_file, folder.report_file) if path.exists()]:
        advice = "continue it with --resume, or use another --out" if folder.result_files() else "use another --out"
        raise InfersweepError(f"{taken[0]} belongs to another run, and would be overwritten; {advice}")
    folder.save_plan(whole)
    return whole


Key = tuple[str, int]  # fingerprint and repeat


@dataclass(frozen=True)
class Repetition:
    """One repeat of one point."""

    planned: PlannedPoint
    repeat: int

    @property
    def key(self) -> Key:
        return self.planned.fingerprint, self.repeat


def _headline(result: Result) -> str:
    if result.is_skipped:
        return str(result.reasons[0])
    if not result.valid:
        return "INVALID: " + "; ".join(map(str, result.reasons))
    if result.planned.point.is_eval:
        return ", ".join(f"{each.task} {each.score:.1%}, passed" for each in scores_of([result]))
    metrics, work = result.metrics, result.point.workload.work
    medians = {name.upper(): metrics.get(f"median_{name}") for name in work.latencies}
    latencies = (f"{name} {seconds * 1000:,.1f} ms" for name, seconds in medians.items() if seconds is not None)
    return ", ".join([f"{figure(metrics[work.throughput])} {work.noun}s/s per GPU", *latencies])


def _is_failure(result: Result) -> bool:
    """Whether it failed to measure. A score under its threshold did not: that is the news."""
    return any(reason.code != "score_below_threshold" for reason in result.reasons)


class RunState:
    def __init__(self, folder: RunFolder, plan: Plan, whole: Plan, options: RunOptions, progress: Progress) -> None:
        self.folder = folder
        self._plan = plan
        self.whole = whole  # all that the folder stands for
        self._options = options
        self._progress = progress
        self._lock = threading.Lock()
        self._settled = 0
        self._last_outcome = ""
        self._results = {result.key: result for result in folder.all_results(self._set_aside)}
        self.measured: list[Result] = []  # by this run, and not taken over
        self._failures: dict[Key, Result] = {}  # of this run, where a valid result keeps its place
        self._offered: dict[Key, list[Result]] = defaultdict(list)
        for result in (*folder.superseded_results(), *options.reuse):
            self._offered[result.key].append(result)
        self._of_other_runs = set(map(id, options.reuse))
        finished = (result for result in (*options.reuse, *self._results.values()) if result.valid)
        self._earlier = {(slot_of(result.planned.point), result.repeat): result for result in finished}

    def _set_aside(self, path: Path, error: InputError) -> None:
        warn(f"{error}; setting it aside, and measuring its point again")
        self.folder.set_aside(path)

    @property
    def plan(self) -> Plan:
        return self._plan

    def follow_up(self, job: Job) -> Job | None:
        return self._options.follow_up(job, self.attempts_at(self._plan)) if self._options.follow_up else None

    def extend(self, job: Job) -> None:
        """Add points to the plan, in the job of that id if there is one."""
        with self._lock:
            held = next((each.points for each in self._plan.jobs if each.id == job.id), ())
            jobs = {each.id: each for each in (*self._plan.jobs, replace(job, points=held + job.points))}
            self._plan = replace(self._plan, jobs=tuple(jobs.values()))
            self.whole = _joined(self.whole, self._plan)
            self.folder.save_plan(self.whole)

    def why_skipped(self, planned: PlannedPoint) -> Reason | None:
        why = self._options.skip(planned, self.attempts_at(self._plan)) if self._options.skip else None
        return Reason(SKIPPED, why) if why else None

    def attempts_at(self, plan: Plan) -> list[Result]:
        """What this run made of the plan's points: its own failure, even where an earlier result is kept."""
        return [self._failures.get(result.key, result) for result in self.results_of(plan)]

    def results_of(self, plan: Plan) -> list[Result]:
        return [result for planned in plan.points for result in self._repeats_of(planned, plan.repeats)]

    def _repeats_of(self, planned: PlannedPoint, repeats: int) -> list[Result]:
        keys = (Repetition(planned, repeat).key for repeat in range(repeats))
        return [self._results[key] for key in keys if key in self._results]

    def candidates(self, job: Job) -> list[Result]:
        """The valid results that would spare the job a measurement, if the environment is the same."""
        keys = [(planned.fingerprint, repeat) for planned in job.points for repeat in range(self._plan.repeats)]
        known = (each for key in keys for each in (self._results.get(key), *self._offered.get(key, ())))
        return [result for result in known if result and result.valid]

    def pending(self, job: Job, environment: Environment | None) -> list[Repetition]:
        """List what the job must still measure, a whole ladder at a time, so that drift spreads over all its points.

        `environment` is None where nothing can run here; what the folder holds then stands.
        """
        repetitions = [Repetition(planned, repeat) for repeat in range(self._plan.repeats) for planned in job.points]
        return [repetition for repetition in repetitions if not self._take_over(job, repetition, environment)]

    def _take_over(self, job: Job, repetition: Repetition, environment: Environment | None) -> bool:
        own, offers = self._results.get(repetition.key), self._offered.get(repetition.key, [])
        cannot_run = environment is None or (environment.inputs or {}).get(PROGRAM) == NOT_INSTALLED
        if own and not self._objections(repetition, own, None if cannot_run else environment):
            if own.job_id == job.id:  # the run may have been killed between a result and its files
                self._write_derived_files(own)
            self._announce(own, "already measured")
            return True
        if environment is None:
            return False
        for offered in offers:
            if not self._objections(repetition, offered, environment):
                self.record(replace(offered, planned=repetition.planned, job_id=job.id), note="reused")
                return True
        of_another_recipe = self._earlier.get((slot_of(repetition.planned.point), repetition.repeat))
        if earlier := own or next(iter(offers), of_another_recipe):
            why = "; ".join(self._objections(repetition, earlier, environment))
            self._progress.say(f"{self._subject(earlier)} is measured again: {why}")
        return False

    def _objections(self, repetition: Repetition, result: Result, environment: Environment | None) -> list[str]:
        foreign, power = id(result) in self._of_other_runs, self._options.require_power
        return why_not_reusable(result, repetition.planned, environment, require_power=power, across_runs=foreign)

    def record(self, result: Result, note: str | None = None) -> None:
        """Store a result, and then the files of InferenceX's shape, which derive from it."""
        with self._lock:
            self.measured += [] if note else [result]
            kept = self._results.get(result.key)
            if kept and kept.valid and _is_failure(result):
                self.folder.add_superseded(result)
                self._failures[result.key] = result
            else:
                self.folder.add(result)
                self._results[result.key] = kept = result
        if kept is result:
            self._write_derived_files(result)
        self._announce(result, note or _headline(result))
        if result.valid:
            for warning in result.measurement.warnings:
                self._progress.say(f"  warning: {warning}")
        if kept is not result:
            self._progress.say(f"  its valid result of {kept.finished_at} is kept")

    def _write_derived_files(self, result: Result) -> None:
        if result.planned.point.is_eval:
            self._write_eval_files(result)
        elif result.measurement.raw is not None:
            self._write_point_files(result)

    def _write_point_files(self, result: Result) -> None:
        folder = self.folder.job_folder(result.job_id)
        valid = [each for each in self._repeats_of(result.planned, self._plan.repeats) if each.valid]
        write_json(folder / f"{repeat_name(result.name, result.repeat)}.json", point_file(result))
        write_json(folder / f"agg_{result.name}.json", point_row(Repeats.of(valid or [result])))

    def _write_eval_files(self, result: Result) -> None:
        if result.launch:  # a site's script writes its own
            job = next(job for job in self._plan.jobs if job.id == result.job_id)
            results = deciding_repeats(self.results_of(Plan((job,), self._plan.repeats)))
            write_eval_folder(self.folder.job_folder(job.id), job, results)

    def _announce(self, result: Result, outcome: str) -> None:
        with self._lock:
            self._settled += 1
            if "\n" in outcome and outcome == self._last_outcome:  # a log's tail is shown once
                outcome = outcome.partition("\n")[0]
            else:
                self._last_outcome = outcome
            total = "" if self._options.follow_up else f"/{len(self._plan.points) * self._plan.repeats}"
            self._progress.say(f"[{self._settled}{total}] {self._subject(result)}: {outcome}")

    def _subject(self, result: Result) -> str:
        return str(result.planned.point) + (f", repeat {result.repeat + 1}" if self._plan.repeats > 1 else "")
