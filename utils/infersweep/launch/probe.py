"""What the Slurm launcher runs on its nodes, as `python -m infersweep.launch.probe` with one of:

REQUESTS                    before a boot: check that the GPUs are free, and print a NodeReport
taken-ports PORTS TAG...    once it is ready: print the ports on which somebody else listens
remove-shared-memory MARK   afterwards

REQUESTS and PORTS are JSON objects, by node.
"""

import json
import os
import socket
import sys
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from infersweep.core.errors import InfersweepError
from infersweep.gpu.devices import NoDriverError, require_gpus
from infersweep.gpu.idle import require_idle, require_no_unwatched_gpu
from infersweep.launch.node import free_port, remove_shared_memory, require_shared_memory, taken_here

MARK = "infersweep-node "


@dataclass(frozen=True)
class ProbeRequest:
    folder: str
    vendor: str | None
    interface: str | None
    gpus: int
    shares: list[list[int]]  # the places of the GPUs of each process on this node
    ports: int
    shared_memory_gb: float = 0


@dataclass
class NodeReport:
    name: str
    refusal: str | None = None
    address: str | None = None
    ports: list[int] = field(default_factory=list)
    visibility: list[dict[str, str]] = field(default_factory=list)  # for each share
    uuids: list[str] = field(default_factory=list)  # empty where there is no driver
    gpus: list[str] = field(default_factory=list)  # their names
    why_no_gpu: str = ""
    driver: str | None = None


def _address(interface: str) -> str:
    known = psutil.net_if_addrs()
    for found in known.get(interface, ()):
        if found.family == socket.AF_INET:
            return str(found.address)
    raise InfersweepError(f"the interface {interface} has no IPv4 address; this node has {', '.join(known)}")


def _share_without_driver(places: list[int], vendor: str | None) -> dict[str, str]:
    """Return the variables that show a process its share of the GPUs that Slurm gave this job."""
    variable = "ROCR_VISIBLE_DEVICES" if vendor == "amd" else "CUDA_VISIBLE_DEVICES"
    given = os.environ.get(variable, "").split(",")
    chosen = ",".join(given[place] if place < len(given) and given[place] else str(place) for place in places)
    if vendor != "amd":
        return {variable: chosen}
    left = ",".join(map(str, range(len(places))))
    return {"HIP_VISIBLE_DEVICES": left, "CUDA_VISIBLE_DEVICES": left, variable: chosen}


def _find_gpus(request: ProbeRequest, report: NodeReport) -> None:
    try:
        gpus = require_gpus()
    except NoDriverError as error:
        require_no_unwatched_gpu(request.vendor, error)
        report.why_no_gpu = f"none: {error}"
        report.visibility = [_share_without_driver(places, request.vendor) for places in request.shares]
        return
    if gpus.vendor == "amd" and "ROCR_VISIBLE_DEVICES" in os.environ:
        # Slurm writes one list into every vendor's variable, and ROCm would apply them one on top of the other.
        gpus = require_gpus({"ROCR_VISIBLE_DEVICES": os.environ["ROCR_VISIBLE_DEVICES"]})
    devices = gpus.devices[: request.gpus]
    if len(devices) < request.gpus:
        raise InfersweepError(f"the job needs {request.gpus} GPUs here and sees {len(devices)}; check `gpus-per-node`")
    require_idle(devices)
    report.visibility = [gpus.visibility([devices[place] for place in places]) for places in request.shares]
    report.uuids = [device.uuid for device in devices]
    report.gpus, report.driver = [device.name for device in devices], gpus.driver


def _inspect(request: ProbeRequest, report: NodeReport) -> None:
    if not Path(request.folder).is_dir():
        raise InfersweepError(f"{request.folder} is not visible from here; put --out on a shared file system")
    if request.vendor == "none":
        report.why_no_gpu = "none: its fleet says `vendor: none`"
        report.visibility = [{} for _ in request.shares]
    else:
        _find_gpus(request, report)
    if request.shared_memory_gb:
        require_shared_memory(request.shared_memory_gb)
    report.address = _address(request.interface) if request.interface else None
    report.ports = [free_port() for _ in range(request.ports)]


def _this_node(nodes: Collection[str]) -> str:
    """Say which of a Slurm step's nodes we run on."""
    return os.environ.get("SLURMD_NODENAME") or list(nodes)[int(os.environ.get("SLURM_NODEID", 0))]


def _print_report(requests_json: str) -> None:
    requests = json.loads(requests_json)
    report = NodeReport(_this_node(requests))
    try:
        _inspect(ProbeRequest(**requests[report.name]), report)
    except InfersweepError as error:
        report.refusal = str(error)
    print(MARK + json.dumps(asdict(report)))


def _main(command: str, *arguments: str) -> None:
    if command == "taken-ports":
        ports = json.loads(arguments[0])
        node = _this_node(ports)
        print(*(f"{node}:{port}" for port in taken_here(ports[node], arguments[1:])))
    elif command == "remove-shared-memory":
        remove_shared_memory(*arguments)
    else:
        _print_report(command)


if __name__ == "__main__":
    _main(*sys.argv[1:])
