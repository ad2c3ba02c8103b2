"""The git commands of `dispatch` and `merge`, which unlike planning's talk to the remote and write."""

from pathlib import Path

from infersweep.core.children import run

_TIMEOUT_S = 600  # a fetch or a push


def git(folder: Path, *args: str) -> str:
    return run(["git", *args], cwd=folder, timeout_s=_TIMEOUT_S).stdout.strip()


def git_or_none(folder: Path, *args: str) -> str | None:
    """None if git says no."""
    done = run(["git", *args], cwd=folder, timeout_s=_TIMEOUT_S, check=False)
    return None if done.returncode else done.stdout.strip()
