"""`infersweep download`."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.messages import count, say, warn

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


def _fetch_main(repo: str | None, out: Path | None, as_of: str | None) -> None:
    from infersweep.github.connect import connect
    from infersweep.github.download import MAIN_PAGE, download_main, moment_of, require_no_run
    from infersweep.github.main_state import Health

    moment = moment_of(as_of) if as_of else None
    out = out or Path("results", f"main-{moment:%Y%m%d}" if moment else time.strftime("main-%Y%m%d-%H%M%S"))
    require_no_run(out)
    configs = download_main(connect(repo), out, moment).configs.values()
    say(f"Downloaded {count(sum(bool(config.latest) for config in configs), 'config')} into {out}")
    for health, number in Counter(config.health for config in configs if config.health is not Health.OK).items():
        warn(f"{count(number, 'config')} {health}; see {out / MAIN_PAGE}")


@click.command("download")
@click.argument("run", required=False)
@click.option("--main", is_flag=True, help="In place of a run: each config's latest results on main.")
@click.option("--as-of", metavar="DATE", help="With --main: what main held at the end of that day, in UTC.")
@REPO
@click.option(
    "--out", type=click.Path(path_type=Path, file_okay=False), help="Default: results/run-<id>, or results/main-<time>."
)
@click.option(
    "--name", "-n", "patterns", multiple=True, help="Fetch the artifacts that match this instead, such as logs."
)
@click.option("--watch", is_flag=True, help="Wait for the run to end, and exit 1 unless it succeeds.")
def command(
    run: str | None,
    main: bool,
    as_of: str | None,
    repo: str | None,
    out: Path | None,
    patterns: tuple[str, ...],
    watch: bool,
) -> None:
    """Fetch a workflow run's results, or main's latest, as a folder that show, compare and report read.

    RUN is the run's id, or the address of its page.

    \b
    Example:
      infersweep download 123456789
      infersweep download 123456789 --name 'server_logs_*' --out logs
      infersweep download --main --as-of 2026-01-31 --out results/january
    """
    from infersweep.github.connect import connect
    from infersweep.github.download import parse_run, require_no_run

    if main and not (run or patterns or watch):
        _fetch_main(repo, out, as_of)
        return
    if main or as_of or not run:
        raise UsageError("give a RUN, or --main. --as-of goes with --main, and --name and --watch with a RUN")
    named_repo, run_id = parse_run(run)
    out = out or Path("results", f"run-{run_id}")
    if not patterns:
        require_no_run(out)  # before a wait that may take hours
    github = connect(named_repo or repo)
    if watch:
        follow(github, run_id, out, patterns)
    else:
        _fetch(github, run_id, out, patterns)
