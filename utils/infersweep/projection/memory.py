"""What a model's weights and KV cache take on each GPU of a layout."""

import math
from dataclasses import dataclass

from infersweep.core.point import Parallelism
from infersweep.projection.gpus import bits_of
from infersweep.projection.shapes import ModelShape

_WORKSPACE_SHARE = 0.035  # of a GPU's memory: activations, graphs and collective buffers
_STATE_BYTES = 4


def bytes_per_weight(precision: str) -> float:
    """Formats under 8 bits carry a scale for each small block of weights."""
    bits = bits_of(precision)
    return (bits + 0.4 * (bits < 8)) / 8


def bytes_per_dense_weight(shape: ModelShape, precision: str) -> float:
    """The 4-bit checkpoints of MoE models quantise the experts and mostly leave the rest in 16 bits."""
    return 2 if shape.is_moe and bits_of(precision) < 8 else bytes_per_weight(precision)


def weight_bytes(shape: ModelShape, precision: str) -> float:
    dense = (shape.attention_params + shape.dense_params) * bytes_per_dense_weight(shape, precision)
    return dense + shape.expert_params * bytes_per_weight(precision) + shape.embedding_params * 2


def kv_bytes_per_request(shape: ModelShape, layout: Parallelism, tokens: float, kv_dtype: str = "bf16") -> float:
    """On each GPU. TP splits a cache by KV heads only, so every rank holds all of an MLA cache."""
    shards = layout.tp if layout.dp_attention else min(layout.tp, shape.kv_heads * layout.dcp)
    windows = shape.window_kv_elements * min(tokens / max(shape.window, 1), 1)
    cache = (tokens * shape.kv_elements + windows) * bits_of(kv_dtype) / 8
    state = shape.state_elements * _STATE_BYTES / (shards if shape.kv_heads == 1 else layout.tp)
    return (cache / shards + state) / (layout.pp * layout.pcp)


def legal_tp_sizes(shape: ModelShape, gpus: int) -> list[int]:
    """The TP sizes up to `gpus` that split the attention heads evenly, and split or replicate the KV heads evenly."""
    sizes = range(1, gpus + 1)
    return [tp for tp in sizes if not shape.heads % tp and not (shape.kv_heads % tp and tp % shape.kv_heads)]


@dataclass(frozen=True)
class MemoryFit:
    """Bytes on each GPU."""

    weight_bytes: float
    kv_pool_bytes: float  # not positive where the weights leave no room
    kv_bytes_per_request: float

    @property
    def weights_fit(self) -> bool:
        return self.kv_pool_bytes > 0

    @property
    def max_requests(self) -> int:
        return max(0, math.floor(self.kv_pool_bytes / max(self.kv_bytes_per_request, 1)))

    def fits(self, conc: int) -> bool:
        return conc <= self.max_requests


def memory_fit(
    shape: ModelShape,
    memory_bytes: float,
    parallelism: Parallelism,
    precision: str,
    tokens_per_request: float,
    *,
    kv_dtype: str | None = None,
    utilization: float = 0.9,
    weights: float | None = None,
) -> MemoryFit:
    """How one server fits on GPUs of `memory_bytes` each. `weights` is the checkpoint's real size, where known."""
    total = weight_bytes(shape, precision) if weights is None else weights
    replicated = shape.attention_params * bytes_per_dense_weight(shape, precision) if parallelism.dp_attention else 0
    per_gpu = ((total - replicated) / parallelism.tp + replicated) / parallelism.pp
    return MemoryFit(
        weight_bytes=per_gpu,
        kv_pool_bytes=memory_bytes * (utilization - _WORKSPACE_SHARE) - per_gpu,
        kv_bytes_per_request=kv_bytes_per_request(shape, parallelism, tokens_per_request, kv_dtype or "bf16"),
    )
