"""A model's architecture, reduced from its config.json to the sizes that decide memory and speed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from infersweep.core.errors import InfersweepError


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
    window_kv_elements: int  # per request, over the sliding-window layers
    state_elements: int  # per request, over the linear-attention layers
    pair_flops: int  # to attend one token to one other, over the full-attention layers
    attended_tokens: int | None  # sparse attention looks at no more than this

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


class _Config:
    """Model families spell one size in several ways."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        nested = values.get("text_config") or values.get("llm_config")
        self.values = {**values, **nested} if isinstance(nested, dict) else values

    def size(self, *spellings: str, default: int | None = None) -> int:
        for key in spellings:
            value = self.values.get(key)
            if type(value) is int and 0 < value < 2**31:
                return value
        if default is None:
            raise InfersweepError(f'the model config has no positive whole "{spellings[0]}"; is it a decoder\'s?')
        return default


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
    key_width, value_heads = (config.size(key, default=0) for key in ("linear_key_head_dim", "linear_num_value_heads"))
    keys = config.size("linear_num_key_heads", default=0) * key_width
    values = value_heads * config.size("linear_value_head_dim", default=0)
    return hidden * (2 * keys + 3 * values + 2 * value_heads), values * key_width


def _layer_kinds(config: _Config, layers: int) -> tuple[int, int]:
    """How many layers have a sliding window, and how many linear attention."""
    kinds = config.values.get("layer_types")
    if isinstance(kinds, list) and len(kinds) == layers:
        return kinds.count("sliding_attention"), kinds.count("linear_attention")
    if interval := config.size("full_attention_interval", default=0):
        return 0, layers - layers // interval
    if interval := config.size("sliding_window_pattern", default=0):
        return layers - layers // interval, 0
    return 0, 0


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


def shape_from_config(values: Mapping[str, Any]) -> ModelShape:
    """The shape in a Hugging Face config.json: dense or MoE; GQA, MLA, sliding, sparse or linear attention."""
    config = _Config(values)
    layers, hidden = config.size("num_hidden_layers", "n_layer"), config.size("hidden_size", "n_embd")
    heads = config.size("num_attention_heads", "n_head")
    mla = bool(config.size("kv_lora_rank", default=0))
    attention = (_latent_attention if mla else _grouped_attention)(config, hidden, heads)
    sliding, linear = _layer_kinds(config, layers)
    full = layers - sliding - linear
    linear_params, state = _linear_attention(config, hidden)
    experts = config.size("n_routed_experts", "num_local_experts", "num_experts", default=0)
    dense, routed = _feed_forward(config, layers, hidden, experts)
    head = config.size("vocab_size") * hidden
    return ModelShape(
        layers=layers,
        hidden=hidden,
        heads=heads,
        kv_heads=attention.kv_heads,
        max_context=config.size("max_position_embeddings", default=0) or None,
        attention_params=(layers - linear) * attention.params + linear * linear_params,
        dense_params=dense + head,
        expert_params=routed,
        embedding_params=0 if config.values.get("tie_word_embeddings") else head,
        experts=experts,
        experts_per_token=config.size("num_experts_per_tok", "experts_per_token") if experts else 0,
        mla=mla,
        kv_elements=full * (attention.kv_elements + config.size("index_head_dim", default=0)),
        window_kv_elements=sliding * attention.kv_elements * config.size("sliding_window", default=0),
        state_elements=linear * state,
        pair_flops=full * attention.pair_flops,
        attended_tokens=config.size("index_topk", default=0) or None,
    )
