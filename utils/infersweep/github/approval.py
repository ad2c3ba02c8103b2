"""The `/reuse-sweep-run` comment, and the run that it allows a merge to reuse."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.github.actions import SWEEP_WORKFLOW, VERDICT_JOB
from infersweep.github.api import Artifact, GitHub, Pull, Run
from infersweep.github.archives import fetch
from infersweep.github.manifest import PLAN_ARTIFACT, RUN_ARTIFACT, Manifest
from infersweep.github.sweeps import runs_of

COMMAND = "/reuse-sweep-run"
_COMMAND_LINE = re.compile(rf"^[ \t]*{COMMAND}(?:[ \t]+([0-9]{{1,19}}))?[ \t\r]*$", re.MULTILINE)


@dataclass(frozen=True)
class Approval:
    login: str
    run_id: int | None  # the run that it pins


@dataclass(frozen=True)
class Source:
    run: Run
    artifact: Artifact  # its run folder


class _Unfit(InfersweepError):
    """A run that a merge may not reuse."""


def find_approval(github: GitHub, pull_number: int) -> Approval | None:
    """The last command in the newest comment that has one, from someone who can write to the repository."""
    can_write = cache(github.can_write)
    for comment in sorted(github.comments(pull_number), key=lambda each: (each.created_at, each.id), reverse=True):
        if (pins := _COMMAND_LINE.findall(comment.body)) and comment.user and can_write(comment.user.login):
            return Approval(comment.user.login, int(pins[-1]) if pins[-1] else None)
    return None


def _failed_by_its_verdict(github: GitHub, run: Run) -> bool:
    """Such a run measured all that it planned. Its loss may have been accepted since."""
    failed = [job.name for job in github.jobs(run.id) if job.conclusion not in ("success", "skipped")]
    return failed == [VERDICT_JOB]


def _objection_to_run(github: GitHub, run: Run, pull: Pull, pinned: bool) -> str | None:
    own = (SWEEP_WORKFLOW, "pull_request", pull.head.ref, pull.base.repo)
    if (run.workflow, run.event, run.head_branch, run.head_repository) != own:
        return f"is not a {SWEEP_WORKFLOW} run of this pull request's branch in this repository"
    if not run.completed:
        return "has not finished"
    if run.conclusion == "failure" and not pinned and _failed_by_its_verdict(github, run):
        return None
    if run.conclusion != "success" and not (pinned and run.conclusion in ("failure", "cancelled")):
        return f"ended as {run.conclusion}" + ("" if pinned else f" (`{COMMAND} {run.id}` would take its valid points)")
    return None


def _objection_to_manifest(manifest: Manifest, pull: Pull) -> str | None:
    if manifest.pull_number != pull.number:
        return "belongs to another pull request"
    if not manifest.mode.reusable:
        mode = manifest.mode
        return "was trimmed" if mode.trim else "was evals-only" if mode.evals_only else "was agentx-fast"
    return None


def _source(github: GitHub, run: Run, pull: Pull, pinned: bool, scratch: Path) -> Source | None:
    """None for a run that measured nothing, as one that an unrelated label starts."""
    if objection := _objection_to_run(github, run, pull, pinned):
        raise _Unfit(objection)
    if not (found := github.artifacts(run.id, name=RUN_ARTIFACT).get(RUN_ARTIFACT)):
        return None
    if found.expired or not (plan := github.artifacts(run.id, name=PLAN_ARTIFACT).get(PLAN_ARTIFACT)):
        raise _Unfit("has artifacts that expired or were deleted")
    fetch(github, plan, scratch / str(run.id))
    if objection := _objection_to_manifest(Manifest.load(scratch / str(run.id)), pull):
        raise _Unfit(objection)
    return Source(run, found)


def find_source(github: GitHub, pull: Pull, pinned_run_id: int | None, scratch: Path) -> Source:
    """The pinned run, else the newest that is fit. The error says what is wrong with each."""
    objections = []
    for run in [github.run(pinned_run_id)] if pinned_run_id else runs_of(github, pull):
        try:
            if source := _source(github, run, pull, bool(pinned_run_id), scratch):
                return source
        except _Unfit as objection:
            objections.append(f"run {run.id} {objection}")
    none = f"run {pinned_run_id} holds no results" if pinned_run_id else "no run of it holds results"
    raise InfersweepError(f"pull request #{pull.number} has no sweep to reuse: {'; '.join(objections[:5]) or none}")
