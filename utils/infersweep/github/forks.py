"""A fork's pull request runs on GPU machines only after someone with write access labels that very commit."""

import json

from infersweep.core.errors import InfersweepError
from infersweep.core.messages import say
from infersweep.github import actions
from infersweep.github.api import GitHub, Pull, pull_of_event
from infersweep.github.comment import update_comment
from infersweep.github.inputs import DispatchInputs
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
    # GitHub builds the merge commit in the background, so it can be of an older head.
    if not pull.merge_commit_sha or pull.head.sha not in github.parents(pull.merge_commit_sha):
        return f"GitHub has no merge commit of this head; resolve any conflict, then {_AGAIN}"
    return None


def _inputs(pull: Pull) -> DispatchInputs:
    mode = mode_of(pull.label_names) or Mode()
    return DispatchInputs(
        ref=pull.merge_commit_sha or "",
        test_name=f"External PR #{pull.number} @ {pull.head.sha[:12]}",
        changelog_base_ref=pull.base.sha,
        changelog_head_ref=pull.head.sha,
        trim_conc=mode.trim,
        fail_fast=mode.fail_fast,
        all_evals=mode.all_evals,
        evals_only=mode.evals_only,
        agentx_fast=mode.agentx_fast,
        pr_labels_json=json.dumps(pull.label_names),
    )


def approve_fork(github: GitHub) -> None:
    event = actions.event()
    labelled, label = pull_of_event(event, github.repo), event["label"]["name"]
    if label not in PRIMARY or not labelled.from_fork:
        say("Nothing to approve: this is not a sweep label on a fork's pull request.")
        return
    pull = github.pull(labelled.number)
    if objection := _objection(github, pull, labelled, label, event["sender"]["login"]):
        raise InfersweepError(objection)
    started = github.dispatch(actions.DISPATCH_WORKFLOW, event["repository"]["default_branch"], _inputs(pull).as_sent())
    link = f"[The sweep]({started.html_url})" if started else "The sweep"
    text = f"{link} of `{pull.head.sha[:12]}` has started. To approve a later push, {_AGAIN}."
    say(text)
    update_comment(github.with_short_retries(), pull.number, text)
