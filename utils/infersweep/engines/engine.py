"""An engine is how to start one kind of server. Each is one YAML file; ours are in `builtin/`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.core.launch import Dialect, Launch
from infersweep.core.stored import from_plain
from infersweep.engines.layers import Layer
from infersweep.engines.releases import Releases

BUILTIN_FOLDER = Path(__file__).with_name("builtin")

# These settings are on a result's label, so only a config may change their flags.
_TOPOLOGY_SETTINGS = ("tp", "pp", "ep", "dp-attn", "dcp", "pcp")


@dataclass(frozen=True)
class Requirement:
    that: str  # a template that must be true
    otherwise: str  # what to tell the user


@dataclass(frozen=True)
class Setting:
    """How an engine expresses one setting of a point."""

    layer: Layer
    requires: tuple[Requirement, ...]  # judged once the recipes have had their say
    shared_memory: dict[str, Any]  # as in the file

    @classmethod
    def of(cls, section: Mapping[str, Any]) -> "Setting":
        requires = tuple(Requirement(**each) for each in section.get("requires", ()))
        return cls(Layer.of(section), requires, section.get("shared-memory", {}))


@dataclass(frozen=True)
class Engine:
    name: str
    command: tuple[str, ...]
    base: Layer
    settings: dict[str, Setting]
    variables: dict[str, Any]  # defaults, which a recipe's `vars` replace
    aliases: dict[str, str]  # other spellings of a flag, to the one that this file uses
    options_flag: str | None
    served_model: str
    api_key: tuple[str, ...]
    health_path: str
    dialect: Dialect
    version_command: tuple[str, ...]
    boot_timeout_s: float
    tuning: dict[str, Any]
    multi_node: dict[str, Any]  # as in the file; `multinode` reads it
    routers: list[Any]  # likewise
    releases: Releases
    failures: dict[str, Any]  # as in the file; `failures` reads it

    @classmethod
    def of(cls, name: str, data: Mapping[str, Any]) -> "Engine":
        return cls(
            name=name,
            command=tuple(data["command"]),
            base=Layer.of(data),
            settings={key: Setting.of(section) for key, section in data.get("settings", {}).items()},
            variables=data.get("vars", {}),
            aliases=data.get("aliases", {}),
            options_flag=data.get("options-flag"),
            served_model=data.get("served-model", "{{ model }}"),
            api_key=tuple(data.get("api-key", ())),
            health_path=data.get("health", Launch.health_path),
            dialect=from_plain(snake_keys(data.get("dialect", {})), Dialect),
            version_command=tuple(data.get("version-command", ())),
            boot_timeout_s=data.get("boot-timeout-s", Launch.boot_timeout_s),
            tuning=data.get("tuning", {}),
            multi_node=data.get("multi-node", {}),
            routers=data.get("routers", []),
            releases=from_plain(snake_keys(data.get("releases", {})), Releases),
            failures=data.get("failures", {}),
        )

    def spelling(self, flag: str) -> str:
        """The flag as this file spells it."""
        read = self.releases.spelling(flag)
        return self.aliases.get(read, read)

    def spelled(self, layer: Layer) -> Layer:
        """The layer with each flag in this file's spelling, so that it replaces ours rather than repeats it."""
        return Layer({self.spelling(flag): value for flag, value in layer.flags.items()}, layer.env, layer.options)

    @property
    def reserved(self) -> set[str]:
        """The flags and options that no recipe may set: the topology's, and the address."""
        layers = [self.settings[name].layer for name in _TOPOLOGY_SETTINGS if name in self.settings]
        address = {flag for flag, value in self.base.flags.items() if value in ("{{ host }}", "{{ port }}")}
        return address.union(*(layer.flags.keys() | layer.options.keys() for layer in layers))


def snake_keys(section: Mapping[str, Any]) -> dict[str, Any]:
    """A section's hyphenated keys as the names of a dataclass's fields."""
    return {key.replace("-", "_"): value for key, value in section.items()}
