"""The model and the GPU behind a regime, or stand-ins where either is unknown."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

from infersweep.projection.gpus import Gpu, find_gpu
from infersweep.projection.models import same_model, shape_or_reason
from infersweep.projection.roofline import Machine
from infersweep.projection.shapes import ModelShape, shape_from_config
from infersweep.projection.types import Regime

_USUAL = {"num_hidden_layers": 56, "num_attention_heads": 48, "num_key_value_heads": 8, "vocab_size": 150_000}
_MLA = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
# A dense model and a MoE, a slow GPU and a fast one. Each is weighed by how well it explains the anchors.
_STAND_IN_SHAPES = [
    shape_from_config(_USUAL | sizes)
    for sizes in (
        {"hidden_size": 6144, "intermediate_size": 24_576},
        {"hidden_size": 6144, "intermediate_size": 2048, "num_experts": 320, "num_experts_per_tok": 8} | _MLA,
    )
]
_STAND_IN_GPUS = [
    Gpu("", "nvidia", 1e12, bandwidth, flops, link, node_gpus=8, network_bytes_s=50e9)
    for bandwidth, flops, link in ((3e12, (0.8e15, 1.6e15, 1.6e15), 400e9), (7e12, (2e15, 4e15, 8e15), 700e9))
]
_STAND_IN_DOUBT = 2.0


@dataclass(frozen=True)
class Candidates:
    machines: tuple[Machine, ...]
    shape: ModelShape | None
    gpu: Gpu | None
    unsized: str = ""  # why there is no shape

    @property
    def known(self) -> bool:
        return bool(self.shape and self.gpu)

    @property
    def prior_scale(self) -> float:
        return _STAND_IN_DOUBT ** ((not self.shape) + (not self.gpu))


@dataclass
class Machines:
    """`shapes` are given by a model's name and `gpus` by a regime's GPU. They win over what we would look up."""

    shapes: Mapping[str, ModelShape | str] = field(default_factory=dict)
    gpus: Mapping[str, Gpu] = field(default_factory=dict)
    _found: dict[Regime, Candidates] = field(default_factory=dict, init=False)

    def of(self, regime: Regime) -> Candidates:
        if regime not in self._found:
            given = (shape for name, shape in self.shapes.items() if same_model(name, regime.models))
            found = next(given, None) or shape_or_reason(*regime.models)
            shape, unsized = (None, found) if isinstance(found, str) else (found, "")
            gpu = self.gpus.get(regime.gpu or "") or find_gpu(regime.gpu or "")
            pairs = itertools.product([shape] if shape else _STAND_IN_SHAPES, [gpu] if gpu else _STAND_IN_GPUS)
            machines = tuple(Machine.of(regime, *pair, known=bool(shape and gpu)) for pair in pairs)
            self._found[regime] = Candidates(machines, shape, gpu, unsized)
        return self._found[regime]
