"""What a pull request must pass before anything is measured: `infersweep check`, and the changelog's rules."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from infersweep.core.errors import Fault, InfersweepError, refuse
from infersweep.core.git import Git
from infersweep.core.repository import Repository
from infersweep.github import actions
from infersweep.github.api import GitHub, Pull
from infersweep.plan.changelog import PullRequest
from infersweep.plan.gate import GateReport, check_changelog
from infersweep.plan.labels import Mode


class Findings(Protocol):
    @property
    def faults(self) -> Sequence[Fault]: ...
    @property
    def warnings(self) -> Sequence[str]: ...


RepositoryCheck = Callable[[Repository], Findings]


def with_present_labels(github: GitHub, pull: Pull) -> Pull:
    """Swapping two labels starts two runs in either order. The later one cancels the other, so it must see the swap."""
    with actions.optional("read the labels afresh"):
        return replace(pull, labels=github.pull(pull.number).labels)
    return pull


def _base_of(pull: Pull) -> str:
    """The branch as it is now. The event's commit can be older, and serves where the branch was not fetched."""
    branch = f"origin/{pull.base.ref}"
    return branch if Git(Path()).find(branch) else pull.base.sha or branch


def _anywhere(finding: Fault | str) -> str:
    """A finding without its line numbers, which any edit above it moves."""
    return re.sub(r":\d+\b", "", str(finding))


def _found_on(base: str, check: RepositoryCheck) -> set[str]:
    git = Git(Path())
    with suppress(InfersweepError), git.exported(git.merge_base(base, "HEAD"), ".") as root:
        found = check(Repository(root))
        findings: list[Fault | str] = [*found.faults, *found.warnings]
        return {_anywhere(each).replace(f"{root}/", "") for each in findings}
    return set()


def check_files(pull: Pull, check: RepositoryCheck) -> list[str]:
    """Refuse the faults that are new. One that main has too must not block every pull request, and is a warning."""
    found = check(Repository())
    known = _found_on(_base_of(pull), check) if found.faults or found.warnings else set()
    refuse(fault for fault in found.faults if _anywhere(fault) not in known)
    inherited = [f"{fault} (main has this fault too)" for fault in found.faults]
    return inherited + [each for each in found.warnings if _anywhere(each) not in known]


def check_entries(repo: str, pull: Pull, mode: Mode) -> GateReport:
    """The only part of the gate that the labels change."""
    return check_changelog(Path(), _base_of(pull), pull.head.sha, mode, pull=PullRequest(repo, pull.number))


def gate(repo: str, pull: Pull, mode: Mode, check: RepositoryCheck) -> GateReport:
    """Check the pull request that is checked out here."""
    warnings = check_files(pull, check)
    checked = check_entries(repo, pull, mode)
    return replace(checked, warnings=warnings + checked.warnings)
