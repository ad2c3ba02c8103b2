"""A run's last job: one run folder from the jobs' artifacts, and its report."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from infersweep.core import stored
from infersweep.core.errors import InputError
from infersweep.core.job import Plan
from infersweep.core.messages import count, say
from infersweep.formats.run_stats import JOB_RECORD_FILE, JobRecord
from infersweep.github import actions, summary
from infersweep.github.api import GitHub, RunJob
from infersweep.github.archives import fetch
from infersweep.github.failed_jobs import BENCH
from infersweep.github.manifest import MEASURED, MEASURED_PREFIX, PLANNED, RUN, Attempt, Manifest
from infersweep.report.markdown import results_markdown
from infersweep.report.page import write_report
from infersweep.results.collect import Collected, collect, require_none
from infersweep.results.discover import find_artifacts
from infersweep.results.loading import load
from infersweep.results.store import RunFolder


def _fetch_the_rest(github: GitHub) -> bool:
    """Whether there was any. download-artifact costs no rate limit, but may see only 1,000 artifacts of a run."""
    fetched = False
    with actions.optional("list this run's artifacts"):
        for name, artifact in github.artifacts(actions.run_id()).items():
            if name.startswith(MEASURED_PREFIX) and not (MEASURED / name).is_dir():
                with actions.optional(f"fetch {name}"):
                    fetch(github, artifact, MEASURED)
                    fetched = True
    return fetched


def _collect_measured(github: GitHub, require_power: bool) -> Collected:
    MEASURED.mkdir(exist_ok=True)
    collected = collect(find_artifacts(PLANNED, MEASURED), require_power)
    if collected.shortfalls and _fetch_the_rest(github):
        return collect(find_artifacts(PLANNED, MEASURED), require_power)
    return collected


def job_records(jobs: Iterable[RunJob]) -> list[JobRecord]:
    """A re-run lists the jobs that it did not repeat once more, with their first start."""
    benches = (job for job in jobs if f" / {BENCH}" in job.name and job.conclusion != "skipped")
    return [
        JobRecord(next(iter(job.labels), ""), job.runner_name or None, job.conclusion or job.status)
        for job in dict.fromkeys(benches)
    ]


def _last_attempts() -> dict[str, Attempt]:
    found = []
    for path in MEASURED.glob(f"{MEASURED_PREFIX}*_*/{JOB_RECORD_FILE}"):
        job_id, _, number = path.parent.name.removeprefix(MEASURED_PREFIX).rpartition("_")
        with suppress(InputError, ValueError):  # the collector names a damaged one
            found.append((job_id, Attempt(int(number), stored.load(path, "job-record", JobRecord).node)))
    return dict(sorted(found, key=lambda pair: pair[1].number))


def _results_text(manifest: Manifest, plan: Plan, collected: Collected) -> str:
    loaded, points, short = load(RUN), len(plan.points), len({each.fingerprint for each in collected.shortfalls})
    shown = {each.fingerprint for each in loaded.missing_or_invalid}
    unshown = [*(each for each in collected.shortfalls if each.fingerprint not in shown), *collected.faults]
    return (
        summary.title(f"Sweep results: {points - short:,} of {count(points, 'point')} valid", manifest.commit)
        + summary.of_reuse(manifest.reuse)
        + summary.listed("Also wrong", list(map(str, unshown)))
        + f"\n### This run\n\n{results_markdown(loaded)}\nThe artifact `report` has these as a page with curves.\n"
    )


def collect_run(github: GitHub) -> None:
    manifest, run = Manifest.load(PLANNED), RunFolder(RUN)
    (RUN / "results").mkdir(parents=True, exist_ok=True)
    collected = _collect_measured(github, manifest.require_power)
    github = github.with_short_retries()
    with actions.optional("list this run's jobs, so run-stats lacks those that uploaded nothing"):
        collected.jobs = job_records(github.jobs(actions.run_id(), attempts="all")) or collected.jobs
    collected.write(RUN, manifest.clusters)
    shutil.copytree(PLANNED, RUN, dirs_exist_ok=True)
    replace(manifest, attempts=_last_attempts()).save(RUN)
    for path in collected.results:
        shutil.copyfile(path, RUN / "results" / path.name)
    write_report([RUN], run.report_file)
    actions.add_summary(_results_text(manifest, collected.plan or run.plan(), collected))
    say(f"Collected {count(len(collected.rows), 'row')} and {count(len(collected.eval_rows), 'eval row')}")
    require_none(collected.problems)
