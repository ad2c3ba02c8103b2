"""The GPU catalogue. Its figures are fallbacks: what is detected on a machine wins."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

from infersweep.core.point import gpu_type_of

GIB = 2**30


@cache
def bits_of(precision: str) -> int:
    """The width of a number format by its name: `nvfp4`, `fp8_e4m3`, `w4a16`, `q8_0`, `bfloat16`. 16 if it has none."""
    name = precision.lower()
    if found := re.search(r"(?:fp|float|int|nf|^w|^q|^f)(32|16|[2-68])(?!\d)", name):
        return int(found[1])
    return 4 if name in ("awq", "gptq") else 16


@dataclass(frozen=True)
class Gpu:
    name: str
    vendor: Literal["nvidia", "amd"]
    memory_bytes: float
    bandwidth_bytes_s: float
    dense_flops: tuple[float, float, float]  # on 16, 8 and 4 bits; a width that it lacks runs at the next one's rate
    link_bytes_s: float  # one way, to the other GPUs of its node
    node_gpus: int  # that this link joins
    network_bytes_s: float  # one way, to other nodes

    @property
    def architecture(self) -> str | None:
        return next((family for family, names in _ARCHITECTURES.items() if self.name in names), None)

    def flops(self, precision: str) -> float:
        """Peak operations a second. Only floating-point formats are multiplied as they are stored."""
        bits = bits_of(precision) if "fp" in precision.lower() else 16
        return self.dense_flops[0 if bits > 8 else 1 if bits > 4 else 2]


# NVIDIA's and AMD's data sheets, without sparsity; checked against the figures that the InferenceX dashboard and
# ai-dynamo/aiconfigurator publish (all but the A100 and the GH200). Memory is what the driver reports.
# name: (memory GiB, memory TB/s, (16, 8, 4-bit PFLOPS), link GB/s, GPUs on that link, network GB/s)
_NVIDIA = {
    "a100": (80, 2.04, (0.312, 0.312, 0.312), 300, 8, 25),
    "h100": (79.6, 3.35, (0.989, 1.979, 1.979), 450, 8, 50),
    "h200": (140.4, 4.8, (0.989, 1.979, 1.979), 450, 8, 50),
    "gh200": (95, 4.0, (0.989, 1.979, 1.979), 450, 1, 50),
    "b200": (179, 8.0, (2.25, 4.5, 9.0), 900, 8, 50),
    "b300": (268, 8.0, (2.25, 4.5, 13.5), 900, 8, 100),
    "gb200": (185, 8.0, (2.5, 5.0, 10.0), 900, 72, 50),
    "gb300": (278, 8.0, (2.5, 5.0, 15.0), 900, 72, 100),
}
_AMD = {
    "mi300x": (192, 5.3, (1.307, 2.615, 2.615), 448, 8, 50),
    "mi325x": (256, 6.0, (1.307, 2.615, 2.615), 448, 8, 50),
    "mi355x": (288, 8.0, (2.516, 5.033, 10.066), 538, 8, 50),
}
_ARCHITECTURES = {
    "ampere": ("a100",),
    "hopper": ("h100", "h200", "gh200"),
    "blackwell": ("b200", "b300", "gb200", "gb300"),
    "cdna3": ("mi300x", "mi325x"),
    "cdna4": ("mi355x",),
}
CATALOGUE = {
    name: Gpu(
        name=name,
        vendor="amd" if name in _AMD else "nvidia",
        memory_bytes=memory * GIB,
        bandwidth_bytes_s=bandwidth * 1e12,
        dense_flops=(flops[0] * 1e15, flops[1] * 1e15, flops[2] * 1e15),
        link_bytes_s=link * 1e9,
        node_gpus=node_gpus,
        network_bytes_s=network * 1e9,
    )
    for name, (memory, bandwidth, flops, link, node_gpus, network) in (_NVIDIA | _AMD).items()
}


def find_gpu(name: str) -> Gpu | None:
    """The GPU in a catalogue name, a driver's name (`NVIDIA H100 80GB HBM3`) or a runner label (`cluster:b200-nv`)."""
    return CATALOGUE.get(gpu_type_of(name) or "")
