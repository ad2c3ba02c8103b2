"""Holding the names in a thresholds file against what exists. A misspelt one would leave a laxer threshold in force."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from infersweep.core.errors import InputError, refuse, suggestion
from infersweep.core.repository import Repository, shipped_folder
from infersweep.evals.task_files import task_files_in, task_setting
from infersweep.formats.eval_result import Thresholds


def read_thresholds(repository: Repository, path: Path | None = None, more_tasks: Iterable[str] = ()) -> Thresholds:
    """Read the repository's thresholds, or those at `path`. Each task must be one of `evals/`, or of `more_tasks`."""
    thresholds = Thresholds.read(path) if path else Thresholds.of(repository)
    known, beside = {task.lower() for task in more_tasks}, repository.threshold_files[0].parent
    for file in (file for folder in (*repository.eval_folders, beside) for file in task_files_in(folder)):
        with suppress(InputError):  # reported where the task is checked or run
            known.add(str(task_setting(file, "task")).lower())
    refuse(
        thresholds.document.fault(place, f'no task file in evals/ defines "{task}"; {suggestion(task, known)}')
        for (_, task), place in thresholds.places.items()
        if task not in known
    )
    return thresholds


def idle_thresholds(repository: Repository, model_prefixes: Collection[str]) -> Iterator[str]:
    """Warn of thresholds for a model that no config has. Those that ship with infersweep are for whoever has it."""
    thresholds, shipped = Thresholds.of(repository), Thresholds.read(shipped_folder("evals") / "thresholds.yaml")
    known = {None, *(prefix.lower() for prefix in model_prefixes), *(model for model, _ in shipped.places)}
    own = [path for path in repository.threshold_files if path.resolve().parent != shipped_folder("evals").resolve()]
    yield from (f"{path} is not read, since {own[0]} comes first; merge them" for path in own[1:])
    for model, place in {model: place for (model, _), place in thresholds.places.items() if model not in known}.items():
        message = f'the thresholds of "{place[1]}" match no config\'s model-prefix; {suggestion(model, model_prefixes)}'
        yield str(thresholds.document.fault(place[:2], message))
