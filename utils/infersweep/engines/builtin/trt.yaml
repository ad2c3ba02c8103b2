# TensorRT-LLM. Most of its settings live in a YAML options file.
command: [mpirun, -n, "1", --oversubscribe, --allow-run-as-root, trtllm-serve, "{{ weights }}"]
flags:
  --backend: pytorch
  --host: "{{ host }}"
  --port: "{{ port }}"
options-flag: --extra_llm_api_options
served-model: "{{ weights }}"
dialect: {metrics-path: null}  # its /metrics is JSON, not Prometheus text
version-command: [python3, -c, "import importlib.metadata as m; print(m.version('tensorrt_llm'))"]

settings:
  tp: {flags: {--tp_size: "{{ tp }}"}}
  pp: {flags: {--pp_size: "{{ pp }}"}}
  ep: {flags: {--ep_size: "{{ ep }}"}}
  dp-attn: {options: {enable_attention_dp: true}}
  context-length: {flags: {--max_seq_len: "{{ max_model_len }}"}}
  mtp:
    options:
      speculative_config: {decoding_type: MTP, num_nextn_predict_layers: "{{ draft_tokens }}"}
  acceptance-length:
    env: {TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS: "{{ (acceptance_length - 1) | round(6) }}"}
  prefix-cache: {options: {kv_cache_config: {enable_block_reuse: true}}}
  no-prefix-cache: {options: {kv_cache_config: {enable_block_reuse: false}}}
  kv-offload-native:
    options: {kv_cache_config: {host_cache_size: "{{ dram_gb * 10**9 // gpus }}"}}  # bytes for each rank

multi-node:
  span:
    command: [trtllm-llmapi-launch, trtllm-serve, "{{ weights }}"]
    mpi: true
