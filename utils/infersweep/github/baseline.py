"""The latest result on main for each point of a pull request, read from the artifacts of main's runs."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from infersweep.core.names import ROWS_ARTIFACT
from infersweep.github import actions
from infersweep.github.api import Artifact, GitHub
from infersweep.github.archives import fetch
from infersweep.results.reading.identity import Identity
from infersweep.results.reading.points import reconcile
from infersweep.results.reading.sources import Loaded, load

# A workflow's token has 1,000 requests an hour: this is at most 20 for the lists, and one a run.
_LISTED = 1000
_MOST_RUNS = 100


def _results_of_pushes(github: GitHub, branch: str) -> Iterator[Artifact]:
    """Newest first. A dispatch also runs "on" main, but may have measured anything."""
    pushes = {run.id for run in islice(github.runs(actions.SWEEP_WORKFLOW, event="push", branch=branch), _LISTED)}
    for artifact in islice(github.artifacts_named(ROWS_ARTIFACT), _LISTED if pushes else 0):
        if artifact.workflow_run and artifact.workflow_run.id in pushes and not artifact.expired:
            yield artifact


def baseline(github: GitHub, branch: str, identities: Iterable[Identity]) -> Loaded:
    """A run of main measures only what its merge changed, so this goes back until every point has a result."""
    wanted, found = set(identities), Loaded()
    for artifact in islice(_results_of_pushes(github, branch), _MOST_RUNS):
        with actions.optional(f"read artifact {artifact.id} of {branch}"), tempfile.TemporaryDirectory() as scratch:
            fetch(github, artifact, Path(scratch))
            measured = (record for record in load(Path(scratch)).records if record.measured)
            records = [record for record in measured if record.identity.as_planned in wanted]
            found.records += records
            wanted -= {record.identity.as_planned for record in records}
        if not wanted:
            break
    reconcile(found.records)
    return found
