"""What a run has finished, kept in step with its folder."""

import threading
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core.errors import InputError
from infersweep.core.files import write_json
from infersweep.core.job import METHOD_VERSION, Job, Plan, PlannedPoint
from infersweep.core.messages import warn
from infersweep.core.point import Kind
from infersweep.core.result import NOT_INSTALLED, PROGRAM, Environment, Result
from infersweep.results.aggregate import objections, point_row, row_of
from infersweep.results.evals.folder import write_eval_folder
from infersweep.results.evals.rows import deciding_repeats, eval_rows
from infersweep.results.store import RunFolder
from infersweep.sweep.claim import identity_of
from infersweep.sweep.options import RunOptions
from infersweep.sweep.progress import Progress

Key = tuple[str, int]  # fingerprint and repeat


@dataclass(frozen=True)
class Turn:
    """One repeat of one point."""

    planned: PlannedPoint
    repeat: int

    @property
    def key(self) -> Key:
        return self.planned.fingerprint, self.repeat


def repeat_name(name: str, repeat: int) -> str:
    return f"{name}_repeat{repeat + 1}" if repeat else name


def _headline(result: Result) -> str:
    if not result.valid:
        return "INVALID: " + "; ".join(map(str, result.reasons))
    if result.planned.point.kind is Kind.EVAL:
        return ", ".join(f"{row['task']} {row['score']:.1%}, passed" for row in eval_rows([result]))
    row = row_of(result)
    latencies = (
        f"{name.upper()} {row[f'mean_{name}'] * 1000:,.1f} ms" for name in ("ttft", "tpot") if f"mean_{name}" in row
    )
    return ", ".join([f"{row['tput_per_gpu']:,.1f} tokens/s per GPU", *latencies])


def _is_failure(result: Result) -> bool:
    """A score under its threshold is no failure to measure: it is the news."""
    return any(reason.code != "score_below_threshold" for reason in result.reasons)


def _what_changed(earlier: Result, planned: PlannedPoint) -> str:
    if earlier.planned.point.deployment.image != planned.point.deployment.image:
        return f"the image was {earlier.planned.point.deployment.image}"
    if settings := [name for name, value in vars(planned.load).items() if getattr(earlier.planned.load, name) != value]:
        return f"its load has changed ({', '.join(settings).replace('_', '-')})"
    if earlier.method_version != METHOD_VERSION:
        return f"it was measured by method {earlier.method_version}"
    return "its recipe, or a file of the repository that it uses, has changed"


