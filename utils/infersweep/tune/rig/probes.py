"""Asking a live server things: the correctness probes, and the quality set."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.core.errors import Fault, InfersweepError, InputError, refuse
from infersweep.core.files import read_jsonl
from infersweep.loadgen.complete import complete
from infersweep.sweep.measurer import Target, Task

# Any sound model continues these with confidence, so rounding seldom changes its answer and a broken kernel does.
_PROBES = (
    "1, 2, 3, 4, 5,",
    "Monday, Tuesday, Wednesday,",
    "a b c d e f",
    "January, February, March,",
    "red blue green red blue green red",
    "10 20 30 40",
)
_PROBE_TOKENS = 4
_OPENING = 16  # characters by which a prompt is recognised


@dataclass(frozen=True)
class Question:
    prompt: str
    answer: str


def read_questions(path: Path) -> list[Question]:
    """Faults never quote a line, since prompts are private."""
    questions, faults = [], []
    for line, row in read_jsonl(path):
        fields = {str(name).lower(): value for name, value in row.items()} if isinstance(row, dict) else {}
        prompt, answer = fields.get("prompt"), fields.get("answer")
        if isinstance(prompt, str) and prompt and type(answer) in (str, int, float) and str(answer).strip():
            questions.append(Question(prompt, str(answer).strip()))
        else:
            faults.append(Fault(path, line, 'needs {"prompt": "...", "answer": "..."}, with neither empty'))
    refuse(faults)
    if not questions:
        raise InputError(Fault(path, None, 'holds no questions; write one {"prompt": ..., "answer": ...} a line'))
    return questions


def before_any_prompt(text: str, questions: Sequence[Question]) -> str:
    """Engines log requests, often cut short or escaped, so a line of a log ends where a prompt begins."""
    openings = (each.prompt.strip().partition("\n")[0][:_OPENING] for each in questions)
    starts = [text.index(opening) for opening in openings if opening and opening in text]
    return f"{text[: min(starts)]}..." if starts else text


def _answer(target: Target, task: Task, prompt: str, max_tokens: int) -> str:
    launch, load = task.launch, task.planned.load
    asked = [{"role": "user", "content": prompt}] if load.route == "chat" else prompt
    outcome = complete(
        target.url, launch.served_model, asked, max_tokens, launch.dialect, load.idle_timeout_s, target.api_key
    )
    if not outcome.ok:
        raise InfersweepError(f"a greedy completion failed ({outcome.cause}): {outcome.error.replace(prompt, '...')}")
    return outcome.text or ""


def probe(target: Target, task: Task) -> list[str]:
    return [_answer(target, task, prompt, _PROBE_TOKENS) for prompt in _PROBES]


def quality_score(target: Target, task: Task, questions: Sequence[Question], max_tokens: int) -> float:
    """The share of completions that hold their question's answer as a whole word or number."""
    right = (_holds(_answer(target, task, each.prompt, max_tokens), each.answer) for each in questions)
    return sum(right) / len(questions)


def _holds(text: str, answer: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", text, re.IGNORECASE))
