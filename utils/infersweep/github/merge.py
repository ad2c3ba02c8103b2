"""Merging a pull request whose verdict has passed, so that main reuses its sweep."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.git import Git
from infersweep.core.messages import say
from infersweep.core.repository import Repository
from infersweep.github import actions
from infersweep.github.api import GitHub, Pull
from infersweep.github.approval import COMMAND, find_approval, find_source
from infersweep.github.client import GitHubError
from infersweep.github.dispatch import polls
from infersweep.github.planning import plan_of_delta
from infersweep.github.results_branch import read_main
from infersweep.github.sweeps import Sweep, newest_sweep, planned_by, runs_of, with_results
from infersweep.github.verdict import judge
from infersweep.plan.changelog import CHANGELOG_FILE, PullRequest
from infersweep.plan.changelog_edits import canonicalize, resolve_conflict
from infersweep.plan.delta import plan_delta
from infersweep.plan.labels import ACCEPT_REGRESSION, MERGE_SUBJECT, Mode, mode_of

_CHANGELOG = str(CHANGELOG_FILE)
_GATE = "check-changelog"
_PASSED = ("success", "skipped", "neutral")


def _require_open(root: Path, pull: Pull) -> None:
    if Git(root).run("status", "--porcelain", "--untracked-files=no"):
        raise InfersweepError("the work tree has uncommitted changes, which the merge would leave out; commit them")
    if pull.state != "open" or pull.draft or pull.from_fork:
        raise InfersweepError(f"#{pull.number} must be open, ready for review and from a branch of this repository")


@contextmanager
def _merged_with_base(github: GitHub, root: Path, pull: Pull, subject: str) -> Iterator[Git]:
    """Give a tree with main merged in and the entries linked. Its head is the branch's own where neither is needed."""
    branches = (f"+refs/heads/{name}:refs/remotes/origin/{name}" for name in (pull.base.ref, pull.head.ref))
    Git(root).run("fetch", "origin", *branches)
    base, link = f"origin/{pull.base.ref}", PullRequest(github.repo, pull.number)
    with Git(root).work_tree(pull.head.sha) as tree:
        try:
            tree.run("merge", "--no-commit", "--no-ff", base)
        except InfersweepError:
            if not (conflicts := tree.run("diff", "--name-only", "--diff-filter=U").splitlines()):
                raise
            if conflicts != [_CHANGELOG]:
                raise InfersweepError(f"{base} conflicts in {', '.join(conflicts)}; merge it by hand first") from None
            resolve_conflict(tree.root, link)
        if canonicalize(tree.root, base, link) or tree.find("MERGE_HEAD"):
            tree.run("add", _CHANGELOG)
            tree.run("commit", "-m", subject)
        yield tree


def _push(tree: Git, pull: Pull) -> str:
    """A push can dismiss reviews, so none is made that changes nothing."""
    if (head := tree.commit("HEAD")) != pull.head.sha:
        tree.run("push", "origin", f"HEAD:refs/heads/{pull.head.ref}")
        say(f"Pushed {head[:12]} to {pull.head.ref}")
    return head


def _sweep(github: GitHub, pull: Pull, pinned: int | None) -> Sweep | None:
    """The one that main would reuse."""
    if not pinned:
        return newest_sweep(github, pull)
    with tempfile.TemporaryDirectory() as scratch:
        sweep = planned_by(github, find_source(github, pull, pinned, Path(scratch)).run)
    return with_results(github, sweep) if sweep else None


def _passed_on_github(github: GitHub, sha: str) -> bool:
    return any((check.name, check.conclusion) == (actions.VERDICT_JOB, "success") for check in github.checks(sha))


