"""The one comment that a pull request's sweeps keep up to date."""

import re

from infersweep.core.secrets import redact
from infersweep.github import actions
from infersweep.github.api import GitHub

_MARK = re.compile(r"<!-- infersweep run (\d+) -->")
_CHARACTERS = 65_000  # of GitHub's 65,536
_CUT = "\n\nThe rest is in the run's summary."


def update_comment(github: GitHub, pull_number: int, markdown: str) -> None:
    body = redact(f"<!-- infersweep run {actions.run_id()} -->\n{markdown}")
    if len(body) > _CHARACTERS:
        body = body[:_CHARACTERS].rpartition("\n")[0] + _CUT
    with actions.optional("update the pull request's comment"):
        for comment in github.comments(pull_number):
            if comment.user and comment.user.is_bot and (mark := _MARK.match(comment.body)):
                # A cancelled run still collects, perhaps after the run that replaced it has posted its plan.
                if int(mark[1]) <= actions.run_id():
                    github.edit_comment(comment, body)
                return
        github.comment(pull_number, body)
