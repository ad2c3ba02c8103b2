"""Closed-loop serving as a roofline: ideal times from the model and the GPU, each scaled by a factor that is fitted.

All times are milliseconds. A request decodes in steps that it shares with the batch, and waits once for the prefill of
each other request in flight: before its first token if they arrived together, between its tokens otherwise.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from infersweep.core.point import Parallelism
from infersweep.core.summary import MEAN_LENGTH_SHARE
from infersweep.projection import memory
from infersweep.projection.gpus import Gpu, bits_of
from infersweep.projection.shapes import ModelShape
from infersweep.projection.types import Layout, Regime

Array: TypeAlias = NDArray[np.float64]
UNBOUNDED = 1e9


@dataclass(frozen=True, eq=False)
class Machine:
    """A model on a GPU. Where either is a stand-in for an unknown one, memory is not reckoned with.

    It keys the caches below, by identity, which is far quicker than by value: `of` gives equal machines one object.
    """

    shape: ModelShape
    gpu: Gpu
    precision: str
    kv_dtype: str
    known: bool

    @staticmethod
    def of(regime: Regime, shape: ModelShape, gpu: Gpu, known: bool) -> "Machine":
        precision = regime.precision or "bf16"
        # Published benchmarks of quantised models nearly all quantise the cache too; an engine's default does not.
        usual = "fp8" if bits_of(precision) <= 8 else "bf16"
        return _one_machine(shape, gpu, precision, regime.kv_dtype or usual, known)


_one_machine = lru_cache(maxsize=4096)(Machine)


class Terms(NamedTuple):
    """Ideal times and counts of a point: floats for one, or arrays for many."""

    layers: Any
    hops: Any  # of a collective: log2 of its GPUs
    dense_read: Any
    expert_read: Any  # of all experts
    expert_share: Any  # that one token picks
    kv_read: Any  # per request and step, as are the next three
    attend: Any
    multiply: Any
    exchange: Any
    prefill_multiply: Any  # per request, as are the next three
    prefill_attend: Any
    prefill_exchange: Any
    prefill_unsharded: Any
    capacity: Any  # requests that one server's KV cache holds
    expert_parallel: Any
    dp_attention: Any
    stages: Any
    workers: Any
    prefill_workers: Any  # 0 unless disaggregated
    isl: Any
    osl: Any
    conc: Any = 1
    median: Any = 0
    max_sequences: Any = UNBOUNDED
    prefill_chunk: Any = UNBOUNDED


class Factors(NamedTuple):
    """What turns ideal times into real ones. The defaults are where fitting starts, not its result."""

    level: Any = 1.0
    tpot_level: Any = 1.0
    ttft_level: Any = 1.0
    step_overhead: Any = 0.5
    layer_overhead: Any = 0.06
    collective_start: Any = 0.005
    collective_hop: Any = 0.002
    dense_read: Any = 1.2
    expert_read: Any = 1.0
    expert_spread: Any = 0.7
    expert_per_hop: Any = 1.05
    kv_read: Any = 1.2
    attend: Any = 1.5
    multiply: Any = 0.7
    exchange: Any = 4.0
    exchange_per_hop: Any = 1.1
    batch_per_hop: Any = 1.05
    dp_stall: Any = 0.8
    prefill_per_hop: Any = 1.03
    token_overhead: Any = 0.005
    batch_root: Any = 0.002
    expert_parallel: Any = 1.0
    dp_attention: Any = 1.1
    prefill: Any = 1.0
    prefill_multiply: Any = 2.0
    prefill_attend: Any = 2.0
    prefill_exchange: Any = 1.2
    prefill_unsharded: Any = 10.0
    pass_overhead: Any = 0.6
    pass_stall: Any = 0.5
    pass_merging: Any = 5.0
    stall: Any = 1.0
    burst: Any = 0.055
    median_burst: Any = 0.2
    first_token_overhead: Any = 10.0
    first_token_steps: Any = 2.0
    first_token_passes: Any = 0.1
    tokenize: Any = 0.003
    admit: Any = 0.3
    dp_first_token: Any = 2.0
    capacity: Any = 1.0


def _exchange_ms(machine: Machine, sizes: Parallelism) -> float:
    """Two all-reduces a layer of one token's 16-bit activations."""
    gpu, shape = machine.gpu, machine.shape
    link = gpu.link_bytes_s if sizes.tp <= gpu.node_gpus else gpu.network_bytes_s * gpu.node_gpus / 2
    return 1e3 * shape.layers * 2 * shape.hidden * 2 * 2 * (sizes.tp - 1) / sizes.tp / link


