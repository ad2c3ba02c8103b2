"""A growing file of samples, which one process writes and another reads. Each is a JSON object with its Unix `time`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

Sample = dict[str, Any]
SAMPLE_INTERVAL_S = 0.5


def append_samples(path: Path, samples: list[Sample]) -> None:
    # Closing the file each time is what shows the lines to a reader on another node of a network file system.
    with suppress(OSError), path.open("a") as file:
        file.write("".join(f"{json.dumps(each)}\n" for each in samples))


class SampleReader:
    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def new(self) -> list[Sample]:
        """Return those that were written since the last call. A file that is missing or torn costs only samples."""
        samples = []
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            whole, newline, _ = file.read().rpartition(b"\n")
            self._offset += len(whole + newline)
            for line in whole.splitlines():
                with suppress(ValueError):
                    samples.append(json.loads(line))
        return samples
