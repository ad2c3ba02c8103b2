"""Telling a dashboard's repository that a run has results to ingest."""

import tempfile
from pathlib import Path

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.messages import count, say
from infersweep.core.metrics import TOKENS
from infersweep.formats.artifacts import EVAL_ROWS_ARTIFACT, ROWS_ARTIFACT
from infersweep.formats.point_fields import is_replay
from infersweep.github import actions
from infersweep.github.api import GitHub, Run
from infersweep.github.connect import connect
from infersweep.github.manifest import PLAN_ARTIFACT, RUN_ARTIFACT, Manifest, Reuse
from infersweep.github.sweeps import fetch_named
from infersweep.results.loading import load
from infersweep.results.store import RunFolder


def _require_finished_push(run: Run) -> None:
    if (run.workflow, run.event) != (actions.SWEEP_WORKFLOW, "push"):
        raise UsageError(f"run {run.id} is not a run of {actions.SWEEP_WORKFLOW} on main; check the merge run's id")
    if run.conclusion == "cancelled":
        raise InfersweepError(f"run {run.id} was cancelled, and is never published; re-run its failed jobs")
    if not run.completed and run.id != actions.run_id():
        raise InfersweepError(f"run {run.id} has not finished")


def _source(github: GitHub, merge: Run, reuse: Reuse | None, asked: int | None) -> int:
    """Main's own run, or the run that it reused whole, which has the logs and traces as well."""
    reused = reuse.source.run_id if reuse and reuse.source and reuse.whole else None
    if asked not in (None, merge.id, reused):
        raise UsageError(f"run {merge.id} did not reuse all of run {asked}; give {merge.id} as the source too")
    if reused and asked != merge.id:
        kept = github.artifacts(reused, name=RUN_ARTIFACT).values()
        return reused if any(not artifact.expired for artifact in kept) else merge.id
    return merge.id


def _event(
    github: GitHub, merge: Run, source_run_id: int | None, folder: RunFolder
) -> tuple[str, dict[str, str]] | None:
    """None for a run of images alone, which a dashboard has no place for."""
    has_plan = fetch_named(github, merge.id, PLAN_ARTIFACT, folder.path) and folder.plan_file.exists()
    if has_plan and all(each.point.workload.work is not TOKENS for each in folder.plan().points):
        return None
    held = [fetch_named(github, merge.id, name, folder.path) for name in (ROWS_ARTIFACT, EVAL_ROWS_ARTIFACT)]
    if not (any(held) and has_plan):
        raise InfersweepError(f"run {merge.id} holds no valid result, so nothing is published")
    source = _source(github, merge, Manifest.load(folder.path).reuse, source_run_id)
    payload = {"source-run-id": str(source), "merge-run-id": str(merge.id)}
    agentic = {planned.fingerprint for planned in folder.plan().points if is_replay(planned.point)}
    if not agentic:
        return "ingest-results", payload
    if lacking := agentic - {
        each.provenance.fingerprint for each in (load(folder.rows_file).summaries if held[0] else ())
    }:
        raise InfersweepError(f"run {merge.id} lacks {count(len(lacking), 'agentic point')}; re-run its failed jobs")
    return "ingest-agentic-results", payload | {"database-target": "production"}


def publish(github: GitHub, merge_run_id: int, source_run_id: int | None = None) -> None:
    dashboard = connect(actions.variable("DASHBOARD_REPOSITORY"), actions.variable("DASHBOARD_TOKEN"))
    merge = github.run(merge_run_id)
    _require_finished_push(merge)
    with tempfile.TemporaryDirectory() as scratch:
        event = _event(github, merge, source_run_id, RunFolder(Path(scratch)))
    if not event:
        say(f"Run {merge.id} measured only images, which are not published")
        return
    event_type, payload = event
    dashboard.send_event(event_type, payload)
    say(f"Told {dashboard.repo} to ingest run {payload['source-run-id']}")
