"""`infersweep merge`."""

from pathlib import Path

import click

from infersweep.cli.download import REPO
from infersweep.core.messages import say


@click.command("merge")
@click.argument("pull_request", type=click.IntRange(1))
@REPO
@click.option(
    "--check-timeout",
    type=click.IntRange(0),
    default=900,
    envvar="CHECK_TIMEOUT_SECONDS",
    show_default=True,
    show_envvar=True,
    help="Seconds to wait for the checks.",
)
@click.option(
    "--update-only", is_flag=True, help="Only merge main into the branch and push, which sweeps what changed."
)
def command(pull_request: int, repo: str | None, check_timeout: int, update_only: bool) -> None:
    """Squash-merge a pull request so that main reuses its sweep, and print the new commit.

    It merges main into the branch, resolves a conflict in perf-changelog.yaml, fills in the new entries' pr-link,
    and stops unless the verdict passes. Then it pushes, waits for the checks, and comments /reuse-sweep-run. After
    sweep-enabled, main sweeps in full instead. Your checkout is left as it is.

    \b
    Example:
      infersweep merge 123
    """
    from infersweep.github.connect import connect
    from infersweep.github.merge import merge, update

    if update_only:
        click.echo(update(connect(repo), Path(), pull_request))
        return
    sha = merge(connect(repo), Path(), pull_request, check_timeout)
    say(f"Merged #{pull_request}")
    click.echo(sha)
