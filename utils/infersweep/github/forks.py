"""A fork's pull request runs on GPU machines only after someone with write access approves that very commit."""

import json
import re

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.messages import say
from infersweep.github import actions
from infersweep.github.api import GitHub, Pull, pull_of_event
from infersweep.github.comment import update_comment
from infersweep.github.inputs import DispatchInputs
from infersweep.github.sweeps import fork_title
from infersweep.plan.labels import PRIMARY, Mode, mode_of, primary_labels

_AGAIN = "take the label off and put it back"


def _objection(github: GitHub, pull: Pull, labelled: Pull, label: str, login: str) -> str | None:
    if not github.can_write(login):
        return f"{login} has no write access, which a fork's sweep needs"
    if pull.state != "open" or pull.draft:
        return "the pull request is closed or a draft"
    if pull.head.sha != labelled.head.sha:
        return f"the head moved after it was labelled; review the new commits, then {_AGAIN}"
    if primary_labels(pull.label_names) != [label]:
        return f"{label} must be the pull request's only sweep label"
    if not _test_merge(github, pull):
        return f"GitHub has no merge commit of this head; resolve any conflict, then {_AGAIN}"
    return None


def _inputs(pull: Pull, ref: str) -> DispatchInputs:
    mode = mode_of(pull.label_names) or Mode()
    return DispatchInputs(
        ref=ref,
        test_name=f"{fork_title(pull.number)}{pull.head.sha[:12]}",
        changelog_base_ref=pull.base.sha,
        changelog_head_ref=pull.head.sha,
        trim_conc=mode.trim,
        fail_fast=mode.fail_fast,
        all_evals=mode.all_evals,
        evals_only=mode.evals_only,
        agentx_fast=mode.agentx_fast,
        repeats=str(mode.repeats) if mode.repeats > 1 else "",
        pr_labels_json=json.dumps(pull.label_names),
    )


def _test_merge(github: GitHub, pull: Pull) -> str | None:
    """GitHub builds the merge commit in the background, so it can be of an older head."""
    current = pull.merge_commit_sha and pull.head.sha in github.parents(pull.merge_commit_sha)
    return pull.merge_commit_sha if current else None


def reviewed_inputs(github: GitHub, pull: Pull, commit: str) -> DispatchInputs:
    """Make the dispatch for the commit that a person has read. It needs no event, and no merge commit."""
    if not re.fullmatch("[0-9a-f]{40}", commit):  # a short hash is cheap to forge
        raise UsageError(f'--commit is "{commit}"; give all 40 hex digits of the commit that you reviewed')
    if not pull.from_fork:
        advice = f"give it a sweep label, and in a conflict run `infersweep merge {pull.number} --update-only`"
        raise InfersweepError(f"#{pull.number} is from a branch of this repository; {advice}")
    if pull.state != "open":
        raise InfersweepError(f"#{pull.number} is closed")
    if pull.head.sha != commit:
        raise InfersweepError(f"the head of #{pull.number} is not {commit[:12]} any more; review its new commits")
    return _inputs(pull, _test_merge(github, pull) or commit)


def approve_fork(github: GitHub) -> None:
    event = actions.event()
    labelled, label = pull_of_event(event, github.repo), event["label"]["name"]
    if label not in PRIMARY or not labelled.from_fork:
        say("Nothing to approve: this is not a sweep label on a fork's pull request.")
        return
    pull = github.pull(labelled.number)
    if objection := _objection(github, pull, labelled, label, event["sender"]["login"]):
        raise InfersweepError(objection)
    inputs = _inputs(pull, pull.merge_commit_sha or "").as_sent()
    started = github.dispatch(actions.DISPATCH_WORKFLOW, event["repository"]["default_branch"], inputs)
    link = f"[The sweep]({started.html_url})" if started else "The sweep"
    text = f"{link} of `{pull.head.sha[:12]}` has started. When it ends, re-run the check `{actions.VERDICT_JOB}`. "
    text += f"To approve a later push, {_AGAIN}."
    say(text)
    update_comment(github.with_short_retries(), pull.number, text)
