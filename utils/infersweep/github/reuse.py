"""Reuse on merge, point by point. Whatever is doubtful is measured, and the reason is kept."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Plan, PlannedPoint
from infersweep.core.messages import count
from infersweep.core.result import Result
from infersweep.github.api import GitHub, Pull
from infersweep.github.approval import COMMAND, find_approval, find_source
from infersweep.github.archives import fetch
from infersweep.github.manifest import Reuse, SourceRun
from infersweep.launch.labels import NO_IMAGE
from infersweep.results.reuse import why_not_reusable
from infersweep.results.store import RunFolder


def merged_pull(github: GitHub, sha: str) -> Pull:
    pulls = [pull for pull in github.pulls_of(sha) if pull.merged_at]
    if len(pulls) != 1:
        raise InfersweepError(f"this commit belongs to {count(len(pulls), 'merged pull request')}, not to one")
    return pulls[0]


def _objection(planned: PlannedPoint, result: Result | None) -> str:
    if result is None:
        return "the source run has no result with the same fingerprint (new or changed since, or never finished)"
    return "; ".join(why_not_reusable(result, planned, across_runs=True))


def _take(source: SourceRun, offered: Mapping[tuple[str, int], Result], plan: Plan) -> tuple[Reuse, list[Result]]:
    taken, objections = [], Counter[str]()
    for job in plan.jobs:
        for planned in job.points:
            if objection := _objection(planned, offered.get((planned.fingerprint, 0))):
                objections[objection] += 1
            else:
                repeats = takewhile(bool, (offered.get((planned.fingerprint, repeat)) for repeat in itertools.count()))
                taken += [replace(each, planned=planned, job_id=job.id) for each in repeats if each and each.valid]
    environments = {
        ", ".join(fact for fact in result.environment.facts.values() if fact and fact != NO_IMAGE) for result in taken
    }
    reuse = Reuse(
        notes=tuple(f"{count(points, 'point')}: {objection}" for objection, points in objections.items()),
        pull_number=source.pr_number,
        source=source,
        fingerprints=frozenset(result.planned.fingerprint for result in taken),
        gpu_hours=sum(result.gpu_hours for result in taken),
        environments=tuple(sorted(environments)),
        whole=not objections and len(taken) == len(offered),
    )
    return reuse, taken


def reuse_on_merge(github: GitHub, sha: str, plan: Plan) -> tuple[Reuse, list[Result]]:
    """The results that stand in for points of main's own plan."""
    pull = None
    try:
        if (pull := merged_pull(github, sha)).from_fork:
            raise InfersweepError(f"pull request #{pull.number} came from a fork, whose results are never reused")
        if not (approval := find_approval(github, pull.number)):
            raise InfersweepError(f"nobody with write access commented {COMMAND} on pull request #{pull.number}")
        with tempfile.TemporaryDirectory() as scratch:
            source = find_source(github, pull, approval.run_id, Path(scratch))
            fetch(github, source.artifact, folder := Path(scratch, "run"))
            offered = {result.key: result for result in RunFolder(folder).all_results()}
    except InfersweepError as error:
        return Reuse(notes=(str(error),), pull_number=pull.number if pull else None), []
    run = source.run
    return _take(SourceRun(run.id, run.run_attempt, run.html_url, pull.number, run.head_sha), offered, plan)
