"""Fetching a workflow run's results, or main's latest, into a folder that `show`, `compare` and `report` read."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

from infersweep.core.errors import InfersweepError, UsageError, suggestion
from infersweep.core.files import write_atomic, write_json
from infersweep.core.names import safe_name
from infersweep.formats.artifacts import CHANGELOG_ARTIFACT, EVAL_ROWS_ARTIFACT, ROWS_ARTIFACT, RUN_STATS_ARTIFACT
from infersweep.formats.fields import utc_date
from infersweep.github.api import Artifact, GitHub
from infersweep.github.archives import fetch
from infersweep.github.main_page import main_blocks
from infersweep.github.main_state import MainState
from infersweep.github.manifest import RUN_ARTIFACT
from infersweep.github.results_branch import BRANCH, read_main
from infersweep.report.document import as_markdown
from infersweep.report.page import render
from infersweep.results.points import reconcile
from infersweep.results.store import RunFolder

MAIN_PAGE = "configs.md"

_AGGREGATES = (ROWS_ARTIFACT, EVAL_ROWS_ARTIFACT, RUN_STATS_ARTIFACT, CHANGELOG_ARTIFACT)
_RUN = re.compile(r"(?:https?://[^/]+/(?P<repo>[^/]+/[^/]+)/actions/runs/)?(?P<id>[0-9]{1,19})(?:[/?#].*)?")


def parse_run(text: str) -> tuple[str | None, int]:
    """The repository, if the text names one, and the run's id."""
    if not (found := _RUN.fullmatch(text.strip())):
        raise UsageError(f'"{text}" is not a run; give its id, the address of its page, or --main')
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
    if any(out.glob("agg_*.json")) or any((out / name).exists() for name in ("plan.json", "report.html", MAIN_PAGE)):
        raise UsageError(f"{out} already holds results, which these would mix with; give another --out")


def moment_of(text: str) -> datetime:
    """Read `--as-of`. A day counts to its end, and a time without a zone is UTC."""
    try:
        date = utc_date(text.strip())
    except (ValueError, OverflowError):
        raise UsageError(f'--as-of "{text}" is not a date; write it as in 2026-01-31, or 2026-01-31T18:00') from None
    return datetime.fromisoformat(date if "T" in date else f"{date}T23:59:59Z")


def write_main(main: MainState, out: Path, now: datetime) -> None:
    """Write each config's latest rows, the page of their health, and a report with their trends."""
    folder, loaded = RunFolder(out), main.latest()
    folder.write_rows(main.latest_rows(evals=False))
    if loaded.scores:
        write_json(folder.eval_rows_file, main.latest_rows(evals=True))
    write_atomic(out / MAIN_PAGE, as_markdown(main_blocks(main, now)))
    newest = {(each.key.bare, each.provenance.config_key): each for each in loaded.summaries}
    for each in main.history().summaries:
        if (latest := newest.get((each.key.bare, each.provenance.config_key))) and each.date < latest.date:
            loaded.summaries.append(each)
    reconcile(loaded.summaries)
    write_atomic(folder.report_file, render(loaded))


def download_main(github: GitHub, out: Path, moment: datetime | None) -> MainState:
    whole = read_main(github)
    main = whole.as_of(moment) if moment else whole
    if not whole.records:
        advice = "the first run on main makes it. For older workflows, run `infersweep init . --workflows-only`"
        raise InfersweepError(f"{github.repo} has no results on the branch {BRANCH}; {advice}")
    if not main.records:
        raise InfersweepError(f"main held no results then; its first are of {min(each.date for each in whole.records)}")
    write_main(main, out, moment or datetime.now(UTC))
    return main
