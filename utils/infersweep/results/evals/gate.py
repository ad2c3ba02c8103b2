"""The score gate: thresholds by model and task, and lm-eval's results held to them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError
from infersweep.core.repository import Repository
from infersweep.core.result import Reason, reasons_in
from infersweep.core.schema import read_checked
from infersweep.core.stats import finite
from infersweep.results.reading.metrics import section

_FALLBACK_THRESHOLD = 0.85
_METRIC = "exact_match"


@dataclass(frozen=True)
class Thresholds:
    default: dict[str, float]
    models: dict[str, dict[str, float]]

    @classmethod
    def read(cls, path: Path) -> "Thresholds":
        data = read_checked(path, "thresholds").data
        flat = {task: least for task, least in data.items() if task not in ("default", "models")}
        return cls(flat | data.get("default", {}), data.get("models", {}))

    @classmethod
    def of(cls, repository: Repository) -> "Thresholds":
        return cls.read(repository.eval_file("thresholds.yaml", "thresholds.json"))

    @property
    def tasks(self) -> set[str]:
        return set(self.default).union(*self.models.values())

    def least(self, model_prefix: str, task: str) -> float:
        return self.models.get(model_prefix, {}).get(task, self.default.get(task, _FALLBACK_THRESHOLD))


@dataclass(frozen=True)
class Check:
    """One score that a result must have."""

    task: str
    name: str  # as lm-eval writes it: metric, then filter
    score: float | None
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


def checks_of(result: Mapping[str, Any], thresholds: Thresholds, model_prefix: str) -> Iterator[Check]:
    for task in tasks_of(result):
        for name in score_names(result, task):
            yield Check(task, name, score_in(result, task, name), thresholds.least(model_prefix, task))


def gate_reasons(result: Mapping[str, Any], thresholds: Thresholds, model_prefix: str) -> tuple[Reason, ...]:
    checks = list(checks_of(result, thresholds, model_prefix))
    if not checks:
        return (Reason("score_missing", "the result holds no task"),)
    failed = (check for check in checks if not check.passed)
    return tuple(
        Reason("score_missing" if each.score is None else "score_below_threshold", str(each)) for each in failed
    )


def own_reasons(result: Mapping[str, Any]) -> tuple[Reason, ...]:
    """What voided the result when we measured it, whatever the threshold."""
    return reasons_in(section(result, "infersweep"))
