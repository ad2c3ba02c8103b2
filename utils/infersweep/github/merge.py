"""Merging a pull request so that main reuses its sweep."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.git import Git
from infersweep.core.messages import say
from infersweep.github import actions
from infersweep.github.api import Check, GitHub, Pull
from infersweep.github.approval import COMMAND, find_approval, find_source
from infersweep.github.dispatch import polls
from infersweep.plan.changelog import CHANGELOG_FILE, PullRequest
from infersweep.plan.changelog_edits import canonicalize, resolve_conflict
from infersweep.plan.labels import SKIP_MARK, mode_of

_CHANGELOG = str(CHANGELOG_FILE)
_GATE = "check-changelog"
_PASSED = ("success", "skipped", "neutral")


def _require_mergeable(root: Path, pull: Pull) -> None:
    if Git(root).run("status", "--porcelain", "--untracked-files=no"):
        raise InfersweepError("the work tree has uncommitted changes, which the merge would leave out; commit them")
    if pull.state != "open" or pull.draft or pull.from_fork:
        raise InfersweepError(f"#{pull.number} must be open, ready for review and from a branch of this repository")
    if not ((mode := mode_of(pull.label_names)) and mode.reusable):
        raise InfersweepError(
            f"#{pull.number} needs one full-sweep label, and neither evals-only nor agentx-fast; "
            f"it has {', '.join(pull.label_names) or 'no label'}"
        )


@contextmanager
def _work_tree(root: Path, pull: Pull, folder: Path) -> Iterator[Path]:
    """The pull request's head in a tree of its own: however the merge ends, the user's checkout is as it was."""
    branches = (f"+refs/heads/{name}:refs/remotes/origin/{name}" for name in (pull.base.ref, pull.head.ref))
    Git(root).run("fetch", "origin", *branches)
    Git(root).run("worktree", "add", "--detach", str(folder), pull.head.sha)
    try:
        yield folder
    finally:
        Git(root).run("worktree", "remove", "--force", str(folder))


def _push_merge_of_base(tree: Path, pull: Pull, link: PullRequest) -> str:
    """Always a new commit, so that the checks run afresh; its message keeps it from starting a sweep."""
    base = f"origin/{pull.base.ref}"
    try:
        Git(tree).run("merge", "--no-commit", "--no-ff", base)
    except InfersweepError:
        if not (conflicts := Git(tree).run("diff", "--name-only", "--diff-filter=U").splitlines()):
            raise
        if conflicts != [_CHANGELOG]:
            raise InfersweepError(f"{base} conflicts in {', '.join(conflicts)}; merge it by hand first") from None
        resolve_conflict(tree, link)
    canonicalize(tree, base, link)
    Git(tree).run("add", _CHANGELOG)
    Git(tree).run("commit", "--allow-empty", "-m", f"Prepare #{pull.number} for merging {SKIP_MARK}")
    Git(tree).run("push", "origin", f"HEAD:refs/heads/{pull.head.ref}")
    return Git(tree).run("rev-parse", "HEAD")


def _unfinished(checks: list[Check]) -> list[str]:
    if failed := [check.name for check in checks if check.status == "completed" and check.conclusion not in _PASSED]:
        raise InfersweepError(f"not merged, since checks failed: {', '.join(failed)}")
    gate_passed = any(check.name == _GATE and check.conclusion == "success" for check in checks)
    return sorted({check.name for check in checks if check.status != "completed"} | (set() if gate_passed else {_GATE}))


def _wait_for_checks(github: GitHub, sha: str, timeout_s: float) -> None:
    waiting = [_GATE]
    for _ in polls(timeout_s):
        if not (waiting := _unfinished(github.checks(sha))):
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


def merge(github: GitHub, root: Path, number: int, timeout_s: float) -> str:
    """Gives the commit on main."""
    pull = github.pull(number)
    _require_mergeable(root, pull)
    approval = find_approval(github, number)
    with tempfile.TemporaryDirectory() as scratch:
        source = find_source(github, pull, approval.run_id if approval else None, Path(scratch))
        say(f"Main will reuse {source.run.html_url}")
        with _work_tree(root, pull, Path(scratch, "tree")) as tree:
            head = _push_merge_of_base(tree, pull, PullRequest(github.repo, number))
    say(f"Pushed {head[:12]} to {pull.head.ref}; waiting for its checks")
    _wait_for_checks(github, head, timeout_s)
    if github.pull(number).head.sha != head:
        raise InfersweepError(f"not merged: {pull.head.ref} has moved since; run this again")
    if approval:
        return github.squash(number, head)
    with _approved(github, pull, source.run.id):
        return github.squash(number, head)
