"""A plan in Markdown, for the run's summary and the pull request's comment."""

from collections import Counter
from collections.abc import Sequence

from infersweep.core.job import Job, Plan
from infersweep.core.messages import count
from infersweep.github import actions
from infersweep.github.cost import Cost
from infersweep.github.manifest import Manifest, Reuse
from infersweep.plan.labels import Mode
from infersweep.report.document import Block, Grid, Heading, Items, Line, Link, as_markdown, escape, figure, shortened

_MAX_CONFIGS = 40
_MAX_ITEMS = 20
_MODE_WORDS = {
    "trim": "lowest concurrency only",
    "fail_fast": "fail-fast",
    "all_evals": "all evals",
    "evals_only": "evals only",
    "agentx_fast": "agentx-fast",
    "fresh": "all afresh",
}


def title(text: str, commit: str) -> str:
    return f"### {escape(text)}\n\nCommit {commit[:12]}, [run {actions.run_id()}]({actions.run_url()})\n\n"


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


def plan_blocks(jobs: Sequence[Job], mode: Mode, cost: Cost) -> list[Block]:
    if not (points := sum(len(job.points) for job in jobs)):
        return ["Nothing is left to measure."]
    modes = [words for name, words in _MODE_WORDS.items() if getattr(mode, name)]
    modes += [f"{mode.repeats} repeats"] if mode.repeats > 1 else []
    held = f" Earlier runs hold {points - cost.points:,} of them, to be taken where the machine is the same."
    return [
        f"{count(points, 'point')} to measure in {count(len(jobs), 'job')}, with one engine boot a job"
        + (f" ({', '.join(modes)})." if modes else ".")
        + (held if cost.points < points else ""),
        f"Expected: {cost}.",
        *(f"The canary runs first: {job.first}." for job in jobs if job.canary),
        *_configs(jobs),
    ]


def of_plan(plan: Plan, manifest: Manifest, cost: Cost) -> str:
    jobs = manifest.pending(plan)
    scripted = [f"{job.first}: {job.reason}" for job in jobs if job.reason and not job.scripts]
    one_off = [f"A one-off, whose rows are never a baseline: {manifest.one_off}"] if manifest.one_off else []
    progress = Line([Link("Follow the jobs' progress", actions.run_url())])
    return (
        title("Sweep plan", manifest.commit)
        + as_markdown([*one_off, *plan_blocks(jobs, manifest.mode, cost), progress])
        + of_reuse(manifest.reuse)
        + listed("These run only on a fleet with a script of its own or with srt-slurm", scripted)
    )
