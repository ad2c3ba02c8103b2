"""Finding a task's file, and pointing it at local data."""

import json
from dataclasses import dataclass
from pathlib import Path

from infersweep.core.errors import Fault, InfersweepError, InputError, refuse, suggestion
from infersweep.core.files import read_jsonl, write_atomic
from infersweep.core.repository import Repository
from infersweep.evals.settings import EvalSettings
from infersweep.evals.task_files import task_faults, task_files_in, task_setting

_GPQA_FIELDS = ("Question", "Correct Answer", *(f"Incorrect Answer {number}" for number in (1, 2, 3)))
_FIELDS = {"gsm8k": ("question", "answer"), "gpqa_diamond": _GPQA_FIELDS}
_PROBLEM_TOKENS = {"gsm8k": 200, "gpqa_diamond": 300}  # roughly, in their own data sets
_CHARACTERS_PER_TOKEN = 4
_MIN_ANSWER_TOKENS = 256


def _task_file(name: str, repository: Repository) -> Path:
    is_path = name.endswith((".yaml", ".yml"))
    file = repository.root / name if is_path else repository.eval_file(f"{name}.yaml")
    if not file.is_file():
        known = {path.stem for folder in repository.eval_folders for path in task_files_in(folder)}
        raise InfersweepError(f'no eval task "{name}"; {suggestion(name, known)}')
    refuse(task_faults(file))
    return file.absolute()


def _read_problems(path: Path, fields: tuple[str, ...]) -> list[dict[str, str]]:
    problems = []
    for line, problem in read_jsonl(path):
        if not isinstance(problem, dict):
            raise InputError(Fault(path, line, f"is {str(problem)[:30]!r}; write one JSON object a line"))
        if lacking := [field for field in fields if not isinstance(problem.get(field), str)]:
            raise InputError(Fault(path, line, f'has no text "{lacking[0]}"; this task reads {", ".join(fields)}'))
        problems.append(problem)
    if not problems:
        raise InputError(Fault(path, None, "holds no problems"))
    return problems


@dataclass(frozen=True)
class EvalTask:
    file: Path
    splits: dict[str, list[dict[str, str]]]  # local data by lm-eval's name for it; empty for the task's own

    @classmethod
    def find(cls, settings: EvalSettings, repository: Repository) -> "EvalTask":
        file = _task_file(settings.task, repository)
        if settings.fewshot_data and not settings.data:
            raise InfersweepError("evals: fewshot-data goes with data; name both files in the recipe")
        if settings.data and settings.fewshot and not settings.fewshot_data:
            raise InfersweepError("evals: examples drawn from the test data leak its answers; name a fewshot-data file")
        named = {"test": settings.data, "train": settings.fewshot_data}
        fields = _FIELDS.get(file.stem, ())
        return cls(
            file, {split: _read_problems(repository.root / name, fields) for split, name in named.items() if name}
        )

    def require_room(self, settings: EvalSettings, context_length: int | None) -> None:
        """Refuse a context that a usual prompt and a short answer would not fit. Only our own tasks are sized."""
        examples = task_setting(self.file, "num_fewshot") if settings.fewshot is None else settings.fewshot
        prompt = self._problem_tokens("test")
        if type(examples) is int:
            prompt += examples * self._problem_tokens("train")
        needed = prompt + min(settings.max_tokens or _MIN_ANSWER_TOKENS, _MIN_ANSWER_TOKENS)
        if context_length and context_length < needed:
            raise InfersweepError(
                f"a prompt of {self.file.stem} and its answer take about {needed:,} tokens, and the server's context "
                f"holds {context_length:,}; raise `vars: {{max_model_len}}` in a recipe that matches `kind: eval`"
            )

    def _problem_tokens(self, split: str) -> int:
        if not self.splits:
            return _PROBLEM_TOKENS.get(self.file.stem, 0)
        problems, fields = self.splits.get(split, []), _FIELDS.get(self.file.stem, ())
        characters = sum(len(problem[field]) for problem in problems for field in fields)
        return characters // _CHARACTERS_PER_TOKEN // max(1, len(problems))

    def file_in(self, scratch: Path) -> Path:
        """Return the file to give lm-eval. Local data reaches it as clean UTF-8, however it was saved."""
        if not self.splits:
            return self.file
        files = {split: scratch / f"{split}.jsonl" for split in self.splits}
        for split, problems in self.splits.items():
            write_atomic(files[split], "".join(json.dumps(problem) + "\n" for problem in problems))
        local = {
            "include": str(self.file),
            "dataset_path": "json",
            "dataset_name": None,
            "dataset_kwargs": {
                "data_files": {split: str(path) for split, path in files.items()},
                "cache_dir": str(scratch),
            },
            "test_split": "test",
            **dict.fromkeys(("training_split", "validation_split")),
            **({"fewshot_split": "train"} if "train" in files else {"fewshot_split": None, "num_fewshot": 0}),
        }
        write_atomic(scratch / "task.yaml", json.dumps(local))
        return scratch / "task.yaml"
