"""Each failed job of a sweep, told so that it can be mended without opening a log."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from infersweep.core.job import Job
from infersweep.core.messages import count
from infersweep.core.privacy import scrub
from infersweep.core.result import Result
from infersweep.core.summary import Shortfall
from infersweep.core.workloads import NAMED_LENGTHS
from infersweep.github import actions
from infersweep.github.api import Artifact, GitHub, RunJob
from infersweep.github.manifest import failed_logs_artifact
from infersweep.github.sweeps import Sweep
from infersweep.launch.labels import NO_IMAGE
from infersweep.plan.job_names import job_names
from infersweep.report.document import Block, Code, Folded, Heading, Items, Line, Link, shortened
from infersweep.results.points import group
from infersweep.results.summaries import shortfalls

BENCH = "bench "  # how sweep.yml starts the name of a job that measures
_DETAIL_LINES = 15
_LINE_CHARACTERS = 400


@dataclass(frozen=True)
class FailedJob:
    job: Job
    name: str
    shortfalls: Sequence[Shortfall]
    result: Result | None  # of the first point that failed; None where the job left none
    node: str | None
    links: Sequence[Link]


def _job_link(run_jobs: Sequence[RunJob], *names: str) -> Iterator[Link]:
    for run_job in run_jobs:
        shown = run_job.name.partition(BENCH)[2]  # GitHub may cut a long name short
        if run_job.html_url and (shown in names or (shown.endswith("...") and names[0].startswith(shown[:-3]))):
            yield Link("job", run_job.html_url)
            return


def _logs_link(sweep: Sweep, job: Job, artifacts: Mapping[str, Artifact]) -> Iterator[Link]:
    attempt = sweep.manifest.attempts.get(job.id)
    if attempt and (logs := artifacts.get(failed_logs_artifact(job.id, attempt.number))):
        yield Link("server logs", f"{actions.run_url(sweep.run_id)}/artifacts/{logs.id}")


def failed_jobs(github: GitHub, sweep: Sweep) -> list[FailedJob]:
    """Those that tried come before those that left nothing, as after a failed canary."""
    results = {result.key: result for result in sweep.results or ()}
    short = group(shortfalls(sweep.plan, results.values(), sweep.manifest.require_power), lambda each: each.fingerprint)
    jobs = sweep.manifest.pending(sweep.plan)
    run_jobs, artifacts, names, failed = list[RunJob](), dict[str, Artifact](), job_names(jobs), []
    if short:
        with actions.optional("link the failed jobs"):
            run_jobs, artifacts = github.jobs(sweep.run_id), github.artifacts(sweep.run_id)
    for job in jobs:
        if own := [each for planned in job.points for each in short[planned.fingerprint]]:
            tried = filter(None, (results.get((each.fingerprint or "", each.repeat)) for each in own))
            links = [*_job_link(run_jobs, names[job.id], job.id), *_logs_link(sweep, job, artifacts)]
            node = attempt.node if (attempt := sweep.manifest.attempts.get(job.id)) else None
            links = links or [Link("run", actions.run_url(sweep.run_id))]
            failed.append(FailedJob(job, names[job.id], own, next(tried, None), node, links))
    return sorted(failed, key=lambda each: each.result is None)


def _reproduction(failed: FailedJob, sha: str) -> str:
    point = failed.job.first
    words = ["--config-keys", point.config_key, "--scenario-type", point.workload.scenario]
    words += ["--seq-lens", str(point.workload)] if str(point.workload) in NAMED_LENGTHS else []
    words += ["--conc", str(failed.shortfalls[0].key.conc), "--all-evals" if point.is_eval else "--no-evals"]
    runner = f"RUNNER_NAME={shlex.quote(failed.node)} " if failed.node else ""
    return (
        f"git fetch origin {shlex.quote(sha)} && git switch --detach FETCH_HEAD\n"
        f"{runner}infersweep run test-config --config-files configs/*-master.y*ml {shlex.join(words)}"
    )


def _cause(failed: FailedJob, result: Result) -> str:
    """Give the first reason whole, since it holds the log's line or its tail, and the others' first lines."""
    reasons = list(dict.fromkeys(reason for each in failed.shortfalls for reason in each.reasons))
    first, *rest = str(reasons[0]).splitlines()
    others = dict.fromkeys(str(reason.headline) for reason in reasons[1:] if reason.code != reasons[0].code)
    lines = (scrub(line, result.private_paths or {}) for line in (first, *rest[-_DETAIL_LINES:], *others))
    return "\n".join(line[:_LINE_CHARACTERS] for line in lines)


def _blocks(failed: FailedJob, result: Result, sweep: Sweep) -> list[Block]:
    concs = ", ".join(dict.fromkeys(str(each.key.conc) for each in failed.shortfalls))
    image = "as a plain process" if result.image == NO_IMAGE else f"in {result.image}"
    where = f"Failed at conc {concs} on {failed.node or result.environment.fleet}, {image}."
    launch: list[Block] = [Code(result.public_command)] if result.launch else []
    # `run` would measure the config as it is written, which a one-off is not.
    again: list[Block] = [] if result.one_off else ["On that machine:", Code(_reproduction(failed, sweep.manifest.sha))]
    folded = [Folded("The launch, and how to reproduce it", launch + again)] if launch or again else []
    return [Heading(f"Failed: {failed.name}"), Line([where, *failed.links]), Code(_cause(failed, result)), *folded]


def failure_blocks(failed: Sequence[FailedJob], sweep: Sweep, most: int) -> list[Block]:
    tried = [(each, each.result) for each in failed if each.result]
    blocks = [block for each, result in tried[:most] for block in _blocks(each, result, sweep)]
    if rest := [f"{each.name}: {each.shortfalls[0].reasons[0].code}" for each, _ in tried[most:]]:
        blocks += [Heading(f"{count(len(rest), 'more job')} failed"), Items(shortened(rest, most))]
    if silent := [each for each in failed if not each.result]:
        blocks += [Heading(f"{count(len(silent), 'job')} left no result")]
        blocks += ["Such a job was cancelled or timed out, lost its runner, or waited for a canary that failed."]
        blocks += [Line([each.name + (f" ({each.node})" if each.node else ""), *each.links]) for each in silent[:most]]
    return blocks
