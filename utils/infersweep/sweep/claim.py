"""Whether a folder may take a plan, and what its stored plan then becomes."""

from dataclasses import replace

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job, Plan
from infersweep.core.point import Point
from infersweep.core.result import Result
from infersweep.results.store import RunFolder


def identity_of(point: Point) -> object:
    """A point stays the same one when its image or its recipe changes."""
    return replace(point.deployment, image=""), point.workload, point.conc, point.runner, point.kind


def _joined(stored: Plan, plan: Plan) -> Plan:
    """Resuming part of a run keeps the rest of it."""
    asked = {identity_of(planned.point) for planned in plan.points}
    rest = (
        replace(job, points=tuple(planned for planned in job.points if identity_of(planned.point) not in asked))
        for job in stored.jobs
    )
    kept = tuple(job for job in rest if job.points)
    return Plan((*plan.jobs, *kept), max(plan.repeats, stored.repeats))


def _plan_of(results: list[Result]) -> Plan:
    """What a lost plan was, as far as it was measured: each point as its newest result has it."""
    newest = {identity_of(each.planned.point): each for each in sorted(results, key=lambda each: each.finished_at)}
    jobs = (Job(each.job_id, each.launch, (each.planned,)) for each in newest.values())
    return Plan(tuple(jobs), 1 + max(each.repeat for each in results))


def _stored_plan(folder: RunFolder) -> Plan | None:
    if plan := folder.readable_plan():
        return plan
    if results := folder.all_results(damaged=lambda *_: None):
        return _plan_of(results)
    if folder.plan_file.exists():
        raise InfersweepError(f"{folder.path} has no result to go by; move its plan.json away, or use another --out")
    return None


def claim(folder: RunFolder, plan: Plan, resume: bool) -> Plan:
    """Store the plan and return all that the folder now stands for. Another run's folder is refused untouched."""
    whole = plan
    if folder.plan_file.exists() and not resume:
        raise InfersweepError(f"{folder.path} already holds a run; continue it with --resume, or use another --out")
    if resume and (stored := _stored_plan(folder)):
        held = {identity_of(each.point) for each in stored.points}
        if folder.plan_file.exists() and held.isdisjoint(identity_of(each.point) for each in plan.points):
            raise InfersweepError(f"{folder.path} holds another run, with none of these points; use another --out")
        whole = _joined(stored, plan)
    elif taken := [path for path in (folder.rows_file, folder.eval_rows_file, folder.report_file) if path.exists()]:
        advice = "continue it with --resume, or use another --out" if folder.result_files() else "use another --out"
        raise InfersweepError(f"{taken[0]} belongs to another run, and would be overwritten; {advice}")
    folder.save_plan(whole)
    return whole
