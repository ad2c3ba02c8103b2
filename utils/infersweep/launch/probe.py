"""Runs on each allocated node before a boot: checks that its GPUs are free, and says what the launcher must know."""

import json
import os
import socket
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from infersweep.core.errors import InfersweepError
from infersweep.gpu.devices import NoDriverError, require_gpus
from infersweep.gpu.idle import require_idle, require_no_unwatched_gpu
from infersweep.launch.ports import free_port, this_node
from infersweep.launch.shared_memory import require_shared_memory

MARK = "infersweep-node "


@dataclass(frozen=True)
class Question:
    folder: str
    vendor: str | None
    interface: str | None
    gpus: int
    shares: list[list[int]]  # the places of the GPUs of each process on this node
    ports: int
    shared_memory_gb: float = 0


@dataclass
class Facts:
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
    """A share of the list that Slurm gave this job."""
    variable = "ROCR_VISIBLE_DEVICES" if vendor == "amd" else "CUDA_VISIBLE_DEVICES"
    given = os.environ.get(variable, "").split(",")
    chosen = ",".join(given[place] if place < len(given) and given[place] else str(place) for place in places)
    left = ",".join(map(str, range(len(places))))
    return ({"HIP_VISIBLE_DEVICES": left, "CUDA_VISIBLE_DEVICES": left} if vendor == "amd" else {}) | {variable: chosen}


def _find_gpus(question: Question, facts: Facts) -> None:
    try:
        gpus = require_gpus()
    except NoDriverError as error:
        require_no_unwatched_gpu(question.vendor, error)
        facts.why_no_gpu = f"none: {error}"
        facts.visibility = [_share_without_driver(places, question.vendor) for places in question.shares]
        return
    if gpus.vendor == "amd" and "ROCR_VISIBLE_DEVICES" in os.environ:
        # Slurm writes one list into every vendor's variable, and ROCm would apply them one on top of the other.
        gpus = require_gpus({"ROCR_VISIBLE_DEVICES": os.environ["ROCR_VISIBLE_DEVICES"]})
    devices = gpus.devices[: question.gpus]
    if len(devices) < question.gpus:
        raise InfersweepError(f"the job needs {question.gpus} GPUs here and sees {len(devices)}; check `gpus-per-node`")
    require_idle(devices)
    facts.visibility = [gpus.visibility([devices[place] for place in places]) for places in question.shares]
    facts.uuids = [device.uuid for device in devices]
    facts.gpus, facts.driver = [device.name for device in devices], gpus.driver


def _answer(question: Question, facts: Facts) -> None:
    if not Path(question.folder).is_dir():
        raise InfersweepError(f"{question.folder} is not visible from here; put --out on a shared file system")
    if question.vendor == "none":
        facts.why_no_gpu = "none: its fleet says `vendor: none`"
        facts.visibility = [{} for _ in question.shares]
    else:
        _find_gpus(question, facts)
    if question.shared_memory_gb:
        require_shared_memory(question.shared_memory_gb)
    facts.address = _address(question.interface) if question.interface else None
    facts.ports = [free_port() for _ in range(question.ports)]


def _main(questions_json: str) -> None:
    questions = json.loads(questions_json)  # by node
    facts = Facts(this_node(questions))
    try:
        _answer(Question(**questions[facts.name]), facts)
    except InfersweepError as error:
        facts.refusal = str(error)
    print(MARK + json.dumps(asdict(facts)))


if __name__ == "__main__":
    _main(sys.argv[1])
