"""A model's architecture, reduced from its config.json to the sizes that decide memory and speed."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from infersweep.core.errors import InfersweepError
from infersweep.projection.gpus import bits_of

# The values of `model_type` whose layers the arithmetic below describes. Others give keys other meanings, or hold in
# their code what no key shows, and would be sized wrongly by factors of ten.
_PLAIN_TYPES = (
    "llama mistral ministral ministral3 mixtral phi3 granite olmo2 olmo3 smollm3 internlm2 seed_oss mimo gpt_oss "
    "qwen2 qwen2_moe qwen2_vl qwen2_5_vl qwen3 qwen3_moe qwen3_vl qwen3_vl_moe qwen3_next qwen3_5 qwen3_5_moe "
    "glm4 glm4_moe glm4_moe_lite glm_moe_dsa deepseek_v2 deepseek_v3 deepseek_v32 kimi_k2 minimax_m2"
)
# With what each type's code assumes where its config is silent.
_TYPES: dict[str, dict[str, Any]] = {name: {} for name in _PLAIN_TYPES.split()} | {
    "gemma2": {"sliding_window_pattern": 2, "sliding_window": 4096, "head_dim": 256, "tie_word_embeddings": True},
    "gemma3": {"sliding_window_pattern": 6, "sliding_window": 4096, "head_dim": 256, "tie_word_embeddings": True},
    "llama4": {"sliding_window_pattern": 4, "attention_chunk_size": 8192, "n_shared_experts": 1},
    "deepseek_v4": {"compress_ratios": []},
    "deepseek_ref": {"compress_ratios": []},
}
_OTHER_LAYERS = re.compile(
    r"(?!mamba_ssm_dtype).*(mamba|ssm_|hybrid|kv_shared|cross_attention_layers|linear_attn|sparse_attention).*"
    r"|swa_.*|global_head_dim|multi_query|block_configs|layers_block_type|mlp_only_layers|index_topk_pattern"
)
_FULL_KINDS = ("full_attention", "deepseek_sparse_attention")
_WINDOW_KINDS = ("sliding_attention", "chunked_attention")
_MAX_LAYERS = 10_000
_INDEXED_RATIO = 4  # DeepSeek-V4's layers of this ratio overlap their groups, and pick entries through an indexer


@dataclass(frozen=True)
class ModelShape:
    """Parameter counts leave out norms, biases, draft heads and vision towers."""

    layers: int
    hidden: int
    heads: int
    kv_heads: int  # 1 under MLA, whose latent cache every head shares
    max_context: int | None
    attention_params: int
    dense_params: int  # dense FFNs, shared experts, routers and the output head
    expert_params: int  # all routed experts
    embedding_params: int  # 0 where it is tied to the output head
    experts: int
    experts_per_token: int
    mla: bool
    kv_elements: int  # per token of context, over the layers whose cache grows with it
    window_kv_elements: int  # per request, over the sliding-window layers, once their window is full
    window: int
    state_elements: int  # per request, over the layers that keep a state in float32
    pair_flops: int  # to attend one token to one other, over the full-attention layers
    attended_tokens: int | None  # sparse attention looks at no more than this
    stored_bits: int | None  # of most weights, where the checkpoint is quantised

    @property
    def is_moe(self) -> bool:
        return self.experts > 0

    @property
    def params(self) -> int:
        return self.attention_params + self.dense_params + self.expert_params + self.embedding_params

    @property
    def active_params(self) -> int:
        """What one token is multiplied with."""
        routed = self.expert_params * self.experts_per_token // self.experts if self.is_moe else 0
        return self.attention_params + self.dense_params + routed


def decoder_config(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """A multimodal model keeps its decoder's keys in a section of their own."""
    nested = values.get("text_config") or values.get("llm_config")
    return {**values, **nested} if isinstance(nested, dict) else values


