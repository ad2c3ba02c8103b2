"""A run's first job: decide, check, plan, and hand the plan to the jobs that follow."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from itertools import islice

from infersweep.core.errors import InfersweepError
from infersweep.core.files import write_json
from infersweep.core.git import Git
from infersweep.core.job import Plan
from infersweep.core.messages import say, warn
from infersweep.core.repository import Repository
from infersweep.engines.catalog import Catalog
from infersweep.engines.profilers import profiling_recipes, require_profilers
from infersweep.formats.artifacts import CHANGELOG_METADATA_FILE
from infersweep.formats.fields import flag
from infersweep.formats.matrix_row import MatrixRow, points_of
from infersweep.formats.run_stats import read_clusters
from infersweep.github import actions, schedule, summary
from infersweep.github.api import GitHub, Pull, pull_of_event, typed
from infersweep.github.approval import find_approval
from infersweep.github.comment import update_comment
from infersweep.github.cost import Cost, cost_of
from infersweep.github.gate import RepositoryCheck, gate, with_present_labels
from infersweep.github.inputs import DispatchInputs, SelectionParser
from infersweep.github.main_state import MainState
from infersweep.github.manifest import MEASURED, PLANNED, Manifest
from infersweep.github.matrices import matrices_of
from infersweep.github.memory import earlier_jobs, earlier_sweeps
from infersweep.github.results_branch import read_main
from infersweep.github.reuse import reuse_on_merge
from infersweep.github.sweeps import Sweep, cancel_runs, rows_of, runs_of
from infersweep.plan.changelog import CHANGELOG_FILE
from infersweep.plan.delta import Delta, Revision
from infersweep.plan.gate import unswept_changes
from infersweep.plan.jobs import choose_canary, plan_jobs
from infersweep.plan.labels import Event, Mode, SweepDecision, decide
from infersweep.plan.priority import Queue, read_policy
from infersweep.results.store import RunFolder

_HERE = Repository()


@dataclass(frozen=True)
class _Push:
    before: str
    after: str


def _by_priority(
    rows: Sequence[MatrixRow], repository: Repository, event: str, labels: Sequence[str]
) -> Sequence[MatrixRow]:
    """GitHub queues a matrix's jobs in the order in which they are listed."""
    if not repository.priority_file.exists():
        return rows
    queue = Queue(read_policy(repository.priority_file), event, frozenset(labels))
    return sorted(rows, key=lambda each: -Decimal(queue.score(each.row)))


def plan_of_delta(
    delta: Delta, mode: Mode, repository: Repository, event: str = "pull_request", labels: Sequence[str] = ()
) -> Plan:
    canary = choose_canary(points_of(delta.expanded)) if mode.canary else None
    points = points_of(_by_priority(delta.expanded, repository, event, labels), agentx_fast=mode.agentx_fast)
    return Plan(plan_jobs(points, repository, canary=canary, repeats=mode.repeats), mode.repeats)


def _require_our_launches(plan: Plan) -> None:
    """Server flags that reach no server would leave a row that claims to have had them."""
    for job in plan.jobs:
        if job.scripts or not job.launch:
            why = job.reason or f"the site's script {job.scripts[0]} may take it"
            raise InfersweepError(f"{job.first} cannot be given these server flags: {why}")


def plan_of_inputs(inputs: DispatchInputs, parse: SelectionParser, repository: Repository = _HERE) -> tuple[Plan, str]:
    """Plan a dispatch, and say what makes it a one-off, if anything does."""
    rows, one_off = inputs.rows(repository, parse)
    rows = _by_priority(rows, repository, "workflow_dispatch", inputs.labels)
    points, repeats = points_of(rows, duration_s=inputs.duration_s, agentx_fast=inputs.agentx_fast), inputs.mode.repeats
    recipes = inputs.recipes + (profiling_recipes(Catalog.load(repository)) if inputs.profile else [])
    plan = Plan(plan_jobs(points, repository, extra_recipes=recipes, repeats=repeats), repeats)
    if inputs.profile:
        require_profilers(plan, Catalog.load(repository))
    if inputs.server_flags:
        _require_our_launches(plan)
    return plan, one_off


def _manifest(event: str, mode: Mode) -> Manifest:
    return Manifest(Git(_HERE.root).commit("HEAD"), event, mode, clusters=read_clusters(_HERE))


def _cost(github: GitHub, plan: Plan, manifest: Manifest, earlier: Sequence[Sweep] = ()) -> Cost:
    main, known = MainState(), set[tuple[str, int]]()
    with actions.optional("read main's timings"):
        main = read_main(github)
    for loaded in (
        rows_of(github, sweep) for sweep in earlier[:2]
    ):  # the newest may be the one that was just cancelled
        known |= {(score.fingerprint, 0) for score in loaded.scores if score.passed}
        for each in loaded.summaries:
            known |= {(each.provenance.fingerprint, repeat) for repeat in range(len(each.throughputs))}
    return cost_of(manifest.pending(plan), main, plan.repeats, known)


def _hand_over(plan: Plan, manifest: Manifest, cost: Cost) -> str:
    """The plan travels as an artifact, and only job ids as an output. Gives the plan in words."""
    matrices = matrices_of(manifest.pending(plan), fail_fast=manifest.mode.fail_fast, publish=manifest.event == "push")
    RunFolder(PLANNED).save_plan(plan)
    manifest.save(PLANNED)
    actions.set_output("matrices", matrices)
    actions.set_output("sha", manifest.sha)
    actions.tell(text := summary.of_plan(plan, manifest, cost))
    return text


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        warn(warning)
    actions.annotate("warning", warnings)
    actions.add_summary(summary.listed("Warnings", warnings))


