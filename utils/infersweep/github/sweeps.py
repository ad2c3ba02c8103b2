"""A pull request's workflow runs, and what those that swept have left."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Plan
from infersweep.core.result import Result
from infersweep.core.summary import ResultSet
from infersweep.formats.artifacts import EVAL_ROWS_ARTIFACT, ROWS_ARTIFACTS
from infersweep.github import actions
from infersweep.github.actions import DISPATCH_WORKFLOW, SWEEP_WORKFLOW
from infersweep.github.api import GitHub, Pull, Run
from infersweep.github.archives import fetch
from infersweep.github.manifest import PLAN_ARTIFACT, RUN_ARTIFACT, Manifest
from infersweep.results.loading import load
from infersweep.results.store import RunFolder

_RUNS_SEARCHED = 100


@dataclass(frozen=True)
class Sweep:
    """A workflow run that had something to measure."""

    run_id: int
    manifest: Manifest
    plan: Plan
    attempts: int = 1
    completed: bool = True
    results: tuple[Result, ...] | None = None  # valid or not. None until they are collected and fetched

    @classmethod
    def in_folder(cls, folder: Path, run_id: int) -> "Sweep":
        """Read what the collector left."""
        run = RunFolder(folder)
        return cls(run_id, Manifest.load(folder), run.plan(), results=tuple(run.results()))


def fork_title(pull_number: int) -> str:
    """What the title of the dispatch that sweeps a fork holds. Only someone with write access can start one."""
    return f"External PR #{pull_number} @ "


def runs_of(github: GitHub, pull: Pull) -> list[Run]:
    """A pull request's runs, newest first. They are found by branch, which unlike a commit survives a rebase.

    A filtered list comes from a search index that may lag, so the newest runs of all branches are looked through too.
    """
    listings = github.runs(SWEEP_WORKFLOW, event="pull_request", branch=pull.head.ref), github.runs(SWEEP_WORKFLOW)
    runs = {run.id: run for listing in listings for run in islice(listing, _RUNS_SEARCHED)}
    own = ("pull_request", pull.head.ref, pull.head.repo)
    found = (run for run in runs.values() if (run.event, run.head_branch, run.head_repository) == own)
    return sorted(found, key=lambda run: -run.id)


def sweeping_runs_of(github: GitHub, pull: Pull) -> list[Run]:
    """The runs that may measure a pull request, newest first. A fork's are dispatches."""
    if not pull.from_fork:
        return runs_of(github, pull)
    dispatches = islice(github.runs(DISPATCH_WORKFLOW, event="workflow_dispatch"), _RUNS_SEARCHED)
    return [run for run in dispatches if fork_title(pull.number) in run.display_title]


def fetch_named(github: GitHub, run_id: int, name: str, folder: Path) -> bool:
    """Fetch a run's artifact, and say whether it had one."""
    if artifact := github.artifacts(run_id, name=name).get(name):
        fetch(github, artifact, folder)
    return artifact is not None


def planned_by(github: GitHub, run: Run) -> Sweep | None:
    """None for a run that measured nothing, as one that an unrelated label starts, or whose plan has expired."""
    artifact = github.artifacts(run.id, name=PLAN_ARTIFACT).get(PLAN_ARTIFACT)
    if not artifact or artifact.expired:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        fetch(github, artifact, folder := Path(scratch))
        if not RunFolder(folder).plan_file.exists():
            return None
        return Sweep(run.id, Manifest.load(folder), RunFolder(folder).plan(), run.run_attempt, run.completed)


def sweeps_of(github: GitHub, pull: Pull) -> Iterator[Sweep]:
    """Newest first, and without their results. An earlier pull request may have had a branch of the same name."""
    for run in sweeping_runs_of(github, pull):
        if (sweep := planned_by(github, run)) and (pull.from_fork or sweep.manifest.pull_number == pull.number):
            yield sweep


def with_results(github: GitHub, sweep: Sweep) -> Sweep:
    """Add the results, where the collector has left them."""
    with tempfile.TemporaryDirectory() as scratch:
        if fetch_named(github, sweep.run_id, RUN_ARTIFACT, Path(scratch)):
            return Sweep.in_folder(Path(scratch), sweep.run_id)
    return sweep


def newest_sweep(github: GitHub, pull: Pull) -> Sweep | None:
    """The one that counts: each run holds all that it took from those before it."""
    sweep = next(sweeps_of(github, pull), None)
    return with_results(github, sweep) if sweep else None


def rows_of(github: GitHub, sweep: Sweep) -> ResultSet:
    """Fetch a sweep's rows and scores, which are far smaller than its results. What cannot be had is left out."""
    with actions.optional(f"read the rows of run {sweep.run_id}"), tempfile.TemporaryDirectory() as scratch:
        names = (*ROWS_ARTIFACTS.values(), EVAL_ROWS_ARTIFACT)
        held = [fetch_named(github, sweep.run_id, name, Path(scratch)) for name in names]
        if any(held):
            return load(Path(scratch))
    return ResultSet()


def cancel_runs(github: GitHub, runs: list[Run]) -> list[Run]:
    """Cancel those that have not ended, and return them. One may end by itself meanwhile."""
    cancelled = []
    for run in (run for run in runs if not run.completed):
        try:
            github.cancel(run)
            cancelled.append(run)
        except InfersweepError:
            if not github.run(run.id).completed:
                raise
    return cancelled
