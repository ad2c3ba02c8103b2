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

tuning:
  help: [bash, -c, 'exec "$@"', bash, trtllm-serve, serve, --help]
  families:
    layout: _size$(?<!batch_size)|gpus_per_node
    memory: memory|kv_cache|max_seq_len
    scheduling: max_(batch_size|num_tokens)|chunked|postprocess
  parameters:
    options.kv_cache_config.free_gpu_memory_fraction: {family: memory, values: [0.95, 0.8]}
    options.kv_cache_config.dtype: {family: memory, values: [fp8], lossy: true}
    --max_num_tokens: {family: scheduling, values: ["{{ min(max(conc * isl, 8192), 32768) }}", 4096]}
    --max_batch_size: {family: scheduling, values: ["{{ conc }}"]}  # never fewer: that would cap the load unseen
    options.cuda_graph_config.enable_padding: {family: scheduling, values: ["true"]}
    options.cuda_graph_config.max_batch_size:
      {family: scheduling, values: ["{{ conc }}"], needs: {options.cuda_graph_config.enable_padding: "true"}}
    options.num_postprocess_workers: {family: scheduling, values: [4], when: "{{ conc >= 128 }}", otherwise: "one front end keeps up"}
    options.stream_interval: {family: scheduling, excluded: "it saves time by delaying tokens, which TPOT does not show"}
    options.moe_config.backend:
      family: backend
      values: ["{{ architecture == 'blackwell' and 'TRTLLM' }}", "{{ architecture == 'blackwell' and fp8 and 'DEEPGEMM' }}"]
      when: "{{ moe is not false }}"
      otherwise: the model has no experts
      kernel: experts
      speedup: 2
    options.kv_cache_config.enable_block_reuse:
      {family: cache, values: ["false"], when: "{{ not prefix_len }}", otherwise: "the prompts share a prefix"}
    options.kv_cache_config.host_cache_size:  # bytes for each rank, as a second tier of the prefix cache
      {family: cache, values: [32000000000], when: "{{ prefix_len and not kv_offload_backend }}", otherwise: "the prompts share no prefix"}
  bundles:
    - when: "{{ moe and conc >= 16 * gpus }}"
      setting: {dp-attn: true, ep: "{{ tp }}", options.cuda_graph_config.enable_padding: "true"}
    - setting: {spec-decoding: mtp, draft-tokens: 3, options.kv_cache_config.dtype: fp8, options.cuda_graph_config.enable_padding: "true"}
