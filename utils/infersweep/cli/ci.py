"""`infersweep ci`: the steps that the workflows call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from infersweep.cli.bump import mirror_option
from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.messages import say

_JOB = click.argument("job")
_REFUSED = "Refused: nothing is measured"


@click.group("ci")
def command() -> None:
    """The steps that workflows call. They read the Actions runner's variables, and work in ./sweep-work.

    \b
    Example:
      infersweep ci plan
    """


@command.command("is-from")
@click.argument("source")
def is_from(source: str) -> None:
    """Exit 0 if this infersweep is what installing SOURCE would give: a pinned URL, a wheel or a checkout.

    \b
    Example:
      infersweep ci is-from "$(cat .github/actions/infersweep/source.txt)"
    """
    from infersweep.workspace.pin import is_installed_from

    if not is_installed_from(source):
        raise InfersweepError(f"this infersweep is not the one at {source}")


@command.command()
def plan() -> None:
    """Check a pull request or a push, and plan what its entries and labels ask for; or plan a scheduled sweep.

    \b
    Example:
      infersweep ci plan
    """
    from infersweep.github import actions, planning
    from infersweep.github.connect import connect_workflow
    from infersweep.workspace.check import check_repository

    of_pull = partial(planning.plan_pull_request, check=check_repository)
    planners: dict[str, Callable[[Any], None]]
    planners = {"push": planning.plan_push, "pull_request": of_pull, "schedule": planning.plan_schedule}
    if (event := actions.variable("GITHUB_EVENT_NAME")) not in planners:
        raise UsageError(f"the event is {event}; this plans a push, a pull_request or a schedule")
    with actions.showing_refusal(_REFUSED):
        planners[event](connect_workflow())


@command.command("plan-dispatch")
@click.argument("inputs")
def plan_dispatch(inputs: str) -> None:
    """Plan what the inputs of e2e-tests.yml, a JSON object, ask for.

    \b
    Example:
      infersweep ci plan-dispatch '{"changelog-base-ref": "main", "changelog-head-ref": "topic"}'
    """
    from infersweep.cli.selection import parse_selection
    from infersweep.core.files import parse_json
    from infersweep.github import actions, planning
    from infersweep.github.connect import connect_workflow
    from infersweep.github.inputs import DispatchInputs

    if not isinstance(given := parse_json(inputs, "INPUTS"), dict):
        raise UsageError("INPUTS must be a JSON object")
    with actions.showing_refusal(_REFUSED):
        planning.plan_dispatch(connect_workflow(), DispatchInputs.received(given), parse_selection)


@command.command()
@_JOB
def recall(job: str) -> None:
    """Fetch what earlier attempts, and earlier runs of the pull request, measured of a job's points.

    \b
    Example:
      infersweep ci recall "$JOB"
    """
    from infersweep.github.connect import connect_workflow
    from infersweep.github.job import planned_job
    from infersweep.github.memory import recall

    recall(connect_workflow(), *planned_job(job))


@command.command()
@_JOB
def run(job: str) -> None:
    """Measure what one job of the plan still lacks.

    \b
    Example:
      infersweep ci run "$JOB"
    """
    from infersweep.github.job import run_job

    run_job(job)


@command.command()
@_JOB
def stage(job: str) -> None:
    """Sort a job's files into artifacts, and output their names.

    \b
    Example:
      infersweep ci stage "$JOB"
    """
    from infersweep.github.job import stage

    stage(job)


@command.command("clean-up")
def clean_up() -> None:
    """Remove the processes, containers and Slurm jobs that a killed run left, and nothing else.

    \b
    Example:
      infersweep ci clean-up
    """
    from infersweep.launch.leftovers import remove_leftovers

    for removed in remove_leftovers():
        say(f"Removed {removed}")


@command.command()
def collect() -> None:
    """Hold the jobs' results against the plan, and write the aggregates and the report.

    \b
    Example:
      infersweep ci collect
    """
    from infersweep.github.collecting import collect_run
    from infersweep.github.connect import connect_workflow

    collect_run(connect_workflow())


@command.command()
def verdict() -> None:
    """Exit 1 unless the pull request may merge, and say why in its comment.

    \b
    Example:
      infersweep ci verdict
    """
    from infersweep.github.checking import check_pull_request
    from infersweep.github.connect import connect_workflow
    from infersweep.workspace.check import check_repository

    check_pull_request(connect_workflow(), check_repository)


@command.command()
def report() -> None:
    """Hold a run against main, and tell of it: in a pull request's comment, in main's records, or in the summary.

    \b
    Example:
      infersweep ci report
    """
    from infersweep.github import actions
    from infersweep.github.connect import connect_workflow
    from infersweep.github.reporting import report_run
    from infersweep.workspace.check import check_repository

    with actions.showing_refusal("Not reported"):
        report_run(connect_workflow(), check_repository)


@command.command()
@click.argument("merge_run_id", type=click.IntRange(1))
@click.option("--source-run-id", type=click.IntRange(1), help="The run with the results. Default: as the merge found.")
def publish(merge_run_id: int, source_run_id: int | None) -> None:
    """Tell $DASHBOARD_REPOSITORY to ingest a run of main.

    \b
    Example:
      infersweep ci publish 123456789
    """
    from infersweep.github.connect import connect_workflow
    from infersweep.github.publish import publish

    publish(connect_workflow(), merge_run_id, source_run_id)


@command.command()
@mirror_option
def bump(mirror: str | None) -> None:
    """Open or update a pull request for each image that has a newer one. None is labelled.

    \b
    Example:
      infersweep ci bump
    """
    from infersweep.core.repository import Repository
    from infersweep.github import actions
    from infersweep.github.bump_pulls import Bump, BumpPulls
    from infersweep.github.connect import connect_upstream, connect_workflow
    from infersweep.plan.configs import load_masters, require_master_files
    from infersweep.report.document import as_markdown
    from infersweep.workspace.bump import edits, summary
    from infersweep.workspace.bump.proposals import Proposal, Status, proposals_for
    from infersweep.workspace.bump.review import Reviewer

    def body(proposal: Proposal) -> str:
        return as_markdown(summary.for_pull_request(proposal, reviewer.review(proposal)))

    with actions.showing_refusal("Not every image was proposed"):
        repository, pulls = Repository(), BumpPulls(connect_workflow())
        masters = load_masters(require_master_files(repository), repository.runners_file)
        configs, reviewer = list(masters.configs.values()), Reviewer(repository, connect_upstream().merged_pulls)
        proposals = list(proposals_for(masters, configs, mirror))
        actions.annotate("warning", [each.reason for each in proposals if each.status == Status.DEGRADED])
        actions.tell(as_markdown([summary.tally(proposals), *summary.of_the_rest(proposals)]))
        bumps = (
            Bump(each.image, each.title, partial(body, each), partial(edits.write, repository, [each], configs))
            for each in proposals
            if each.status == Status.NEWER
        )
        pulls.update(bumps, [each.image for each in proposals])


@command.command("approve-fork")
def approve_fork() -> None:
    """Dispatch the sweep of a fork's pull request, if someone with write access labelled its present head.

    \b
    Example:
      infersweep ci approve-fork
    """
    from infersweep.github import actions
    from infersweep.github.connect import connect_workflow
    from infersweep.github.forks import approve_fork

    with actions.showing_refusal(_REFUSED):
        approve_fork(connect_workflow())
