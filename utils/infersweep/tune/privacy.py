"""The paths of a task that stay out of what is printed or reported."""

from pathlib import Path

from infersweep.tune.task import TuneTask


def private_paths(task: TuneTask, weights: str | None = None, folder: Path | None = None) -> dict[str, str]:
    """Each path with the shell variable that stands for it."""
    model = task.model
    named = {
        "$HOME": str(Path.home()),
        "$OUT": folder and str(folder.absolute()),
        "$HISTORY": task.search.history,
        "$QUALITY_SET": task.search.quality and task.search.quality.set,
        "$TOKENIZER": model.tokenizer,
        "$DRAFT_MODEL": model.draft_model,
        "$WEIGHTS": weights,
        "$MODEL": model.path,
    }
    return {path: name for name, path in named.items() if path and Path(path).is_absolute() and len(path) > 1}
