"""`infersweep init`."""

import shlex
from pathlib import Path

import click

from infersweep.core.messages import count, say


@click.command("init")
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False))
@click.option(
    "--source",
    metavar="URL|WHEEL",
    help="What the workflows install: git+https://...@<commit>, a URL with #sha256=..., or a wheel to copy in. "
    "Default: the URL that this infersweep came from, else a wheel of this installation.",
)
@click.option("--workflows-only", is_flag=True, help="Write only the workflows and their action. Your edits are kept.")
def command(folder: Path, source: str | None, workflows_only: bool) -> None:
    """Scaffold a sweep repository: configs, a fleet, recipes, the changelog and the GitHub workflows.

    \b
    Example:
      infersweep init sweeps
      infersweep init . --workflows-only
    """
    from infersweep.workspace.renewal import SOURCE_FILE
    from infersweep.workspace.scaffold import renew_workflows, scaffold

    names, by_hand = (renew_workflows if workflows_only else scaffold)(folder, source)
    click.echo("\n".join(names))
    pinned = (folder / SOURCE_FILE).read_text().strip()
    say(f"Wrote {count(len(names), 'file')} into {folder.absolute()}. The workflows install {pinned}")
    if by_hand:
        say("\n  - ".join(["Left to do by hand:", *by_hand]))
    say(f"Next: cd {shlex.quote(str(folder))} && infersweep check")
