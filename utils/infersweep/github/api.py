"""The part of GitHub's REST API that we use, for one repository, with typed replies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any, TypeVar
from urllib.parse import quote

from cattrs import BaseValidationError, transform_error

from infersweep.core.stored import from_plain
from infersweep.github.client import GitHubError, RestClient

T = TypeVar("T")


@dataclass(frozen=True)
class User:
    login: str

    @property
    def is_bot(self) -> bool:
        return self.login.endswith("[bot]")


@dataclass(frozen=True)
class RepoName:
    full_name: str


@dataclass(frozen=True)
class Branch:
    ref: str
    sha: str = ""
    repo: RepoName | None = None  # None once a fork is deleted


@dataclass(frozen=True)
class Label:
    name: str


@dataclass(frozen=True)
class Pull:
    number: int
    head: Branch
    base: Branch
    labels: tuple[Label, ...] = ()
    state: str = "open"
    draft: bool = False
    merged_at: str | None = None
    merge_commit_sha: str | None = None
    mergeable: bool | None = None  # False in a conflict, and None while GitHub works it out
    title: str = ""

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(label.name for label in self.labels)

    @property
    def from_fork(self) -> bool:
        return self.head.repo != self.base.repo


@dataclass(frozen=True)
class Comment:
    id: int
    created_at: str = ""
    user: User | None = None
    body: str = ""


@dataclass(frozen=True)
class Run:
    id: int
    event: str
    path: str
    head_sha: str
    html_url: str = ""
    display_title: str = ""
    updated_at: str = ""
    run_attempt: int = 1
    head_branch: str | None = None
    head_repository: RepoName | None = None
    status: str | None = None
    conclusion: str | None = None

    @property
    def workflow(self) -> str:
        """The name of its workflow file. The path may end in `@ref`."""
        return self.path.partition("@")[0].rpartition("/")[2]

    @property
    def completed(self) -> bool:
        return self.status == "completed"


@dataclass(frozen=True)
class RunJob:
    name: str
    labels: tuple[str, ...]
    status: str
    conclusion: str | None = None
    runner_name: str | None = None
    started_at: str | None = None
    id: int = field(default=0, compare=False)  # a re-run lists a job that it did not repeat under a new id
    html_url: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Check:
    name: str
    status: str
    conclusion: str | None = None
    id: int = 0


@dataclass(frozen=True)
class Issue:
    number: int
    user: User | None = None
    body: str | None = None


@dataclass(frozen=True)
class RunId:
    id: int


@dataclass(frozen=True)
class Artifact:
    id: int
    name: str
    expired: bool = False
    digest: str | None = None
    workflow_run: RunId | None = None


@dataclass(frozen=True)
class Dispatched:
    workflow_run_id: int
    html_url: str


@dataclass(frozen=True)
class _Access:
    permission: str


@dataclass(frozen=True)
class _Sha:
    sha: str


@dataclass(frozen=True)
class _Commit:
    parents: tuple[_Sha, ...]


@dataclass(frozen=True)
class _Message:
    message: str


@dataclass(frozen=True)
class Commit(_Commit):
    sha: str
    commit: _Message


def typed(plain: Any, kind: type[T]) -> T:
    what = f"GitHub sent a {kind.__name__.lstrip('_')} that we cannot read"
    if not isinstance(plain, dict):
        raise GitHubError(f"{what}: it is no JSON object")
    try:
        return from_plain(plain, kind)
    except BaseValidationError as error:
        raise GitHubError(f"{what}: {transform_error(error)[0]}") from None


def pull_of_event(event: Mapping[str, Any], repo: str) -> Pull:
    """An event that was written by hand, as for act, may leave out what it says elsewhere."""
    pull = typed({"number": event.get("number")} | event.get("pull_request", {}), Pull)
    if pull.head.repo and not pull.base.repo:
        return replace(pull, base=replace(pull.base, repo=RepoName(repo)))
    return pull


@dataclass(frozen=True)
class GitHub:
    client: RestClient
    repo: str  # owner/name

    def with_short_retries(self) -> "GitHub":
        """For calls that a sweep can do without: they wait out neither an outage nor a rate limit."""
        return replace(self, client=self.client.with_short_retries())

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        return self.client.call(method, f"repos/{self.repo}/{path}", body)

    def _list(self, kind: type[T], path: str, key: str | None = None, **params: str) -> Iterator[T]:
        return (typed(item, kind) for item in self.client.pages(f"repos/{self.repo}/{path}", key, **params))

    def can_write(self, login: str) -> bool:
        """Neither an author's association nor the right to label proves it."""
        try:
            access = typed(self._call("GET", f"collaborators/{quote(login)}/permission"), _Access)
        except GitHubError as error:
            if error.status == 404:
                return False
            raise
        return access.permission in ("write", "maintain", "admin")

    def parents(self, sha: str) -> list[str]:
        return [parent.sha for parent in typed(self._call("GET", f"git/commits/{sha}"), _Commit).parents]

    def commits_between(self, base: str, head: str) -> Iterator[Commit]:
        """Those that only `head` has, oldest first."""
        return self._list(Commit, f"compare/{quote(base)}...{quote(head)}", "commits")

    def checks(self, sha: str) -> list[Check]:
        """The newest of each name. Every label starts a workflow run, and each run leaves checks of its own."""
        listed = self._list(Check, f"commits/{sha}/check-runs", "check_runs")
        return list({check.name: check for check in sorted(listed, key=lambda check: check.id)}.values())

    def pull(self, number: int) -> Pull:
        return typed(self._call("GET", f"pulls/{number}"), Pull)

    def open_pulls(self, base: str) -> list[Pull]:
        """These come without `mergeable`."""
        return list(self._list(Pull, "pulls", state="open", base=base))

    def pulls_from(self, branch: str) -> Iterator[Pull]:
        """Open or closed, newest first."""
        return self._list(Pull, "pulls", state="all", head=f"{self.repo.partition('/')[0]}:{branch}")

    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        return typed(self._call("POST", "pulls", {"head": branch, "base": base, "title": title, "body": body}), Pull)

    def edit_pull(self, number: int, **fields: str) -> None:
        self._call("PATCH", f"pulls/{number}", fields)

    def pulls_of(self, sha: str) -> list[Pull]:
        return list(self._list(Pull, f"commits/{sha}/pulls"))

    def squash(self, number: int, head_sha: str) -> str:
        """Merge, unless the head has moved. Gives the new commit."""
        return typed(self._call("PUT", f"pulls/{number}/merge", {"merge_method": "squash", "sha": head_sha}), _Sha).sha

    def comments(self, number: int) -> list[Comment]:
        return list(self._list(Comment, f"issues/{number}/comments"))

    def comment(self, number: int, body: str) -> Comment:
        return typed(self._call("POST", f"issues/{number}/comments", {"body": body}), Comment)

    def edit_comment(self, comment: Comment, body: str) -> None:
        self._call("PATCH", f"issues/comments/{comment.id}", {"body": body})

    def delete_comment(self, comment: Comment) -> None:
        self._call("DELETE", f"issues/comments/{comment.id}")

    def open_issues(self, creator: str) -> Iterator[Issue]:
        return self._list(Issue, "issues", state="open", creator=creator)

    def open_issue(self, title: str, body: str) -> Issue:
        return typed(self._call("POST", "issues", {"title": title, "body": body}), Issue)

    def dispatch(self, workflow: str, ref: str, inputs: Mapping[str, str]) -> Dispatched | None:
        """None from a server too old to say which run it started."""
        body = {"ref": ref, "inputs": inputs, "return_run_details": True}
        reply = self._call("POST", f"actions/workflows/{workflow}/dispatches", body)
        return typed(reply, Dispatched) if reply else None

    def send_event(self, event_type: str, payload: Mapping[str, str]) -> None:
        self._call("POST", "dispatches", {"event_type": event_type, "client_payload": payload})

    def run(self, run_id: int) -> Run:
        return typed(self._call("GET", f"actions/runs/{run_id}"), Run)

    def runs(self, workflow: str, **filters: str) -> Iterator[Run]:
        """Newest first."""
        return self._list(Run, f"actions/workflows/{workflow}/runs", "workflow_runs", **filters)

    def cancel(self, run: Run) -> None:
        self._call("POST", f"actions/runs/{run.id}/cancel")

    def run_again(self, job: RunJob) -> None:
        self._call("POST", f"actions/jobs/{job.id}/rerun", {})

    def jobs(self, run_id: int, attempts: str = "latest") -> list[RunJob]:
        return list(self._list(RunJob, f"actions/runs/{run_id}/jobs", "jobs", filter=attempts))

    def artifacts(self, run_id: int, **filters: str) -> dict[str, Artifact]:
        """A run's artifacts by name. Several attempts may have uploaded one name; the newest wins."""
        listed = self._list(Artifact, f"actions/runs/{run_id}/artifacts", "artifacts", **filters)
        return {artifact.name: artifact for artifact in sorted(listed, key=lambda artifact: artifact.id)}

    def artifacts_named(self, name: str) -> Iterator[Artifact]:
        """Those of every run, newest first."""
        return self._list(Artifact, "actions/artifacts", "artifacts", name=name)

    def download(self, artifact: Artifact, file: IO[bytes], limit: int) -> None:
        self.client.download(f"repos/{self.repo}/actions/artifacts/{artifact.id}/zip", file, limit)
