# Architectures, in the keys of each checkpoint's own config.json, for models whose files are not at hand.
# The sizes are their makers' (DeepSeek, Moonshot AI, Z.ai, OpenAI, MiniMax, Alibaba, Meta); most were checked against
# the configs that ai-dynamo/aiconfigurator (Apache-2.0) keeps.
# `names` are other names of the same model. `like` borrows another preset's sizes and does not make it the same model.
dsr1:
  names: [DeepSeek-R1, DeepSeek-R1-0528]
  config: {num_hidden_layers: 61, hidden_size: 7168, num_attention_heads: 128, vocab_size: 129280,
           max_position_embeddings: 163840, q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128,
           qk_rope_head_dim: 64, v_head_dim: 128, intermediate_size: 18432, first_k_dense_replace: 3,
           n_routed_experts: 256, num_experts_per_tok: 8, n_shared_experts: 1, moe_intermediate_size: 2048,
           num_nextn_predict_layers: 1}
dsv3:
  names: [DeepSeek-V3, DeepSeek-V3-0324, DeepSeek-V3.1]
  like: dsr1
dsv3.2:
  names: [DeepSeek-V3.2, DeepSeek-V3.2-Exp]
  like: dsr1
  config: {index_topk: 2048, index_n_heads: 64, index_head_dim: 128}
dsv2-lite:
  names: [DeepSeek-V2-Lite]
  like: dsr1
  config: {num_hidden_layers: 27, hidden_size: 2048, num_attention_heads: 16, vocab_size: 102400, q_lora_rank: null,
           intermediate_size: 10944, first_k_dense_replace: 1, n_routed_experts: 64, num_experts_per_tok: 6,
           n_shared_experts: 2, moe_intermediate_size: 1408, num_nextn_predict_layers: 0}
kimik2.5:
  like: dsr1
  config: {num_attention_heads: 64, vocab_size: 163840, max_position_embeddings: 262144, first_k_dense_replace: 1,
           n_routed_experts: 384, num_nextn_predict_layers: 0}
kimik2:
  names: [Kimi-K2-Thinking]
  like: kimik2.5
glm5:
  like: dsr1
  config: {num_hidden_layers: 78, hidden_size: 6144, num_attention_heads: 64, vocab_size: 154880,
           max_position_embeddings: 202752, q_lora_rank: 2048, qk_nope_head_dim: 192, v_head_dim: 256,
           intermediate_size: 12288, index_topk: 2048, index_n_heads: 32, index_head_dim: 128}
gptoss:
  names: [gpt-oss-120b]
  config: {num_hidden_layers: 36, hidden_size: 2880, num_attention_heads: 64, num_key_value_heads: 8, head_dim: 64,
           vocab_size: 201088, max_position_embeddings: 131072, sliding_window: 128, sliding_window_pattern: 2,
           num_local_experts: 128, num_experts_per_tok: 4, intermediate_size: 2880}
gptoss-20b:
  like: gptoss
  config: {num_hidden_layers: 24, num_local_experts: 32}
minimaxm2.5:
  config: {num_hidden_layers: 62, hidden_size: 3072, num_attention_heads: 48, num_key_value_heads: 8, head_dim: 128,
           vocab_size: 200064, max_position_embeddings: 196608, num_local_experts: 256, num_experts_per_tok: 8,
           intermediate_size: 1536}
minimaxm2:
  like: minimaxm2.5
qwen3.5:
  names: [Qwen3.5-397B-A17B]
  config: {num_hidden_layers: 60, hidden_size: 4096, num_attention_heads: 32, num_key_value_heads: 2, head_dim: 256,
           vocab_size: 248320, max_position_embeddings: 262144, full_attention_interval: 4, linear_num_key_heads: 16,
           linear_num_value_heads: 64, linear_key_head_dim: 128, linear_value_head_dim: 128, num_experts: 512,
           num_experts_per_tok: 10, moe_intermediate_size: 1024, shared_expert_intermediate_size: 1024,
           mtp_num_hidden_layers: 1}
qwen3-235b:
  names: [Qwen3-235B-A22B]
  config: {num_hidden_layers: 94, hidden_size: 4096, num_attention_heads: 64, num_key_value_heads: 4, head_dim: 128,
           vocab_size: 151936, max_position_embeddings: 40960, num_experts: 128, num_experts_per_tok: 8,
           moe_intermediate_size: 1536}
qwen3-30b:
  names: [Qwen3-30B-A3B]
  like: qwen3-235b
  config: {num_hidden_layers: 48, hidden_size: 2048, num_attention_heads: 32, moe_intermediate_size: 768}
qwen3-32b:
  config: {num_hidden_layers: 64, hidden_size: 5120, num_attention_heads: 64, num_key_value_heads: 8, head_dim: 128,
           vocab_size: 151936, max_position_embeddings: 40960, intermediate_size: 25600}
qwen3-8b:
  like: qwen3-32b
  config: {num_hidden_layers: 36, hidden_size: 4096, num_attention_heads: 32, intermediate_size: 12288}
llama70b:
  names: [70b, Llama-3-70B, Llama-3.1-70B, Llama-3.3-70B, Meta-Llama-3-70B, Meta-Llama-3.1-70B]
  config: {num_hidden_layers: 80, hidden_size: 8192, num_attention_heads: 64, num_key_value_heads: 8,
           vocab_size: 128256, max_position_embeddings: 131072, intermediate_size: 28672}
llama8b:
  names: [Llama-3-8B, Llama-3.1-8B, Meta-Llama-3-8B, Meta-Llama-3.1-8B]
  like: llama70b
  config: {num_hidden_layers: 32, hidden_size: 4096, num_attention_heads: 32, intermediate_size: 14336}
llama405b:
  names: [Llama-3.1-405B, Meta-Llama-3.1-405B]
  like: llama70b
  config: {num_hidden_layers: 126, hidden_size: 16384, num_attention_heads: 128, intermediate_size: 53248}
