"""The matrix generator's public face."""

import os
from collections.abc import Iterable
from pathlib import Path

from infersweep.core.errors import UsageError
from infersweep.formats.matrix_row import RowFields
from infersweep.plan.matrix import expand
from infersweep.plan.selection import Selection


def expand_configs(
    *config_files: str | os.PathLike[str],
    runner_config: str | os.PathLike[str] | None = None,
    config_keys: str | Iterable[str] = (),
) -> list[RowFields]:
    """The rows that `infersweep matrix` prints for these master files: all, or those of `config_keys` (globs too).

    `runner_config` is by default the runners.yaml beside the first file. A faulty file raises InfersweepError.
    """
    if not config_files:
        raise UsageError("give at least one master file")
    files = tuple(map(Path, config_files))
    runners = Path(runner_config) if runner_config else files[0].with_name("runners.yaml")
    keys = (config_keys,) if isinstance(config_keys, str) else tuple(config_keys)
    return [each.row for each in expand(Selection(files, runners, config_keys=keys))]
