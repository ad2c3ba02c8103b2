"""Finding the two versions of the changelog that a change lies between."""

import re
from pathlib import Path

from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.plan.changelog import Change, Changelog, change_between, read_changelog
from infersweep.plan.git import Git


def at_revision(git: Git, revision: str, file: Path, name: str) -> Changelog:
    """Empty where the file does not exist yet."""
    return Changelog.parse(git.content(revision, file) or b"", f"{name}:{file}")


def default_base(git: Git) -> str:
    for ref in ("origin/main", "main", "origin/HEAD"):
        if git.find(ref):
            return ref
    git.commit("HEAD")
    raise InfersweepError("there is no branch main or origin/main to compare with; give --base-ref")


def change_since(git: Git, base_ref: str, head_ref: str | None, file: Path) -> tuple[Change, str]:
    """What a commit, or with None the work tree, changed since it left the base; and the commit where it left."""
    if head_ref is None:
        head = read_changelog(git.root / file)
    elif (content := git.content(git.commit(head_ref), file)) is not None:
        head = Changelog.parse(content, file)
    else:
        raise InputError(Fault(file, None, f"does not exist at {head_ref}; check --changelog-file, and commit it"))
    if re.fullmatch("0{40,64}", base_ref):  # GitHub's `before` of a first push: all that arrives is history
        return change_between(head, head), git.commit(head_ref or "HEAD")
    fork = git.merge_base(base_ref, *([head_ref] if head_ref else git.checked_out()))
    base = git.content(fork, file) or b""
    tip = git.content(git.commit(base_ref), file) or b""
    # A branch that was repaired by hand holds the base's newer entries without holding its commits.
    if tip.startswith(base) and head.content.startswith(tip):
        base = tip
    return change_between(Changelog.parse(base, f"{base_ref}:{file}"), head), fork
