"""`run_stats.json`: how many jobs each cluster and each of its nodes took, and how they ended."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from infersweep.core.point import fleet_of
from infersweep.core.repository import Repository
from infersweep.core.schema import read_checked

SUCCESS = "success"
JOB_RECORD_FILE = "job.json"
_CLUSTER = "cluster:"

Clusters = Mapping[str, Sequence[str]]  # a cluster's name -> its nodes


@dataclass(frozen=True)
class JobRecord:
    """One attempt at one job."""

    label: str  # the runner label that it asked for
    node: str | None  # the runner that took it; None if none did
    status: str  # GitHub's word: success, failure, cancelled, queued...


def read_clusters(repository: Repository) -> dict[str, list[str]]:
    """The `cluster:` labels of runners.yaml, or where it has none the keys of its `hardware`."""
    if not repository.runners_file.exists():
        return {}
    runners = read_checked(repository.runners_file, "runners").data
    labels = runners["labels"]
    names = [label for label in labels if label.startswith(_CLUSTER)] or runners.get("hardware", ())
    return {name.removeprefix(_CLUSTER): list(labels.get(name, ())) for name in names}


def _cluster(record: JobRecord, clusters: Clusters) -> str:
    """A node outside every cluster counts under its fleet, and a job that no node took under its label."""
    asked = record.label.removeprefix(_CLUSTER)
    if record.node is None:
        return asked
    holders = [name for name, nodes in clusters.items() if record.node in nodes]
    return asked if asked in holders else next(iter(holders), fleet_of(record.node))


def run_stats(records: Iterable[JobRecord], clusters: Clusters) -> dict[str, Any]:
    stats: dict[str, Any] = {name: {"n_success": 0, "total": 0, "nodes": {}} for name in clusters}
    for record in sorted(records, key=lambda record: record.node or ""):
        cluster = stats.setdefault(_cluster(record, clusters), {"n_success": 0, "total": 0, "nodes": {}})
        cluster["n_success"] += record.status == SUCCESS
        cluster["total"] += 1
        if record.node:
            statuses = cluster["nodes"].setdefault(record.node, {})
            statuses[record.status] = statuses.get(record.status, 0) + 1
    return dict(sorted(stats.items()))


def is_run_stats(content: object) -> bool:
    return isinstance(content, dict) and all(
        isinstance(each, dict) and "n_success" in each for each in content.values()
    )
