"""Every combination of labels, against every event."""

from dataclasses import astuple
from itertools import combinations, product

import pytest

from infersweep.plan.labels import Event, Mode, decide

PRIMARIES = {  # trim, canary, fail-fast
    "sweep-enabled": (True, False, False),
    "full-sweep-fail-fast": (False, True, True),
    "full-sweep-enabled": (False, True, False),
    "full-sweep-fail-fast-no-canary": (False, False, True),
    "non-canary-full-sweep-enabled": (False, False, False),
}
MODIFIERS = ["all-evals", "evals-only", "agentx-fast"]
OTHERS = ["skip_queue", "ci-patchwork", "engine-patch", "ci-patchwork-waived", "ci-checklist-complete", "bug"]
LABEL_SETS = [
    frozenset(labels) for size in range(10) for labels in combinations([*PRIMARIES, *MODIFIERS, "skip_queue"], size)
]
ACTIONS = [
    *((action, None) for action in ("synchronize", "ready_for_review", "converted_to_draft", "closed")),
    *product(("labeled", "unlabeled"), [*PRIMARIES, *MODIFIERS, *OTHERS]),
]


def primaries(event):
    return [label for label in PRIMARIES if label in event.labels]


def reusable(event):
    return len(primaries(event)) == 1 and event.labels.isdisjoint(["sweep-enabled", "evals-only", "agentx-fast"])


# The first row that holds decides:                                       check,  refused, sweep, cancel
TABLE = [
    (lambda e: e.action == "closed", (False, False, False, True)),
    (lambda e: e.label in OTHERS, (False, False, False, False)),
    (lambda e: e.draft or e.action == "converted_to_draft", (False, False, False, True)),
    (lambda e: len(primaries(e)) > 1, (True, True, False, True)),
    (lambda e: e.action == "synchronize" and reusable(e) and e.reuse_approved, (True, False, False, False)),
    (
        lambda e: e.action == "synchronize" and primaries(e) and "[skip-sweep]" in e.head_message,
        (True, False, False, False),
    ),
    (lambda e: "[skip-sweep]" in e.head_message or e.fork or not primaries(e), (True, False, False, True)),
    (lambda e: True, (True, False, True, True)),
]


@pytest.mark.slow
def test_every_pull_request_event():
    both, rows_used = (False, True), set()
    for (action, label), labels in product(ACTIONS, LABEL_SETS):
        if label in (*PRIMARIES, *MODIFIERS) and (label in labels) != (action == "labeled"):
            continue
        for draft, fork, message, approved in product(both, both, ("[Skip-Sweep]", "Fix\n\n[skip-sweep]"), both):
            event = Event("pull_request", action, label, labels, draft, fork, message, approved)
            row = next(index for index, (holds, _) in enumerate(TABLE) if holds(event))
            rows_used.add(row)
            decision = decide(event)
            assert (decision.check, decision.refused, decision.sweep, decision.cancel) == TABLE[row][1], event
            if decision.sweep:
                assert astuple(decision.mode)[:6] == (
                    *PRIMARIES[primaries(event)[0]],
                    *(m in labels for m in MODIFIERS),
                )
                assert decision.mode.reusable == reusable(event)
    assert len(rows_used) == len(TABLE)


def test_a_push_always_sweeps_in_full():
    for labels in LABEL_SETS:
        decision = decide(Event("push", labels=labels, head_message="[skip-sweep]"))
        assert (decision.mode, decision.cancel) == (Mode(), False)


def test_two_primary_labels_are_named():
    reason = decide(Event(action="synchronize", labels=["full-sweep-enabled", "sweep-enabled"])).reason
    assert reason == "the labels sweep-enabled and full-sweep-enabled each choose a sweep; keep exactly one"


def test_the_commit_of_a_refused_merge_skips_its_own_push_and_no_later_label():
    labels, message = ["full-sweep-enabled", "all-evals"], "Prepare #12 for merging [skip-sweep]\n"
    assert not decide(Event(action="synchronize", labels=labels, head_message=message)).sweep
    assert decide(Event(action="labeled", label="all-evals", labels=labels, head_message=message)).sweep


def test_repeats_and_a_fresh_sweep_are_asked_for_by_label():
    labels = ["sweep-enabled", "repeats-3", "sweep-fresh"]
    for label in labels:
        assert decide(Event(action="labeled", label=label, labels=labels)).mode == Mode(True, fresh=True, repeats=3)
    assert not decide(Event(action="unlabeled", label="sweep-fresh", labels=labels[:2])).cancel
    assert decide(Event(action="synchronize", labels=["sweep-enabled", "repeats-1000"])).refused
