"""The git commands of `dispatch` and `merge`."""

from pathlib import Path

from infersweep.plan.git import Git


def git(folder: Path, *args: str) -> str:
    return Git(folder).run(*args)


def git_or_none(folder: Path, *args: str) -> str | None:
    return Git(folder).try_run(*args)
