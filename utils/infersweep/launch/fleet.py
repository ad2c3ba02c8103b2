"""A fleet is where a launch runs, as its file in `runners/` describes it."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from infersweep.core.errors import Fault, refuse
from infersweep.core.job import WRAP_UP_MIN
from infersweep.core.launch import Server
from infersweep.core.secrets import without_secrets
from infersweep.core.stored import from_plain
from infersweep.core.yamlfile import Document

# Our keys use hyphens; below these, the keys are the user's own words.
_FREE_FORM = {"env", "model-paths", "containers"}
_KIND_OF_SECTION = {"docker": "docker", "slurm": "slurm", "enroot": "slurm", "srt-slurm": "slurm"}


@dataclass(frozen=True)
class DockerSettings:
    pull: bool = True
    args: tuple[str, ...] = ()


@dataclass(frozen=True)
class SlurmSettings:
    gpus_per_node: int
    partition: str | None = None
    account: str | None = None
    time_limit_min: int = 480 - WRAP_UP_MIN  # a workflow ends a multi-node job after 480 at the soonest
    exclusive: bool = True
    exclude: tuple[str, ...] = ()
    interface: str | None = None
    python: str = sys.executable
    salloc_args: tuple[str, ...] = ()
    srun_args: tuple[str, ...] = ()


@dataclass(frozen=True)
class EnrootSettings:
    images: str
    import_on: Literal["here", "node"] = "here"


@dataclass(frozen=True)
class SrtSlurmSettings:
    pin: str  # POWER_SRT_SLURM_PIN
    checkout: str
    model_paths: dict[str, str] = field(default_factory=dict)
    containers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Fleet:
    name: str
    kind: Literal["process", "docker", "slurm", "script"] = "process"
    path: Path | None = None
    vendor: Literal["nvidia", "amd", "none"] | None = None  # None is whichever driver answers
    env: dict[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ("HF_TOKEN",)
    hf_cache: str | None = None
    mounts: tuple[str, ...] = ()
    min_free_gb: float = 20
    docker: DockerSettings = field(default_factory=DockerSettings)
    slurm: SlurmSettings | None = None
    enroot: EnrootSettings | None = None
    srt_slurm: SrtSlurmSettings | None = None

    @property
    def server_env(self) -> dict[str, str]:
        """What the site adds to every server's environment; a recipe's own values win."""
        return ({"HF_HUB_CACHE": str(site_path(self.hf_cache))} if self.hf_cache else {}) | self.env

    def inherited_env(self) -> dict[str, str]:
        """What an engine gets of our own environment: no secret but those that the fleet passes."""
        return without_secrets(os.environ, keep=self.pass_env)

    def env_of(self, server: Server) -> dict[str, str]:
        """Python is unbuffered, so that a server's last words reach its log."""
        return {"PYTHONUNBUFFERED": "1"} | self.server_env | server.env


def site_path(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def _snake_case(section: dict[str, Any]) -> dict[str, Any]:
    def value_of(key: str, value: Any) -> Any:
        return _snake_case(value) if isinstance(value, dict) and key not in _FREE_FORM else value

    return {key.replace("-", "_"): value_of(key, value) for key, value in section.items()}


def _faults(document: Document) -> list[Fault]:
    """What a schema cannot say well."""
    data, kind = document.data, document.data["kind"]
    faults = [
        document.fault([section], f'"{section}" has no effect on a {kind} fleet; remove it, or set "kind: {needed}"')
        for section, needed in _KIND_OF_SECTION.items()
        if section in data and kind != needed
    ]
    if kind == "slurm" and "slurm" not in data:
        faults.append(document.fault(["kind"], 'a slurm fleet needs a "slurm" section with "gpus-per-node"'))
    if kind != "docker" and "enroot" not in data and "mounts" in data:
        faults.append(document.fault(["mounts"], '"mounts" needs containers: "kind: docker" or an "enroot" section'))
    if "srt-slurm" in data and "enroot" not in data:
        faults.append(document.fault(["srt-slurm"], 'srt-slurm runs containers; add an "enroot" section'))
    return faults


def read_fleet(name: str, path: Path) -> Fleet:
    from infersweep.core.schema import read_checked

    if path.suffix == ".sh":
        return Fleet(name, "script", path)
    document = read_checked(path, "fleet")
    refuse(_faults(document))
    settings = _snake_case(document.data)
    if srt := settings.get("srt_slurm"):
        srt["pin"] = srt.pop("POWER_SRT_SLURM_PIN")
    return from_plain(settings | {"name": name, "path": path}, Fleet)
