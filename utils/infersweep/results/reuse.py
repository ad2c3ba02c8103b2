"""The one rule for when a stored result stands in for a measurement: on resume, with --reuse-from, and in CI."""

from pathlib import Path

from infersweep.core.errors import Fault, InputError
from infersweep.core.job import METHOD_VERSION, Plan, PlannedPoint
from infersweep.core.result import Environment, Result
from infersweep.results.store import RunFolder
from infersweep.results.summaries import objections


def _what_changed(earlier: Result, planned: PlannedPoint) -> str:
    if earlier.planned.point.deployment.image != planned.point.deployment.image:
        return f"the image was {earlier.planned.point.deployment.image}"
    if settings := [name for name, value in vars(planned.load).items() if getattr(earlier.planned.load, name) != value]:
        return f"its load has changed ({', '.join(settings).replace('_', '-')})"
    if earlier.method_version != METHOD_VERSION:
        return f"it was measured by method {earlier.method_version}"
    return "its recipe, or a file of the repository that it uses, has changed"


def why_not_reusable(
    result: Result,
    planned: PlannedPoint,
    environment: Environment | None = None,
    *,
    require_power: bool = False,
    across_runs: bool = False,
) -> list[str]:
    """Say why a result cannot stand in for this point; nothing if it can. No `environment` is taken as unchanged."""
    if result.planned.fingerprint != planned.fingerprint:
        return [_what_changed(result, planned)]
    if not planned.reusable:
        return ["its fingerprint cannot cover a file outside the repository"]
    if reasons := objections(result, require_power):
        return [f"its last result is invalid ({', '.join(reason.code for reason in reasons)})"]
    if across_runs and result.measurement.short:
        return ["a fast or short replay stands in for no other run's"]
    return environment.changes_since(result.environment) if environment else []


def finished_in(source: Path, plan: Plan) -> list[Result]:
    """Read the valid results that a run folder or a history file offers."""
    if not source.is_dir():
        from infersweep.results.history import reusable_results

        return reusable_results(source, {planned.fingerprint for planned in plan.points})
    folder = RunFolder(source)
    if not folder.result_files():
        raise InputError(Fault(source, None, "holds no results; give a run's --out folder or a history file"))
    return [result for result in (*folder.all_results(), *folder.superseded_results()) if result.valid]
