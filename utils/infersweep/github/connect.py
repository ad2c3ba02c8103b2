"""Which repository, which server and which token: found as `gh` and the Actions runner give them."""

import base64
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from infersweep.core.children import run
from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.git import Git
from infersweep.core.secrets import remember
from infersweep.engines.upstream import MergedPull
from infersweep.github import actions
from infersweep.github.api import GitHub
from infersweep.github.client import ONE_TRY, SHORT_RETRIES, RestClient, RetryPolicy
from infersweep.github.upstream import Upstream

BOT_LOGIN = "github-actions[bot]"
_LOGIN = {"NAME": BOT_LOGIN, "EMAIL": f"41898282+{BOT_LOGIN}@users.noreply.github.com"}
BOT = {f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in _LOGIN.items()}
_REPO = r"(?!\.+/)[\w.-]+/(?!\.+$)[\w.-]+?"
_REMOTE = re.compile(rf"(?:\w+://)?(?:[^/]*@)?[\w.-]+(?::\d+)?[:/](?P<repo>{_REPO})(?:\.git)?/?")


def _host() -> str:
    return os.environ.get("GH_HOST") or "github.com"


def _api_url() -> str:
    by_host = "https://api.github.com" if _host() == "github.com" else f"https://{_host()}/api/v3"
    return os.environ.get("GITHUB_API_URL") or by_host


def _checked_repo(repo: str) -> str:
    if not re.fullmatch(_REPO, repo):
        raise UsageError(f'"{repo}" is not a repository; write it as owner/name')
    return repo


def _repo_here() -> str:
    if named := os.environ.get("GH_REPO") or os.environ.get("GITHUB_REPOSITORY"):
        return named
    if found := _REMOTE.fullmatch(Git(Path()).try_run("config", "remote.origin.url") or ""):
        return found["repo"]
    raise UsageError("this folder has no `origin` on GitHub; give --repo owner/name")


def server_url() -> str:
    return os.environ.get("GITHUB_SERVER_URL") or f"https://{_host()}"


def git_url(github: GitHub) -> str:
    """This clone's `origin`, which git may reach by SSH, unless that is known to be another repository."""
    origin = Git(Path()).try_run("remote", "get-url", "origin")
    other = origin and (found := _REMOTE.fullmatch(origin)) and found["repo"].lower() != github.repo.lower()
    return origin if origin and not other else f"{server_url()}/{github.repo}.git"


def git_env(github: GitHub) -> dict[str, str]:
    """Give git the token for this server alone, and in no argument or file."""
    env = {"GIT_TERMINAL_PROMPT": "0"}
    if not github.client.token:
        return env
    remember(login := base64.b64encode(f"x-access-token:{github.client.token}".encode()).decode())
    number = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    return env | {
        "GIT_CONFIG_COUNT": str(number + 1),
        f"GIT_CONFIG_KEY_{number}": f"http.{server_url()}/.extraheader",
        f"GIT_CONFIG_VALUE_{number}": f"Authorization: Basic {login}",
    }


def _token() -> str:
    """As with `gh`, a token for github.com is not sent to a GH_HOST."""
    names = ("GH_TOKEN", "GITHUB_TOKEN") if _host() == "github.com" else ("GH_ENTERPRISE_TOKEN",)
    token = next(filter(None, map(os.environ.get, names)), "")
    if not token and shutil.which("gh"):
        token = run(["gh", "auth", "token", "--hostname", _host()], check=False).stdout
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise InfersweepError(f"no usable GitHub token; set {names[0]}, or run `gh auth login`")
    return token.strip()


def connect(repo: str | None = None, token: str | None = None) -> GitHub:
    repo = _checked_repo(repo or _repo_here())
    return GitHub(RestClient(_api_url(), token or _token()), repo)


def connect_upstream(retries: RetryPolicy = SHORT_RETRIES) -> Upstream:
    """Engines' repositories are public, so a token only raises the rate limit."""
    token = None
    with suppress(InfersweepError):
        token = _token()
    return Upstream(RestClient(_api_url(), token).with_short_retries(retries))


def merged_pulls_in_background(repository: str, base: str, head: str) -> list[MergedPull]:
    """For a thread beside a measurement: it finds the token itself, and prints nothing."""
    return connect_upstream(ONE_TRY).merged_pulls(repository, base, head)


def connect_workflow() -> GitHub:
    """With the step's token, never a login that the runner happens to have. Without one, calls fail one by one."""
    token = os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    return GitHub(RestClient(_api_url(), token), actions.variable("GITHUB_REPOSITORY"))
