"""Executing a plan into a run folder. A laptop, a CI job and the tuner all come through here."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from infersweep.core.errors import StorageError
from infersweep.core.files import sole_writer, write_json
from infersweep.core.job import Plan
from infersweep.core.result import Result
from infersweep.launch.leftovers import remove_leftovers
from infersweep.results.aggregate import Shortfall, aggregate, shortfalls
from infersweep.results.evals.rows import eval_rows
from infersweep.results.store import RunFolder
from infersweep.sweep.claim import claim
from infersweep.sweep.job_run import launcher_of, run_job
from infersweep.sweep.ledger import Ledger
from infersweep.sweep.options import RunOptions
from infersweep.sweep.progress import progress_for
from infersweep.sweep.session import Session


@dataclass(frozen=True)
class Outcome:
    results: list[Result]  # of the plan's points, valid or not
    shortfalls: list[Shortfall]


def execute(plan: Plan, out: Path, options: RunOptions) -> Outcome:
    folder, progress = RunFolder(out), progress_for(options.quiet)
    with sole_writer(out):
        whole = claim(folder, plan, options.resume)
        ledger = Ledger(folder, plan, options, progress)
        try:
            for leftover in () if options.endpoint else remove_leftovers():
                progress.say(f"removed a leftover of a killed run: {leftover}")
            _run_jobs(plan, Session(options, ledger, progress, threading.Event()))
        except BaseException:
            with suppress(StorageError, OSError):  # on a full disk, the first failure is the one to report
                _publish(folder, ledger.results_of(whole), options)
            progress.say(f"the finished points are kept in {out}; --resume measures the rest")
            raise
        _publish(folder, ledger.results_of(whole), options)
    results = ledger.attempts_at(plan)
    return Outcome(results, shortfalls(plan, results, options.require_power))


def _run_jobs(plan: Plan, session: Session) -> None:
    if session.options.parallel:
        from infersweep.sweep.placement import run_side_by_side

        jobs = [(job, launcher_of(job, session.options)) for job in plan.jobs]
        run_side_by_side(jobs, lambda job, gpus: run_job(job, session, gpus), session.cancel)
    else:
        for job in plan.jobs:
            run_job(job, session)


def _publish(folder: RunFolder, results: list[Result], options: RunOptions) -> None:
    write_json(folder.rows_file, aggregate(results))
    if scores := eval_rows(results):
        write_json(folder.eval_rows_file, scores)
    else:
        folder.eval_rows_file.unlink(missing_ok=True)
    if options.report:
        from infersweep.report.page import write_report

        write_report([folder.path], folder.report_file)
