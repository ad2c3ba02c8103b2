"""`infersweep download`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from infersweep.core.errors import InfersweepError
from infersweep.core.messages import say

if TYPE_CHECKING:
    from infersweep.github.api import GitHub

REPO = click.option("--repo", "-R", metavar="OWNER/NAME", help="Default: $GH_REPO, else the remote `origin`.")


def _fetch(github: "GitHub", run_id: int, out: Path, patterns: Sequence[str]) -> None:
    from infersweep.github.download import download

    download(github, run_id, out, patterns)
    say(f"Downloaded into {out}")


def follow(github: "GitHub", run_id: int, out: Path | None, patterns: Sequence[str] = ()) -> None:
    """Watch a run to its end. What a failed run did finish is still fetched."""
    from infersweep.github.dispatch import watch

    try:
        run = watch(github, run_id)
    except InfersweepError as error:
        raise InfersweepError(f"{error}\nTo go on watching: infersweep download {run_id} --watch") from None
    if out:
        _fetch(github, run_id, out, patterns)
    if run.conclusion != "success":
        raise InfersweepError(f"{run.html_url} ended as {run.conclusion}")


@click.command("download")
@click.argument("run")
@REPO
@click.option("--out", type=click.Path(path_type=Path, file_okay=False), help="Default: results/run-<id>.")
@click.option(
    "--name", "-n", "patterns", multiple=True, help="Fetch the artifacts that match this instead, such as logs."
)
@click.option("--watch", is_flag=True, help="Wait for the run to end, and exit 1 unless it succeeds.")
def command(run: str, repo: str | None, out: Path | None, patterns: tuple[str, ...], watch: bool) -> None:
    """Fetch a workflow run's results, as a folder that show, compare and report read.

    RUN is the run's id, or the address of its page.

    \b
    Example:
      infersweep download 123456789
      infersweep download 123456789 --name 'server_logs_*' --out logs
    """
    from infersweep.github.connect import connect
    from infersweep.github.download import parse_run, require_no_run

    named_repo, run_id = parse_run(run)
    out = out or Path("results", f"run-{run_id}")
    if not patterns:
        require_no_run(out)  # before a wait that may take hours
    github = connect(named_repo or repo)
    if watch:
        follow(github, run_id, out, patterns)
    else:
        _fetch(github, run_id, out, patterns)
