"""The score gate: thresholds by model and task, and lm-eval's results held to them."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError, refuse
from infersweep.core.repository import Repository
from infersweep.core.result import Reason
from infersweep.core.schema import read_checked
from infersweep.core.stats import finite
from infersweep.core.stored import FORMAT_VERSION
from infersweep.core.yamlfile import Document
from infersweep.formats.extension import KEY, reasons_json
from infersweep.formats.fields import Json, section
from infersweep.formats.raw_result import verdict_in

_FALLBACK_THRESHOLD = 0.85
_METRIC = "exact_match"
VOID_CODES = ("answers_errored", "answers_truncated")


@dataclass(frozen=True)
class Thresholds:
    """Both tables go by model prefix (None for any) and task, in lower case."""

    document: Document
    places: dict[tuple[str | None, str], tuple[str, ...]]  # the keys that lead to each in the file
    scores: dict[tuple[str | None, str], float]

    @classmethod
    def read(cls, path: Path) -> "Thresholds":
        document = read_checked(path, "thresholds")
        data, thresholds, faults = document.data, cls(document, {}, {}), []
        tables: dict[tuple[str, ...], dict[str, float]] = {
            (): {task: least for task, least in data.items() if task not in ("default", "models")},
            ("default",): data.get("default", {}),
            **{("models", model): table for model, table in data.get("models", {}).items()},
        }
        for above, table in tables.items():
            for task, least in table.items():
                key = above[1].strip().lower() if above[1:] else None, task.strip().lower()
                thresholds.places[key] = (*above, task)
                if (earlier := thresholds.scores.setdefault(key, least)) != least:
                    faults.append(
                        document.fault((*above, task), f"{task} already has the threshold {earlier}; keep one")
                    )
        refuse(faults)
        return thresholds

    @classmethod
    def of(cls, repository: Repository) -> "Thresholds":
        return cls.read(repository.threshold_files[0])

    @property
    def tasks(self) -> set[str]:
        return {task for _, task in self.scores}

    def least(self, model_prefix: str, task: str) -> float:
        default = self.scores.get((None, task.lower()), _FALLBACK_THRESHOLD)
        return self.scores.get((model_prefix.lower(), task.lower()), default)


@dataclass(frozen=True)
class Answers:
    """What became of a task's problems. Only our own results tell."""

    total: int = 0
    errored: int = 0
    cramped: int = 0  # cut off by a context that is shorter than the one for which thresholds are set

    @classmethod
    def of(cls, result: Mapping[str, Any], task: str) -> "Answers":
        counts = {name: int(finite(each) or 0) for name, each in section(result, KEY, "answers", task).items()}
        cramped = counts.get("truncated", 0) if section(result, KEY).get("short_context") else 0
        return cls(sum(counts.values()), counts.get("errored", 0), cramped)

    def of_answered(self, score: float | None) -> float | None:
        """The harness scores a problem that got no answer as wrong."""
        if score is None or not self.errored:
            return score
        return round(score * self.total / (self.total - self.errored), 12) if self.errored < self.total else None

    def standard_error(self, score: float) -> float:
        return math.sqrt(max(0, score * (1 - score)) / max(1, self.total - self.errored - 1))


@dataclass(frozen=True)
class ScoreCheck:
    """One score that a result must have."""

    task: str
    name: str  # as lm-eval writes it: metric, then filter
    score: float | None  # over the problems that were answered
    threshold: float

    @property
    def passed(self) -> bool:
        return self.score is not None and self.score >= self.threshold

    def __str__(self) -> str:
        if self.score is None:
            return f"{self.task} {self.name} is missing or not a number"
        rounded = round(self.score, 4)
        shown = f"{rounded:.4f}" if (rounded >= self.threshold) == self.passed else self.score
        return f"{self.task} {self.name} is {shown}, {'at least' if self.passed else 'under'} {self.threshold:g}"


