"""A run's first job: decide, check, plan, and hand the plan to the jobs that follow."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal

from infersweep.core.errors import InfersweepError
from infersweep.core.files import write_json
from infersweep.core.git import Git
from infersweep.core.job import Plan
from infersweep.core.messages import say, warn
from infersweep.core.repository import Repository
from infersweep.formats.artifacts import CHANGELOG_METADATA_FILE
from infersweep.formats.fields import flag
from infersweep.formats.matrix_row import MatrixRow, points_of
from infersweep.formats.run_stats import read_clusters
from infersweep.github import actions, summary
from infersweep.github.api import GitHub, Pull, pull_of_event, typed
from infersweep.github.approval import find_approval, runs_of
from infersweep.github.comment import update_comment
from infersweep.github.inputs import DispatchInputs, SelectionParser
from infersweep.github.manifest import MEASURED, PLANNED, Manifest
from infersweep.github.matrices import matrices_of
from infersweep.github.reuse import reuse_on_merge
from infersweep.plan.changelog import PullRequest
from infersweep.plan.delta import Delta, plan_delta
from infersweep.plan.gate import check_changelog
from infersweep.plan.jobs import choose_canary, plan_jobs
from infersweep.plan.labels import Event, Mode, SweepDecision, decide
from infersweep.plan.priority import Queue, read_policy
from infersweep.results.store import RunFolder

_HERE = Repository()


@dataclass(frozen=True)
class _Push:
    before: str
    after: str


def _by_priority(rows: Sequence[MatrixRow], event: str, labels: Sequence[str]) -> Sequence[MatrixRow]:
    """GitHub queues a matrix's jobs in the order in which they are listed."""
    if not _HERE.priority_file.exists():
        return rows
    queue = Queue(read_policy(_HERE.priority_file), event, frozenset(labels))
    return sorted(rows, key=lambda each: -Decimal(queue.score(each.row)))


def _plan_of_delta(delta: Delta, mode: Mode, event: str, labels: Sequence[str] = ()) -> Plan:
    write_json(PLANNED / CHANGELOG_METADATA_FILE, delta.metadata)
    canary = choose_canary(points_of(delta.expanded)) if mode.canary else None
    points = points_of(_by_priority(delta.expanded, event, labels), agentx_fast=mode.agentx_fast)
    return Plan(plan_jobs(points, _HERE, canary=canary))


def plan_of_inputs(inputs: DispatchInputs, parse: SelectionParser) -> Plan:
    rows = _by_priority(inputs.rows(_HERE, parse), "workflow_dispatch", inputs.labels)
    points = points_of(rows, duration_s=inputs.duration_s, agentx_fast=inputs.agentx_fast)
    return Plan(plan_jobs(points, _HERE, extra_recipes=inputs.recipes))


def _manifest(event: str, mode: Mode) -> Manifest:
    return Manifest(Git(_HERE.root).commit("HEAD"), event, mode, clusters=read_clusters(_HERE))


def _hand_over(plan: Plan, manifest: Manifest) -> str:
    """The plan travels as an artifact, and only job ids as an output. Gives the plan in words."""
    matrices = matrices_of(manifest.pending(plan), fail_fast=manifest.mode.fail_fast, publish=manifest.event == "push")
    RunFolder(PLANNED).save_plan(plan)
    manifest.save(PLANNED)
    actions.set_output("matrices", matrices)
    actions.set_output("sha", manifest.sha)
    _tell(text := summary.of_plan(plan, manifest))
    return text


def _tell(markdown: str) -> None:
    say(markdown)
    actions.add_summary(markdown)


def plan_dispatch(inputs: DispatchInputs, parse: SelectionParser) -> None:
    for name in inputs.unread:
        warn(f"{name} is ignored: changelog refs replace the command, and a command takes its own flags")
    manifest = _manifest("dispatch", inputs.mode)
    manifest = replace(manifest, require_power=inputs.require_power, power_producer_sha=inputs.power_producer_sha)
    _hand_over(plan_of_inputs(inputs, parse), manifest)


def plan_push(github: GitHub) -> None:
    push = typed(actions.event(), _Push)
    plan = _plan_of_delta(plan_delta(_HERE.root, push.before, push.after), Mode(), "push")
    if not plan.jobs:
        _tell("No sweep: no new changelog entry asks for a measurement.")
        return
    reuse, results = reuse_on_merge(github, push.after, plan)
    for result in results:
        RunFolder(MEASURED / "measured_reused").add(result)
    actions.set_output("reuse-enabled", flag(bool(results)))
    if reuse.source and results:
        for name, value in asdict(reuse.source).items():
            actions.set_output(f"reuse-source-{name.replace('_', '-')}", str(value))
    _hand_over(plan, replace(_manifest("push", Mode()), reuse=reuse))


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
    with actions.optional("look for older runs"):
        for run in runs_of(github, pull):
            if run.id < actions.run_id() and not run.completed:
                with actions.optional(f"cancel run {run.id}"):
                    github.cancel(run)
                    say(f"Cancelled the outdated run {run.html_url}")


def _base_of(pull: Pull) -> str:
    """The branch as it is now. The event's commit can be older, and serves where the branch was not fetched."""
    branch = f"origin/{pull.base.ref}"
    return branch if Git(_HERE.root).find(branch) else pull.base.sha or branch


def _with_present_labels(github: GitHub, pull: Pull) -> Pull:
    """Swapping two labels starts two runs in either order. The later one cancels the other, so it must see the swap."""
    with actions.optional("read the labels afresh"):
        return replace(pull, labels=github.pull(pull.number).labels)
    return pull


def plan_pull_request(github: GitHub) -> None:
    github, pull = github.with_short_retries(), pull_of_event(actions.event(), github.repo)
    if actions.event().get("action") in ("labeled", "unlabeled"):
        pull = _with_present_labels(github, pull)
    decision = _decision(github, pull)
    if decision.cancel and not pull.from_fork:  # a fork's token can only read
        _cancel_older_runs(github, pull)
    if decision.refused:
        raise InfersweepError(decision.reason)
    if not decision.check:
        _tell(f"No sweep: {decision.reason}")
        return
    mode, asked_by = decision.mode or Mode(), PullRequest(github.repo, pull.number)
    checked = check_changelog(_HERE.root, _base_of(pull), pull.head.sha, mode, pull=asked_by)
    for warning in checked.warnings:
        warn(warning)
    plan = _plan_of_delta(checked.delta, mode, "pull_request", pull.label_names)
    if not (decision.sweep and plan.jobs):
        _tell(f"The changelog is sound. No sweep: {decision.reason if plan.jobs else 'it has no new entry'}")
        return
    manifest = replace(_manifest("pull_request", mode), pull_number=pull.number, base_branch=pull.base.ref)
    update_comment(github, pull.number, _hand_over(plan, manifest) + summary.listed("Warnings", checked.warnings))