def _multiply_ms(machine: Machine) -> float:
    """One token through the weights on one GPU."""
    shape, gpu = machine.shape, machine.gpu
    dense = shape.attention_params + shape.dense_params
    wide = memory.bytes_per_dense_weight(shape, machine.precision) == 2
    dense_rate, expert_rate = gpu.flops("bf16" if wide else machine.precision), gpu.flops(machine.precision)
    return 2e3 * (dense / dense_rate + (shape.active_params - dense) / expert_rate)


def _prefill_pairs(shape: ModelShape, sizes: Parallelism, prompt: float) -> float:
    """The tokens that one of a prompt attends to, per GPU. Sparse kernels pad heads, so TP spares them nothing."""
    if shape.attended_tokens:
        return min(prompt / 2, shape.attended_tokens) / sizes.pcp
    return prompt / 2 / (sizes.tp * sizes.pcp)


def held_tokens(isl: int, osl: int) -> float:
    """The cache that a request in flight takes. Requests that began together grow together, so it is over the mean."""
    return MEAN_LENGTH_SHARE * (isl + 0.75 * osl)


@lru_cache(maxsize=4096)
def fit_of(machine: Machine, sizes: Parallelism, tokens: float, raised_limit: bool = True) -> memory.MemoryFit:
    """Where weights nearly fill a GPU, people raise the engine's memory limit until a cache fits beside them."""
    size = machine.gpu.memory_bytes
    fit = memory.memory_fit(machine.shape, size, sizes, machine.precision, tokens, kv_dtype=machine.kv_dtype)
    return replace(fit, kv_pool_bytes=max(fit.kv_pool_bytes, 0.45 * (size - fit.weight_bytes))) if raised_limit else fit


def _capacity(machine: Machine, sizes: Parallelism, tokens: float) -> float:
    fit = fit_of(machine, sizes, tokens)
    if not machine.known or not fit.weights_fit:
        return UNBOUNDED
    return fit.kv_pool_bytes / max(fit.kv_bytes_per_request, 1)


@lru_cache(maxsize=4096)
def terms_of(machine: Machine, layout: Layout, isl: int, osl: int) -> Terms:
    shape, gpu, sizes = machine.shape, machine.gpu, layout.decode
    prefill = layout.prefill or sizes
    prompt, context = MEAN_LENGTH_SHARE * isl, MEAN_LENGTH_SHARE * (isl + osl / 2)
    attended = min(context, shape.attended_tokens or context)
    read_ms = 1e3 / gpu.bandwidth_bytes_s
    pair_ms = 1e3 * shape.pair_flops / gpu.flops("bf16")
    attention_shards = 1 if sizes.dp_attention else sizes.tp
    dense = shape.attention_params / attention_shards + shape.dense_params / sizes.tp
    return Terms(
        layers=shape.layers,
        hops=math.log2(sizes.tp),
        dense_read=read_ms * dense * memory.bytes_per_dense_weight(shape, machine.precision),
        expert_read=read_ms * shape.expert_params * memory.bytes_per_weight(machine.precision) / sizes.tp,
        expert_share=shape.experts_per_token / max(shape.experts, 1),
        kv_read=read_ms * sizes.pp * memory.kv_bytes_per_request(shape, sizes, attended, machine.kv_dtype),
        attend=pair_ms * attended / sizes.tp * (3 if shape.mla else 1),  # MLA decodes in its wider latent space
        multiply=_multiply_ms(machine) / sizes.tp,
        exchange=_exchange_ms(machine, sizes),
        prefill_multiply=prompt * _multiply_ms(machine) / (prefill.tp * prefill.pcp),
        prefill_attend=prompt * pair_ms * _prefill_pairs(shape, prefill, prompt),
        prefill_exchange=prompt * _exchange_ms(machine, prefill),
        prefill_unsharded=prompt * read_ms * shape.layers * shape.hidden * 2 * (1 + shape.experts_per_token / 8),
        capacity=_capacity(machine, sizes, held_tokens(isl, osl)),
        expert_parallel=sizes.ep > 1,
        dp_attention=sizes.dp_attention,
        stages=sizes.pp,
        workers=layout.workers,
        prefill_workers=layout.prefill_workers,
        isl=prompt,
        osl=max(MEAN_LENGTH_SHARE * osl - 1, 1),
    )


