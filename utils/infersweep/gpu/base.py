"""One interface over the vendors' libraries."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from infersweep.core.errors import InfersweepError


class NoDriverError(InfersweepError):
    """A vendor's library or driver is absent, or does not answer."""


@dataclass(frozen=True)
class Process:
    pid: int  # as the driver knows it, which inside a container may be the host's
    memory_mib: int | None


@dataclass(frozen=True)
class Usage:
    memory_mib: int | None  # in use, without what the driver reserves for itself
    processes: tuple[Process, ...]


@dataclass(frozen=True)
class Power:
    watts: float
    sensor: str


@dataclass(frozen=True)
class Device(ABC):
    """One GPU. What the board cannot tell is None, never zero."""

    uuid: str
    index: int  # its place in the first visibility variable
    name: str
    memory_mib: int | None
    render_node: str | None = None  # the file under /dev/dri that gives an AMD GPU to a container

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.name})"

    @abstractmethod
    def usage(self) -> Usage:
        """What is on it now."""

    @abstractmethod
    def power(self) -> Power | None:
        """A reading from the quickest sensor that answers."""

    @abstractmethod
    def energy_j(self) -> float | None:
        """The board's energy counter."""

    @abstractmethod
    def temperature_c(self) -> float | None:
        """The die's temperature."""


@dataclass(frozen=True)
class Gpus(ABC):
    """A host's GPUs of one vendor."""

    vendor: ClassVar[str]
    driver: str | None
    installed: tuple[Device, ...]
    environ: Mapping[str, str] = field(repr=False)

    @property
    @abstractmethod
    def devices(self) -> tuple[Device, ...]:
        """Those that the visibility variables leave to a program, in the order in which it numbers them."""

    @abstractmethod
    def visibility(self, devices: Sequence[Device]) -> dict[str, str]:
        """The variables that show a process on this host exactly these GPUs."""

    def by_uuid(self, uuids: Sequence[str]) -> tuple[Device, ...]:
        known = {device.uuid: device for device in self.installed}
        if unknown := [uuid for uuid in uuids if uuid not in known]:
            raise InfersweepError(f"this host has no GPU {', '.join(unknown)}; it has {', '.join(known)}")
        return tuple(known[uuid] for uuid in uuids)


def select(devices: Sequence[Device], variable: str | None) -> tuple[Device, ...]:
    """Apply a visibility variable as the runtimes do: places or UUID prefixes, up to the first that names nothing."""
    if variable is None:
        return tuple(devices)
    chosen: list[Device] = []
    for entry in (entry.strip().lower() for entry in variable.split(",")):
        if entry.isdecimal():
            found = list(devices[int(entry) : int(entry) + 1])
        else:
            found = [device for device in devices if entry and device.uuid.lower().startswith(entry)]
        if len(found) != 1 or found[0] in chosen:
            break
        chosen += found
    return tuple(chosen)
