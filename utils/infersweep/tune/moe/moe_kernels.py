"""The fused-MoE kernels of vLLM and SGLang, as `tile_search.Kernel`s. This runs in the engine's own Python."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
import triton

Tile = dict[str, Any]

_CALLS = 10  # in one graph. Each has a routing of its own, so that experts do not stay in the cache between them
_PROCESS_BYTES = 2 << 30  # of a compiler on the GPU, besides its tensors
_MAX_COMPILERS = 16
_MAX_ACCUMULATORS = 256  # of one thread; more would spill from its registers
_SIZES = {
    "BLOCK_SIZE_M": (16, 32, 64, 128, 256),
    "BLOCK_SIZE_N": (32, 64, 128, 256),
    "BLOCK_SIZE_K": (64, 128, 256),
    "GROUP_SIZE_M": (1, 16, 32, 64),
}
_NVIDIA = {"num_warps": (4, 8), "num_stages": (2, 3, 4, 5)}
_AMD = {"num_warps": (2, 4, 8), "num_stages": (2,), "waves_per_eu": (0, 1, 2, 4)}


class _FusedKernel(ABC):
    folder = ""

    def __init__(self, layer: dict[str, Any]) -> None:
        torch.manual_seed(0)
        self.grid = _SIZES | (_AMD if torch.version.hip else _NVIDIA)
        self._layer, self._dtype = layer, "fp8_w8a8" if layer["fp8"] else None
        experts, width, hidden = layer["experts"], layer["width"], layer["hidden"]
        self._shared = max(experts - layer["routed"], 0)  # SGLang fuses these in, after the routed ones
        self._top_k = layer["top_k"] + self._shared
        self._w1, self._w1_scale = self._weights(experts, 2 * width, hidden)
        self._w2, self._w2_scale = self._weights(experts, hidden, width)
        self._captured = self._read_routing(Path(layer["routing"])) if layer["routing"] else None
        self._inputs: dict[int, tuple[Any, Any, list[Any]]] = {}
        self._stream = torch.cuda.Stream()

    def _weights(self, experts: int, rows: int, columns: int) -> tuple[Any, Any]:
        weights = torch.randn(experts, rows, columns, dtype=torch.bfloat16, device="cuda")
        if not self._dtype:
            return weights.mul_(columns**-0.5), None
        shape: tuple[int, ...] = (experts, rows, 1) if self._layer["per_channel"] else (experts,)
        if block := self._layer["block_shape"]:
            shape = (experts, math.ceil(rows / block[0]), math.ceil(columns / block[1]))
        is_cdna3 = torch.version.hip and "gfx94" in torch.cuda.get_device_properties(0).gcnArchName
        fp8 = torch.float8_e4m3fnuz if is_cdna3 else torch.float8_e4m3fn
        return weights.to(fp8), torch.full(shape, columns**-0.5, dtype=torch.float32, device="cuda")

    def _read_routing(self, folder: Path) -> Any:
        routed, top_k = self._layer["routed"], self._layer["top_k"]
        captures = []
        for path in sorted(folder.glob("*.pt")):
            ids = torch.load(path, map_location="cuda", weights_only=True)
            if (
                not torch.is_tensor(ids)
                or ids.ndim != 2
                or ids.shape[1] < top_k
                or not len(ids)
                or ids[:, :top_k].max() >= routed
            ):
                raise SystemExit(f"{path.name} is not a tensor with {top_k} ids under {routed} for each token")
            captures.append(ids[:, :top_k].long())
        return torch.cat(captures)

    def _routing(self, tokens: int, call: int) -> Any:
        if self._captured is None:
            ids = torch.rand(tokens, self._layer["routed"], device="cuda").topk(self._layer["top_k"]).indices
        else:
            first = call * len(self._captured) // _CALLS
            ids = self._captured[torch.arange(first, first + tokens, device="cuda") % len(self._captured)]
        shared = self._layer["routed"] + torch.arange(self._shared, device="cuda")
        return torch.cat([ids, shared.expand(tokens, -1)], dim=1).to(torch.int32)

    def _inputs_of(self, tokens: int) -> tuple[Any, Any, list[Any]]:
        if tokens not in self._inputs:
            states = torch.randn(tokens, self._layer["hidden"], dtype=torch.bfloat16, device="cuda")
            weights = torch.randn(tokens, self._top_k, device="cuda").softmax(dim=1)
            self._inputs[tokens] = states, weights, [self._routing(tokens, call) for call in range(_CALLS)]
        return self._inputs[tokens]

    @abstractmethod
    def _call(self, states: Any, weights: Any, ids: Any, up: Tile, down: Tile | None) -> Any: ...

    @abstractmethod
    def default(self, tokens: int) -> tuple[Tile, Tile | None]: ...

    def shipped(self) -> dict[str, str]:
        return {}

    def compilers(self) -> int:
        room = torch.cuda.mem_get_info()[0] // (_PROCESS_BYTES + 2 * torch.cuda.max_memory_allocated())
        return int(min(room, len(os.sched_getaffinity(0)) - 1, _MAX_COMPILERS))

    def suits(self, tokens: int, tile: Tile) -> bool:
        rows, columns, depth = (tile[f"BLOCK_SIZE_{axis}"] for axis in "MNK")
        block, rows_of_an_expert = self._layer["block_shape"], tokens * self._top_k / self._layer["routed"]
        if block and block[1] % depth:  # a step along K takes one scale
            return False
        if rows > max(64 if tokens > 64 else 16, 4 * rows_of_an_expert):  # it would be mostly padding
            return False
        return bool(rows * columns <= _MAX_ACCUMULATORS * 32 * tile.get("num_warps", 4))

    def seconds(self, tokens: int, up: Tile, down: Tile | None, replays: int) -> float:
        """In a graph, as the engines decode: launching a small batch takes longer than running it."""
        states, weights, routings = self._inputs_of(tokens)
        self._call(states, weights, routings[0], up, down)
        torch.cuda.synchronize()
        if not replays:
            return 0
        graph, (start, end) = torch.cuda.CUDAGraph(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.cuda.stream(self._stream):  # torch.cuda.graph would collect garbage each time, for 0.1 s
            graph.capture_begin()
            for ids in routings:
                self._call(states, weights, ids, up, down)
            graph.capture_end()
        graph.replay()
        start.record()
        for _ in range(replays):
            graph.replay()
        end.record()
        end.synchronize()
        del graph
        torch.cuda.empty_cache()
        return float(start.elapsed_time(end) / 1000 / replays / _CALLS)

    def error(self, tokens: int, up: Tile, down: Tile | None) -> float:
        states, weights, routings = self._inputs_of(tokens)
        ours, theirs = (
            self._call(states, weights, routings[0], *tiles).float() for tiles in ((up, down), self.default(tokens))
        )
        return float((ours - theirs).norm() / theirs.norm().clamp(min=1e-12))


class Vllm(_FusedKernel):
    def __init__(self, layer: dict[str, Any]) -> None:
        from vllm.model_executor.layers.fused_moe.config import fp8_w8a8_moe_quant_config

        super().__init__(layer)
        self._options: dict[str, Any] = {}
        if self._dtype:
            self._options["quant_config"] = fp8_w8a8_moe_quant_config(
                self._w1_scale, self._w2_scale, block_shape=layer["block_shape"]
            )
        if layer["experts"] < layer["routed"]:  # this GPU holds the first of them
            ids = torch.arange(layer["routed"], dtype=torch.int32, device="cuda")
            self._options |= {
                "global_num_experts": layer["routed"],
                "expert_map": ids.where(ids < layer["experts"], -1),
            }

    def default(self, tokens: int) -> tuple[Tile, Tile | None]:
        from vllm.model_executor.layers.fused_moe.fused_moe import try_get_optimal_moe_config

        shapes = self._w1.shape, self._w2.shape
        return dict(
            try_get_optimal_moe_config(*shapes, self._top_k, self._dtype, tokens, self._layer["block_shape"])
        ), None

    def _call(self, states: Any, weights: Any, ids: Any, up: Tile, down: Tile | None) -> Any:
        from vllm.model_executor.layers.fused_moe import fused_experts, override_config

        override = override_config(up)
        override.__enter__()
        try:
            return fused_experts(states, self._w1, self._w2, weights, ids, **self._options)
        finally:
            override.__exit__(None, None, None)  # `with` would leave it set after an exception


class Sglang(_FusedKernel):
    folder = f"configs/triton_{triton.__version__.replace('.', '_')}"

    def __init__(self, layer: dict[str, Any]) -> None:
        from sglang.srt.layers.moe.moe_runner import MoeRunnerConfig, triton_utils
        from sglang.srt.runtime_context import publish
        from sglang.srt.server_args import ServerArgs

        publish(ServerArgs(model_path="dummy"), role="scheduler")  # the kernel reads the server's settings
        super().__init__(layer)
        self._module = triton_utils
        self._runner = MoeRunnerConfig(num_experts=layer["routed"] + self._shared, num_local_experts=layer["experts"])
        self._format = {"block_shape": layer["block_shape"], "per_channel_quant": layer["per_channel"]}

    def _routing(self, tokens: int, call: int) -> Any:
        ids = super()._routing(tokens, call)
        return ids.where(ids < self._layer["experts"], -1)  # those of other GPUs

    def shipped(self) -> dict[str, str]:
        """SGLANG_MOE_CONFIG_DIR replaces the folder of the shipped files, so those of this GPU come along."""
        root = Path(os.environ.get("SGLANG_MOE_CONFIG_DIR") or Path(self._module.__file__).parent)
        found = root.glob(f"configs/*/*device_name={self._layer['device']}[,._]*json")
        return {str(path.relative_to(root)): path.read_text() for path in found}

    def default(self, tokens: int) -> tuple[Tile, Tile | None]:
        sizes = self._w1.shape, self._w2.shape, self._top_k, self._dtype, tokens
        up, (down, _) = self._module.try_get_optimal_moe_config(*sizes, **self._format, return_down_config=True)
        return dict(up), down and dict(down)

    def _call(self, states: Any, weights: Any, ids: Any, up: Tile, down: Tile | None) -> Any:
        """It works in place, since it would need a group of ranks otherwise. So it gets a copy."""
        from sglang.srt.layers.moe.topk import StandardTopKOutput

        fp8 = (
            {"use_fp8_w8a8": True, "w1_scale": self._w1_scale, "w2_scale": self._w2_scale, **self._format}
            if self._dtype
            else {}
        )
        with self._module.override_config(dict(up), down and dict(down)):
            return self._module.fused_experts(
                states.clone(), self._w1, self._w2, StandardTopKOutput(weights, ids, None), self._runner, **fp8
            )
