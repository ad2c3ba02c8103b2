"""One interface over the vendors' libraries."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from infersweep.core.errors import InfersweepError
from infersweep.core.limits import MIB

_T = TypeVar("_T")


class NoDriverError(InfersweepError):
    """A vendor's library or driver is absent, or does not answer."""


@dataclass(frozen=True)
class Process:
    pid: int  # as the driver knows it, which inside a container may be the host's
    memory_mib: int | None
    name: str | None = None


@dataclass(frozen=True)
class Usage:
    memory_mib: int | None  # in use, without what the driver reserves for itself
    processes: tuple[Process, ...] | None  # None where the driver does not list them


@dataclass(frozen=True)
class Power:
    watts: float
    sensor: str


@dataclass(frozen=True)
class Device(ABC):
    """One GPU. What the board cannot tell is None, never zero."""

    uuid: str  # or, where the driver gives none, the index
    index: int  # its place in the first visibility variable
    name: str
    memory_mib: int | None
    render_node: str | None = None  # the file under /dev/dri that gives an AMD GPU to a container
    partition_mode: str | None = None  # such as CPX or MIG, where the board is split into smaller GPUs
    shares_memory: bool = False  # its memory is a NUMA node, in which the kernel keeps pages too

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


def ask(query: Callable[[], _T]) -> _T | None:
    """The answer, or None where there is none.

    Boards, drivers and releases of the bindings each lack some calls, arguments or fields, and each fails its own way.
    """
    try:
        return query()
    except Exception:
        return None


def ask_text(query: Callable[[], object]) -> str | None:
    """Older bindings give bytes."""
    answer = ask(query)
    text = answer.decode(errors="replace") if isinstance(answer, bytes) else answer
    return text if isinstance(text, str) and text not in ("", "N/A") else None


def ask_number(query: Callable[[], object], per: float = 1) -> float | None:
    """A reading, divided by `per`. Both vendors mark a missing one with "N/A" or an integer's largest value."""
    answer = ask(query)
    if not isinstance(answer, int | float) or not 0 <= answer < 2**63 or answer == 2**32 - 1:
        return None
    return answer / per


def ask_mib(query: Callable[[], object], per: float = MIB) -> int | None:
    return None if (size := ask_number(query, per)) is None else int(size)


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
