"""The label policy: what a GitHub event means for the sweep, as a pure function."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from infersweep.core.errors import InfersweepError

SKIP_MARK = "[skip-sweep]"
ACCEPT_REGRESSION = "accept-regression"
MERGE_SUBJECT = f"Prepare #{{}} for merging {SKIP_MARK}"  # of the commit that `infersweep merge` pushes
MAX_REPEATS = 20

_OF_MERGE = re.compile(re.escape(MERGE_SUBJECT).replace(r"\{\}", r"\d+"))
_REPEATS = re.compile(r"repeats-([0-9]{1,9})")


@dataclass(frozen=True)
class Mode:
    """How a sweep runs. The defaults are those of a push to main."""

    trim: bool = False
    canary: bool = False
    fail_fast: bool = False
    all_evals: bool = False
    evals_only: bool = False
    agentx_fast: bool = False
    fresh: bool = False  # it takes nothing from the pull request's earlier runs
    repeats: int = 1

    @property
    def full_strength(self) -> bool:
        """Whether a later run of the pull request may take this one's results, and whether it can end in a merge."""
        return not (self.evals_only or self.agentx_fast)

    @property
    def reusable(self) -> bool:
        """Whether main may take this run's results."""
        return self.full_strength and not self.trim


FULL_SWEEP = Mode()
PRIMARY = {
    "sweep-enabled": Mode(trim=True),
    "full-sweep-fail-fast": Mode(canary=True, fail_fast=True),
    "full-sweep-enabled": Mode(canary=True),
    "full-sweep-fail-fast-no-canary": Mode(fail_fast=True),
    "non-canary-full-sweep-enabled": FULL_SWEEP,
}
MODIFIERS = {"all-evals": "all_evals", "evals-only": "evals_only", "agentx-fast": "agentx_fast", "sweep-fresh": "fresh"}


@dataclass(frozen=True)
class Event:
    name: str = "pull_request"  # or "push"
    action: str = ""
    label: str | None = None  # the one added or removed
    labels: Collection[str] = ()  # all of them, after the change
    draft: bool = False
    fork: bool = False
    head_message: str = ""
    reuse_approved: bool = False


@dataclass(frozen=True)
class SweepDecision:
    reason: str
    check: bool  # run the changelog gate
    cancel: bool  # stop the pull request's running sweep
    mode: Mode | None = None  # None is no sweep
    refused: bool = False  # the check fails, with the reason

    @property
    def sweep(self) -> bool:
        return self.mode is not None


def primary_labels(labels: Collection[str]) -> list[str]:
    return [label for label in PRIMARY if label in labels]


def _repeats(labels: Collection[str]) -> int:
    repeats = max((int(found[1]) for label in labels if (found := _REPEATS.fullmatch(label))), default=1)
    if not 1 <= repeats <= MAX_REPEATS:
        raise InfersweepError(f"the label repeats-{repeats} is outside 1 to {MAX_REPEATS}; use one such as repeats-3")
    return repeats


def with_modifiers(mode: Mode, labels: Collection[str]) -> Mode:
    flags: dict[str, Any] = {field: True for label, field in MODIFIERS.items() if label in labels}
    return replace(mode, **flags, repeats=_repeats(labels))


def mode_of(labels: Collection[str]) -> Mode | None:
    """The sweep that these labels ask for, if any."""
    primaries = primary_labels(labels)
    if len(primaries) > 1:
        raise InfersweepError(f"the labels {' and '.join(primaries)} each choose a sweep; keep exactly one")
    return with_modifiers(PRIMARY[primaries[0]], labels) if primaries else None


def _changes_the_sweep(label: str, action: str) -> bool:
    """Taking `sweep-fresh` off asks for nothing new, and must not cancel the run that it started."""
    if label == "sweep-fresh":
        return action == "labeled"
    return label in (*PRIMARY, *MODIFIERS) or bool(_REPEATS.fullmatch(label))


def decide(event: Event) -> SweepDecision:
    if event.name == "push":
        return SweepDecision(
            "a push to main sweeps its new entries in full", check=False, cancel=False, mode=FULL_SWEEP
        )
    if event.action == "closed":
        return SweepDecision("the pull request is closed", check=False, cancel=True)
    if event.action in ("labeled", "unlabeled") and not _changes_the_sweep(event.label or "", event.action):
        return SweepDecision(f'the label "{event.label}" does not change the sweep', check=False, cancel=False)
    if event.draft or event.action == "converted_to_draft":
        return SweepDecision("the pull request is a draft", check=False, cancel=True)
    try:
        return _decide_ready(event, mode_of(event.labels))
    except InfersweepError as error:
        return SweepDecision(str(error), check=True, cancel=True, refused=True)


def _decide_ready(event: Event, mode: Mode | None) -> SweepDecision:
    # A push that starts no sweep of its own leaves the one in flight alone: its results may still be reused.
    pushed = event.action == "synchronize"
    if pushed and mode and mode.reusable and event.reuse_approved:
        return SweepDecision(
            "an earlier sweep is approved for reuse; add the label anew to sweep", check=True, cancel=False
        )
    # The commit of a merge that GitHub then refused skips its own push, and no label that comes later.
    if SKIP_MARK in event.head_message and (pushed or not _OF_MERGE.match(event.head_message)):
        return SweepDecision(f"the head commit says {SKIP_MARK}", check=True, cancel=not (pushed and mode))
    if event.fork:
        return SweepDecision("a fork is swept only once someone with write access labels it", check=True, cancel=True)
    if mode is None:
        return SweepDecision(f"no label asks for a sweep; add one of {', '.join(PRIMARY)}", check=True, cancel=True)
    return SweepDecision(
        f"the label {primary_labels(event.labels)[0]} asks for a sweep", check=True, cancel=True, mode=mode
    )
