"""Where results lie in a folder, ours or InferenceX's, however deep."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.core.errors import Fault, InputError
from infersweep.formats.artifacts import (
    CHANGELOG_METADATA_FILE,
    ROWS_ARTIFACT,
    ROWS_ARTIFACTS,
    ROWS_FILES,
    RUN_STATS_FILE,
    holds_rows,
)
from infersweep.formats.eval_folder import META_FILE
from infersweep.formats.run_stats import JOB_RECORD_FILE
from infersweep.results.store import PLAN_FILE, PROJECTED_FILE

_STORED_RESULT = re.compile(r"([0-9a-f]{16})-r\d+\.json")
_ROW_FILES = (".json", ".jsonl", ".csv")
_COMPANIONS = (PROJECTED_FILE, CHANGELOG_METADATA_FILE, RUN_STATS_FILE)


@dataclass
class Artifacts:
    plans: list[Path] = field(default_factory=list)
    results: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))  # every copy, by point
    job_records: list[Path] = field(default_factory=list)
    rows: list[Path] = field(default_factory=list)
    evals: list[Path] = field(default_factory=list)  # folders
    names: list[str] = field(default_factory=list)  # of folders


def _add_file(found: Artifacts, folder: str, name: str, within: str) -> None:
    if stored := _STORED_RESULT.fullmatch(name):
        found.results[stored[1]].append(Path(folder, name))
    elif name == PLAN_FILE:
        found.plans.append(Path(folder, name))
    elif name == JOB_RECORD_FILE:
        found.job_records.append(Path(folder, name))
    elif name == META_FILE:
        found.evals.append(Path(folder))
    elif name.endswith(".json") and holds_rows(name, within):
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


def companion(folder: Path, name: str, artifact: str) -> Path | None:
    """Find a companion file: in the folder, or in its own artifact's folder as `gh run download` lays them out."""
    places = [folder / name, folder / artifact / name]
    if folder.absolute().name == ROWS_ARTIFACT:
        places.append(folder.absolute().parent / artifact / name)
    return next((place for place in places if place.is_file()), None)


def row_sources(folder: Path) -> list[Path]:
    """Find what holds the rows of a folder that is not one run: the runs inside it, else its row files."""
    if merged := [path for work, name in ROWS_FILES.items() if (path := companion(folder, name, ROWS_ARTIFACTS[work]))]:
        return merged
    named = (
        sorted(plan.parent for plan in folder.glob(f"*/{PLAN_FILE}"))
        or sorted(path for name in ROWS_FILES.values() for path in folder.rglob(name))
        or sorted({*folder.rglob("agg_*.json"), *folder.glob("bmk_*/*.json")})
    )
    if named or (folder / PLAN_FILE).is_file():
        return named
    # People keep the repeats of a sweep in files of any name.
    files = (path for path in folder.glob("[!.]*") if path.is_file() and path.name not in _COMPANIONS)
    return sorted(path for path in files if path.name.lower().removesuffix(".gz").endswith(_ROW_FILES))


def runs_and_files(folder: Path) -> Iterator[Path]:
    """List every run below a folder, and every file outside a run."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file() or (path / PLAN_FILE).is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from runs_and_files(path)
