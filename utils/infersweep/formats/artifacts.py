"""InferenceX's names for result files and artifacts, and which of a job's files each artifact holds."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from infersweep.core.job import Job
from infersweep.core.metrics import IMAGES, TOKENS
from infersweep.core.names import safe_name
from infersweep.core.point import MultiNode, Parallelism, Point
from infersweep.core.result import Result
from infersweep.formats.aiperf import replay_folder
from infersweep.formats.fields import flag
from infersweep.formats.point_fields import is_replay
from infersweep.formats.run_stats import SUCCESS, JobRecord

ROWS_ARTIFACT, ROWS_FILE = "results_bmk", "agg_bmk.json"
# Readers of `agg_bmk.json` and of the `bmk_*` artifacts expect tokens.
ROWS_FILES = {TOKENS: ROWS_FILE, IMAGES: "agg_images.json"}
ROWS_ARTIFACTS = {TOKENS: ROWS_ARTIFACT, IMAGES: "results_images"}
_ROWS_PREFIXES = {TOKENS: "bmk_", IMAGES: "images_"}  # of one job's artifact
EVAL_ROWS_ARTIFACT, EVAL_ROWS_FILE = "eval_results_all", "agg_eval_all.json"
RUN_STATS_ARTIFACT, RUN_STATS_FILE = "run-stats", "run_stats.json"
CHANGELOG_ARTIFACT, CHANGELOG_METADATA_FILE = "changelog-metadata", "changelog_metadata.json"
ALL_ROWS_FILE = "agg_all.json"
REPLAY_FILES_PREFIX, REPLAY_ROWS_PREFIX = "agentic_", "bmk_agentic_"

_MAX_LADDER = 24
_LOGS = ("*.log", "*.out", "*.tar.gz", "*_config.json")
PROFILE_PREFIX = "profile_"
_TELEMETRY = ("gpu_metrics*",)
_AUDIT = ("power_validation_*", "*_conc*.json", "LOGS/*/results_*.json", *_TELEMETRY, "power/*", "power/*/*")
_EVAL = ("meta_env.json", "results*.json", "sample*.jsonl", "*pred*.json*", "swebench_report_*.json", "*.traj*")
_TOO_LARGE = ("inputs.json", "profile_export_raw.jsonl")  # AIPerf's copies of every prompt
# A job leaves its logs always, and its rows or scores on success. Each name ends in its runner's.
_JOB_ARTIFACT = re.compile(
    r"(?P<prefix>(?:eval_|multinode_)?server_logs_|bmk_agentic_|bmk_|images_|eval_(?!gpu_metrics_))"
    r"(?P<name>.+_conc[\dx]+_(?P<node>.+?)(?:_recipe-[0-9a-f]{16})?)"
)


def _sizes(sizes: Parallelism) -> str:
    more = "".join(f"-{name}{size}" for name, size in sizes.diffusion_sizes.items())
    return f"tp{sizes.tp}-pp{sizes.pp}-dcp{sizes.dcp}-pcp{sizes.pcp}-ep{sizes.ep}{more}"


def _topology(topology: Parallelism | MultiNode) -> str:
    if isinstance(topology, Parallelism):
        return f"{_sizes(topology)}-dpa{flag(topology.dp_attention)}_disagg-false"
    prefill, decode = (
        f"{_sizes(role.parallelism)}-dp{flag(role.parallelism.dp_attention)}-nw{role.workers}"
        for role in (topology.prefill, topology.decode)
    )
    return f"prefill-{prefill}_decode-{decode}_disagg-{flag(topology.disagg)}"


def result_name(point: Point, runner_name: str, concs: Sequence[int] = ()) -> str:
    """Make the `RESULT_FILENAME` of a point, or with `concs` of its whole job."""
    what = point.deployment
    ladder = safe_name("x".join(map(str, concs or [point.conc])), _MAX_LADDER)
    recipe = f"_recipe-{point.recipe_fingerprint[:16]}" if point.recipe_fingerprint else ""
    arrivals = "".join(f"_{name.rpartition('_')[2]}{value:g}" for name, value in point.arrivals.items())
    return safe_name(
        f"{point.exp_name}{arrivals}_{what.precision}_{what.framework}_{_topology(what.topology)}"
        f"_spec-{what.spec_decoding}_conc{ladder}_{runner_name}{recipe}"
    )


def result_filename(job: Job, runner_name: str) -> str:
    return result_name(job.first, runner_name, [planned.point.conc for planned in job.points])


def rows_artifact(job: Job, name: str) -> str:
    prefix = REPLAY_ROWS_PREFIX if is_replay(job.first) else _ROWS_PREFIXES[job.first.workload.work]
    return prefix + name


def row_file_name(result: Result) -> str:
    """Name a point's row in its job's artifact."""
    return f"{result.name}.json" if is_replay(result.planned.point) else f"agg_{result.name}.json"


def _matching(files: Iterable[Path], patterns: Sequence[str]) -> list[Path]:
    return [path for path in files if any(map(path.match, patterns))]


def job_artifacts(job: Job, name: str, files: list[Path]) -> dict[str, tuple[str, list[Path]]]:
    """Sort a job's files into artifacts. Returns each one's name and files, by the workflow step that uploads it."""
    multi_node = job.deployment.topology.multi_node
    mark = "eval_" if job.is_eval else ""
    logs = "multinode_server_logs" if multi_node else "server_logs"
    contents = {
        "logs": (f"{mark}{logs}_{name}", _matching(files, _LOGS)),
        "telemetry": (f"{mark}gpu_metrics_{name}", _matching(files, _TELEMETRY)),
    }
    if job.is_eval:
        experiment = "" if multi_node else f"{safe_name(job.first.exp_name, 24)}_"
        return contents | {"rows": (f"eval_{experiment}{name}", _matching(files, _EVAL))}
    traces = [path for path in files if path.parent.name.startswith(PROFILE_PREFIX)]
    contents["profile"], files = (PROFILE_PREFIX + name, traces), [path for path in files if path not in traces]
    if is_replay(job.first):
        left_out = set(_matching(files, (*_LOGS, *_TOO_LARGE, "gpu_state*")))
        return contents | {"audit": (REPLAY_FILES_PREFIX + name, [path for path in files if path not in left_out])}
    return contents | {"audit": (f"power_audit_{name}", _matching(files, _AUDIT))}


def lifted_folder(job: Job, folder: Path) -> Path | None:
    """Find the folder whose files go to the top of an artifact, where the dashboard seeks a lone replay's."""
    if not is_replay(job.first) or len(job.points) > 1:
        return None
    return next(filter(Path.is_dir, (folder / replay_folder(job.first.conc), folder / "results")), None)