def _judged_sweep(github: GitHub, tree: Git, pull: Pull, pinned: int | None) -> Sweep | None:
    """Find the verdict here, before anything is pushed: on GitHub it is out of date while the branch conflicts."""
    mode = mode_of(pull.label_names)
    delta = plan_delta(tree.root, f"origin/{pull.base.ref}", "HEAD", replace(mode or Mode(), evals_only=False))
    if not delta.expanded:
        return None
    if not (mode and mode.full_strength):
        has = ", ".join(pull.label_names) or "no label"
        raise InfersweepError(
            f"#{pull.number} needs one sweep label, and neither evals-only nor agentx-fast; it has {has}"
        )
    sweep, main = _sweep(github, pull, pinned if mode.reusable else None), read_main(github)
    plan, accepted = plan_of_delta(delta, mode, Repository(tree.root)), ACCEPT_REGRESSION in pull.label_names
    verdict = judge(plan, sweep, main, accepted=accepted)
    if (
        sweep
        and verdict.assessment
        and verdict.assessment.unswept
        and not pinned
        and _passed_on_github(github, pull.head.sha)
    ):
        # Another version of infersweep than the workflows' may find other fingerprints, so their check decides that.
        verdict = judge(sweep.plan, sweep, main, accepted=accepted)
    if not verdict.passed:
        pin = f" (by run {pinned}, which a {COMMAND} comment pins)" if pinned and mode.reusable else ""
        raise InfersweepError(f"not merged: {verdict.why}{pin}. {verdict.advice}".strip())
    return sweep if sweep and sweep.manifest.mode.reusable else None


def _unfinished(github: GitHub, pull: Pull, sha: str) -> list[str]:
    """The verdict stands for the sweep's jobs, of which an outdated run leaves cancelled ones on the same commit."""
    # A job has no check until it starts, so the runs are asked first.
    if running := [f"run {run.id}" for run in runs_of(github, pull) if run.head_sha == sha and not run.completed]:
        return running
    checks = [check for check in github.checks(sha) if not check.name.startswith("sweep / ")]
    if failed := [check.name for check in checks if check.status == "completed" and check.conclusion not in _PASSED]:
        raise InfersweepError(f"not merged, since checks failed: {', '.join(failed)}")
    gate_passed = any(check.name == _GATE and check.conclusion == "success" for check in checks)
    return sorted({check.name for check in checks if check.status != "completed"} | (set() if gate_passed else {_GATE}))


def _wait_for_checks(github: GitHub, pull: Pull, sha: str, timeout_s: float) -> None:
    waiting = [_GATE]
    for _ in polls(timeout_s):
        if not (waiting := _unfinished(github, pull, sha)):
            return
    raise InfersweepError(f"not merged: after {timeout_s:g} s, still waiting for {', '.join(waiting)}")


@contextmanager
def _approved(github: GitHub, pull: Pull, run_id: int) -> Iterator[None]:
    """An approval that we add is taken back if the merge then fails."""
    comment = github.comment(pull.number, f"{COMMAND} {run_id}")
    try:
        yield
    except BaseException:
        with actions.optional(f"take back the {COMMAND} comment"):
            if not github.pull(pull.number).merged_at:  # the merge may have gone through, and only its reply failed
                github.delete_comment(comment)
        raise


def _squash(github: GitHub, number: int, head: str) -> str:
    try:
        return github.squash(number, head)
    except GitHubError as error:
        advice = (
            "Labels still work on the branch. Run this again once that is settled: it pushes only if main has moved"
        )
        raise InfersweepError(f"{error}\n{advice}") from None


def update(github: GitHub, root: Path, number: int) -> str:
    """Merge main into the branch and push, which starts its workflow again. Gives the branch's head."""
    _require_open(root, pull := github.pull(number))
    with _merged_with_base(github, root, pull, f"Merge {pull.base.ref} into {pull.head.ref}") as tree:
        return _push(tree, pull)


def merge(github: GitHub, root: Path, number: int, timeout_s: float) -> str:
    """Gives the commit on main."""
    _require_open(root, pull := github.pull(number))
    approval = find_approval(github, number)
    pinned = approval.run_id if approval else None
    with _merged_with_base(github, root, pull, MERGE_SUBJECT.format(number)) as tree:
        source = _judged_sweep(github, tree, pull, pinned)
        head = _push(tree, pull)
    say(f"Waiting for the checks of {head[:12]}")
    _wait_for_checks(github, pull, head, timeout_s)
    if github.pull(number).head.sha != head:
        raise InfersweepError(f"not merged: {pull.head.ref} has moved since; run this again")
    with _approved(github, pull, source.run_id) if source and not pinned else nullcontext():
        sha = _squash(github, number, head)
    say(f"Main will reuse run {source.run_id}" if source else "Main will sweep its new entries, if any, in full")
    return sha