class _Config:
    """Model families spell one size in several ways."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        own = decoder_config(values)
        self.type = str(own.get("model_type") or "").removesuffix("_text")  # none in a preset
        self.values = {**_TYPES.get(self.type, {}), **own}

    def size(self, *spellings: str, default: int | None = None) -> int:
        for key in spellings:
            value = self.values.get(key)
            if type(value) is int and 0 < value < 2**31:
                return value
        if default is None:
            raise InfersweepError(f'the model config has no positive whole "{spellings[0]}"; is it a decoder\'s?')
        return default

    def per_layer(self, key: str, layers: int) -> list[Any]:
        """Entries beyond the model's layers are its draft head's."""
        listed = self.values[key]
        if not isinstance(listed, list) or len(listed) < layers:
            raise InfersweepError(f'the model config has no "{key}" with an entry for each layer')
        return listed[:layers]

    def require_known_layers(self) -> None:
        if self.type and self.type not in _TYPES:
            raise InfersweepError(f'models of the type "{self.type}" cannot be sized')
        others = [key for key, value in self.values.items() if value and _OTHER_LAYERS.fullmatch(key)]
        if others := others + ["moe_layer_freq"] * (self.values.get("moe_layer_freq", 1) != 1):
            raise InfersweepError(f'models with "{others[0]}" cannot be sized')


@dataclass(frozen=True)
class _Attention:
    """One softmax-attention layer."""

    params: int
    kv_heads: int
    kv_elements: int
    pair_flops: int


def _grouped_attention(config: _Config, hidden: int, heads: int) -> _Attention:
    kv_heads = config.size("num_key_value_heads", "num_kv_heads", default=heads)
    width = config.size("head_dim", default=hidden // heads)
    gate = bool(config.values.get("attn_output_gate", "linear_num_value_heads" in config.values))
    params = hidden * width * ((2 + gate) * heads + 2 * kv_heads)
    return _Attention(params, kv_heads, 2 * kv_heads * width, 4 * heads * width)


def _latent_attention(config: _Config, hidden: int, heads: int) -> _Attention:
    rank, rope = config.size("kv_lora_rank"), config.size("qk_rope_head_dim")
    plain, value = config.size("qk_nope_head_dim"), config.size("v_head_dim")
    query_rank, query_width = config.size("q_lora_rank", default=0), heads * (plain + rope)
    query = query_rank * (hidden + query_width) if query_rank else hidden * query_width
    index_width, index_heads = config.size("index_head_dim", default=0), config.size("index_n_heads", default=0)
    indexer = query_rank * index_heads * index_width + hidden * (index_width + index_heads)
    params = query + hidden * (rank + rope) + rank * heads * (plain + value) + heads * value * hidden + indexer
    return _Attention(params, 1, rank + rope, 2 * heads * (plain + rope + value))


def _linear_attention(config: _Config, hidden: int) -> tuple[int, int]:
    """The parameters and the state of one gated delta-net layer."""
    key_width, value_heads = config.size("linear_key_head_dim"), config.size("linear_num_value_heads")
    keys, values = config.size("linear_num_key_heads") * key_width, value_heads * config.size("linear_value_head_dim")
    return hidden * (2 * keys + 3 * values + 2 * value_heads), values * key_width


def _layer_kinds(config: _Config, layers: int) -> tuple[int, int]:
    """How many layers have a sliding window, and how many linear attention."""
    if config.values.get("layer_types") is not None:
        kinds = config.per_layer("layer_types", layers)
        if unknown := [kind for kind in kinds if kind not in (*_FULL_KINDS, *_WINDOW_KINDS, "linear_attention")]:
            raise InfersweepError(f'layers of the type "{unknown[0]}" cannot be sized')
        return sum(kind in _WINDOW_KINDS for kind in kinds), kinds.count("linear_attention")
    if interval := config.size("full_attention_interval", default=0):
        return 0, layers - layers // interval
    if interval := config.size("sliding_window_pattern", default=0):
        return layers - layers // interval, 0
    if config.values.get("use_sliding_window", True):
        return max(layers - config.size("max_window_layers", default=0), 0), 0
    return 0, 0


def _indexers(config: _Config, layers: int) -> int:
    """The layers of sparse attention that keep keys of their own to pick tokens by. GLM-5.2's others borrow picks."""
    every, first = config.size("index_topk_freq", default=1), config.size("index_skip_topk_offset", default=2)
    return sum(max(layer - first + 1, 0) % every == 0 for layer in range(layers))


def _with_compressed_cache(shape: ModelShape, config: _Config) -> ModelShape:
    """DeepSeek-V4: a layer keeps one entry, key and value in one, for each token of a window and each group before."""
    ratios = [ratio for ratio in config.per_layer("compress_ratios", shape.layers) if ratio]
    if not all(type(ratio) is int and ratio > 1 for ratio in ratios):
        raise InfersweepError('its "compress_ratios" cannot be sized')
    keys = ("head_dim", "q_lora_rank", "o_lora_rank", "o_groups", "index_head_dim", "index_n_heads", "sliding_window")
    width, query_rank, out_rank, groups, index_width, index_heads, window = map(config.size, keys)
    # Each compressor's width, the tokens to an entry, and the groups that overlap in it.
    compressors = [(width, ratio, 1 + (ratio == _INDEXED_RATIO)) for ratio in ratios]
    compressors += [(index_width, _INDEXED_RATIO, 2)] * (indexed := ratios.count(_INDEXED_RATIO))
    layer = shape.hidden * (query_rank + width + groups * out_rank) + shape.heads * width * (query_rank + out_rank)
    compressing = sum(2 * shape.hidden * overlap * size for size, _, overlap in compressors)
    indexing = indexed * index_heads * (query_rank * index_width + shape.hidden)
    return replace(
        shape,
        attention_params=shape.layers * layer + compressing + indexing,
        kv_elements=round(sum(size / ratio for size, ratio, _ in compressors)),
        window_kv_elements=shape.layers * width * window,
        state_elements=sum(2 * overlap**2 * size * ratio for size, ratio, overlap in compressors),
        pair_flops=round(sum(4 * shape.heads * width / ratio for ratio in ratios)),
        attended_tokens=config.size("index_topk") * _INDEXED_RATIO,
    )


