"""Finding what matters in a folder of downloaded artifacts, ours or InferenceX's, however deep it lies."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.core.errors import Fault, InputError
from infersweep.results.evals.folder import META_FILE
from infersweep.results.run_stats import JOB_RECORD_FILE, SUCCESS, JobRecord
from infersweep.results.store import RunFolder

_STORED_RESULT = re.compile(r"([0-9a-f]{16})-r\d+\.json")
# A job of InferenceX's leaves its logs always, and its rows or scores on success. Each name ends in its runner's.
_JOB_ARTIFACT = re.compile(
    r"(?P<prefix>(?:eval_|multinode_)?server_logs_|bmk_agentic_|bmk_|eval_(?!gpu_metrics_))"
    r"(?P<name>.+_conc[\dx]+_(?P<node>.+?)(?:_recipe-[0-9a-f]{16})?)"
)
ALL_ROWS_FILE = "agg_all.json"
_PLAN_FILE, _ROWS_FILE = RunFolder(Path()).plan_file.name, RunFolder(Path()).rows_file.name
_NOT_ROWS = (RunFolder(Path()).eval_rows_file.name, ALL_ROWS_FILE)


@dataclass
class Artifacts:
    plans: list[Path] = field(default_factory=list)
    results: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))  # every copy, by point
    job_records: list[Path] = field(default_factory=list)
    rows: list[Path] = field(default_factory=list)
    evals: list[Path] = field(default_factory=list)  # folders
    names: list[str] = field(default_factory=list)  # of folders

    def jobs_by_name(self) -> list[JobRecord]:
        """What the names of InferenceX's artifacts tell of its jobs."""
        found = [match for name in self.names if (match := _JOB_ARTIFACT.fullmatch(name))]
        jobs = {}
        for match in sorted(found, key=lambda match: "logs" not in match["prefix"]):
            # A single-node eval's artifact repeats the experiment's name in front.
            job = match["prefix"].startswith("eval_"), re.sub(r"^(.+_)\1", r"\1", match["name"])
            jobs[job] = JobRecord("", match["node"], "failure" if "logs" in match["prefix"] else SUCCESS)
        return list(jobs.values())


def is_raw_eval(name: str) -> bool:
    """Whether an artifact holds an eval job's scores, rather than its logs or a whole run's."""
    return bool(re.match(r"eval_(?!results_all$|gpu_metrics_|(multinode_)?server_logs_)", name))


def _holds_rows(name: str, within: str) -> bool:
    """With one match, download-artifact unpacks it without a folder of its name."""
    if not within:
        return name not in _NOT_ROWS and (name.startswith("agg_") or "_conc" in name) and "power_valid" not in name
    return name == _ROWS_FILE or "/bmk_" in f"/{within}"


def _add_file(found: Artifacts, folder: str, name: str, within: str) -> None:
    if stored := _STORED_RESULT.fullmatch(name):
        found.results[stored[1]].append(Path(folder, name))
    elif name == _PLAN_FILE:
        found.plans.append(Path(folder, name))
    elif name == JOB_RECORD_FILE:
        found.job_records.append(Path(folder, name))
    elif name == META_FILE:
        found.evals.append(Path(folder))
    elif name.endswith(".json") and _holds_rows(name, within):
        found.rows.append(Path(folder, name))


def find_artifacts(*roots: Path) -> Artifacts:
    found = Artifacts()
    for root in roots:
        if not root.is_dir():
            raise InputError(Fault(root, None, "is not a folder; give the one that artifacts were downloaded into"))
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            found.names += folders
            for name in sorted(name for name in names if not name.startswith(".")):
                _add_file(found, folder, name, within=folder.removeprefix(str(root)))
    return found
