"""The branch that keeps main's records. It outlives artifacts, needs no server, and is as private as the repository."""

import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from infersweep.core import stored
from infersweep.core.errors import InfersweepError, tolerating_damage
from infersweep.core.files import write_atomic
from infersweep.core.git import Git
from infersweep.core.messages import warn
from infersweep.core.names import safe_name
from infersweep.github.api import GitHub
from infersweep.github.connect import BOT, git_env, git_url
from infersweep.github.main_state import MainState, Record

BRANCH = "infersweep-results"
_FORMAT = "main-record"
_PUSH_TRIES = 10


@contextmanager
def _checked_out(github: GitHub) -> Iterator[tuple[Git, str]]:
    """Give the branch's tip in a scratch repository, and the remote's URL. With no branch yet, it is empty."""
    url = git_url(github)
    with tempfile.TemporaryDirectory(prefix="infersweep-") as scratch:
        git = Git(Path(scratch), git_env(github) | BOT)
        git.run("init", "--quiet", "--template=")
        if git.run("ls-remote", "--", url, f"refs/heads/{BRANCH}"):
            git.run("fetch", "--quiet", "--depth=1", "--", url, f"refs/heads/{BRANCH}")
            git.run("-c", "core.symlinks=false", "checkout", "--quiet", "--detach", "FETCH_HEAD")
        yield git, url


def _records(root: Path) -> Iterator[Record]:
    for path in root.glob("configs/*/*.json"):
        with tolerating_damage(lambda error: warn(f"left out of {BRANCH}: {error}".replace(f"{root}/", ""))):
            yield stored.load(path, _FORMAT, Record)


def _path_of(record: Record) -> Path:
    folder = f"{safe_name(record.config_key, 80)}-{stored.digest(record.config_key)[:6]}"
    return Path("configs", folder, f"{record.date[:10]}-{record.run.run_id}-{record.attempt}.json")


def read_main(github: GitHub) -> MainState:
    with _checked_out(github) as (git, _):
        return MainState(_records(git.root))


def add_to_main(
    github: GitHub, new: Callable[[MainState], Sequence[Record]], page: Callable[[MainState], str], message: str
) -> MainState:
    """Add the records that `new` finds lacking, with a fresh page. A push that loses a race starts over."""
    for tried in range(_PUSH_TRIES):
        try:
            with _checked_out(github) as (git, url):
                before = MainState(_records(git.root))
                for record in (added := new(before)):
                    stored.save(git.root / _path_of(record), _FORMAT, record)
                state = MainState([*before.records, *added])
                write_atomic(git.root / "README.md", page(state))
                git.run("add", "--all", "--force")
                if git.run("status", "--porcelain"):
                    git.run("commit", "--quiet", "-m", message)
                    git.run("push", "--quiet", "--", url, f"HEAD:refs/heads/{BRANCH}")
                return state
        except InfersweepError as error:
            failure = error
            time.sleep(random.uniform(0, 0.2 * (tried + 1)))
    advice = f"let the workflow's token push to {BRANCH}. The next run of main adds what this one could not"
    raise InfersweepError(f"main's results were not stored: {failure}\n{advice}")
