# TensorRT-LLM. Most of its settings live in a YAML options file.
# NGC's image puts TensorRT on the library path in a file that only a shell reads, so each command starts through bash.
command: [bash, -c, 'exec "$@"', bash, mpirun, -n, "1", --oversubscribe, --allow-run-as-root, trtllm-serve, "{{ weights }}"]
flags:
  --backend: "{{ [] < image_version < [1] and 'pytorch' }}"  # the default since 1.0
  --host: "{{ host }}"
  --port: "{{ port }}"
options:
  # Without it a prompt that is longer than max_num_tokens is refused.
  enable_chunked_prefill: "{{ not isl or isl > flag('--max_num_tokens', flag('max_num_tokens', 8192)) | int or none }}"
options-flag: --extra_llm_api_options
served-model: "{{ weights }}"
dialect: {metrics-path: null}  # its /metrics is JSON, not Prometheus text
version-command: [python3, -c, "import importlib.metadata as m; print(m.version('tensorrt_llm'))"]
releases:
  images: ['(?:^|/)nvidia/tensorrt-llm/release:(\d[\w.]*)']
  parser: [trtllm-serve, serve]
  flag-list: trt
  repository: NVIDIA/TensorRT-LLM

settings:
  tp: {flags: {--tp_size: "{{ tp }}"}}
  pp: {flags: {--pp_size: "{{ pp }}"}}
  ep: {flags: {--ep_size: "{{ ep }}"}}
  dp-attn: {options: {enable_attention_dp: true}}
  context-length: {flags: {--max_seq_len: "{{ max_model_len }}"}}
  mtp:
    requires:
      - {that: "{{ flag('speculative_config') }}", otherwise: "a recipe removes the config's speculation"}
    options:
      speculative_config: {decoding_type: MTP, num_nextn_predict_layers: "{{ draft_tokens }}"}
  acceptance-length:
    env: {TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS: "{{ (acceptance_length - 1) | round(6) }}"}
  prefix-cache: {options: {kv_cache_config: {enable_block_reuse: true}}}
  no-prefix-cache: {options: {kv_cache_config: {enable_block_reuse: false}}}
  kv-offload-native:
    requires:
      - that: "{{ flag('kv_cache_config', {}).get('host_cache_size') }}"
        otherwise: "a recipe removes the config's offload backend native"
    options: {kv_cache_config: {host_cache_size: "{{ dram_gb * 10**9 // gpus }}"}}  # bytes for each rank

multi-node:
  span:
    command: [bash, -c, 'exec "$@"', bash, trtllm-llmapi-launch, trtllm-serve, "{{ weights }}"]
    mpi: true

failures:
  gpu_out_of_memory:
    advice: >-
      if the weights do not fit, raise `tp` or take a smaller precision; otherwise lower --max_batch_size,
      --max_num_tokens or the option kv_cache_config.free_gpu_memory_fraction