def plan_dispatch(github: GitHub, inputs: DispatchInputs, parse: SelectionParser) -> None:
    ignored = "is ignored: changelog refs replace the command, and a command takes its own flags"
    _warn([f"{name} {ignored}" for name in inputs.unread])
    plan, one_off = plan_of_inputs(inputs, parse)
    manifest = replace(
        _manifest("dispatch", inputs.mode),
        require_power=inputs.require_power,
        profile=inputs.profile,
        power_producer_sha=inputs.power_producer_sha,
        one_off=one_off,
    )
    _hand_over(plan, manifest, _cost(github, plan, manifest))


def plan_push(github: GitHub) -> None:
    push = typed(actions.event(), _Push)
    revision = Revision.of(_HERE.root, push.before, push.after, CHANGELOG_FILE)
    delta = revision.delta(Mode())
    write_json(PLANNED / CHANGELOG_METADATA_FILE, delta.metadata)
    with actions.optional("look for changes that no entry selects"):
        _warn(list(unswept_changes(revision)))
    if not (plan := plan_of_delta(delta, Mode(), _HERE, "push")).jobs:
        actions.tell("No sweep: no new changelog entry asks for a measurement.")
        return
    reuse, results = reuse_on_merge(github, push.after, plan)
    for result in results:
        RunFolder(MEASURED / "measured_reused").add(result)
    actions.set_output("reuse-enabled", flag(bool(results)))
    if reuse.source and results:
        for name, value in asdict(reuse.source).items():
            actions.set_output(f"reuse-source-{name.replace('_', '-')}", str(value))
    manifest = replace(_manifest("push", Mode()), reuse=reuse, pull_number=reuse.pull_number)
    _hand_over(plan, manifest, _cost(github, plan, manifest))


def _last_schedule_runs_on(github: GitHub) -> bool:
    with actions.optional("look for the last scheduled sweep"):
        runs = islice(github.runs(actions.SWEEP_WORKFLOW, event="schedule"), 10)
        return any(run.id < actions.run_id() and not run.completed for run in runs)
    return False


def plan_schedule(github: GitHub) -> None:
    if not (gpu_hours := schedule.budget_in(os.environ.get(schedule.BUDGET_VARIABLE, ""))):
        actions.tell(f"No sweep: the variable {schedule.BUDGET_VARIABLE} allows no GPU time.")
        return
    if _last_schedule_runs_on(github.with_short_retries()):
        actions.tell("No sweep: the last scheduled one is still running.")
        return
    everything, main = schedule.plan_of_everything(_HERE), read_main(github)
    choice = schedule.choose(everything, main, gpu_hours)
    _warn(
        [f'"{key}" needs more than the budget of {gpu_hours:g} GPU-hours, and is left out' for key in choice.too_large]
    )
    if (plan := everything.only(choice.fingerprints)).jobs:
        _hand_over(plan, _manifest("schedule", Mode()), cost_of(plan.jobs, main))
    else:
        actions.tell("No sweep: no config fits the budget.")


def _decision(github: GitHub, pull: Pull) -> SweepDecision:
    payload, approved = actions.event(), False
    if payload.get("action") == "synchronize":
        with actions.optional("look for a reuse comment"):
            approved = find_approval(github, pull.number) is not None
    event = Event(
        name="pull_request",
        action=payload.get("action", ""),
        label=payload.get("label", {}).get("name"),
        labels=frozenset(pull.label_names),
        draft=pull.draft,
        fork=pull.from_fork,
        head_message=Git(_HERE.root).try_run("log", "-1", "--format=%B", pull.head.sha) or "",
        reuse_approved=approved,
    )
    return decide(event)


def _cancel_older_runs(github: GitHub, pull: Pull) -> None:
    """A concurrency group cannot see labels' meaning, a commit's message or a comment, so this is done here."""
    with actions.optional("cancel older runs"):
        for run in cancel_runs(github, [run for run in runs_of(github, pull) if run.id < actions.run_id()]):
            say(f"Cancelled the outdated run {run.html_url}")


def plan_pull_request(github: GitHub, check: RepositoryCheck) -> None:
    quick, pull = github.with_short_retries(), pull_of_event(actions.event(), github.repo)
    if actions.event().get("action") in ("opened", "labeled", "unlabeled"):
        pull = with_present_labels(quick, pull)
    decision = _decision(quick, pull)
    if decision.cancel and not pull.from_fork:  # a fork's token can only read
        _cancel_older_runs(quick, pull)
    if decision.refused:
        raise InfersweepError(decision.reason)
    if not decision.check:
        actions.tell(f"No sweep: {decision.reason}")
        return
    mode = decision.mode or Mode()
    checked = gate(github.repo, pull, mode, check)
    _warn(checked.warnings)
    write_json(PLANNED / CHANGELOG_METADATA_FILE, checked.delta.metadata)
    plan = plan_of_delta(checked.delta, mode, _HERE, labels=pull.label_names)
    if not (decision.sweep and plan.jobs):
        actions.tell(f"The changelog is sound. No sweep: {decision.reason if plan.jobs else 'it has no new entry'}")
        return
    earlier = [] if mode.fresh else earlier_sweeps(github, pull)
    manifest = replace(
        _manifest("pull_request", mode),
        pull_number=pull.number,
        head_sha=pull.head.sha,
        earlier=earlier_jobs(plan, earlier),
    )
    text = _hand_over(plan, manifest, _cost(quick, plan, manifest, earlier))
    update_comment(quick, pull.number, text + summary.listed("Warnings", checked.warnings))
