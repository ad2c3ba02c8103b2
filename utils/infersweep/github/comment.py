"""The comments that workflows keep up to date on a pull request: one of each kind."""

import re
from typing import Literal

from infersweep.core.secrets import redact
from infersweep.github import actions
from infersweep.github.api import GitHub

Kind = Literal["run", "main", "conflict"]  # its sweep, what main made of it, and why nothing starts

_CHARACTERS = 65_000  # of GitHub's 65,536
_CUT = "\n\nThe rest is in the run's summary."


def bounded(markdown: str) -> str:
    body = redact(markdown)
    return body if len(body) <= _CHARACTERS else body[:_CHARACTERS].rpartition("\n")[0] + _CUT


def update_comment(
    github: GitHub, pull_number: int, markdown: str, kind: Kind = "run", *, claim: bool = True, create: bool = True
) -> None:
    """Write the comment, unless a newer run has claimed it.

    A cancelled run still reports, perhaps after the run that replaced it has posted its plan. A run that measures
    nothing makes no `claim`, so that a sweep which started before it can still post its results.
    """

    def body(owner: int) -> str:
        return bounded(f"<!-- infersweep {kind} {actions.run_id() if claim else owner} -->\n{markdown}")

    with actions.optional("update the pull request's comment"):
        for comment in github.comments(pull_number):
            mark = re.match(rf"<!-- infersweep {kind} (\d+) -->", comment.body)
            if mark and comment.user and comment.user.is_bot:
                if int(mark[1]) <= actions.run_id():
                    github.edit_comment(comment, body(int(mark[1])))
                return
        if create:
            github.comment(pull_number, body(0))
