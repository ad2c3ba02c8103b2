"""A plan in Markdown, for the run's summary and the pull request's comment."""

from collections import Counter
from collections.abc import Sequence

from infersweep.core.job import Job, Plan
from infersweep.core.messages import count
from infersweep.github import actions
from infersweep.github.manifest import Manifest, Reuse
from infersweep.report.document import Block, Grid, Heading, Items, as_markdown, figure, shortened

_MAX_CONFIGS = 40
_MAX_ITEMS = 20
_MODE_WORDS = {
    "trim": "lowest concurrency only",
    "fail_fast": "fail-fast",
    "all_evals": "all evals",
    "evals_only": "evals only",
    "agentx_fast": "agentx-fast",
}


def title(text: str, manifest: Manifest) -> str:
    return f"### {text}\n\nCommit {manifest.sha[:12]}, [run {actions.run_id()}]({actions.run_url()})\n\n"


def listed(heading: str, items: Sequence[str]) -> str:
    return "\n" + as_markdown([Heading(heading), Items(shortened(items, _MAX_ITEMS))]) if items else ""


def _configs(jobs: Sequence[Job]) -> list[Block]:
    boots = Counter((job.first.config_key, job.first.runner) for job in jobs)
    points, evals = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for point in (planned.point for job in jobs for planned in job.points):
        (evals if point.is_eval else points)[point.config_key, point.runner] += 1
    configs = dict.fromkeys([*boots, *points, *evals])
    rows = [[*config, str(boots[config]), str(points[config]), str(evals[config])] for config in configs]
    more = [f"and {count(len(rows) - _MAX_CONFIGS, 'more config')}"] if len(rows) > _MAX_CONFIGS else []
    return [Grid(["config", "runner", "boots", "points", "evals"], rows[:_MAX_CONFIGS]), *more]


def of_reuse(reuse: Reuse | None) -> str:
    if reuse is None:
        return ""
    if not (reuse.source and reuse.fingerprints):
        return listed("Nothing is reused", reuse.notes)
    return (
        f"\nReused {count(len(reuse.fingerprints), 'point')} of [run {reuse.source.run_id}]({reuse.source.run_url}), "
        f"which saved {figure(reuse.gpu_hours)} GPU-hours.\n"
        + listed("They were measured on", reuse.environments)
        + listed("Not reused", reuse.notes)
    )


def of_plan(plan: Plan, manifest: Manifest) -> str:
    jobs = manifest.pending(plan)
    points = sum(len(job.points) for job in jobs)
    modes = [words for name, words in _MODE_WORDS.items() if getattr(manifest.mode, name)]
    blocks: list[Block] = [
        f"{count(points, 'point')} to measure in {count(len(jobs), 'job')}, with one engine boot a job"
        + (f" ({', '.join(modes)})." if modes else "."),
        *(f"The canary runs first: {job.first}." for job in jobs if job.canary),
        *(_configs(jobs) if jobs else ()),
    ]
    scripted = [f"{job.first}: {job.reason}" for job in jobs if job.reason]
    return (
        title("Sweep plan", manifest)
        + as_markdown(blocks)
        + of_reuse(manifest.reuse)
        + listed("These run only on a fleet with a script of its own or with srt-slurm", scripted)
    )