class Ledger:
    def __init__(self, folder: RunFolder, plan: Plan, options: RunOptions, progress: Progress) -> None:
        self.folder = folder
        self._plan = plan
        self._options = options
        self._progress = progress
        self._lock = threading.Lock()
        self._settled = 0
        self._last_outcome = ""
        self._total = len(plan.points) * plan.repeats
        self._results = {result.key: result for result in folder.all_results(self._set_aside)}
        self._failures: dict[Key, Result] = {}  # of this run, where a valid result keeps its place
        self._offered: dict[Key, list[Result]] = defaultdict(list)
        for result in (*folder.superseded_results(), *options.reuse):
            self._offered[result.key].append(result)
        finished = (result for result in (*options.reuse, *self._results.values()) if result.valid)
        self._earlier = {(identity_of(result.planned.point), result.repeat): result for result in finished}

    def _set_aside(self, path: Path, error: InputError) -> None:
        warn(f"{error}; setting it aside, and measuring its point again")
        self.folder.set_aside(path)

    def attempts_at(self, plan: Plan) -> list[Result]:
        """What this run made of the plan's points: its own failure, even where an earlier result is kept."""
        return [self._failures.get(result.key, result) for result in self.results_of(plan)]

    def results_of(self, plan: Plan) -> list[Result]:
        return [result for planned in plan.points for result in self._repeats_of(planned, plan.repeats)]

    def _repeats_of(self, planned: PlannedPoint, repeats: int) -> list[Result]:
        keys = (Turn(planned, repeat).key for repeat in range(repeats))
        return [self._results[key] for key in keys if key in self._results]

    def candidates(self, job: Job) -> list[Result]:
        """The valid results that would spare the job a measurement, if the environment is the same."""
        keys = [(planned.fingerprint, repeat) for planned in job.points for repeat in range(self._plan.repeats)]
        known = (each for key in keys for each in (self._results.get(key), *self._offered.get(key, ())))
        return [result for result in known if result and result.valid]

    def pending(self, job: Job, environment: Environment | None) -> list[Turn]:
        """What the job must still measure, a whole ladder at a time, so that drift spreads over all its points.

        `environment` is None where nothing can run here; what the folder holds then stands.
        """
        turns = [Turn(planned, repeat) for repeat in range(self._plan.repeats) for planned in job.points]
        return [turn for turn in turns if not self._take_over(job, turn, environment)]

    def _take_over(self, job: Job, turn: Turn, environment: Environment | None) -> bool:
        own, offers = self._results.get(turn.key), self._offered.get(turn.key, [])
        cannot_run = environment is None or (environment.inputs or {}).get(PROGRAM) == NOT_INSTALLED
        if own and not self._objections(turn, own, None if cannot_run else environment):
            if own.job_id == job.id:  # the run may have been killed between a result and its files
                self._write_derived_files(own)
            self._announce(own, "already measured")
            return True
        for offered in offers if environment else ():
            if not self._objections(turn, offered, environment):
                self.record(replace(offered, planned=turn.planned, job_id=job.id), note="reused")
                return True
        of_another_recipe = self._earlier.get((identity_of(turn.planned.point), turn.repeat))
        if environment and (earlier := own or next(iter(offers), of_another_recipe)):
            why = "; ".join(self._objections(turn, earlier, environment))
            self._progress.say(f"{self._subject(earlier)} is measured again: {why}")
        return False

    def _objections(self, turn: Turn, result: Result, environment: Environment | None) -> list[str]:
        """Why the result cannot stand in for a measurement here."""
        if result.planned.fingerprint != turn.planned.fingerprint:
            return [_what_changed(result, turn.planned)]
        if not turn.planned.reusable:
            return ["its fingerprint cannot cover a file outside the repository"]
        if reasons := objections(result, self._options.require_power):
            return [f"its last result is invalid ({', '.join(reason.code for reason in reasons)})"]
        return environment.changes_since(result.environment) if environment else []

    def record(self, result: Result, note: str | None = None) -> None:
        """The result comes first: the files of InferenceX's shape derive from it."""
        with self._lock:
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
        for warning in result.warnings if result.valid else ():
            self._progress.say(f"  warning: {warning}")
        if kept is not result:
            self._progress.say(f"  its valid result of {kept.finished_at} is kept")

    def _write_derived_files(self, result: Result) -> None:
        if result.planned.point.kind is Kind.EVAL:
            self._write_eval_files(result)
        elif result.raw is not None:
            self._write_point_files(result)

    def _write_point_files(self, result: Result) -> None:
        folder = self.folder.job_folder(result.job_id)
        valid = [each for each in self._repeats_of(result.planned, self._plan.repeats) if each.valid]
        # Under this name InferenceX has a replay's row, and any other point's raw result.
        own = row_of(result) if result.planned.point.kind is Kind.AGENTIC else result.raw
        write_json(folder / f"{repeat_name(result.name, result.repeat)}.json", own)
        write_json(folder / f"agg_{result.name}.json", point_row(valid or [result]))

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
            self._progress.say(f"[{self._settled}/{self._total}] {self._subject(result)}: {outcome}")

    def _subject(self, result: Result) -> str:
        return str(result.planned.point) + (f", repeat {result.repeat + 1}" if self._plan.repeats > 1 else "")
