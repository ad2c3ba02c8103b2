"""The fused-MoE config files that an engine's log asks for, and what their names say."""

import json
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.formats.fields import Json
from infersweep.tune.trial.diagnosis import log_lines
from infersweep.tune.trial.planner import words

MOE_CONFIGS = "moe-configs"  # in a session's folder
_DOWN = "_down.json"
_MISSING_CONFIG = re.compile(r"config file not found at (.*)", re.IGNORECASE)
_LOADED_CONFIG = re.compile(r"Using (?:configuration|MoE kernel config) from (.*)")
_CONFIG_NAME = re.compile(r"E=(\d+),N=(\d+),[^/]*?\.json")
# SGLang says "not found" also where it then loads another file.
_SUBSTITUTES = {
    "another Triton version's tiles": re.compile(r"Fallback to triton version"),
    "the up projection's tiles": re.compile(r"reusing the tuned up|with down_moe=False"),
}


@dataclass(frozen=True)
class MoeConfigs:
    files: tuple[str, ...]
    command: str | None  # that makes them
    runs_on: dict[str, str] = field(default_factory=dict)  # by file, what the engine took in its place

    @property
    def downs(self) -> list[str]:
        return [name for name in self.files if name.endswith(_DOWN)]


@dataclass(frozen=True)
class Timing:
    tokens: int
    default_s: float
    tuned_s: float


@dataclass(frozen=True)
class TunedTiles:
    """The search for one shape of experts."""

    files: tuple[str, ...]
    timings: tuple[Timing, ...]
    timed: int  # pairs of a tile and a batch size
    seconds: float


def _up_of(name: str) -> str:
    return name.replace(_DOWN, ".json")


def missing_moe_configs(trial_folder: Path, tuning: Json, variables: Json) -> MoeConfigs | None:
    """A `_down` file is tuned together with its partner, and only on real routing."""
    runs_on = {}
    for line in log_lines(trial_folder):
        if (notice := _MISSING_CONFIG.search(line)) and (name := _CONFIG_NAME.search(notice[1])):
            taken = (tiles for tiles, pattern in _SUBSTITUTES.items() if pattern.search(line))
            runs_on[name[0]] = next(taken, "default tiles")
    if not runs_on:
        return None
    found = MoeConfigs(tuple(sorted({*runs_on, *map(_up_of, runs_on)})), None, runs_on)
    command = tuning.get("moe-tuner", {}).get("down-command" if found.downs else "command")
    if "moe" in tuning:
        command = ["infersweep", "tune", "moe", "TASK", *["--topk-ids-dir", "DIR"] * bool(found.downs), "--yes"]
    return replace(found, command=shlex.join(words(command, variables)) if command else None)


def loaded_moe_configs(trial_folder: Path) -> set[str]:
    notices = filter(None, map(_LOADED_CONFIG.search, log_lines(trial_folder)))
    return {name[0] for notice in notices if (name := _CONFIG_NAME.search(notice[1]))}


def layers_of(missing: MoeConfigs) -> list[Json]:
    """What the tile search needs of each shape. E and N are those of one GPU."""
    layers = []
    for name in sorted(set(map(_up_of, missing.files))):
        said = dict(re.findall(r"(\w+)=(\[.*?\]|[^,]+)", name.removesuffix(".json")))
        if said.get("dtype") not in (None, "fp8_w8a8"):
            raise InfersweepError(f"{name}: only 16-bit and fp8_w8a8 experts can be tuned; use the engine's own tuner")
        layer = {
            "experts": int(said["E"]),
            "width": int(said["N"]),
            "fp8": "dtype" in said,
            "device": said["device_name"],
        }
        layer |= {
            "block_shape": json.loads(said.get("block_shape", "null")),
            "per_channel": "per_channel_quant" in said,
        }
        layers.append(layer | {"files": [name, *(each for each in missing.downs if _up_of(each) == name)]})
    return layers
