"""Whether a folder may take a plan, and what its stored plan then becomes."""

from dataclasses import replace

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Plan
from infersweep.core.point import Point
from infersweep.results.store import RunFolder


def _identity(point: Point) -> object:
    """A point stays the same one when its image or its recipe changes."""
    return replace(point.deployment, image=""), point.workload, point.conc, point.runner, point.kind


def _joined(stored: Plan, plan: Plan) -> Plan:
    """Resuming part of a run keeps the rest of it."""
    asked = {_identity(planned.point) for planned in plan.points}
    rest = (
        replace(job, points=tuple(planned for planned in job.points if _identity(planned.point) not in asked))
        for job in stored.jobs
    )
    kept = tuple(job for job in rest if job.points)
    return Plan((*plan.jobs, *kept), max(plan.repeats, stored.repeats))


def claim(folder: RunFolder, plan: Plan, resume: bool) -> Plan:
    """Store the plan and return all that the folder now stands for. Another run's folder is refused untouched."""
    whole = plan
    if folder.plan_file.exists():
        if not resume:
            raise InfersweepError(f"{folder.path} already holds a run; continue it with --resume, or use another --out")
        stored = folder.plan()
        if {_identity(each.point) for each in stored.points}.isdisjoint(_identity(each.point) for each in plan.points):
            raise InfersweepError(f"{folder.path} holds another run, with none of these points; use another --out")
        whole = _joined(stored, plan)
    elif taken := [path for path in (folder.rows_file, folder.eval_rows_file, folder.report_file) if path.exists()]:
        raise InfersweepError(f"{taken[0]} belongs to another run, and would be overwritten; use another --out")
    folder.save_plan(whole)
    return whole