def ideal_request_ms(t: Terms, batch: float) -> float:
    """The least GPU time that a request costs, where it shares each decode step with a batch."""
    experts_touched = 1 - (1 - t.expert_share) ** batch
    reading = t.dense_read + t.expert_read * experts_touched + batch * t.kv_read
    step = max(reading, batch * (t.multiply + t.attend))
    return float(t.prefill_multiply + t.prefill_attend + t.osl * step / batch)


def _step_ms(t: Terms, f: Factors, batch: Array) -> Any:
    picks = batch * t.expert_share
    experts_touched = picks / (1 + picks * (1 / f.expert_spread))
    experts = f.expert_read * f.expert_per_hop**t.hops * t.expert_read * experts_touched
    collectives = f.collective_start * (t.hops > 0) + f.collective_hop * t.hops
    per_layer = f.layer_overhead + collectives + f.batch_root * np.sqrt(batch)
    sharded = f.kv_read * t.kv_read + f.attend * t.attend + f.multiply * t.multiply
    per_request = sharded * f.batch_per_hop**t.hops + f.exchange * f.exchange_per_hop**t.hops * t.exchange
    step = f.step_overhead + t.layers * per_layer + f.dense_read * t.dense_read + experts
    step = step + batch * (per_request + f.token_overhead)
    return step * (1 + (f.expert_parallel - 1) * t.expert_parallel) * (1 + (f.dp_attention - 1) * t.dp_attention)


def _prefill_ms(t: Terms, f: Factors) -> Any:
    sharded = f.prefill_multiply * t.prefill_multiply + f.prefill_attend * t.prefill_attend
    sharded = sharded * f.prefill_per_hop**t.hops
    return f.prefill * (sharded + f.prefill_exchange * t.prefill_exchange + f.prefill_unsharded * t.prefill_unsharded)


def log_latencies(t: Terms, f: Factors) -> tuple[Array, Array]:
    """The logarithms of TPOT and TTFT. Requests beyond the KV capacity or a limit queue, which shows in TTFT."""
    offered = np.maximum(t.conc / t.workers, 1)
    room = np.maximum(f.capacity * t.capacity, 1)
    running = offered * (1 + np.minimum(offered / room, 1e9) ** 24) ** (-1 / 24)  # a smooth minimum, for its slope
    # A step carries one chunk of a long prompt, so prompts can come no faster than one in so many steps.
    chunks = np.maximum(t.isl / t.prefill_chunk, 1)
    running = np.minimum(running, np.where(chunks > 1, t.stages * (1 + t.osl / chunks), UNBOUNDED))
    running = np.minimum(running, t.max_sequences)
    batch = np.maximum(running / t.stages, 1)
    step, prefill = _step_ms(t, f, batch), _prefill_ms(t, f)
    # A pass with a prompt in it runs without graphs, so the host bounds it from below.
    launch = chunks * (f.pass_overhead * t.layers + f.expert_read * t.expert_read * 0.5)
    lone_pass = np.sqrt(prefill**2 + launch**2)
    together = f.burst / (1 + f.burst)
    arrivals = (batch - 1) / t.osl * (t.prefill_workers == 0)
    passes = arrivals / (1 + f.pass_merging * arrivals)
    stall = f.stall * (1 - together) * (1 + (f.dp_stall - 1) * t.dp_attention)
    tpot = step + stall * arrivals * prefill + f.pass_stall * passes * (lone_pass - prefill)
    rivals = np.where(t.prefill_workers, running * t.workers / np.maximum(t.prefill_workers, 1), running / t.stages)
    burst = together * (1 + (f.median_burst - 1) * t.median) * np.maximum(rivals - 1, 0) * prefill
    own = lone_pass * (1 + f.first_token_passes * np.log1p(batch)) * (1 + (f.dp_first_token - 1) * t.dp_attention)
    host = f.first_token_overhead + f.tokenize * t.isl + f.admit * batch
    ttft = host + (f.first_token_steps + chunks - 1) * step + own + burst
    queue = np.maximum(offered / running - 1, 0) * (ttft + t.osl * tpot)
    return np.log(f.level * f.tpot_level * tpot), np.log(f.level * f.ttft_level * (ttft + queue))
