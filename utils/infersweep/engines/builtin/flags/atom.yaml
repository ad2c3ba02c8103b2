# The flags that each release's parser accepts. `infersweep flags` writes this file.
format-version: 1
in-all: [--block-size, --cudagraph-capture-sizes, --data-parallel-size, --enable-dp-attention, --enable-expert-parallel,
  --enable_prefix_caching, --enforce-eager, --gpu-memory-utilization, --help, --host, --kv_cache_dtype,
  --level, --load_dummy, --mark-trace, --max-model-len, --max-num-batched-tokens, --max-num-seqs, --method,
  --model, --num-speculative-tokens, --port, --scheduler-delay-factor, --server-port, --tensor-parallel-size,
  --torch-profiler-dir, --trust-remote-code]
releases:
  0.1.2:
    abbreviations: true
    also: []
  0.1.3:
    abbreviations: true
    also: [--all2all-backend, --attn-prefill-chunk-size, --default-chat-template-kwargs, --draft-model,
      --enable-tbo, --enable_chunked_prefill, --kv-transfer-config, --no-enable_chunked_prefill, --no-enable_prefix_caching,
      --online_quant_config, --request-log]
  0.1.4:
    abbreviations: true
    also: [--all2all-backend, --attn-prefill-chunk-size, --default-chat-template-kwargs, --draft-model,
      --enable-tbo, --enable_chunked_prefill, --kv-transfer-config, --no-enable_chunked_prefill, --no-enable_prefix_caching,
      --online_quant_config, --request-log]
  0.1.5:
    abbreviations: true
    also: [--all2all-backend, --attn-prefill-chunk-size, --default-chat-template-kwargs, --draft-model,
      --enable-tbo, --enable_chunked_prefill, --hf-overrides, --kv-transfer-config, --no-enable_chunked_prefill,
      --no-enable_prefix_caching, --online_quant_config, --request-log]
  '20260511':
    abbreviations: true
    also: [--all2all-backend, --default-chat-template-kwargs, --draft-model, --enable-tbo, --kv-transfer-config,
      --request-log]
