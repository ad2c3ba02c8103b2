"""A pull request's last job: the check that branch protection requires, and the comment that explains it.

Every event of a pull request starts a run, and GitHub counts a skipped job as passed. So this job is never skipped, and
finds the verdict afresh whether or not its own run measured.
"""

from dataclasses import dataclass, replace
from itertools import islice

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Plan
from infersweep.core.messages import say
from infersweep.core.repository import Repository
from infersweep.core.summary import ResultSet
from infersweep.github import actions, summary
from infersweep.github.api import GitHub, Pull, pull_of_event
from infersweep.github.comment import update_comment
from infersweep.github.cost import cost_of
from infersweep.github.failed_jobs import failed_jobs
from infersweep.github.gate import RepositoryCheck, check_entries, check_files, with_present_labels
from infersweep.github.main_state import MainState
from infersweep.github.manifest import RUN
from infersweep.github.planning import plan_of_delta
from infersweep.github.results_branch import read_main
from infersweep.github.review import review
from infersweep.github.sweeps import Sweep, newest_sweep, rows_of, runs_of, sweeps_of
from infersweep.github.verdict import Assessment, Verdict, judge
from infersweep.plan.labels import ACCEPT_REGRESSION, Mode, mode_of
from infersweep.report.document import Code, Line, Link, as_markdown
from infersweep.results.store import RunFolder

_SWEEPS_SEARCHED = 10


@dataclass(frozen=True)
class _Report:
    pull: Pull
    verdict: Verdict
    details: str = ""
    sweep: Sweep | None = None

    @property
    def is_of_this_run(self) -> bool:
        return self.sweep is not None and self.sweep.run_id == actions.run_id()

    @property
    def text(self) -> str:
        advice = as_markdown([self.verdict.advice]) if self.verdict.advice else ""
        return summary.title(str(self.verdict), self.pull.head.sha) + advice + self.details


def _sweep(github: GitHub, pull: Pull) -> Sweep | None:
    """This run's own needs no API call."""
    if RunFolder(RUN).plan_file.exists():
        return Sweep.in_folder(RUN, actions.run_id())
    return newest_sweep(github, pull)


def _last_push(github: GitHub, pull: Pull, sweep: Sweep) -> tuple[Sweep, ResultSet] | None:
    with actions.optional("look for the last push's results"):
        for other in islice(sweeps_of(github, pull), _SWEEPS_SEARCHED):
            if other.run_id < sweep.run_id and other.manifest.commit != sweep.manifest.commit:
                return other, rows_of(github, other)
    return None


def _results(github: GitHub, pull: Pull, seen: Assessment) -> str:
    sweep, last = seen.sweep, _last_push(github, pull, seen.sweep)
    failed = [] if seen.unswept else failed_jobs(github, sweep)
    where: list[str | Link] = [f"The results are of commit {sweep.manifest.commit[:12]}:"]
    where.append(Link(f"run {sweep.run_id}, with the report", actions.run_url(sweep.run_id)))
    where += [f"The push before was {last[0].manifest.commit[:12]}."] if last else []
    return f"{review(seen, failed, last[1] if last else None)}\n{as_markdown([Line(where)])}"


def _forecast(plan: Plan, mode: Mode, main: MainState) -> str:
    return as_markdown(["A sweep of them would be:", *summary.plan_blocks(plan.jobs, mode, cost_of(plan.jobs, main))])


def _report(github: GitHub, pull: Pull, check: RepositoryCheck) -> _Report:
    labelled = mode_of(pull.label_names)
    of_files = check_files(pull, check)
    checked = check_entries(github.repo, pull, labelled or Mode())
    if labelled and labelled.evals_only and not checked.delta.expanded:  # the label must not make a sweep needless
        checked = check_entries(github.repo, pull, labelled := replace(labelled, evals_only=False))
    warnings = summary.listed("Warnings", of_files + checked.warnings)
    sweep = _sweep(github, pull) if checked.delta.expanded else None
    mode = labelled or (sweep.manifest.mode if sweep else Mode())
    delta = checked.delta if labelled or not sweep else check_entries(github.repo, pull, mode).delta
    plan = plan_of_delta(delta, mode, Repository())
    main = read_main(github) if plan.jobs else MainState()
    verdict = judge(plan, sweep, main, accepted=ACCEPT_REGRESSION in pull.label_names)
    if verdict.assessment:
        return _Report(
            pull, verdict, warnings + "\n" + _results(github.with_short_retries(), pull, verdict.assessment), sweep
        )
    return _Report(pull, verdict, warnings + ("\n" + _forecast(plan, mode, main) if plan.jobs else ""), sweep)


def _ask_later_runs_again(github: GitHub, pull: Pull) -> None:
    """A run that a label or a push started during this sweep could only say "waiting", and its check is the newer."""
    with actions.optional("renew the verdict of a later run"):
        for run in runs_of(github, pull)[:1]:
            if run.id > actions.run_id() and run.conclusion == "failure":
                for job in github.jobs(run.id):
                    if job.name == actions.VERDICT_JOB:
                        github.run_again(job)
                        say(f"Asked {run.html_url} for its verdict again")


def comment_verdict(github: GitHub, check: RepositoryCheck) -> _Report:
    quick = github.with_short_retries()
    pull = with_present_labels(quick, pull_of_event(actions.event(), github.repo))
    try:
        report = _report(github, pull, check)
    except InfersweepError as error:
        report = _Report(pull, Verdict(False, "it could not be planned or judged"), as_markdown([Code(str(error))]))
    if not (pull.from_fork or report.verdict.pending):  # a fork's token can only read
        update_comment(quick, pull.number, report.text, claim=report.is_of_this_run, create=bool(report.details))
    return report


def check_pull_request(github: GitHub, check: RepositoryCheck) -> None:
    report = comment_verdict(github, check)
    actions.tell(report.text)
    if report.is_of_this_run:
        _ask_later_runs_again(github.with_short_retries(), report.pull)
    if not (verdict := report.verdict).passed:
        actions.annotate("error", [f"{verdict}. {verdict.advice}"])
        raise InfersweepError(verdict.why)
