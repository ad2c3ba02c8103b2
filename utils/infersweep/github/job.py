"""The steps of a workflow job that measures: fetch earlier attempts, run, and sort its files into artifacts."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from infersweep.core import stored
from infersweep.core.errors import InfersweepError
from infersweep.core.files import write_json
from infersweep.core.job import METHOD_VERSION, Job, Plan
from infersweep.core.messages import say
from infersweep.core.result import Measurement, Result, WorkflowRun
from infersweep.formats.agg_row import point_row
from infersweep.formats.artifacts import (
    job_artifacts,
    lifted_folder,
    result_filename,
    result_name,
    row_file_name,
    rows_artifact,
)
from infersweep.formats.point_fields import is_replay
from infersweep.formats.run_stats import JOB_RECORD_FILE, SUCCESS, JobRecord
from infersweep.formats.script_env import MODAL_SECRETS
from infersweep.github import actions
from infersweep.github.manifest import PLANNED, RUN, UPLOAD, Manifest, failed_logs_artifact, measured_artifact
from infersweep.github.memory import recalled
from infersweep.results.store import RunFolder
from infersweep.results.summaries import shortfalls, valid_repeats
from infersweep.sweep.power import audit_power

_SECRETS = ("HF_TOKEN", *MODAL_SECRETS)  # as sweep.yml passes them


def planned_job(job_id: str) -> tuple[Job, Manifest]:
    manifest = Manifest.load(PLANNED)
    for job in manifest.pending(RunFolder(PLANNED).plan()):
        if job.id == job_id:
            return job, manifest
    raise InfersweepError(f'the plan in {PLANNED} has no job "{job_id}" to run')


def _adopt_secrets() -> None:
    """The repository's secrets win over the runner's own, where they are set."""
    for name in _SECRETS:
        if value := os.environ.pop(f"REPOSITORY_{name}", None):
            os.environ[name] = value


def run_job(job_id: str) -> None:
    from infersweep.results.collect import require_none
    from infersweep.sweep.dry_run import job_lines
    from infersweep.sweep.executor import execute
    from infersweep.sweep.options import RunOptions

    _adopt_secrets()
    job, manifest = planned_job(job_id)
    if manifest.method_version != METHOD_VERSION:
        raise InfersweepError(
            f"the plan is for method version {manifest.method_version}, and this runner's infersweep measures by "
            f"version {METHOD_VERSION}; install what .github/actions/infersweep/source.txt names"
        )
    if manifest.power_producer_sha:
        os.environ["POWER_PRODUCER_SHA"] = manifest.power_producer_sha
    say("\n".join(job_lines(job, None)))
    options = RunOptions(
        reuse=recalled(),
        require_power=manifest.require_power,
        profile=manifest.profile,
        report=False,
        workflow_run=WorkflowRun(manifest.commit, actions.run_id(), actions.run_url(), manifest.pull_number),
        one_off=manifest.one_off,
    )
    short = execute(Plan((job,), manifest.mode.repeats), RUN, options).shortfalls
    actions.annotate("error", list(map(str, short)))
    require_none(short)


def _job_name(job: Job, runner_name: str) -> str:
    """InferenceX's name leaves out much that tells jobs apart; where two would share it, each gains its id's hash."""
    name = result_filename(job, runner_name)
    others = (other for other in RunFolder(PLANNED).plan().jobs if other.id != job.id and other.is_eval == job.is_eval)
    return f"{name}_{job.id[-10:]}" if any(result_filename(other, runner_name) == name for other in others) else name


def _copy(files: Iterable[Path], source: Path, target: Path, lifted: Path | None = None) -> None:
    """What lies in the folder `lifted` goes to the top."""
    for path in files:
        copy = target / path.relative_to(lifted if lifted and path.is_relative_to(lifted) else source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def _stage_rows(job: Job, name: str, results: Sequence[Result]) -> None:
    points = valid_repeats(results)
    for repeats in points:
        write_json(UPLOAD / "rows" / row_file_name(repeats.median), point_row(repeats))
    if points:
        actions.set_output("rows", rows_artifact(job, name))


def _stage_results(job: Job, run: RunFolder, record: JobRecord) -> None:
    """The artifact holds a folder of its own name, so that the collector can unpack all of them into one."""
    name = measured_artifact(job.id, actions.attempt())
    _copy(run.result_files(), run.path, UPLOAD / "measured" / name)
    stored.save(UPLOAD / "measured" / name / JOB_RECORD_FILE, "job-record", record)
    actions.set_output("measured", name)


def _audit_the_unmeasured(job: Job, node: str, folder: Path, results: Sequence[Result]) -> None:
    """Give each fixed-length point a power audit, if only one that says it was never measured."""
    if job.is_eval or is_replay(job.first):
        return
    measured = {result.planned.fingerprint for result in results if result.valid}  # perhaps by an earlier run
    for planned in (each for each in job.points if each.fingerprint not in measured):
        name = result_name(planned.point, node)
        if not any(folder.rglob(f"power_validation_{name}*")):
            audit_power(planned.point, Measurement(), (), folder, name)


def stage(job_id: str) -> None:
    (job, manifest), run = planned_job(job_id), RunFolder(RUN)
    results, node = run.results(), os.environ.get("RUNNER_NAME") or "local_0"
    status = "failure" if shortfalls(Plan((job,), manifest.mode.repeats), results, manifest.require_power) else SUCCESS
    _stage_results(job, run, JobRecord(job.first.runner, node, status))
    name, folder = _job_name(job, node), run.job_folder(job.id)
    _stage_rows(job, name, results)
    _audit_the_unmeasured(job, node, folder, results)
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    for step, (artifact, chosen) in job_artifacts(job, name, files).items():
        if chosen:
            _copy(chosen, folder, UPLOAD / step, lifted_folder(job, folder))
            actions.set_output(step, artifact)
            if step == "logs" and status != SUCCESS:
                actions.set_output("failed-logs", failed_logs_artifact(job.id, actions.attempt()))
