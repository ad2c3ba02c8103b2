"""The label policy: what a GitHub event means for the sweep, as a pure function."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from infersweep.core.errors import InfersweepError

SKIP_MARK = "[skip-sweep]"


@dataclass(frozen=True)
class Mode:
    """How a sweep runs. The defaults are those of a push to main."""

    trim: bool = False
    canary: bool = False
    fail_fast: bool = False
    all_evals: bool = False
    evals_only: bool = False
    agentx_fast: bool = False

    @property
    def reusable(self) -> bool:
        """Whether main may take this run's results."""
        return not (self.trim or self.evals_only or self.agentx_fast)


FULL_SWEEP = Mode()
PRIMARY = {
    "sweep-enabled": Mode(trim=True),
    "full-sweep-fail-fast": Mode(canary=True, fail_fast=True),
    "full-sweep-enabled": Mode(canary=True),
    "full-sweep-fail-fast-no-canary": Mode(fail_fast=True),
    "non-canary-full-sweep-enabled": FULL_SWEEP,
}
MODIFIERS = {"all-evals": "all_evals", "evals-only": "evals_only", "agentx-fast": "agentx_fast"}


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


def with_modifiers(mode: Mode, labels: Collection[str]) -> Mode:
    return replace(mode, **{field: True for label, field in MODIFIERS.items() if label in labels})


def mode_of(labels: Collection[str]) -> Mode | None:
    """The sweep that these labels ask for, if any."""
    primaries = primary_labels(labels)
    if len(primaries) > 1:
        raise InfersweepError(f"the labels {' and '.join(primaries)} each choose a sweep; keep exactly one")
    return with_modifiers(PRIMARY[primaries[0]], labels) if primaries else None


def decide(event: Event) -> SweepDecision:
    if event.name == "push":
        return SweepDecision(
            "a push to main sweeps its new entries in full", check=False, cancel=False, mode=FULL_SWEEP
        )
    if event.action == "closed":
        return SweepDecision("the pull request is closed", check=False, cancel=True)
    if event.action in ("labeled", "unlabeled") and event.label not in (*PRIMARY, *MODIFIERS):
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
    if SKIP_MARK in event.head_message:
        return SweepDecision(f"the head commit says {SKIP_MARK}", check=True, cancel=not (pushed and mode))
    if event.fork:
        return SweepDecision("a fork is swept only once someone with write access labels it", check=True, cancel=True)
    if mode is None:
        return SweepDecision(f"no label asks for a sweep; add one of {', '.join(PRIMARY)}", check=True, cancel=True)
    return SweepDecision(
        f"the label {primary_labels(event.labels)[0]} asks for a sweep", check=True, cancel=True, mode=mode
    )
