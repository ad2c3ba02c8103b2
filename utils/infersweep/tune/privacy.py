"""Keys and private paths stay out of what is printed or reported."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from infersweep.core.secrets import redact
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


def scrub(value: Any, paths: Mapping[str, str]) -> Any:
    """Text, or JSON that holds text, with secrets blanked and paths replaced."""
    if isinstance(value, dict):
        return {key: scrub(item, paths) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrub(item, paths) for item in value]
    if not isinstance(value, str):
        return value
    for path in sorted(paths, key=len, reverse=True):
        if shlex.quote(path) != path:  # in a command it stands in single quotes, where no variable expands
            value = value.replace(shlex.quote(path), f'"{paths[path]}"')
        value = re.sub(rf"(?<![\w.]){re.escape(path)}(?![\w-])", paths[path], value)
    return redact(value)
