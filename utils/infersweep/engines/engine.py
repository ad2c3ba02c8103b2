"""An engine is how to start one kind of server. Each is one YAML file; ours are in `builtin/`.

These dataclasses are that file's sections, key for key. Any text in them may be a template.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infersweep.core.launch import Dialect, Launch
from infersweep.core.point import DIFFUSION_SIZES
from infersweep.engines.layers import Layer
from infersweep.engines.releases import Releases

BUILTIN_FOLDER = Path(__file__).with_name("builtin")

# These settings are on a result's label, so only a config may change their flags.
_TOPOLOGY_SETTINGS = ("tp", "pp", "ep", "dp-attn", "dcp", "pcp", *DIFFUSION_SIZES)


@dataclass(frozen=True)
class Requirement:
    that: str  # a template that must be true
    otherwise: str  # what to tell the user


@dataclass(frozen=True)
class SharedMemorySection:
    gb: float | int | str
    file_prefix: str


@dataclass(frozen=True)
class EngineSetting(Layer):
    """How an engine expresses one setting of a point."""

    requires: tuple[Requirement, ...] = ()  # judged once the recipes have had their say
    shared_memory: SharedMemorySection | None = None


@dataclass(frozen=True)
class Service:
    """A process beside the workers, such as etcd."""

    command: tuple[str, ...]
    flags: dict[str, Any] = field(default_factory=dict)
    env: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Router(Service):
    name: str | None = None  # as a config names it; None answers to any name
    registry: str | None = None
    services: dict[str, Service] = field(default_factory=dict)
    worker_env: dict[str, Any] = field(default_factory=dict)
    api_key: tuple[str, ...] = ()
    session_header: str | None = None
    ranks_per_worker: int | str = 1
    # Arguments for each mode, and for each worker of a role.
    aggregated: tuple[str, ...] = ()
    disagg: tuple[str, ...] = ()
    each_server: tuple[str, ...] = ()
    each_prefill: tuple[str, ...] = ()
    each_decode: tuple[str, ...] = ()


@dataclass(frozen=True)
class SpanSection:
    """How a worker that is larger than a node is started."""

    command: tuple[str, ...] = ()  # empty is the engine's own
    flags: dict[str, Any] = field(default_factory=dict)
    follower_command: tuple[str, ...] = ()  # empty is the leader's
    follower_flags: dict[str, Any] = field(default_factory=dict)
    mpi: bool = False


@dataclass(frozen=True)
class MultiNodeSection:
    router: Router | str | None = None  # a name is that of a built-in one
    workers: EngineSetting = field(default_factory=EngineSetting)
    disagg: EngineSetting = field(default_factory=EngineSetting)
    prefill: EngineSetting = field(default_factory=EngineSetting)
    decode: EngineSetting = field(default_factory=EngineSetting)
    span: SpanSection | None = None

    def settings_of(self, role: str) -> list[EngineSetting]:
        of_role = {"prefill": [self.disagg, self.prefill], "decode": [self.disagg, self.decode]}
        return [self.workers, *of_role.get(role, ())]


@dataclass(frozen=True)
class FailureSection:
    """One cause of failure. What it leaves out comes from the cause of that code which all engines share."""

    summary: str | None = None
    patterns: tuple[str, ...] = ()
    advice: str | None = None
    symptom: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Engine(Layer):
    """Its own flags, environment and options are the first layer of each worker."""

    name: str
    command: tuple[str, ...]
    settings: dict[str, EngineSetting] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict, metadata={"key": "vars"})  # a recipe's replace these
    aliases: dict[str, str] = field(default_factory=dict)  # other spellings of a flag, to the one that this file uses
    options_flag: str | None = None
    served_model: str = "{{ model }}"
    api_key: tuple[str, ...] = ()
    task: bool = False
    health_path: str = field(default=Launch.health_path, metadata={"key": "health"})
    dialect: Dialect = field(default_factory=Dialect)
    version_command: tuple[str, ...] = ()
    boot_timeout_s: float | int = Launch.boot_timeout_s
    tuning: dict[str, Any] = field(default_factory=dict)
    multi_node: MultiNodeSection = field(default_factory=MultiNodeSection)
    routers: tuple[Router | str, ...] = ()
    releases: Releases = field(default_factory=Releases)
    failures: dict[str, FailureSection] = field(default_factory=dict)

    def canonical_flag(self, flag: str) -> str:
        normalized = self.releases.normalize_flag(flag)
        return self.aliases.get(normalized, normalized)

    def resolve_aliases(self, layer: Layer) -> Layer:
        """Rename aliased flags to their canonical names, so that a recipe overrides the default."""
        flags = {self.canonical_flag(flag): value for flag, value in layer.flags.items()}
        return replace(layer, flags=flags)

    def may_leave_out(self, flag: str) -> bool:
        """Whether a recipe may drop this reserved flag: it arranges GPUs, and another flag may imply it."""
        settings = [self.settings[name] for name in ("ep", "dcp") if name in self.settings]
        return any(flag in setting.flags or flag in setting.options for setting in settings)

    @property
    def reserved(self) -> set[str]:
        """The flags and options that no recipe may set: the topology's, and the address."""
        settings = [self.settings[name] for name in _TOPOLOGY_SETTINGS if name in self.settings]
        address = {flag for flag, value in self.flags.items() if value in ("{{ host }}", "{{ port }}")}
        return address.union(*(setting.flags.keys() | setting.options.keys() for setting in settings))


def snake_keys(section: Mapping[str, Any]) -> dict[str, Any]:
    """A section's hyphenated keys as the names of a dataclass's fields."""
    return {key.replace("-", "_"): value for key, value in section.items()}