def _stored_bits(config: _Config) -> int | None:
    """The narrowest format that is named: a mixed checkpoint gives it to the experts, which are most of it."""
    how = config.values.get("quantization_config")
    if not isinstance(how, dict):
        return None
    named = [how.get("quant_method"), how.get("quant_algo"), config.values.get("expert_dtype")]
    counted = re.findall(
        r'"(?:num_|w_)?bits?": (\d+)', json.dumps({key: how[key] for key in how if "kv_cache" not in key})
    )
    bits = min(map(int, counted), default=None) or min(bits_of(str(name)) for name in named)
    return bits if bits < 16 else None


def _feed_forward(config: _Config, layers: int, hidden: int, experts: int) -> tuple[int, int]:
    """The parameters that every token uses, and those of the routed experts."""
    dense_width = config.size("intermediate_size_mlp", "intermediate_size", "ffn_dim", default=4 * hidden)
    if not experts:
        return layers * 3 * hidden * dense_width, 0
    leading = min(config.size("first_k_dense_replace", default=0), layers)
    sparse = (layers - leading) // config.size("interleave_moe_layer_step", "decoder_sparse_step", default=1)
    width = config.size("moe_intermediate_size", "intermediate_size")
    shared = config.size("shared_expert_intermediate_size", default=config.size("n_shared_experts", default=0) * width)
    always = (layers - sparse) * 3 * dense_width + sparse * (3 * shared + experts)
    return always * hidden, sparse * experts * 3 * hidden * width


def context_in(values: Mapping[str, Any]) -> int | None:
    """This and the next three are told also by a config that cannot be sized."""
    return _Config(values).size("max_position_embeddings", default=0) or None


def experts_in(values: Mapping[str, Any]) -> int:
    return _Config(values).size("n_routed_experts", "num_local_experts", "num_experts", default=0)


def has_mtp_head(values: Mapping[str, Any]) -> bool:
    return bool(_Config(values).size("num_nextn_predict_layers", "mtp_num_hidden_layers", default=0))


def expert_sizes_in(values: Mapping[str, Any]) -> tuple[int, int]:
    """The width of what an expert reads, and the experts that a token picks."""
    config = _Config(values)
    return config.size("moe_latent_size", "hidden_size"), config.size("num_experts_per_tok", "experts_per_token")


def shape_from_config(values: Mapping[str, Any]) -> ModelShape:
    """The shape in a Hugging Face config.json. One that would come out wrong raises InfersweepError."""
    config = _Config(values)
    config.require_known_layers()
    layers, hidden, heads = map(config.size, ("num_hidden_layers", "hidden_size", "num_attention_heads"))
    if layers > _MAX_LAYERS:
        raise InfersweepError(f"the model config has {layers:,} layers; is it a decoder's?")
    mla = bool(config.size("kv_lora_rank", default=0))
    attention = (_latent_attention if mla else _grouped_attention)(config, hidden, heads)
    sliding, linear = _layer_kinds(config, layers)
    window = config.size("attention_chunk_size", "sliding_window", default=0)
    if not 0 < window < (context_in(values) or math.inf):
        sliding = window = 0
    full = layers - sliding - linear
    linear_params, state = _linear_attention(config, hidden) if linear else (0, 0)
    experts = experts_in(values)
    dense, routed = _feed_forward(config, layers, hidden, experts)
    head = config.size("vocab_size") * hidden
    shape = ModelShape(
        layers=layers,
        hidden=hidden,
        heads=heads,
        kv_heads=attention.kv_heads,
        max_context=context_in(values),
        attention_params=(layers - linear) * attention.params + linear * linear_params,
        dense_params=dense + head,
        expert_params=routed,
        embedding_params=0 if config.values.get("tie_word_embeddings") else head,
        experts=experts,
        experts_per_token=config.size("num_experts_per_tok", "experts_per_token") if experts else 0,
        mla=mla,
        kv_elements=full * attention.kv_elements + _indexers(config, full) * config.size("index_head_dim", default=0),
        window_kv_elements=sliding * attention.kv_elements * window,
        window=window,
        state_elements=linear * state,
        pair_flops=full * attention.pair_flops,
        attended_tokens=config.size("index_topk", default=0) or None,
        stored_bits=_stored_bits(config),
    )
    return _with_compressed_cache(shape, config) if "compress_ratios" in config.values else shape
