"""This host's GPUs, behind one interface over the vendors' libraries."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import ClassVar, Self, TypeVar

from infersweep.core.errors import InfersweepError
from infersweep.core.limits import MIB

_T = TypeVar("_T")

_LIBRARIES = {"NVML": "infersweep.gpu.nvidia", "AMD SMI": "infersweep.gpu.amd"}


class NoDriverError(InfersweepError):
    """A vendor's library or driver is absent, or does not answer."""


@dataclass(frozen=True)
class GpuProcess:
    pid: int  # as the driver knows it, which inside a container may be the host's
    memory_mib: int | None
    name: str | None = None


@dataclass(frozen=True)
class GpuUsage:
    memory_mib: int | None  # in use, without what the driver reserves for itself
    processes: tuple[GpuProcess, ...] | None  # None where the driver does not list them


@dataclass(frozen=True)
class PowerReading:
    watts: float
    sensor: str


@dataclass(frozen=True)
class GpuState:
    util: float | None  # the share of the time in which a kernel ran
    clock_mhz: float | None
    max_clock_mhz: float | None
    throttled_by: tuple[str, ...]
    memory_mib: int | None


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
    def usage(self) -> GpuUsage:
        """What is on it now."""

    @abstractmethod
    def state(self) -> GpuState:
        """How hard it works now."""

    @abstractmethod
    def power(self) -> PowerReading | None:
        """A reading from the quickest sensor that answers."""

    @abstractmethod
    def energy_j(self) -> float | None:
        """The board's energy counter."""

    @abstractmethod
    def temperature_c(self) -> float | None:
        """The die's temperature."""

    @abstractmethod
    def link_to(self, other: Self) -> str | None:
        """What joins it to another GPU of the host."""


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


def query(call: Callable[[], _T]) -> _T | None:
    """Call a vendor's library, and return None where it has no answer.

    Boards, drivers and releases of the bindings each lack some calls, arguments or fields, and each fails its own way.
    """
    try:
        return call()
    except Exception:
        return None


def query_text(call: Callable[[], object]) -> str | None:
    """Query for text, which older bindings give as bytes."""
    answer = query(call)
    text = answer.decode(errors="replace") if isinstance(answer, bytes) else answer
    return text if isinstance(text, str) and text not in ("", "N/A") else None


def query_number(call: Callable[[], object], per: float = 1) -> float | None:
    """Query for a reading, divided by `per`. Both vendors mark a missing one with "N/A" or an integer's maximum."""
    answer = query(call)
    if not isinstance(answer, int | float) or not 0 <= answer < 2**63 or answer == 2**32 - 1:
        return None
    return answer / per


def query_mib(call: Callable[[], object], per: float = MIB) -> int | None:
    return None if (size := query_number(call, per)) is None else int(size)


def apply_visibility(devices: Sequence[Device], variable: str | None) -> tuple[Device, ...]:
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


def require_gpus(environ: Mapping[str, str] = os.environ) -> Gpus:
    """Find the GPUs of the first vendor that has any here. Raises NoDriverError with what each library answered."""
    answers = []
    for library, module in _LIBRARIES.items():
        try:
            gpus: Gpus = import_module(module).open_gpus(environ)
        except Exception as error:  # without its driver, a library may fail in any way, even on import
            answers.append(f"{library}: {' '.join(str(error).split())}")
            continue
        if gpus.installed:
            return gpus
        answers.append(f"the {gpus.vendor.upper()} driver lists no GPU")
    raise NoDriverError(f"no GPU was found ({'; '.join(answers)})")


def detect(environ: Mapping[str, str] = os.environ) -> Gpus | None:
    """This host's GPUs, or None where there is no driver."""
    try:
        return require_gpus(environ)
    except NoDriverError:
        return None
