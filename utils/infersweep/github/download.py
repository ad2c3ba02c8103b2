"""Fetching a workflow run's results into a folder that `show`, `compare` and `report` read."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from infersweep.core.errors import InfersweepError, UsageError, suggestion
from infersweep.core.names import safe_name
from infersweep.formats.artifacts import CHANGELOG_ARTIFACT, EVAL_ROWS_ARTIFACT, ROWS_ARTIFACT, RUN_STATS_ARTIFACT
from infersweep.github.api import Artifact, GitHub
from infersweep.github.archives import fetch
from infersweep.github.manifest import RUN_ARTIFACT

_AGGREGATES = (ROWS_ARTIFACT, EVAL_ROWS_ARTIFACT, RUN_STATS_ARTIFACT, CHANGELOG_ARTIFACT)
_RUN = re.compile(r"(?:https?://[^/]+/(?P<repo>[^/]+/[^/]+)/actions/runs/)?(?P<id>[0-9]{1,19})(?:[/?#].*)?")


def parse_run(text: str) -> tuple[str | None, int]:
    """The repository, if the text names one, and the run's id."""
    if not (found := _RUN.fullmatch(text.strip())):
        raise UsageError(f'"{text}" is not a run; give its id, or the address of its page')
    return found["repo"], int(found["id"])


def _results(github: GitHub, run_id: int) -> list[Artifact]:
    """Our run folder, else the aggregates, which are all that a run of InferenceX's has."""
    found = list(github.artifacts(run_id, name=RUN_ARTIFACT).values())
    found = found or [each for name in _AGGREGATES for each in github.artifacts(run_id, name=name).values()]
    if not any(each.name in (RUN_ARTIFACT, ROWS_ARTIFACT, EVAL_ROWS_ARTIFACT) for each in found):
        run = github.run(run_id)
        why = f"ended as {run.conclusion} without results" if run.completed else "has not finished; add --watch"
        raise InfersweepError(f"{run.html_url} {why}")
    return found


def _matching(github: GitHub, run_id: int, patterns: Sequence[str]) -> list[Artifact]:
    artifacts = github.artifacts(run_id)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in artifacts):
            raise InfersweepError(f'run {run_id} has no artifact "{pattern}"; {suggestion(pattern, artifacts)}')
    return [each for name, each in artifacts.items() if any(fnmatchcase(name, pattern) for pattern in patterns)]


def download(github: GitHub, run_id: int, out: Path, patterns: Sequence[str] = ()) -> None:
    """Without patterns, the results, directly in `out`. With them, each match in a folder of its name."""
    if patterns:
        for artifact in _matching(github, run_id, patterns):
            fetch(github, artifact, out / safe_name(artifact.name, 255), replace=False)
        return
    for artifact in _results(github, run_id):
        fetch(github, artifact, out, replace=False)


def require_no_run(out: Path) -> None:
    if any(out.glob("agg_*.json")) or (out / "plan.json").exists():
        raise UsageError(f"{out} already holds results, which these would mix with; give another --out")
