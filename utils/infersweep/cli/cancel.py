"""`infersweep cancel`."""

import click

from infersweep.cli.download import REPO
from infersweep.core.errors import UsageError
from infersweep.core.messages import say


@click.command("cancel")
@click.argument("pull_request", type=click.IntRange(1), required=False)
@click.option("--run", metavar="RUN", help="In place of a pull request: this run's id, or the address of its page.")
@REPO
def command(pull_request: int | None, run: str | None, repo: str | None) -> None:
    """Stop a pull request's sweeps, and print their ids. The finished points are kept.

    It works where closing or unlabelling does not: GitHub starts no workflow for a pull request in conflict.

    \b
    Example:
      infersweep cancel 123
    """
    from infersweep.github.connect import connect
    from infersweep.github.download import parse_run
    from infersweep.github.sweeps import cancel_runs, sweeping_runs_of

    if pull_request and not run:
        github = connect(repo)
        runs = sweeping_runs_of(github, github.pull(pull_request))
    elif run and not pull_request:
        named_repo, run_id = parse_run(run)
        github = connect(named_repo or repo)
        runs = [github.run(run_id)]
    else:
        raise UsageError("give a pull request's number, or --run")
    for each in (cancelled := cancel_runs(github, runs)):
        say(f"Cancelled {each.html_url}")
        click.echo(each.id)
    if not cancelled:
        say("Nothing is running.")