def is_raw_eval(artifact: str) -> bool:
    """Whether an artifact holds an eval job's scores, rather than its logs or a whole run's."""
    return bool(re.match(r"eval_(?!results_all$|gpu_metrics_|(multinode_)?server_logs_)", artifact))


def holds_rows(name: str, within: str) -> bool:
    """Whether a downloaded JSON file holds rows. A lone artifact is unpacked without a folder of its name."""
    if within:
        return name in ROWS_FILES.values() or any(f"/{each}" in f"/{within}" for each in _ROWS_PREFIXES.values())
    is_named_so = name.startswith("agg_") or "_conc" in name
    return is_named_so and name not in (EVAL_ROWS_FILE, ALL_ROWS_FILE) and "power_valid" not in name


def jobs_behind(artifacts: Iterable[str]) -> list[JobRecord]:
    """Tell from the names of InferenceX's artifacts which jobs ran, and how they ended."""
    found = [match for name in artifacts if (match := _JOB_ARTIFACT.fullmatch(name))]
    jobs = {}
    for match in sorted(found, key=lambda match: "logs" not in match["prefix"]):
        # A single-node eval's artifact repeats the experiment's name in front.
        job = match["prefix"].startswith("eval_"), re.sub(r"^(.+_)\1", r"\1", match["name"])
        jobs[job] = JobRecord("", match["node"], "failure" if "logs" in match["prefix"] else SUCCESS)
    return list(jobs.values())
