"""Finished points that `--reuse-from` offers to a run."""

from pathlib import Path

from infersweep.core.errors import Fault, InputError
from infersweep.core.job import Plan
from infersweep.core.result import Result
from infersweep.results.aggregate import is_reusable
from infersweep.results.store import RunFolder


def finished_in(source: Path, plan: Plan) -> list[Result]:
    """`source` is a run folder or a history file."""
    return list(filter(is_reusable, _results_in(source, plan)))


def _results_in(source: Path, plan: Plan) -> list[Result]:
    if source.is_dir():
        folder = RunFolder(source)
        if not folder.result_files():
            raise InputError(Fault(source, None, "holds no results; give a run's --out folder or a history file"))
        return [*folder.all_results(), *folder.superseded_results()]
    from infersweep.results.history import reusable_results

    return reusable_results(source, {planned.fingerprint for planned in plan.points})
