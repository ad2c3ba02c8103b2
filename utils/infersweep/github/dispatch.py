"""Starting e2e-tests.yml, finding the run that this started, and following it."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.git import Git
from infersweep.core.messages import say, warn
from infersweep.github.actions import DISPATCH_WORKFLOW
from infersweep.github.api import Dispatched, GitHub, Run
from infersweep.github.inputs import DispatchInputs

_APPEAR_S = 120
_MAX_POLL_S = 60


def polls(timeout_s: float = float("inf")) -> Iterator[None]:
    """Yields at once, then ever more rarely, so that a wait of days stays far below the rate limit."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.25
    yield
    while (left_s := deadline - time.monotonic()) > 0:
        time.sleep(min(pause_s, left_s))
        pause_s = min(pause_s * 1.5, _MAX_POLL_S)
        yield


def pushed_branch(root: Path) -> str:
    """The branch that is checked out, with a warning where GitHub would not run what was just validated."""
    if not (branch := Git(root).try_run("branch", "--show-current")):
        raise UsageError("no branch is checked out here; give --branch")
    if Git(root).find(f"origin/{branch}") != Git(root).find("HEAD"):
        warn(f"{branch} differs from origin/{branch}, and GitHub runs what was pushed")
    elif Git(root).try_run("status", "--porcelain", "--untracked-files=no"):
        warn("there are uncommitted changes, and GitHub runs what was pushed")
    return branch


def start(github: GitHub, branch: str, inputs: DispatchInputs) -> Dispatched:
    """An older server does not say which run it started. The title's tag finds it; the newest may be another's."""
    tag = f"[{secrets.token_hex(4)}]"
    titled = replace(inputs, test_name=f"{tag} {inputs.test_name or inputs.generate_cli_command}".strip())
    if started := github.dispatch(DISPATCH_WORKFLOW, branch, titled.as_sent()):
        return started
    for _ in polls(_APPEAR_S):
        for run in islice(github.runs(DISPATCH_WORKFLOW, event="workflow_dispatch", branch=branch), 100):
            if tag in run.display_title:
                return Dispatched(run.id, run.html_url)
    raise InfersweepError(f"the dispatch was accepted, but no run with {tag} in its title appeared in {_APPEAR_S} s")


def watch(github: GitHub, run_id: int) -> Run:
    """Report each change in the jobs' states until the run ends."""
    told = ""
    for _ in polls():
        run = github.run(run_id)
        states = Counter(job.conclusion or job.status for job in github.jobs(run_id) if job.conclusion != "skipped")
        line = ", ".join(f"{jobs} {state.replace('_', ' ')}" for state, jobs in sorted(states.items()))
        if line != told:
            say(f"jobs: {line}")
            told = line
        if run.completed:
            break
    return run
