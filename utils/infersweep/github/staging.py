"""Sorting a job's files into InferenceX's artifacts. It runs after a failure or a cancellation too."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from infersweep.core import stored
from infersweep.core.files import write_json
from infersweep.core.job import Job, Plan
from infersweep.core.names import result_name, safe_name
from infersweep.core.point import Kind, MultiNode
from infersweep.core.result import Result
from infersweep.github import actions
from infersweep.github.job import planned_job
from infersweep.github.manifest import PLANNED, RUN, UPLOAD, measured_artifact
from infersweep.launch.base import Telemetry
from infersweep.launch.script_env import result_filename
from infersweep.results.agentic.export import replay_folder
from infersweep.results.aggregate import aggregate, shortfalls
from infersweep.results.run_stats import JOB_RECORD_FILE, SUCCESS, JobRecord
from infersweep.results.store import RunFolder
from infersweep.sweep.power import audit_power

_LOGS = ("*.log", "*.out", "*.tar.gz", "*_config.json")
_TELEMETRY = ("gpu_metrics*",)
_AUDIT = ("power_validation_*", "*_conc*.json", "LOGS/*/results_*.json", *_TELEMETRY, "power/*", "power/*/*")
_EVAL = ("meta_env.json", "results*.json", "sample*.jsonl", "*pred*.json*", "swebench_report_*.json", "*.traj*")
_TOO_LARGE = ("inputs.json", "profile_export_raw.jsonl")  # AIPerf's copies of every prompt


def _matching(files: Iterable[Path], patterns: Sequence[str]) -> list[Path]:
    return [path for path in files if any(map(path.match, patterns))]


def _job_name(job: Job, runner_name: str) -> str:
    """InferenceX's name leaves out much that tells jobs apart; where two would share it, each gains its id's hash."""
    name = result_filename(job, runner_name)
    others = (other for other in RunFolder(PLANNED).plan().jobs if other.id != job.id and other.kind is job.kind)
    return f"{name}_{job.id[-10:]}" if any(result_filename(other, runner_name) == name for other in others) else name


def _contents(job: Job, name: str, files: list[Path]) -> dict[str, tuple[str, list[Path]]]:
    """By the action's upload step: an artifact's name and its files."""
    multi_node = isinstance(job.deployment.topology, MultiNode)
    mark = "eval_" if job.kind is Kind.EVAL else ""
    contents = {
        "logs": (f"{mark}{'multinode_' * multi_node}server_logs_{name}", _matching(files, _LOGS)),
        "telemetry": (f"{mark}gpu_metrics_{name}", _matching(files, _TELEMETRY)),
    }
    if job.kind is Kind.EVAL:
        experiment = "" if multi_node else f"{safe_name(job.first.exp_name, 24)}_"
        return contents | {"rows": (f"eval_{experiment}{name}", _matching(files, _EVAL))}
    if job.kind is Kind.AGENTIC:
        left_out = set(_matching(files, (*_LOGS, *_TOO_LARGE)))
        return contents | {"audit": (f"agentic_{name}", [path for path in files if path not in left_out])}
    return contents | {"audit": (f"power_audit_{name}", _matching(files, _AUDIT))}


def _replay_root(job: Job, folder: Path) -> Path | None:
    """The dashboard looks for a lone point's `aiperf_artifacts/` at the top of its artifact."""
    if job.kind is not Kind.AGENTIC or len(job.points) > 1:
        return None
    return next(filter(Path.is_dir, (folder / replay_folder(job.first.conc), folder / "results")), None)


def _copy(files: Iterable[Path], source: Path, target: Path, lifted: Path | None = None) -> None:
    """What lies in the folder `lifted` goes to the top."""
    for path in files:
        copy = target / path.relative_to(lifted if lifted and path.is_relative_to(lifted) else source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def _stage_rows(job: Job, name: str, results: Sequence[Result]) -> None:
    agentic = job.kind is Kind.AGENTIC
    rows = {result.name: row for result in results for row in aggregate([result])}
    for point_name, row in rows.items():
        write_json(UPLOAD / "rows" / f"{'' if agentic else 'agg_'}{point_name}.json", row)
    if rows:
        actions.set_output("rows", f"bmk_{'agentic_' * agentic}{name}")


def _stage_results(job: Job, run: RunFolder, record: JobRecord) -> None:
    """The artifact holds a folder of its own name, so that the collector can unpack all of them into one."""
    name = measured_artifact(job.id, actions.attempt())
    _copy(run.result_files(), run.path, UPLOAD / "measured" / name)
    stored.save(UPLOAD / "measured" / name / JOB_RECORD_FILE, "job-record", record)
    actions.set_output("measured", name)


def _audit_the_unmeasured(job: Job, node: str, folder: Path) -> None:
    """Each throughput point has a power audit, if only one that says it was never measured."""
    for planned in job.points if job.kind is Kind.THROUGHPUT else ():
        name = result_name(planned.point, node)
        if not any(folder.rglob(f"power_validation_{name}*")):
            audit_power(planned.point, None, Telemetry(), folder, name)


def stage(job_id: str) -> None:
    (job, manifest), run = planned_job(job_id), RunFolder(RUN)
    results, node = run.results(), os.environ.get("RUNNER_NAME") or "local_0"
    status = "failure" if shortfalls(Plan((job,)), results, manifest.require_power) else SUCCESS
    _stage_results(job, run, JobRecord(job.first.runner, node, status))
    name, folder = _job_name(job, node), run.job_folder(job.id)
    _stage_rows(job, name, results)
    _audit_the_unmeasured(job, node, folder)
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    for step, (artifact, chosen) in _contents(job, name, files).items():
        if chosen:
            _copy(chosen, folder, UPLOAD / step, _replay_root(job, folder))
            actions.set_output(step, artifact)
