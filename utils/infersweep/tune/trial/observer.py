"""A trial's measurer: the sweep's own, with the correctness probes before it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.core.errors import Fault, InfersweepError, InputError, refuse
from infersweep.core.files import read_jsonl
from infersweep.core.result import Measurement
from infersweep.formats.raw_result import TrialNotes, with_trial_notes
from infersweep.gpu.devices import Device
from infersweep.loadgen.api import complete, greedy_body
from infersweep.loadgen.endpoint import ROUTES, Endpoint
from infersweep.tune.trial.profiles import Capture
from infersweep.workloads.capture import measure_with_capture
from infersweep.workloads.images import ImagesMeasurer
from infersweep.workloads.measurer import Measurer, MeasurerTask, Target, measurer_of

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


def _answer(target: Target, task: MeasurerTask, prompt: str, max_tokens: int) -> str:
    launch, load = task.launch, task.planned.load
    asked = [{"role": "user", "content": prompt}] if load.route == "chat" else prompt
    endpoint = Endpoint.parse(target.url, ROUTES[load.route], launch.dialect.keep_alive, target.api_key)
    body = greedy_body(launch.served_model, asked, max_tokens, launch.dialect)
    record = complete(endpoint, body, load.idle_timeout_s, cancelled=lambda: not target.watch(0, 0))
    if not record.ok:
        raise InfersweepError(f"a greedy completion failed ({record.cause}): {record.error.replace(prompt, '...')}")
    return record.text or ""


def probe(target: Target, task: MeasurerTask) -> list[str]:
    return [_answer(target, task, prompt, _PROBE_TOKENS) for prompt in _PROBES]


def quality_score(target: Target, task: MeasurerTask, questions: Sequence[Question], max_tokens: int) -> float:
    """The share of completions that hold their question's answer as a whole word or number."""
    right = (_holds(_answer(target, task, each.prompt, max_tokens), each.answer) for each in questions)
    return sum(right) / len(questions)


def _holds(text: str, answer: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", text, re.IGNORECASE))


@dataclass(frozen=True)
class ProbeOptions:
    """What to observe besides speed."""

    questions: Sequence[Question]
    answer_tokens: int
    devices: Sequence[Device]
    capture: Capture | None


class Observer(Measurer):
    def __init__(self, options: ProbeOptions, task: MeasurerTask) -> None:
        super().__init__(task)
        self._options = options
        self._measurer = measurer_of(task.planned.point)(task)

    def prepare(self) -> None:
        self._measurer.prepare()

    def measure(self, target: Target) -> Measurement:
        options, task = self._options, self.task
        answers = self._measurer.probe(target) if isinstance(self._measurer, ImagesMeasurer) else probe(target, task)
        quality = quality_score(target, task, options.questions, options.answer_tokens) if options.questions else None
        if options.capture:
            seen = measure_with_capture(self._measurer, target, options.capture.switch, seconds=options.capture.seconds)
        else:
            seen = self._measurer.measure(target)
        readings = [reading for device in options.devices if (reading := device.temperature_c()) is not None]
        return with_trial_notes(
            seen, TrialNotes(answers, quality, {"temperature_c": max(readings)} if readings else {})
        )

    def read_task(self, folder: Path) -> Measurement:
        seen = self._measurer.read_task(folder)
        assert isinstance(self._measurer, ImagesMeasurer)  # no other reads a task
        return with_trial_notes(seen, TrialNotes(self._measurer.samples_left(folder))) if seen.valid else seen
