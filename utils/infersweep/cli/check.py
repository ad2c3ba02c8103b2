"""`infersweep check`: validate every file of a sweep repository, or a run's downloaded artifacts."""

from pathlib import Path

import click

from infersweep.core.errors import UsageError, refuse
from infersweep.core.messages import count, say, warn
from infersweep.core.repository import Repository

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def _check_artifacts(folder: Path) -> None:
    from infersweep.results.consistency import inconsistencies

    refuse(inconsistencies(folder))
    say(f"no faults: the artifacts in {folder} agree with each other")


def _check_repository(folder: Path) -> None:
    from infersweep.workspace.check import check_repository

    findings = check_repository(Repository(folder))
    refuse(findings.faults)
    for message in findings.warnings:
        warn(message)
    for note in findings.notes:
        say(note)
    say(f"no faults: {count(findings.configs, 'config')}, {count(findings.points, 'point')}")


@click.command("check")
@click.argument("folder", type=_FOLDER, required=False)
@click.option("--artifacts-dir", type=_FOLDER, help="Check instead that one run's downloaded artifacts agree.")
def command(folder: Path | None, artifacts_dir: Path | None) -> None:
    """Validate the configs, recipes, engines, fleets, evals and changelog in FOLDER (default: here).

    All faults are listed at once, each with its file and line. Warnings leave the exit code at 0. They name
    unlisted runner labels, configs that nothing can launch, and recipes and thresholds that match nothing.

    With --artifacts-dir, it lists rows that are unreadable or stand twice, agentic and eval artifacts that lack a part,
    points that only the jobs' artifacts or only the aggregates have, and a missing run-stats.

    \b
    Example:
      infersweep check
      infersweep check --artifacts-dir artifacts
    """
    if folder and artifacts_dir:
        raise UsageError("give a repository's FOLDER or --artifacts-dir, not both")
    if artifacts_dir:
        _check_artifacts(artifacts_dir)
    else:
        _check_repository(folder or Path())