def require_result(content: Any, path: Path) -> dict[str, Any]:
    if not isinstance(content, dict) or not isinstance(content.get("results"), dict):
        raise InputError(Fault(path, None, 'is not a result of lm-eval: it has no "results" object'))
    return content


def _listed(result: Mapping[str, Any], task: str, key: str, field: str) -> list[str]:
    entries = section(result, "configs", task).get(key)
    return [str(each.get(field)) for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []


def score_names(result: Mapping[str, Any], task: str) -> list[str]:
    """The scores that the task's config promises, and any other exact match that is there."""
    metric = next(iter(_listed(result, task, "metric_list", "metric")), _METRIC)
    promised = [f"{metric},{name}" for name in _listed(result, task, "filter_list", "name")]
    found = [key for key in section(result, "results", task) if key.startswith((f"{metric},", f"{_METRIC},"))]
    return list(dict.fromkeys([*promised, *found])) or [f"{metric},none"]


def tasks_of(result: Mapping[str, Any]) -> list[str]:
    return list({**section(result, "results"), **section(result, "configs")})


def score_in(result: Mapping[str, Any], task: str, name: str) -> float | None:
    """Text is no score, even text that reads as a number."""
    value = section(result, "results", task).get(name)
    return None if isinstance(value, str | bool) else finite(value)


def checks_of(result: Mapping[str, Any], thresholds: Thresholds, model_prefix: str) -> Iterator[ScoreCheck]:
    for task in tasks_of(result):
        for name in score_names(result, task):
            score = Answers.of(result, task).of_answered(score_in(result, task, name))
            yield ScoreCheck(task, name, score, thresholds.least(model_prefix, task))


def _undecided(result: Mapping[str, Any], task: str, threshold: float) -> Reason | None:
    """Where the verdict hangs on answers that never came, or that had no room to finish."""
    answers = Answers.of(result, task)
    scores = [score for name in score_names(result, task) if (score := score_in(result, task, name)) is not None]
    if not (scores and answers.total and (worst := min(scores)) < threshold):
        return None
    lacking = round((threshold - worst) * answers.total, 6)
    deciding = f"which could decide whether it reaches {threshold:g}"
    if lacking <= answers.errored:
        return Reason(
            "answers_errored", f"{answers.errored} of {answers.total} {task} problems got no answer, {deciding}"
        )
    if lacking <= answers.errored + answers.cramped:
        seen = f"a short context cut off {answers.cramped} of {answers.total} {task} answers, {deciding}"
        return Reason("answers_truncated", f"{seen}; raise `vars: {{max_model_len}}` in a recipe")
    return None


def void_reasons(result: Mapping[str, Any], thresholds: Thresholds, model_prefix: str) -> tuple[Reason, ...]:
    """Why the scores say nothing of the model: what we found when we measured, else what these thresholds make so."""
    undecided = (_undecided(result, task, thresholds.least(model_prefix, task)) for task in tasks_of(result))
    return verdict_in(dict(result))[0] or tuple(filter(None, undecided))


def gate_reasons(result: Mapping[str, Any], thresholds: Thresholds, model_prefix: str) -> tuple[Reason, ...]:
    if void := void_reasons(result, thresholds, model_prefix):
        return void
    checks = list(checks_of(result, thresholds, model_prefix))
    if not checks:
        return (Reason("score_missing", "the result holds no task"),)
    failed = (check for check in checks if not check.passed)
    return tuple(
        Reason("score_missing" if each.score is None else "score_below_threshold", str(each)) for each in failed
    )


def annotated(
    result: Json, model: str, answers: Mapping[str, Mapping[str, int]], reasons: Iterable[Reason], short_context: bool
) -> Json:
    """Add to lm-eval's result what only we know: what became of each task's answers."""
    ours = {"format_version": FORMAT_VERSION, "answers": answers, "reasons": reasons_json(reasons)}
    return result | {"model_name": model, KEY: ours | {"short_context": short_context}}
