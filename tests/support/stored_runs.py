"""Hand-made results, and finished runs that hold them."""

from dataclasses import replace

from infersweep.core.job import Plan
from infersweep.core.result import Environment, Reason, Result
from infersweep.formats.result_file import measurement_in
from infersweep.github.manifest import Manifest
from infersweep.plan.labels import Mode
from infersweep.results.store import RunFolder
from tests.support.launches import job_of, point_of

RAW = {"total_token_throughput": 2000.0, "output_throughput": 1000.0, "mean_ttft_ms": 50.0, "mean_tpot_ms": 10.0}
FINISHED_AT = "2026-01-01T00:00:00+00:00"
INVALID = {"reasons": (Reason("requests_failed", "3 of 10 requests failed"),)}


def plan_of(*concs, **point):
    job = job_of(points=[point_of(conc=conc, **point) for conc in concs])
    points = tuple(replace(each, fingerprint=f"{each.point.conc:016x}" * 4) for each in job.points)
    return Plan((replace(job, points=points),))


def result_of(planned, raw=None, reasons=(), **fields):
    """A valid result that took half an hour."""
    raw = raw or RAW | {"max_concurrency": planned.point.conc, "model_id": planned.point.deployment.model}
    made = Result(planned, 0, "job", "name", None, Environment("h100-lab", "NVIDIA H100"), FINISHED_AT, "host", "1")
    measurement = replace(measurement_in(raw, planned.point), reasons=reasons)
    return replace(made, **{"measurement": measurement, "seconds": {"boot": 600, "measure": 1200}} | fields)


def store(folder, plan=None, results=(), manifest=None):
    if plan:
        RunFolder(folder).save_plan(plan)
    if manifest:
        manifest.save(folder)
    for result in results:
        RunFolder(folder).add(result)
    return folder


def finished_sweep(hub, pull, plan, results=None, mode=None, pull_number=None, **fields):
    fields = {"workflow": "run-sweep.yml", "event": "pull_request", "branch": pull.branch} | fields
    run = hub.add_run(**{"conclusion": "success"} | fields)
    manifest = Manifest("0" * 40, "pull_request", mode or Mode(), pull_number or pull.number)
    store(run.folder / "sweep-plan", plan, (), manifest)
    store(run.folder / "sweep-run", plan, map(result_of, plan.points) if results is None else results, manifest)
    return run


def measured(raw):
    return measurement_in(raw, point_of())
