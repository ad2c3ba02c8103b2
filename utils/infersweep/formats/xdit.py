"""What xDiT's command leaves: the seconds of each call but its first, and the images of its last."""

from dataclasses import dataclass
from pathlib import Path

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import read_json
from infersweep.core.stats import finite


@dataclass(frozen=True)
class XditOutput:
    calls_s: list[float]
    images: list[Path]
    saved_unix: float  # when it had written its first file

    @classmethod
    def read(cls, folder: Path) -> "XditOutput":
        timings, images = folder / "timings.json", sorted(folder.glob("*.png"))
        calls = read_json(timings)
        if not (isinstance(calls, list) and calls and all((finite(each) or 0) > 0 for each in calls)):
            raise InputError(Fault(timings, None, "is no list of seconds above zero; see the engine's log"))
        return cls(calls, images, min(path.stat().st_mtime for path in (timings, *images)))
