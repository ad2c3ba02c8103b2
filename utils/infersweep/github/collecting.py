"""A run's last job: one run folder from the jobs' artifacts, its report, and the pull request's comment."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from infersweep.core.job import Plan
from infersweep.core.messages import count, say
from infersweep.core.point_key import PointKey
from infersweep.core.summary import ResultSet
from infersweep.formats.artifacts import ROWS_ARTIFACT
from infersweep.formats.run_stats import JobRecord
from infersweep.github import actions, summary
from infersweep.github.api import Artifact, GitHub, RunJob
from infersweep.github.archives import fetch
from infersweep.github.comment import update_comment
from infersweep.github.manifest import MEASURED, MEASURED_PREFIX, PLANNED, RUN, Manifest
from infersweep.report.markdown import comparison_markdown, results_markdown
from infersweep.report.page import write_report
from infersweep.results.collect import Collected, collect, require_none
from infersweep.results.compare import compare
from infersweep.results.discover import find_artifacts
from infersweep.results.loading import load
from infersweep.results.points import reconcile
from infersweep.results.store import RunFolder

# A workflow's token has 1,000 requests an hour: this is at most 20 for the lists, and one a run.
_LISTED = 1000
_MAX_RUNS = 100


def _results_of_pushes(github: GitHub, branch: str) -> Iterator[Artifact]:
    """Newest first. A dispatch also runs "on" main, but may have measured anything."""
    pushes = {run.id for run in islice(github.runs(actions.SWEEP_WORKFLOW, event="push", branch=branch), _LISTED)}
    for artifact in islice(github.artifacts_named(ROWS_ARTIFACT), _LISTED if pushes else 0):
        if artifact.workflow_run and artifact.workflow_run.id in pushes and not artifact.expired:
            yield artifact


def baseline(github: GitHub, branch: str, keys: Iterable[PointKey]) -> ResultSet:
    """A run of main measures only what its merge changed, so this goes back until every point has a result."""
    wanted, found = set(keys), ResultSet()
    for artifact in islice(_results_of_pushes(github, branch), _MAX_RUNS):
        with actions.optional(f"read artifact {artifact.id} of {branch}"), tempfile.TemporaryDirectory() as scratch:
            fetch(github, artifact, Path(scratch))
            measured = (point for point in load(Path(scratch)).summaries if point.measured)
            summaries = [point for point in measured if point.key.as_planned in wanted]
            found.summaries += summaries
            wanted -= {point.key.as_planned for point in summaries}
        if not wanted:
            break
    reconcile(found.summaries)
    return found


_BENCH = "bench "  # how sweep.yml starts the name of a job that measures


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
    benches = (job for job in jobs if job.name.rpartition(" / ")[2].startswith(_BENCH) and job.conclusion != "skipped")
    return [
        JobRecord(next(iter(job.labels), ""), job.runner_name or None, job.conclusion or job.status)
        for job in dict.fromkeys(benches)
    ]


def _against_main(github: GitHub, branch: str, plan: Plan, loaded: ResultSet) -> str:
    text = "Main's results could not be read; the log says why.\n"
    with actions.optional("compare with main"):
        before = baseline(github, branch, map(PointKey.planned, plan.points))
        text = comparison_markdown(compare(before, loaded)) if before.summaries else "Main has none for these points.\n"
    return f"\n### Against the latest results on main\n\n{text}"


def _results_text(github: GitHub, manifest: Manifest, plan: Plan, collected: Collected) -> str:
    loaded, points, short = load(RUN), len(plan.points), len(collected.shortfalls)
    shown = {each.fingerprint for each in loaded.missing_or_invalid}
    unshown = [*(each for each in collected.shortfalls if each.fingerprint not in shown), *collected.faults]
    return (
        summary.title(f"Sweep results: {points - short:,} of {count(points, 'point')} valid", manifest)
        + summary.of_reuse(manifest.reuse)
        + summary.listed("Also wrong", list(map(str, unshown)))
        + (
            _against_main(github, manifest.base_branch, plan, loaded)
            if manifest.base_branch and loaded.summaries
            else ""
        )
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
    for path in collected.results:
        shutil.copyfile(path, RUN / "results" / path.name)
    write_report([RUN], run.report_file)
    text = _results_text(github, manifest, collected.plan or run.plan(), collected)
    actions.add_summary(text)
    if manifest.pull_number:
        update_comment(github, manifest.pull_number, text)
    say(f"Collected {count(len(collected.rows), 'row')} and {count(len(collected.eval_rows), 'eval row')}")
    require_none(collected.problems)
