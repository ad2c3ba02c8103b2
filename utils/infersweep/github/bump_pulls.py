"""The weekly workflow's pull requests: one for each image, kept up to date until a person takes it over."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from infersweep.core import stored
from infersweep.core.errors import InfersweepError
from infersweep.core.git import Git
from infersweep.core.names import safe_name
from infersweep.github import actions
from infersweep.github.api import GitHub, Pull
from infersweep.github.client import GitHubError
from infersweep.github.comment import bounded
from infersweep.github.connect import BOT, git_env, git_url
from infersweep.plan.labels import PRIMARY
from infersweep.report.document import Items, as_markdown

_BASE = "main"
_PREFIX = "infersweep-bump/"
_HOW_TO_GO_ON = (
    "Nothing has been checked or measured, since a workflow's own pull request starts no other workflow. "
    "Your label does: add `sweep-enabled` for one point a curve, or `full-sweep-fail-fast` for all. "
    "After a sweep label or a commit of yours, this branch is left alone. Close this to decline the release.\n\n"
)
_SETTING = 'turn on "Allow GitHub Actions to create and approve pull requests" in Settings, Actions, General'


@dataclass(frozen=True)
class Bump:
    image: str  # the one that is replaced
    title: str
    body: Callable[[], str]  # it costs requests, so it is asked for only where it is shown
    write: Callable[[], Iterable[Path]]  # edits the work tree, and names the files


def _branch_of(image: str) -> str:
    name = safe_name(image.rpartition("/")[2].replace(":", "-"), 100).replace("..", "_")
    return f"{_PREFIX}{name}-{stored.digest(image)[:6]}"


class BumpPulls:
    """It works in the checkout of main that a workflow made, and puts that back after each bump."""

    def __init__(self, github: GitHub) -> None:
        self._github, self._url = github, git_url(github)
        self._git = Git(Path(), git_env(github) | BOT)
        if self._git.run("status", "--porcelain", "--untracked-files=no"):
            raise InfersweepError("the work tree has uncommitted changes; run this in a fresh checkout of main")
        self._main = self._git.commit("HEAD")

    def _tip(self, branch: str) -> str:
        if not self._git.run("ls-remote", "--", self._url, f"refs/heads/{branch}"):
            return ""
        self._git.run("fetch", "--quiet", "--", self._url, f"refs/heads/{branch}")
        return self._git.commit("FETCH_HEAD")

    def _taken_over(self, pull: Pull | None, tip: str) -> str | None:
        """A push would cost a sweep its results, or a person their commit."""
        if pull and pull.state == "open" and not PRIMARY.keys().isdisjoint(pull.label_names):
            return "it has a sweep label"
        is_ours = not tip or self._git.run("log", "-1", "--format=%ce", tip) == BOT["GIT_COMMITTER_EMAIL"]
        return None if is_ours or (pull and pull.merged_at) else "someone has pushed to it"

    def _push(self, bump: Bump, branch: str, tip: str) -> None:
        try:
            self._git.run("add", "--", *map(str, bump.write()))
            self._git.run("commit", "--quiet", "-m", bump.title)
            if not tip or self._git.run("diff", "--name-only", tip, "HEAD"):
                ref = f"refs/heads/{branch}"
                self._git.run("push", "--quiet", f"--force-with-lease={ref}:{tip}", "--", self._url, f"HEAD:{ref}")
        finally:
            self._git.run("reset", "--quiet", "--hard", self._main)

    def _propose(self, bump: Bump) -> str:
        branch = _branch_of(bump.image)
        last, tip = next(self._github.pulls_from(branch), None), self._tip(branch)
        if why := self._taken_over(last, tip):
            return f"{branch} is left alone, since {why}"
        if last and last.state == "closed" and not last.merged_at and last.title == bump.title:
            return f"declined by closing pull request {last.number}"
        body = bounded(_HOW_TO_GO_ON + bump.body())
        self._push(bump, branch, tip)
        if last and last.state == "open":
            self._github.edit_pull(last.number, title=bump.title, body=body)
            return f"pull request {last.number} is up to date"
        try:
            return f"opened pull request {self._github.open_pull(branch, _BASE, bump.title, body).number}"
        except GitHubError as error:
            if error.status != 403:
                raise
            raise InfersweepError(f"{error}; {_SETTING}") from None

    def _close_outdated(self, images: Collection[str]) -> Iterable[str]:
        branches = set(map(_branch_of, images))
        for pull in self._github.open_pulls(_BASE):
            outdated = pull.head.ref.startswith(_PREFIX) and not pull.from_fork and pull.head.ref not in branches
            if outdated and not self._taken_over(pull, self._tip(pull.head.ref)):
                self._github.edit_pull(pull.number, state="closed", title=f"Outdated: {pull.title}")
                yield f"Closed pull request {pull.number}, since no config has its image any more"

    def update(self, bumps: Iterable[Bump], images: Collection[str]) -> None:
        """`images` are all that main's configs have. One bump that fails does not hold up the others."""
        done, failed = [], []
        for bump in bumps:
            try:
                done.append(f"{bump.title}: {self._propose(bump)}")
            except InfersweepError as error:
                failed.append(f"{bump.title}: {error}")
        actions.tell(as_markdown([Items([*done, *self._close_outdated(images)] or ["No pull request changed"])]))
        if failed:
            raise InfersweepError("\n".join(failed))
