"""What an engine's log says about the fused-MoE configs that it missed."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.tune.rig.subject import words

_MISSING_CONFIG = re.compile(r"config file not found at (.*)", re.IGNORECASE)
_CONFIG_NAME = re.compile(r"E=\d+,N=\d+,[^/]*?\.json")


@dataclass(frozen=True)
class MoeConfigs:
    files: tuple[str, ...]
    command: str | None  # to run in the engine's own source tree


def logs_in(trial_folder: Path) -> list[Path]:
    return sorted(trial_folder.glob("jobs/*/**/*.log"))


def log_lines(trial_folder: Path) -> Iterator[str]:
    for path in logs_in(trial_folder):
        with path.open(errors="replace") as log:
            yield from log


def missing_moe_configs(trial_folder: Path, tuner: dict[str, Any], variables: dict[str, Any]) -> MoeConfigs | None:
    """A `_down` file comes only from a separate tuner, which writes it together with its partner."""
    notices = (found[1] for line in log_lines(trial_folder) if (found := _MISSING_CONFIG.search(line)))
    names = {found[0] for notice in notices if (found := _CONFIG_NAME.search(notice))}
    if not names:
        return None
    downs = {name for name in names if name.endswith("_down.json")}
    names |= {name.removesuffix("_down.json") + ".json" for name in downs}
    command = tuner.get("down-command" if downs else "command")
    return MoeConfigs(tuple(sorted(names)), shlex.join(words(command, variables)) if command else None)
