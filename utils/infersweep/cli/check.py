"""`infersweep check`: validate every file of a sweep repository."""

from pathlib import Path

import click

from infersweep.core.errors import refuse
from infersweep.core.messages import count, say, warn
from infersweep.core.repository import Repository


@click.command("check")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
def command(folder: Path) -> None:
    """Validate the configs, recipes, engines, fleets, evals and changelog in FOLDER (default: here).

    All faults are listed at once, each with its file and line. Warnings leave the exit code at 0.

    \b
    Example:
      infersweep check
    """
    from infersweep.workspace.check import check_repository

    findings = check_repository(Repository(folder))
    refuse(findings.faults)
    for message in findings.warnings:
        warn(message)
    say(f"no faults: {count(findings.configs, 'config')}, {count(findings.points, 'point')}")
