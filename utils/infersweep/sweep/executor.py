"""Executing a plan into a run folder. A laptop, a CI job and the tuner all come through here."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from infersweep.core.errors import StorageError
from infersweep.core.files import sole_writer, write_json
from infersweep.core.job import Plan
from infersweep.core.progress import progress_for
from infersweep.core.result import SKIPPED, Result
from infersweep.core.summary import Shortfall
from infersweep.formats.eval_row import eval_rows
from infersweep.launch.leftovers import remove_leftovers
from infersweep.results.store import RunFolder
from infersweep.results.summaries import aggregate, shortfalls
from infersweep.sweep.job_executor import launcher_of, run_job
from infersweep.sweep.options import RunOptions
from infersweep.sweep.recorder import RunContext
from infersweep.sweep.run_state import RunState, claim


@dataclass(frozen=True)
class RunOutcome:
    results: list[Result]  # of the plan's points, valid or not
    shortfalls: list[Shortfall]  # without the points that were skipped
    plan: Plan  # with the points that followed
    measured: list[Result]  # by this run, and not taken over


def execute(plan: Plan, out: Path, options: RunOptions, cancel: threading.Event | None = None) -> RunOutcome:
    """Measure what the folder lacks of the plan. Setting `cancel` stops the engine, and raises Cancelled."""
    folder, progress = RunFolder(out), progress_for(options.quiet)
    with sole_writer(out):
        state = RunState(folder, plan, claim(folder, plan, options.resume), options, progress)
        try:
            if not options.endpoint:
                for leftover in remove_leftovers():
                    progress.say(f"removed a leftover of a killed run: {leftover}")
            _run_jobs(plan, RunContext(options, state, progress, cancel or threading.Event()))
        except BaseException:
            with suppress(StorageError, OSError):  # on a full disk, the first failure is the one to report
                _publish(folder, state.results_of(state.whole), options)
            progress.say(f"the finished points are kept in {out}; --resume measures the rest")
            raise
        _publish(folder, state.results_of(state.whole), options)
    results = state.attempts_at(state.plan)
    short = [each for each in shortfalls(state.plan, results, options.require_power) if each.kind != SKIPPED]
    return RunOutcome(results, short, state.plan, state.measured)


def _run_jobs(plan: Plan, run: RunContext) -> None:
    if run.options.parallel:
        from infersweep.sweep.placement import run_side_by_side

        jobs = [(job, launcher_of(job, run.options)) for job in plan.jobs]
        run_side_by_side(jobs, lambda job, gpus: run_job(job, run, gpus), run.cancel)
    else:
        for job in plan.jobs:
            run_job(job, run)


def _publish(folder: RunFolder, results: list[Result], options: RunOptions) -> None:
    folder.write_rows(aggregate(results))
    if scores := eval_rows(results):
        write_json(folder.eval_rows_file, scores)
    else:
        folder.eval_rows_file.unlink(missing_ok=True)
    if options.report:
        from infersweep.report.page import write_report

        write_report([folder.path], folder.report_file)
