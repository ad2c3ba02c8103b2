"""Converting a small Llama-style checkpoint to GGUF. llama.cpp's own converter is not packaged, and needs torch."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from infersweep.core.files import parse_json, read_json
from infersweep.core.stored import from_plain

Tensor = NDArray[np.float32]


@dataclass(frozen=True)
class _LlamaConfig:
    num_hidden_layers: int
    max_position_embeddings: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    rope_theta: float
    rms_norm_eps: float
    vocab_size: int
    bos_token_id: int
    eos_token_id: int


def _tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """The tensors of a safetensors file of bfloat16, which NumPy lacks: it is the upper half of a float32."""
    content = path.read_bytes()
    (index_size,) = struct.unpack_from("<Q", content)
    index = parse_json(content[8 : 8 + index_size], path)
    index.pop("__metadata__", None)
    for name, entry in index.items():
        start, end = entry["data_offsets"]
        halves = np.frombuffer(content, np.uint16, count=(end - start) // 2, offset=8 + index_size + start)
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def _interleave_halves(weights: Tensor, heads: int) -> Tensor:
    """Reorder a head's rows.

    Rotary embeddings pair row i of a head with i + half in transformers, and with its neighbour in llama.cpp.
    """
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def _add_shape(writer: Any, config: _LlamaConfig) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_rope_dimension_count(config.hidden_size // config.num_attention_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def _add_tokenizer(writer: Any, checkpoint: Path, config: _LlamaConfig) -> None:
    tokenizer = read_json(checkpoint / "tokenizer.json")
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(checkpoint / "tokenizer_config.json")["chat_template"])


def _add_weights(writer: Any, checkpoint: Path, config: _LlamaConfig) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    rotated = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, weights in _tensors(checkpoint / "model.safetensors"):
        if heads := rotated.get(name.split(".")[-2]):
            weights = _interleave_halves(weights, heads)
        target = names.get_name(name, try_suffixes=(".weight",))
        if weights.ndim == 1:
            writer.add_tensor(target, weights)
        else:
            writer.add_tensor(target, gguf.quants.quantize(weights, q8), raw_dtype=q8)


def export_gguf(checkpoint: Path, out: Path) -> None:
    """Write a SmolLM2 checkpoint folder as an 8-bit GGUF file."""
    config = from_plain(read_json(checkpoint / "config.json"), _LlamaConfig)
    partial = out.with_suffix(".partial")
    out.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(partial, "llama")
    _add_shape(writer, config)
    _add_tokenizer(writer, checkpoint, config)
    _add_weights(writer, checkpoint, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(out)
