"""A recorded session as a replay needs it: what each call waits for, and which earlier prompt it continues.

A trace repeats a conversation's block ids in every turn. Here a call keeps only those that no earlier call had, so
gigabytes of traces take megabytes.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal, TypeVar

_CLOCK_SLACK_S = 1e-3
_ROUNDING_S = 1  # published traces give a call's start in whole seconds, and a subagent's more finely


@dataclass(eq=False, slots=True)
class Recorded:
    """A call as the trace has it."""

    start_s: float
    end_s: float
    input_tokens: int
    output_tokens: int
    block_ids: "array[int]"
    preamble_tokens: int  # its agent's tools and system prompt


@dataclass(frozen=True)
class Subagent:
    name: str
    start_s: float
    calls: list[Recorded]

    def on_session_clock(self) -> list[Recorded]:
        """SemiAnalysis times a subagent's calls from the session's start, and kv-cache-tester from its own."""
        timed_from_itself = any(call.start_s < self.start_s / 2 for call in self.calls)
        shift_s = self.start_s if timed_from_itself else 0
        return [replace(call, start_s=call.start_s + shift_s, end_s=call.end_s + shift_s) for call in self.calls]


_Entry = TypeVar("_Entry", bound=Recorded | Subagent)


def _in_time_order(entries: Sequence[_Entry]) -> Sequence[_Entry]:
    """The file's order stands, unless its times contradict it."""
    if all(earlier.start_s <= later.start_s + _ROUNDING_S for earlier, later in pairwise(entries)):
        return entries
    return sorted(entries, key=lambda entry: entry.start_s)


@dataclass(frozen=True, slots=True)
class CallPrompt:
    """The first `shared` blocks of an earlier prompt, then new whole blocks, then a tail that is shared with none."""

    base: int | None  # the call that brought the last of the shared blocks
    shared: int
    new_ids: "array[int]"
    lead_role: Literal["system", "assistant"]
    lead_blocks: int  # of the new ones; the rest is the user's
    tail_tokens: int


@dataclass(frozen=True, slots=True)
class Call:
    agent: str  # empty for the session's own
    turn: int  # among its agent's calls
    input_tokens: int
    output_tokens: int
    prompt: CallPrompt
    after: int | None  # the call from whose reply `think_s` runs; None is the session's start
    think_s: float
    needs: tuple[int, ...]  # `after`, and the last call of each subagent that it waits for
    needed_by: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class TraceSession:
    name: str
    path: Path = field(compare=False)
    line: int = field(compare=False)
    block_size: int
    calls: tuple[Call, ...]  # in recorded order, each after all that it needs

    @property
    def longest_tokens(self) -> int:
        return max(call.input_tokens + call.output_tokens for call in self.calls)


@dataclass(eq=False)
class _Step:
    recorded: Recorded
    agent: str
    turn: int
    after: "_Step | None"
    joins: "Sequence[_Step]" = ()
    order_s: float = field(init=False)

    def __post_init__(self) -> None:
        self.order_s = max([self.recorded.start_s, *(step.order_s for step in self.needs)])

    @property
    def needs(self) -> "list[_Step]":
        return [self.after, *self.joins] if self.after else list(self.joins)


def _ran_beside(call: Recorded, subagent: Sequence[_Step]) -> bool:
    """The recording shows that the parent did not wait: the subagent was in the background."""
    return subagent[0].recorded.start_s < call.start_s < subagent[-1].recorded.end_s - _CLOCK_SLACK_S


def _steps(entries: Sequence[Recorded | Subagent]) -> list[_Step]:
    steps: list[_Step] = []
    parent: _Step | None = None
    running: list[list[_Step]] = []
    for entry in _in_time_order(entries):
        if isinstance(entry, Recorded):
            joins = [subagent[-1] for subagent in running if not _ran_beside(entry, subagent)]
            running = [subagent for subagent in running if subagent[-1] not in joins]
            parent = _Step(entry, "", parent.turn + 1 if parent else 0, parent, joins)
            steps.append(parent)
        elif entry.calls:
            subagent: list[_Step] = []
            for turn, call in enumerate(_in_time_order(entry.on_session_clock())):
                subagent.append(_Step(call, entry.name, turn, subagent[-1] if subagent else parent))
            running.append(subagent)
            steps += subagent
    return sorted(steps, key=lambda step: step.order_s)


def _common_length(ours: "array[int]", theirs: "array[int]") -> int:
    if ours == theirs:
        return len(ours)
    differing = (place for place, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one != other)
    return next(differing, min(len(ours), len(theirs)))


class _PromptTree:
    """The prompts so far, each hanging from the place where it leaves an earlier one."""

    def __init__(self, block_size: int) -> None:
        self._block_size = block_size
        self._prompts: list[CallPrompt] = []
        self._whole_ids: list[array[int]] = []
        self._branches: dict[tuple[int | None, int, int], int] = {}

    def add(self, call: Recorded, previous: int | None, reply_tokens: int) -> CallPrompt:
        """`previous` is the same agent's last call, and `reply_tokens` what it was answered."""
        ids = call.block_ids[: call.input_tokens // self._block_size]
        base, shared = self._longest_match(ids, previous)
        tail_tokens = call.input_tokens - len(ids) * self._block_size
        if shared < len(ids):
            self._branches[base, shared, ids[shared]] = len(self._prompts)
        lead_tokens = call.preamble_tokens if base is None else reply_tokens * self._user_has_spoken(base, shared)
        room = len(ids) - shared - (not tail_tokens)  # the user has the last word
        lead_blocks = max(0, min(-(-lead_tokens // self._block_size), room))
        prompt = CallPrompt(
            base, shared, ids[shared:], "system" if base is None else "assistant", lead_blocks, tail_tokens
        )
        self._prompts.append(prompt)
        self._whole_ids.append(ids)
        return prompt

    def _user_has_spoken(self, base: int, shared: int) -> bool:
        return self._prompts[base].base is not None or shared > self._prompts[base].lead_blocks

    def _longest_match(self, ids: "array[int]", likely: int | None) -> tuple[int | None, int]:
        base, shared = None, 0
        if likely is not None and self._prompts[likely].new_ids:
            known = self._whole_ids[likely]
            if ids[: len(known)] == known:  # the usual turn, which spares the walk from the root
                base, shared = likely, len(known)
        while shared < len(ids) and (branch := self._branches.get((base, shared, ids[shared]))) is not None:
            theirs = self._prompts[branch].new_ids
            base, shared = branch, shared + _common_length(ids[shared : shared + len(theirs)], theirs)
        return base, shared


def session_of(
    name: str, path: Path, line: int, block_size: int, entries: Sequence[Recorded | Subagent]
) -> TraceSession:
    steps, tree = _steps(entries), _PromptTree(block_size)
    numbers = {step: number for number, step in enumerate(steps)}
    calls: list[Call] = []
    for number, step in enumerate(steps):
        recorded, after = step.recorded, numbers[step.after] if step.after else None
        previous = step.after if step.turn else None
        prompt = tree.add(recorded, after if previous else None, previous.recorded.output_tokens if previous else 0)
        think_s = max(0, recorded.start_s - (step.after.recorded.end_s if step.after else steps[0].order_s))
        needs = tuple(numbers[each] for each in step.needs)
        lengths = recorded.input_tokens, recorded.output_tokens
        calls.append(Call(step.agent, step.turn, *lengths, prompt, after, think_s, needs))
        for needed in needs:
            calls[needed].needed_by.append(number)
    return TraceSession(name, path, line, block_size, tuple(calls))
